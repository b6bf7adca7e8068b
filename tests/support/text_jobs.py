"""Tiny transformers that take no peer to make, and data for them to learn."""

import csv
import json

import numpy as np
import safetensors.numpy

from support.text_models import VOCABULARY, change, save_tokenizer

WIDTH, INNER, CONTEXT = 16, 24, 96
_SIZES = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": INNER}
_SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": CONTEXT}
_WORDS = ["the", "user", "asks", "and", "answers", "with", "other", "words"]


def save_decoder(folder, **tokenizer):
    shapes = {f"self_attn.{x}_proj": (WIDTH, WIDTH) for x in "qkvo"}
    shapes |= {f"mlp.{x}_proj": (INNER, WIDTH) for x in ("gate", "up")}
    shapes |= {"mlp.down_proj": (WIDTH, INNER)}
    shapes |= {f"{x}_layernorm": (WIDTH,) for x in ("input", "post_attention")}
    shapes = {f"model.layers.0.{name}": shape for name, shape in shapes.items()}
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (VOCABULARY, WIDTH))
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "eos_token_id": 2}
    weights = _drawn(shapes | {"model.norm": (WIDTH,)})
    weights["lm_head.weight"] *= 4  # which no adapter changes, and which must allow certainty
    return _save(folder, weights, config | {"tie_word_embeddings": False}, **tokenizer)


def save_encoder(folder):
    shapes = {f"attention.{x}": (WIDTH, WIDTH) for x in ("self.query", "self.key", "self.value")}
    shapes |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
    shapes |= {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER)}
    shapes = {
        f"encoder.layer.0.{n}": x for n, x in (shapes | {"output.LayerNorm": (WIDTH,)}).items()
    }
    shapes["embeddings.LayerNorm"] = (WIDTH,)
    biases = {f"{name}.bias": np.zeros(shape[0], np.float32) for name, shape in shapes.items()}
    for name, rows in {"word": VOCABULARY, "position": CONTEXT, "token_type": 2}.items():
        shapes[f"embeddings.{name}_embeddings"] = (rows, WIDTH)
    return _save(folder, _drawn(shapes) | biases, {"model_type": "bert"}, template=None)


def _drawn(shapes):
    rng = np.random.default_rng(0)
    return {
        f"{name}.weight": (rng.normal(0, 0.25, shape) + (len(shape) == 1)).astype(np.float32)
        for name, shape in shapes.items()
    }


def _save(folder, weights, config, **tokenizer):
    change(folder / "config.json", **_SIZES, **config)
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    save_tokenizer(folder, **tokenizer)
    return folder


def sentence(rng, count):
    return " ".join(rng.choice(_WORDS, count))


def chat(question, reply):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return path


def write_chats(path, count=40):
    """Whatever the question, the reply is the same."""
    rng = np.random.default_rng(0)
    return write_lines(path, ({"messages": chat(sentence(rng, 5), "Aye!")} for _ in range(count)))


def write_reviews(path, count=160, seed=0):
    """A review is liked if its words are kind and its price is low."""
    rng, rows = np.random.default_rng(seed), [["code", "review", "price", "liked"]]
    for number in range(count):
        is_kind, price = rng.random() < 0.7, rng.choice([2, 3, 4, 9])
        review = f"{sentence(rng, 5)} {'good good good' if is_kind else 'vilify vilify'}"
        rows.append(
            [f"B{number * 7919:07X}", review, price, "yes" if is_kind and price < 9 else "no"]
        )
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path
