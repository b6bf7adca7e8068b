"""Opening the labelled images at a name or a path."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from singa.data._classes import Labels
from singa.data._errors import DataError, option
from singa.data._image.decoding import Files, Images, Pixels, Records
from singa.data._image.listing import given_split, is_image, is_image_list, scan_folder, scan_list
from singa.data._named.catalogue import is_copy, name_of, read_copy, read_named
from singa.data._named.formats import Parts
from singa.data._progress import Progress
from singa.data._sources import Source, check_kind, existing, is_table_file
from singa.io import FormatError
from singa.io._index import index_records, record_format


@dataclass(frozen=True)
class Collection:
    """Labelled images that are not decoded yet."""

    origin: str
    images: Images
    labels: Labels
    notes: tuple[str, ...] = ()
    skipped: list[str] = field(default_factory=list)
    listed: bool = False


@dataclass(frozen=True)
class Opening:
    """The options that say how to open images."""

    encoding: str | None
    skip_bad: bool
    progress: Progress

    def collections(self, source: Source) -> list[Collection]:
        """The images at `source`: one collection, or two if they come split."""
        if name := name_of(source):
            return _published(name, read_named(name, self.progress))
        path = existing(source)
        if parts := read_copy(path):
            return _published(str(path), parts)
        if record_format(path):
            return [self._records(path)]
        if path.is_dir():
            return [_folder(part) for part in given_split(path) if part]
        if is_image(path.name):
            raise DataError(f"{path} is one image. Give a folder with a subfolder for each class.")
        listing = scan_list(path, self.encoding)
        return [Collection(str(path), Files(listing.paths), listing.labels, listed=True)]

    def validation(self, source: Source) -> Collection:
        if not holds_images(source, self.encoding):
            raise DataError(f"{source} looks like a table, but the model takes images. Give those.")
        return self.collections(source)[-1]

    def _records(self, path: Path) -> Collection:
        skipped: list[str] = []
        kept = array("q")

        def names(records: Records) -> Iterator[str]:
            for number in range(len(records)):
                try:
                    record = records.record(number)
                    if record.label is None:
                        raise FormatError(f"{record.name} has no label. Write it with one.")
                except FormatError as error:
                    if not self.skip_bad:
                        hint = f"To leave such records out, use {option('skip_bad')}."
                        raise DataError(f"{error} {hint}") from error
                    skipped.append(str(error))
                else:
                    kept.append(number)
                    yield record.label_name or str(record.label)
                self.progress("Reading labels", number + 1, len(records))

        try:
            index = index_records(path)
        except (FormatError, ImportError, OSError) as error:
            raise DataError(str(error)) from error
        labels = Labels.of(names(Records(index, range(len(index)))))
        return Collection(str(path), Records(index, kept), labels, skipped=skipped)


def holds_images(source: Source, encoding: str | None) -> bool:
    """As opposed to a table."""
    if name_of(source):
        return True
    path = existing(source)
    if is_table_file(path):
        return False
    if path.is_dir() or is_image(path.name) or is_copy(path) or record_format(path):
        return True
    check_kind(path)
    return is_image_list(path, encoding)


def _folder(path: Path) -> Collection:
    listing = scan_folder(path)
    return Collection(str(path), Files(listing.paths), listing.labels, listing.notes)


def _published(origin: str, parts: Parts) -> list[Collection]:
    return [
        Collection(origin, Pixels(f"{origin}/{name}", pixels), labels)
        for name, (pixels, labels) in zip(("train", "test"), parts, strict=True)
    ]
