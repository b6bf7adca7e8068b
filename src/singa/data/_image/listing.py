"""Which image files a folder or a list file holds, and their classes."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from singa.data._classes import Labels
from singa.data._errors import DataError, option, quoted, some
from singa.data._text import reading_text
from singa.io._images import SUFFIXES

# Phone photos cannot be decoded, and count as images so that they are not lost unnoticed.
_SUFFIXES = SUFFIXES | {".heic", ".heif"}
_LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_TRAINING_NAMES = ("train", "training")
_VALIDATION_NAMES = ("val", "valid", "validation", "dev", "test", "testing")
_MAX_LINE = 1 << 16


@dataclass(frozen=True)
class Listing:
    paths: list[str]
    labels: Labels
    notes: tuple[str, ...] = ()


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _SUFFIXES


def images_under(folder: str, seen: set[str] | None = None) -> Iterator[str]:
    """The images in a folder and below, by name. Links are followed, to each folder once."""
    seen = set() if seen is None else seen
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    for entry in _entries(folder):
        if entry.is_dir():
            yield from images_under(entry.path, seen)
        elif is_image(entry.name):
            yield entry.path


def given_split(folder: Path) -> tuple[Path, Path | None]:
    """The training folder, and the validation folder if there is one."""
    inside = {entry.name.lower(): Path(entry) for entry in _entries(folder) if entry.is_dir()}
    parts = [inside[name] for name in _VALIDATION_NAMES if name in inside]
    # Beside "bus" and "car", "train" is a class. A part without subfolders has no labels.
    train = next((inside[name] for name in _TRAINING_NAMES if name in inside), None)
    if train and (parts or len(inside) == 1) and _has_subfolders(train):
        return train, next(filter(_has_subfolders, parts), None)
    return folder, None


def _check_are_classes(folder: Path, classes: tuple[str, ...]) -> None:
    """Refuse to learn "seg_train" from "seg_test"."""
    words = [{*re.findall("[a-z]+", name.lower())} for name in classes]
    training = [bool(found & {*_TRAINING_NAMES}) for found in words]
    validation = [bool(found & {*_VALIDATION_NAMES}) for found in words]
    others = sum(not (a or b) for a, b in zip(training, validation, strict=True))
    if any(training) and any(validation) and others <= 1:  # one may hold images to predict
        raise DataError(
            f"The subfolders of {folder}, {some(classes)}, look like a split and not like classes. "
            "Give the folder that holds the training images in a subfolder for each class, and "
            f"the validation folder with {option('val')}. If they are classes, rename them."
        )


def scan_folder(folder: Path) -> Listing:
    """The images of a folder that has a subfolder for each class."""
    paths, names, notes, loose = [], [], [], 0
    for entry in _entries(folder):
        if not entry.is_dir():
            loose += is_image(entry.name)
        elif found := list(images_under(entry.path, {os.path.realpath(folder)})):
            paths += found
            names += [_plain_name(entry.name)] * len(found)
        else:
            notes.append(f"Passed over: the folder {entry.path}, which has no images")
    if not paths:
        cause = f"has {loose:,} images, but none in a subfolder" if loose else "has no images"
        raise DataError(
            f"{folder} {cause}. Put each class's images in a subfolder named after it, such as "
            f"{folder / 'cats'}."
        )
    if loose:
        notes.append(f"Passed over: {loose:,} images in {folder} that are in no class's subfolder")
    _check_are_classes(folder, (labels := Labels.of(names)).classes)
    return Listing(paths, labels, tuple(notes))


def scan_list(file: Path, encoding: str | None = None) -> Listing:
    """The images of a list in which each line has a path, from the list's folder, and a label."""
    paths, names, further = [], [], set[str]()
    for number, path, label, rest in read_image_list(file, file.parent, None, encoding):
        if label is None:
            raise DataError(f"{file}:{number}: {path} has no label. Put one after the path.")
        if label.startswith('"'):
            raise DataError(
                f"{file}:{number}: the label {quoted(label)} has quotes, but lists have none. "
                "Remove them, and put a tab before a label that contains a comma."
            )
        paths.append(path)
        names.append(_plain_name(label))
        further.update(filter(None, map(_plain_name, re.split(r"\s*[\t;,]\s*|(?<=\d) +", rest))))
    if further and further <= {*names}:
        raise DataError(
            f"{file} seems to give its images several labels, as further columns hold "
            f"{some(sorted(further), 3)}, but each can have only one. Keep one column of labels."
        )
    return Listing(paths, Labels.of(names))


def is_image_list(file: Path, encoding: str | None) -> bool:
    """Whether a text file lists images, as opposed to a table, which may mention some."""
    with reading_text(file, encoding) as text:
        lines = [line.strip() for line in text.read(_MAX_LINE).splitlines() if line.strip()][:5]
    for place, line in enumerate(lines):
        for name, label in _readings(line, None):
            present = os.path.isfile(file.parent / name)
            only_two_columns = not line.removeprefix(name).removesuffix(label).strip("\t ;,")
            only_two_columns &= not {*label} & {*"\t;,"}
            if (is_image(name) or present) if place == 0 else (present and only_two_columns):
                return True
    return False


def read_image_list(
    file: Path, folder: str | os.PathLike[str], delimiter: str | None, encoding: str | None = None
) -> Iterator[tuple[int, str, str | None, str]]:
    """The number, full path, label and further text of each line that is not blank.

    Without a `delimiter`, a tab, space, semicolon or comma serves, and a label may have spaces.
    """
    empty = True
    with reading_text(file, encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE), ""), 1):
            if len(line) == _MAX_LINE:
                raise DataError(f"{file}:{number} is too long a line. Is this a list of images?")
            if not (line := line.strip()):
                continue
            for name, label in _readings(line, delimiter):
                if os.path.isfile(path := os.path.join(folder, name)):
                    yield (
                        number,
                        path,
                        label or None,
                        line[len(name) :].partition(label or "\n")[2].strip(),
                    )
                    break
            else:
                raise DataError(
                    f"{file}:{number}: {quoted(line)} names no file in {os.path.abspath(folder)}. "
                    "Each line needs an image's path, then its label; there is no header and no "
                    "quoting. Correct or remove the line."
                )
            empty = False
    if empty:
        raise DataError(f"{file} lists no images. Give it one line for each.")


def _readings(line: str, delimiter: str | None) -> Iterator[tuple[str, str]]:
    """The ways to read a line as a path and a label, the likeliest first."""
    for mark in [delimiter] if delimiter else "\t ;,":
        if mark in line:
            first, _, rest = line.partition(mark)
            label = (rest.strip() if mark == " " else rest).partition(mark)[0].strip()
            if mark == " " and not delimiter and not label.isdecimal():
                label = rest.strip()  # "polar bear" is not the class "polar"
            yield first.strip(), label
            path, _, label = line.rpartition(mark)
            yield path.strip(), label.strip()
    yield line, ""


def _has_subfolders(folder: Path) -> bool:
    return any(entry.is_dir() for entry in _entries(folder))


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [e for e in entries if not e.name.startswith(".") and e.name not in _LITTER]
    except OSError as error:
        raise DataError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return sorted(shown, key=lambda entry: (_plain_name(entry.name), entry.name))


def _plain_name(name: str) -> str:
    """A name with accents composed, as macOS does not store them, and any stray byte escaped."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)
