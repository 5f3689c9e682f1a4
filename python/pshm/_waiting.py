"""Waiting under asyncio, and for the few calls that cannot look for signals themselves."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from ._errors import TimedOut

T = TypeVar("T")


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
    async with asyncio.timeout(timeout):
        while True:
            try:
                return attempt()
            except TimedOut:
                alarm = alarm or new_alarm()
            if watch(alarm):
                await asyncio.sleep(0)
                continue
            rung = asyncio.Event()
            loop.add_reader(alarm.fileno(), rung.set)
            try:
                await rung.wait()
            finally:
                loop.remove_reader(alarm.fileno())


async def by_trying(attempt: Callable[[], T], timeout: float | None) -> T:
    """For what has no descriptor. The pauses grow to 20 ms."""
    pause = 0.0005
    async with asyncio.timeout(timeout):
        while True:
            try:
                return attempt()
            except TimedOut:
                pause = min(2 * pause, 0.02)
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
