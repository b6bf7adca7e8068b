"""Running a file on another batch size than it declares, where its nodes keep the samples apart."""

from collections.abc import Mapping, Sequence, Set

import numpy as np

from singa._core.errors import ShapeError
from singa._ops import Value
from singa.sonnx._host import HOST, read
from singa.sonnx._operators import elementwise, windows
from singa.sonnx._steps import MEASURES, Input, Step

_RECURRENT = "GRU", "LSTM", "RNN"
_BY_SAMPLE = {"DepthToSpace", "SpaceToDepth"} | {
    f"{kind}Normalization" for kind in ("Batch", "Group", "Instance")
}
_ALONG_AXIS = {"Flatten", "Hardmax", "LogSoftmax", "Softmax", "Split"} | {
    f"{kind}Normalization" for kind in ("Layer", "Lp", "RMS")
}


class Samples:
    """Follows the axis that counts the samples, and refuses a node that may mix them."""

    def __init__(self, inputs: Sequence[Input], values: Mapping[str, Value]) -> None:
        lengths = {x.name: (x.shape[0], values[x.name].shape[0]) for x in inputs if x.shape}
        other = {name: pair for name, pair in lengths.items() if pair[0] not in (None, pair[1])}
        self._input = next(iter(other), "")
        self._declared, self._count = other.get(self._input, (0, 0))
        self._axes = {
            name: 0
            for name, (declared, count) in lengths.items()
            if other and count == self._count and declared in (None, self._declared)
        }
        self.are_followed = bool(other)
        self._sized: set[str] = set()  # what follows from shapes, and so fits any batch
        if strays := other.keys() - self._axes.keys():
            raise self._refusal(f"input {min(strays)!r} has yet another length")

    def adapted(self, step: Step, values: dict[str, Value]) -> Step:
        """`step`, or the same with the batch size replaced if it is a Reshape that names it."""
        node = step.node
        if node.op_type in MEASURES or not self._sized.isdisjoint(node.inputs):
            self._sized.update(node.outputs)
        if node.op_type in MEASURES or self._axes.keys().isdisjoint(node.inputs):
            return step
        axis = _Passage(step, values, self._axes, self._sized).axis_after(self._declared)
        if axis is None:
            raise self._refusal(f"node {node.name!r} ({node.op_type}) may mix the samples")
        self._axes |= dict.fromkeys(filter(None, node.outputs), axis)
        if node.op_type in _RECURRENT and axis and node.outputs[0]:
            self._axes[node.outputs[0]] += 1  # its steps come first, and then the directions
        self._sized.difference_update(node.outputs)
        if node.op_type != "Reshape" or (target := read(values[node.inputs[1]]))[0] <= 0:
            return step
        name = f"{node.name}:target"
        values[name] = HOST.constant(np.array([self._count, *target[1:]]))
        return step._replace(node=node._replace(inputs=(node.inputs[0], name)))

    def check(self, step: Step, results: Sequence[Value]) -> None:
        for name, y in zip(step.node.outputs, results, strict=False):
            if name in self._axes and y.shape[self._axes[name] :][:1] != (self._count,):
                raise self._refusal(f"node {step.node.name!r} has no row for each sample")

    def _refusal(self, cause: str) -> ShapeError:
        return ShapeError(
            f"The file fixes the first length of input {self._input!r} at {self._declared}, but "
            f"got {self._count}, and {cause}. Pass {self._declared} at a time, or export the "
            "model again with a free batch size."
        )


class _Passage:
    """The samples' way through one node, whose inputs `axes` has some of."""

    def __init__(
        self, step: Step, values: Mapping[str, Value], axes: Mapping[str, int], sized: Set[str]
    ) -> None:
        (_, self._kind, self._names, *_), entry, self._keywords = step
        self._family, self._values, self._sized = entry.family, values, sized
        self._ranks = {name: values[name].ndim for name in self._names if name}
        self._batched = {name: (axes[name], n) for name, n in self._ranks.items() if name in axes}
        self._axis, self._rank = next(iter(self._batched.values()))

    def axis_after(self, declared: int | None) -> int | None:
        """Where the results have the samples, or None if the node may mix them."""
        kind, names, keywords, axis = self._kind, self._names, self._keywords, self._axis
        if len(set(self._batched.values())) > 1:
            return None
        if self._family == elementwise.__name__ or (kind == "MatMul" and axis < self._rank - 2):
            return axis if all(map(self._broadcasts, self._ranks)) else None
        if kind == "Concat" or (kind == "GatherElements" and len(self._batched) == 2):
            return axis if self._spares([keywords["axis"]]) else None
        if kind == "Gather" and names[0] not in self._batched:
            return axis + int(keywords["axis"]) % self._ranks[names[0]]
        if not self._batched.keys().isdisjoint(names[1:]):
            return None
        if kind.startswith(("Reduce", "Arg")) or kind in ("Squeeze", "MeanVarianceNormalization"):
            axes = [keywords["axis"]] if "axis" in keywords else self._setting(1, "axes")
            return self._replacing(axes, keywords.get("keepdims", kind != "Squeeze"))
        match kind:
            case "Gather":
                return self._replacing([keywords["axis"]], self._ranks[names[1]])
            case "Transpose":
                return list(keywords.get("perm") or range(self._rank)[::-1]).index(axis)
            case "Unsqueeze":
                added = self._setting(1, "axes")
                rank = self._rank + len(added)
                return [i for i in range(rank) if {i, i - rank}.isdisjoint(added)][axis]
        return axis if self._leaves_in_place(declared) else None

    def _leaves_in_place(self, declared: int | None) -> bool:
        kind, names, keywords = self._kind, self._names, self._keywords
        axis, rank = self._axis, self._rank
        match kind:
            case "MatMul":
                return axis == rank - 2 and self._ranks[names[1]] <= 2
            case "Gemm":
                addends = filter(None, names[2:])
                return not (axis or keywords["transA"]) and all(map(self._broadcasts, addends))
            case "Reshape" if axis:
                return self._setting(1, "shape")[: axis + 1] == [0] * (axis + 1)
            case "Reshape":
                count = self._values[names[0]].shape[0] if names[1] in self._sized else declared
                return self._setting(1, "shape")[:1] in ([0], [-1], [count], [declared])
            case "Slice":
                return self._spares(self._setting(3, "axes"))
            case "CumSum" | "CumProd":
                return self._spares(self._setting(1, "axis"))
            case "Trilu":
                return axis < rank - 2
            case "Pad":
                return not any(names[3:]) and not any(self._setting(1, "pads")[axis::rank])
            case "Expand" | "Tile":
                lengths = self._setting(1, "shape")
                return len(lengths) <= rank and (names[1] in self._sized or self._is_one(lengths))
            case "Resize" | "Upsample":  # with scales, only a factor of 1 passes `check`
                return not any(names[3:]) or names[3] in self._sized
        if kind in _RECURRENT:
            return axis == (0 if keywords.get("layout") else 1)
        if kind in _ALONG_AXIS:
            return axis == 0 and self._spares([keywords["axis"]])
        return axis == 0 and (kind in _BY_SAMPLE or self._family == windows.__name__)

    def _setting(self, position: int, key: str) -> list[int]:
        """An input, or the attribute that it was in earlier opsets."""
        if any(self._names[position : position + 1]):
            return list(read(self._values[self._names[position]]).ravel())
        return list(self._keywords.get(key) or [])

    def _spares(self, axes: Sequence[int]) -> bool:
        return len(axes) > 0 and {self._axis, self._axis - self._rank}.isdisjoint(axes)

    def _replacing(self, axes: Sequence[int], count: int) -> int | None:
        """Where the samples are once each of `axes` has become `count` axes."""
        before = sum(int(i) % self._rank < self._axis for i in axes)
        return self._axis + before * (count - 1) if self._spares(axes) else None

    def _broadcasts(self, name: str) -> bool:
        if name in self._batched:
            return self._rank == max(self._ranks.values())
        return name in self._sized or self._is_one(self._values[name].shape)

    def _is_one(self, lengths: Sequence[int]) -> bool:
        """Whether `lengths`, aligned at the last axis, has nothing or 1 where the samples are."""
        place = self._axis - self._rank
        return len(lengths) < -place or lengths[place] == 1
