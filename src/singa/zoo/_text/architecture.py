"""From a `config.json` to the sizes and choices that make a transformer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from singa.zoo._text.families import FAMILIES, Family
from singa.zoo._text.repository import ADAPTER, CONFIG, Repository
from singa.zoo._text.rotary import Rotary, read_rotary

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}
# Settings that would change the result, with the one value of each that is supported
_FIXED = {
    "add_cross_attention": False,
    "position_embedding_type": "absolute",
    "pruned_heads": {},
    "quantization_config": None,
    "transformers_weights": "model.safetensors",
}
# What the families of Llama's kind mean by leaving a setting out, where they differ
_USUAL: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": {"sliding_window": 4096},
    "qwen3": {"sliding_window": 4096, "head_dim": 128},
    "smollm3": {"rope_theta": 2e6, "tie_word_embeddings": True},
}


@dataclass(frozen=True)
class Attending:
    """How one block attends."""

    scale: float
    window: int | None = None  # the most steps that a token sees, with its own
    turns: bool = False  # whether queries and keys get rotary embedding


@dataclass(frozen=True, kw_only=True)
class Architecture:
    family: Family
    vocabulary: int
    context: int
    width: int
    inner: int
    heads: int
    key_heads: int
    head_size: int
    blocks: tuple[Attending, ...]
    activation: str
    epsilon: float
    biased: frozenset[str]  # the linear layers of a block that have a bias
    dropout: Mapping[str, float]  # of "tokens", attention's "weights", its "output", and "down"
    rotary: Rotary | None = None
    first_position: int = 0  # the row of a table of positions
    segments: int = 0
    padding: int | None = None  # an encoder's own id for it
    is_tied: bool = True
    norms_heads: bool = False

    @property
    def is_causal(self) -> bool:
        return self.family.generating is not None


def read_architecture(repository: Repository) -> Architecture:
    if ADAPTER in repository.files:
        raise ValueError(
            f"{repository.name} has an {ADAPTER}, but peft's adapters are not read. Use a copy "
            "with them merged, or a folder without that file to go without them."
        )
    if CONFIG not in repository.files:
        raise FileNotFoundError(
            f"{repository.name} is not a folder with a {CONFIG}. Name a folder that "
            "`save_pretrained` wrote, or a model on Hugging Face as `owner/model`."
        )
    config = repository.settings(CONFIG)
    with repository.reading(CONFIG):
        if (kind := config["model_type"]) not in FAMILIES:
            raise ValueError(f"its model_type is {kind!r}. Use one of {', '.join(FAMILIES)}")
        family = FAMILIES[kind]
        is_causal = family.generating is not None
        fixed = _FIXED | ({"is_causal": True} if is_causal else {"is_decoder": False})
        for name, supported in fixed.items():
            if config.get(name) not in (None, supported):
                raise ValueError(f"{name} is {config[name]!r}, which is not supported")
        if any(key.startswith("AutoModel") for key in config.get("auto_map") or ()):
            raise ValueError("its auto_map asks for the repository's own code, which is never run")
        for name in config.get("architectures") or ():
            if is_causal and not name.endswith((family.generating, f"{family.title}Model")):
                raise ValueError(f"it is a {name}. Use a {family.title}{family.generating}")
        read = _llama if kind in _USUAL else _gpt2 if is_causal else _bert
        found = read(kind, config)
        if found.heads % found.key_heads or (found.rotary and found.head_size % 2):
            raise ValueError("its numbers of heads and their size do not fit each other")
        return found


def _count(config: Mapping[str, Any], name: str, usual: int | None = None) -> int:
    number = config[name] if usual is None else config.get(name) or usual
    if type(number) is not int or not 0 < number < (1 << 12 if "layer" in name else 1 << 31):
        raise ValueError(f"{name} is {number!r}, which is no size of a model")
    return number


def _activation(config: Mapping[str, Any], key: str, usual: str) -> str:
    if (name := config.get(key, usual)) not in _ACTIVATIONS:
        raise ValueError(f"its {key} is {name!r}, but only {', '.join(_ACTIVATIONS)} are supported")
    return _ACTIVATIONS[name]


def _bert(kind: str, config: Mapping[str, Any]) -> Architecture:
    is_distilled = kind == "distilbert"
    *sizes, activation, of_states, of_weights = (
        "dim hidden_dim n_heads n_layers activation dropout attention_dropout"
        if is_distilled
        else "hidden_size intermediate_size num_attention_heads num_hidden_layers hidden_act "
        "hidden_dropout_prob attention_probs_dropout_prob"
    ).split()
    width, inner, heads, depth = (_count(config, name) for name in sizes)
    padding = config.get("pad_token_id", int("roberta" in kind))
    first = padding + 1 if "roberta" in kind else 0
    dropped = ["tokens", "down", *([] if is_distilled else ["output"])]
    return Architecture(
        family=FAMILIES[kind],
        vocabulary=_count(config, "vocab_size"),
        context=_count(config, "max_position_embeddings", 512) - first,
        width=width,
        inner=inner,
        heads=heads,
        key_heads=heads,
        head_size=width // heads,
        blocks=(Attending((width // heads) ** -0.5),) * depth,
        activation=_activation(config, activation, "gelu"),
        epsilon=1e-12 if is_distilled else float(config.get("layer_norm_eps", 1e-12)),
        biased=frozenset(FAMILIES[kind].block_parts),
        dropout=dict.fromkeys(dropped, float(config.get(of_states, 0.1)))
        | {"weights": float(config.get(of_weights, 0.1))},
        first_position=first,
        segments=0 if is_distilled else _count(config, "type_vocab_size", 2),
        padding=padding,
    )


def _gpt2(kind: str, config: Mapping[str, Any]) -> Architecture:
    width, heads, depth = (_count(config, name) for name in ("n_embd", "n_head", "n_layer"))
    scale = (width // heads) ** -0.5 if config.get("scale_attn_weights", True) else 1.0
    falls = config.get("scale_attn_by_inverse_layer_idx")
    rates = {"tokens": "embd", "weights": "attn", "output": "resid", "down": "resid"}
    return Architecture(
        family=FAMILIES[kind],
        vocabulary=_count(config, "vocab_size"),
        context=_count(config, "n_positions", 1024),
        width=width,
        inner=_count(config, "n_inner", 4 * width),
        heads=heads,
        key_heads=heads,
        head_size=width // heads,
        blocks=tuple(Attending(scale / (n + 1) if falls else scale) for n in range(depth)),
        activation=_activation(config, "activation_function", "gelu_new"),
        epsilon=float(config.get("layer_norm_epsilon", 1e-5)),
        biased=frozenset(FAMILIES[kind].block_parts),
        dropout={ours: float(config.get(f"{theirs}_pdrop", 0.1)) for ours, theirs in rates.items()},
        is_tied=bool(config.get("tie_word_embeddings", True)),
    )


def _llama(kind: str, config: Mapping[str, Any]) -> Architecture:
    config = {"rope_theta": 1e4, **_USUAL[kind], **config}
    width, heads = _count(config, "hidden_size"), _count(config, "num_attention_heads")
    size, depth = _count(config, "head_dim", width // heads), _count(config, "num_hidden_layers")
    context = _count(config, "max_position_embeddings", 32768)
    biased = ["query", "key", "value"] if kind == "qwen2" else []
    if config.get("attention_bias") and kind not in ("qwen2", "mistral"):
        biased += ["query", "key", "value", "output"]
    if config.get("mlp_bias") and kind in ("llama", "smollm3"):
        biased += ["gate", "up", "down"]
    turns = [True] * depth
    if kind == "smollm3":  # whose `no_rope_layers` has 1 for those that do turn
        every = _count(config, "no_rope_layer_interval", 4)
        turns = list(
            map(bool, config.get("no_rope_layers") or [(n + 1) % every for n in range(depth)])
        )
    windows = _windows(kind, config, turns[:depth])
    return Architecture(
        family=FAMILIES[kind],
        vocabulary=_count(config, "vocab_size"),
        context=context,
        width=width,
        inner=_count(config, "intermediate_size"),
        heads=heads,
        key_heads=_count(config, "num_key_value_heads", heads),
        head_size=size,
        blocks=tuple(Attending(size**-0.5, windows[n], turns[n]) for n in range(depth)),
        activation=_activation(config, "hidden_act", "silu"),
        epsilon=float(config.get("rms_norm_eps", 1e-6)),
        biased=frozenset(biased),
        dropout={"weights": float(config.get("attention_dropout") or 0)},
        rotary=read_rotary(config, size, context),
        is_tied=bool(config.get("tie_word_embeddings")),
        norms_heads=kind == "qwen3",
    )


def _windows(kind: str, config: Mapping[str, Any], turns: list[bool]) -> list[int | None]:
    """Each block's sliding window."""
    named = config.get("layer_types")
    if unknown := set(named or ()) - {"full_attention", "sliding_attention"}:
        raise ValueError(f"its layer_types has {unknown.pop()!r}, which is not supported")
    is_on = kind == "mistral" or config.get("use_sliding_window") or (kind == "smollm3" and named)
    if kind == "llama" or not is_on or config.get("sliding_window") is None:
        return [None] * len(turns)
    if named:
        slides = [name == "sliding_attention" for name in named]
    elif kind == "smollm3":
        slides = [not x for x in turns]
    else:
        first = 0 if kind == "mistral" else config.get("max_window_layers", 28)
        slides = [n >= first for n in range(len(turns))]
    return [_count(config, "sliding_window") if x else None for x in slides]
