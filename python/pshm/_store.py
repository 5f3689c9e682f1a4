"""Stores: named arrays, locks and GPU tokens."""

import asyncio
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any, Self

from . import _arrays, _native
from ._errors import TimedOut
from ._waiting import Clock, by_trying, in_thread

_KINDS = {"uint": "u", "int": "i", "float": "f", "bfloat": "bf"}
_held: set["Lock"] = set()
"""Collecting one of these would unlock it."""


class Store:
    """A named file of named things. With a `size` in bytes it is created if need be, and lasts until it is removed.

    A `temporary` one goes with its last user. A forked child, or one that is given it as an argument, opens it again.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        size: int | None = None,
        *,
        temporary: bool = False,
        group: int | None = None,
        timeout: float | None = None,
    ) -> None:
        name = os.fspath(name)
        self._name, self._group = os.path.abspath(name) if "/" in name else name, group
        self._opened = os.getpid(), _native.Store(self._name, size, temporary, group, timeout)

    @staticmethod
    def remove(name: str | os.PathLike[str]) -> bool:
        """Removes a store's name, and says whether it existed."""
        return _native.Store.remove(os.fspath(name))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._name, self._group)

    @property
    def _store(self) -> _native.Store:
        if self._opened[0] != os.getpid():
            self._opened = os.getpid(), _native.Store(self._name, None, False, self._group, None)
        return self._opened[1]

    def array(self, name: str, shape: int | Sequence[int], dtype: Any, timeout: float | None = None) -> Any:
        """Finds an array, or makes one of zeros. All who open it share its bytes. A dtype of torch's gives a tensor."""
        part = _arrays.blank(shape, dtype, lambda _: None)
        dtype = part.arguments[1]
        # Numbers have Rust's names, under which C finds them too.
        kind = str(dtype).removeprefix("torch.")
        word = kind.rstrip("0123456789")
        kind = _KINDS[word] + kind.removeprefix(word) if word in _KINDS else kind
        size = dtype.itemsize
        view = self._store.array(name, (kind, size, size & -size or 1), part.size // (size or 1), timeout)
        return part.rebuild(memoryview(view), *part.arguments)

    def lock(self, name: str, timeout: float | None = None) -> "Lock":
        """Finds a lock, or makes one."""
        return Lock(self, name, timeout)

    def gpus(
        self,
        count: int = 1,
        *,
        priority: int = 0,
        name: str = "gpus",
        among: Sequence[str | int] | None = None,
        tokens: int | None = None,
        timeout: float | None = None,
    ) -> "Tokens":
        """A request for `count` GPUs of a partition, to use with `with` or `async with`.

        The first request makes the partition: of the GPUs `among`, or else all, each for `tokens` users at a time.
        `timeout` limits the opening of the partition, and then the wait for the GPUs.
        """
        names = None if among is None else [str(gpu) for gpu in among]
        label = " ".join(sys.argv).encode(errors="replace").decode()
        return Tokens(_native.Task(self._store, name, names, tokens, label, priority, timeout), count, timeout)

    def destroy(self, name: str, timeout: float | None = None) -> bool:
        """Removes a name from the store, and says whether it existed. Those who have the thing can go on using it."""
        return self._store.destroy(name, timeout)


def _reopen(name: str, group: int | None) -> Store:
    return Store(name, group=group)


class Lock:
    """A lock between processes and threads, which a killed holder does not keep. It is not reentrant."""

    owner_died: bool
    """Whether the last holder died with it, and may have left half-changed what it guards."""

    def __init__(self, store: Store, name: str, timeout: float | None = None) -> None:
        self._store, self._name, self.owner_died = store, name, False
        self._by_process = {os.getpid(): store._store.mutex(name, timeout)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, (self._store, self._name)

    def _mutex(self, timeout: float | None = None) -> _native.Mutex:
        # A forked child's threads may all open it at once, and must end up with the same one.
        pid, opened = os.getpid(), self._by_process
        return opened.get(pid) or opened.setdefault(pid, self._store._store.mutex(self._name, timeout))

    def acquire(self, *, timeout: float | None = None) -> Self:
        """Waits for it, or raises `TimeoutError`."""
        clock = Clock(timeout)
        self.owner_died = self._mutex(timeout).acquire(clock.left())
        _held.add(self)
        return self

    async def acquire_async(self, *, timeout: float | None = None) -> Self:
        """As `acquire`, for asyncio."""
        return await by_trying(lambda: self.acquire(timeout=0), timeout)

    def release(self) -> None:
        """Unlocks it. The next holder is not told of an earlier death."""
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self.acquire()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _held.discard(self)
        # An exception may have ended the repair half way.
        self._mutex().release(kind is None)

    async def __aenter__(self) -> Self:
        return await self.acquire_async()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)


class Tokens:
    """The right to use some GPUs, for one `with` or `async with` block. It ends when its process dies."""

    gpus: list[str]
    """Their names, as `CUDA_VISIBLE_DEVICES` takes them."""
    last_holder_died: bool

    def __init__(self, task: _native.Task, count: int, timeout: float | None) -> None:
        self._task, self._count, self._timeout = task, count, timeout
        self._unused = threading.Lock()

    def _use(self) -> None:
        # A second grant would take the place of the first, whose block is still running.
        if not self._unused.acquire(blocking=False):
            raise ValueError("these tokens have been used; ask the store again")

    def _try(self) -> bool:
        try:
            self._keep(self._task.acquire(self._count, True))
        except TimedOut:
            return False
        return True

    def _keep(self, granted: list[tuple[str, bool]]) -> None:
        if not granted:
            raise ValueError("these tokens have been given back; ask the store again")
        self.gpus, self.last_holder_died = [gpu for gpu, _ in granted], any(has_died for _, has_died in granted)

    def __enter__(self) -> Self:
        self._use()
        try:
            if not self._try():
                self._keep(in_thread(lambda: self._task.acquire(self._count, False)).result(self._timeout))
        except BaseException:
            self.__exit__()
            raise
        return self

    async def __aenter__(self) -> Self:
        self._use()
        try:
            if not self._try():
                granted = asyncio.wrap_future(in_thread(lambda: self._task.acquire(self._count, False)))
                self._keep(await asyncio.wait_for(granted, self._timeout))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._task.release()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()
