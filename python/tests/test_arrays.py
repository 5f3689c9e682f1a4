import gc
import sys
import types

import numpy as np
import pytest
import torch
from conftest import succeed

import pshm

GRID = np.arange(24).reshape(2, 3, 4)
ARRAYS = [GRID.astype(dtype) for dtype in ("?", "u1", ">i4", "f2", "c16", "M8[s]", "U3", "O", "u2,f8")]
ARRAYS += [GRID[::-1, 1:, ::2], GRID.T, np.array(7.0), np.empty((0, 3)), np.broadcast_to(1.0, (5, 5))]
CUBE = torch.arange(24).reshape(2, 3, 4)
DTYPES = (torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float16, torch.complex64, torch.float8_e4m3fn)
TENSORS = [CUBE.to(dtype) for dtype in DTYPES]
TENSORS += [CUBE[:, 1:, ::2], CUBE.permute(2, 0, 1), torch.tensor(7.0), torch.empty(0, 3), torch.ones(1).expand(4, 4)]
TENSORS += [(CUBE * 1j).conj(), CUBE.to_sparse(), torch.ones(3, requires_grad=True), torch.nn.Parameter(torch.ones(2))]


def through_queue(value):
    items = pshm.Queue()
    items.put(value)
    return items.get()


@pytest.mark.parametrize("array", ARRAYS)
def test_every_array_arrives(array):
    got = through_queue({"nested": [(array,)]})["nested"][0][0]
    assert got.dtype == array.dtype and np.array_equal(got, array) and got.flags.writeable


@pytest.mark.parametrize("tensor", TENSORS)
def test_every_tensor_arrives(tensor):
    got, again = through_queue([tensor, tensor])
    assert got is again and not tensor.to_dense().is_shared()
    assert (type(got), got.layout, got.requires_grad) == (type(tensor), tensor.layout, tensor.requires_grad)
    torch.testing.assert_close(got, tensor, rtol=0, atol=0)


def test_a_memory_format_is_kept():
    image = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert through_queue(image).is_contiguous(memory_format=torch.channels_last)


def test_a_view_keeps_its_sample_and_channel(name):
    topic = pshm.Topic(name, memory=1 << 20)
    with topic.publisher() as publisher, topic.subscriber() as subscriber:
        publisher.send(np.full(100_000, 1.0))
        row = subscriber.recv()[10:]
        pytest.raises(TimeoutError, publisher.send, np.full(100_000, 2.0), 0.01)
    gc.collect()
    assert (row == 1).all()


def test_no_subscriber_can_change_what_another_sees_unless_it_says_so(name):
    topic = pshm.Topic(name)
    first, second, unsafe = topic.subscriber(), topic.subscriber(), topic.subscriber(unsafe_writable=True)
    topic.publisher().send((np.zeros(4), torch.zeros(4)))
    array, tensor = first.recv()
    pytest.raises(ValueError, array.fill, 1)
    pytest.raises(ValueError, array.setflags, write=True)
    tensor.fill_(1)
    assert not any(each.any() for each in second.recv())
    unsafe.recv()[0].fill(2)
    assert (array == 2).all()


@pytest.mark.parametrize("dtype", [np.float32, torch.bfloat16])
def test_a_loan_is_filled_in_place_unless_a_view_of_it_is_kept(dtype):
    items = pshm.Queue()
    with items.loan_array((2, 3), dtype) as loan:
        loan.array[...] = 1
        address = torch.as_tensor(loan.array).data_ptr()
    assert torch.as_tensor(items.get()).data_ptr() == address
    with items.loan_array(5, dtype) as loan:
        kept = loan.array[1:]
        loan.array[...] = 2
    kept[...] = 3
    assert (items.get() == 2).all()
    pytest.raises(ValueError, loan.publish)
    with pytest.raises(KeyError), items.loan_array(5, dtype):
        raise KeyError
    assert items.empty()
    pytest.raises(TypeError, items.loan_array, 5, object)
    pytest.raises(ValueError, items.loan_array, (-1, -1), dtype)
    pytest.raises(ValueError, items.loan_array, 1 << 50, dtype)


def test_a_forked_child_keeps_an_array_that_its_parent_drops(start):
    items, go = pshm.Queue(memory=4 << 20), pshm.Queue()

    def check(array):
        go.get()
        assert (array == 1).all()

    items.put(np.full(100_000, 1.0))
    child = start(check, items.get())
    for _ in range(50):
        items.put(np.full(100_000, 2.0))
        items.get()
    go.put(None)
    succeed(child)
    items.put(np.zeros(500_000), timeout=60)


def test_a_forked_child_cannot_change_a_loan_once_it_is_published(start):
    items, go = pshm.Queue(), pshm.Queue()
    with items.loan_array(5, np.uint8) as loan:
        loan.array[...] = 1
        child = start(lambda: (go.get(), loan.array.fill(2)))
    go.put(None)
    succeed(child)
    assert (items.get() == 1).all()


def test_a_shape_is_made_of_any_integers():
    items = pshm.Queue()
    assert items.loan_array(np.array([200, 200], np.uint8), np.uint8).array.shape == (200, 200)
    pytest.raises(TypeError, items.loan_array, (2.5,), np.uint8)


def test_a_dtype_that_torch_cannot_copy_arrives():
    values = torch.arange(8, dtype=torch.uint8)[::2]
    got = through_queue(values.view(torch.uint4))
    assert got.dtype == torch.uint4 and torch.equal(got.view(torch.uint8), values)


def test_the_receivers_default_device_does_not_matter():
    tensors = [torch.empty(0), torch.ones(2)]
    with torch.device("meta"):
        assert all(got.is_cpu for got in through_queue(tensors))


def test_an_object_can_be_sent_while_numpy_is_being_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", types.ModuleType("numpy"))
    assert through_queue(range(3)) == range(3)
