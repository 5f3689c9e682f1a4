"""Times the Python package beside what it replaces, in turns, and prints a table.

usage: python benches/python.py [queue] [topic] [all_reduce] [loader] [idle]
The topic's peer is the package `iceoryx2`, which is left out if it is missing.
"""

import ctypes
import importlib
import importlib.util
import multiprocessing
import pickle
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import pshm
import pshm.torch

TURNS = 5
SMALL = (7, "frame", 0.5, b"0123456789")
Ends = tuple[Callable[[Any], object], Callable[[], Any]]


def seconds_each(step: Callable[[], object], count: int) -> float:
    for _ in range(1 + count // 10):
        step()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def in_two_processes(body: Callable[[int], float]) -> float:
    """Gives the first one's result."""
    result = multiprocessing.Value("d")
    first = multiprocessing.Process(target=lambda: setattr(result, "value", body(0)))
    second = multiprocessing.Process(target=body, args=(1,))
    for process in (first, second):
        process.start()
    for process in (first, second):
        process.join()
        assert process.exitcode == 0
    return float(result.value)


def one_way(open_ends: Callable[[int], Ends], value: Any, count: int) -> float:
    """The value goes there and back. Both sides read all of an array."""
    both_are_open = multiprocessing.Barrier(2)
    is_array = isinstance(value, np.ndarray)

    def body(side: int) -> float:
        send, receive = open_ends(side)
        both_are_open.wait()

        def take() -> bool:
            got = receive()
            assert got.max() == 1 if is_array else got == value
            return True

        steps = (lambda: (send(value), take()), lambda: (take(), send(value)))
        return seconds_each(steps[side], count) / 2

    return in_two_processes(body)


def through_queue(kind: Callable[[], Any], value: Any, count: int) -> float:
    queues = kind(), kind()
    return one_way(lambda side: (queues[side].put, queues[1 - side].get), value, count)


def pshm_topics(name: str, side: int) -> Ends:
    return pshm.Topic(f"{name}{side}").publisher().send, pshm.Topic(f"{name}{1 - side}").subscriber().recv


def iceoryx2_topics(name: str, side: int) -> Ends:
    iox = importlib.import_module("iceoryx2")
    iox.set_log_level(iox.LogLevel.Error)
    node = iox.NodeBuilder.new().create(iox.ServiceType.Ipc)
    out, home = (
        node.service_builder(iox.ServiceName.new(f"{name}{way}"))
        .publish_subscribe(iox.Slice[ctypes.c_uint8])
        .open_or_create()
        for way in (side, 1 - side)
    )
    publisher, subscriber = (
        out.publisher_builder().initial_max_slice_len(256).create(),
        home.subscriber_builder().create(),
    )

    def send(value: Any, _node: object = node) -> None:
        data = pickle.dumps(value)
        sample = publisher.loan_slice_uninit(len(data))
        ctypes.memmove(sample.payload().as_ptr(), data, len(data))
        sample.assume_init().send()

    def receive() -> Any:
        while (sample := subscriber.receive()) is None:
            pass
        payload = sample.payload()
        return pickle.loads(ctypes.string_at(payload.as_ptr(), payload.len()))

    return send, receive


def through_topic(open_ends: Callable[[str, int], Ends]) -> float:
    return one_way(partial(open_ends, uuid.uuid4().hex), SMALL, 10_000)


def all_reduce(backend: str, size: int) -> float:
    def body(rank: int) -> float:
        dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=2)
        data = torch.zeros(size // 4)
        each = seconds_each(lambda: dist.all_reduce(data), max(5, min(1000, (200 << 20) // size)))
        dist.all_reduce(data.fill_(1))
        assert bool((data == 2).all())
        dist.destroy_process_group()
        return each

    with tempfile.TemporaryDirectory() as folder:
        return in_two_processes(body)


def epoch(kind: Any) -> float:
    images = [(torch.ones(3, 224, 224), 1)] * 2048
    start = time.perf_counter()
    assert sum(int(batch[:, -1, -1, -1].sum()) for batch, _ in kind(images, batch_size=64, num_workers=2)) == 2048
    return time.perf_counter() - start


def share_of_a_core() -> float:
    items = pshm.Queue()

    def body(side: int) -> float:
        start, used = time.perf_counter(), time.process_time()
        for _ in range(400):
            if side == 0:
                items.get()
            else:
                time.sleep(0.005)
                items.put(SMALL)
        return (time.process_time() - used) / (time.perf_counter() - start)

    return in_two_processes(body)


def compare(label: str, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
    mine, other = map(statistics.median, zip(*((ours(), theirs()) for _ in range(TURNS)), strict=True))
    print(f"| {label} | {1e6 * mine:,.1f} | {1e6 * other:,.1f} | {mine / other:.2f} |", flush=True)


def main(works: list[str]) -> None:
    multiprocessing.set_start_method("fork")
    torch.set_num_threads(1)
    print("| work, and its peer | pshm, µs | peer, µs | ratio |\n| --- | --- | --- | --- |", flush=True)
    if "queue" in works:
        for what, value, count in (("a small tuple", SMALL, 5000), ("a 4 MiB array", np.ones(1 << 20, "f4"), 40)):
            ours, theirs = (partial(through_queue, kind, value, count) for kind in (pshm.Queue, multiprocessing.Queue))
            compare(f"{what}, one way; `multiprocessing.Queue`", ours, theirs)
    if "topic" in works and importlib.util.find_spec("iceoryx2"):
        ours, theirs = partial(through_topic, pshm_topics), partial(through_topic, iceoryx2_topics)
        compare("a small tuple through a topic; iceoryx2, polling", ours, theirs)
    if "all_reduce" in works:
        for label, size in (("4 B", 4), ("4 KiB", 4 << 10), ("1 MiB", 1 << 20), ("64 MiB", 64 << 20)):
            compare(
                f"all-reduce of {label}; gloo", partial(all_reduce, "pshm", size), partial(all_reduce, "gloo", size)
            )
    if "loader" in works:
        ours, theirs = partial(epoch, pshm.torch.DataLoader), partial(epoch, torch.utils.data.DataLoader)
        compare("an epoch of 32 batches of 37 MiB; torch's loader", ours, theirs)
    if "idle" in works:
        print(f"\nA receiver that gets a message every 5 ms uses {share_of_a_core():.1%} of a core.")


if __name__ == "__main__":
    main(sys.argv[1:] or ["queue", "topic", "all_reduce", "loader", "idle"])
