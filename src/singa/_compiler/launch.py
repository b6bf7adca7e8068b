"""Kernels and their launches.

Sizes, strides and scalars are arguments, so a kernel is known by its structure alone and one
compilation serves every layer and batch size.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from singa._compiler.ir import Builder, Reg, Type
from singa._core.dtypes import DType, computed_as
from singa._ops import Scalar, Value


class Kernel(NamedTuple):
    """`function(k, *structure, **parameters)`. A parameter is a register, or a list of them."""

    function: Callable[..., None]
    structure: tuple[Hashable, ...]
    names: tuple[tuple[str, int | None], ...]  # each parameter, and its length if it is a list
    types: tuple[Type, ...]  # of all the registers, in order

    def build(self, k: Builder, registers: Sequence[Reg]) -> None:
        rest = iter(registers)
        parameters = {
            name: next(rest) if count is None else [next(rest) for _ in range(count)]
            for name, count in self.names
        }
        self.function(k, *self.structure, **parameters)

    def description(self) -> str:
        """Text that is the same in every process, and differs between kernels."""
        parts = [f"{x.__module__}.{x.__name__}" if callable(x) else x for x in self[:1] + self[1]]
        return repr((parts, self.names, self.types))


class Launch(NamedTuple):
    """A `Step` that runs `kernel` on `size` tasks or threads, as the back end counts them."""

    kernel: Kernel
    size: tuple[int, ...]
    arguments: tuple[Value | np.generic, ...]
    # Whose tasks the kernel runs itself. Linking puts two words for each in the last arguments.
    callees: tuple[Launch, ...] = ()

    @property
    def values(self) -> Iterator[Value]:
        yield from (x for x in self.arguments if isinstance(x, Value))
        yield from (x for callee in self.callees for x in callee.values)


def launch(
    function: Callable[..., None],
    structure: Sequence[Hashable],
    size: Sequence[int],
    parameters: dict[str, Any],
    index_dtype: DType = Builder.index_dtype,
) -> Launch:
    """A launch whose parameters' types follow from their values.

    A `Value` is a pointer to its first element, or its number if it is a `Scalar`; an int is an
    index; a NumPy number is itself; a list or tuple is a list of those.
    """
    names, arguments = [], []
    for name, given in parameters.items():
        is_list = isinstance(given, list | tuple)
        names.append((name, len(given) if is_list else None))
        arguments += [_argument(x, index_dtype) for x in (given if is_list else (given,))]
    types = tuple(Type(x.dtype, pointer=isinstance(x, Value)) for x in arguments)
    kernel = Kernel(function, tuple(structure), tuple(names), types)
    return Launch(kernel, tuple(size), tuple(arguments))


def _argument(x: Value | np.generic | int, index_dtype: DType) -> Value | np.generic:
    if isinstance(x, Value) and isinstance(x.buffer, Scalar):
        x = x.buffer.number.astype(computed_as(x.dtype))
    return index_dtype.type(x) if isinstance(x, int) else x


@cache
def generator_digest(backend_folder: Path) -> str:
    """Changes whenever the code that builds a back end's kernels does."""
    package, digest = Path(__file__).parents[1], sha256()
    for folder in (package / "_core", package / "_ops", package / "_compiler", backend_folder):
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
