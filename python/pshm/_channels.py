"""Topics and work queues."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, Self

from . import _native, _sending
from ._format import Format
from ._waiting import by_trying, when_ready


@dataclass(frozen=True)
class Channel:
    """A channel's name and settings, as in docs/channels/using.md. A setting that is left out is the channel's own."""

    name: str | os.PathLike[str]
    _: KW_ONLY
    raw: bool = False
    """It carries bytes and no objects, as Rust's `[u8]`, C's and `pshm pub`'s channels do."""
    capacity: int | None = None
    memory: int | None = None
    group: int | None = None
    gpu: int | str | None = None
    """Keeps the samples on a GPU: an ordinal, a UUID, or `"any"` for whichever the channel is on."""
    open_timeout: float | None = 60
    """How many seconds joining may wait for a member to answer."""

    def _open(self, role: str) -> _native.End:
        settings = asdict(self)
        name, timeout = os.fspath(settings.pop("name")), settings.pop("open_timeout")
        return _native.End(role, name, None, settings, timeout)


class End:
    """A member of a channel, until it is closed or collected. Threads may share it."""

    def __init__(self, channel: Channel, role: str, is_writable: bool = True) -> None:
        is_on_gpu = channel.gpu is not None
        if is_on_gpu and not is_writable:
            raise ValueError("arrays on a GPU cannot be read-only; give unsafe_writable=True, and do not write to them")
        if is_on_gpu and channel.raw:
            raise ValueError("a channel on a GPU carries arrays, and no raw bytes; leave one of the two settings out")
        self._end = channel._open(role)
        self._format = Format(channel.raw, is_writable, self._end if is_on_gpu else None)

    def close(self) -> None:
        """Leaves the channel. What it has received stays valid."""
        self._end.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SendingEnd(End):
    """An end that sends."""

    def receivers(self) -> int:
        """How many subscribers, workers or servers there are."""
        return self._end.receivers()

    def wait_for_receivers(self, count: int = 1, timeout: float | None = None) -> None:
        """Waits until there are at least `count`."""
        self._end.wait_for_receivers(count, timeout)

    async def wait_for_receivers_async(self, count: int = 1, timeout: float | None = None) -> None:
        """As `wait_for_receivers`, for asyncio."""
        await by_trying(lambda: self._end.wait_for_receivers(count, 0), timeout)

    async def _send_async(self, value: Any, timeout: float | None) -> _native.Call | None:
        end, encoded = self._end, self._format.encode(value)
        return await when_ready(
            lambda: _sending.send(end, self._format, encoded, 0), end.watch, _native.Notifier, timeout
        )


class Sender(SendingEnd):
    """A topic's publisher, or a work queue's producer."""

    def send(self, value: Any, timeout: float | None = None) -> None:
        """Sends a copy. It waits while the channel is full."""
        _sending.send(self._end, self._format, self._format.encode(value), timeout)

    async def send_async(self, value: Any, timeout: float | None = None) -> None:
        """As `send`, for asyncio."""
        await self._send_async(value, timeout)

    def loan_array(self, shape: int | Sequence[int], dtype: Any, timeout: float | None = None) -> _sending.Loan:
        """Borrows the next sample, to fill in place. With a dtype of torch's it is a tensor."""
        return _sending.Loan(self._end, self._format, shape, dtype, timeout)


class Sample:
    """What a receiver has taken. As a context manager it is done at the end, or failed if an exception ends the block.

    One that is collected before it is done has failed too.
    A work queue gives a sample that has failed, or whose worker has died, to another worker.
    """

    value: Any
    """It is `None` once the sample is done."""
    lost_before: int
    """In a topic that drops, how many samples this subscriber has lost just before this one."""
    retries: int
    """In a work queue, how many workers have died or failed with it."""

    def __init__(self, sample: _native.Sample, format: Format) -> None:
        self._sample, self.lost_before, self.retries = sample, sample.lost_before, sample.retries
        try:
            self.value = format.value_of(sample)
        except BaseException:
            self.fail()
            raise

    def done(self) -> None:
        """Says that its work is done."""
        self.value = None
        self._sample.release(True)

    def fail(self) -> None:
        """Leaves it to another worker, once no view of it is left."""
        self.value = None
        self._sample.release(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.fail() if kind else self.done()

    def __del__(self) -> None:
        self.fail()


class Receiver(End):
    """A topic's subscriber, or a work queue's worker. Iterating over it, with `for` or `async for`, never ends.

    Arrays and raw bytes are read-only views, each of which keeps its sample. Tensors are copies, since torch has no
    read-only ones. With `unsafe_writable` all are views, and a write changes what other receivers see.
    """

    def __init__(self, channel: Channel, role: str, unsafe_writable: bool) -> None:
        super().__init__(channel, role, unsafe_writable)
        self._next = self._end.recv if channel.raw else self._end.recv_short

    def recv(self, timeout: float | None = None) -> Any:
        """The next value. In a work queue it counts as done at once."""
        return self._format.consume(self._next(timeout))

    async def recv_async(self, timeout: float | None = None) -> Any:
        """As `recv`, for asyncio. Cancelling it loses no sample."""
        sample = await when_ready(lambda: self._next(0), self._end.watch, _native.Notifier, timeout)
        return self._format.consume(sample)

    def take(self, timeout: float | None = None) -> Sample:
        """The next sample, which stays this receiver's until it is done."""
        return Sample(self._end.recv(timeout), self._format)

    async def take_async(self, timeout: float | None = None) -> Sample:
        """As `take`, for asyncio."""
        return await when_ready(lambda: self.take(0), self._end.watch, _native.Notifier, timeout)

    def lost(self) -> int:
        """How many samples this subscriber has lost, or how many of the work queue's were given up."""
        return self._end.lost()

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield self.recv()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await self.recv_async()


@dataclass(frozen=True, kw_only=True)
class Topic(Channel):
    """A channel in which every subscriber gets every sample."""

    history: int | None = None
    drop_oldest: bool | None = None

    def publisher(self) -> Sender:
        """Joins it, to send."""
        return Sender(self, "publisher")

    def subscriber(self, *, unsafe_writable: bool = False) -> Receiver:
        """Joins it, to get its history and every sample from now on."""
        return Receiver(self, "subscriber", unsafe_writable)


@dataclass(frozen=True, kw_only=True)
class WorkQueue(Channel):
    """A channel in which each sample goes to one worker, or to another if that fails or dies."""

    retries: int | None = None

    def producer(self) -> Sender:
        """Joins it, to send."""
        return Sender(self, "producer")

    def worker(self, *, unsafe_writable: bool = False) -> Receiver:
        """Joins it, to take samples."""
        return Receiver(self, "worker", unsafe_writable)
