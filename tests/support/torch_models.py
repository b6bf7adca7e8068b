"""Tiny networks from `transformers`' configs, and how to hold a compiled one against eager mode."""

import copy

import singa
from singa._core.layout import steps
from support.optional import need

torch = need("torch")

_TEXT = {"vocab_size": 53, "hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 4}
_ENCODER = _TEXT | {"num_hidden_layers": 1}
_DECODER = _ENCODER | {"num_key_value_heads": 2, "head_dim": 6, "use_cache": False}
_PATCHES = {"image_size": 20, "patch_size": 4}
_STAGES = {"hidden_sizes": [12, 20], "depths": [1, 1]}
_PAIRS = {f"{side}_layers": 1 for side in ("encoder", "decoder")} | {"d_model": 24}
_PAIRS |= {f"{side}_attention_heads": 4 for side in ("encoder", "decoder")}
_PAIRS |= {f"{side}_ffn_dim": 40 for side in ("encoder", "decoder")}
_TOKENS = {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 2}

# For each model type, its task and its sizes. Dropout stays at its default.
ARCHITECTURES = {
    "bert": ("MaskedLM", _ENCODER),
    "roberta": ("MaskedLM", _ENCODER),
    "albert": ("MaskedLM", _ENCODER | {"embedding_size": 12}),
    "distilbert": ("MaskedLM", _ENCODER | {"hidden_dim": 40}),
    "gpt2": ("CausalLM", _ENCODER | _TOKENS | {"use_cache": False}),
    "gpt_neox": ("CausalLM", _ENCODER | {"hidden_size": 32, "use_cache": False}),
    "llama": ("CausalLM", _DECODER),
    "qwen3": ("CausalLM", _DECODER),
    "gemma2": ("CausalLM", _DECODER),
    "t5": ("Seq2SeqLM", _ENCODER | _TOKENS | {"d_kv": 6, "d_ff": 40, "num_decoder_layers": 1}),
    "bart": ("Seq2SeqLM", _PAIRS | _TOKENS | {"vocab_size": 53}),
    "vit": ("ImageClassification", _ENCODER | _PATCHES),
    "swin": (
        "ImageClassification",
        {
            "image_size": 32,
            "embed_dim": 12,
            "depths": [2, 1],
            "num_heads": [2, 4],
            "window_size": 4,
        },
    ),
    "resnet": ("ImageClassification", _STAGES | {"embedding_size": 10}),
    "regnet": ("ImageClassification", _STAGES | {"embedding_size": 8, "groups_width": 4}),
    "convnext": ("ImageClassification", _STAGES | {"num_stages": 2}),
    "poolformer": ("ImageClassification", _STAGES | {"num_encoder_blocks": 2}),
    "mobilenet_v1": ("ImageClassification", {"depth_multiplier": 0.1, "image_size": 96}),
    "segformer": (
        "SemanticSegmentation",
        _STAGES | {"num_encoder_blocks": 2, "decoder_hidden_size": 12},
    ),
    "wav2vec2": (
        "AudioClassification",
        _ENCODER
        | {"conv_dim": [12, 12], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
        | {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4}
        | {"mask_time_prob": 0.0, "layerdrop": 0.0},
    ),
}


def architecture(name):
    """A network in training mode, and a function that makes a batch for it."""
    transformers = need("transformers")
    task, sizes = ARCHITECTURES[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, num_labels=5, **sizes)
    net = getattr(transformers, f"AutoModelFor{task}").from_config(config).train()
    side = sizes.get("image_size", 34)

    def batch():
        if task.endswith("LM"):
            tokens, mask = (
                torch.randint(4, 53, (3, 13)),
                torch.arange(13) < torch.tensor([[13], [9], [5]]),
            )
            return {
                "input_ids": tokens,
                "attention_mask": mask.long(),
                "labels": tokens.where(mask, -100),
            }
        if task == "AudioClassification":
            return {"input_values": torch.randn(3, 210), "labels": torch.randint(5, (3,))}
        labels = torch.randint(5, (3, side, side) if task == "SemanticSegmentation" else (3,))
        return {"pixel_values": torch.randn(3, 3, side, side), "labels": labels}

    return net, batch


def compiled(function, **options):
    from singa._torch.backend import lionet

    return torch.compile(function, backend=lionet, **options)


def largest(x):
    """The greatest finite magnitude in a tensor of floats, and 0 for others."""
    is_measured = x.is_floating_point() and x.numel()
    return x.detach().nan_to_num(0, 0, 0).abs().max().item() if is_measured else 0


def assert_alike(found, expected, tolerance=1e-4):
    """Trees of tensors with the same dtypes and strides, and values relative to the largest."""
    found, expected = (torch.utils._pytree.tree_leaves(x) for x in (found, expected))
    scale = max((largest(x) for x in expected if x is not None), default=0)
    for a, b in zip(found, expected, strict=True):
        assert (a is None) == (b is None)
        if b is not None:
            margin = tolerance * max(largest(b), scale / 100) * b.is_floating_point()
            torch.testing.assert_close(a, b, rtol=0, atol=margin)
            assert steps(a.shape, a.stride()) == steps(b.shape, b.stride())


def train_both(net, batches, outputs_of, tolerance=1e-4, **options):
    """Train `net` and a compiled copy side by side. The first of `outputs_of` is the loss."""
    twin = copy.deepcopy(net)
    sides = [(twin, compiled(twin, **options)), (net, net)]
    optimizers = [torch.optim.SGD(module.parameters(), 0.01, 0.9) for module, _ in sides]
    for seed, batch in enumerate(batches):
        seen = []
        for (module, call), optimizer in zip(sides, optimizers, strict=True):
            torch.manual_seed(seed)
            optimizer.zero_grad()
            outputs = outputs_of(call, batch)
            outputs[0].backward()
            optimizer.step()
            seen.append((outputs, [p.grad for p in module.parameters()], list(module.buffers())))
        for found, expected in zip(*seen, strict=True):
            assert_alike(found, expected, tolerance)


def check_architecture(name):
    """What fell back in three steps that match eager mode's."""

    def outputs_of(call, batch):
        result = call(**batch)
        return result.loss, result.logits

    net, batch = architecture(name)
    singa.torch_fallbacks(reset=True)
    train_both(net, [batch() for _ in range(3)], outputs_of, tolerance=1e-3)
    return singa.torch_fallbacks()
