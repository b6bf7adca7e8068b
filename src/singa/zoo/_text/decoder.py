"""A model that predicts each token's successor: its logits, its loss, and the text it writes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, ClassVar, TypeAlias

import numpy as np

from singa import functional as F
from singa import tensor
from singa._core.dtypes import Array
from singa._core.errors import ShapeError
from singa._core.layout import ceil_div, round_up
from singa._tape.replay import Replayer
from singa._train.batches import as_dataset
from singa.layer import Linear
from singa.layer._lora import AdaptedLinear
from singa.tensor import Tensor
from singa.zoo._text.architecture import Architecture
from singa.zoo._text.block import Fill
from singa.zoo._text.chat import Messages
from singa.zoo._text.reading import Reading
from singa.zoo._text.reply import Reply
from singa.zoo._text.repository import CONFIG, Repository
from singa.zoo._text.sampling import Sampler, checked
from singa.zoo._text.tokenizer import IGNORED
from singa.zoo._text.transformer import Transformer

Prompt: TypeAlias = str | Messages | Sequence[int]

MOST_TOKENS = 256  # of a reply, unless the caller says
_BATCH_SIZE, _ADAPTER_RATE, _FULL_RATE = 4, 1e-3, 5e-5
_GENERATION = "generation_config.json"


class Decoder(Transformer):
    """A language model from `from_pretrained`. It gives logits, (N, T, vocabulary).

    `head` is None where the table of `tokens` serves as the head too.
    """

    generation: dict[str, Any]
    """The repository's `generation_config.json`, which has the defaults of `generate`."""

    def __init__(self, shape: Architecture, repository: Repository, fill: Fill) -> None:
        super().__init__(shape, repository, fill)
        self.generation = _generation_of(repository)
        self._readings = Replayer()

    def forward(self, ids: Tensor, *, output: str = "logits") -> Any:
        """`output` may also be "states" or "vectors", as an encoder's."""
        if output == "logits":
            return self._logits(self._states(ids))
        return super().forward(ids, output=output)

    def _logits(self, states: Tensor) -> Any:
        return F.linear(states, self.tokens.W) if self.head is None else self.head(states)

    # Training

    def loss(self, ids: Tensor, targets: Tensor) -> Tensor:
        """The mean cross-entropy of the `targets` that are not -100, without all the logits."""
        return NextTokenLoss(self)(self.forward(ids, output="states"), targets)

    def fit(self, x: Any, y: Any = None, **options: Any) -> list[dict[str, float]]:
        """`Model.fit` on (N, T) ids and their successors, with -100 where there is none to learn.

        `batch_size` is 4 by default, and `lr` 0.001 for adapters and 0.00005 without them.
        """
        self._refuse_int8("fit")
        has_adapters = any(isinstance(part, AdaptedLinear) for part in self._layers_within())
        if options.get("lr") is None:
            options["lr"] = _ADAPTER_RATE if has_adapters else _FULL_RATE
        if not any(part.requires_grad for part in self.get_params().values()):
            raise ValueError("All of the model's weights are frozen. Call `layer.add_lora` first.")
        return super().fit(x, y, **self._completed(x, y, options))

    def evaluate(self, x: Any, y: Any = None, **options: Any) -> dict[str, float]:
        """The mean `"loss"` of batches of ids and their successors."""
        return super().evaluate(x, y, **self._completed(x, y, options))

    def _completed(self, x: Any, y: Any, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("batch_size") is None and as_dataset(x, y) is not None:
            options["batch_size"] = _BATCH_SIZE
        return options | {"loss": options.get("loss") or NextTokenLoss(self)}

    # Writing

    def generate(
        self,
        prompt: Prompt,
        max_tokens: int = MOST_TOKENS,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
    ) -> str:
        """The new text. A string or ids are continued, and a list of messages gets a reply.

        `temperature=0` takes the likeliest token each time. The text ends before any of `stop`.
        """
        reply = self.stream(
            prompt,
            max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
            stop=stop,
        )
        return "".join(reply)

    def stream(
        self,
        prompt: Prompt,
        max_tokens: int = MOST_TOKENS,
        *,
        stop: str | Sequence[str] = (),
        **sampling: Any,
    ) -> Reply:
        """`generate`, a piece at a time. Bad arguments raise here, before the first piece."""
        stop = [stop] if isinstance(stop, str) else list(stop)
        if not all(isinstance(x, str) and x for x in stop):
            raise ValueError(f"stop must be a text or a list of texts, none empty, but is {stop}.")
        ids, is_chat = self._ids_of(prompt)
        tokens, ends = self.generate_ids(prompt=ids, max_tokens=max_tokens, **sampling), self.ends
        return Reply(self.tokenizer, ids, tokens, ends=ends, stop=stop, continues=not is_chat)

    def generate_ids(
        self, prompt: Prompt, max_tokens: int = MOST_TOKENS, **sampling: Any
    ) -> Iterator[int]:
        """The new tokens of `generate`, with the one that ends them. Ids need no tokenizer."""
        checked("max_tokens", max_tokens, Integral, 1)
        (ids, _), sample = self._ids_of(prompt), Sampler(self.generation, **sampling)
        if not 0 < len(ids) < self.context:
            raise ValueError(
                f"The prompt has {len(ids)} tokens, but the model needs from 1 to "
                f"{self.context - 1}. {'Shorten it' if ids else 'Give it some text'}."
            )

        def tokens() -> Iterator[int]:
            reading, unread, ends = Reading(self), list(ids), self.ends
            for _ in range(min(max_tokens, self.context - len(ids))):
                ids.append(token := sample(reading.read(unread), ids))
                yield token
                if token in ends:
                    return
                unread = [token]

        return tokens()

    @property
    def ends(self) -> list[int]:
        """The ids that end a text. The first is the one to teach."""
        named = self.generation.get("eos_token_id")
        ends = [] if named is None else [named] if isinstance(named, int) else list(named)
        if self.tokenizer.chat_template:  # some configs name only the end of their base's texts
            ends += [self.tokenizer.end, self.tokenizer.turn_end]
        return [x for x in dict.fromkeys(ends) if x is not None]

    def _files(self) -> dict[str, bytes]:
        files, settings = super()._files(), dict(self.generation)
        with suppress(ImportError):  # without `tokenizers`, no chat can have been taught
            if (ends := self.ends) != np.ravel(settings.get("eos_token_id", [])).tolist():
                settings["eos_token_id"] = ends or None
        if settings != _generation_of(self._repository):
            files[_GENERATION] = json.dumps(settings, indent=2).encode()
        return files

    def _ids_of(self, prompt: Any) -> tuple[list[int], bool]:
        """And whether the prompt is a chat."""
        if isinstance(prompt, str):
            return self.tokenizer.encode(prompt, special=True), False
        if isinstance(prompt, list | tuple) and any(isinstance(x, Mapping) for x in prompt):
            return self.tokenizer.encode_chat(prompt), True
        ids = np.asarray(prompt)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise TypeError(
                "A prompt is one string, one list of messages or one list of token ids, but got "
                f"{prompt!r:.60}. Generate for each prompt in turn."
            )
        for extreme in (ids.min(), ids.max()) if ids.size else ():
            checked("A token id", int(extreme), Integral, 0, self.architecture.vocabulary - 1)
        return ids.tolist(), False


def _generation_of(repository: Repository) -> dict[str, Any]:
    ends = repository.settings(CONFIG).get("eos_token_id")
    return {"eos_token_id": ends} | repository.settings(_GENERATION)


class NextTokenLoss:
    """A loss of a decoder's last states, so that logits are made only where there is a target."""

    _forward_options: ClassVar = {"output": "states"}

    def __init__(self, net: Decoder) -> None:
        self._net = net

    def __call__(self, states: Tensor, targets: Tensor) -> Tensor:
        if targets.shape != states.shape[:2]:
            raise ShapeError(
                f"Ids of shape {states.shape[:2]} need a successor each, but got {targets.shape}. "
                "Pass `ids[:, :-1]` and `ids[:, 1:]`."
            )
        labels = tensor.to_numpy(targets).reshape(-1)
        is_ignored, rows = labels == IGNORED, F.reshape(states, (labels.size, -1))
        # In quarters of the batch, since each count has a program of its own.
        count = round_up(max(int((~is_ignored).sum()), 1), ceil_div(labels.size, 4))
        if count < labels.size:
            kept = np.argsort(is_ignored, kind="stable")[:count]
            rows, labels = F.embedding(tensor.from_numpy(kept, rows.device), rows), labels[kept]
        loss: Tensor = self._of_rows(rows, labels, "sum" if is_ignored.all() else "mean")
        return loss

    def _of_rows(self, rows: Tensor, labels: Array, reduction: str) -> Any:
        if (head := self._net.head) is None:
            return F.linear_cross_entropy(rows, self._net.tokens.W, labels, reduction=reduction)
        if type(head) is not Linear or head._forward_hooks:
            return F.cross_entropy(head(rows), labels, reduction=reduction)
        weight = F.permute(head._parameters_for(rows, head.W)[0], (1, 0))
        return F.linear_cross_entropy(rows, weight, labels, linear_bias=head.b, reduction=reduction)
