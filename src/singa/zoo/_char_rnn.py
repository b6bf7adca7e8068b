"""A model of text that predicts each next character."""

import math

import numpy as np

from singa import autograd, layer, opt, tensor
from singa._ops.base import Values
from singa._tape import mode
from singa.model import Model
from singa.tensor import Tensor


class CharRNN(Model):
    """Two LSTMs of 128, from one-hot (N, steps, characters) to logits of the same shape."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.lstm = layer.CudnnRNN(128, num_layers=2, dropout=0.5)
        self.head = layer.Linear(num_classes)
        self.optimizer: opt.Optimizer = opt.RMSProp(1e-3, clip_norm=5)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(x))
        return logits

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        """The mean cross-entropy with `y`, the (N, steps) numbers of the next characters."""
        rows = autograd.flatten(logits, 2)
        return autograd.softmax_cross_entropy(rows, autograd.reshape(y, (-1,)))

    def train_one_batch(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.forward(x)
        loss = self.loss(logits, y)
        self.optimizer(loss)
        return logits, loss

    def sample(
        self, alphabet: str, start: str, length: int, *, temperature: float = 1.0, seed: int = 0
    ) -> str:
        """`length` characters that could follow `start`. `alphabet` has one for each class."""
        self._check_sampling(alphabet, start, length, temperature)
        generator, one_hot = np.random.default_rng(seed), np.eye(len(alphabet), dtype=np.float32)
        stack, weights = self.lstm._as_stack(), self.lstm.W
        states: Values = ()
        unread, written = start, []
        with mode.overriding(training=False), mode.untaped():
            for _ in range(length):
                x = one_hot[None, [alphabet.index(character) for character in unread]]
                inputs = tensor.from_numpy(x, weights.device, dtype=weights.dtype)._value
                outputs = stack.run("CharRNN", inputs, weights._value, states)
                logits, states = self.head(Tensor._wrap(outputs[0])), outputs[1:]
                scores = tensor.to_numpy(logits)[0, -1] / temperature
                # The largest score, with Gumbel noise added, is a draw from their softmax.
                unread = alphabet[np.argmax(scores + generator.gumbel(size=len(scores)))]
                written.append(unread)
        return "".join(written)

    def _check_sampling(self, alphabet: str, start: str, length: int, temperature: float) -> None:
        if not self.lstm._initialized:
            raise ValueError("CharRNN has no weights yet. Train it, or compile and load it, first.")
        if not len(alphabet) == len(set(alphabet)) == self.head.out_features:
            raise ValueError(
                f"The alphabet needs {self.head.out_features} characters, each once, but has "
                f"{len(alphabet)}, of which {len(set(alphabet))} differ."
            )
        if not start or not set(start) <= set(alphabet):
            raise ValueError(f"start needs one or more characters of the alphabet, not {start!r}.")
        if length < 0 or not 0 < temperature < math.inf:
            raise ValueError(
                f"length must be 0 or more and temperature above 0, not {length} and {temperature}."
            )
