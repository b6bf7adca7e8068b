import io
import json
import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from singa import data
from singa.io import BinFileWriter, LMDBWriter
from singa.proto import io_pb2
from support.optional import need
from support.pictures import by_source, class_folders, noise, save

FIXTURES = Path(__file__).parents[1] / "fixtures"


def plain_recipe(size, **settings):
    return data.ImageRecipe(("cat", "dog"), size, (0, 0, 0), (1, 1, 1), **settings)


def test_inputs_are_resized_then_standardised_by_the_training_side(tmp_path):
    pixels = class_folders(tmp_path, ("dog", "cat"), 10)

    loaded = data.load(tmp_path, size=7)

    def resized(part):
        images = (Image.fromarray(pixels[part.source(n)]) for n in range(len(part)))
        return np.stack([image.resize((7, 7), Image.BICUBIC) for image in images]) / 255

    train = resized(loaded.train)
    expected = (resized(loaded.val) - train.mean((0, 1, 2))) / train.std((0, 1, 2))
    np.testing.assert_allclose(loaded.val.inputs(), expected.transpose(0, 3, 1, 2), atol=1e-5)
    assert loaded.classes == ("cat", "dog")
    assert [Path(loaded.val.source(n)).parent.name for n in range(4)] == ["cat"] * 2 + ["dog"] * 2
    assert loaded.val.labels.tolist() == [0, 0, 1, 1]
    assert "16 training and 4 validation images" in loaded.description[0]
    assert (
        np.array(Image.open(io.BytesIO(loaded.val.thumbnail(1)))) == loaded.val.samples(1)
    ).all()


def test_a_stored_recipe_gives_new_files_the_inputs_of_training(tmp_path):
    for number in range(4):
        save(tmp_path / "ab"[number // 2] / f"{number}.jpg", noise(number, 90, 150))
    loaded = data.load(tmp_path, val=0, size=16)
    recipe = data.Recipe.from_dict(json.loads(json.dumps(loaded.recipe.to_dict())))

    new = data.load_inputs([tmp_path / "b", tmp_path / "a/1.jpg"], recipe)

    assert recipe == loaded.recipe
    assert new.source(2) == str(tmp_path / "a/1.jpg")
    np.testing.assert_array_equal(new.inputs(), loaded.train.inputs([2, 3, 1]))


def test_the_first_recipe_format_still_reads(tmp_path):
    stored = json.loads((FIXTURES / "recipes/images-1.json").read_text())
    path = save(tmp_path / "a.png", Image.new("RGB", (5, 3), (102, 0, 255)))

    inputs = data.load_inputs(path, data.Recipe.from_dict(stored)).inputs()

    np.testing.assert_allclose(inputs[0, :, 1, 1], [2, -2, 1], atol=1e-6)
    with pytest.raises(data.DataError, match="version 5"):
        data.Recipe.from_dict(stored | {"version": 5})


@pytest.mark.parametrize(
    ("dtype", "suffix"), [("uint16", "png"), ("int32", "tif"), ("float32", "tif")]
)
def test_deep_pictures_are_scaled_by_the_range_that_the_recipe_keeps(tmp_path, dtype, suffix):
    def grey(name, level):
        return save(tmp_path / f"{name}.{suffix}", Image.fromarray(np.full((4, 4), level, dtype)))

    for name, level in {"a/1": 7600, "a/2": 7610, "b/1": 7640, "b/2": 7651}.items():
        grey(f"set/{name}", level)

    loaded = data.load(tmp_path / "set", val=0)
    recipe = data.Recipe.from_dict(json.loads(json.dumps(loaded.recipe.to_dict())))

    assert loaded.train.samples()[:, 0, 0, 0].tolist() == [0, 50, 200, 255]
    assert (recipe.levels, recipe.to_dict()["version"]) == ((7600, 7651), 3)
    new = data.load_inputs([grey("new", 7620), grey("hot", 9000)], recipe)
    assert new.samples()[:, 0, 0, 0].tolist() == [100, 255]
    assert data.load(tmp_path / "set", val=0, recipe=recipe).fingerprint == loaded.fingerprint


def test_a_validation_picture_that_is_also_in_training_is_found(tmp_path):
    class_folders(tmp_path / "pets")

    [finding] = data.load(tmp_path / "pets", val=tmp_path / "pets").findings

    assert finding.startswith("10 of the 10 validation samples are also in the training data")
    assert data.load(tmp_path / "pets").findings == []


@pytest.mark.parametrize(("sides", "size"), [([9, 11, 12, 300, 400], 12), ([9, 70, 80, 90], 64)])
def test_the_default_size_is_the_median_short_side_up_to_64(tmp_path, sides, size):
    for number, side in enumerate(sides):
        save(tmp_path / "ab"[number % 2] / f"{number}.bmp", noise(number, side + 5, side))

    assert data.load(tmp_path).train.shape == (3, size, size)


def test_folders_are_read_recursively_past_litter_and_left_untouched(tmp_path):
    pixels = class_folders(tmp_path, [unicodedata.normalize("NFD", "café"), "train"], 2)
    deep = save(tmp_path / "train/2020/May/IMG.PNG", noise(9))
    for litter in (".git/a.png", "train/._0.png", "train/Thumbs.db", "__MACOSX/a.png", "x/a.txt"):
        (tmp_path / litter).parent.mkdir(exist_ok=True)
        (tmp_path / litter).write_text("litter")
    (tmp_path / "train/loop").symlink_to(tmp_path)
    before = list(os.walk(tmp_path))

    loaded = data.load(tmp_path)

    assert loaded.classes == ("café", "train")
    assert by_source(loaded.train, loaded.val).keys() == {*pixels, str(deep)}
    assert any("x, which has no images" in line for line in loaded.description)
    assert list(os.walk(tmp_path)) == before


@pytest.mark.parametrize("names", [["val", "test"], ["Valid", "test"], ["test"]])
def test_a_given_split_is_kept(tmp_path, names):
    class_folders(tmp_path / "train")
    parts = [class_folders(tmp_path / name, ["Dog"], 3, seed=1) for name in names]

    loaded = data.load(tmp_path, val=0.5)

    assert len(loaded.train) == 10
    assert by_source(loaded.val).keys() == parts[0].keys()
    assert loaded.val.labels.tolist() == [1, 1, 1]
    assert data.load_labelled(tmp_path, loaded.recipe).fingerprint() == loaded.val.fingerprint()
    apart = data.load(tmp_path / "train", val=tmp_path / names[0])
    assert apart.fingerprint == loaded.fingerprint


def test_copies_of_an_image_stay_on_one_side(tmp_path):
    for path in class_folders(tmp_path, count=10):
        shutil.copy(path, path.replace(".png", " (copy).png"))

    loaded = data.load(tmp_path)

    train, val = ({x.tobytes() for x in part.samples()} for part in (loaded.train, loaded.val))
    assert (len(train), len(val), train & val) == (16, 4, set())


def test_all_eight_orientations_are_applied_unless_switched_off(tmp_path):
    up = noise(0)
    turned = [up, up[:, ::-1], up[::-1, ::-1], up[::-1]]
    stored = turned + [turned[n].swapaxes(0, 1) for n in range(4)]
    for orientation, pixels in enumerate(stored, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        save(tmp_path / "ab"[orientation > 4] / f"{orientation}.png", pixels, exif=exif)

    assert (data.load(tmp_path, val=0).train.samples() == up).all()
    assert (data.load_inputs(tmp_path, plain_recipe(12)).samples() == up).all()
    assert (data.load(tmp_path, val=0, upright=False).train.samples() == stored).all()


def test_every_kind_of_image_comes_out_in_its_own_colours(tmp_path):
    orange = Image.new("RGB", (8, 8), (255, 102, 0))
    files = {
        "cmyk.jpg": (orange.convert("CMYK"), "JPEG", (255, 102, 0)),
        "palette.gif": (orange.quantize(), "GIF", (255, 102, 0)),
        "really a png.JPEG": (orange.convert("RGBA"), "PNG", (255, 102, 0)),
        "clear.png": (Image.new("RGBA", (8, 8)), "PNG", (255, 255, 255)),
        "grey.bmp": (Image.new("L", (8, 8), 77), "BMP", (77, 77, 77)),
        "deep.png": (np.full((8, 8), 100 * 257, np.uint16), "PNG", (100, 100, 100)),
    }
    for number, (name, (image, format, _)) in enumerate(files.items()):
        save(tmp_path / "ab"[number % 2] / name, image, format)

    found = by_source(data.load(tmp_path, val=0).train)

    assert len(found) == len(files)
    for path, pixels in found.items():
        assert np.abs(pixels - np.array(files[Path(path).name][2])).max() <= 2, path


def test_a_bad_image_is_named_or_on_request_skipped_and_counted(tmp_path):
    pixels = class_folders(tmp_path)
    bad = save(tmp_path / "cat/2 cut.jpg", noise(0, 64, 64))
    bad.write_bytes(bad.read_bytes()[:1000])
    (tmp_path / "dog/link.png").symlink_to("nowhere")

    for _ in ("decoded", "cached"):
        with pytest.raises(data.DataError, match=r"2 cut\.jpg cannot be decoded.*--skip-bad"):
            data.load(tmp_path)
        loaded = data.load(tmp_path, skip_bad=True, val=0)
        np.testing.assert_equal(by_source(loaded.train), pixels)
        assert loaded.train.labels.tolist() == [0] * 5 + [1] * 5
        assert any(line.startswith("Skipped: 2 ") for line in loaded.description)
    with pytest.raises(data.DataError, match=r"2 cut\.jpg"):
        list(data.Loader(data.load_inputs(bad, loaded.recipe)))


def test_images_are_decoded_once_and_again_only_if_they_or_the_cache_change(tmp_path, cache):
    class_folders(folder := tmp_path / "here")

    def load(folder):
        reports = []
        loaded = data.load(folder, progress=lambda *report: reports.append(report))
        return loaded.fingerprint, len(reports)

    first, decoded = load(folder)
    assert (decoded, load(folder)) == (10, (first, 0))
    [entry] = (cache / "images").iterdir()
    for damaged in (b"?" * 9 + entry.read_bytes()[9:], entry.read_bytes()[:-20], b""):
        entry.write_bytes(damaged)
        assert load(folder) == (first, 10)

    save(folder / "cat/0.png", noise(99))
    changed, decoded = load(folder)
    assert (changed != first, decoded, len(list((cache / "images").iterdir()))) == (True, 10, 1)
    assert load(folder.rename(tmp_path / "there"))[0] == changed


def test_a_cache_that_cannot_be_written_costs_one_warning(tmp_path, monkeypatch):
    pixels = class_folders(tmp_path)
    monkeypatch.setenv("SINGA_CACHE_DIR", str(tmp_path / "cat/0.png"))

    with pytest.warns(match="SINGA_CACHE_DIR") as caught:
        loaded = data.load(tmp_path, val=0)

    assert len(caught) == 1
    np.testing.assert_equal(by_source(loaded.train), pixels)


@pytest.mark.parametrize(
    "line", ["{} {}\n", " {}   {} \r\n\r\n", "{}\t{}\n", "{}, {}\n", "{};{}\r"]
)
def test_a_list_gives_what_the_folder_gives(tmp_path, line):
    paths = [Path(path) for path in class_folders(tmp_path / "my photos, 2024")]
    text = "".join(line.format(path.relative_to(tmp_path), path.parent.name) for path in paths)
    (tmp_path / "list.txt").write_bytes(text.encode("utf-8-sig"))

    listed = data.load(tmp_path / "list.txt")

    assert listed.fingerprint == data.load(tmp_path / "my photos, 2024").fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat/0.png 0\ncat/9.png 1", r"list:2: .* names no file"),
        ("cat/0.png 0\n\ncat/1.png", r"list:3: .* has no label"),
        ("file,class\ncat/0.png,0", r"list:1: .* no header"),
        ("cat/0.png 0 1 1\ncat/1.png 1 0 1", "several labels, as further columns hold '0', '1'"),
        ("cat/0.png,big cat,pet\ncat/1.png,pet", "several labels"),
    ],
)
def test_a_bad_line_of_a_list_is_named(tmp_path, text, message):
    class_folders(tmp_path)
    (tmp_path / "list").write_text(text)

    with pytest.raises(data.DataError, match=message):
        data.load(tmp_path / "list")


@pytest.mark.parametrize("writer", [BinFileWriter, LMDBWriter])
def test_records_are_read_and_a_bad_one_is_named(tmp_path, writer):
    if writer is LMDBWriter:
        need("lmdb")
    images = np.stack([noise(number) for number in range(6)])
    with writer(path := tmp_path / "records") as records:
        records.write("a", b"\xff\xff")
        for number, image in enumerate(images):
            planes, label = image.transpose(2, 0, 1), [10, 2][number % 2]
            message = io_pb2.ImageRecord(shape=planes.shape, label=[label], pixel=planes.tobytes())
            records.write(f"key{number}", message.SerializeToString())

    with pytest.raises(data.DataError, match=r"records: record 0 \(a\)"):
        data.load(path)
    loaded = data.load(path, val=0, skip_bad=True)

    assert (loaded.train.samples() == images).all()
    assert (loaded.classes, loaded.train.labels.tolist()) == (("2", "10"), [1, 0] * 3)
    assert loaded.train.source(5).endswith("record 6 (key5)")
    assert any(line.startswith("Skipped: 1 ") for line in loaded.description)


def test_singas_jpeg_records_come_out_in_rgb(tmp_path):
    fixtures = FIXTURES / "singa-files/images"
    (tmp_path / "twice.bin").write_bytes((fixtures / "chw.bin").read_bytes() * 2)
    decoded = np.load(fixtures / "expected.npz")["decoded_chw"]

    found = data.load(tmp_path / "twice.bin", val=0).train.samples([0, 1])

    np.testing.assert_allclose(found.mean((1, 2)), decoded.mean((2, 3))[:, ::-1], atol=2)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("gone", {}, "does not exist"),
        ("pets/cat", {}, "5 images, but none in a subfolder"),
        ("pets/cat/0.png", {}, "is one image"),
        ("one", {}, "at least two classes"),
        ("few", {}, "alone in their class, such as those of 'cat', 'owl'"),
        ("pets", {"val": "few"}, "lacks: 'owl'"),
        ("pets", {"label": "kind"}, "--label .* does not apply"),
        ("pets", {"encoding": "cp1252"}, "--encoding .* does not apply"),
        ("pets", {"size": 0}, "size must be"),
        ("pets", {"size": 10**6}, "from 1 to 4096"),
        ("pets", {"mean": [0.5]}, "give both"),
        ("pets", {"val": 1}, "below 1"),
    ],
)
def test_unusable_data_and_options_are_named(tmp_path, monkeypatch, source, settings, message):
    monkeypatch.chdir(tmp_path)
    class_folders(Path("pets"))
    class_folders(Path("one"), ["cat"])
    class_folders(Path("few"), ["cat", "owl"], 1)

    with pytest.raises(data.DataError, match=message):
        data.load(source, **settings)


def fill(root, *folders):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        for shade in range(2):
            Image.new("RGB", (4, 4), (number, shade, 0)).save(root / folder / f"{shade}.png")


def test_training_beside_testing_is_a_split(tmp_path):
    fill(tmp_path, "Training/cat", "Training/dog", "Testing/cat", "Testing/dog")

    loaded = data.load(tmp_path)

    assert (loaded.classes, len(loaded.train), len(loaded.val)) == (("cat", "dog"), 4, 4)


@pytest.mark.parametrize("folders", [("train", "test"), ("seg_train/a", "seg_test/a", "seg_pred")])
def test_the_parts_of_a_split_are_not_learnt_as_classes(tmp_path, folders):
    fill(tmp_path, *folders)

    with pytest.raises(data.DataError, match="look like a split"):
        data.load(tmp_path)


def test_a_folder_that_only_wraps_the_classes_points_inside(tmp_path):
    fill(tmp_path, "photos/cat", "photos/dog")

    with pytest.raises(data.DataError, match=r"subfolders of .*photos, give that folder"):
        data.load(tmp_path)


def test_a_listed_label_is_never_cut_short(tmp_path):
    fill(tmp_path, "a", "b")
    lines = "a/0.png polar bear\na/1.png polar bear\nb/0.png polar fox\nb/1.png polar fox\n"
    (path := tmp_path / "list.txt").write_text(lines)
    assert data.load(path).classes == ("polar bear", "polar fox")

    path.write_text('a/0.png,"bear, polar"\n')
    with pytest.raises(data.DataError, match=r"list\.txt:1: .* has quotes"):
        data.load(path)
