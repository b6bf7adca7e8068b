"""DLPack, flat views and shapes written as text."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

from singa import device, tensor
from singa._tape.replay import Replayer
from support.optional import need

DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_memory_is_shared_both_ways_with_dtype_and_strides(library, dtype):
    other = need(library)
    t = tensor.Tensor(data=np.arange(6).reshape(2, 3), dtype=dtype).T()
    lent = other.from_dlpack(t)
    lent[0, 1] = 9
    borrowed = tensor.from_dlpack(lent)
    borrowed += 1
    assert lent.tolist() == tensor.to_numpy(t).tolist() == [[1, 10], [2, 5], [3, 6]]
    assert (borrowed.dtype, borrowed.data_ptr()) == (t.dtype, t.data_ptr())
    assert (str(lent.dtype).endswith(dtype), borrowed.is_contiguous()) == (True, False)


@pytest.mark.parametrize("key", [np.s_[1:, ::2], np.s_[::-1, 3:0:-2], np.s_[:, 2], np.s_[:0]])
def test_a_borrowed_slice_writes_only_its_own_elements(use_graph, key):
    array = np.arange(20, dtype=np.float32).reshape(4, 5)
    expected, t, replayer = array.copy(), tensor.from_dlpack(array[key]), Replayer()

    def step(t):
        t *= 2

    for _ in range(3):
        replayer(t.device, step, t) if use_graph else step(t)
        expected[key] *= 2
        array += 1
        expected += 1
    np.testing.assert_array_equal(array, expected)
    np.testing.assert_array_equal(t, expected[key])
    assert not t.size() or t.data_ptr() == array[key].ctypes.data


def test_the_owner_lives_as_long_as_the_tensor():
    array = np.ones(5, np.float32)
    owner, t = weakref.ref(array), tensor.from_dlpack(array)
    del array
    gc.collect()
    assert (owner() is not None, t.l1()) == (True, 1)
    del t
    assert owner() is None


def test_an_export_outlives_its_tensor_and_is_never_recycled():
    array = np.from_dlpack(tensor.ones((100,)))
    others = [tensor.zeros((100,)) for _ in range(50)]
    assert array.ctypes.data not in [t.data_ptr() for t in others]
    assert array.sum() == 100


def test_a_copy_can_be_exported_from_any_device(dev):
    t = tensor.ones((3,), dev)
    np.from_dlpack(t, device="cpu", copy=True)[:] = 5
    assert t.l1() == 1
    assert t.__dlpack_device__() == ([1, 2, 4][dev.lang()], max(dev.id(), 0))


@pytest.mark.parametrize("write", [tensor.Tensor.copy_data, tensor.Tensor.__iadd__])
def test_borrowed_tensors_may_overlap(use_graph, write):
    array = np.arange(1001, dtype=np.float32)
    expected = array.copy()
    expected[1:] = array[:-1] + array[1:] * (write is tensor.Tensor.__iadd__)
    late, early = tensor.from_dlpack(array[1:]), tensor.from_dlpack(array[:-1])
    Replayer()(late.device, write, late, early) if use_graph else write(late, early)
    np.testing.assert_array_equal(array, expected)


def test_one_number_is_borrowed_with_shape_1():
    array = np.array(2.0)
    t = tensor.from_dlpack(array)
    t += 1
    assert (t.shape, t.device, array) == ((1,), device.get_default_device(), 3)


class Elsewhere:
    def __dlpack_device__(self):
        return 10, 0


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.frombuffer(bytes(8), np.float32), BufferError, "writable.*from_numpy"),
        (np.frombuffer(bytearray(9), np.float32, offset=1), BufferError, "aligned"),
        (np.zeros(2, np.int16), TypeError, "int16.*from_numpy"),
        (Elsewhere(), BufferError, "device type 10"),
        ([1.0], TypeError, "__dlpack__.*list"),
    ],
)
def test_memory_that_cannot_be_borrowed_is_refused(x, error, message):
    with pytest.raises(error, match=message):
        tensor.from_dlpack(x)


@pytest.mark.parametrize("device_type", [3, 11])
def test_pinned_host_memory_is_shared(device_type):
    array = np.zeros(3, np.float32)

    class Pinned:
        def __dlpack_device__(self):
            return device_type, 0

        def __dlpack__(self, **_):
            capsule = array.__dlpack__(max_version=(1, 0))
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
            start = pointer(capsule, b"dltensor_versioned")
            ctypes.c_int.from_address(start + 40).value = device_type  # its place in DLPack 1
            return capsule

    tensor.from_dlpack(Pinned()).set_value(2)
    assert array.tolist() == [2, 2, 2]


def test_memory_that_cannot_be_lent_is_refused():
    with pytest.raises(BufferError, match=r"bfloat16.*as_type"):
        np.from_dlpack(tensor.Tensor((2,), dtype=tensor.bfloat16))
    with pytest.raises(BufferError, match=r"negative strides.*clone"):
        np.from_dlpack(tensor.from_dlpack(np.ones(3)[::-1]))


def test_pytorchs_bfloat16_is_refused():
    torch = need("torch")
    with pytest.raises(BufferError, match="dtype"):
        tensor.from_dlpack(torch.ones(2, dtype=torch.bfloat16))


@pytest.mark.parametrize(
    ("method", "arguments", "shape"),
    [
        ("flat_to_1d", (), (120,)),
        ("flat_to_2d", (), (24, 5)),
        ("flat_to_3d", (1,), (2, 3, 20)),
        ("flat_to_3d", (1, 2), (2, 12, 5)),
        ("flat_to_3d", (0, -1), (1, 120, 1)),
        ("flat_to_kd", (3,), (6, 4, 5)),
        ("flat_to_kd", (5,), (1, 2, 3, 4, 5)),
    ],
)
def test_flattening_gives_views(dev, method, arguments, shape):
    t = tensor.zeros((2, 3, 4, 5), dev)
    flat = getattr(t, method)(*arguments)
    assert (flat.shape, flat.data_ptr()) == (shape, t.data_ptr())


@pytest.mark.parametrize(
    "shape", ["(3, 32, 32)", " [3,32, 32,] ", "3, 32, 32", "(3L, 32L, 32L)", np.array([3, 32, 32])]
)
def test_check_shape_reads_sequences_and_text(shape):
    assert tensor.check_shape(shape, ndim=3, nonzero=True) == (3, 32, 32)
    assert tensor.product(tensor.check_shape(shape)) == 3072


@pytest.mark.parametrize("text", ["", "(3, 2", "(3,,2)", "(-1,)", "(2.5,)", "(3 2)", "print(1)"])
def test_check_shape_refuses_other_text(text):
    with pytest.raises(ValueError, match="needs text such as"):
        tensor.check_shape(text)


def test_the_first_axis_of_a_range_may_be_called_begin():
    assert tensor.zeros((2, 3, 4, 5)).flat_to_3d(begin=1, end=2).shape == (2, 12, 5)
