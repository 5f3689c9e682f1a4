"""The backend `"pshm"` of `torch.distributed`. Each process group is a job of its own."""

import contextlib
import itertools
import math
import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._job import join
from ._tensors import Reduction, Step, flatten, incoming, memory_of, outgoing, unflatten

NAME = "pshm"


class Work(dist.Work):
    """Operations that have been started, and what is left to do after each."""

    def __init__(self, steps: list[Step], tensors: Sequence[Tensor], timeout: float) -> None:
        super().__init__()
        self._steps, self._tensors, self._timeout = steps, list(tensors), timeout
        self._source, self._turn = -1, threading.Lock()

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        seconds = timeout.total_seconds() or self._timeout
        if not (self._turn.acquire(False) or self._turn.acquire(True, min(max(seconds, 0), threading.TIMEOUT_MAX))):
            raise TimeoutError("the deadline passed while another thread waited for this work")
        try:
            while self._steps:
                operation, finish = self._steps[0]
                got = operation.wait(seconds)
                self._source = got[0] if got else -1
                if finish:
                    # Unlike `no_grad`, this can also write to the tensors that were made under it.
                    with torch.inference_mode():
                        finish()
                del self._steps[0]
        finally:
            self._turn.release()
        return True

    def is_completed(self) -> bool:
        if not self._turn.acquire(False):
            return False
        try:
            has_ended = all(operation.test() for operation, _ in self._steps)
        finally:
            self._turn.release()
        return has_ended and self.wait()

    def is_success(self) -> bool:
        return not self._steps

    def result(self) -> list[Tensor]:
        return self._tensors

    def source_rank(self) -> int:
        return self._source

    _source_rank = source_rank

    def get_future(self) -> Any:
        # torch would swallow an exception that is set on a future, so this waits, and raises.
        self.wait()
        future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
        future.set_result(self._tensors)
        return future


class Group(dist.ProcessGroup):
    """torch calls these methods by their names, some of which differ between its releases."""

    def __init__(self, options: Any, _: object) -> None:
        super().__init__(options.group_rank, options.group_size)  # type: ignore[call-arg]
        self._rank, self._size, self._name = options.group_rank, options.group_size, options.group_id
        self._timeout, self._description = options.timeout.total_seconds(), ""
        self._unfinished: deque[Work] = deque()
        job = _agree_on_job(options.store, self._rank, self._size)
        self._team = join(job, rank=self._rank, size=self._size, timeout=self._timeout)._team

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return str(self._name)

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def shutdown(self) -> None:
        self._unfinished.clear()
        self.__dict__.pop("_team", None)

    def abort(self) -> None:
        self._team.revoke()

    def _work(self, steps: list[Step], tensors: Sequence[Tensor], options: Any = None) -> Work:
        work = Work(steps, tensors, self._timeout)
        # What the program does not wait for at once must go on without it.
        if getattr(options, "asyncOp", True):
            for operation, _ in steps:
                operation.push()
            if options is not None and any(finish for _, finish in steps):
                self._finish_ended()
                self._unfinished.append(work)
        return work

    def _finish_ended(self) -> None:
        """Gives their results to the collectives that nobody waits for. A failure is met again by a wait."""
        while self._unfinished:
            with contextlib.suppress(Exception):
                work = self._unfinished.popleft()
                if not work.is_completed():
                    return self._unfinished.appendleft(work)

    def barrier(self, opts: Any = None) -> Work:
        # As with gloo, the collectives before it have their results after it.
        return self._work([(self._team.barrier(), self._finish_ended if self._unfinished else None)], [], opts)

    def _check_count(self, parts: Sequence[Tensor]) -> None:
        if len(parts) != self._size:
            raise ValueError(f"the list has {len(parts)} tensors; give one for each of the {self._size} ranks")

    def _reduce(self, tensors: Sequence[Tensor], options: Any, root: int | None) -> list[Step]:
        steps: list[Step] = []
        for tensor in tensors:
            how = Reduction(tensor.dtype, getattr(options, "reduceOp", options), self._size)
            values, copy_back = incoming(tensor, keeps_values=True)
            operation = self._team.reduce(memory_of(values), how.dtype, how.operator, root)
            steps.append((operation, how.finish(values, copy_back) if root in (None, self._rank) else None))
        return steps

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        return self._work(self._reduce(tensors, opts, None), tensors, opts)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        return self._work(self._reduce(tensors, opts, opts.rootRank), tensors, opts)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> Work:
        steps: list[Step] = []
        for tensor in tensors:
            values, copy_back = (outgoing(tensor), None) if opts.rootRank == self._rank else incoming(tensor)
            steps.append((self._team.broadcast(memory_of(values), opts.rootRank), copy_back))
        return self._work(steps, tensors, opts)

    def _all_gather(self, whole: Tensor, mine: Tensor) -> Step:
        values, copy_back = incoming(whole)
        return self._team.all_gather(memory_of(outgoing(mine)), memory_of(values)), copy_back

    def all_gather_single(self, whole: Tensor, mine: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([whole], [mine], opts)

    def all_gather_single_coalesced(self, wholes: list[Tensor], mine: list[Tensor], opts: Any = None) -> Work:
        _check_alike([*zip(wholes, mine, strict=True)])
        return self._work(list(itertools.starmap(self._all_gather, zip(wholes, mine, strict=True))), wholes, opts)

    def _to_each(self, received: Sequence[Tensor], sent: Sequence[Tensor]) -> Step:
        whole, lengths, copy_back = unflatten(received)
        data, sizes = flatten(sent)
        return self._team.all_to_all(memory_of(data), memory_of(whole), (sizes, lengths)), copy_back

    def _gather_list(self, parts: Sequence[Tensor], mine: Tensor) -> Step:
        self._check_count(parts)
        _check_alike([(part, mine) for part in parts])
        whole, lengths, copy_back = unflatten(parts)
        if len(set(lengths)) != 1:
            return self._to_each(parts, [mine] * self._size)
        return self._team.all_gather(memory_of(outgoing(mine)), memory_of(whole)), copy_back

    def allgather(self, lists: list[list[Tensor]], mine: list[Tensor], opts: Any = None) -> Work:
        steps = [self._gather_list(parts, tensor) for parts, tensor in zip(lists, mine, strict=True)]
        return self._work(steps, list(itertools.chain(*lists)), opts)

    def allgather_coalesced(self, by_rank: list[list[Tensor]], mine: list[Tensor], opts: Any = None) -> Work:
        return self.allgather([list(parts) for parts in zip(*by_rank, strict=True)], mine, opts)

    def gather(self, lists: list[list[Tensor]], mine: list[Tensor], opts: Any) -> Work:
        parts = lists[0] if opts.rootRank == self._rank else []
        whole, lengths, copy_back = unflatten(parts)
        operation = self._team.gather(memory_of(outgoing(mine[0])), memory_of(whole), opts.rootRank, lengths)
        return self._work([(operation, copy_back)], parts, opts)

    def scatter(self, mine: list[Tensor], lists: list[list[Tensor]], opts: Any) -> Work:
        whole, lengths = flatten(lists[0] if opts.rootRank == self._rank else [])
        values, copy_back = incoming(mine[0])
        operation = self._team.scatter(memory_of(whole), memory_of(values), opts.rootRank, lengths)
        return self._work([(operation, copy_back)], mine, opts)

    def _reduce_scatter(self, mine: Tensor, whole: Tensor, options: Any) -> Step:
        _check_alike([(mine, whole)])
        how = Reduction(mine.dtype, getattr(options, "reduceOp", None), self._size)
        values, copy_back = incoming(mine)
        operation = self._team.reduce_scatter(memory_of(outgoing(whole)), memory_of(values), how.dtype, how.operator)
        return operation, how.finish(values, copy_back)

    def reduce_scatter_single(self, mine: Tensor, whole: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([mine], [whole], opts)

    def reduce_scatter_single_coalesced(self, mine: list[Tensor], wholes: list[Tensor], opts: Any = None) -> Work:
        steps = [self._reduce_scatter(part, whole, opts) for part, whole in zip(mine, wholes, strict=True)]
        return self._work(steps, mine, opts)

    def reduce_scatter(self, mine: list[Tensor], lists: list[list[Tensor]], opts: Any = None) -> Work:
        self._check_count(lists[0])
        sizes = [part.numel() for part in lists[0]]
        whole = torch.cat([part.detach().reshape(-1) for part in lists[0]])
        if len(set(sizes)) == 1:
            return self.reduce_scatter_single(mine[0], whole, opts)
        (operation, finish), own = self._reduce([whole], opts, None)[0], torch.split(whole, sizes)[self._rank]
        return self._work([(operation, _both(finish, lambda: mine[0].copy_(own.view_as(mine[0]))))], mine, opts)

    def alltoall(self, received: list[Tensor], sent: list[Tensor], opts: Any = None) -> Work:
        return self._work([self._to_each(received, sent)], received, opts)

    def all_to_all_single(
        self, received: Tensor, sent: Tensor, received_rows: list[int], sent_rows: list[int], opts: Any = None
    ) -> Work:
        _check_alike([(received, sent)])
        values, copy_back = incoming(received)
        lengths = self._lengths(sent, sent_rows), self._lengths(received, received_rows)
        operation = self._team.all_to_all(memory_of(outgoing(sent)), memory_of(values), lengths)
        return self._work([(operation, copy_back)], [received], opts)

    def _lengths(self, tensor: Tensor, rows: list[int]) -> list[int]:
        if not rows and len(tensor) % self._size:
            raise ValueError(f"a tensor of {len(tensor)} rows cannot be split among {self._size} ranks; give the sizes")
        row = math.prod(tensor.shape[1:]) * tensor.element_size()
        return [count * row for count in rows or [len(tensor) // self._size] * self._size]

    def send(self, tensors: list[Tensor], to: int, tag: int) -> Work:
        sent = [self._team.send(memory_of(outgoing(tensor)), to, tag % 2**64) for tensor in tensors]
        return self._work([(operation, None) for operation in sent], tensors)

    def recv(self, tensors: list[Tensor], source: int | None, tag: int) -> Work:
        # A message may be shorter than its tensor.
        places = [incoming(tensor, keeps_values=True) for tensor in tensors]
        steps = [(self._team.recv_into(memory_of(values), source, tag % 2**64), then) for values, then in places]
        return self._work(steps, tensors)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.recv(tensors, None, tag)

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single


def _both(first: Callable[[], object] | None, second: Callable[[], object]) -> Callable[[], object]:
    return lambda: (first and first(), second())


def _check_alike(pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    for output, given in pairs:
        if output.dtype != given.dtype:
            raise TypeError(f"the output is of {output.dtype} and the input of {given.dtype}; give both the same")


def _agree_on_job(store: Any, rank: int, size: int) -> str:
    """The store may have keys of an earlier group of this name, so each group counts for itself."""
    machine = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/net")
    turn = store.add(f"pshm/turn/{rank}", 1)
    store.set(f"pshm/{turn}/{rank}", f"{uuid.uuid4().hex}/{machine}")
    names, machines = zip(*(store.get(f"pshm/{turn}/{peer}").decode().split("/") for peer in range(size)), strict=True)
    if far := [peer for peer in range(size) if machines[peer] != machine]:
        raise RuntimeError(
            f'ranks {far} are on another machine, or in another network namespace; the backend "pshm" serves one, '
            'so use "gloo" for this group'
        )
    return f"torch-{names[0]}"


dist.Backend.register_backend(NAME, Group, extended_api=True, devices=["cpu"])
