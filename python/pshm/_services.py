"""Services: calls and their answers.

A request cannot end while a view of its arrays is left. So its server then says how it has ended in one more answer.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from . import _native, _sending
from ._channels import Channel, End, SendingEnd
from ._errors import PeerError, TimedOut
from ._format import Format
from ._waiting import Clock, by_trying, when_ready

_FINISHED, _DROPPED = b"F", b"D"
_ENDED = object()


class Call:
    """A call in flight, for one thread at a time. Iterating over it gives the parts of its answer."""

    def __init__(self, call: _native.Call | None, format: Format) -> None:
        assert call is not None
        self._call, self._format = call, format
        self._ending: bytes | None = None

    def _next(self, timeout: float | None) -> Any:
        if self._ending is None:
            part = self._call.next_part(timeout, not self._format.is_raw)
            is_last = (
                isinstance(part, _native.Sample) and not self._format.is_raw and len(memoryview(part.view(False))) == 1
            )
            if part is not None and not is_last:
                return self._format.consume(part)
            self._ending = bytes(part.view(False)) if isinstance(part, _native.Sample) else _FINISHED
        if self._ending == _DROPPED:
            raise PeerError("the call's server dropped it before it gave this answer; call again if that is safe")
        return _ENDED

    async def _next_async(self, timeout: float | None) -> Any:
        return await when_ready(lambda: self._next(0), self._call.watch, _native.Notifier, timeout)

    def recv(self, timeout: float | None = None) -> Any:
        """The next answer, which is the caller's own. If none will come, it raises `PeerError`."""
        return _unless_ended(self._next(timeout))

    async def recv_async(self, timeout: float | None = None) -> Any:
        """As `recv`, for asyncio."""
        return _unless_ended(await self._next_async(timeout))

    def abandon(self) -> None:
        """Gives it up, as collecting it or leaving its `with` block does."""
        self._call.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()

    def __iter__(self) -> Iterator[Any]:
        while (part := self._next(None)) is not _ENDED:
            yield part

    async def __aiter__(self) -> AsyncIterator[Any]:
        while (part := await self._next_async(None)) is not _ENDED:
            yield part


def _unless_ended(part: Any) -> Any:
    if part is _ENDED:
        raise PeerError("the call's server finished it without this answer")
    return part


class Client(SendingEnd):
    """Calls a service. Any number of its calls may be in flight."""

    def call(self, value: Any, timeout: float | None = None) -> Any:
        """Sends a copy, and gives the first answer. Running out of time abandons the call."""
        clock = Clock(timeout)
        with self.send(value, timeout) as call:
            return call.recv(clock.left())

    async def call_async(self, value: Any, timeout: float | None = None) -> Any:
        """As `call`, for asyncio."""
        clock = Clock(timeout)
        with await self.send_async(value, timeout) as call:
            return await call.recv_async(clock.left())

    def send(self, value: Any, timeout: float | None = None) -> Call:
        """Starts a call, which waits in the channel until a server takes it."""
        return self._started(_sending.send(self._end, self._format, self._format.encode(value), timeout))

    async def send_async(self, value: Any, timeout: float | None = None) -> Call:
        """As `send`, for asyncio."""
        return self._started(await self._send_async(value, timeout))

    def loan_array(self, shape: int | Sequence[int], dtype: Any, timeout: float | None = None) -> _sending.Loan:
        """Borrows a call's value, to fill in place. Its `publish` gives the `Call`."""
        return _sending.Loan(self._end, self._format, shape, dtype, timeout, self._started)

    def _started(self, call: _native.Call | None) -> Call:
        return Call(call, self._format)


class Request:
    """A call that a server has taken. As a context manager it is finished at the end, unless an exception ends it."""

    value: Any
    """The server's own. It is `None` once the request has ended."""

    def __init__(self, sample: _native.Sample, format: Format) -> None:
        self._sample, self._format = sample, format
        try:
            self.value = bytes(sample.view(False)) if format.is_raw else format.value_of(sample)
        except BaseException:
            # The traceback would keep the request, and its client waiting.
            self._end(_DROPPED)
            raise

    def send(self, value: Any, timeout: float | None = None) -> None:
        """Gives an answer, or one more part. It waits while the client has too many that it has not read."""
        _sending.send(self._sample, self._format, self._format.encode(value), timeout)

    async def send_async(self, value: Any, timeout: float | None = None) -> None:
        """As `send`, for asyncio."""
        encoded = self._format.encode(value)
        await by_trying(lambda: _sending.send(self._sample, self._format, encoded, 0), timeout)

    def loan_array(self, shape: int | Sequence[int], dtype: Any, timeout: float | None = None) -> _sending.Loan:
        """Borrows an answer, to fill in place."""
        return _sending.Loan(self._sample, self._format, shape, dtype, timeout)

    def reply(self, value: Any, timeout: float | None = None) -> None:
        """Gives the one answer, and finishes."""
        self.send(value, timeout)
        self.finish()

    def finish(self) -> None:
        """Says that no more will come."""
        self._end(_FINISHED)

    def is_abandoned(self) -> bool:
        """Whether its client has abandoned the call, or died."""
        return self._sample.is_abandoned()

    def _end(self, ending: bytes) -> None:
        self.value = None
        if not self._format.is_raw and self._sample.has_views():
            # A client that is too far behind for this learns it when the views have gone.
            with contextlib.suppress(TimedOut):
                self._sample.send(ending, 0)
        self._sample.release(ending == _FINISHED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._end(_DROPPED if kind else _FINISHED)

    def __del__(self) -> None:
        # One that a forked child has inherited cannot answer.
        with contextlib.suppress(RuntimeError):
            self._end(_DROPPED)


class Server(End):
    """Takes a service's calls. Iterating over it, with `for` or `async for`, never ends."""

    _failure: Exception | None = None

    def recv(self, timeout: float | None = None) -> Request:
        """The next call that its client still waits for."""
        if failure := self.__dict__.pop("_failure", None):
            raise failure
        return Request(self._end.recv(timeout), self._format)

    async def recv_async(self, timeout: float | None = None) -> Request:
        """As `recv`, for asyncio. Cancelling it loses no call."""
        return await when_ready(lambda: self.recv(0), self._end.watch, _native.Notifier, timeout)

    def recv_batch(self, most: int, timeout: float | None = None) -> list[Request]:
        """Waits for one call, and takes those that are there with it, up to `most` in all."""
        return self._with_others(self.recv(timeout), most)

    async def recv_batch_async(self, most: int, timeout: float | None = None) -> list[Request]:
        """As `recv_batch`, for asyncio."""
        return self._with_others(await self.recv_async(timeout), most)

    def _with_others(self, first: Request, most: int) -> list[Request]:
        batch = [first]
        try:
            while len(batch) < most:
                batch.append(self.recv(0))
        except TimedOut:
            pass
        except Exception as error:
            # The calls that came before it are still served.
            self._failure = error
        return batch

    def __iter__(self) -> Iterator[Request]:
        while True:
            yield self.recv()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Request:
        return await self.recv_async()


@dataclass(frozen=True)
class Service(Channel):
    """A channel in which each call goes to one server, which answers it."""

    def client(self) -> Client:
        """Joins it, to call."""
        return Client(self, "client")

    def server(self) -> Server:
        """Joins it, to answer."""
        return Server(self, "server")
