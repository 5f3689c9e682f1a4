"""Samples whose framing is damaged. FUZZ_RUNS says how many, from FUZZ_SEED on.

The pickle itself is left alone: a damaged one may do anything, which is why members must trust each other.
"""

import os
import random
import struct

import numpy
import pytest

from pshm import _encoding

FIRST = int(os.environ.get("FUZZ_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("FUZZ_RUNS", "2000")))
HEAD = 16


def arrays(dice):
    def array():
        shape = [dice.randint(1, 9) for _ in range(dice.randint(0, 3))]
        dtype = numpy.dtype(dice.choice(["u1", "i2", "f4", "c16"]))
        values = numpy.frombuffer(dice.randbytes(int(numpy.prod(shape)) * dtype.itemsize), dtype)
        return values.reshape(shape, order=dice.choice("CF"))

    return [array() for _ in range(dice.randint(1, 4))]


def damaged(sample, count, dice):
    """Changes the pickle's size or an array's, or cuts the sample short. The pickle still starts where it did."""
    at = dice.choice([8, *range(HEAD, HEAD + 8 * count, 8)])
    (old,) = struct.unpack_from("=Q", sample, at)
    new = dice.choice([old, 0, old + dice.randint(-70, 70), old ^ 1 << dice.randrange(64), -dice.randint(1, 70)])
    struct.pack_into("=Q", sample, at, new % 2**64)
    return sample[: dice.choice([len(sample), dice.randrange(len(sample))])]


def test_any_arrays_come_back_as_they_were():
    for seed in SEEDS:
        sent = arrays(random.Random(seed))
        received = _encoding.decode(memoryview(_encoding.to_bytes(sent)))
        for one, other in zip(sent, received, strict=True):
            assert (one.shape, one.dtype, one.tobytes()) == (other.shape, other.dtype, other.tobytes()), seed


def test_a_damaged_sample_is_refused_or_its_arrays_lie_within_it():
    refused = 0
    for seed in SEEDS:
        dice = random.Random(seed)
        sent = arrays(dice)
        sample = damaged(_encoding.to_bytes(sent), len(sent), dice)
        try:
            received = _encoding.decode(memoryview(sample))
        except MemoryError:
            pytest.fail(f"seed {seed} took a size on trust")
        except Exception:
            refused += 1
            continue
        start = numpy.frombuffer(sample, "u1").ctypes.data
        for array in received:
            assert start <= array.ctypes.data <= start + len(sample) - array.nbytes, seed
    assert len(SEEDS) < 100 or 0 < refused < len(SEEDS)
