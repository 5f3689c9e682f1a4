"""NumPy's arrays and torch's tensors, as bytes beside a pickle. Neither library is imported unless the program has."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Part(NamedTuple):
    """An array that travels beside the pickle. Both sides make it with `rebuild(its_bytes, *arguments)`."""

    size: int
    rebuild: Callable[..., Any]
    arguments: tuple[Any, ...]
    fill: Callable[[Any], object]
    """Is given the sender's copy, in shared memory."""


def as_ndarray(data: memoryview, shape: tuple[int, ...], dtype: Any, order: Any) -> Any:
    import numpy

    return numpy.ndarray(shape, dtype, data, order=order)


def as_tensor(data: memoryview, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...] | None) -> Any:
    import torch

    if not data.nbytes:
        return torch.empty(shape, dtype=dtype, device="cpu")
    # torch has no read-only tensors.
    flat = torch.frombuffer(bytearray(data) if data.readonly else data, dtype=dtype)
    # A view of `flat` could not be detached in place, and would be saved with more than its own values.
    return flat.new_empty(0).set_(flat.untyped_storage(), 0, shape, strides) if strides else flat.resize_(shape)


def with_gradient(tensor: Any) -> Any:
    return tensor.requires_grad_()


def blank(shape: int | Sequence[int], dtype: Any, fill: Callable[[Any], object]) -> Part:
    """A tensor if the dtype is torch's, and otherwise a NumPy array."""
    # NumPy's own integers could overflow.
    lengths: Any = shape if isinstance(shape, Sequence) or getattr(shape, "ndim", 0) > 0 else (shape,)
    shape = tuple(map(operator.index, lengths))
    if any(length < 0 for length in shape):
        raise ValueError(f"the shape is {shape}; expected no negative length")
    if is_of_torch(dtype, "dtype"):
        return Part(math.prod(shape) * dtype.itemsize, as_tensor, (shape, dtype, None), fill)
    import numpy

    dtype = numpy.dtype(dtype)
    if dtype.hasobject or dtype.kind == "T":
        raise TypeError(f"an array of {dtype} holds pointers, so it cannot lie in shared memory")
    return Part(math.prod(shape) * dtype.itemsize, as_ndarray, (shape, dtype, "C"), fill)


def is_of_torch(value: object, kind: str = "Tensor") -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), kind, ()))


def is_dense(tensor: Any) -> bool:
    """Whether a tensor is just its values, in host memory."""
    torch = sys.modules["torch"]
    return (
        type(tensor) is torch.Tensor
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested)
    )


def part_of(value: Any) -> Part | None:
    """`None` for what is left to pickle."""
    # Another thread may be half way through importing it.
    numpy: Any = sys.modules.get("numpy")
    if type(value) is getattr(numpy, "ndarray", None) and value.nbytes and not value.dtype.hasobject:
        order = "F" if value.flags.fnc else "C"
        arguments = (value.shape, value.dtype, order)
        return Part(value.nbytes, as_ndarray, arguments, lambda copy: numpy.copyto(copy, value, "no"))
    if is_of_torch(value) and is_dense(value) and not value.__dict__:
        # This keeps a format such as channels_last, and closes the gaps of a slice.
        strides = None if value.is_contiguous() else sys.modules["torch"].empty_like(value, device="meta").stride()
        size = value.numel() * value.element_size()
        return Part(size, as_tensor, (tuple(value.shape), value.dtype, strides), lambda copy: _copy(value, copy))
    return None


def _copy(tensor: Any, to: Any) -> None:
    try:
        to.copy_(tensor)
    except NotImplementedError:
        # torch cannot copy dtypes of less than a byte, such as int4, although each value has one to itself.
        byte = sys.modules["torch"].uint8
        to.view(byte).copy_(tensor.view(byte))
