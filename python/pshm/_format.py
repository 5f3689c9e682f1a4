"""How an end's values become samples, and back."""

import pickle
from typing import Any

from . import _encoding, _forks, _gpu, _native


class Format:
    def __init__(self, is_raw: bool, is_writable: bool, gpu_end: _native.End | None = None) -> None:
        self.is_raw, self.gpu_end, self._is_writable = is_raw, gpu_end, is_writable

    def encode(self, value: Any) -> Any:
        if self.is_raw:
            return value
        return _gpu.OnGpu(value) if self.gpu_end and _gpu.is_array(value) else _encoding.encode(value)

    def value_of(self, sample: _native.Sample) -> Any:
        view = sample.view(self._is_writable)
        _forks.watch(view)
        data = memoryview(view)
        if self.is_raw:
            return data
        if self.gpu_end and data[:1] == _gpu.TAG:
            return _gpu.receive(sample, self.gpu_end, data)
        return _encoding.decode(data)

    def consume(self, sample: bytes | _native.Sample) -> Any:
        """For what `recv_short` gives. One that cannot be decoded counts as failed."""
        if isinstance(sample, bytes):
            return pickle.loads(sample)
        try:
            value = self.value_of(sample)
        except BaseException:
            sample.release(False)
            raise
        sample.release(True)
        return value
