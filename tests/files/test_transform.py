import numpy as np
import pytest
from PIL import Image

from singa import io
from singa.proto import io_pb2, model_pb2
from singa.tensor import from_numpy, to_numpy
from support.modes import run
from support.optional import need

CHW = np.random.default_rng(0).permutation(60).astype(np.float32).reshape(3, 4, 5)
LAYOUTS = {"CHW": lambda x: x, "HWC": lambda x: x.transpose(1, 2, 0), "grey": lambda x: x[0]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_steps_act_on_rows_and_columns(dev, layout):
    arrange, order = LAYOUTS[layout], layout.replace("grey", "CHW")
    image = from_numpy(arrange(CHW), dev)
    enlarged = [Image.fromarray(plane).resize((11, 7), Image.Resampling.BILINEAR) for plane in CHW]
    for result, expected in [
        (io.resize(image, 7, 11, order), np.stack(enlarged)),
        (io.crop(image, 2, 3, 1, 2, order), CHW[:, 1:3, 2:5]),
        (io.mirror(image, True, False, order), CHW[:, :, ::-1]),
        (io.mirror(image, False, True, order), CHW[:, ::-1]),
    ]:
        np.testing.assert_allclose(to_numpy(result), arrange(expected), atol=1e-4, strict=True)
        result.set_value(0)  # which must not reach `image`
    np.testing.assert_array_equal(to_numpy(image), arrange(CHW))


def test_shrinking_does_not_smooth(dev):
    torch = need("torch")
    expected = torch.nn.functional.interpolate(torch.tensor(CHW)[None], (3, 2), mode="bilinear")[0]
    result = io.resize(from_numpy(CHW, dev), 3, 2, "CHW")
    np.testing.assert_allclose(to_numpy(result), expected, atol=1e-4)


@pytest.mark.parametrize("flag", [False, model_pb2.kEval])
def test_evaluation_resizes_crops_the_centre_and_rescales(dev, use_graph, flag):
    settings = {"resize_height": 6, "resize_width": 7, "crop_shape": (3, 2), "rescale": 0.5}
    transformer = io.ImageTransformer(vertical_mirror=True, image_dim_order="HWC")
    transformer.setup(io_pb2.TransformerConf(**settings, horizontal_mirror=True))
    image = from_numpy(CHW, dev)
    result = run(dev, use_graph, lambda x: transformer.apply(flag, x), image)
    expected = to_numpy(io.resize(image, 6, 7, "CHW"))[:, 1:4, 2:4] / 2
    np.testing.assert_allclose(to_numpy(result), expected, atol=1e-5)


@pytest.mark.parametrize(("across", "down"), [(False, False), (True, False), (False, True)])
def test_training_reaches_every_offset_and_only_the_mirrors_that_are_set(dev, across, down):
    settings = {"horizontal_mirror": across, "vertical_mirror": down}
    transformer, image = io.ImageTransformer(crop_shape=(3, 3), **settings), from_numpy(CHW, dev)
    seen = {to_numpy(transformer.apply(model_pb2.kTrain, image)).tobytes() for _ in range(120)}
    crops = [CHW[:, top : top + 3, left : left + 3] for top in range(2) for left in range(3)]
    crops += [crop[:, :: -1 if down else 1, :: -1 if across else 1] for crop in crops]
    assert seen == {crop.tobytes() for crop in crops}


def test_misuse_is_explained():
    with pytest.raises(NotImplementedError, match="zca_whitening"):
        io.ImageTransformer().setup(io_pb2.TransformerConf(zca_whitening=True))
    with pytest.raises(ValueError, match="both"):
        io.ImageTransformer(resize_height=3)
    with pytest.raises(ValueError, match="does not fit an image of height 4 and width 5"):
        io.ImageTransformer(crop_shape=(5, 4)).apply(True, from_numpy(CHW))
    with pytest.raises(ValueError, match="one image"):
        io.mirror(from_numpy(CHW[None]), True, True, "CHW")
    with pytest.raises(ValueError, match="kTrain"):
        io.ImageTransformer().apply("train", from_numpy(CHW))
