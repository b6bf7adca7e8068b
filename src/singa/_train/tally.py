"""Adding up losses and right answers over batches and ranks."""

from dataclasses import astuple, dataclass

import numpy as np

from singa._core.dtypes import Array
from singa.dist._communicator import Communicator


@dataclass
class Tally:
    """Sums over the batches so far. Only classified samples are `judged`."""

    samples: int = 0
    loss: float = 0.0
    judged: int = 0
    hits: int = 0

    def add(self, loss: float, out: Array | None, y: Array) -> tuple[Array, Array] | None:
        """Count a batch. Returns the true and the predicted classes, if it is about classes."""
        self.samples += len(y)
        self.loss += loss * len(y)
        if out is None or (labels := _class_numbers(y, out.shape)) is None:
            return None
        guesses = out.argmax(axis=1)
        self.judged += len(labels)
        self.hits += int(np.count_nonzero(labels == guesses))
        return labels, guesses

    def include(self, part: "Tally", ranks: Communicator) -> None:
        """Count the `part` of every rank."""
        samples, loss, judged, hits = ranks.sum(*astuple(part))
        self.samples += int(samples)
        self.loss += loss
        self.judged += int(judged)
        self.hits += int(hits)

    def means(self) -> dict[str, float]:
        accuracy = {"accuracy": self.hits / self.judged} if self.judged == self.samples else {}
        return {"loss": self.loss / self.samples, **accuracy}


def _class_numbers(y: Array, output_shape: tuple[int, ...]) -> Array | None:
    """The one class that `y` gives each row of the output, as a number or one-hot, if it does."""
    if y.dtype.kind not in "biu" or len(output_shape) != 2 or output_shape[1] < 2:
        return None
    if y.shape == output_shape:
        return y.argmax(axis=1) if (np.count_nonzero(y, axis=1) == 1).all() else None
    fits = y.size == output_shape[0] and 0 <= y.min() <= y.max() < output_shape[1]
    return y.reshape(-1).astype(np.intp) if fits else None
