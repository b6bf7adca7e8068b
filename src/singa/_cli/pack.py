"""`singa pack`."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from singa._cli.options import SkipBad
from singa._cli.output import remark, say

if TYPE_CHECKING:
    from singa.data._image.listing import Listing

_BATCH = 64  # images being converted at once


class Format(StrEnum):
    BINFILE = "binfile"
    LMDB = "lmdb"


def pack(
    source: Annotated[
        Path, Argument(help="A folder with a subfolder for each class, or a list of images.")
    ],
    out: Annotated[Path, Argument(help="The BinFile or LMDB to make. It must not exist.")],
    format: Annotated[
        Format | None,
        Option(case_sensitive=False, show_default="lmdb if OUT ends in lmdb, else binfile"),
    ] = None,
    size: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Shrink larger images to this shorter side."),
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", show_default="UTF-8", help="The encoding of a list.")
    ] = None,
    skip_bad: SkipBad = False,
) -> None:
    """Store labelled images as records, in one BinFile or LMDB."""
    from singa import io
    from singa._cli.progress import Bar
    from singa.io._image_records import encode_record

    if os.path.lexists(out):
        raise FileExistsError(f"{out} exists. Remove it, or name another.")
    is_lmdb = format is Format.LMDB if format else out.name.lower().endswith("lmdb")
    listing = _scan(source, encoding)
    classes, total = listing.labels.classes, len(listing.paths)
    root = source if source.is_dir() else source.parent
    labels = range(len(classes)) if source.is_dir() else _list_labels(classes)
    for note in listing.notes:
        remark(note)

    packed, used = 0, set()
    writer_class = io.LMDBWriter if is_lmdb else io.BinFileWriter
    with _appearing_whole(out) as draft, writer_class(draft) as writer, Bar() as bar:
        jpegs = _convert_all(listing.paths, size, skip_bad)
        samples = zip(listing.paths, listing.labels.places, jpegs, strict=True)
        for number, (path, place, jpeg) in enumerate(samples):
            bar("Packing", number, total)
            if isinstance(jpeg, Exception):
                with bar.lifted():
                    remark(f"Skipped: {jpeg}")
                continue
            name = os.fsencode(Path(os.path.relpath(path, root)).as_posix())
            # LMDB sorts its keys, keeps one record for each, and allows them 511 bytes.
            key = b"%010d_%s" % (number, name[-500:]) if is_lmdb else name
            writer.write(key, encode_record(*jpeg, labels[place], classes[place]))
            packed += 1
            used.add(place)
        if not packed:
            raise ValueError(f"None of the images in {source} can be read. Replace them.")
    skipped = f"; skipped {total - packed:,}" if packed < total else ""
    say(f"Packed {packed:,} images of {len(used):,} classes into {out}{skipped}")


def _scan(source: Path, encoding: str | None) -> "Listing":
    from singa.data._image.listing import given_split, scan_folder, scan_list

    if not source.is_dir():
        return scan_list(source, encoding)
    if encoding:
        raise ValueError(f"--encoding is for a list, and {source} is a folder. Leave it out.")
    train, val = given_split(source)
    if val:
        raise ValueError(f"{source} is split in two. Pack {train} and {val} one at a time.")
    return scan_folder(train)


def _list_labels(classes: tuple[str, ...]) -> list[int]:
    """A list's own numbers if it has nothing else, so that SINGA's programs see the same labels."""
    numbered = all(re.fullmatch("0|[1-9][0-9]{0,8}", name) for name in classes)
    return [int(name) if numbered else place for place, name in enumerate(classes)]


def _convert_all(
    paths: list[str], size: int | None, skip_bad: bool
) -> Iterator[tuple[bytes, tuple[int, ...]] | Exception]:
    from concurrent.futures import ThreadPoolExecutor

    def attempt(path: str) -> tuple[bytes, tuple[int, ...]] | Exception:
        try:
            return _convert(path, size)
        except (ValueError, OSError) as error:
            if skip_bad:
                return error
            raise ValueError(f"{error} --skip-bad passes over such files.") from error

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for start in range(0, len(paths), _BATCH):
            yield from pool.map(attempt, paths[start : start + _BATCH])


def _convert(path: str, size: int | None) -> tuple[bytes, tuple[int, ...]]:
    """A JPEG file of the image, and its CHW shape. A plain JPEG is kept as it is."""
    from singa.image_tool import resize
    from singa.io._image_records import encode_jpeg
    from singa.io._images import decode_image, image_size

    if size and min(image_size(path)) > size:
        image = resize(decode_image(path, min_side=size), size)
    else:
        image = decode_image(path)
    shape = 3, image.height, image.width
    if image.format == "JPEG":  # Pillow forgets the format of an image that it has converted
        return Path(path).read_bytes(), shape
    return encode_jpeg(image, path), shape


@contextmanager
def _appearing_whole(out: Path) -> Iterator[Path]:
    """A path for a file or a folder, which becomes `out` if the block raises nothing."""
    from tempfile import TemporaryDirectory

    if not out.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(out.parent))
    with TemporaryDirectory(".part", ".pack-", out.parent) as folder:
        yield (draft := Path(folder, "records"))
        if draft.is_file():  # LMDB has synced its own
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        draft.rename(out)
