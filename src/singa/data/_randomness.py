"""Random changes to samples, which a seed reproduces."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from inspect import getclosurevars, isroutine
from itertools import chain
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, TypeAlias, get_args

import numpy as np

from singa._core.dtypes import Array
from singa._core.walk import walk
from singa.data._errors import DataError

_LARGEST_SHIFT = 1 / 8  # of the side

_Generator: TypeAlias = np.random.Generator | np.random.RandomState | random.Random


@contextmanager
def seeded(key: Sequence[int], others: Sequence[_Generator] = ()) -> Iterator[None]:
    """Seed `random`, `numpy.random` and `others` from `key`, and afterwards put them back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    sequence, states = np.random.SeedSequence(key), [_state_of(other) for other in others]
    words = sequence.generate_state(8)
    random.seed(words[:4].tobytes())
    np.random.seed(words[4:])
    try:
        for other, seed in zip(others, sequence.spawn(len(others)), strict=True):
            _seed(other, seed)
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for other, state in zip(others, states, strict=True):
            _set_state(other, state)


def generators_of(function: Callable[..., Any]) -> list[_Generator]:
    """Those that it holds, captures or names, itself or through functions of its module."""
    held: dict[int, Any] = {id(function): function}
    waiting: list[Any] = [function]
    while waiting:
        item = waiting.pop()
        inner = item.func if isinstance(item, partial) else item
        code = getattr(inner, "__func__", inner if isroutine(inner) else type(inner).__call__)
        if isinstance(code, FunctionType):
            cells = getclosurevars(code).nonlocals.values()
            named = [code.__globals__.get(name) for name in _names_in(code.__code__)]
            new = {id(x): x for x in (*named, *cells) if id(x) not in held}
            held |= new
            waiting += [
                x
                for x in new.values()
                if getattr(x, "__module__", "") == code.__module__ and callable(x)
            ]
    kinds, within = get_args(_Generator), SimpleNamespace(held=list(held.values()))
    found = {id(x.item): x.item for x in walk(within, (), kinds) if isinstance(x.item, kinds)}
    return [x for x in found.values() if not isinstance(x, random.SystemRandom)]


def _names_in(code: CodeType) -> list[str]:
    inner = (_names_in(part) for part in code.co_consts if isinstance(part, CodeType))
    return [*code.co_names, *chain.from_iterable(inner)]


def _state_of(generator: _Generator) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (
        generator.getstate()
        if isinstance(generator, random.Random)
        else generator.get_state(legacy=False)
    )


def _set_state(generator: _Generator, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _seed(generator: _Generator, seed: np.random.SeedSequence) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed.generate_state(4).tobytes())
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        bits = getattr(np.random, generator.get_state(legacy=False)["bit_generator"])(seed)
        generator.set_state(np.random.RandomState(bits).get_state(legacy=False))


def shift_and_mirror(images: Array, draws: Array, *, gently: bool = False) -> Array:
    """Shift (N, C, H, W) images, repeating their edges, and mirror half of them left to right.

    `draws` holds three numbers in [0, 1) for each image. `gently` shifts half as far and
    mirrors none, which leaves the meaning of any picture as it is.
    """
    if images.ndim != 4:
        raise DataError(
            f"Augmentation needs images of shape (channels, height, width), but the inputs have "
            f"shape {images.shape[1:]}. Leave it off for other data."
        )
    height, width = images.shape[2:]
    margins = (np.array([height, width]) * _LARGEST_SHIFT / (1 + gently)).astype(int)
    padded = np.pad(images, [(0, 0), (0, 0), *((m, m) for m in margins)], mode="edge")
    corners = (draws[:, :2] * (2 * margins + 1)).astype(int).tolist()
    result = np.empty_like(images)
    for n, (top, left) in enumerate(corners):
        window = padded[n, :, top : top + height, left : left + width]
        result[n] = window[..., ::-1] if draws[n, 2] < 0.5 and not gently else window
    return result
