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

_drafts: weakref.WeakValueDictionary[str, SnapshotDraft] = weakref.WeakValueDictionary()


class Snapshot:
    """The files `<prefix>.bin` and `<prefix>.desc`, to write if `mode` is true, else to read.

    What is written replaces the old files all at once: at `close`, at the end of a `with` block
    that raised nothing, or when the object is dropped or the prefix is opened again.
    `buffer_size` is in MiB, and is no limit.
    """

    def __init__(self, prefix: PathLike, mode: bool, buffer_size: int = 10) -> None:
        if isinstance(mode, str):  # "r" is true, and would overwrite the files
            raise TypeError(f"A Snapshot's mode is True to write or False to read, not {mode!r}.")
        self._prefix, self._capacity = os.path.abspath(prefix), buffer_bytes(buffer_size)
        if earlier := _drafts.pop(self._prefix, None):
            earlier.finish()
        self._draft = None
        if mode:
            self._draft = _drafts[self._prefix] = SnapshotDraft(self._prefix, self._capacity)
            weakref.finalize(self, _finish_unclosed, weakref.ref(self), self._draft, self._prefix)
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
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise TypeError(
                f"`write` takes a str and a Tensor, not {type(name).__name__} and "
                f"{type(tensor).__name__}."
            )
        array = to_numpy(tensor)
        self._draft.add(name, array if tensor.shape else np.zeros((), array.dtype))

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


def _finish_unclosed(snapshot: weakref.ref[Snapshot], draft: SnapshotDraft, prefix: str) -> None:
    """A script that dies while writing must not put half a snapshot in place of a whole one."""
    is_script_ending = snapshot() is not None and not hasattr(sys, "ps1")
    error = getattr(sys, "last_value", None) if is_script_ending else None
    if error and draft.is_open and any(map(os.path.exists, (f"{prefix}.bin", f"{prefix}.model"))):
        draft.set_aside(spare := f"{prefix}.unfinished", error)
        warnings.warn(
            f"The program failed before closing the snapshot {prefix}, so the old one is kept. "
            f"What was written is the snapshot {spare}.",
            stacklevel=1,
        )
    else:
        draft.finish()
