"""How an end's values become samples, and back."""

import pickle
import weakref
from typing import Any

from . import _encoding, _forks, _gpu, _native


class Format:
    """A channel has room for a few thousand samples in use. So once `most_views` are, its receiver gets copies."""

    def __init__(
        self, is_raw: bool, is_writable: bool, gpu_end: _native.End | None = None, most_views: int = 64
    ) -> None:
        self.is_raw, self.gpu_end, self._is_writable, self._most_views = is_raw, gpu_end, is_writable, most_views
        self._views: weakref.WeakSet[_native.View] = weakref.WeakSet()

    def encode(self, value: Any) -> Any:
        if self.is_raw:
            return value
        return _gpu.OnGpu(value) if self.gpu_end and _gpu.is_array(value) else _encoding.encode(value)

    def value_of(self, sample: _native.Sample) -> Any:
        view = sample.view(self._is_writable)
        data = memoryview(view)
        if len(self._views) < self._most_views:
            self._views.add(view)
            _forks.watch(view)
        else:
            data = memoryview(bytes(data) if data.readonly else bytearray(data))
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
