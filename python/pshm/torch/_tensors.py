"""Tensors as the contiguous bytes that collectives take."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .. import _native
from .._job import row_of_bytes

Finish = Callable[[], object] | None
Step = tuple[_native.Operation, Finish]
"""An operation, and what is left to do when it has ended."""

_KINDS = ReduceOp
_OPERATORS = {
    _KINDS.SUM: "sum",
    _KINDS.AVG: "sum",
    _KINDS.PRODUCT: "product",
    _KINDS.MIN: "min",
    _KINDS.MAX: "max",
    _KINDS.BAND: "and",
    _KINDS.BOR: "or",
    _KINDS.BXOR: "xor",
}
_ON_TRUTH = {"sum": "or", "product": "and"}


def memory_of(tensor: Tensor) -> _native.Memory:
    """For one that `outgoing` or `incoming` has given. NumPy's view would forbid the resizing that FSDP needs."""
    return _native.Memory(tensor.data_ptr(), tensor.nbytes, tensor)


def _check(tensor: Tensor) -> Tensor:
    if not tensor.is_cpu:
        raise RuntimeError(f'the backend "pshm" takes CPU tensors, not one on {tensor.device}; use "nccl" for those')
    if tensor.layout is not torch.strided:
        raise RuntimeError(f'the backend "pshm" takes dense tensors, not one that is {tensor.layout}')
    if tensor.nbytes and not tensor.data_ptr() and not _is_awaited(tensor):
        raise RuntimeError('the backend "pshm" takes tensors that have memory, and this one has none')
    return tensor


def _is_awaited(tensor: Tensor) -> bool:
    """Whether it wraps a functional collective's result, which only torch's own operators can reach."""
    return type(tensor) is not Tensor and hasattr(tensor, "trigger_wait")


def _is_plain(tensor: Tensor) -> bool:
    return _check(tensor).is_contiguous() and not (tensor.is_conj() or tensor.is_neg() or _is_awaited(tensor))


def outgoing(tensor: Tensor) -> Tensor:
    return tensor if _is_plain(tensor) else torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())


def incoming(tensor: Tensor, keeps_values: bool = False) -> tuple[Tensor, Finish]:
    """Where the result goes, and what brings it to `tensor`."""
    if _is_plain(tensor):
        return tensor, None
    values = outgoing(tensor) if keeps_values else torch.empty(tensor.shape, dtype=tensor.dtype)
    return values, lambda: tensor.copy_(values)


def flatten(parts: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
    """Their bytes in a row, and how many each has."""
    rows = [row_of_bytes(outgoing(part)) for part in parts if part.nbytes]
    return torch.cat(rows) if rows else torch.empty(0), [part.nbytes for part in parts]


def unflatten(parts: Sequence[Tensor]) -> tuple[Tensor, list[int], Finish]:
    """Room for their bytes in a row, how many each has, and what brings them there."""
    lengths = [_check(part).nbytes for part in parts]
    whole = torch.empty(sum(lengths), dtype=torch.uint8)

    def spread() -> None:
        for part, row in zip(parts, torch.split(whole, lengths), strict=False):
            if part.nbytes:
                aligned = row.clone() if row.data_ptr() % part.element_size() else row
                part.copy_(aligned.view(part.dtype).view(part.shape))

    return whole, lengths, spread if parts else None


class Reduction:
    """One of torch's reductions, as one of pshm's and a last step."""

    def __init__(self, dtype: torch.dtype, op: Any, ranks: int) -> None:
        kind = _KINDS.SUM if op is None else getattr(op, "op", op)
        if kind not in _OPERATORS or (dtype.is_complex and _OPERATORS[kind] != "sum"):
            raise ValueError(f'the backend "pshm" cannot reduce {dtype} by {kind}')
        self.operator, self._ranks = _OPERATORS[kind], ranks if kind == _KINDS.AVG else 0
        self.dtype = str(dtype.to_real()).removeprefix("torch.")
        if dtype is torch.bool:
            self.dtype, self.operator, self._ranks = "uint8", _ON_TRUTH.get(self.operator, self.operator), 0

    def finish(self, values: Tensor, copy_back: Finish) -> Finish:
        if not self._ranks:
            return copy_back
        rounding = None if values.is_floating_point() or values.is_complex() else "trunc"
        return lambda: (values.div_(self._ranks, rounding_mode=rounding), copy_back and copy_back())
