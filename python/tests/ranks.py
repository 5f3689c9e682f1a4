"""What each rank does in the tests of the backend. `torchrun` starts it."""

import copy
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh

import pshm.torch

OPS = dist.ReduceOp


def values(rank, dtype=torch.float32, shape=(6, 2)):
    """Not contiguous."""
    return ((torch.arange(shape[0] * shape[1]) + rank) % 3 + 1).to(dtype).reshape(shape[::-1]).t()


def reductions(me, size):
    folds = {OPS.SUM: torch.add, OPS.PRODUCT: torch.mul, OPS.MIN: torch.minimum, OPS.MAX: torch.maximum}
    bitwise = {OPS.BAND: torch.bitwise_and, OPS.BOR: torch.bitwise_or, OPS.BXOR: torch.bitwise_xor}
    for dtype in (torch.bool, torch.uint8, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.double):
        for op, fold in (folds | ({} if dtype.is_floating_point else bitwise)).items():
            expected = values(0, dtype)
            for rank in range(1, size):
                expected = fold(expected, values(rank, dtype))
            everywhere, at_root, part = values(me, dtype).contiguous(), values(me, dtype), values(0, dtype, (2, 2))
            works = [dist.all_reduce(everywhere, op, async_op=True), dist.reduce(at_root, 1, op, async_op=True)]
            dist.reduce_scatter(part, list(values(me, dtype).chunk(size)), op)
            assert all(work.wait() and work.is_completed() for work in works)
            assert torch.equal(everywhere, expected) and torch.equal(part, expected.chunk(size)[me])
            assert torch.equal(at_root, expected if me == 1 else values(me, dtype))
    mean, uneven = torch.tensor([me + 1j]), torch.empty(me + 1)
    dist.all_reduce(mean, OPS.AVG)
    dist.reduce_scatter(uneven, [torch.ones(rank + 1) for rank in range(size)])
    assert mean.item() == 1 + 1j and uneven.tolist() == [size] * (me + 1)


def moves(me, size):
    each = [values(rank) for rank in range(size)]
    one, parts, whole = values(me), [values(9) for _ in range(size)], torch.empty(6 * size, 2)
    dist.all_gather(parts, one)
    dist.all_gather_into_tensor(whole, one)
    assert all(map(torch.equal, parts, each)) and torch.equal(whole, torch.cat(each))
    dist.all_gather_into_tensor(whole, whole.chunk(size)[me].add_(1))
    assert torch.equal(whole, torch.cat(each) + 1)
    uneven = [torch.empty(rank) for rank in range(size)]
    dist.all_gather(uneven, torch.full([me], float(me)))
    assert [part.tolist() for part in uneven] == [[], [1], [2, 2]]
    dist.scatter(one, each[::-1] if me == 0 else None)
    dist.gather(one, parts if me == 2 else None, 2)
    dist.broadcast(parts[0], 2)
    assert torch.equal(parts[0], each[-1])
    dist.all_to_all(parts, [values(me) + rank for rank in range(size)])
    assert all(torch.equal(parts[rank], each[rank] + me) for rank in range(size))
    received = torch.empty(size * me, 2)
    dist.all_to_all_single(received, torch.full([3, 2], float(me)), [me] * size, [0, 1, 2])
    assert received[:, 0].tolist() == [rank for rank in range(size) for _ in range(me)]
    objects = [None] * size
    dist.all_gather_object(objects, {"rank": me})
    assert objects == [{"rank": rank} for rank in range(size)]


def messages(me, size):
    after, before, large = (me + 1) % size, (me - 1) % size, torch.empty(1 << 20)
    both = [dist.P2POp(dist.isend, torch.full([1 << 20], float(me)), after), dist.P2POp(dist.irecv, large, before)]
    assert all(work.wait() for work in dist.batch_isend_irecv(both)) and (large == before).all()
    one = values(9)
    dist.send(values(me), after, tag=5)
    assert dist.recv(one, tag=5) == before and torch.equal(one, values(before))


def unusual_tensors(me, size):
    column, parts = torch.full([1, 4], float(me))[:, 1], list(torch.zeros(size, 1))
    dist.all_to_all(parts, [column] * size)
    assert torch.cat(parts).tolist() == [0, 1, 2]
    wrapped = functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD)
    dist.all_reduce(wrapped)
    assert wrapped.tolist() == [size * size] * 2
    with torch.inference_mode():
        mean = torch.tensor(float(me))
        work = dist.all_reduce(mean, OPS.AVG, async_op=True)
    assert work.wait() and mean == 1
    pytest.raises(ValueError, dist.all_gather, parts * 2, torch.ones(2))
    pytest.raises(ValueError, dist.reduce_scatter, torch.ones(2), parts * 2)


def unusual_waits(me, size):
    mean, parts = torch.tensor(float(me)), list(torch.zeros(size, 1))
    dist.all_reduce(mean, OPS.AVG, async_op=True)
    dist.all_gather(parts, torch.ones(1), async_op=True)
    dist.barrier()
    assert mean == 1 and torch.cat(parts).tolist() == [1] * size
    time.sleep(0.3 * me)
    work = dist.all_reduce(mean, OPS.AVG, async_op=True)
    with ThreadPoolExecutor() as threads:
        waits = [threads.submit(work.wait) for _ in range(2)]
        while not work.is_completed():
            time.sleep(0.01)
    assert all(wait.result() for wait in waits) and mean == 1


def groups(me, size):
    pair, total = dist.new_group([0, 2], timeout=timedelta(seconds=3)), torch.ones(1)
    if me != 1:
        dist.all_reduce(total, group=pair)
        assert total.item() == 2
    if me == 0:
        pytest.raises(TimeoutError, dist.all_reduce, total, group=pair)
    pytest.raises(RuntimeError, dist.all_reduce, torch.empty(1, device="meta")).match("CPU tensors")
    dist.barrier()


def training(me, size):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1))
    inputs = torch.randn(4 * size, 5)

    def train(model, batch):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(5):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        return model(inputs).detach()

    expected, mine = train(copy.deepcopy(model), inputs), inputs.chunk(size)[me]
    torch.testing.assert_close(train(torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model)), mine), expected)
    torch.testing.assert_close(train(fully_shard(model, mesh=init_device_mesh("cpu", (size,))), mine), expected)


def survive(me, store):
    dist.init_process_group("pshm", f"file://{store}", rank=me, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    if me == 1:
        os._exit(0)
    pytest.raises((pshm.PeerError, RuntimeError), model(torch.ones(2)).sum().backward).match("rank 1")
    pytest.raises(pshm.PeerError, dist.barrier)


if __name__ == "__main__":
    dist.init_process_group("pshm")
    for part in (reductions, moves, messages, unusual_tensors, unusual_waits, groups, training):
        part(dist.get_rank(), dist.get_world_size())
    dist.destroy_process_group()
    print("passed")
