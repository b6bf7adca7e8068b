"""Random numbers. In each, `result` is what the attribute `dtype`, or its absence, stands for."""

import numpy as np

from singa._core.dtypes import DType
from singa._functional import random
from singa._functional.activations import softmax
from singa._functional.arguments import as_shape
from singa._functional.ordering import drawn
from singa._ops import Executor, Spec, Value, full
from singa.sonnx._operators.table import NONE, Ints, operator
from singa.sonnx._types import stored


def key_of(seed: float | None) -> int:
    """What stands in for the device's seed. Only no seed gives 0, which leaves that in place."""
    return 0 if seed is None else int(np.float64(seed).view(np.uint64)) + 1


def _blank(x: Value | None, shape: Ints, dtype: DType, owner: Executor) -> Value:
    return full(owner, Spec(x.shape if x else as_shape("it", shape), dtype), 0)


@operator("RandomUniform RandomUniformLike")
def uniform(
    x: Value | None = None,
    *,
    low: float,
    high: float,
    result: DType,
    owner: Executor,
    shape: Ints = NONE,
    dtype: int = 0,
    seed: float | None = None,
) -> Value:
    return random.uniform(_blank(x, shape, result, owner), low, high, key_of(seed)).cast(result)


@operator("RandomNormal RandomNormalLike")
def normal(
    x: Value | None = None,
    *,
    mean: float,
    scale: float,
    result: DType,
    owner: Executor,
    shape: Ints = NONE,
    dtype: int = 0,
    seed: float | None = None,
) -> Value:
    return random.gaussian(_blank(x, shape, result, owner), mean, scale, key_of(seed)).cast(result)


@operator("Bernoulli")
def bernoulli(p: Value, *, result: DType, dtype: int = 0, seed: float | None = None) -> Value:
    return random.tosses(p, key_of(seed)).cast(stored(result))


@operator("Multinomial")
def multinomial(
    logits: Value, *, sample_size: int, result: DType, dtype: int, seed: float | None = None
) -> Value:
    return drawn(softmax(logits.widened(), -1), sample_size, True, key_of(seed)).cast(result)
