"""A queue in the place of `multiprocessing.Queue`."""

import os
import pickle
import queue
import types
import weakref
from collections.abc import Sequence
from multiprocessing import context, reduction
from typing import Any

from . import _native, _sending
from ._channels import Channel
from ._encoding import encode
from ._errors import TimedOut
from ._format import Format
from ._waiting import when_ready

_MOST_ITEMS = 1 << 20
_MOST_MEMORY = 1 << 38
"""A process has address space for about 500 queues of this size."""
_all: "weakref.WeakSet[Queue]" = weakref.WeakSet()


class Queue:
    """A queue of picklable objects, with the methods of `multiprocessing.Queue`.

    Without a `name` it reaches other processes as an argument of `Process`, or through a fork. With one, any process
    of this user can open it, giving the same `maxsize` and `memory`. `memory` limits the bytes of the items that are
    queued or in use. The default is the machine's, of which only address space is taken at once.
    """

    def __init__(self, maxsize: int = 0, *, name: str | None = None, memory: int | None = None) -> None:
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        capacity = min(maxsize, _MOST_ITEMS) if maxsize > 0 else _MOST_ITEMS
        memory = min(machine, _MOST_MEMORY) if memory is None else memory
        settings = {"raw": False, "capacity": capacity, "memory": memory, "retries": 0}
        self._set_up(name, None if name is not None else _native.new_queue_file("Queue", settings), settings)

    def _set_up(self, name: str | None, file: int | None, settings: dict[str, Any]) -> None:
        self._name, self._file, self._settings, self._is_closed = name, file, settings, False
        self._format = Format(is_raw=False, is_writable=True, most_views=max(64, settings["capacity"] >> 8))
        self._producer: _native.End | None = None
        self._worker: _native.End | None = None
        self._close_file = weakref.finalize(self, os.close, file) if file is not None else None
        if self._close_file:
            self._close_file.atexit = False  # type: ignore[misc]
        else:
            self._sending_end()
        _all.add(self)

    def __getstate__(self) -> tuple[Any, ...]:
        self._check_is_open()
        if self._file is None:
            return self._name, None, self._settings
        context.assert_spawning(self)
        return None, reduction.DupFd(self._file), self._settings

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        name, passed, settings = state
        file = passed and passed.detach()
        if file is not None:
            os.set_inheritable(file, False)
        self._set_up(name, file, settings)

    def _check_is_open(self) -> None:
        if self._is_closed:
            raise ValueError(f"Queue {self!r} is closed")

    def _open(self, role: str) -> _native.End:
        self._check_is_open()
        name = "Queue" if self._name is None else os.fspath(self._name)
        end = _native.End(role, name, self._file, self._settings, Channel.open_timeout)
        # Meanwhile another thread may have closed the queue, or opened this end too.
        self._check_is_open()
        return getattr(self, f"_{role}") or end

    def _sending_end(self) -> _native.End:
        end = self._producer = self._producer or self._open("producer")
        return end

    def _receiving_end(self) -> _native.End:
        end = self._worker = self._worker or self._open("worker")
        return end

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        """Adds a copy of `obj`, or raises `queue.Full`. Once this returns, the item outlives the process."""
        try:
            _sending.send(self._producer or self._sending_end(), self._format, encode(obj), timeout if block else 0)
        except TimedOut:
            raise queue.Full from None

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Takes the oldest item, or raises `queue.Empty`. Its arrays are the caller's own, in shared memory."""
        try:
            item = (self._worker or self._receiving_end()).recv_short(timeout if block else 0)
        except TimedOut:
            raise queue.Empty from None
        return pickle.loads(item) if type(item) is bytes else self._format.consume(item)

    def put_nowait(self, obj: Any) -> None:
        """As `put`, without waiting."""
        self.put(obj, False)

    def get_nowait(self) -> Any:
        """As `get`, without waiting."""
        return self.get(False)

    async def put_async(self, obj: Any, timeout: float | None = None) -> None:
        """As `put`, for asyncio."""
        end, encoded = self._sending_end(), encode(obj)
        try:
            await when_ready(lambda: _sending.send(end, self._format, encoded, 0), end.watch, _native.Notifier, timeout)
        except TimeoutError:
            raise queue.Full from None

    async def get_async(self, timeout: float | None = None) -> Any:
        """As `get`, for asyncio. Cancelling it loses no item."""
        end = self._receiving_end()
        try:
            item = await when_ready(lambda: end.recv_short(0), end.watch, _native.Notifier, timeout)
        except TimeoutError:
            raise queue.Empty from None
        return self._format.consume(item)

    def loan_array(self, shape: int | Sequence[int], dtype: Any, timeout: float | None = None) -> _sending.Loan:
        """Borrows the next item, to fill in place, or raises `queue.Full`. With a dtype of torch's it is a tensor."""
        try:
            return _sending.Loan(self._sending_end(), self._format, shape, dtype, timeout)
        except TimedOut:
            raise queue.Full from None

    def qsize(self) -> int:
        """How many items wait."""
        return self._sending_end().backlog()

    def empty(self) -> bool:
        """Whether no item waits."""
        if self._is_closed:
            raise OSError("handle is closed")
        return not self.qsize()

    def full(self) -> bool:
        """Whether `maxsize` items wait."""
        return self.qsize() >= int(self._settings["capacity"])

    def close(self) -> None:
        """Ends this process's use of it. What it has put stays for the others."""
        self._is_closed = True
        for end in filter(None, (self._producer, self._worker)):
            end.close()
        self._producer = self._worker = None
        if self._close_file:
            self._close_file()

    def join_thread(self) -> None:
        """Returns at once: no thread stands between `put` and the queue."""

    def cancel_join_thread(self) -> None:
        """Does nothing, for the same reason."""

    __class_getitem__: Any = classmethod(types.GenericAlias)


def _forget_parents_ends() -> None:
    for each in _all:
        each._producer = each._worker = None


os.register_at_fork(after_in_child=_forget_parents_ends)
