"""How long a run trains, and the shape of its rate. No decision here looks at a clock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_BUDGET = 600.0  # seconds of two AVX2 cores, by the estimates below
_FLOPS = 150e9  # a second, counting convolutions by the direct method
_STEP, _SAMPLE, _PARAMETER = 1e-3, 1e-5, 2e-9  # seconds: Python; loading; an update
_MOST_EPOCHS = 1000
_UNWATCHED_EPOCHS, _UNWATCHED_STEPS = 5, 300  # the least, where nothing tells when to stop
_RISING_STEPS = 20  # or one epoch, if that is more


class Cycle(NamedTuple):
    """From step `first`, the rate rises to its peak, holds, and falls to 0, for so many steps."""

    first: int
    rising: int
    holding: int
    falling: int

    @classmethod
    def over(cls, first: int, count: int) -> "Cycle":
        """For a length that is known: up for a fifth of it, and down for the rest."""
        return cls(first, count // 5, 0, count - count // 5)


@dataclass(frozen=True)
class Stopping:
    """The rule of a run that ends by itself, and keeps its best weights.

    The rate holds until `patience` epochs have brought no validation loss that is lower by the
    share `gain`, and by `least`, since the loss of an easy task falls for ever. Then it falls to 0,
    over `falling` times the epochs so far. The best weights are the last ones whose loss is within
    the share `slack` of the lowest.
    """

    patience: int
    falling: float = 0.25
    gain: float = 0.002
    least: float = 1e-4
    slack: float = 0.0

    def end(self, losses: Sequence[float], most: int) -> int:
        """The last epoch, given the validation losses so far."""
        turn = self._plateau(losses)
        return most if turn is None else min(turn + math.ceil(turn * self.falling), most)

    def cycle(self, losses: Sequence[float], most: int, steps: int) -> Cycle:
        """For epochs of so many `steps`."""
        turn = min((self._plateau(losses) or most) * steps, int(most * steps / (1 + self.falling)))
        rising = min(max(steps, _RISING_STEPS), turn // 4)
        return Cycle(0, rising, turn - rising, most * steps - turn)

    def _plateau(self, losses: Sequence[float]) -> int | None:
        bar, improved = math.inf, 0
        for epoch, loss in enumerate(losses, 1):
            if loss < bar:
                bar, improved = loss - max(self.gain * loss, self.least), epoch
            elif epoch - improved >= self.patience:
                return epoch
        return None


def affordable_epochs(flops: float, parameters: int, steps: int, train: int, val: int) -> int:
    """About ten minutes' worth, for a model whose forward pass takes `flops` a sample."""
    seconds = (3 * train + val) * flops / _FLOPS + (train + val) * _SAMPLE
    seconds += steps * (_STEP + parameters * _PARAMETER)
    return min(max(int(_BUDGET / seconds), 1), _MOST_EPOCHS)


def unwatched_epochs(steps: int) -> int:
    """The length of a run without validation data."""
    return max(_UNWATCHED_EPOCHS, math.ceil(_UNWATCHED_STEPS / steps))
