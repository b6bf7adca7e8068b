"""The cache, the choice of tokens, and the text that they make."""

import json
from unittest import mock

import numpy as np
import pytest

from singa import zoo
from singa.zoo._text.block import Block
from singa.zoo._text.reading import Reading
from singa.zoo._text.sampling import Sampler
from support.modes import planning
from support.optional import need
from support.text_models import (
    TEMPLATE,
    assert_close,
    change,
    greedy,
    outputs,
    random_ids,
    save_random,
)


@pytest.mark.parametrize("window", [None, 150])
def test_a_long_text_is_read_in_parts_into_a_cache_that_grows(tmp_path, window):
    peer = save_random("mistral", tmp_path, max_position_embeddings=700, sliding_window=window)
    reading, ids = Reading(zoo.from_pretrained(tmp_path)), random_ids(514)
    found = [reading.read(part) for part in np.split(ids, [511, 512, 513])]
    assert_close(np.array(found), outputs(peer, ids[None])[0, 510:])


def test_later_tokens_run_no_layer_and_plan_nothing_but_follow_changes(llama):
    net = zoo.from_pretrained(llama)
    first = list(net.generate_ids([5, 6, 7], 5))
    with planning() as plans, mock.patch.object(Block, "forward") as forward:
        assert len(list(net.generate_ids([8, 9], 20))) == 20
    assert plans.call_count == forward.call_count == 0

    with net.norm.register_forward_hook(lambda _layer, _args, y: y * -1):
        assert list(net.generate_ids([5, 6, 7], 5)) != first
    assert list(net.generate_ids([5, 6, 7], 5)) == first
    net.norm.set_params(scale=-np.asarray(net.norm.scale))
    assert list(net.generate_ids([5, 6, 7], 5)) != first


def test_the_repository_gives_the_defaults(llama, llama_peer):
    change(llama / "generation_config.json", repetition_penalty=3.0)
    net, ids = zoo.from_pretrained(llama), [5, 6, 7]
    expected = greedy(llama_peer, ids, 30, repetition_penalty=3.0)
    assert list(net.generate_ids(ids, 30)) == expected != greedy(llama_peer, ids, 30)
    net.generation["do_sample"] = True
    sampled = [list(net.generate_ids(ids, 30, seed=seed)) for seed in (1, 1, 2)]
    assert sampled[0] == sampled[1] != sampled[2]
    assert list(net.generate_ids(ids, 30, temperature=0)) == expected
    net.generation["num_beams"] = 4
    with pytest.raises(ValueError, match="num_beams"):
        net.generate("the")


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 1}, [2, 4, 1, 3]),
        ({"temperature": 0.5}, [4, 16, 1, 9]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_p": 0.75}, [2, 4, 0, 3]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_as_often_as_they_should_be(settings, weights):
    sample = Sampler({}, seed=0, **settings)
    counts = np.bincount([sample(np.log([2.0, 4, 1, 3]), []) for _ in range(3000)], minlength=4)
    np.testing.assert_allclose(counts / 3000, np.divide(weights, sum(weights)), atol=0.025)
    assert list(counts == 0) == [not weight for weight in weights]


def test_a_reply_says_why_it_ended(llama):
    net = zoo.from_pretrained(llama)
    reply = net.stream(random_ids(77))
    assert "".join(reply) == net.generate(random_ids(77))
    assert (len(reply.ids), reply.finish_reason) == (3, "length")
    net.generation["eos_token_id"] = reply.ids[0]
    ended = net.stream(random_ids(77))
    assert (list(ended), ended.ids, ended.finish_reason) == ([], reply.ids[:1], "stop")


@pytest.mark.parametrize(
    ("stop", "text"),
    [([], "né 猫 ab aac!"), (["ac", "!"], "né 猫 ab a"), (["!?"], "né 猫 ab aac!")],
)
def test_pieces_hold_whole_characters_and_end_before_a_stop(llama, stop, text):
    tokenizer = zoo.from_pretrained(llama).tokenizer
    tokens = iter(tokenizer.encode("né 猫 ab aac!"))
    reply = zoo.Reply(tokenizer, [9], tokens, ends=[2], stop=stop, continues=True)
    pieces = list(reply)
    assert "".join(pieces) == text and len(pieces) > 4 and all(pieces)
    assert reply.finish_reason == ("length" if text.endswith("!") else "stop")


@pytest.mark.parametrize(
    ("prompt", "options", "named"),
    [
        ("", {}, "0 tokens"),
        ("x" * 80, {}, "80 tokens"),
        ([301], {}, "token id"),
        (["one", "two"], {}, "one string"),
        ([{"role": "user"}], {}, "'content'"),
        ("\ud800", {}, "Unicode"),
        ("x", {"max_tokens": 0}, "max_tokens"),
        ("x", {"temperature": float("nan")}, "temperature"),
        ("x", {"top_p": 2}, "top_p"),
        ("x", {"top_k": 0.5}, "top_k"),
        ("x", {"stop": [""]}, "stop"),
        ("x", {"beams": 2}, "beams"),
    ],
)
def test_bad_requests_are_refused_before_the_first_piece(llama, prompt, options, named):
    with pytest.raises((ValueError, TypeError), match=named):
        zoo.from_pretrained(llama).stream(prompt, **options)


def test_bytes_after_a_prompt_that_ends_in_bytes_are_whole_characters(llama):
    tokenizers = need("tokenizers")
    vocabulary = {f"<0x{n:02X}>": n for n in range(256)}
    made = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    made.decoder = tokenizers.decoders.ByteFallback()
    made.save(str(llama / "tokenizer.json"))
    tokenizer = zoo.from_pretrained(llama).tokenizer
    prompt, tokens = tokenizer.encode("猫猫猫"), iter(tokenizer.encode("犬\n"))
    reply = zoo.Reply(tokenizer, prompt, tokens, ends=[], stop=[], continues=True)
    assert list(reply) == ["犬", "\n"]


def test_a_base_models_reply_stops_at_the_token_that_chats_teach_also_once_saved(llama, tmp_path):
    template = TEMPLATE.replace("{{ eos_token }}", "<|pad|>")
    change(llama / "tokenizer_config.json", chat_template=template)
    net = zoo.from_pretrained(llama)
    with mock.patch.object(Sampler, "__call__", side_effect=[9, 0, 9]):
        assert list(net.generate_ids([{"role": "user", "content": "the"}], 3)) == [9, 0]
    net.generation["repetition_penalty"] = 1.5
    net.save_pretrained(tmp_path / "saved")
    saved = json.loads((tmp_path / "saved" / "generation_config.json").read_text())
    assert (saved["eos_token_id"], saved["repetition_penalty"]) == ([2, 0], 1.5)
