"""The environment variables that the library reads, and the precision of the running step."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

Precision = Literal["float32", "mixed"]
mixed = ContextVar("mixed", default=False)


@contextmanager
def mixing(is_on: bool) -> Iterator[None]:
    """Whether the products that are applied meanwhile may be rounded to bfloat16."""
    before = mixed.set(is_on)
    try:
        yield
    finally:
        mixed.reset(before)


def cache_dir() -> Path:
    """Where kernels and downloads are kept: `SINGA_CACHE_DIR`, or the user's cache folder."""
    if folder := os.environ.get("SINGA_CACHE_DIR"):
        return Path(folder)
    import platformdirs

    return platformdirs.user_cache_path("lionet", appauthor=False)


def thread_count() -> int | None:
    """`SINGA_NUM_THREADS`, if it is set."""
    text = os.environ.get("SINGA_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"SINGA_NUM_THREADS must be a whole number from 1 up, but is {text!r}.")
    return int(text) if text else None


def cuda_replacement() -> str | None:
    """`SINGA_REPLACE_CUDA`, if it is set: the device that `create_cuda_gpu` gives instead."""
    text = os.environ.get("SINGA_REPLACE_CUDA", "").strip().lower()
    if text and not re.fullmatch(r"cpu|opencl(:\d+)?", text):
        raise ValueError(
            f"SINGA_REPLACE_CUDA must be cpu, opencl or one such as opencl:1, but is {text!r}."
        )
    return text or None


def winograd() -> bool:
    """False if `SINGA_WINOGRAD=0` asks for direct convolutions only."""
    text = os.environ.get("SINGA_WINOGRAD", "").strip() or "1"
    if text not in ("0", "1"):
        raise ValueError(f"SINGA_WINOGRAD must be 0 or 1, but is {text!r}.")
    return text == "1"
