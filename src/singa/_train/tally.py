"""Adding up losses and right answers over batches and ranks."""

from dataclasses import astuple, dataclass

from singa.dist._communicator import Communicator


@dataclass
class Tally:
    """Sums over the batches so far. Only samples that are right or wrong are `judged`."""

    samples: int = 0
    loss: float = 0.0
    judged: int = 0
    hits: int = 0

    def add(self, samples: int, loss: float, hits: int | None = None) -> None:
        """Count a batch and its mean loss."""
        self.samples += samples
        self.loss += loss * samples
        if hits is not None:
            self.judged += samples
            self.hits += hits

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
