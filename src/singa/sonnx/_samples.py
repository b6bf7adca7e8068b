"""Running a file on another batch size than it declares, where its nodes keep the samples apart."""

from collections.abc import Mapping, Sequence

import numpy as np

from singa._core.errors import ShapeError
from singa._ops import Value
from singa.sonnx._host import HOST, read
from singa.sonnx._operators import elementwise, windows
from singa.sonnx._reading import MEASURES, Input, Step

_BY_SAMPLE = {"DepthToSpace", "SpaceToDepth"} | {
    f"{kind}Normalization" for kind in ("Batch", "Group", "Instance")
}
_ALONG_AXIS = {"ArgMax", "ArgMin", "Flatten", "Hardmax", "LogSoftmax", "Softmax", "Split"} | {
    f"{kind}Normalization" for kind in ("Layer", "Lp", "RMS")
}


class Samples:
    """Follows the values that have a row for each sample, and refuses a node that may mix them."""

    def __init__(self, inputs: Sequence[Input], values: Mapping[str, Value]) -> None:
        lengths = {x.name: (x.shape[0], values[x.name].shape[0]) for x in inputs if x.shape}
        other = {name: pair for name, pair in lengths.items() if pair[0] not in (None, pair[1])}
        self._input = next(iter(other), "")
        self._declared, self._count = other.get(self._input, (0, 0))
        self._rows = {
            name
            for name, (declared, count) in lengths.items()
            if other and count == self._count and declared in (None, self._declared)
        }
        self._sized: set[str] = set()  # what follows from shapes, and so fits any batch
        if strays := other.keys() - self._rows:
            raise self._refusal(f"input {min(strays)!r} has yet another length")

    def adapted(self, step: Step, values: dict[str, Value]) -> Step:
        """`step`, or the same with the batch size replaced if it is a Reshape that names it."""
        node = step.node
        if node.op_type in MEASURES or not self._sized.isdisjoint(node.inputs):
            self._sized.update(node.outputs)
        if node.op_type in MEASURES or self._rows.isdisjoint(node.inputs):
            return step
        if not self._keeps_apart(step, values):
            raise self._refusal(f"node {node.name!r} ({node.op_type}) may mix the samples")
        self._rows.update(filter(None, node.outputs))
        self._sized.difference_update(node.outputs)
        if node.op_type != "Reshape" or (target := read(values[node.inputs[1]]))[0] <= 0:
            return step
        name = f"{node.name}:target"
        values[name] = HOST.constant(np.array([self._count, *target[1:]]))
        return step._replace(node=node._replace(inputs=(node.inputs[0], name)))

    def check(self, step: Step, results: Sequence[Value]) -> None:
        for name, y in zip(step.node.outputs, results, strict=False):
            if name in self._rows and y.shape[:1] != (self._count,):
                raise self._refusal(f"node {step.node.name!r} has no row for each sample")

    def _keeps_apart(self, step: Step, values: Mapping[str, Value]) -> bool:
        (_, kind, names, *_), entry, keywords = step
        ranks = {name: values[name].ndim for name in names if name}
        x, rank = names[0], max(ranks.values())

        def setting(position: int, key: str) -> list[int]:
            given = names[position : position + 1]
            return list(read(values[given[0]]).ravel() if any(given) else keywords.get(key) or [])

        def spares_first(axes: Sequence[int], rank: int = ranks[x]) -> bool:
            return len(axes) > 0 and not {0, -rank} & set(axes)

        def broadcasts(name: str) -> bool:
            if name in self._rows:
                return ranks[name] == rank
            return ranks[name] < rank or values[name].shape[0] == 1 or name in self._sized

        if entry.family == elementwise.__name__ or (kind == "MatMul" and min(ranks.values()) > 2):
            return all(map(broadcasts, ranks))
        if kind == "Concat":
            return spares_first([keywords["axis"]])
        if kind == "Gather" and x not in self._rows:
            return keywords["axis"] in (0, -ranks[x])
        if x not in self._rows or not self._rows.isdisjoint(names[1:]):
            return False
        if kind.startswith("Reduce") or kind in ("Squeeze", "MeanVarianceNormalization"):
            return spares_first(setting(1, "axes"))
        match kind:
            case "MatMul":
                return ranks[x] == rank > 1
            case "Gemm":
                return not keywords["transA"] and all(map(broadcasts, filter(None, names[2:])))
            case "Reshape":
                fitting = self._count if names[1] in self._sized else self._declared
                return setting(1, "shape")[:1] in ([0], [-1], [fitting], [self._declared])
            case "Transpose":
                return list(keywords.get("perm") or [])[:1] == [0]
            case "Unsqueeze":
                return spares_first(axes := setting(1, "axes"), ranks[x] + len(axes))
            case "Slice":
                return spares_first(setting(3, "axes"))
            case "Gather":
                return spares_first([keywords["axis"]])
            case "Pad":
                pads = setting(1, "pads")
                return not any(names[3:]) and not any(pads[:: ranks[x]])
            case "Resize" | "Upsample":  # with scales, only a factor of 1 passes `check`
                return not any(names[3:]) or names[3] in self._sized
        if kind in _ALONG_AXIS:
            return spares_first([keywords["axis"]])
        return kind in _BY_SAMPLE or entry.family == windows.__name__

    def _refusal(self, cause: str) -> ShapeError:
        return ShapeError(
            f"The file fixes the first length of input {self._input!r} at {self._declared}, but "
            f"got {self._count}, and {cause}. Pass {self._declared} at a time, or export the "
            "model again with a free batch size."
        )
