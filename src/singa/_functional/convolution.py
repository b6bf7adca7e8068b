"""Convolution and its adjoint, along one axis or two."""

from singa._functional.windows import as_image, with_rank
from singa._ops import Conv, ConvInputGrad, Value, Window
from singa._ops.windows import Pair


def convolve(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    window: Window,
    groups: int = 1,
    relu: bool = False,
) -> Value:
    """(N, C, H, W) by (K, C / groups, kh, kw), or both with no height. `b` is (K,)."""
    y = _with_bias(Conv(window, groups)(as_image(x), as_image(w)), b)
    return with_rank(y.map("relu") if relu else y, x.ndim)


def convolve_transposed(
    x: Value, w: Value, b: Value | None = None, *, window: Window, image: Pair, groups: int = 1
) -> Value:
    """The adjoint of `convolve` on images of size `image`: `w` is (C, K / groups, kh, kw)."""
    y = ConvInputGrad(window, groups, image)(as_image(x), as_image(w))
    return with_rank(_with_bias(y, b), x.ndim)


def _with_bias(y: Value, b: Value | None) -> Value:
    return y if b is None else y + b.reshape((1, b.size, 1, 1))
