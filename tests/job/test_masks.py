"""Masks as people save them, and what segmentation makes of them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import singa as package
from singa import data
from support import tasks


def rewrite(change, folder="data"):
    for path in Path(folder, "masks").iterdir():
        change(np.asarray(Image.open(path))).save(path)


def with_palette(numbers):
    image = Image.fromarray(numbers)
    image.putpalette([9, 200, 30, 255, 0, 0, 0, 0, 255])
    return image


@pytest.mark.parametrize(
    "change",
    [
        with_palette,
        lambda mask: Image.fromarray(mask.astype(np.uint16)),
        lambda mask: Image.fromarray(mask).convert("RGBA"),
        lambda mask: Image.fromarray(mask.repeat(3, 0).repeat(3, 1)),
    ],
    ids=["palette", "16 bits", "grey as RGBA", "larger"],
)
def test_each_way_to_save_a_mask_gives_the_same_data(change):
    tasks.write_squares("data", 6)
    clean = data.load("data")
    rewrite(change)
    Path("data/masks/.DS_Store").touch()
    assert data.load("data").fingerprint == clean.fingerprint
    assert (clean.recipe.task, clean.classes) == ("segment", ("0", "1", "2"))


def test_0_and_255_are_two_classes_and_come_back_at_the_pictures_upright_size(singa):
    tasks.write_squares("data", numbers=(0, 255), shape=(18, 30))
    rewrite(lambda mask: Image.fromarray(mask > 0))
    singa("train", "--data", "data", "--epochs", 25, "--augment", "--balance", "--out", "run")
    exif, picture = Image.Exif(), Image.open("data/images/0.png").resize((90, 54))
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save("photo.jpg", exif=exif)
    singa("predict", "run", "photo.jpg", "--out", "found")
    found, truth = (np.asarray(Image.open(p)) for p in ("found/photo.png", "data/masks/0.png"))
    assert found.shape == (54, 90) and set(found.ravel()) == {0, 255}
    assert np.mean((found[1::3, 1::3] > 0) == truth) > 0.95


@pytest.mark.parametrize("augment", [True, "nudge"])
def test_masks_move_with_their_pictures(augment):
    tasks.write_squares("data", 8, shape=(32, 32))
    found = data.load("data", val=0)
    (x, y), *_ = data.Loader(found.train, augment=augment, shuffle=False)
    assert (y != found.train.labels).any()
    np.testing.assert_array_equal(x[:, 0] > 1, y == 1)


def test_255_among_other_numbers_is_unlabelled_in_loss_and_score(singa):
    tasks.write_squares("data", 6, numbers=(0, 3, 7))
    rewrite(lambda mask: Image.fromarray(np.where(np.arange(20) < 5, np.uint8(255), mask)))
    said = singa("train", "--data", "data", "--val", "data", "--epochs", 2, "--out", "run").out
    assert "25.0% are numbered 255, for unlabelled" in said
    run, samples = package.load_run("run"), data.load("data", val=0).train
    logits, known = run.model.predict(samples).transpose(0, 2, 3, 1), samples.labels != 255
    logs = (logits - np.logaddexp.reduce(logits, axis=3, keepdims=True))[known]
    truth = samples.labels[known]
    loss = -logs[np.arange(len(truth)), truth].sum() / known.size
    assert run.classes == ("0", "3", "7") and run.history[-1]["val_loss"] == pytest.approx(
        loss, 1e-4
    )
    assert run.evaluate()["accuracy"] == pytest.approx(np.mean(logs.argmax(axis=1) == truth))


def test_a_given_split_is_kept_and_the_task_can_be_overridden():
    tasks.write_squares("data/train", 6)
    tasks.write_squares("data/val", 2)
    found = data.load("data")
    assert (len(found.train), len(found.val)) == (6, 2)
    assert len(data.load_labelled("data", found.recipe)) == 2
    assert data.load("data/train", task="classify").classes == ("images", "masks")


MASK = Path("data/masks/1.png")
RAMP = np.resize(np.arange(256, dtype=np.uint8), (20, 20))


@pytest.mark.parametrize(
    ("spoil", "cause", "can_skip"),
    [
        (MASK.unlink, r"1\.png has no mask", True),
        (lambda: MASK.write_bytes(MASK.read_bytes()[:60]), "cannot be decoded", True),
        (lambda: Image.new("L", (20, 40)).save(MASK), "is 20 x 40, but", True),
        (lambda: Image.new("RGB", (20, 20), "red").save(MASK), "has colours", True),
        (lambda: Image.new("L", (20, 20)).save(MASK, "JPEG"), "is a JPEG", True),
        (lambda: Image.new("I;16", (20, 20), 300).save(MASK), "up to 300", True),
        (lambda: shutil.copy(MASK, MASK.with_suffix(".bmp")), "the same stem", False),
        (lambda: rewrite(lambda mask: Image.fromarray(mask * 0)), "only one class", False),
        (
            lambda: rewrite(
                lambda mask: Image.fromarray(np.choose(mask, [0, 255, RAMP]).astype("B"))
            ),
            "edges were smoothed",
            False,
        ),
    ],
)
def test_a_bad_mask_is_named(spoil, cause, can_skip):
    tasks.write_squares("data", 12)
    spoil()
    with pytest.raises(data.DataError, match=cause):
        data.load("data")
    if can_skip:
        found = data.load("data", val=0, skip_bad=True)
        np.testing.assert_array_equal(found.train.samples()[..., 0] == 200, found.train.labels == 1)
        assert len(found.train) == 11 and "Skipped: 1" in "\n".join(found.description)


def test_options_that_do_not_fit_masks_are_refused(singa, photos):
    tasks.write_squares("data", 4)
    tasks.write_squares("other", 2, numbers=(0, 5))
    assert "masks need unet" in singa("train", "cnn", "--data", "data", code=2).err
    assert "--label" in singa("train", "--data", "data", "--label", "x", code=2).err
    assert "numbers '5'" in singa("train", "--data", "data", "--val", "other", code=2).err
    assert "images/ and masks/" in singa("train", "--data", photos, "--task", "segment", code=2).err
