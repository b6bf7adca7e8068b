import random

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from singa import image_tool
from singa.image_tool import ImageTool

PIXELS = np.random.default_rng(0).integers(0, 256, (7, 12, 3), np.uint8)
WIDE, TALL = Image.fromarray(PIXELS), Image.fromarray(PIXELS.swapaxes(0, 1))


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)


def same(images, arrays):
    np.testing.assert_equal([np.asarray(image) for image in images], list(map(np.asarray, arrays)))


def tool(*images):
    return ImageTool().set(images)


def bilinear(pixels, size):
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)


def test_loading_gives_rgb_or_grey(tmp_path):
    WIDE.convert("RGBA").save(tmp_path / "a.png")
    same(ImageTool().append(TALL).load(tmp_path / "a.png").get(), [PIXELS])
    same([image_tool.load_img(tmp_path / "a.png", grayscale=True)], [WIDE.convert("L")])


def test_five_crops_come_in_order():
    corners = [(0, 0), (3, 0), (0, 7), (3, 7), (1, 3)]
    same(tool(WIDE).crop5((5, 4), 5).get(), [PIXELS[y : y + 4, x : x + 5] for y, x in corners])


def test_three_crops_follow_the_longer_side():
    squares = [PIXELS[:, left : left + 7] for left in (0, 2, 5)]
    same(tool(WIDE).crop3((4, 4), 3).get(), [bilinear(square, (4, 4)) for square in squares])
    same(tool(TALL).crop3((7, 7), 3).get(), [square.swapaxes(0, 1) for square in squares])
    same(tool(Image.fromarray(squares[0])).crop3((7, 7)).get(), squares[:1])


def test_eight_crops_put_the_five_first():
    five, three = tool(WIDE, TALL).crop5((4, 4), 5), tool(WIDE, TALL).crop3((4, 4), 3)
    same(tool(WIDE, TALL).crop8((4, 4), 8).get(), five.get() + three.get())


def test_cases_are_drawn_anew_for_each_image_and_keep_their_order():
    images = tool(*[WIDE] * 40).resize_by_list([5, 3, 4], 2).get()
    heights = {(a.height, b.height) for a, b in zip(images[::2], images[1::2], strict=True)}
    assert heights == {(5, 3), (5, 4), (3, 4)}
    assert len({image.tobytes() for image in tool(*[WIDE] * 40).crop5((3, 3)).get()}) == 5


def test_resizing():
    same([image_tool.resize(WIDE, 5)], [bilinear(PIXELS, (8, 5))])
    assert image_tool.scale(TALL, 5).size == (5, 8)
    same(tool(WIDE).resize_by_hw_list([(3, 9)]).get(), [WIDE.resize((9, 3))])
    assert {image.height for image in tool(*[WIDE] * 30).scale_by_range((3, 5)).get()} == {3, 4}
    stepped = tool(*[WIDE] * 30).resize_by_hw_range(((2, 4), (7, 9))).get()
    assert {image.size for image in stepped} == {(7, 2), (8, 3)}


def test_rotation_is_anticlockwise_with_black_corners():
    square = Image.fromarray(PIXELS[:, :7])
    same(tool(square).rotate_by_range((90, 91)).get(), [np.rot90(PIXELS[:, :7])])
    (turned,) = tool(WIDE).rotate_by_list([45]).get()
    assert (turned.size, turned.getpixel((0, 0))) == (WIDE.size, (0, 0, 0))


def test_flips():
    same(tool(WIDE).flip(2).get(), [PIXELS[:, ::-1], PIXELS])
    same(tool(WIDE).flip_down(2).get(), [PIXELS[::-1], PIXELS])
    assert 70 < sum(image == WIDE for image in tool(*[WIDE] * 200).flip().get()) < 130


def test_random_crops_reach_every_offset():
    seen = {image.tobytes() for image in tool(*[WIDE] * 99).random_crop((10, 6)).get()}
    assert seen == {PIXELS[y : y + 6, x : x + 10].tobytes() for y in range(2) for x in range(3)}


def test_random_regions_have_the_stated_areas_and_aspects():
    ramps = Image.fromarray(np.uint8([*np.indices((200, 200)), np.zeros((200, 200))]).T)
    images = tool(*[ramps] * 150).random_crop_resize((201, 200)).get()
    width, height, _ = np.array([np.ptp(image, (0, 1)) + 1.0 for image in images]).T
    area, aspect = width * height / 200**2, width / height
    assert 0.075 < area.min() < 0.15 and area.max() > 0.8
    assert 0.73 < aspect.min() < 0.8 and 1.25 < aspect.max() < 1.36
    strip = np.tile(PIXELS[:1], (1, 9, 1))  # in which no region fits
    same(tool(Image.fromarray(strip)).random_crop_resize((3, 2)).get(), [bilinear(strip, (3, 2))])


def test_a_colour_cast_shifts_whole_channels_and_clips():
    levels = np.uint8([[[100] * 4, [0] * 4, [255] * 4]])
    casts = np.array(tool(*[Image.fromarray(levels)] * 200).color_cast(2).get(), int)
    shifts = casts[:, :, :1] - 100
    np.testing.assert_array_equal(casts, np.clip(levels + shifts, 0, 255))
    assert set(shifts.flat) == {-2, -1, 0, 1, 2} and not shifts[..., 3].any()
    assert 0.3 < np.mean(shifts[..., :3] != 0) < 0.5


def test_enhancing_applies_pillows_four_steps_in_turn(monkeypatch):
    monkeypatch.setattr(random, "uniform", lambda low, high: low * high)
    monkeypatch.setattr(random, "random", iter([0, 0.9, 0, 0]).__next__)
    expected = WIDE
    for step in (ImageEnhance.Color, ImageEnhance.Brightness, ImageEnhance.Sharpness):
        expected = step(expected).enhance(0.75)
    same(tool(WIDE).enhance(0.5).get(), [expected])


def test_a_chain_counts_its_growth_and_inplace_false_changes_nothing():
    chain = tool(WIDE, TALL).flip(2).crop5((3, 3), 3).enhance()
    before = chain.get()[:]
    assert len(chain.flip(2, inplace=False)) == 24
    assert (chain.get(), chain.num_augmentation()) == (before, 6)
    assert chain.set([WIDE]).num_augmentation() == 1


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda t: t.crop5((3, 3), 6), "num_case"),
        (lambda t: t.flip(0), "num_case"),
        (lambda t: t.random_crop((3, 8)), "does not fit"),
        (lambda t: t.crop3((3, 4)), "square"),
        (lambda t: t.resize_by_range((4, 4)), "empty"),
        (lambda t: t.resize_by_hw_range(((1, 3), (1, 4))), "equally long"),
        (lambda t: t.color_cast(256), "0 to 255"),
        (lambda t: image_tool.crop(WIDE, (1, 1), "top"), "position"),
        (lambda t: image_tool.crop_and_resize(WIDE, (1, 1), "top"), "position"),
    ],
)
def test_misuse_is_explained(use, cause):
    with pytest.raises(ValueError, match=cause):
        use(tool(WIDE))
