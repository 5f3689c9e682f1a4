"""An object as one sample: a pickle, or a pickle and the arrays that it refers to.

The latter starts with `_HEAD`, and then has each array's size, the pickle, and each array at a multiple of 64.
"""

import io
import pickle
import struct
from collections.abc import Iterator, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

from . import _arrays
from ._arrays import Part
from ._native import is_plain

PROTOCOL = 5
_WITH_ARRAYS = ord("A")
_HEAD = struct.Struct("=BxxxIQ")
"""`_WITH_ARRAYS`, the number of arrays, and the pickle's size."""
_ALIGN = 64


class Parcel:
    """An object with arrays, ready to be written in one pass."""

    def __init__(self, pickled: bytes, parts: list[Part]) -> None:
        sizes = [part.size for part in parts]
        self._head = _HEAD.pack(_WITH_ARRAYS, len(sizes), len(pickled)) + struct.pack(f"={len(sizes)}Q", *sizes)
        self._head += pickled
        self._places = list(zip(parts, _places(len(self._head), sizes), strict=True))
        self.size: int = self._places[-1][1].stop

    def write(self, sample: memoryview) -> None:
        sample[: len(self._head)] = self._head
        for part, place in self._places:
            part.fill(part.rebuild(sample[place], *part.arguments))


def _places(start: int, sizes: Sequence[int]) -> Iterator[slice]:
    for size in sizes:
        start += -start % _ALIGN
        yield slice(start, start + size)
        start += size


class _Slot(bytearray):
    """Stands in the pickle for an array's bytes."""

    part: Part


class _Pickler(ForkingPickler):
    """Its base can pass on pipes and sockets."""

    def reducer_override(self, value: Any) -> Any:
        part = value if type(value) is Part else _arrays.part_of(value)
        if part is None:
            # Otherwise torch would move their memory to /dev/shm.
            is_torchs = any(_arrays.is_of_torch(value, kind) for kind in ("Tensor", "TypedStorage", "UntypedStorage"))
            return value.__reduce_ex__(PROTOCOL) if is_torchs else NotImplemented
        if getattr(value, "requires_grad", False):
            return _arrays.with_gradient, (value.detach(),)
        slot = _Slot()
        slot.part = part
        return part.rebuild, (pickle.PickleBuffer(slot), *part.arguments)


def encode(value: object) -> bytes | Parcel:
    if is_plain(value):
        return pickle.dumps(value, PROTOCOL)
    parts: list[Part] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        slot = memoryview(buffer).obj
        if isinstance(slot, _Slot):
            parts.append(slot.part)
        return not isinstance(slot, _Slot)

    file = io.BytesIO()
    _Pickler(file, PROTOCOL, True, stays_in_pickle).dump(value)
    return Parcel(file.getvalue(), parts) if parts else file.getvalue()


def to_bytes(value: object) -> bytes | bytearray:
    encoded = encode(value)
    if isinstance(encoded, bytes):
        return encoded
    whole = bytearray(encoded.size)
    encoded.write(memoryview(whole))
    return whole


def decode(sample: memoryview) -> Any:
    """Its arrays are views of `sample`."""
    if sample[0] != _WITH_ARRAYS:
        return pickle.loads(sample)
    _, count, size = _HEAD.unpack_from(sample)
    start = _HEAD.size + 8 * count
    places = _places(start + size, struct.unpack_from(f"={count}Q", sample, _HEAD.size))
    return pickle.loads(sample[start : start + size], buffers=[sample[place] for place in places])
