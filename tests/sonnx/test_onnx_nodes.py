"""The node tests that come with ONNX: each is either refused at import or answered rightly.

`passing_nodes.txt` lists those that are answered. To write it again, run this file with `tests` on
`PYTHONPATH`.
"""

import re
import warnings
from pathlib import Path

import numpy as np

from support.onnx_models import onnx

# isort: split
from singa import sonnx

PASSING = Path(__file__).with_name("passing_nodes.txt")
# Neither of these kinds is counted. The first expect one draw of NumPy's generator, so only their
# types and shapes are held. The second expect a rounding error of 1.9e-7 where the answer is 0.
DRAWN = re.compile("test_bernoulli|test_training_dropout(?!_zero_ratio)")
NOISY = {"test_dft_inverse", "test_dft_inverse_opset19"}


def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        return [case for case in load_model_tests(kind="node") if "_expanded" not in case.name]


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def compare(got, expected, case):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if DRAWN.match(case.name):
        return
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
    else:  # ONNX's own runner allows bfloat16 as much
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        atol = 1e-6 if case.name in NOISY else case.atol
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, atol)


def outcomes():
    passed, refused, wrong = set(), set(), {}
    for case in cases():
        try:
            rep = sonnx.prepare(case.model)
        except sonnx.UnsupportedError:
            refused.add(case.name)
            continue
        try:
            for inputs, outputs in case.data_sets:
                for got, expected in zip(
                    rep.run(list(map(as_array, inputs))), outputs, strict=True
                ):
                    compare(got, as_array(expected), case)
            passed.add(case.name)
        except Exception as error:
            wrong[case.name] = error
    return {name for name in passed - NOISY if not DRAWN.match(name)}, refused, wrong


def test_the_listed_cases_pass_and_none_is_wrong():
    passed, refused, wrong = outcomes()
    listed = set(PASSING.read_text().split())
    assert not wrong
    assert not listed & refused
    assert len(listed & passed) > 0.9 * len(listed)  # each release of `onnx` renames a few


if __name__ == "__main__":
    PASSING.write_text("".join(f"{name}\n" for name in sorted(outcomes()[0])))
