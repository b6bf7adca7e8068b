"""Every public name, with SINGA's signature."""

import inspect
import pickle
import subprocess
import sys

import pytest

from singa import device, functional, singa_wrap, tensor, utils

FUNCTIONS = {
    "from_numpy": "np_array, dev=None, dtype=None",
    "to_numpy to_host zeros_like ones_like from_raw_tensor": "t",
    "abs exp log sqrt square sign ceil sigmoid tanh": "t",
    "zeros ones random": "shape, device=None",
    "add sub eltwise_mult div": "lhs, rhs, ret=None",
    "pow": "t, x, out=None",
    "lt le gt ge eq": "t, x",
    "mult": "A, B, C=None, alpha=1.0, beta=0.0",
    "axpy": "alpha, x, y",
    "sum": "t, axis=None, out=None",
    "average": "t, axis=None",
    "softmax": "t, out=None",
    "sum_rows sum_columns": "M",
    "add_row add_column": "alpha, v, beta, M",
    "reshape": "tensor, shape",
    "transpose": "t, axes=None",
    "contiguous": "tensor",
    "repeat": "t, repeats, axis=None",
    "concatenate": "tensors, axis",
    "tensordot": "A, B, axes=2",
    "einsum": "ops, A, B",
    "uniform": "low, high, t",
    "gaussian": "mean, std, t",
    "bernoulli": "p, t",
    "copy_data_to_from": "dst, src, size, dst_offset=0, src_offset=0",
    "product": "shape",
    "sizeof": "dtype",
    "from_raw_tensors": "tt",
    "from_dlpack": "x",
    "check_shape": "shape, ndim=None, nonzero=False",
    "Tensor PlaceHolder": "shape=(), device=None, dtype=0, data=None, requires_grad=True, "
    "stores_grad=False, creator=None, name=None",
}
METHODS = {
    "ndim size memsize is_empty is_transpose is_dummy T contiguous copy clone deepcopy": "",
    "to_host l1 l2 is_contiguous data_ptr flat_to_1d flat_to_2d": "",
    "reshape": "shape, more",
    "transpose": "axes=None, other=None",
    "repeat": "repeats, axis",
    "as_type to_type": "dtype",
    "to_device": "device",
    "set_value": "x, inplace=True",
    "uniform": "low, high, inplace=True",
    "gaussian": "mean, std, inplace=True",
    "bernoulli": "p, inplace=True",
    "copy_from_numpy": "np_array, offset=0",
    "copy_data reset_like": "t",
    "copy_from": "t, offset=0",
    "add_row mult_row div_row add_column mult_column div_column": "v",
    "flat_to_3d": "axis=None, end=None, begin=None",
    "flat_to_kd": "k",
}
DTYPES = ["float32", "float16", "int32", "int8", "float64", "uint8", "int64", "bfloat16"]


def rows(table):
    return {name: signature for names, signature in table.items() for name in names.split()}


def written(function):
    parameters = inspect.signature(function).parameters.values()
    return ", ".join(
        p.name if p.default is p.empty else f"{p.name}={p.default}" for p in parameters
    )


def test_the_module_has_exactly_these_functions_and_dtypes():
    assert sorted(tensor.__all__) == sorted([*rows(FUNCTIONS), *DTYPES])
    assert {name: written(getattr(tensor, name)) for name in rows(FUNCTIONS)} == rows(FUNCTIONS)
    assert [getattr(tensor, name) for name in DTYPES] == list(range(8))
    assert [tensor.sizeof(code) for code in range(8)] == [4, 2, 4, 1, 8, 1, 8, 2]


def test_a_tensor_has_these_methods_and_attributes():
    t = tensor.Tensor((2, 3))
    attributes = ["shape", "device", "dtype", "data", "name", "requires_grad", "stores_grad"]
    public = [name for name in dir(t) if not name.startswith("_")]
    own = "item tolist numpy numel detach view float double half bfloat16 int long bool type_as"
    named = {*rows(METHODS), *attributes, "creator", *own.split()}
    assert named <= set(public) <= named | set(functional.__all__)
    assert {name: written(getattr(t, name)) for name in rows(METHODS)} == rows(METHODS)


@pytest.mark.parametrize(
    ("flag", "count"), [("USE_CUDA", "get_num_gpus"), ("USE_OPENCL", "get_num_opencl_devices")]
)
@pytest.mark.parametrize("found", [0, 2])
def test_the_binding_flags_follow_the_devices_found(monkeypatch, flag, count, found):
    monkeypatch.setattr(device, count, lambda: found, raising=False)
    assert getattr(singa_wrap, flag) is (found > 0)


def test_the_binding_names_what_it_offers():
    with pytest.raises(AttributeError, match=r"ConvHandle.*NcclIdHolder"):
        _ = singa_wrap.ConvHandle


def test_an_id_holder_is_unique_and_reaches_workers_unchanged():
    holder = singa_wrap.NcclIdHolder()
    assert pickle.loads(pickle.dumps(holder)).id == holder.id != singa_wrap.NcclIdHolder().id


def test_the_progress_bar_redraws_one_line(capsys):
    utils.update_progress(0.5, "loss = 10.25")
    utils.update_progress(1.2, "{done}")
    _, first, second = capsys.readouterr().out.split("\r")
    assert first.rstrip() == "[##########          ]  50.0% loss = 10.25"
    assert second == "[####################] 100.0% {done}      "


def test_importing_tensor_loads_nothing_above_it():
    code = "import sys, singa.tensor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"singa.autograd", "singa.layer", "torch", "PIL", "rich"} & set(loaded)
