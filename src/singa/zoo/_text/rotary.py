"""The frequencies of rotary position embedding, and the ways of stretching them to longer texts."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, floor, log, tau
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # radians a step, for each pair of features
    gain: float = 1.0  # of the cosines and sines


def read_rotary(config: Mapping[str, Any], head_size: int, context: int) -> Rotary:
    given = {**config, **(config.get("rope_scaling") or config.get("rope_parameters") or {})}
    given = {key: value for key, value in given.items() if value is not None}
    for name, usual in ("partial_rotary_factor", 1), ("rope_interleaved", False):
        if given.get(name, usual) != usual:
            raise ValueError(f"{name} is {given[name]!r}, but only {usual!r} is supported")
    if "full_attention" in given or "sliding_attention" in given:
        raise ValueError("rope_parameters differ between layers, which is not supported")
    base, kind = float(given["rope_theta"]), given.get("rope_type", given.get("type", "default"))
    if not base > 1:
        raise ValueError(f"rope_theta is {base}, but must be above 1")
    # In float32, as the models were trained: far positions magnify the last bit.
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
    plain = 1 / (base ** exponents.astype(float)).astype(np.float32)
    if kind in ("default", "dynamic"):  # which differs only past the context
        return Rotary(tuple(plain.tolist()))
    trained, gain = given.get("original_max_position_embeddings", context), 1.0
    if kind == "linear":
        factor, stretched = given["factor"], np.ones_like(plain)
    elif kind == "llama3":
        factor, low, high = given["factor"], given["low_freq_factor"], given["high_freq_factor"]
        stretched = (high - trained * plain / tau) / (high - low)
    elif kind == "yarn":
        factor = given.get("factor", context / trained)
        turns = given.get("beta_fast") or 32, given.get("beta_slow") or 1
        first, last = (head_size * log(trained / (n * tau)) / (2 * log(base)) for n in turns)
        if given.get("truncate", True):
            first, last = floor(first), ceil(last)
        first, last = max(first, 0), min(last, head_size - 1)
        stretched = (np.arange(len(plain), dtype=np.float32) - first) / (last - first or 0.001)
        gain = given.get("attention_factor", _yarn_gain(given, factor))
    else:
        raise ValueError(
            f"its rope_type is {kind!r}, but only default, dynamic, linear, llama3 and yarn are "
            "supported"
        )
    share = stretched.clip(0, 1)
    return Rotary(tuple((plain * (1 - share) + plain / factor * share).tolist()), float(gain))


def _yarn_gain(given: Mapping[str, Any], factor: float) -> float:
    growth = 0.1 * log(max(factor, 1))
    above, below = given.get("mscale"), given.get("mscale_all_dim")
    return float((1 + growth * above) / (1 + growth * below) if above and below else 1 + growth)
