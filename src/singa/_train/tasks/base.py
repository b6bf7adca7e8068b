"""What every task supplies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from singa import tensor
from singa._core.dtypes import Array
from singa._runtime import Device
from singa._tape import mode
from singa._train.losses import Loss
from singa._train.run.scores import Row, Scores
from singa.tensor import Tensor


class Objective(ABC):
    """What training and scoring need of a task."""

    name: ClassVar[str]

    # Training

    def targets(self, labels: Array) -> Array:
        """What `loss` takes for these labels."""
        return labels

    @abstractmethod
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """A mean over the samples."""

    def balanced_loss(self, labels: Array, device: Device) -> Loss:
        """The loss with each class of `labels` weighing the same."""
        raise ValueError(f"--balance weighs classes, but the task is {self.name}. Leave it out.")

    def hits(self, out: Tensor, labels: Array) -> int | None:
        """How many samples of a training batch are right, if each is right or wrong."""
        return None

    # Scoring

    @abstractmethod
    def judge(self, out: Tensor, labels: Array) -> tuple[Array, ...] | None:
        """What `scores` needs of a batch: arrays with a row a sample, so that batches merge."""

    @abstractmethod
    def scores(self, *judged: Array) -> Scores: ...


class Task(Objective):
    """A model's `outputs` pass through `tail` to become *answers*, such as probabilities."""

    outputs: tuple[str, ...]  # what each of the head's outputs is called

    def judge(self, out: Tensor, labels: Array) -> tuple[Array, ...] | None:
        return labels, self.answers(out)

    @abstractmethod
    def tail(self, out: Tensor) -> Tensor:
        """The answers. An export ends with this too."""

    def answers(self, out: Tensor) -> Array:
        """On the host, since not every device has float64."""
        with mode.overriding(training=False), mode.untaped():
            return tensor.to_numpy(self.tail(tensor.from_numpy(tensor.to_numpy(out))))

    @abstractmethod
    def prediction(self, source: str, answer: Array, top: int) -> Any:
        """A named tuple for the user, whose first field is `source`."""

    @abstractmethod
    def headings(self, top: int) -> Sequence[str]:
        """Of `cells`."""

    @abstractmethod
    def cells(self, prediction: Any) -> Row:
        """A prediction as text, without its source."""

    @abstractmethod
    def as_json(self, prediction: Any) -> dict[str, Any]:
        """A prediction as the service gives it, without its source."""
