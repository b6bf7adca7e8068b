"""`singa train` on a table's text and on chats, and what is done with such runs."""

import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import singa as package
from singa import zoo
from singa._job.text import published, vectors
from singa._train.trainer import Trainer
from singa.zoo._table.features import Features
from support.optional import need
from support.runs import metrics, outcome, read_csv
from support.text_jobs import (
    CONTEXT,
    chat,
    save_decoder,
    save_encoder,
    write_chats,
    write_lines,
    write_reviews,
)
from support.text_models import greedy

REVIEWS = ["--data", "reviews.csv", "--encoder", "encoder"]
CHATS = ["decoder", "--data", "chats.jsonl"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "cache_dir", lambda: tmp_path / "cache")
    save_encoder(tmp_path / "encoder")
    save_decoder(tmp_path / "decoder")
    write_reviews(tmp_path / "reviews.csv")
    write_chats(tmp_path / "chats.jsonl")


def stop_at_step(monkeypatch, number):
    """Ctrl-C comes during this step of a run that has a folder."""
    take, steps = Trainer._take_step, iter(range(1, 10**6))

    def taking(self, batch):
        if self._folder and next(steps) == number:
            signal.raise_signal(signal.SIGINT)
        take(self, batch)

    monkeypatch.setattr(Trainer, "_take_step", taking)


def test_text_is_learnt_beside_the_other_columns_and_the_run_needs_nothing_else(singa):
    told = singa("train", *REVIEWS, "--epochs", 25, "--out", "run").out
    assert "Text: 'review', read by" in told and "'code' (nearly all distinct)" in told
    assert "Importance" in Path("run/report.html").read_text()
    shutil.rmtree("encoder")
    Path("run").rename("moved")

    new = write_reviews(Path("new.csv"), 60, seed=1)
    found = [line.split("\t")[1] for line in singa("predict", "moved", new).out.splitlines()]
    # Either column alone would get at most 0.85.
    assert np.mean(np.array(found) == [row[-1] for row in read_csv(new)[1:]]) > 0.95
    run = package.load_run("moved")
    assert run.evaluate()["accuracy"] == pytest.approx(metrics("moved")[-1]["val_accuracy"])
    rows = [{"review": None, "price": 2}, {"review": "good " * CONTEXT, "price": 2}]
    with pytest.warns(match="Cut short: 1 of the texts"):
        assert len(run.predict(package.data.Rows(rows))) == 2
    assert "ONNX file cannot hold" in singa("export", "moved", code=2).err
    assert "singa predict" in singa("generate", "moved", "Hi", code=2).err


def test_a_text_weighs_no_more_than_a_few_columns_however_long_its_vector():
    x = np.random.default_rng(0).normal(5, 0.01, (200, 3 + 2 * 400)).astype(np.float32)
    alone, beside = Features.fitted(x[:, :3], 8), Features.fitted(x, 8, [400, 400])
    assert beside.width == alone.width + 800
    assert 1.5 < beside.energy(x) / alone.energy(x[:, :3]) < 3


def test_vectors_are_cached_for_one_encoder_and_made_again_if_damaged(monkeypatch):
    net, rows = zoo.from_pretrained("encoder"), [[5, 6, 7], [8]]
    first = vectors.vectors_of(net, rows, print)
    np.testing.assert_allclose(first, net.embed_ids(rows), atol=1e-6)
    with monkeypatch.context() as patch:
        patch.setattr(type(net), "embed_ids", None)
        assert np.array_equal(vectors.vectors_of(net, rows, print), first)
    (entry,) = Path("cache/vectors").iterdir()
    entry.write_bytes(entry.read_bytes()[:-4] + b"oops")
    assert np.array_equal(vectors.vectors_of(net, rows, print), first)
    net.norm.scale.set_value(3.0)
    assert not np.allclose(vectors.vectors_of(net, rows, print), first)


def test_a_download_is_announced_and_a_failed_one_says_what_else_to_do(singa, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr(published, "_cached", lambda _: None)
    said = singa("train", "--data", "reviews.csv", code=1).err
    assert said.startswith("Downloading intfloat/e5-small-v2 from Hugging Face, to read the text")
    assert "--encoder DIR" in said and "--ignore" in said and not Path("runs").exists()


def test_e5_gets_its_prefix_in_training_and_afterwards():
    Path("encoder").rename("e5-tiny")
    run = package.train("reviews.csv", weights="e5-tiny", epochs=1)
    inputs = run._inputs(package.data.Rows([{"review": "so so", "price": 2}]), None, False).inputs()
    expected = zoo.from_pretrained("e5-tiny").embed("query: so so")
    np.testing.assert_allclose(inputs[0, 2:], expected, atol=1e-6)


@pytest.mark.parametrize(
    "arguments", [REVIEWS, [*REVIEWS, "--unfreeze"], CHATS], ids=["frozen", "unfrozen", "chats"]
)
def test_an_interrupted_run_resumes_exactly_from_its_own_files(singa, monkeypatch, arguments):
    monkeypatch.setattr("singa._job.table_plan.MOST_EPOCHS", 2)
    arguments = ["train", *arguments, "--epochs", 2]
    singa(*arguments, "--out", "whole")
    stop_at_step(monkeypatch, 3)
    singa(*arguments, "--out", "parts", code=130)
    for folder in "encoder", "decoder", "cache":
        shutil.rmtree(folder, ignore_errors=True)

    assert "Resuming epoch 1 after step 3" in singa("resume", "parts").out
    assert outcome("parts") == outcome("whole")
    run = package.load_run("parts")
    assert run.evaluate()["log_loss"] == pytest.approx(metrics("whole")[-1]["val_loss"], rel=1e-4)
    if "--unfreeze" in arguments:
        before = zoo.from_pretrained("parts/pretrained").embed("good")
        assert np.abs(run._reader.encoder.embed("good") - before).max() > 1e-4


def test_chats_teach_a_reply_that_holds_for_a_new_question_and_after_export(singa):
    assert singa("generate", "decoder", "Who?", "--max-tokens", 9).out != "Aye!\n"
    told = singa("train", *CHATS, "--lr", 0.01, "--out", "run").out
    assert "36 training and 4 validation chats" in told and "of which 180 are learnt" in told
    assert "Worst samples" in Path("run/report.html").read_text()
    assert Path("run/model.safetensors").stat().st_size < 12_000  # the adapters alone

    question = "the words and the user"
    singa("export", "run", "merged")
    for model in "run", "merged":
        assert singa("generate", model, question)[1:] == ("Aye!\n", "")
        assert singa("generate", model, question, "--int8")[1:] == ("Aye!\n", "")
    assert "give it to `generate`" in singa("export", "run", "--int8", code=2).err
    assert "stops at --max-tokens" in singa("generate", "run", question, "--max-tokens", 2).err
    assert "new or empty" in singa("export", "run", "decoder", code=2).err
    assert "singa generate" in singa("predict", "run", "chats.jsonl", code=2).err


def test_transformers_loads_an_export(singa):
    transformers = need("transformers")
    singa("train", *CHATS, "--lr", 0.01, "--out", "run")
    merged = singa("export", "run").out.strip()
    tokenizer = transformers.AutoTokenizer.from_pretrained(merged)
    asked = chat("the words and the user", "")[:1]
    ids = tokenizer.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    peer = transformers.AutoModelForCausalLM.from_pretrained(merged)
    assert tokenizer.decode(greedy(peer, ids, 9)) == "Aye!<|end|>"


def test_the_loss_is_the_mean_over_the_assistants_tokens_however_they_are_batched():
    chats = [chat("the " * n, "zq" * (n % 5) + "!") + chat("and", "so") * (n % 2) for n in range(9)]
    path = write_lines(Path("uneven.jsonl"), ({"messages": x} for x in chats))
    run = package.train("chats.jsonl", model="decoder", val=path, epochs=1)

    losses = []
    for ids, targets in map(run.model.tokenizer.chat_example, chats):
        logits = run.model.predict(run.model.tokenizer.pad([ids], CONTEXT))[0].astype(float)
        totals = np.log(np.exp(logits).sum(1))
        losses += [totals[n] - logits[n, x] for n, x in enumerate(targets) if x >= 0]
    assert run.history[0]["val_loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert run.evaluate(path)["perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-3)


def test_what_is_past_the_length_is_counted_and_said(singa):
    chats = [chat("a", "b"), chat("a", "z" * 40), chat("a", "q" * 50), chat("z" * 40, "b")]
    texts = [{"text": "z" * 60}, {"text": " "}]
    write_lines(Path("long.jsonl"), [*({"messages": x} for x in chats), *texts])
    options = "--max-length", 24, "--val", 0, "--epochs", 1, "--batch-size", 3
    told = singa("train", "decoder", "--data", "long.jsonl", *options).out
    for line in (
        "6 training and 0 validation chats and texts",
        "Chats cut short, since they go past the length of 24 tokens: 2, such as",
        "Chats left out, since every reply is empty or lies past the length of 24 tokens: 1,",
        "learnt in pieces: 1, such as",
        "Empty texts: 1, such as",
    ):
        assert line in told


def test_plain_text_is_learnt_whole_and_then_continued(singa):
    Path("book.txt").write_text("zq-" * 320)
    options = "--max-length", 24, "--val", 0, "--lr", 0.01, "--epochs", 4, "--out", "run"
    assert "Tokens: 960 in" in singa("train", "decoder", "--data", "book.txt", *options).out
    assert singa("generate", "run", "zq-z", "--max-tokens", 5).out == "q-zq-\n"


def test_workers_share_the_batches_and_agree_with_one_process():
    need("mpi4py")
    options = {"model": "decoder", "epochs": 1}
    shared, alone = (package.train("chats.jsonl", workers=n, **options) for n in (2, 1))
    assert metrics(shared.path) == [pytest.approx(metrics(alone.path)[0], rel=1e-3)]


def test_a_stored_language_run_still_writes_the_same(singa):
    stored = Path(__file__).parents[1] / "fixtures" / "language-run"
    assert singa("generate", stored, "the words and the user").out == "Aye!\n"
    recipe = json.loads((stored / "run.json").read_text())["recipe"]
    assert package.load_run(stored).recipe.to_dict() == recipe


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data chats.jsonl", "tune a published model"),
        ("decoder", "a file of chats or text"),
        ("decoder --data reviews.csv", "not a file that a language model learns from"),
        ("encoder --data chats.jsonl", "is an encoder"),
        ("decoder --data chats.jsonl --unfreeze", "--unfreeze .* does not apply"),
        ("decoder --data chats.jsonl --label y", "--label .* does not apply"),
        ("decoder --data chats.jsonl --max-length 97", "at most 96 tokens"),
        ("decoder --data chats.jsonl --max-length 4", "nothing to learn"),
        ("--data reviews.csv --rank 4", "--rank .* is for tuning a language model"),
        ("--data reviews.csv --ignore review --encoder encoder", "no column of it"),
        ("--data reviews.csv --ignore review --unfreeze", "leave out --unfreeze"),
    ],
)
def test_bad_options_name_their_cause_and_write_nothing(singa, arguments, message):
    assert re.search(message, singa("train", *arguments.split(), code=2).err)
    assert not Path("runs").exists()
