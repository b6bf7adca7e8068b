"""Volumes, resizing and sampling, in and out of ONNX, beside ONNX Runtime."""

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, model_of, node, some

# isort: split
from singa import functional as F
from singa import sonnx, tensor
from singa._functional import regions

VOLUME, IMAGES = some(2, 3, 5, 6, 7), some(2, 3, 9, 11)
SLIDING = {"kernel_shape": [2, 3, 2], "strides": [2, 1, 3], "pads": [1, 0, 1, 0, 2, 1]}


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Conv", [some(4, 3, 2, 3, 2), some(4)], SLIDING),
        ("ConvTranspose", [some(3, 2, 2, 3, 2)], SLIDING | {"output_padding": [1, 0, 2]}),
        ("MaxPool", [], SLIDING | {"ceil_mode": 1}),
        ("MaxPool", [], SLIDING | {"storage_order": 1}),
        ("AveragePool", [], SLIDING | {"count_include_pad": 1}),
        ("GridSample", [some(2, 2, 3, 4, 3)], {"padding_mode": "border"}),
    ],
)
def test_volumes(op_type, operands, attributes):
    weights, outputs = {f"w{i}": x for i, x in enumerate(operands)}, ["y", "places"]
    outputs = outputs[: 1 + (op_type == "MaxPool")]
    nodes = [node(op_type, ["x", *weights], outputs, **attributes)]
    model = model_of(nodes, {"x": VOLUME}, outputs, weights)
    assert_same(sonnx.prepare(model).run([VOLUME]), in_runtime(model, VOLUME))


def boxes(count, side):
    """Some hang over the edges of the images."""
    rng = np.random.default_rng(side)
    starts = rng.uniform(-4, 16, (count, 2))
    corners = np.hstack([starts, starts + rng.uniform(0, side, (count, 2))])
    return corners.astype(np.float32), rng.integers(0, 2, count)


def aligning(**attributes):
    settings = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5} | attributes
    inputs = dict(zip(["x", "boxes", "images"], [IMAGES, *boxes(7, 9)], strict=True))
    return model_of([node("RoiAlign", list(inputs), ["y"], **settings)], inputs)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"mode": "max", "coordinate_transformation_mode": "output_half_pixel"},
        {"sampling_ratio": 2},
    ],
    ids=str,
)
def test_roi_align_follows_each_runs_boxes(attributes, monkeypatch):
    monkeypatch.setattr(regions, "MOST_TERMS", 1500)  # so that the boxes are taken a few at a time
    model = aligning(**attributes)
    rep = sonnx.prepare(model)
    for count, side in (7, 3), (7, 19), (0, 3):
        inputs = IMAGES, *boxes(count, side)
        assert_same(rep.run(inputs), in_runtime(model, *inputs))


def test_roi_align_refuses_a_vast_box_and_a_missing_image():
    rep, (corners, images) = sonnx.prepare(aligning()), boxes(7, 9)
    with pytest.raises(ValueError, match="at most 4096 samples"):
        rep.run([IMAGES, corners * 1e6, images])
    with pytest.raises(ValueError, match="from 0 to 1, but got 2"):
        rep.run([IMAGES, corners, images + 1])


def warped(x):
    return F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "bicubic", "border")


@pytest.mark.parametrize(
    ("function", "op_type"),
    [
        (lambda x: F.interpolate(x, scale_factor=(3, 2)), "Resize"),
        (lambda x: F.interpolate(x, (1, 17), mode="bilinear"), "Resize"),
        (lambda x: F.interpolate(x, (4, 17), mode="bicubic", align_corners=True), "Resize"),
        (lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), "Gather"),
        (warped, "GridSample"),
    ],
)
def test_resizing_and_sampling_are_exported_with_a_free_batch(function, op_type):
    model = sonnx.export_model(function, [tensor.from_numpy(IMAGES)], free_batch=True)
    assert {n.op_type for n in model.graph.node} & {"Resize", "Gather", "GridSample"} == {op_type}
    x = some(4, 3, 9, 11)
    for got in in_runtime(model, x), sonnx.prepare(model).run([x]):
        assert_same(got, [function(tensor.from_numpy(x))], 5e-5)
