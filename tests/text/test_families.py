"""Each family gives what `transformers` gives, and reads and writes its folders."""

import pickle

import numpy as np
import pytest

from singa import tensor, zoo
from support.optional import need
from support.published import needs_everything
from support.text_models import (
    DECODERS,
    ENCODERS,
    ROPES,
    assert_close,
    change,
    greedy,
    outputs,
    random_ids,
    save_random,
    save_tokenizer,
)


@pytest.mark.parametrize("kind", [*ENCODERS, *DECODERS, *ROPES])
def test_padded_rows_greedy_tokens_and_saved_folders_match(kind, tmp_path):
    peer, ids = save_random(kind, tmp_path), random_ids(3, 23)
    net = zoo.from_pretrained(tmp_path)
    mask = np.ones_like(ids)
    mask[1, 14:] = mask[2, :6] = 0
    for row, is_token, found in zip(ids, mask == 1, net.predict(ids, mask), strict=True):
        assert_close(found[is_token], outputs(peer, row[is_token][None])[0])
    if kind in DECODERS:
        assert list(net.generate_ids(ids[0], 12)) == greedy(peer, ids[0], 12)

    net.save_pretrained(tmp_path / "again")
    kept = type(peer if kind not in ENCODERS else peer.base_model)
    again, report = kept.from_pretrained(tmp_path / "again", output_loading_info=True)
    assert not report["unexpected_keys"]
    assert all("pooler" in name and "Masked" in str(type(peer)) for name in report["missing_keys"])
    assert_close(outputs(again, ids), outputs(peer, ids), 1e-6)


def test_sharded_halves_stay_halves_on_each_device_and_in_each_mode(tmp_path, dev, use_graph):
    peer = save_random("mistral", tmp_path, dtype="float16", shard="20KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    net, ids = zoo.from_pretrained(str(tmp_path)), random_ids(2, 11)
    net.to_device(dev)
    net.graph(use_graph)
    assert_close(net.predict(ids), outputs(peer, ids))
    assert list(net.generate_ids(ids[0], 4)) == greedy(peer, ids[0], 4)
    assert {x.dtype for x in net.get_params().values()} == {tensor.float16}


def test_an_encoder_takes_its_own_padding_and_lists_of_ids(tmp_path):
    peer = save_random("roberta", tmp_path)
    net = pickle.loads(pickle.dumps(zoo.from_pretrained(tmp_path)))
    expected = outputs(peer, [[5, 6, 7]])[0]
    assert_close(net.predict(np.array([[5, 6, 7, 1], [5, 6, 7, 8]]))[0, :3], expected)
    assert_close(net.predict([[5, 6, 7], [5, 6, 7, 8]])[0, :3], expected)


def test_the_configs_padding_id_is_a_token_where_the_mask_or_the_tokenizer_says_so(tmp_path):
    peer, ids = save_random("roberta", tmp_path), np.array([[1, 5, 1, 7, 1]])
    assert_close(zoo.from_pretrained(tmp_path).predict(ids, ids > 0), outputs(peer, ids))
    save_tokenizer(tmp_path)
    change(tmp_path / "tokenizer_config.json", pad_token="<|pad|>")
    found = zoo.from_pretrained(tmp_path).predict([[*ids[0], 0, 0]])
    assert_close(found[:, :5], outputs(peer, ids))


def test_the_older_spelling_of_rope_settings_is_read(tmp_path):
    peer, ids = save_random("linear", tmp_path), random_ids(3, 23)
    older = {"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 5}}
    change(tmp_path / "config.json", rope_parameters=None, **older)
    assert_close(zoo.from_pretrained(tmp_path).predict(ids), outputs(peer, ids))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_type": "gemma"}, "'gemma'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_act": "mish"}, "'mish'"),
        ({"rope_scaling": {"type": "longrope"}}, "'longrope'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ({"hidden_size": "wide"}, "hidden_size is 'wide'"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_hidden_layers": 1}, "no place, such as 'layers.1"),
        ({"intermediate_size": 51}, r"gate_proj.weight of shape \(51, 36\)"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(llama, settings, named):
    change(llama / "config.json", **settings)
    with pytest.raises(ValueError, match=named):
        zoo.from_pretrained(llama)


def test_missing_and_damaged_files_are_named(llama):
    weights = llama / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged or incomplete"):
        zoo.from_pretrained(llama)
    weights.rename(llama.parent / "outside.safetensors")
    with pytest.raises(FileNotFoundError, match=r"no model\.safetensors"):
        zoo.from_pretrained(llama)
    change(llama / "model.safetensors.index.json", weight_map={"x": "../outside.safetensors"})
    with pytest.raises(ValueError, match="not a file beside it"):
        zoo.from_pretrained(llama)
    with pytest.raises(FileNotFoundError, match=r"not a folder with a config\.json"):
        zoo.from_pretrained(llama / "nowhere")


def test_ids_that_the_model_cannot_take_are_refused(llama):
    net = zoo.from_pretrained(llama)
    for ids, why in ([[301]], "token ids"), ([[-2]], "token ids"), (random_ids(1, 81), "1 to 80"):
        with pytest.raises(ValueError, match=why):
            net.predict(ids)


def test_a_head_for_a_task_is_left_out_aloud(tmp_path):
    save_random("bert", tmp_path, model="BertForSequenceClassification")
    with pytest.warns(UserWarning, match="classifier"):
        zoo.from_pretrained(tmp_path)


def test_saving_does_not_mix_two_models(llama, tmp_path):
    change(tmp_path / "other" / "modules.json")
    with pytest.raises(FileExistsError, match=r"modules\.json"):
        zoo.from_pretrained(llama).save_pretrained(tmp_path / "other")


@needs_everything
def test_smollm2_matches_in_tokens_logits_and_text():
    name, transformers = "HuggingFaceTB/SmolLM2-135M-Instruct", need("transformers")
    net, tokenizer = zoo.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    chat = [{"role": "user", "content": "Name a café in Paris."}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    assert net.tokenizer.encode_chat(chat) == ids
    logits, expected = net.predict([ids, ids[:9]]), outputs(peer, [ids])[0]
    assert_close(logits[0], expected, 1e-3)
    assert_close(logits[1, :9], expected[:9], 1e-3)
    assert net.generate(chat, 8) == tokenizer.decode(greedy(peer, ids, 8), skip_special_tokens=True)


def test_adapters_beside_the_weights_are_refused(llama):
    change(llama / "adapter_config.json", peft_type="LORA")
    with pytest.raises(ValueError, match="adapters are not read"):
        zoo.from_pretrained(llama)


def test_a_model_that_is_cached_shows_no_bar(llama, monkeypatch, capsys):
    def download(*_, tqdm_class, **__):
        assert list(tqdm_class(range(2), desc="Fetching", disable=False)) == [0, 1]
        return llama

    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: llama / "config.json")
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert zoo.from_pretrained("owner/model").context == 80
    assert "Fetching" not in capsys.readouterr().err
