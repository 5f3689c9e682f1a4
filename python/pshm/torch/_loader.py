"""torch's data loader, with its batches in pshm's queues."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.context import BaseContext
from typing import Any, TypeVar

import torch
from torch.utils.data._utils import collate

from .. import _arrays
from .._queue import Queue

T = TypeVar("T", covariant=True)
_SMALL = 1 << 16


class DataLoader(torch.utils.data.DataLoader[T]):
    """Takes the arguments of `torch.utils.data.DataLoader`, and gives its batches in its order.

    Workers put them in shared memory that needs no `/dev/shm`. They are the program's own, for as long as it likes.
    """

    def _get_iterator(self) -> Any:
        if not self.num_workers:
            return super()._get_iterator()
        given = self.multiprocessing_context
        self.multiprocessing_context = _Context(given or multiprocessing.get_context(), self.collate_fn)
        try:
            return super()._get_iterator()
        finally:
            self.multiprocessing_context = given


class _Queue(Queue):
    """Copies a batch's lesser tensors out of its sample, so that keeping the labels does not keep the images."""

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        item = super().get(block, timeout)
        tensors = list(_tensors_in(item))
        limit = max(_SMALL, sum(tensor.nbytes for tensor in tensors) // 8)
        for tensor in tensors:
            if tensor.nbytes <= limit:
                tensor.data = tensor.detach().clone()
        return item


def _tensors_in(value: Any, depth: int = 6) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        if _arrays.is_dense(value):
            yield value
    elif depth:
        inside = value if isinstance(value, tuple | list | dict) else getattr(value, "__dict__", ())
        for each in inside.values() if isinstance(inside, dict) else inside:
            if type(each) not in (int, float, str):
                yield from _tensors_in(each, depth - 1)


class _Context(BaseContext):
    """What the loader makes its queues, its events and its workers with."""

    def __init__(self, inner: Any, collate_fn: object) -> None:
        self._inner, self._is_collated_by_default = inner, collate_fn is collate.default_collate

    def Queue(self, maxsize: int = 0) -> Any:
        return _Queue(maxsize)

    def Event(self) -> Any:
        return self._inner.Event()

    def Process(self, target: Callable[..., None], args: tuple[Any, ...]) -> Any:
        return self._inner.Process(target=_work, args=(target, args, self._is_collated_by_default))


def _work(loop: Callable[..., None], arguments: tuple[Any, ...], is_collated_by_default: bool) -> None:
    # torch's own function stacks into /dev/shm.
    if collate.default_collate_fn_map.get(torch.Tensor) is collate.collate_tensor_fn:
        collate.default_collate_fn_map[torch.Tensor] = _stack
        if is_collated_by_default:
            arguments = tuple(_collate_on_sending if each is collate.default_collate else each for each in arguments)
    loop(*arguments)


def _stack(batch: Sequence[torch.Tensor], *, collate_fn_map: object = None) -> Any:
    if batch[0].is_nested or batch[0].layout is not torch.strided:
        return collate.collate_tensor_fn(batch)
    # In torch's workers the first one's dtype wins.
    return torch.stack(list(batch), out=batch[0].new_empty(0))


def _stack_on_sending(batch: Sequence[torch.Tensor], *, collate_fn_map: object = None) -> Any:
    """Saves a copy. Whatever might fail is stacked at once, where the loader reports errors."""
    first = batch[0]
    if not all(
        _arrays.is_of_torch(each)
        and _arrays.is_dense(each)
        and (each.shape, each.dtype, each.requires_grad) == (first.shape, first.dtype, False)
        for each in batch
    ):
        return _stack(batch)
    return _arrays.blank((len(batch), *first.shape), first.dtype, lambda whole: torch.stack(list(batch), out=whole))


def _collate_on_sending(batch: Any) -> Any:
    stacking = {**collate.default_collate_fn_map, torch.Tensor: _stack_on_sending}
    # A mapping of the program's own may look at its values.
    return collate.collate(batch, collate_fn_map=stacking if _is_built_in(batch[0]) else collate.default_collate_fn_map)


def _is_built_in(sample: Any) -> bool:
    if type(sample) in (tuple, list, dict):
        return all(map(_is_built_in, sample.values() if isinstance(sample, dict) else sample))
    return type(sample).__module__ in ("builtins", "numpy", "torch")
