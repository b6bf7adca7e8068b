"""Caffe's sample nets, and small nets written on the spot."""

from pathlib import Path

import numpy as np

from singa import converter, tensor

FIXTURES = Path(__file__).parents[1] / "fixtures" / "caffe"


def assert_close(found, expected, name="", tolerance=1e-4):
    """Within `tolerance` of the largest expected value. Caffe's scalars have shape (1,) here."""
    found = tensor.to_numpy(found) if isinstance(found, tensor.Tensor) else found
    expected = np.atleast_1d(expected)
    assert found.shape == expected.shape, name
    limit = tolerance * max(np.abs(expected).max(), 1e-2)
    np.testing.assert_allclose(found, expected, rtol=0, atol=limit, err_msg=name)


def load_fixture(name):
    folder = FIXTURES / name
    net = converter.load_caffe(folder / "deploy.prototxt", folder / "weights.caffemodel")
    return net, np.load(folder / "expected.npz")


def every_top(net, *inputs):
    """By `<layer>/<blob>`, so that a layer that works in place has its own."""
    return {
        f"{layer.name}/{name}": top
        for layer, tops in net._tops(inputs)
        for name, top in zip(layer.top, tops, strict=True)
    }


def every_blob(net):
    """By `<layer>/<position>`."""
    return {f"{x.message.name}/{n}": blob for x in net._layers for n, blob in enumerate(x.tensors)}


def written(folder, text, name="net.prototxt"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def one_layer(folder, kind, options, *shapes):
    """A net whose inputs all go to the layer "it"."""
    names = [f"x{n}" for n in range(len(shapes))]
    bottoms = " ".join(f'bottom: "{name}"' for name in names)
    text = f'layer {{ name: "it" type: "{kind}" {bottoms} top: "y" {options} }}'
    shapes = dict(zip(names, shapes, strict=True))
    return converter.load_caffe(written(folder, text), input_shapes=shapes)
