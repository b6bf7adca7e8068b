"""Nets whose every top Caffe computed."""

import copy
import json
import pickle

import numpy as np
import pytest

from singa import converter, device, model, tensor
from support.caffe import FIXTURES, assert_close, every_blob, every_top, load_fixture, written

INDEX = json.loads((FIXTURES / "index.json").read_text())


def inputs_of(net, expected, dev=None):
    return [tensor.Tensor(data=expected[f"input/{name}"], device=dev) for name in net.input_shapes]


def assert_outputs(net, expected, inputs):
    outputs = net(*inputs)
    assert isinstance(outputs, tuple) == (len(net.output_names) > 1)
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    for name, y in zip(net.output_names, outputs, strict=True):
        assert_close(y, expected[f"output/{name}"], name)


@pytest.mark.parametrize("name", INDEX)
def test_every_blob_and_top_is_caffes(name):
    net, expected = load_fixture(name)
    assert isinstance(net, model.Model)
    assert {"inputs": list(net.input_shapes), "outputs": net.output_names} == INDEX[name]
    found = {f"param/{key}": tensor.to_numpy(x) for key, x in every_blob(net).items()}
    found |= {f"top/{key}": y for key, y in every_top(net, *inputs_of(net, expected)).items()}
    wanted = {key for key in expected if key.startswith(("param/", "top/"))}
    assert all(key.split("/")[-1] in net.input_shapes for key in wanted - found.keys())
    for key, value in found.items():
        assert_close(value, expected[key], key)


@pytest.mark.parametrize("name", INDEX)
def test_a_replayed_graph_gives_caffes_outputs(name):
    net, expected = load_fixture(name)
    for _ in range(3):
        assert_outputs(net, expected, inputs_of(net, expected))


@pytest.mark.parametrize("name", ["resnet", "googlenet"])
def test_a_net_follows_its_input_to_any_device(name, dev, use_graph):
    net, expected = load_fixture(name)
    net.graph(use_graph)
    for _ in range(3):
        assert_outputs(net, expected, inputs_of(net, expected, dev))


@pytest.mark.parametrize("prototxt", ["deploy", "upgraded"])
@pytest.mark.parametrize("weights", ["weights", "upgraded"])
def test_old_and_new_forms_go_together(prototxt, weights):
    folder = FIXTURES / "vgg_v1"
    net = converter.load_caffe(folder / f"{prototxt}.prototxt", folder / f"{weights}.caffemodel")
    expected = np.load(folder / "expected.npz")
    assert_outputs(net, expected, inputs_of(net, expected))


def test_any_batch_size_works_and_blobs_come_by_name():
    net, expected = load_fixture("lenet")
    x = tensor.from_numpy(np.repeat(expected["input/data"][:1], 5, 0))
    blobs = net.blobs(x)
    assert blobs["data"] is x
    assert_close(blobs["c1"], np.repeat(expected["top/c1/c1"][:1], 5, 0))
    assert_close(net(x), np.repeat(expected["output/prob"][:1], 5, 0))


def test_weights_survive_every_way_of_saving(tmp_path):
    net, expected = load_fixture("misc")
    prototxt = FIXTURES / "misc" / "deploy.prototxt"
    net.save_caffemodel(tmp_path / "net.caffemodel")
    net.save_states(tmp_path / "net.zip")
    from_states = converter.load_caffe(prototxt)
    from_states.load_states(tmp_path / "net.zip")
    from_caffemodel = converter.load_caffe(prototxt, tmp_path / "net.caffemodel")
    for other in from_states, from_caffemodel, copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        for key, blob in every_blob(other).items():
            assert_close(blob, expected[f"param/{key}"], key, tolerance=0)
        assert {"twin1/weight", "twin2/weight"} & other.get_params().keys() == {"twin1/weight"}


def test_fillers_run_only_for_the_layers_that_the_caffemodel_lacks(tmp_path):
    def prototxt(*names):
        layers = (
            f'layer {{ name: "{name}" type: "InnerProduct" bottom: "x" top: "{name}" '
            'inner_product_param { num_output: 2 weight_filler { type: "gaussian" } } }'
            for name in names
        )
        return written(tmp_path, 'input: "x" input_shape { dim: 1 dim: 3 } ' + " ".join(layers))

    old = converter.load_caffe(prototxt("old"))
    old.save_caffemodel(tmp_path / "old.caffemodel")
    device.get_default_device().SetRandSeed(5)
    new = converter.load_caffe(prototxt("new"))

    device.get_default_device().SetRandSeed(5)  # "new" repeats only if "old" draws nothing
    both = converter.load_caffe(prototxt("old", "new"), tmp_path / "old.caffemodel", partial=True)

    for name, expected in (every_blob(old) | every_blob(new)).items():
        assert_close(every_blob(both)[name], tensor.to_numpy(expected), name, tolerance=0)


@pytest.mark.parametrize("dtype", [tensor.float16, tensor.float64])
def test_inference_in_another_dtype_leaves_the_blobs_alone(dtype):
    net, expected = load_fixture("resnet")
    before = {name: tensor.to_numpy(x) for name, x in net.get_states().items()}
    y = net(*(x.as_type(dtype) for x in inputs_of(net, expected)))
    np.testing.assert_allclose(y, expected[f"output/{net.output_names[0]}"], atol=0.02)
    for name, x in net.get_states().items():
        np.testing.assert_array_equal(tensor.to_numpy(x), before[name], strict=True)
