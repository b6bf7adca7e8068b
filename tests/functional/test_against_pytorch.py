"""Every function of `singa.functional`, with its gradients, against PyTorch in float64."""

import re

import numpy as np
import pytest

from singa import device, functional
from support.devices import device_names, open_device
from support.functional import check, row


def each(template, names):
    return [row(template.replace("@", name)) for name in names.split()]


def below(high, *shape):
    return lambda rng: rng.integers(0, high, shape)


def labels(classes, *shape):
    """Some of them are -100, which is ignored."""
    return lambda rng: np.where(rng.random(shape) < 0.2, -100, rng.integers(0, classes, shape))


ELEMENTS = [
    *each("F.@(a)", "abs neg sign square exp expm1 erf sigmoid sin cos atan sinh cosh asinh"),
    *each("F.@(a * 3)", "floor ceil round trunc"),
    *each("F.@(unit)", "asin acos atanh tan logit"),
    *each("F.@(positive)", "sqrt rsqrt reciprocal log log2 log10 log1p acosh"),
    *each("F.@(odd)", "isnan isinf isfinite"),
    *each("F.@(a, row)", "add sub mul logaddexp"),
    *each("F.@(ties, F.flip(ties, (0,)))", "maximum minimum eq ne lt le gt ge"),
    *each("F.@(i, j)", "add mul div floor_divide pow lt"),
    *each("F.@(i, mask)", "logical_and logical_or logical_xor"),
    *each("F.@(a * 5, b), F.@(i, j), F.@(i, -j), F.@(i, -4), F.@(a, -0.75)", "fmod remainder"),
    *each("F.@(i, j), F.@(i, 3)", "bitwise_left_shift bitwise_right_shift"),
    *each("F.@(i, j), F.@(i, -3), F.@(a > 0, b > 0)", "bitwise_and bitwise_or bitwise_xor"),
    row("F.bitwise_not(i), F.bitwise_not(a > 0), i % 4, 7 % j, i & 5, 1 << j, i >> j, i ^ j"),
    row("F.atan2(a, row), F.atan2(i, j), F.remainder(25, j)"),
    row("F.floor_divide(ties.detach(), tenth.detach())", tenth=lambda _: [0.1, -0.1] * 3 + [0.3]),
    row("F.floor(F.log2(2.0 ** F.arange(60))), F.floor(F.log10(10.0 ** F.arange(10)))"),
    row("F.tanh(a)", "torch.tanh(a)"),
    row("F.logical_not(i)"),
    row("F.add(i, 2), F.add(i, 0.5), F.sub(a, b, alpha=0.3)"),
    row("F.div(a, positive), F.div(i, j, rounding_mode='trunc')"),
    row("F.pow(positive, a), F.pow(a, 3), F.pow(2, a)"),
    row("F.logit(unit, 0.2)"),
    row("F.clamp(ties, -1, 1), F.clamp(a, max=b), F.clamp(i, min=0)"),
    row("F.lerp(a, b, 0.3), F.lerp(a, b, unit)"),
    row("F.where(mask, a, row), F.where(mask, 1, i), F.where(mask, 0.5, 2)"),
    row("F.masked_fill(a, mask, -3.0)"),
    row("F.nan_to_num(odd, 1.0, 2.0, -3.0)"),
    row("F.cast(a * 3, 'int64'), F.cast(i, 'float32')", "(a * 3).long(), i.float()"),
]

ACTIVATIONS = [
    *each("F.@(a * 4)", "relu relu6 elu selu gelu silu softplus softsign logsigmoid mish"),
    *each("F.@(a * 4)", "leaky_relu hardtanh"),
    row("F.hardsigmoid(a * 4), F.hardswish(a * 4)", tolerance=1e-2),  # PyTorch's sixth is float32
    row(
        "F.celu(a, 0.5), F.elu(a, 2.0), F.leaky_relu(a, 0.3), F.softplus(a, 2.0, 1.0)",
        tolerance=1e-2,
    ),
    row("F.gelu(a * 4, approximate='tanh')"),
    row("F.prelu(a, five)"),
    row("F.glu(image, 1)"),
    *each("F.@(a * 9, 1)", "softmax log_softmax"),
    *each("F.@(image, 0.5, False), F.@(image, 1.0)", "dropout dropout2d"),
]

REDUCTIONS = [
    *each("F.@(a), F.@(a, (0, -1)), F.@(a, 1, keepdim=True)", "sum mean var std"),
    *each("F.@(ties, (0, 2)), F.@(ties, 1, True)", "amax amin logsumexp"),
    *each("F.@(ties), F.@(ties, -2, keepdim=True)", "argmax argmin"),
    *each("F.@(a, 1), F.@(a), F.@(a, b)", "max min"),
    *each("F.@(mask), F.@(ties, 0)", "any all count_nonzero"),
    row("F.prod(a, 2), F.prod(ties, 0), F.prod(j, 1)"),
    row("F.sum(i, 1), F.sum(mask), F.sum(a[:, :0], 1)"),
    row("F.var(a + 1000, 2, correction=0)", tolerance=2e-4),
    row("F.norm(a), F.norm(a, 1, 1), F.norm(a, 3, (0, 2), True), F.norm(a, float('inf'), 0)"),
]

WORDS = {"words": lambda rng: rng.permutation(2 * 5003).reshape(2, 5003) / 999 - 5}
ORDERING = [
    row("F.cumsum(a, 1), F.cumsum(a, -1), F.cumsum(i, 0), F.cumsum(mask, 1)", everywhere=True),
    row("F.cumprod(a, 0), F.cumprod(ties, 2), F.cumprod(j, 1)"),
    row("F.sort(a), F.sort(ties, axis=1, descending=True, stable=True), F.argsort(a, 0)"),
    row("F.topk(a, 2, 1), F.topk(words, 50), F.topk(words, 300, largest=False)", **WORDS),
]

SHAPES = [
    row("F.reshape(a, (-1, 5)), F.flatten(a, 1), F.unflatten(image, 1, (-1, 3))"),
    row("F.squeeze(column), F.squeeze(column, 0), F.unsqueeze(a, -2)"),
    row("F.permute(a, (2, 0, 1)), F.transpose(a, 0, -1), F.movedim(image, (0, 1), (3, 0))"),
    row("F.expand(column, 2, -1, 3)", "column.expand(2, -1, 3)"),
    row("F.meshgrid(row, five, indexing='xy')"),
    row("F.narrow(a, 2, -4, 3), F.select(a, 1, -1), F.flip(a, (0, 2))"),
    row("F.roll(a, 4), F.roll(a, (-1, 9), (0, 2))"),
    row("F.cat([a, b, a[:, :2]], 1), F.stack([a, b], -1)"),
    row("F.split(a, 3, 2), F.split(a, [1, 4], 1), F.chunk(a, 3, 1), F.unbind(a)"),
    row("F.tile(m, (2, 1, 3)), F.repeat_interleave(a, 2, 1), F.repeat_interleave(m, 2)"),
    row("F.pad(a, (1, -2, 0, 3), value=2.0)"),
    *each("F.pad(image, (2, 3, 1, 0), '@')", "reflect replicate circular"),
    row("F.tril(a), F.triu(a, 2), F.tril(m, -1)"),
    row("F.diagonal(a, 1, 2, 1), F.diagonal(m, -2), F.diag(m, 1), F.diag(five, -2)"),
    row("F.pixel_shuffle(image, 2), F.pixel_unshuffle(image[:, :, :4, :6], 2)"),
]

INDEXING = [
    row("F.gather(a, 1, j), F.gather(a, -1, j[:2, :3])", everywhere=True),
    row("F.take_along_axis(a, j[:1, :, :2], 2)", "torch.take_along_dim(a, j[:1, :, :2], 2)"),
    row("F.index_select(a, 1, places)"),
    row("F.embedding(j, w), F.embedding(j, w, 2)", everywhere=True),
    row("F.one_hot(j), F.one_hot(places, 9)"),
    row(
        "F.scatter(a, 2, once, b[:, :, :3]), F.scatter(a, 2, once, 2.0)",
        once=lambda _: [[[6, 0, 3]] * 5] * 3,
    ),
    row("F.scatter_add(a, 1, j, b), F.scatter_add(a, 2, j[:2, :4], b[:2, :4])", everywhere=True),
    *each("F.scatter_reduce(a, 1, j, b, '@')", "sum prod mean amax amin"),
    *each("F.scatter_reduce(a, 1, j, b, '@', include_self=False)", "sum prod mean amax amin"),
    row("F.index_add(m, 0, places, nine, alpha=0.5)", nine=(9, 7), everywhere=True),
    row("F.index_copy(m, 1, two, a[0:1, :, :2].reshape(5, 2))", two=lambda _: [6, 1]),
    row("F.nonzero(i), F.masked_select(a, mask)"),
    row("a[:, places], a[[2, 0], :, places[:2]], a[..., [0, -1]], m[places[:, None], [1, 2]]"),
    row("a[:, mask], m[mask], a[a > 0.5], m[None, :, None, 2:], a[:, None, places]"),
    row("a[(a > 0) & ~(b > 0) | (a < -1)]"),
    row("a.detach() * a, a.view(-1, 7).transpose(0, 1).sum(0), a.permute(2, 1, 0).softmax(0)"),
]

PRODUCTS = [
    row("F.matmul(a, w.transpose(0, 1)), F.matmul(five, a), F.bmm(a, F.transpose(b, 1, 2))"),
    row("F.dot(row, row), F.outer(row, five)"),
    row("F.linear(a, w), F.linear(a, w, eleven), F.linear(row, w, eleven)", eleven=(11,)),
    row("F.tensordot(a, m), F.tensordot(a, b, ([0, 2], [0, 2]))"),
    row("F.einsum('bij,kj,i->bk', a, w, five), F.einsum('...j,ij', a, w)"),
    row("F.einsum('ii->i', m[:, :5]), F.einsum('bij,bij->', a, b)"),
    row("F.cosine_similarity(a, b), F.cosine_similarity(a, m, -1)"),
]

VOLUME = {"volume": (2, 6, 5, 7, 9), "w3": (4, 3, 2, 3, 2), "w2": (12, 4, 3, 2), "w1": (5, 5, 4)}
VOLUME |= {"four": (4,), "twelve": (12,), "back": (6, 2, 2, 3, 2)}
WINDOWS = [
    row(text, **VOLUME, everywhere=text.startswith("F.max_pool3d"))
    for text in [
        "F.conv1d(a, w1, five, 2, 3), F.conv1d(m, w1, None, 1, 'same', 2)",
        "F.conv2d(image, w2, twelve, (2, 1), (0, 2), (1, 2), 3)",
        "F.conv3d(volume, w3, four, (1, 2, 3), (1, 0, 2), (2, 1, 1), 2)",
        "F.conv_transpose1d(a, w1, five, 2, 1, 2, dilation=3)",
        "F.conv_transpose2d(F.select(image, 0, 1), w2, twelve, (2, 3), (1, 0), (1, 2), 3)",
        "F.conv_transpose3d(volume, back, four, 2, (0, 1, 0), (1, 0, 0), 2)",
        "F.max_pool1d(ties, 3, 2, 1, return_indices=True)",
        "F.max_pool2d(image, 2, ceil_mode=True), F.max_pool2d(a, 2, 1, 1, (1, 2), False, True)",
        "F.max_pool3d(volume, (2, 3, 2), 2, 1, ceil_mode=True, return_indices=True)",
        "F.avg_pool1d(a, 4, 3, 2, True), F.avg_pool1d(m, 4, 3, 2, True, False)",
        "F.avg_pool2d(image, 3, 2, 1, divisor_override=5)",
        "F.avg_pool3d(volume, (2, 3, 4), padding=(0, 1, 1), ceil_mode=True)",
        "F.adaptive_avg_pool1d(a, 3), F.adaptive_avg_pool2d(image, (7, 2))",
        "F.adaptive_avg_pool3d(volume, (2, 7, 3)), F.adaptive_avg_pool3d(volume, 1)",
        "F.adaptive_max_pool1d(a, 3), F.adaptive_max_pool2d(image, (3, 2), True)",
        "F.adaptive_max_pool3d(volume, (2, 1, 3))",
    ]
]

GRIDS = {"plane": (2, 3, 11, 2), "space": (2, 3, 2, 5, 3), "theta": (2, 3, 4), **VOLUME}
SAMPLING = [
    row(text, **GRIDS)
    for text in [
        "F.interpolate(image, scale_factor=(2, 1.7)), F.interpolate(volume, (3, 14, 10))",
        "F.interpolate(a, 11, mode='nearest-exact'), F.interpolate(image, (3, 9), mode='area')",
        "F.interpolate(a, None, 1.6, 'linear'), F.interpolate(a, None, 1.6, 'linear', None, True)",
        "F.interpolate(image, (1, 12), mode='bilinear', align_corners=True)",
        "F.interpolate(volume, scale_factor=(2, 0.6, 1), mode='trilinear')",
        "F.interpolate(image, (8, 4), mode='bicubic')",
        "F.interpolate(image, (8, 3), mode='bicubic', antialias=True)",
        "F.grid_sample(image, plane, align_corners=False)",
        "F.grid_sample(image, plane, 'nearest', 'border', True)",
        "F.grid_sample(image, plane * 2, 'bicubic', 'reflection', False)",
        "F.grid_sample(volume, space * 2, 'bilinear', 'reflection', True)",
        "F.affine_grid(theta, (2, 1, 2, 3, 5), False)",
        "F.affine_grid(theta[:, :2, :3], (2, 1, 3, 5), True)",
    ]
]

NORMS = [
    row("F.batch_norm(a, None, None, five, five * 2, True)"),
    row("F.batch_norm(a, five.detach(), (five * five).detach() + 1, five)"),
    row("F.layer_norm(a, (7,)), F.layer_norm(a, (5, 7), m, m * m, 0.1)"),
    row("F.rms_norm(a, (7,), row, 1e-6), F.rms_norm(a, (5, 7))", everywhere=True),
    row("F.group_norm(image, 3, twelve, twelve * 2), F.group_norm(image, 1)", twelve=(12,)),
    row("F.instance_norm(image), F.instance_norm(a, weight=five, bias=five)"),
    row("F.normalize(a), F.normalize(a, 1, -1)"),
]

SDPA = "F.scaled_dot_product_attention"
HEADS = {"q": (2, 6, 37, 19), "k": (2, 2, 101, 19), "v": (2, 2, 101, 21), "extra": (6, 1, 101)}
SEEN = {"seen": lambda rng: (rng.random((2, 1, 37, 101)) < 0.7) * (np.arange(37) != 5)[:, None]}
PADDED = {"seen": lambda _: (np.arange(101) < [[60], [101]]).reshape(2, 1, 1, 101)}
LONG = {"q": (1, 2, 1101, 5), "k": (1, 1, 1101, 5), "v": (1, 1, 1101, 3)}
TURNED = "x1 * c - x2 * s, x1 * s + x2 * c"
ATTENTION = [
    row(f"{SDPA}(a, b, a), {SDPA}(m, w, w, scale=0.7)"),
    row(f"{SDPA}(q, k, v, is_causal=True, enable_gqa=True)", **HEADS),
    row(f"{SDPA}(q, k, v, extra, enable_gqa=True)", **HEADS, everywhere=True),
    row(f"{SDPA}(m, w, w, (w[:, :1] > 0).reshape(1, 11))"),
    row(f"{SDPA}(q, k, v, extra.detach(), enable_gqa=True)", **HEADS),
    row("F.attention(q, k, v, seen)", f"{SDPA}(q, k, v, seen, enable_gqa=True)", **HEADS, **SEEN),
    row("F.attention(q, k, v, seen)", f"{SDPA}(q, k, v, seen, enable_gqa=True)", **HEADS, **PADDED),
    row(
        "F.attention(q, k, v, causal=True), F.attention(k, q[:, :2], q[:, :2], causal=True)",
        f"{SDPA}(q, k, v, torch.ones(37, 101).tril(64) > 0, enable_gqa=True),"
        f"{SDPA}(k, q[:, :2], q[:, :2], torch.ones(101, 37).tril(-64) > 0)",
        **HEADS,
    ),
    row(
        "F.attention(q, k, v, causal=True)",
        f"{SDPA}(q, k, v, is_causal=True, enable_gqa=True)",
        **LONG,
        everywhere=True,
    ),
    row(
        "F.rotary_embedding(a, m[:, :3], m[:, 3:6])",
        f"(lambda x1, x2, c, s: torch.cat([{TURNED}, a[..., 6:]], -1))"
        "(a[..., :3], a[..., 3:6], m[:, :3], m[:, 3:6])",
    ),
    row(
        "F.rotary_embedding(a[..., :6], m[:, :3], m[:, 3:6], True)",
        f"(lambda x1, x2, c, s: torch.stack([{TURNED}], -1).flatten(-2))"
        "(a[..., 0:6:2], a[..., 1:6:2], m[:, :3], m[:, 3:6])",
    ),
]

CLASSES = {"t": labels(5, 3, 7), "weight": lambda rng: rng.uniform(0.5, 2, 5)}
VOCABULARY = {"x": (13, 9), "table": (2100, 9), "t": labels(2100, 13), "bias": (2100,)}
LOSSES = [
    *(
        row(f"F.{name}(a, t, weight.detach(), reduction='{reduction}'{more})", **CLASSES)
        for name, more in [("cross_entropy", ", label_smoothing=0.1"), ("nll_loss", "")]
        for reduction in ("mean", "none")
    ),
    row("F.cross_entropy(m, t, ignore_index=2, reduction='sum')", t=below(4, 5)),
    row("F.cross_entropy(a, unit, weight.detach(), label_smoothing=0.2)", **CLASSES),
    row(
        "F.linear_cross_entropy(x, table, t, linear_bias=bias)",
        "F.cross_entropy(F.linear(x, table, bias), t)",
        **VOCABULARY,
        everywhere=True,
    ),
    row(
        "F.linear_cross_entropy(x, table.detach(), t, reduction='none')",
        "F.cross_entropy(F.linear(x, table.detach()), t, reduction='none')",
        **VOCABULARY | {"x": (13, 300), "table": (2100, 300)},
    ),
    *each("F.@(a, b), F.@(a, b, reduction='none')", "mse_loss l1_loss huber_loss smooth_l1_loss"),
    row("F.huber_loss(a, b, 'sum', 0.4), F.smooth_l1_loss(a, b, beta=0.4)"),
    row("F.binary_cross_entropy(unit, F.sigmoid(a), row.detach())"),
    row("F.binary_cross_entropy_with_logits(a * 30, unit, pos_weight=(row * row).detach())"),
    row(
        "F.kl_div(a, unit, reduction='batchmean'), F.kl_div(a, b, reduction='sum', log_target=True)"
    ),
]


def spectral(ours, **operands):
    """PyTorch's operand `z` is complex, and so may its result be."""
    theirs = re.sub(r"\bz\b", "torch.view_as_complex(z)", ours).replace("F.", "torch.fft.")
    as_pairs = "torch.view_as_real(y.resolve_conj()) if y.is_complex() else y"
    return row(ours, f"[{as_pairs} for y in [{theirs}]]", **{"z": (3, 5, 7, 2)} | operands)


STFT = [
    "sound, 16, window=F.hann_window(16)",
    "sound[0:1], 15, 4, 7, row, False, 'reflect', True, False",
]
FOURIER = [
    spectral("F.fft(z), F.ifft(z, 9, 1), F.fft(z, 2, 0, 'forward'), F.ifft(z, norm='ortho')"),
    spectral("F.rfft(a), F.rfft(a, 6, 1), F.irfft(z), F.irfft(z, 7, -2), F.irfft(z, 11, 0)"),
    spectral("F.fft2(z), F.ifft2(z, (4, -1)), F.rfft2(a, norm='ortho'), F.irfft2(z, (5, 7))"),
    spectral("F.fftn(z), F.ifftn(z, (3, 4)), F.rfftn(a, None, (2, 0)), F.irfftn(z)"),
    spectral("F.fft(z)", z=(2, 2 * 3 * 5 * 7 * 67, 2)),
    spectral("F.ifft(z)", z=(3, 2 * 257, 2), everywhere=True),
    *(
        row(
            f"F.stft({arguments})",
            f"torch.view_as_real(torch.stft({arguments}, return_complex=True))",
            sound=(2, 101),
            tolerance=2e-2 if "hann" in arguments else 2e-5,  # the window is float32
        )
        for arguments in STFT
    ),
]

# Repeated labels, an empty target, an empty input, a tight fit, and a target that cannot fit
SPEECH = {
    "x": (23, 6, 5),
    "spelled": lambda _: [[1, 1, 2, 4, 4, 3, 1, 2, 2, 3]] * 3 + [[3, 3, 1] + [-1] * 7] * 3,
    "joined": lambda _: [1, 1, 2, 3, 3, 0, 2, 2, 2, 2],
    "heard": lambda _: [23, 17, 9, 0, 4, 3],
    "said": lambda _: [10, 5, 0, 0, 3, 3],
}
CTC = [
    row(
        "F.ctc_loss(x.log_softmax(2), spelled, heard, said, 0, 'none', True)",
        **SPEECH,
        everywhere=True,
    ),
    row("F.ctc_loss(x[:, :3].log_softmax(2), joined, [23, 9, 8], [6, 0, 4], 4)", **SPEECH),
    row("F.ctc_loss(m.log_softmax(1), places[:2] + 1, [5], [2], reduction='sum')"),
    row("F.ctc_loss(x.detach(), spelled, heard, said, reduction='none')", **SPEECH),
]

CREATION = [
    row("F.hann_window(6), F.hann_window(5, False), F.hann_window(1)"),
    row("F.zeros(2, 3), F.ones((4,)), F.full((2, 1), 7), F.full((2,), 0.5), F.eye(3, 5)"),
    row("F.zeros_like(i), F.ones_like(a), F.full_like(i, 3)"),
    row("F.arange(5), F.arange(2, -3, -0.75), F.linspace(-1, 2, 7)"),
    row("F.recompute(lambda x: F.gelu(x @ w.transpose(0, 1)), a)", "F.gelu(a @ w.T)"),
]

ROWS = [
    *(*ELEMENTS, *ACTIVATIONS, *REDUCTIONS, *SHAPES, *INDEXING, *PRODUCTS, *NORMS),
    *(*ATTENTION, *LOSSES, *CREATION, *ORDERING, *FOURIER, *CTC),
    *(*WINDOWS, *SAMPLING),
]
# These are tested by their statistics.
RANDOM = {"bernoulli", "rand", "rand_like", "randint", "randn", "randn_like", "multinomial"}


def rows(chosen):
    return pytest.mark.parametrize("row", chosen, ids=[row.ours[:60] for row in chosen])


def test_every_function_has_a_row():
    assert set(functional.__all__) - RANDOM == set().union(*(row.names for row in ROWS))


@rows(ROWS)
def test_eagerly_in_float64(row):
    check(row, device.get_default_device(), False, np.float64)


@rows(ROWS)
def test_compiled_in_float32(row, monkeypatch):
    def detour(node):
        raise AssertionError(f"{node.op.title} would run in NumPy.")

    monkeypatch.setattr("singa._backends.cpu.backend.HostStep", detour)
    check(row, device.get_default_device(), True, np.float32)


ELSEWHERE = [
    pytest.param(name, row, id=f"{name}-{row.ours[:60]}")
    for name in device_names()
    for row in ROWS
    if name == "cuda" or (name == "opencl" and row.everywhere)  # PoCL is slow to compile
]


@pytest.mark.parametrize(("name", "row"), ELSEWHERE)
def test_on_other_devices(name, row, use_graph):
    check(row, open_device(name), use_graph, np.float32)
