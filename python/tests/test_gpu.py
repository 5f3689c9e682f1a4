"""Channels on a GPU: with torch where there is one, and with a mock of CuPy on the mock of the driver."""

import os

import pytest
import torch
from conftest import run

import pshm

ON_THE_MOCK = """
import ctypes, sys, types, numpy as np, pshm
api = ctypes.pythonapi
api.PyCapsule_GetPointer.restype = ctypes.c_void_p
api.PyCapsule_GetPointer.argtypes = [ctypes.py_object, ctypes.c_char_p]

class ndarray(np.ndarray):
    pass

def from_dlpack(exporter):
    # The mock's GPU memory is host memory, so NumPy can take the capsule once that says so.
    capsule = exporter.__dlpack__(stream=1)
    device = (ctypes.c_int32 * 2).from_address(api.PyCapsule_GetPointer(capsule, b"dltensor") + 8)
    assert tuple(device) == exporter.__dlpack_device__() == (2, 1)
    device[:] = 1, 0
    flat = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0)))
    bytes_ = (ctypes.c_uint8 * flat.size).from_address(flat.ctypes.data)
    bytes_.owner = flat
    return np.frombuffer(bytes_, np.uint8).view(ndarray)

cuda = types.SimpleNamespace(get_current_stream=lambda ordinal: types.SimpleNamespace(ptr=0))
sys.modules["cupy"] = types.SimpleNamespace(ndarray=ndarray, from_dlpack=from_dlpack, cuda=cuda)

def refused(kind, call, *arguments):
    try:
        call(*arguments)
    except kind:
        return True

name = sys.argv[1]
publisher = pshm.Topic(name, gpu=1, memory=1 << 20).publisher()
assert refused(ValueError, pshm.Topic(name, gpu="any").subscriber)
subscriber = pshm.Topic(name, gpu="any").subscriber(unsafe_writable=True)
frame = np.arange(200_000, dtype="f4").reshape(400, 500).view(ndarray)
for _ in range(3):
    publisher.send(frame.T)
    got = subscriber.recv()
    assert (got == frame.T).all() and refused(TimeoutError, publisher.send, frame, 0.05)
    del got
with publisher.loan_array((2, 3), np.int16) as loan:
    loan.array[...] = 7
publisher.send({"small": "object"})
assert subscriber.recv().tolist() == [[7] * 3] * 2 and subscriber.recv() == {"small": "object"}
loan = publisher.loan_array(1, np.uint8)
kept = loan.array
assert refused(BufferError, loan.publish) and refused(ValueError, publisher.send, "long" * 100)

service = pshm.Service(name + "s", gpu=1)
call = (client := service.client()).send(frame)
with service.server().recv() as request:
    kept = request.value
    request.send(kept + 1)
assert [(part == frame + 1).all() for part in call] == [True]
print("passed")
"""


def test_arrays_pass_through_dlpack_on_the_mock(name, monkeypatch):
    if "CI" not in os.environ and "TEST_MOCK_DRIVER" not in os.environ:
        pytest.skip("TEST_MOCK_DRIVER does not name a folder with the mock driver")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.environ["TEST_MOCK_DRIVER"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "passed" in run("-c", ON_THE_MOCK, name)


WITH_TORCH = """
import sys, torch, pshm
topic = pshm.Topic(sys.argv[1], gpu="any", memory=8 << 20)
publisher, subscriber = topic.publisher(), topic.subscriber(unsafe_writable=True)
for value in range(20):
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10_000_000)
        publisher.send(torch.full((3, 1000, 1000), value, dtype=torch.bfloat16, device="cuda"))
    assert (subscriber.recv() == value).all()
print("passed")
"""


@pytest.mark.skipif(not torch.backends.cuda.is_built() or not torch.cuda.device_count(), reason="torch has no GPU")
def test_tensors_follow_their_streams(name):
    assert "passed" in run("-c", WITH_TORCH, name)


def test_without_a_gpu_the_error_says_so(name):
    with pytest.raises(RuntimeError, match="no GPU"):
        pshm.Topic(name, gpu=63).publisher()
