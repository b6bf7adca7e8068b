"""Bad input is refused in the user's terms, and changes nothing."""

import numpy as np
import pytest

from singa import tensor

SHAPE_ERRORS = {
    "Tensor((2, -1))": r"Tensor needs a shape with no negative length, but got \(2, -1\)",
    "Tensor((2.5,))": "Tensor needs whole numbers as a shape",
    "m + v": r"cannot broadcast shapes \(2, 3\) and \(4,\)",
    "m + Tensor()": "add needs a tensor with a shape",
    "m.__iadd__(ones((5, 2, 3), dev))": r"cannot write a result of shape \(5, 2, 3\)",
    "add(m.T(), 1, m)": r"cannot write a result of shape \(3, 2\)",
    "add(v, v, m)": r"add cannot write a result of shape \(4,\) to a tensor of shape \(2, 3\)",
    "m.reshape((4, 2))": "of 6 elements.*of 8",
    "m.reshape((4, -1))": r"cannot divide 6 elements into shape \(4, -1\)",
    "m.reshape((-1, -1))": "cannot divide 6 elements",
    "m.transpose((0, 0))": "each axis at most once",
    "m.transpose((0,))": "each axis of shape",
    "m.flat_to_3d(1, 0)": "axes in order",
    "m.flat_to_kd(0)": "rank of 1 or more",
    "m[2]": r"Index 2 is out of range for axis 0 of shape \(2, 3\)",
    "m[0, 0, 0]": "at most 2 indices",
    "m.__setitem__(0, v)": r"\(4,\) cannot be broadcast to \(3,\)",
    "m.copy_from_numpy(np.zeros(5))": r"copy_from_numpy needs 6 elements to fill .*, but got 5",
    "m.copy_from_numpy(np.zeros(5), 2)": "cannot reach 5 elements from offset 2",
    "m.copy_from(v, -1)": "from offset -1",
    "m.copy_data(v)": "copy_data needs 6 elements",
    "copy_data_to_from(m, v, 5)": r"cannot reach 5 elements from offset 0 in shape \(4,\)",
    "m.add_row(v)": r"add_row needs a matrix, and a vector as long as its rows",
    "add_column(1, v, 1, m)": "as long as its columns",
    "m.repeat([1, 2], 1)": "one for each of the 3 elements",
    "m.repeat(-1, 0)": "0 or more",
    "sum(m, 2)": "sum needs an axis from -2 to 1",
    "average(v, 1)": "average needs an axis from -1 to 0",
    "sum_rows(v)": "sum_rows needs a matrix",
    "mult(m, m)": r"as many columns on the left as rows on the right.*\(2, 3\) and \(2, 3\)",
    "mult(m, m.T(), m)": r"C of shape \(2, 2\)",
    "concatenate([m, v], 0)": r"\(2, 3\), \(4,\)",
    "tensordot(m, m, 1)": "tensordot needs.*lengths match",
    "tensordot(m, m, 3)": "tensordot needs a count of axes",
    "einsum('ij->j', m, m)": "each of 2 operands",
    "einsum('i,ij', m, m)": "a letter for each axis",
    "einsum('ij,jk->ik', m, m)": "one length for 'j'",
    "einsum('ii,j', m, v)": "one length for 'i'",
    "einsum('ij,k->z', m, v)": "distinct letters from its operands",
    "float(m)": r"one element.*\(2, 3\)",
    "check_shape((3, 2), 3)": "rank 3",
    "check_shape('(3, 0)', nonzero=True)": "no length of 0",
}
OTHER_ERRORS = {
    "Tensor((2,), dtype=9)": (TypeError, "one of .*bfloat16.*but got 9"),
    "m.as_type('complex64')": (TypeError, "as_type needs one of"),
    "Tensor((2,), 'cpu')": (ValueError, "needs a device from `singa.device`, but got 'cpu'"),
    "from_numpy(np.array(['1']))": (TypeError, "real numbers.*<U1"),
    "from_numpy(np.array([1j]))": (TypeError, "complex128"),
    "from_numpy(np.array([2**31]))": (ValueError, "cannot store 2147483648 as int32"),
    "Tensor(data=[np.nan], dtype=int32)": (ValueError, "cannot store nan"),
    "Tensor((1,), dtype=uint8).copy_from_numpy(np.array([-1]))": (ValueError, "0 to 255"),
    "Tensor((1,), dtype=int8).set_value(128)": (ValueError, "set_value cannot store 128"),
    "m + np.ones(3)": (TypeError, "add needs a Tensor, but got ndarray.*from_numpy"),
    "np.ones(3) * m": (TypeError, "got ndarray"),
    "m.flat_to_3d(0, begin=0)": (TypeError, "one of `axis` and `begin`, but got 2"),
    "m + 'a'": (TypeError, "unsupported operand"),
    "exp(m.data)": (TypeError, "exp needs a Tensor.*from_raw_tensor"),
    "to_numpy(None)": (TypeError, "to_numpy needs a Tensor, but got NoneType"),
    "sum(m, None, 3)": (TypeError, "sum needs a Tensor, but got int"),
    "Tensor(data=m.data, dtype=int32)": (TypeError, "cannot make int32 of float32"),
    "from_raw_tensor(m)": (TypeError, "such as `t.data`"),
    "setattr(m, 'data', np.ones(6))": (TypeError, "Use `copy_from`"),
    "m[0.5]": (TypeError, "arrays and masks"),
    "m[-3]": (IndexError, "out of range"),
    "m[::0]": (ValueError, "step cannot be zero"),
    "m.set_value('1')": (TypeError, "set_value needs a number, but got str"),
    "m.uniform(1, 0)": (ValueError, "low <= high"),
    "m.gaussian(0, -1)": (ValueError, "standard deviation of 0 or more"),
    "m.bernoulli(1.5)": (ValueError, "probability from 0 to 1"),
    "mult(m, m.T(), beta=1)": (ValueError, "needs C"),
    "concatenate([], 0)": (ValueError, "one or more"),
    "np.asarray(m, copy=False)": (ValueError, "from_dlpack"),
    "Tensor((10**6, 10**7), dev)": (MemoryError, "GiB"),
    "zeros((10**15, 10**15), dev)": (MemoryError, "GiB"),
    "ones((10**6, 1), dev) + ones((10**6,), dev)": (MemoryError, "GiB"),
    "m.repeat(10**12, 0)": (MemoryError, "GiB"),
}


def refusal(dev, code, error, message):
    m, v = tensor.ones((2, 3), dev), tensor.ones((4,), dev)
    with pytest.raises(error, match=message) as caught:
        eval(code, {**vars(tensor), "m": m, "v": v, "dev": dev, "np": np})
    np.testing.assert_array_equal(m, np.ones((2, 3), np.float32), strict=True)
    return caught.value


@pytest.mark.parametrize("code", SHAPE_ERRORS)
def test_a_bad_shape_is_a_value_error_and_an_assertion_error(dev, code):
    assert isinstance(refusal(dev, code, ValueError, SHAPE_ERRORS[code]), AssertionError)


@pytest.mark.parametrize("code", OTHER_ERRORS)
def test_other_bad_input_names_its_cause(dev, code):
    refusal(dev, code, *OTHER_ERRORS[code])
