"""Recurrent networks from their equations, one sequence at a time, and a check of gradients."""

import numpy as np

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(cell, from_x, from_h, h, c):
    total = from_x + from_h
    if cell == "lstm":
        i, f, g, o = np.split(total, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c
    if cell == "gru":
        r, z, _ = np.split(sigmoid(total), 3)
        n = np.tanh(np.split(from_x, 3)[2] + r * np.split(from_h, 3)[2])
        return n + z * (h - n), c
    return np.tanh(total) if cell == "tanh" else total * (total.real > 0), c


def sweep(cell, from_x, wh, bh, h0, c0, lengths, reverse=False):
    """(y, h, c), complex, for time-major input products and recurrent weights (H, gates * H)."""
    y = np.zeros((*from_x.shape[:2], len(wh)), complex)
    h, c = (np.array(np.broadcast_to(state, y.shape[1:]), complex) for state in (h0, c0))
    for n, length in enumerate(lengths):
        for t in sorted(range(length), reverse=reverse):
            h[n], c[n] = step(cell, from_x[t, n], h[n] @ wh + bh, h[n], c[n])
            y[t, n] = h[n]
    return y, h, c


def network(cell, x, w, hx, cx, lengths, *, directions, bias=True, skip=False):
    """(y, hy, cy) for time-major `x` and cuDNN's flat weights, which it must use up."""
    count, _, size = hx.shape
    width, used = GATES[cell] * size, 0

    def take(*shape):
        nonlocal used
        used += np.prod(shape)
        return w[used - np.prod(shape) : used].reshape(shape)

    matrices = []
    for index in range(count):
        if index >= directions:
            wx = take(width, directions * size)
        else:
            wx = np.vstack([np.eye(size)] * GATES[cell]) if skip else take(width, x.shape[2])
        matrices.append((wx, take(width, size)))
    biases = take(count, 2, width) if bias else np.zeros((count, 2, width))
    assert used == len(w)
    results = []
    for index, ((wx, wh), (bx, bh)) in enumerate(zip(matrices, biases, strict=True)):
        backwards = index % directions == 1
        results.append(
            sweep(cell, x @ wx.T + bx, wh.T, bh, hx[index], cx[index], lengths, backwards)
        )
        if len(results) % directions == 0:
            x = np.concatenate([y for y, _, _ in results[-directions:]], 2)
    return x, np.stack([h for _, h, _ in results]), np.stack([c for _, _, c in results])


def check(reference, arrays, dy, y, gradients, tolerance):
    """Compare `y` and each gradient with those of `reference(*arrays)`, in float64.

    A tiny imaginary step gives the exact slope along a direction. Any wrong element of a gradient
    changes its slope along random ones.
    """
    arrays, random = [x.astype(np.float64) for x in arrays], np.random.default_rng(7)
    expected = reference(*arrays).real
    assert y.shape == expected.shape
    np.testing.assert_allclose(y.astype(np.float64), expected, tolerance, tolerance)
    for index, (x, gradient) in enumerate(zip(arrays, gradients, strict=True)):
        assert gradient.shape == x.shape
        gradient = gradient.astype(np.float64)
        for direction in random.standard_normal((2, *x.shape)):
            moved = reference(*arrays[:index], x + 1e-30j * direction, *arrays[index + 1 :])
            slope = np.sum(moved.imag * 1e30 * dy.astype(np.float64))
            error = abs(np.sum(gradient * direction) - slope)
            assert error <= 4 * tolerance * np.linalg.norm(gradient), f"input {index}"
