"""The exceptions that have no built-in kind."""


class TimedOut(TimeoutError):
    """One of pshm's own waits has run out of time. A signal handler may raise any other `TimeoutError` meanwhile."""


class PeerError(ConnectionError):
    """Another process has died, left or given up. `rank` is its rank in the job, or `None` for a call's server."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank
