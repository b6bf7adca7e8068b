"""Chats as ids, and texts as vectors."""

import json
from datetime import datetime
from unittest import mock

import numpy as np
import pytest

from singa import zoo
from support.optional import need
from support.text_models import TEMPLATE, assert_close, change, outputs, save_random, save_tokenizer

CHAT = [
    {"role": "user", "content": "yes"},
    {"role": "assistant", "content": " yes "},
    {"role": "user", "content": "and 猫?"},
    {"role": "assistant", "content": "猫 <|end|>"},
]
TEXTS = ["the words", "a", "the assistant answers with many, many, many other words"]


def test_a_chat_is_the_ids_that_transformers_makes(llama):
    peer = need("transformers").AutoTokenizer.from_pretrained(llama)
    expected = peer.apply_chat_template(CHAT[:3], add_generation_prompt=True)["input_ids"]
    assert zoo.from_pretrained(llama).tokenizer.encode_chat(CHAT[:3]) == expected


def test_only_the_assistants_turns_are_learnt_and_their_text_stays_text(llama):
    tokenizer = zoo.from_pretrained(llama).tokenizer
    ids, targets = tokenizer.chat_example(CHAT)
    assert all(y in (-100, x) for x, y in zip(ids[1:], targets, strict=False))
    learnt = [*tokenizer.encode("yes"), 2, *tokenizer.encode("猫 <|end|>"), 2]
    assert [y for y in targets if y != -100] == learnt and learnt.count(2) == 2
    assert tokenizer.encode("<|end|>", special=True) == [2]


def test_a_special_token_among_a_unigram_models_pieces_stays_text(llama):
    tokenizers = need("tokenizers")
    pieces = [("<unk>", 0), ("</s>", 0), *((x, -5) for x in "</s>")]
    made = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0, False))
    made.add_special_tokens(["<unk>", "</s>", "<mask>"])
    made.add_tokens(["word"])
    made.save(str(llama / "tokenizer.json"))
    tokenizer = zoo.from_pretrained(llama).tokenizer
    assert tokenizer.encode("</s>word") == [2, 3, 4, 5, 7]
    assert tokenizer.encode("</s>word", special=True) == [1, 7]


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% generation %}{{ messages[-1].content }}{% endgeneration %}", "leaves message 2 out"),
        (None, "no chat template"),
    ],
)
def test_a_template_that_cannot_serve_says_why(llama, template, named):
    change(llama / "tokenizer_config.json", chat_template=template)
    with pytest.raises(ValueError, match=named):
        zoo.from_pretrained(llama).tokenizer.chat_example(CHAT)


def test_an_example_is_the_same_on_another_day(llama):
    change(llama / "tokenizer_config.json", chat_template="{{ strftime_now('%Y') }}" + TEMPLATE)
    tokenizer = zoo.from_pretrained(llama).tokenizer
    first = tokenizer.chat_example(CHAT)
    with mock.patch("singa.zoo._text.tokenizer.datetime", now=lambda: datetime(2099, 1, 1)):
        assert tokenizer.render(CHAT).startswith("2099")
        assert tokenizer.chat_example(CHAT) == first


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Bert", {"do_lower_case": False}),
        ("Bert", {"strip_accents": False}),
        ("Bert", {"tokenize_chinese_chars": False}),
        ("GPT2", {"add_prefix_space": True}),
        ("GPT2", {"pad_token": "<a>"}),
        ("GPT2", {"additional_special_tokens": ["<a>"]}),
        ("GPT2", {"added_tokens_decoder": {"15": {"content": "<a>", "special": False}}}),
    ],
)
def test_the_tokenizers_config_overrides_its_file(llama, kind, settings):
    transformers, text = need("transformers"), "A é 猫猫 <a>"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<|endoftext|>", "猫猫", *"aAée猫Ġ<>"]
    vocabulary = {word: number for number, word in enumerate(words)}
    merges = {"merges": []} if kind == "GPT2" else {}
    getattr(transformers, f"{kind}Tokenizer")(vocab=vocabulary, **merges).save_pretrained(llama)
    before = zoo.from_pretrained(llama).tokenizer.encode(text, special=True)
    change(llama / "tokenizer_config.json", **settings)
    expected = transformers.AutoTokenizer.from_pretrained(llama)(text)["input_ids"]
    assert zoo.from_pretrained(llama).tokenizer.encode(text, special=True) == expected != before


def test_an_end_that_only_the_config_calls_special_is_learnt(llama):
    expected = zoo.from_pretrained(llama).tokenizer.chat_example(CHAT)
    described = json.loads((llama / "tokenizer.json").read_text("utf-8"))
    described["added_tokens"][2]["special"] = False
    (llama / "tokenizer.json").write_text(json.dumps(described))
    assert zoo.from_pretrained(llama).tokenizer.chat_example(CHAT) == expected


def save_encoder(folder, *modules, **pooling):
    peer = save_random("bert-bare", folder)
    save_tokenizer(folder)
    if modules:
        kinds = [{"type": f"sentence_transformers.models.{x}"} for x in ("Transformer", *modules)]
        (folder / "modules.json").write_text(json.dumps(kinds))
        change(folder / "1_Pooling" / "config.json", **pooling)
    return peer


def test_vectors_are_pooled_and_normalised_as_the_repository_says(tmp_path):
    modes = "cls_token max_tokens mean_tokens mean_sqrt_len_tokens weightedmean_tokens lasttoken"
    flags = {f"pooling_mode_{mode}": True for mode in modes.split()}
    peer = save_encoder(tmp_path, "Pooling", "Normalize", **flags)
    net = zoo.from_pretrained(tmp_path)
    for text, found in zip(TEXTS, net.embed(TEXTS), strict=True):
        x = outputs(peer, [net.tokenizer.encode(text)])[0].astype(float)
        weighted = np.average(x, 0, np.arange(len(x)) + 1)
        parts = np.r_[x[0], x.max(0), x.mean(0), x.sum(0) / len(x) ** 0.5, weighted, x[-1]]
        assert_close(found, parts / np.linalg.norm(parts))


def test_long_texts_are_cut_aloud_and_the_default_is_the_mean(tmp_path):
    peer = save_encoder(tmp_path)
    change(tmp_path / "sentence_bert_config.json", max_seq_length=7)
    net = zoo.from_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="1 of 3 texts are longer than 7"):
        found = net.embed(iter(TEXTS))
    assert_close(found[2], outputs(peer, [net.tokenizer.encode(TEXTS[2])[:7]])[0].mean(0))
    assert_close(net.embed(TEXTS[0]), found[0])
    assert net.embed([]).shape == (0, 36)
    with pytest.raises(TypeError, match="must be a string"):
        net.embed(["a", None])


def test_a_module_that_is_not_built_is_refused_by_name(tmp_path):
    save_encoder(tmp_path, "Pooling", "Dense")
    with pytest.raises(ValueError, match="Dense"):
        zoo.from_pretrained(tmp_path).embed(TEXTS)
