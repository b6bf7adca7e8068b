"""The task of `Model.fit`: any targets, which are scored as classes where they name one."""

from dataclasses import dataclass

import numpy as np

from singa._core.dtypes import Array
from singa._train.losses import usual_loss
from singa._train.run.scores import Scores
from singa._train.tasks.classify import Classify, ClassScores, judged
from singa.tensor import Tensor


@dataclass(frozen=True)
class Given(Classify):
    """`outputs` names as many of the classes as are known."""

    outputs: tuple[str, ...] = ()

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return usual_loss(out, y)

    def hits(self, out: Tensor, labels: Array) -> int | None:
        classes = _class_numbers(labels, out.shape)
        return None if classes is None else super().hits(out, classes)

    def judge(self, out: Tensor, labels: Array) -> tuple[Array, ...] | None:
        if (classes := _class_numbers(labels, out.shape)) is None:
            return None
        return np.full(len(classes), out.shape[1]), *judged(classes, self.answers(out))

    def scores(self, *judged: Array) -> Scores:
        widths, *columns = judged
        unnamed = map(str, range(len(self.outputs), widths.max()))
        return ClassScores([*self.outputs, *unnamed], *columns)


def _class_numbers(y: Array, output_shape: tuple[int, ...]) -> Array | None:
    """The one class that `y` gives each row of the output, as a number or one-hot, if it does."""
    if y.dtype.kind not in "biu" or len(output_shape) != 2 or output_shape[1] < 2:
        return None
    if y.shape == output_shape:
        return y.argmax(axis=1) if (np.count_nonzero(y, axis=1) == 1).all() else None
    fits = y.size == output_shape[0] and 0 <= y.min() <= y.max() < output_shape[1]
    return y.reshape(-1).astype(np.intp) if fits else None
