"""What each family of models calls its parts in a file. `{}` is the number of a block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Family:
    title: str  # how the names of its classes in `architectures` start
    prefix: str  # of all tensors but the head's, in a model that has one
    parts: Mapping[str, str]
    block: str
    block_parts: Mapping[str, str]
    generating: str | None = None  # how the name of its class that generates ends
    stores_out_by_in: bool = True

    def published(self, path: str) -> str:
        """The name, less the prefix, of the tensor at a path such as `blocks.3.query.W`."""
        *holder, kind = path.split(".")
        ending = "bias" if kind in ("b", "bias") else "weight"
        if holder[0] == "blocks":
            return f"{self.block.format(holder[1])}.{self.block_parts[holder[2]]}.{ending}"
        return f"{self.parts[holder[0]]}.{ending}"


_BERT = Family(
    "Bert",
    "bert.",
    {
        "tokens": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "segments": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
    },
    "encoder.layer.{}",
    {
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
        "feed_norm": "output.LayerNorm",
    },
)
_DISTILBERT = Family(
    "DistilBert",
    "distilbert.",
    _BERT.parts,
    "transformer.layer.{}",
    {
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "output": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
        "feed_norm": "output_layer_norm",
    },
)
_GPT2 = Family(
    "GPT2",
    "transformer.",
    {"tokens": "wte", "positions": "wpe", "norm": "ln_f", "head": "lm_head"},
    "h.{}",
    {
        "joined": "attn.c_attn",
        "output": "attn.c_proj",
        "attention_norm": "ln_1",
        "up": "mlp.c_fc",
        "down": "mlp.c_proj",
        "feed_norm": "ln_2",
    },
    "LMHeadModel",
    stores_out_by_in=False,
)
_LLAMA = Family(
    "Llama",
    "model.",
    {"tokens": "embed_tokens", "norm": "norm", "head": "lm_head"},
    "layers.{}",
    {
        "query": "self_attn.q_proj",
        "key": "self_attn.k_proj",
        "value": "self_attn.v_proj",
        "output": "self_attn.o_proj",
        "query_norm": "self_attn.q_norm",
        "key_norm": "self_attn.k_norm",
        "attention_norm": "input_layernorm",
        "gate": "mlp.gate_proj",
        "up": "mlp.up_proj",
        "down": "mlp.down_proj",
        "feed_norm": "post_attention_layernorm",
    },
    "ForCausalLM",
)

FAMILIES = {  # by `model_type`
    "bert": _BERT,
    "distilbert": _DISTILBERT,
    "gpt2": _GPT2,
    "llama": _LLAMA,
    "mistral": replace(_LLAMA, title="Mistral"),
    "qwen2": replace(_LLAMA, title="Qwen2"),
    "qwen3": replace(_LLAMA, title="Qwen3"),
    "roberta": replace(_BERT, title="Roberta", prefix="roberta."),
    "smollm3": replace(_LLAMA, title="SmolLM3"),
    "xlm-roberta": replace(_BERT, title="XLMRoberta", prefix="roberta."),
}
