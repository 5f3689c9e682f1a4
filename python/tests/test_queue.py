import asyncio
import gc
import multiprocessing
import os
import pickle
import queue
import random
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import die, run, succeed

import pshm


def double(inbox, outbox):
    for item in iter(inbox.get, None):
        outbox.put(2 * item)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("is_named", [False, True])
def test_it_passes_to_a_child_and_outlives_it(start, name, method, is_named):
    inbox, outbox = pshm.Queue(), pshm.Queue(name=name if is_named else None)
    items = [1, "a", b"x" * 10_000_000, [None]]
    for item in [*items, None]:
        inbox.put(item)
    succeed(start(double, inbox, outbox, method=method))
    assert [outbox.get_nowait() for _ in items] == [2 * item for item in items]


def test_it_lasts_while_only_a_child_that_has_not_used_it_has_it(start):
    inbox, outbox, go = pshm.Queue(), pshm.Queue(), pshm.Queue()
    child = start(lambda inbox: (go.get(), outbox.put(inbox.get_nowait())), inbox)
    inbox.put("kept")
    inbox.close()
    go.put(None)
    succeed(child)
    assert outbox.get() == "kept"


def test_it_has_the_usual_methods_and_exceptions():
    items = pshm.Queue[int](2)
    assert (items.empty(), items.full(), items.qsize()) == (True, False, 0)
    for attempt in (items.get_nowait, lambda: items.get(timeout=0.06), lambda: items.get(True, -1)):
        pytest.raises(queue.Empty, attempt)
    items.put(1)
    items.put_nowait(2)
    assert (items.empty(), items.full(), items.qsize()) == (False, True, 2)
    pytest.raises(queue.Full, items.put, 3, timeout=0.01)
    pytest.raises(queue.Full, items.put, np.ones(3), False)
    pytest.raises(ValueError, items.get, timeout=float("nan"))
    assert items.get() == 1
    pytest.raises((pickle.PicklingError, AttributeError), items.put, lambda: None)
    pytest.raises(RuntimeError, pickle.dumps, items)
    items.close()
    items.join_thread()
    pytest.raises(ValueError, items.get).match("is closed")
    pytest.raises(ValueError, items.put, 1).match("is closed")


def test_a_pipe_can_be_an_item():
    items, (reading, writing) = pshm.Queue(), multiprocessing.Pipe(False)
    items.put(writing)
    items.get().send("through")
    assert reading.recv() == "through"


def test_many_items_wait_without_a_reader():
    items = pshm.Queue()
    for number in range(100_000):
        items.put(number)
    assert all(items.get_nowait() == number for number in range(100_000))


def test_a_killed_writer_or_reader_blocks_nobody(start):
    items, dice = pshm.Queue(8), random.Random(1)

    def write():
        for number in range(10**9):
            items.put(np.full(number % 50_000, number))

    def read():
        while True:
            array = items.get()
            assert (array == array[:1]).all()

    witness = start(read)
    for _ in range(30):
        victims = [start(write), start(read)]
        time.sleep(dice.random() / 50)
        for victim in victims:
            victim.kill()
            victim.join()
            assert victim.exitcode == -signal.SIGKILL
    assert witness.is_alive()
    witness.kill()
    witness.join()
    while not items.empty():
        items.get()
    succeed(start(items.put, "last"))
    assert items.get(timeout=60) == "last"


def test_an_item_that_a_killed_reader_had_does_not_come_again(start):
    items = pshm.Queue(memory=1 << 20)
    items.put(np.ones(100_000))
    start(lambda: (items.get(), die())).join()
    pytest.raises(queue.Empty, items.get, timeout=0.3)
    items.put(np.zeros(100_000), timeout=60)


def test_queues_leave_no_descriptor():
    def use():
        items = pshm.Queue()
        items.put(np.ones(3))
        items.get()

    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(50):
        use()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_asyncio_waits_and_loses_nothing_when_cancelled(start):
    items = pshm.Queue(1)

    async def main():
        with pytest.raises(queue.Empty):
            await items.get_async(0.01)
        writer = start(lambda: [asyncio.run(items.put_async(number)) for number in range(300)], method="fork")
        received = []
        while len(received) < 300:
            try:
                async with asyncio.timeout(0.0002):
                    received.append(await items.get_async())
            except TimeoutError:
                pass
        succeed(writer)
        assert received == list(range(300))

    asyncio.run(main())


WAITS = """
import os, signal, threading, pshm
name, world = f"test-{os.getpid()}", pshm.join()
store = pshm.Store(name, 1 << 20, temporary=True)
lock, held = store.lock("lock").acquire(), store.gpus(among=[0]).__enter__()
waits = [pshm.Queue().get, pshm.Topic(name).subscriber().recv, lambda: pshm.Service(name + "s").client().call(1)]
waits += [world.recv, lock.acquire, store.gpus().__enter__, lambda: pshm.join(name, rank=0, size=2)]
signal.signal(signal.SIGINT, signal.default_int_handler)
for wait in waits:
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        wait()
    except KeyboardInterrupt:
        print("interrupted")
import sys; print({"numpy", "torch"} & set(sys.modules))
"""


def test_every_wait_lets_threads_run_and_answers_ctrl_c_without_numpy():
    assert run("-c", WAITS).split() == ["interrupted"] * 7 + ["set()"]


def test_an_item_that_arrives_just_after_a_signal_is_not_lost():
    items = pshm.Queue()

    def signal_and_put(number):
        time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.005)
        items.put(number)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        for number in range(5):
            with pytest.raises(KeyboardInterrupt):
                threading.Thread(target=signal_and_put, args=(number,)).start()
                items.get()
            assert items.get(timeout=10) == number
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_reader_can_keep_every_array():
    items, kept = pshm.Queue(2), []
    for number in range(5000):
        items.put(np.full(3, number), timeout=10)
        kept.append(items.get())
    assert all((array == number).all() and array.flags.writeable for number, array in enumerate(kept))


def test_threads_that_open_an_end_at_once_share_it(monkeypatch):
    items, together, open_end = pshm.Queue(), threading.Barrier(4), pshm._native.End
    monkeypatch.setattr(pshm._native, "End", lambda *arguments: (together.wait(), open_end(*arguments))[1])
    with ThreadPoolExecutor(4) as pool:
        waits = [pool.submit(items.get, timeout=10) for _ in range(4)]
        time.sleep(0.1)
        items.close()
    assert all(isinstance(wait.exception(), (ValueError, OSError)) for wait in waits)


def test_more_tasks_can_wait_than_there_are_descriptors(start):
    items = pshm.Queue(64)

    async def main():
        most = len(os.listdir("/proc/self/fd")) + 300
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        got = await asyncio.gather(*(items.get_async() for _ in range(600)), *map(items.put_async, range(600)))
        assert sorted(got[:600]) == list(range(600))

    succeed(start(lambda: asyncio.run(main())))


def test_closing_ends_a_tasks_wait_although_an_array_is_kept():
    items = pshm.Queue()

    async def main():
        items.put(np.ones(3))
        kept = items.get()
        asyncio.get_running_loop().call_later(0.01, items.close)
        with pytest.raises(ValueError, match="closed"):
            await items.get_async(10)
        assert kept.all()

    asyncio.run(main())
