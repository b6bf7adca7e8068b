"""Ops and their gradients over random shapes and strides, run between guard pages.

With `tests` on the path, `python -m support.random_kernels FIRST COUNT` runs COUNT seeds of every
family. Each case is printed before it runs, so after a fault the last line names it.
"""

import faulthandler
import random
import sys
from functools import partial

import numpy as np

from singa import device
from singa._backends.cpu.kernels import words
from singa._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8
from singa._core.settings import mixing
from singa._functional.attention import multi_head
from singa._functional.ctc import ctc_loss
from singa._functional.ordering import cumprod, cumsum, topk
from singa._ops import (
    Conv,
    Gather,
    Normalize,
    Scatter,
    Softmax,
    Window,
    average_pool,
    concatenate,
    matmul,
    max_pool,
    maximum,
    pad,
    recur,
    take,
)
from singa._tape import Node, Variable, mode, record
from singa.sonnx._operators import bytewise
from support.guard_pages import GuardPages
from support.recurrent import GATES
from support.values import compute, lying_in

LENGTHS = (1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 23, 33, 50)

# A family takes a `Random`, and gives a function of values, its operands' shapes, and its settings.


def loop(rng):
    shape = rng.choices(LENGTHS, k=rng.randint(1, 3))
    if rng.random() < 0.2:
        shape = [rng.choice((0, 1, 3)), rng.choice((4099, 20001))]
    other = [rng.choice((1, n, n)) for n in shape]
    name = rng.choice(["tanh", "tanh", "sin", "atan"])
    return lambda x, y: maximum(x * y, x).map(name), [shape, other], (name,)


def reduction(rng):
    shape = rng.choices((*LENGTHS, 257), k=2) + rng.choices((1, 3, 9), k=rng.randrange(3))
    axes = tuple(sorted(rng.sample(range(len(shape)), rng.randint(1, len(shape)))))
    name = rng.choice(["sum", "max", "softmax"])
    function = Softmax(axes) if name == "softmax" else lambda x: getattr(x, name)(axes)
    return function, [shape], (name, axes)


def copies(rng):
    shape, widths = rng.choices(LENGTHS[2:], k=3), [(rng.randint(-1, 2), 1) for _ in range(3)]
    order, axis = tuple(rng.sample(range(3), 3)), rng.randrange(3)

    def function(x, y):
        return pad(concatenate([x, y], axis).arranged(order), widths, 1)

    return function, [shape, shape], (axis, order, widths)


def product(rng):
    rows, depth, columns = rng.choices((0, *LENGTHS, 64, 129, 321), k=3)
    if rng.random() < 0.2:
        rows, depth, columns = rows % 20, rng.choice((2049, 5000)), columns % 40
    batch = rng.choices((1, 2, 3), k=rng.randrange(3))
    return matmul, [(*batch, rows, depth), (*batch[rng.randrange(3) :], depth, columns)], ()


def narrow(rng):
    """16-bit weights, read in place by a few rows and packed for more."""
    rows, dtype = rng.choice((0, 1, 1, 2, 3, 4, 5, 23)), rng.choice((BFLOAT16, FLOAT16))
    depth, columns = rng.choices((0, *LENGTHS, 129, 321), k=2)
    columns = 4133 if rng.random() < 0.1 else columns

    def function(a, b):
        return matmul(a.cast(FLOAT32), b.cast(dtype))

    return function, [(rows, depth), (depth, columns)], (dtype,)


def mixed(rng):
    """Products and convolutions in bfloat16, where the host has an instruction for that."""
    return rng.choice((product, direct))(rng)


def integers(rng):
    """Products and convolutions of bytes, where the host has an instruction for that."""
    op, shapes, options = rng.choice((product, direct))(rng)
    if op is matmul:
        (*batch, _), (*others, depth, columns) = shapes
        depth += -depth % rng.choice((1, 4, 4))
        shapes = (*batch, depth), (*others, depth, columns)
    multiply = bytewise.product if op is matmul else partial(bytewise.convolution, op)

    def function(a, b):
        levels = (a.detached() * 4 + 3).cast(UINT8), (b.detached() * 4).cast(INT8)
        return multiply(*levels, 3, 0).cast(FLOAT32)

    return function, shapes, options


def _window(rng, sizes=(1, 2, 3, 5), dilations=(1, 1, 2)):
    """A window, and an image that it fits."""
    rank, room = rng.choice([(2, 20), (2, 20), (3, 7)])
    size, stride, dilation = (
        tuple(rng.choices(c, k=rank)) for c in (sizes, (1, 1, 2, 3), dilations)
    )
    padding = tuple(tuple(rng.choices((0, 0, 1, 3), k=2)) for _ in range(rank))
    axes = zip(size, dilation, padding, strict=True)
    image = [max((n - 1) * gap + 1 - sum(pads), 1) + rng.randrange(room) for n, gap, pads in axes]
    return Window(size, stride, padding, dilation), image


def _convolution(rng, window, image, groups, channels, filters):
    shapes = (rng.choice((1, 2, 5)), groups * channels, *image), (groups * filters, channels)
    return Conv(window, groups), [shapes[0], (*shapes[1], *window.size)], (window, groups)


def direct(rng):
    channels, filters = rng.choices((1, 2, 3, 8, 13, 24), k=2)
    return _convolution(rng, *_window(rng), rng.choice((1, 1, 2, 3)), channels, filters)


def depthwise(rng):
    return _convolution(rng, *_window(rng), rng.choice(LENGTHS[1:]), 1, rng.choice((1, 1, 2)))


def winograd(rng):
    side, padding = rng.choice((3, 3, 5)), tuple((rng.randrange(3),) * 2 for _ in range(2))
    channels, filters = rng.choices((48, 67, 100), k=2)
    image = [side + rng.randint(6, 16) for _ in range(2)]
    size = side, side
    if rng.random() < 0.3:
        size, padding, image = (3, *size), ((1, rng.randrange(2)), *padding), [3, 9, image[1]]
    return _convolution(rng, Window(size, padding=padding), image, 1, channels, filters)


def pooling(rng):
    pool = rng.choice((max_pool, average_pool))
    window, image = _window(rng, (2, 3), (1,))
    shape = rng.choice((1, 3)), rng.choice(LENGTHS), *image
    return lambda x: maximum(pool(x, window), -9), [shape], (pool.__name__, window)


def batch_norm(rng):
    shape = rng.randint(2, 5), rng.choice(LENGTHS), *rng.choices(LENGTHS[:8], k=rng.randrange(3))
    normalize = Normalize((0, *range(2, len(shape))), 1.0)
    spread = (1, shape[1], *[1] * (len(shape) - 2))
    return lambda *xs: normalize.outputs(*xs)[0], [shape, spread, spread], ()


def indexing(rng):
    shape, axis = rng.choices(LENGTHS, k=2), rng.randrange(2)
    chosen = [rng.choice(LENGTHS) if i == axis else n for i, n in enumerate(shape)]
    indices = np.random.default_rng(rng.randrange(99)).integers(0, shape[axis], chosen, np.int32)
    name = rng.choice(["gather", "take", "replace", "add", "max", "min", "multiply"])

    def function(x, updates):
        if name == "take":
            return take(x, x.owner.constant(indices[0]), axis)
        if name == "gather":
            return Gather(axis)(x, x.owner.constant(indices)) * updates
        return Scatter(axis, name)(x, x.owner.constant(indices), updates)

    return function, [shape, chosen], (name, axis)


def ordering(rng):
    shape, axis = [rng.choice(LENGTHS), rng.choice((*LENGTHS, 65, 700))], rng.randrange(2)
    count = rng.randint(1, shape[axis])

    def function(x):
        return topk(cumsum(x, axis) + cumprod(x, 1 - axis), count, axis).values

    return function, [shape], (axis, count)


def aligning(rng):
    steps, batch, most = rng.choices(LENGTHS[:10], k=3)
    numbers = np.random.default_rng(rng.randrange(99))
    given = (
        numbers.integers(1, 4, (batch, most)),
        *numbers.integers(0, [[steps + 1], [most + 1]], (2, batch)),
    )

    def function(x):
        return ctc_loss(x, *map(x.owner.constant, given), 0, "none", True)

    return function, [(steps, batch, 4)], (most,)


def recurrent(rng):
    cell, reverse = rng.choice(list(GATES)), rng.random() < 0.5
    steps, batch, size = rng.randint(1, 4), rng.choice(LENGTHS[:7]), rng.choice((*LENGTHS, 67))
    lengths, width = np.array(rng.choices(range(steps + 1), k=batch), np.int32), GATES[cell] * size

    def function(x, w, bias, state):
        options = {"lengths": x.owner.constant(lengths), "reverse": reverse}
        return recur(cell, x, w / size, biases=[bias], initial=[state], **options)[0]

    shapes = [(steps, batch, width), (size, width), (width,), (batch, size)]
    return function, shapes, (cell, lengths.tolist(), reverse)


def attending(rng):
    batch, heads, (steps, sources, size) = *rng.choices((1, 3), k=2), rng.choices(LENGTHS, k=3)
    causal, shapes = rng.random() < 0.5, [(batch, n, heads * size) for n in (steps, *[sources] * 2)]
    return lambda *xs: multi_head(*xs, heads=heads, causal=causal), shapes, (heads, causal)


FAMILIES = (
    *(loop, reduction, copies, product, direct, depthwise, winograd),
    *(pooling, batch_norm, indexing, ordering, recurrent, attending, aligning),
    *(narrow, mixed, integers),
)


def _operand(rng, shape, dtype):
    """An array in any order of axes, and steps that view it in `shape`, first element to last."""
    steps = [rng.choice((-1, 2)) if rng.random() < 0.12 else 1 for _ in shape]
    stored = [n and (n - 1) * abs(step) + 1 for n, step in zip(shape, steps, strict=True)]
    axes = list(range(len(shape)))
    order = rng.choice([axes, [0, *axes[2:], *axes[1:2]], rng.sample(axes, len(axes))])
    numbers = np.random.default_rng(rng.randrange(99)).integers(-3, 4, stored)
    return lying_in(order, (numbers / 4).astype(dtype)), steps


def check(guards, family, seed):
    rng, cpu = random.Random(f"{family.__name__} {seed}"), device.get_default_device()
    function, shapes, settings = family(rng)
    dtype = rng.choice([np.float32] * 12 + [np.float64, np.float16, BFLOAT16])
    arrays, steps = zip(*(_operand(rng, shape, dtype) for shape in shapes), strict=True)
    device.set_num_threads(rng.choice((1, 1, 3)))

    def with_gradients(*stored):
        views = zip(stored, steps, strict=True)
        inputs = [Variable._wrap(x[tuple(slice(None, None, n) for n in by)]) for x, by in views]
        with mode.overriding(training=True):
            (y,) = record(node := Node(), function, *inputs)
        gradients = node.pull({0: y._value.map("tanh")}, [True] * len(inputs))
        return y._value, *(g for g in gradients if g is not None)

    first = None
    for at_end, use_graph in ((True, False), (True, True), (False, False), (False, True)):
        where = f"{'graph' if use_graph else 'eager'}, guards {'after' if at_end else 'before'}"
        print(family.__name__, seed, where, np.dtype(dtype), shapes, steps, *settings, flush=True)
        guards.start_afresh(at_end=at_end)
        results = [y.astype(np.float64) for y in compute(cpu, use_graph, with_gradients, *arrays)]
        for y, expected in zip(results, first := first or results, strict=True):
            tolerance = 1e-3 if np.dtype(dtype).itemsize > 2 else 0.1
            tolerance *= 1 + np.abs(expected).max(initial=0)
            np.testing.assert_allclose(y, expected, atol=tolerance, equal_nan=False)


def main(first, count):
    faulthandler.enable()
    guards, words.FEWEST_USES = GuardPages(), 0
    for seed in range(first, first + count):
        for family in FAMILIES:
            with mixing(family is mixed):
                check(guards, family, seed)
    print(f"{count * len(FAMILIES)} cases passed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
