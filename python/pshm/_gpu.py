"""torch's and CuPy's arrays in a channel on a GPU. They pass through DLPack, ordered on the library's current stream.

Such a sample's header is `TAG`, and a pickle of its library, dtype and shape.
"""

import importlib
import math
import os
import pickle
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _arrays, _native

TAG = b"G"
_CUDA = 2
_streams: dict[tuple[int, int], tuple[_native.Stream, object]] = {}
"""By GPU and address. The library's own object is kept, since a sample may be released at any later time."""
os.register_at_fork(after_in_child=_streams.clear)


class Layout(NamedTuple):
    library: str
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, shape: int | Sequence[int], dtype: Any) -> tuple["Layout", int]:
        """With its size. It is torch's if the dtype is, and otherwise CuPy's."""
        part = _arrays.blank(shape, dtype, lambda _: None)
        lengths, dtype = part.arguments[:2]
        library = "torch" if _arrays.is_of_torch(dtype, "dtype") else "cupy"
        return cls(library, str(dtype).removeprefix("torch."), lengths), part.size


class OnGpu(NamedTuple):
    """An array to send."""

    array: Any


class _Exporter(NamedTuple):
    capsule: object
    ordinal: int

    def __dlpack__(self, **_: object) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.ordinal


def is_array(value: object) -> bool:
    return _arrays.is_of_torch(value) or isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def lend(loan: _native.Loan, end: _native.End, layout: Layout) -> Any:
    header = TAG + pickle.dumps(tuple(layout))
    with memoryview(loan.view()) as room:
        if len(header) > len(room):
            raise ValueError(f"the shape has {len(layout.shape)} dimensions, which a GPU sample's header cannot hold")
        room[: len(header)] = header
    return _array_in(loan, end, layout)


def receive(sample: _native.Sample, end: _native.End, header: memoryview) -> Any:
    return _array_in(sample, end, Layout(*pickle.loads(header[1:])))


def _array_in(sample: _native.Loan | _native.Sample, end: _native.End, layout: Layout) -> Any:
    library, ordinal = importlib.import_module(layout.library), end.gpu_ordinal()
    is_torch = layout.library == "torch"
    dtype = getattr(library, layout.dtype) if is_torch else layout.dtype
    current = library.cuda.current_stream(ordinal) if is_torch else library.cuda.get_current_stream(ordinal)
    key = ordinal, current.cuda_stream if is_torch else current.ptr
    if key not in _streams:
        _streams[key] = end.adopt_stream(key[1]), current
    flat = library.from_dlpack(_Exporter(sample.capsule(_streams[key][0]), ordinal))
    if is_torch and not math.prod(layout.shape):
        return flat.new_empty(layout.shape, dtype=dtype)
    return flat.view(dtype).reshape(layout.shape)
