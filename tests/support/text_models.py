"""Tiny random models as `transformers` saves them, and a tokenizer made on the spot."""

import json

import numpy as np

from support.optional import need

VOCABULARY = 301
_SIZES = {"vocab_size": VOCABULARY, "num_hidden_layers": 2, "max_position_embeddings": 80}
_ENCODER = _SIZES | {"hidden_size": 36, "intermediate_size": 50, "num_attention_heads": 6}
_DECODER = _ENCODER | {"num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2}
_DECODER |= {"pad_token_id": None}
_SHORT = {"rope_theta": 500.0, "factor": 5.0, "original_max_position_embeddings": 16}
_WINDOW = {"sliding_window": 5}

ENCODERS = {
    "bert": ("BertForMaskedLM", _ENCODER),
    "bert-bare": ("BertModel", _ENCODER | {"hidden_act": "relu", "layer_norm_eps": 0.1}),
    "roberta": ("RobertaForMaskedLM", _ENCODER),
    "xlm-roberta": ("XLMRobertaModel", _ENCODER),
    "distilbert": (
        "DistilBertForMaskedLM",
        {"vocab_size": VOCABULARY, "dim": 36, "hidden_dim": 50, "n_heads": 6, "n_layers": 2},
    ),
}
DECODERS = {
    "gpt2": (
        "GPT2LMHeadModel",
        {"vocab_size": VOCABULARY, "n_embd": 36, "n_head": 6, "n_layer": 2, "n_positions": 80}
        | {"scale_attn_by_inverse_layer_idx": True, "bos_token_id": 1, "eos_token_id": 2},
    ),
    "llama": ("LlamaForCausalLM", _DECODER | {"tie_word_embeddings": True}),
    "llama-biased": ("LlamaForCausalLM", _DECODER | {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("MistralForCausalLM", _DECODER | _WINDOW),
    "qwen2": (
        "Qwen2ForCausalLM",
        _DECODER | _WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
    ),
    "qwen3": ("Qwen3ForCausalLM", _DECODER | {"head_dim": 10}),
    "smollm3": ("SmolLM3ForCausalLM", _DECODER | {"no_rope_layer_interval": 2}),
}
ROPES = {
    kind: ("LlamaForCausalLM", _DECODER | {"head_dim": 16, "rope_parameters": rope})
    for kind, own in {
        "linear": {"rope_theta": 500.0, "factor": 5.0},
        "dynamic": {"rope_theta": 500.0, "factor": 5.0},
        "llama3": _SHORT | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
        "yarn": _SHORT,
    }.items()
    for rope in [own | {"rope_type": kind}]
}
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def save_random(kind, folder, *, dtype="float32", shard="1GB", **changes):
    """The model that was saved, in float32. No norm or bias is left at 1 or 0."""
    torch, transformers = need("torch"), need("transformers")
    name, settings = (ENCODERS | DECODERS | ROPES)[kind]
    model = getattr(transformers, changes.pop("model", name))
    torch.manual_seed(0)
    peer = model(model.config_class(**settings | changes)).eval()
    for parameter in peer.parameters():
        noisy = parameter.data + 0.3 * torch.randn_like(parameter)
        parameter.data = noisy.to(getattr(torch, dtype))
    peer.save_pretrained(folder, max_shard_size=shard)
    return peer.float()


def save_tokenizer(folder, template=TEMPLATE):
    """Bytes, and a few of their pairs. Its file asks for padding and truncation, as some do."""
    tokenizers = need("tokenizers")
    bytewise = tokenizers.pre_tokenizers.ByteLevel
    made = tokenizers.Tokenizer(tokenizers.models.BPE())
    made.pre_tokenizer = bytewise(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|pad|>", "<|start|>", "<|end|>"],
        initial_alphabet=bytewise.alphabet(),
    )
    made.train_from_iterator(["the user asks and the assistant answers with other words"], trainer)
    made.enable_truncation(3)
    made.enable_padding(length=40)
    made.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    change(folder / "tokenizer_config.json", eos_token="<|end|>", **settings)


def change(path, **settings):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def random_ids(*shape):
    return np.random.default_rng(0).integers(3, VOCABULARY, shape)


def outputs(peer, ids):
    """A decoder's logits, or an encoder's last states."""
    torch = need("torch")
    with torch.no_grad():
        model = peer if peer.can_generate() else peer.base_model
        return model(torch.as_tensor(ids))[0].numpy()


def greedy(peer, ids, count, **options):
    ids = need("torch").as_tensor(ids)[None]
    options |= {"attention_mask": ids * 0 + 1, "max_new_tokens": count, "do_sample": False}
    return peer.generate(ids, **options)[0, ids.shape[1] :].tolist()


def assert_close(found, expected, share=1e-4):
    """Within a share of the largest value."""
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= share * np.abs(expected).max()
