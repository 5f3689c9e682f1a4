import array
import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import die, succeed

import pshm


@pytest.fixture
def ranks(start, name):
    return lambda size, body: [start(lambda r=rank: body(pshm.join(name, rank=r, size=size))) for rank in range(size)]


def test_messages(ranks):
    def body(world):
        other, big = 1 - world.rank, np.arange(1_000_000)
        pytest.raises(TimeoutError, world.recv, tag=9, timeout=0.01)
        world.barrier()
        sending = world.start_send({"big": big}, other, tag=7)
        world.send_bytes(b"raw", other, tag=9)
        into = bytearray(8)
        assert world.recv_into(into, other, 9) == (3, other, 9) and into.startswith(b"raw")
        value, source, tag = world.recv()
        assert (value["big"] == big).all() and (source, tag) == (other, 7)
        sending.wait()
        pytest.raises(ValueError, world.send, 1, 2)
        world.barrier()

    succeed(*ranks(2, body))


def test_collectives(ranks):
    def body(world):
        me = world.rank
        for data in (np.full(5, me + 1, "f2"), array.array("i", [me + 1] * 5), torch.full([5], me + 1).bfloat16()):
            world.all_reduce(data, "product")
            assert list(data) == [6] * 5
        for rows in (0, 1):
            world.all_reduce(column := torch.ones(rows, 4)[:, 1])
            assert column.tolist() == [3] * rows
        mine, whole = np.array([me]), np.zeros(3, int)
        world.all_gather(mine, whole)
        assert list(whole) == [0, 1, 2]
        world.reduce_scatter(whole, mine)
        world.gather(mine, whole if me == 1 else None, root=1)
        world.scatter(whole[::-1].copy(), mine, root=1)
        assert mine[0] == 6 - 3 * me
        world.all_to_all(np.arange(3) + 10 * me, whole)
        world.reduce(whole, "max", root=2)
        world.broadcast(whole, root=2)
        assert list(whole) == [2, 12, 22]
        assert world.broadcast_object({"from": me}, root=1) == {"from": 1}
        assert [list(each) for each in world.all_gather_object(np.arange(me))] == [[], [0], [0, 1]]
        assert world.all_to_all_object([(me, to) for to in range(3)]) == [(source, me) for source in range(3)]
        pair = world.split(me % 2 or None)
        assert (pair and pair.members) == ([1] if me == 1 else None)
        pytest.raises(TypeError, world.all_reduce, np.ones(2, ">i4"))
        pytest.raises(BufferError, world.all_reduce, np.ones(4)[::2])
        pytest.raises(ValueError, world.all_reduce, np.ones(2 + (me == 0)))

    succeed(*ranks(3, body))


def test_survivors_go_on_and_can_await(ranks):
    async def go_on(team):
        total = np.ones(1_000_000)
        await asyncio.gather(team.start_all_reduce(total).wait_async(60), team.start_barrier())
        assert (total == 2).all()

    def body(world):
        if world.rank == 1:
            die()
        assert pytest.raises(pshm.PeerError, world.barrier).value.rank in (0, 1, 2)
        team = world.shrink()
        assert team.members == [0, 2]
        asyncio.run(go_on(team))

    succeed(*ranks(3, body)[::2])


def test_two_tasks_await_one_operation(name):
    async def both(world):
        receive = world.start_recv()
        asyncio.get_running_loop().call_later(0.05, world.send, 5, 0)
        return await asyncio.gather(receive.wait_async(10), receive.wait_async(10))

    assert asyncio.run(both(pshm.join(name, rank=0, size=1))) == [(5, 0, 0)] * 2


def count(store, lock):
    total = store.array("total", 1, np.int64)
    for _ in range(2000):
        with lock:
            total[0] += 1


def test_a_lock_guards_an_array_and_tells_of_a_death(start, tmp_path):
    pytest.raises(FileNotFoundError, pshm.Store, tmp_path / "store")
    store = pshm.Store(tmp_path / "store", 1 << 20)
    lock = store.lock("lock")
    succeed(*(start(count, store, lock, method=method) for method in ("fork", "fork", "spawn")))
    assert store.array("total", 1, torch.int64).item() == 6000
    pytest.raises(TypeError, store.array, "total", 1, np.float64)
    start(lambda: (lock.acquire(), die())).join()
    with lock:
        assert lock.owner_died
        pytest.raises(TimeoutError, store.lock("lock").acquire, timeout=0.01)
    assert not asyncio.run(lock.acquire_async()).owner_died
    lock.release()
    pytest.raises(RuntimeError, lock.release)


def test_a_lock_stays_held_without_a_reference(tmp_path):
    store = pshm.Store(tmp_path / "store", 1 << 20)
    store.lock("lock").acquire()
    pytest.raises(TimeoutError, store.lock("lock").acquire, timeout=0)


def test_a_forked_childs_threads_share_a_lock(start, tmp_path):
    lock = pshm.Store(tmp_path / "store", 1 << 20).lock("lock")

    def hold(_):
        with lock:
            time.sleep(0.001)

    def child():
        sys.setswitchinterval(1e-6)
        list(ThreadPoolExecutor(4).map(hold, range(4)))

    for _ in range(10):
        succeed(start(child))


def test_tokens_go_to_one_holder_at_a_time(start, tmp_path):
    store, said = pshm.Store(tmp_path / "store", 1 << 20), pshm.Queue()

    def hold():
        with store.gpus(2, among=[4, 5]) as tokens:
            said.put(tokens.gpus)
            pshm.Queue().get()

    async def inherit():
        asyncio.get_running_loop().call_later(0.05, holder.kill)
        async with store.gpus() as tokens:
            assert tokens.gpus in (["4"], ["5"])

    holder = start(hold)
    assert said.get() == ["4", "5"]
    pytest.raises(TimeoutError, store.gpus(timeout=0.05).__enter__)
    pytest.raises(ValueError, store.gpus(3).__enter__)
    asyncio.run(inherit())
    with store.gpus(2, timeout=60) as tokens:
        assert tokens.gpus == ["4", "5"]
    with store.gpus() as tokens:
        pytest.raises(ValueError, tokens.__enter__).match("have been used")
        pytest.raises(TimeoutError, store.gpus(2, timeout=0).__enter__)


def test_two_tasks_of_one_loop_can_be_the_ranks(name):
    async def take_part(me):
        world = await pshm.join_async(name, rank=me, size=2)
        team = await (await world.split_async(0, -me)).shrink_async()
        assert await team.broadcast_object_async(me) == 1 and await team.all_gather_object_async(me) == [1, 0]
        assert await world.all_to_all_object_async([me, me + 2]) == [2 * me, 2 * me + 1]
        return world

    async def main():
        assert [world.rank for world in await asyncio.gather(take_part(0), take_part(1))] == [0, 1]

    asyncio.run(main())
