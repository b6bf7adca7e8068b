"""Files as people save them, damaged ones, and ones that ask for too much."""

import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from singa import converter, tensor
from singa.proto import caffe_pb2
from support.caffe import FIXTURES, assert_close, every_blob, load_fixture, one_layer, written

PROTOTXT, WEIGHTS = FIXTURES / "lenet/deploy.prototxt", FIXTURES / "lenet/weights.caffemodel"
TEXT = PROTOTXT.read_text()


def edited_weights(folder, edit):
    message = caffe_pb2.NetParameter.FromString(WEIGHTS.read_bytes())
    edit({layer.name: layer for layer in message.layer})
    (folder / "edited").write_bytes(message.SerializeToString())
    return folder / "edited"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        f"# a comment\n{TEXT}".replace("\n", "\r").encode(),
        f'# réseau {{ "\n{TEXT}'.encode("latin-1"),
    ],
    ids=["windows", "old mac", "latin-1"],
)
def test_a_prototxt_as_editors_save_it(data, tmp_path):
    (tmp_path / "net").write_bytes(data)
    net, expected = converter.load_caffe(tmp_path / "net", WEIGHTS), load_fixture("lenet")[1]
    assert_close(net(tensor.from_numpy(expected["input/data"])), expected["output/prob"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no layers"),
        (TEXT.encode("utf-16"), "Save it as UTF-8"),
        (WEIGHTS.read_bytes(), "give the prototxt first"),
        ((FIXTURES / "train/solver.prototxt").read_bytes(), "CaffeSolver"),
        (TEXT.replace("num_output: 4", "num_output: four").encode(), "at 5:.*four"),
        (TEXT.rstrip()[:-1].encode(), 'Expected "}"'),
        (TEXT.replace("kernel_size", "kernel-size").encode(), "`kernel-size` on line 5"),
        (b"a {" * 100_000, "nests past 32"),
        (b" " * (8 * 2**20 + 1), "8 MiB"),
        (b'layers { layer { name: "old" } }', "V0"),
        (b"layers { type: RELU } layer { type: 'ReLU' }", "mixes"),
        (TEXT.replace('bottom: "p1"', 'bottom: "pl"').encode(), "'c2'.* reads 'pl'"),
        (TEXT.replace("dim: 14", "dim: 140000").encode(), "needs a shape for the input 'data'"),
        (TEXT.replace("num_output: 4", "num_output: 4000000000").encode(), "'c1'.*past the limit"),
        (TEXT.replace("dim: 14", "dim: 3").encode(), r"cannot take \(2, 4, 1, 1\)"),
        (TEXT.replace('name: "c2"', 'name: "c1"').encode(), "name of another layer"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_bad_prototxt_gets_its_cause(data, message, tmp_path):
    (tmp_path / "net").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        converter.load_caffe(tmp_path / "net")


def test_all_that_is_not_supported_is_in_one_error(tmp_path):
    text = """input: "x" colour: true
        layer { name: "a" type: "Python" python_param { module: "os" } }
        layer { name: "b" type: "Pooling" bottom: "x" top: "y" relu_param {}
          pooling_param { pool: STOCHASTIC kernel_size: 2 ceil_mode: false } }
        layer { name: "c" type: "InnerProduct" bottom: "y" bottom: "x" top: "z"
          inner_product_param { weight_filler { type: "positive_unitball" } } }
        layer { name: "d" type: "ImageData" include { phase: TRAIN } image_data_param {} }"""
    with pytest.raises(ValueError) as caught:
        converter.load_caffe(written(tmp_path, text))
    causes = [
        "`colour` on line 1",
        "'a' (Python): this type",
        "`python_param` on line 2",
        "`relu_param`",
        "STOCHASTIC",
        "'b' (Pooling): unknown field `ceil_mode` on line 4",
        "1 `bottom`, not 2",
        "positive_unitball",
        "`num_output`",
    ]
    assert [cause for cause in causes if cause not in str(caught.value)] == []
    assert str(caught.value).count("\n  - ") == len(causes)


def test_every_blob_that_does_not_fit_is_named(tmp_path):
    def edit(layers):
        layers["c1"].blobs[0].shape.dim[0] = 5
        del layers["c1"].blobs[1].data[0]
        del layers["c2"].blobs[1]

    causes = r"(?s)c1/weight has shape \(5, 1, 3, 3\).*c1/bias holds 3.*'c2' has 1 blobs"
    with pytest.raises(ValueError, match=causes):
        converter.load_caffe(PROTOTXT, edited_weights(tmp_path, edit))


def test_a_layer_with_no_weights_is_refused_unless_partial(tmp_path):
    weights = edited_weights(tmp_path, lambda layers: setattr(layers["c2"], "name", "old"))
    with pytest.raises(ValueError, match=r"\['c2'\].*no use for \['old'\].*partial=True"):
        converter.load_caffe(PROTOTXT, weights)
    front = converter.CaffeConverter(PROTOTXT, param_path=weights)
    with pytest.raises(ValueError, match="partial=True"):
        front.convert_params(front.create_net())
    front.convert_params(front.create_net(), partial=True)
    net = converter.load_caffe(PROTOTXT, weights, partial=True)
    assert not tensor.to_numpy(net.get_params()["c2/weight"]).any()


def test_weights_in_double_precision(tmp_path):
    def edit(layers):
        blob = layers["c1"].blobs[0]
        blob.double_data.extend(blob.data)
        blob.ClearField("data")

    net = converter.load_caffe(PROTOTXT, edited_weights(tmp_path, edit))
    assert_close(net.get_params()["c1/weight"], load_fixture("lenet")[1]["param/c1/0"], tolerance=0)


def test_wrong_inputs_name_the_layer_or_the_inputs(tmp_path):
    net, _ = load_fixture("lenet")
    with pytest.raises(ValueError, match=r"'c1' \(Convolution\) cannot take \(1, 3, 14, 14\)"):
        net(tensor.Tensor((1, 3, 14, 14)))
    with pytest.raises(TypeError, match=r"\['data'\], but got ndarray"):
        net(np.zeros((1, 1, 14, 14)))
    loss = one_layer(tmp_path, "SoftmaxWithLoss", "", (1, 3), (1,))
    with pytest.raises(ValueError, match=r"'it'.*from 0 to 2, but got 3"):
        loss(tensor.Tensor((1, 3)), tensor.Tensor(data=[3]))


@pytest.mark.parametrize("name", ["lenet", "vgg_v1"])
@settings(max_examples=40)
@given(data=st.data())
def test_a_mutated_caffemodel_is_refused_or_read_whole(name, data, tmp_path):
    content = bytearray((FIXTURES / name / "weights.caffemodel").read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        removed, added = data.draw(st.sampled_from([(1, 1), (4, 4), (1, 0), (0, 1), (10**6, 0)]))
        content[start : start + removed] = data.draw(st.binary(min_size=added, max_size=added))
    (path := tmp_path / "mutated").write_bytes(content)
    try:
        with warnings.catch_warnings(record=True) as reports:
            warnings.simplefilter("always")
            net = converter.load_caffe(FIXTURES / name / "deploy.prototxt", path)
    except ValueError as error:
        assert str(path) in str(error)
        return
    message = caffe_pb2.NetParameter.FromString(bytes(content))
    layers = message.layer or message.layers
    stored = {f"{x.name}/{n}": blob.data for x in layers for n, blob in enumerate(x.blobs)}
    for key, blob in every_blob(net).items():
        if key in stored:
            np.testing.assert_array_equal(tensor.to_numpy(blob).ravel(), stored[key])
        else:
            assert repr(key.rpartition("/")[0]) in str(reports[0].message)


@settings(max_examples=40)
@given(data=st.data())
def test_a_mutated_prototxt_is_refused_or_built(data, tmp_path):
    name = data.draw(st.sampled_from(["misc", "fcn", "vgg_v1", "pooling"]))
    text = (FIXTURES / name / "deploy.prototxt").read_text()
    start, stop = data.draw(st.sampled_from([m.span(1) for m in re.finditer(r": (-?\d+)", text)]))
    word = data.draw(
        st.sampled_from(["0", "1", "-1", "2", "7", "-9", "0.5", "nan", "'a'", "{", ""])
    )
    try:
        net = converter.load_caffe(written(tmp_path, text[:start] + word + text[stop:]))
    except ValueError as error:
        assert re.search(r"net\.prototxt|layer '", str(error))
    else:
        assert net.output_names
