"""From a text's tokens to its one vector, as a repository of sentence-transformers asks."""

import json
from dataclasses import dataclass
from math import inf

from singa._functional.normalization import normalize
from singa._functional.ordering import cumsum
from singa._ops import Value, concatenate, maximum, where
from singa.zoo._text.repository import Repository

_MODES = {  # in the order in which their vectors are joined
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING = "1_Pooling/config.json"


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...]
    normalizes: bool
    most_tokens: int
    prompt: str  # which goes before each text
    lowers: bool


def read_pooling(repository: Repository, context: int) -> Pooling:
    """The plain mean, if the repository says nothing."""
    with repository.reading("modules.json"):
        modules = json.loads(repository.files.get("modules.json", "[]"))
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        if kinds and kinds not in (["Transformer", "Pooling", *x] for x in ([], ["Normalize"])):
            raise ValueError(f"it asks for {', '.join(kinds)}, but only pooling and Normalize work")
        if kinds and _POOLING not in repository.files:
            raise ValueError(f"it asks for pooling, but there is no {_POOLING}")
    pooling, limits, general = map(
        repository.settings,
        (_POOLING, "sentence_bert_config.json", "config_sentence_transformers.json"),
    )
    longest = repository.settings("tokenizer_config.json").get("model_max_length")
    with repository.reading("config_sentence_transformers.json"):
        name = general.get("default_prompt_name")
        prompt = general["prompts"][name] if name else ""
    with repository.reading(_POOLING):
        named = pooling.get("pooling_mode") or [x for key, x in _MODES.items() if pooling.get(key)]
        modes = (named,) if isinstance(named, str) else tuple(named) or ("mean",)
        if unknown := set(modes) - set(_MODES.values()):
            raise ValueError(f"the pooling_mode {unknown.pop()!r} is not supported")
        if prompt and not pooling.get("include_prompt", True):
            raise ValueError("include_prompt is false, which is not supported")
    with repository.reading("sentence_bert_config.json"):
        most = int(min(limits.get("max_seq_length") or longest or context, context))
    return Pooling(modes, "Normalize" in kinds, most, prompt, bool(limits.get("do_lower_case")))


def pool(states: Value, ids: Value, *, modes: tuple[str, ...], normalizes: bool) -> Value:
    """(N, T, D) to (N, D) for each mode."""
    is_token = (ids.detached() >= 0).cast(states.dtype).reshape((*ids.shape, 1))
    count = maximum(is_token.sum((1,)), 1)

    def pooled(mode: str) -> Value:
        if mode == "max":
            return where(is_token, states, -inf).max((1,))
        if mode.startswith("mean"):
            return (states * is_token).sum((1,)) / (count if mode == "mean" else count.map("sqrt"))
        weights = cumsum(is_token, 1) * is_token
        if mode != "weightedmean":
            weights = weights.equals(1 if mode == "cls" else count).cast(states.dtype)
        return (states * weights).sum((1,)) / maximum(weights.sum((1,)), 1)

    vectors = concatenate([pooled(x).reshape(states.shape[::2]) for x in modes], 1)
    return normalize(vectors) if normalizes else vectors
