"""Building small ONNX models, and running any in ONNX Runtime."""

import numpy as np

from support.optional import need

onnx = need("onnx")
node = onnx.helper.make_node


def model_of(nodes, inputs, outputs=("y",), weights=None, opset=20):
    """`inputs` maps names to example arrays, whose lengths are left free."""
    helper = onnx.helper
    declared = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
        for n, x in inputs.items()
    ]
    stored = [onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in (weights or {}).items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "test", declared, results, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def subgraph(nodes, inputs, outputs, weights=None):
    """A branch or a body, whose types are left to be inferred."""
    stored = [onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in (weights or {}).items()]
    ends = (list(map(onnx.helper.make_empty_tensor_value_info, x)) for x in (inputs, outputs))
    return onnx.helper.make_graph(nodes, "inner", *ends, stored)


def in_runtime(model, *arrays):
    runtime = need("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = runtime.InferenceSession(model.SerializeToString(), options)
    names = [x.name for x in session.get_inputs()]
    return session.run(None, dict(zip(names, arrays, strict=True)))


def assert_same(got, expected, tolerance=1e-5):
    for a, b in zip(map(np.asarray, got), map(np.asarray, expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def some(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)
