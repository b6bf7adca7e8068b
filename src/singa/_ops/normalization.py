"""Softmax and standardisation: composed of primitives, with gradients that save passes."""

from dataclasses import dataclass

from singa._core.dtypes import FLOAT64
from singa._ops.base import Call, Composite, Gradients, Values, fused
from singa._ops.pointwise import where
from singa._ops.value import Value

Axes = tuple[int, ...]


def _log_softmax(x: Value, axes: Axes) -> Value:
    """Precise even where a probability rounds to 1: the largest term stays out of the sum."""
    shifted = x.widened() - x.max(axes).widened()
    is_top = shifted.equals(0)
    others = where(is_top, 0, shifted.map("exp")).sum(axes) + (is_top.sum(axes) - 1)
    return shifted - others.map("log1p")


@dataclass(frozen=True, slots=True)
class Softmax(Composite):
    """Over all of `axes` together."""

    axes: Axes

    def expand(self, x: Value) -> Values:
        powers = (x.widened() - x.max(self.axes).widened()).map("exp")
        return ((powers / powers.sum(self.axes)).cast(x.dtype),)

    @property
    def saves(self) -> tuple[bool, bool]:
        return False, True

    def gradient(self, call: Call, dy: Value) -> Gradients:
        (y,) = call.outputs
        return (y * (dy - (dy * y).sum(self.axes)),)


@dataclass(frozen=True, slots=True)
class LogSoftmax(Composite):
    axes: Axes

    def expand(self, x: Value) -> Values:
        return (_log_softmax(x, self.axes).cast(x.dtype),)

    @property
    def saves(self) -> tuple[bool, bool]:
        return False, True

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return (dy - call.outputs[0].map("exp") * dy.sum(self.axes),)


@dataclass(frozen=True, slots=True)
class SoftmaxCrossEntropy(Composite):
    """Logits and target weights, both (N, C), give each row's loss, (N, 1).

    A class of weight 0 adds nothing, even with a logit of -inf.
    """

    def expand(self, x: Value, targets: Value) -> Values:
        terms = where(targets, targets.widened() * _log_softmax(x, (1,)), 0)
        return ((0 - terms.sum((1,))).cast(x.dtype),)

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def gradient(self, call: Call, dy: Value) -> Gradients:
        x, targets = call.inputs
        return (
            fused(_cross_entropy_gradient)(x, targets, dy) if call.wanted[0] else None,
            -dy * LogSoftmax((1,))(x) if call.wanted[1] else None,
        )


def _cross_entropy_gradient(x: Value, targets: Value, dy: Value) -> Values:
    return ((Softmax((1,))(x) * targets.sum((1,)) - targets) * dy,)


@dataclass(frozen=True, slots=True)
class Moments(Composite):
    """The mean and the biased variance over `axes`."""

    axes: Axes

    def expand(self, x: Value) -> Values:
        return self._about(x, x.mean(self.axes))

    def in_one_pass(self, x: Value) -> Values:
        """For float32, where float64 is cheap: in that, any one element is near enough the mean."""
        first = x[tuple(slice(1 if axis in self.axes else None) for axis in range(x.ndim))]
        return tuple(y.cast(x.dtype) for y in self._about(x.cast(FLOAT64), first.cast(FLOAT64)))

    def _about(self, x: Value, guess: Value) -> Values:
        """Sums of the distances from a guess of the mean, so that a large mean cancels no digit."""
        distances = x - guess
        error = distances.mean(self.axes)
        return guess + error, ((distances * distances).mean(self.axes) - error * error).map("relu")


@dataclass(frozen=True, slots=True)
class Normalize(Composite):
    """Standardise `x` over `axes`, then apply `scale` and `shift`, which have the rank of `x`.

    Batch, layer and group norm differ only in axes. The other two outputs are the mean and the
    biased variance, in float32 or wider.
    """

    axes: Axes
    epsilon: float

    def expand(self, x: Value, scale: Value, shift: Value) -> Values:
        mean, variance = Moments(self.axes).outputs(x.widened())
        standard = (x.widened() - mean) * _inverse_deviation(variance, self.epsilon)
        y = standard * scale.widened() + shift.widened()
        return y.cast(x.dtype), mean, variance

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, True

    def gradient(
        self, call: Call, dy: Value | None, d_mean: Value | None, d_variance: Value | None
    ) -> Gradients:
        x, (_, mean, variance) = call.inputs[0], call.outputs
        op = fused(_normalize_gradient, self.axes, self.epsilon)
        dx, *others = op.outputs(*call.inputs, mean, variance, dy) if dy else (None,) * 3
        slopes = d_mean, d_variance and 2 * d_variance * (x.widened() - mean)
        for slope in filter(None, slopes):  # the statistics have gradients in a second derivative
            part = (slope * (mean.size / max(x.size, 1))).broadcast(x.shape).cast(x.dtype)
            dx = dx + part if dx else part
        return dx, *others


def _inverse_deviation(variance: Value, epsilon: float) -> Value:
    return 1 / (variance + epsilon).map("sqrt")


def _normalize_gradient(
    axes: Axes,
    epsilon: float,
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    dy: Value,
) -> Values:
    inverse = _inverse_deviation(variance, epsilon)
    standard, dy, gain = (x.widened() - mean) * inverse, dy.widened(), scale.widened()

    def summed_to(like: Value, terms: Value) -> Value:
        return terms.sum(a for a, n in enumerate(like.shape) if n == 1)

    d_scale, d_shift = summed_to(scale, standard * dy), summed_to(shift, dy)
    share = mean.size / max(x.size, 1)
    if scale.shape == shift.shape == mean.shape:  # as in batch norm: those two sums serve again
        dx = (dy - d_shift * share - standard * (d_scale * share)) * (gain * inverse)
    else:
        dy = dy * gain
        dx = (dy - dy.sum(axes) * share - standard * ((standard * dy).sum(axes) * share)) * inverse
    return dx.cast(x.dtype), d_scale.cast(scale.dtype), d_shift.cast(shift.dtype)


@dataclass(frozen=True, slots=True)
class RootMeanSquare(Composite):
    """`x` over the root of its mean square on `axes`, times `scale`, which has the rank of `x`."""

    axes: Axes
    epsilon: float

    def inverse(self, x: Value) -> Value:
        return _inverse_deviation((x * x).mean(self.axes), self.epsilon)

    def expand(self, x: Value, scale: Value) -> Values:
        wide = x.widened()
        return ((wide * self.inverse(wide) * scale.cast(wide.dtype)).cast(x.dtype),)

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return fused(_root_mean_square_gradient, self).outputs(*call.inputs, dy)


def _root_mean_square_gradient(op: RootMeanSquare, x: Value, scale: Value, dy: Value) -> Values:
    wide, dy = x.widened(), dy.widened()
    inverse, scaled = op.inverse(wide), dy * scale.cast(wide.dtype)
    dx = (scaled - wide * ((wide * scaled).mean(op.axes) * inverse * inverse)) * inverse
    d_scale = (dy * wide * inverse).sum(a for a, n in enumerate(scale.shape) if n == 1)
    return dx.cast(x.dtype), d_scale.cast(scale.dtype)
