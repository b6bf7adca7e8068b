"""The node tests that come with ONNX: each is either refused at import or answered rightly."""

import warnings

import numpy as np

from support.onnx_models import onnx

# isort: split
from singa import sonnx


def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        return [case for case in load_model_tests(kind="node") if "_expanded" not in case.name]


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def compare(got, expected, case):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
    else:  # ONNX's own runner allows bfloat16 as much
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, case.atol)


def test_enough_pass_and_none_is_wrong():
    passed, wrong = 0, {}
    for case in cases():
        try:
            rep = sonnx.prepare(case.model)
        except sonnx.UnsupportedError:
            continue
        try:
            for inputs, outputs in case.data_sets:
                for got, expected in zip(
                    rep.run(list(map(as_array, inputs))), outputs, strict=True
                ):
                    compare(got, as_array(expected), case)
            passed += 1
        except Exception as error:
            wrong[case.name] = error
    assert not wrong
    assert passed >= 990
