"""Lionet: an independent implementation of the Apache SINGA deep learning library.

Importing this package loads nothing else; each module is imported on first use.
"""

from importlib import import_module
from types import ModuleType

__version__ = "0.1.0"
__all__ = [
    "autograd",
    "device",
    "initializer",
    "layer",
    "model",
    "opt",
    "singa_wrap",
    "tensor",
    "utils",
]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
