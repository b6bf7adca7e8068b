"""Choosing the next token from its logits."""

from collections.abc import Mapping
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from singa._core.dtypes import Array

# Settings of a `generation_config.json` that would change the text, and the value that does not
_UNSUPPORTED = {
    "bad_words_ids": None,
    "begin_suppress_tokens": None,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "min_p": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "penalty_alpha": 0,
    "sequence_bias": None,
    "stop_strings": None,
    "suppress_tokens": None,
    "token_healing": False,
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}


def checked(name: str, number: Any, kind: type, least: float, most: float = inf) -> Any:
    is_number = isinstance(number, kind) and not isinstance(number, bool)
    if not (is_number and least <= number <= most and number != inf):
        what = "a whole number" if kind is Integral else "a number"
        ending = "up" if most == inf else f"to {most}"
        raise ValueError(f"{name} must be {what} from {least} {ending}, but is {number!r}.")
    return number


class Sampler:
    """What is None comes from `usual`, the repository's settings."""

    def __init__(
        self,
        usual: Mapping[str, Any],
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
    ) -> None:
        for name, harmless in _UNSUPPORTED.items():
            if usual.get(name) not in (None, harmless, []):
                raise ValueError(
                    f"The model's generation_config.json sets {name}, which is not supported. To "
                    f"go without it, delete it there or from `net.generation`."
                )

        def setting(name: str, given: Any, plain: float, *limits: Any) -> Any:
            chosen = next(x for x in (given, usual.get(name), plain) if x is not None)
            return checked(name, chosen, *limits)

        if temperature is None and top_k is None and top_p is None and not usual.get("do_sample"):
            temperature = 0
        self._temperature = setting("temperature", temperature, 1, Real, 0)
        self._top_k = setting("top_k", top_k, 0, Integral, 0)
        self._top_p = setting("top_p", top_p, 1, Real, 0, 1)
        self._penalty = setting("repetition_penalty", repetition_penalty, 1, Real, 0.01)
        seed = None if seed is None else checked("seed", seed, Integral, -inf) % 2**64
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: Array, sofar: list[int]) -> int:
        if self._penalty != 1:
            seen = logits[sofar]
            logits[sofar] = np.where(seen < 0, seen * self._penalty, seen / self._penalty)
        best = int(logits.argmax())  # a NaN, if there is one
        if not np.isfinite(logits[best]):
            raise FloatingPointError(
                f"The model gave a logit of {logits[best]}. Its weights are damaged, or were "
                "trained at too high a learning rate."
            )
        if not self._temperature:
            return best
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(float) - logits[best]) / self._temperature)
        if 0 < self._top_k < len(weights):
            weights[logits < np.partition(logits, -self._top_k)[-self._top_k]] = 0
        if self._top_p < 1:
            falling = np.sort(weights)[::-1]
            totals = falling.cumsum()
            weights[weights < falling[totals.searchsorted(self._top_p * totals[-1])]] = 0
        totals = weights.cumsum()
        return int(totals.searchsorted(self._random.random() * totals[-1], side="right"))
