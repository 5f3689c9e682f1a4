"""Waiting under asyncio, and for the few calls that cannot look for signals themselves."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from ._errors import TimedOut

T = TypeVar("T")

_LONGEST_PAUSE = 0.02
_MOST_ALARMS = 256
"""Each takes a descriptor, of which a process often has only 1,024. Further tasks try again after a pause."""
_alarms: set[object] = set()


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


Alarm = TypeVar("Alarm", bound=_HasDescriptor)


class Clock:
    """One timeout over several waits."""

    def __init__(self, timeout: float | None) -> None:
        self._end = None if timeout is None else time.monotonic() + timeout

    def left(self) -> float | None:
        return None if self._end is None else self._end - time.monotonic()


async def when_ready(
    attempt: Callable[[], T], watch: Callable[[Alarm], bool], new_alarm: Callable[[], Alarm], timeout: float | None
) -> T:
    """Repeats an attempt that only tries. It is never interrupted, so cancelling this loses nothing."""
    loop, alarm = asyncio.get_running_loop(), None
    try:
        async with asyncio.timeout(timeout):
            while True:
                try:
                    return attempt()
                except TimedOut:
                    if alarm is None and len(_alarms) < _MOST_ALARMS:
                        _alarms.add(alarm := new_alarm())
                if alarm is None:
                    await asyncio.sleep(_LONGEST_PAUSE)
                elif watch(alarm):
                    await asyncio.sleep(0)
                else:
                    await _until_readable(loop, alarm.fileno())
    finally:
        _alarms.discard(alarm)


async def _until_readable(loop: asyncio.AbstractEventLoop, descriptor: int) -> None:
    rung = asyncio.Event()
    loop.add_reader(descriptor, rung.set)
    # Closing an end rings no alarm while a view of one of its samples is left.
    timer = loop.call_later(0.5, rung.set)
    try:
        await rung.wait()
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)


async def by_trying(attempt: Callable[[], T], timeout: float | None) -> T:
    """For what has no descriptor. The pauses grow to 20 ms."""
    pause = 0.0005
    async with asyncio.timeout(timeout):
        while True:
            try:
                return attempt()
            except TimedOut:
                pause = min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)


def in_thread(call: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, its thread does not hold up the program's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="pshm-wait", daemon=True).start()
    return future


async def beside_the_loop(call: Callable[[], T]) -> T:
    """Cancelling this does not end the call."""
    return await asyncio.wrap_future(in_thread(call))
