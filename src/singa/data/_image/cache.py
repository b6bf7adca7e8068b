"""The disk cache of decoded images.

An entry holds the pixels of each readable image, then a JSON note, then the note's length. Its name
hashes where the images are, then the state of their files. Damage is found by hashing the pixels,
and the entry is made again.
"""

import errno
import hashlib
import json
import math
import os
import shutil
import tempfile
import warnings
import weakref
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from singa._core.dtypes import Array
from singa._core.files import remove_unused, replacing
from singa._core.settings import cache_dir
from singa.data._arrays import Digests, Indices, digests
from singa.data._errors import DataError, option
from singa.data._image.decoding import Form, Images, decode
from singa.data._progress import Progress

_VERSION = 1


class Decoded:
    """A store of the images that could be read. `skipped` says what is wrong with each other."""

    def __init__(self, file: BinaryIO, form: Form, total: int) -> None:
        self._file = file
        weakref.finalize(self, file.close)
        end = file.seek(-8, os.SEEK_END)
        length = min(int.from_bytes(file.read(8), "little"), end)
        file.seek(end - length)
        note = json.loads(file.read(length))
        self.skipped: dict[int, str] = dict(note["skipped"])
        self.shape: tuple[int, ...] = (total - len(self.skipped), *form.shape)
        self.digests: Digests = digests(self, np.arange(self.shape[0]))
        if hashlib.sha256(self.digests.tobytes()).hexdigest() != note["checksum"]:
            raise ValueError("The cache of decoded images is damaged.")

    def __getitem__(self, rows: Indices, /) -> Array:
        # Mapped afresh each time, so that what has been read does not stay in the process.
        return np.asarray(np.memmap(self._file, np.uint8, "r", shape=self.shape))[rows]


def decode_once(
    images: Images, origin: str, form: Form, skip_bad: bool, progress: Progress
) -> Decoded:
    """The decoded images, from the cache if their files have not changed."""
    path = cache_dir() / "images" / _entry_name(images, origin, form)
    with suppress(KeyError, OSError, TypeError, ValueError):
        decoded = Decoded(path.open("rb"), form, len(images))
        if skip_bad or not decoded.skipped:
            with suppress(OSError):
                path.touch()
            return decoded

    needed = len(images) * math.prod(form.shape)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale(path)
        _check_room(path.parent, needed)
        with replacing(path, durable=False) as file:
            _write(file, images, form, skip_bad, progress)
        return Decoded(path.open("rb"), form, len(images))
    except OSError as error:
        warnings.warn(
            f"Decoded images cannot be kept in {path.parent} ({error.strerror}), so they go to a "
            "temporary file. Set SINGA_CACHE_DIR to a writable folder with enough room.",
            stacklevel=2,
        )
    _check_room(Path(tempfile.gettempdir()), needed)
    with tempfile.TemporaryFile() as file:
        _write(file, images, form, skip_bad, progress)
        file.flush()
        return Decoded(os.fdopen(os.dup(file.fileno()), "rb"), form, len(images))


def _write(file: BinaryIO, images: Images, form: Form, skip_bad: bool, progress: Progress) -> None:
    skipped, checksum = [], hashlib.sha256()
    with closing(decode(images, range(len(images)), form)) as results:
        for number, result in enumerate(results):
            if not isinstance(result, str):
                file.write(result.data)
                checksum.update(digests(result[None], np.arange(1)).tobytes())
            elif skip_bad:
                skipped.append((number, result))
            else:
                raise DataError(f"{result} To leave such images out, use {option('skip_bad')}.")
            progress("Decoding images", number + 1, len(images))
    note = json.dumps({"skipped": skipped, "checksum": checksum.hexdigest()}).encode()
    file.write(note + len(note).to_bytes(8, "little"))


def _entry_name(images: Images, origin: str, form: Form) -> str:
    from PIL import __version__ as decoder_version

    place = hashlib.sha256(ascii((os.path.abspath(origin), form)).encode())
    state = hashlib.sha256(ascii((_VERSION, decoder_version)).encode())
    for file in images.files():
        state.update(os.fsencode(os.path.abspath(file)) + b"\0")
        with suppress(OSError):
            status = os.stat(file)
            state.update(b"%d %d %d\0" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return f"{place.hexdigest()[:24]}-{state.hexdigest()[:24]}"


def _remove_stale(new: Path) -> None:
    """Remove what was decoded from other states of the same images, and whatever is long unused."""
    remove_unused(new.parent)
    for path in set(new.parent.glob(f"{new.name.partition('-')[0]}*")) - {new}:
        with suppress(OSError):
            path.unlink()


def _check_room(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise OSError(
            errno.ENOSPC,
            f"the images need {needed / 1e6:,.0f} MB and {folder} has {free / 1e6:,.0f} MB free",
        )
