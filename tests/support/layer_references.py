"""The layers' mathematics in float64 NumPy, written from the definitions."""

import math

import numpy as np


def windows(x, size, stride, pads, dilation=(1, 1), fill=0.0):
    """For each output position (i, j), the (N, C, kh, kw) patch under the window."""
    x = np.pad(x, ((0, 0), (0, 0), pads[:2], pads[2:]), constant_values=fill)
    rows, columns = (
        [slice(start, start + (k - 1) * d + 1, d) for start in range(0, n - (k - 1) * d, s)]
        for n, k, s, d in zip(x.shape[2:], size, stride, dilation, strict=True)
    )
    return np.array([[x[:, :, r, c] for c in columns] for r in rows])


def conv(x, W, b=None, stride=(1, 1), pads=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    patches = np.split(windows(x, W.shape[2:], stride, pads, dilation), groups, 3)
    parts = [
        np.tensordot(p, w, ((3, 4, 5), (1, 2, 3)))
        for p, w in zip(patches, np.split(W, groups), strict=True)
    ]
    y = np.concatenate(parts, 3).transpose(2, 3, 0, 1)
    return y if b is None else y + b[:, None, None]


def conv_transpose(x, W, b, stride, pads, extra=(0, 0), dilation=(1, 1), groups=1):
    """Each input pixel stamps the kernel onto a canvas, which is then cropped."""
    (n, _, h, w), (kh, kw) = x.shape, W.shape[2:]
    reach = (h - 1) * stride[0] + 1, (w - 1) * stride[1] + 1
    size = [
        r + (k - 1) * d + e for r, k, d, e in zip(reach, (kh, kw), dilation, extra, strict=True)
    ]
    canvas = np.zeros((n, W.shape[1] * groups, *size))
    for i, j in np.ndindex(kh, kw):
        pairs = zip(np.split(x, groups, 1), np.split(W[:, :, i, j], groups), strict=True)
        stamp = np.concatenate([np.einsum("nchw,ck->nkhw", *pair) for pair in pairs], 1)
        corner = canvas[:, :, i * dilation[0] :, j * dilation[1] :]
        corner[:, :, : reach[0] : stride[0], : reach[1] : stride[1]] += stamp
    y = canvas[:, :, pads[0] : size[0] - pads[1], pads[2] : size[1] - pads[3]]
    return y + b[:, None, None]


def pool(x, reduce, size, stride, pads=(0, 0, 0, 0)):
    """`reduce` is `np.nanmax` or `np.nanmean`."""
    return reduce(windows(x, size, stride, pads, fill=np.nan), (4, 5)).transpose(2, 3, 0, 1)


def adaptive_pool(x, reduce, size):
    rows, columns = (
        [slice(math.floor(i * n / m), math.ceil((i + 1) * n / m)) for i in range(m)]
        for n, m in zip(x.shape[2:], size, strict=True)
    )
    y = np.array([[reduce(x[:, :, r, c], (2, 3)) for c in columns] for r in rows])
    return y.transpose(2, 3, 0, 1)


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def per_channel(x, scale, bias):
    return (x.swapaxes(1, -1) * scale + bias).swapaxes(1, -1)


def batch_norm(x, scale, bias):
    return per_channel(standardized(x, (0, *range(2, x.ndim))), scale, bias)


def layer_norm(x, scale, bias, epsilon=1e-5):
    return standardized(x, tuple(range(-scale.ndim, 0)), epsilon) * scale + bias


def group_norm(x, scale, bias, groups):
    y = standardized(x.reshape(len(x), groups, -1), 2).reshape(x.shape)
    return per_channel(y, scale, bias)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def within(parameters, path):
    """The parameters of the sublayer at `path`, by their names there."""
    return {k[len(path) + 1 :]: v for k, v in parameters.items() if k.startswith(f"{path}.")}


def linear(x, W, b=0):
    return x @ W + b


def attention(query, key, value, parameters, heads, visible=True):
    """`visible` broadcasts to (heads, N, T, S)."""
    inputs = {"query": query, "key": key, "value": value}
    q, k, v = (
        np.stack(np.split(linear(x, **within(parameters, name)), heads, 2))
        for name, x in inputs.items()
    )
    powers = np.exp(q @ k.mT / math.sqrt(q.shape[3])) * visible
    weights = powers / np.maximum(powers.sum(3, keepdims=True), 1e-300)
    return linear(np.concatenate(weights @ v, 2), **within(parameters, "output"))


def transformer_block(x, parameters, heads, visible=True):
    normed = layer_norm(x, **within(parameters, "attention_norm"))
    x = x + attention(normed, normed, normed, within(parameters, "attention"), heads, visible)
    normed = layer_norm(x, **within(parameters, "hidden_norm"))
    hidden = gelu(linear(normed, **within(parameters, "hidden")))
    return x + linear(hidden, **within(parameters, "output"))
