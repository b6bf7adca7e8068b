"""Snapshots: named tensors in the files of any SINGA release."""

import os
import sys
import warnings
import weakref
from typing import Self

import numpy as np

from singa.io._base import PathLike
from singa.io._snapshots import SnapshotDraft, buffer_bytes, find_data_file, read_arrays
from singa.tensor import Tensor, to_numpy

__all__ = ["Snapshot"]

_writers: "weakref.WeakValueDictionary[str, _Writer]" = weakref.WeakValueDictionary()


class Snapshot:
    """The files `<prefix>.bin` and `<prefix>.desc`, to write if `mode` is true, else to read.

    What is written replaces the old files all at once, at `close` or at the end of a `with` block
    that raised nothing. A writer that is dropped instead, or whose prefix is opened again, does
    the same unless it may be incomplete: then it becomes `<prefix>.unfinished`.
    `buffer_size` is in MiB, and is no limit.
    """

    def __init__(self, prefix: PathLike, mode: bool, buffer_size: int = 10) -> None:
        if isinstance(mode, str):  # "r" is true, and would overwrite the files
            raise TypeError(f"A Snapshot's mode is True to write or False to read, not {mode!r}.")
        self._prefix, self._capacity = os.path.abspath(prefix), buffer_bytes(buffer_size)
        if earlier := _writers.pop(self._prefix, None):
            earlier.finish_unclosed()
        self._draft = None
        if mode:
            self._draft = _writers[self._prefix] = _Writer(self._prefix, self._capacity)
            weakref.finalize(self, _when_dropped, weakref.ref(self), self._draft)
        else:
            self._path = find_data_file(self._prefix)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._draft:
            self._draft.finish(error)

    def write(self, name: str, tensor: Tensor) -> None:
        """Add a tensor of float32, int32 or float64, under a name not used before."""
        if not (self._draft and self._draft.is_open):
            raise ValueError(
                f"The snapshot {self._prefix} is not open for writing. Open it with mode True."
            )
        failed_before, self._draft.has_failed = self._draft.has_failed, True
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise TypeError(
                f"`write` takes a str and a Tensor, not {type(name).__name__} and "
                f"{type(tensor).__name__}."
            )
        array = to_numpy(tensor)
        self._draft.add(name, array if tensor.shape else np.zeros((), array.dtype))
        self._draft.has_failed = failed_before

    def read(self) -> dict[str, Tensor]:
        """Every tensor by name, on the host and in the order written."""
        if self._draft:
            raise ValueError(
                f"The snapshot {self._prefix} is not open for reading. Open it with mode False."
            )
        return {
            name: Tensor(dtype=array.dtype, data=array if array.ndim else None)
            for name, array in read_arrays(self._path, self._capacity)
        }

    def close(self) -> None:
        """Finish writing. A snapshot that is being read holds no file open."""
        self.__exit__(None, None, None)


class _Writer(SnapshotDraft):
    """SINGA's programs never close a snapshot, and a caught exception leaves no trace on one."""

    has_failed = False

    def finish_unclosed(self) -> None:
        prefix = self._prefix
        if not self.is_open:
            return
        lacking = self.lacks()
        has_old = any(map(os.path.exists, (f"{prefix}.bin", f"{prefix}.model")))
        if not (lacking or (self.has_failed and has_old)):
            self.finish()
            return
        self.set_aside(spare := f"{prefix}.unfinished")
        cause = f"lacks {lacking[0]!r}" if lacking else "met an error"
        warnings.warn(
            f"The new snapshot {prefix} {cause} and was not closed, so the old one is kept. What "
            f"was written is the snapshot {spare}. Call `close` to replace the old one.",
            stacklevel=1,
        )


def _when_dropped(snapshot: weakref.ref[Snapshot], writer: _Writer) -> None:
    is_script_ending = snapshot() is not None and not hasattr(sys, "ps1")
    writer.has_failed |= is_script_ending and hasattr(sys, "last_value")
    writer.finish_unclosed()
