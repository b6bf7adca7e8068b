"""Runs of nodes that one operator does faster: attention, and layers on dequantized bytes.

Only the last node of a run is replaced. The others are left out unless something else reads them.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import permutations
from math import inf
from typing import Any

from singa._core.dtypes import FLOAT32, Array, DType
from singa._functional.attention import attend
from singa._ops import Value, matmul
from singa.sonnx._operators import OPERATORS, Entry
from singa.sonnx._operators.bytewise import BYTES
from singa.sonnx._operators.quantized import integer_convolution, integer_product, spread
from singa.sonnx._operators.table import Scale, Zero
from singa.sonnx._steps import Step

_LAYERS = "Conv", "Gemm", "MatMul"


class Shortener:
    """`arrays` are the file's constants and weights, of which the `learned` may change."""

    def __init__(
        self,
        steps: Sequence[Step],
        arrays: Mapping[str, Array],
        dtypes: Mapping[str, DType],
        learned: Container[str],
    ) -> None:
        self._makers = {name: step for step in steps for name in step.node.outputs if name}
        self._arrays, self._dtypes, self._learned = arrays, dtypes, learned

    def shortened(self, step: Step) -> Step:
        """`step`, or one that gives the same from earlier values."""
        node = step.node
        if node.op_type not in _LAYERS or self._dtypes.get(node.outputs[0]) != FLOAT32:
            return step
        return self._on_bytes(step) or self._attending(step) or step

    def _made_by(self, name: str, *kinds: str) -> Step | None:
        step = self._makers.get(name)
        return step if step and step.node.op_type in kinds else None

    def _dequantized(self, name: str, axis: int | None) -> tuple[str, ...] | None:
        """The bytes, scale and zero point behind `name`, if these vary along `axis` at most."""
        if not (step := self._made_by(name, "DequantizeLinear")):
            return None
        levels, scale, zero = (*step.node.inputs, "")[:3]
        if self._dtypes.get(levels) not in BYTES or scale not in self._arrays:
            return None
        if self._arrays[scale].size == 1:
            return levels, scale, zero
        if axis is None or levels not in self._arrays or step.keywords.get("block_size"):
            return None
        fits = step.keywords.get("axis", 1) in (axis, axis - self._arrays[levels].ndim)
        return (levels, scale, zero) if fits else None

    def _on_bytes(self, step: Step) -> Step | None:
        (x, w, *bias), keywords = step.node.inputs, step.keywords
        maker = self._made_by(w, "DequantizeLinear")
        weights = self._arrays.get(maker.node.inputs[0]) if maker else None
        if weights is None:
            return None
        function: Callable[..., Value]
        if step.node.op_type == "Conv":
            if keywords["group"] > 1 and weights.shape[1] % 4:  # float32 has the better kernels
                return None
            function, axis = _convolution, 0
        else:
            is_scaled = keywords.get("alpha", 1) != 1 or keywords.get("beta", 1) != 1
            if weights.ndim != 2 or is_scaled or keywords.get("transA"):
                return None
            function, axis = _product, 0 if keywords.get("transB") else 1
            keywords = {"transposed": not axis}
        left, right = self._dequantized(x, None), self._dequantized(w, axis)
        if left is None or right is None:
            return None
        inputs = left[0], right[0], *left[1:], *right[1:], *bias
        return _replaced(step, function, inputs, keywords)

    def _attending(self, step: Step) -> Step | None:
        """`Softmax(q @ k * scale + bias) @ v`, where the scale and the bias may be missing."""
        softmax = self._made_by(step.node.inputs[0], "Softmax")
        if step.node.op_type != "MatMul" or not softmax:
            return None
        (scores,) = softmax.node.inputs
        added = self._made_by(scores, "Add")
        for term, bias in permutations(added.node.inputs) if added else [(scores, "")]:
            term, scale = self._unscaled(term)
            if product := self._made_by(term, "MatMul"):
                inputs = *product.node.inputs, step.node.inputs[1], bias
                return _replaced(step, _attention, inputs, softmax.keywords | {"scale": scale})
        return None

    def _unscaled(self, name: str) -> tuple[str, float]:
        """What `name` is a fixed, positive multiple of, and the factor."""
        if step := self._made_by(name, "Mul", "Div"):
            divides = step.node.op_type == "Div"
            for x, factor in [step.node.inputs] if divides else permutations(step.node.inputs):
                array = self._arrays.get(factor)
                if (
                    array is not None
                    and not array.ndim
                    and factor not in self._learned
                    and 0 < array < inf
                ):
                    return x, 1 / float(array) if divides else float(array)
        return name, 1.0


def _replaced(
    step: Step, function: Callable[..., Value], inputs: tuple[str, ...], keywords: dict[str, Any]
) -> Step:
    return Step(step.node._replace(inputs=inputs), Entry(function, __name__, ()), keywords)


def _product(
    x: Value,
    w: Value,
    x_scale: Scale = 1,
    x_zero: Zero = 0,
    w_scale: Scale = 1,
    w_zero: Zero = 0,
    bias: Value | None = None,
    *,
    transposed: bool,
) -> Value:
    total = integer_product(x, w.mT if transposed else w, x_zero, w_zero)
    y = _scaled(total, x_scale, w_scale, -1)
    return y + bias.broadcast(y.shape) if bias else y


def _convolution(
    x: Value,
    w: Value,
    x_scale: Scale = 1,
    x_zero: Zero = 0,
    w_scale: Scale = 1,
    w_zero: Zero = 0,
    bias: Value | None = None,
    **window: Any,
) -> Value:
    y = _scaled(integer_convolution(x, w, x_zero, w_zero, **window), x_scale, w_scale, 1)
    return y + spread(bias, y, 1) if bias else y


def _scaled(total: Value, x_scale: Scale, w_scale: Scale, axis: int) -> Value:
    return total.cast(FLOAT32) * (spread(x_scale, total, axis) * spread(w_scale, total, axis))


def _attention(
    q: Value, k: Value, v: Value, bias: Value | None = None, *, scale: float, axis: int, opset: int
) -> Value:
    """Ranks are known only now, so other shapes than attention's go the long way."""
    scores, terms = (*q.shape[:-1], k.shape[-1]), bias.shape if bias else ()
    fits = q.ndim == k.ndim == v.ndim > 1 and q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    fits = fits and q.size * k.size * v.size > 0 and len(terms) <= q.ndim
    fits = fits and all(n in (1, m) for n, m in zip(terms[::-1], scores[::-1], strict=False))
    if fits and axis in (-1, q.ndim - 1):
        return attend("it", q, k.mT, v, [], bias, False, scale, 0)
    raw = matmul(q, k) * scale
    softmax = OPERATORS["Softmax"].function
    return matmul(softmax(raw + bias if bias else raw, axis=axis, opset=opset), v)
