"""Lionet: an independent implementation of the Apache SINGA deep learning library.

Importing this package loads nothing else; each module is imported on first use.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"
__all__ = [
    "autograd",
    "converter",
    "data",
    "device",
    "dist",
    "functional",
    "image_tool",
    "initializer",
    "io",
    "layer",
    "load_run",
    "loss",
    "metric",
    "model",
    "net",
    "opt",
    "optimizer",
    "profiler",
    "proto",
    "singa_wrap",
    "snapshot",
    "tensor",
    "train",
    "utils",
    "zoo",
]


def __getattr__(name: str) -> Any:
    if name == "load_run":
        return import_module("singa._job.run").load_run
    if name == "train":
        return import_module("singa._job.api").train
    if name == "torch_fallbacks":
        return import_module("singa._torch.ledger").torch_fallbacks
    if name in (
        *__all__,
        "estimators",
        "sonnx",
    ):  # which need extras, so `import *` leaves them out
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
