"""Telling running text from other columns, reading chats, and batches of sequences."""

import gzip
import json
import uuid
from pathlib import Path

import numpy as np
import pytest

from singa import data
from singa.data._documents import read_documents
from singa.data._padding import fitting, widths_for
from support.text_jobs import chat, sentence

RECIPES = Path(__file__).parents[1] / "fixtures/recipes"
PROSE = {
    "reviews": lambda n, rng: f"{sentence(rng, 6).capitalize()}, isn't it?",
    "shouting": lambda n, rng: sentence(rng, 12).upper(),
    "Chinese": lambda n, rng: "".join(rng.choice([*"这个产品非常好用我很喜欢"], 16)),
    "Hindi": lambda n, rng: " ".join(rng.choice(["यह", "बहुत", "अच्छा", "नहीं", "खाना"], 6)),
    "seldom given": lambda n, rng: "" if n % 5 else sentence(rng, 7),
    "often the same": lambda n, rng: "no comment" if n % 3 else sentence(rng, 7),
}
OTHER = {
    "ids": lambda n, rng: str(uuid.UUID(bytes=rng.bytes(16))),
    "codes": lambda n, rng: f"AB {n} X{n % 7} c-{n * 3} 9Z",
    "names": lambda n, rng: "{}, Mrs. {} {} ({})".format(*sentence(rng, 4).title().split()),
    "addresses": lambda n, rng: f"{n} {sentence(rng, 2).title()} Street, New York, NY 1{n:04}",
    "links": lambda n, rng: f"https://example.org/{sentence(rng, 6).replace(' ', '/')}",
    "answers": lambda n, rng: f"I {['do', 'do not', 'may'][n % 3]} agree with this statement",
    "many categories": lambda n, rng: f"worker in the {'x' * (n % 40 + 1)} trade",
    "short titles": lambda n, rng: sentence(rng, 3),
}


def load(cell, **options):
    rng = np.random.default_rng(0)
    rows = [{"c": cell(n, rng), "x": n % 7, "y": "ab"[n % 2]} for n in range(200)]
    return data.load(data.Rows(rows), **{"prose": True} | options)


@pytest.mark.parametrize("kind", [*PROSE, *OTHER])
def test_only_running_text_is_prose(kind):
    recipe = load((PROSE | OTHER)[kind]).recipe
    expected = ({"c": 0}, 4) if kind in PROSE else ({}, 3)
    assert (recipe.prose, recipe.to_dict()["version"]) == expected


def test_the_user_has_the_last_word():
    assert load(OTHER["short titles"], types={"c": "prose"}).recipe.prose
    assert load(OTHER["names"], types={"c": "text"}).recipe.prose
    assert not load(OTHER["answers"], types={"c": "text"}).recipe.prose
    assert not load(PROSE["reviews"], types={"c": "category"}).recipe.prose
    assert load(PROSE["reviews"], prose=False).recipe.identifiers == ("c",)
    with pytest.raises(data.DataError, match="only where an encoder"):
        load(PROSE["reviews"], prose=False, types={"c": "prose"})


def test_the_fingerprint_follows_the_words():
    edited = load(lambda n, rng: PROSE["reviews"](n, rng) + " No." * (n == 50))
    assert load(PROSE["reviews"]).fingerprint != edited.fingerprint


def test_the_fourth_recipe_format_reads():
    stored = json.loads((RECIPES / "table-4.json").read_text())
    recipe = data.Recipe.from_dict(stored)
    new = data.load_inputs(data.Rows([{"c": "so so", "x": 3}, {"c": None, "x": 5}]), recipe)
    assert (recipe.to_dict(), recipe.prose) == (stored, {"c": 0})
    assert new.inputs().tolist() == [[0, 0], [1, 1]]


def test_a_new_row_that_has_only_its_text_is_no_footnote(tmp_path):
    (path := tmp_path / "new.csv").write_text("c,x,y\nso so,1,\nNote: not for me,,\n")
    assert len(data.load_inputs(path, load(PROSE["reviews"]).recipe)) == 2


def test_chats_read_as_people_save_them(tmp_path):
    parts = [{"type": "text", "text": "Grüß"}, {"type": "text", "text": "dich\u2028"}]
    messages = [{"role": "developer", "content": "Be brief"}, *chat(parts, "Hi")]
    messages[2] |= {"weight": 1, "tool_calls": None}
    line = json.dumps({"id": 7, "messages": messages}, ensure_ascii=False)
    text = f'{line}\r\n\r\n{{"text": "So"}}'
    (tmp_path / "a.JSONL").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    plain = [{"role": "system", "content": "Be brief"}, *chat("Grüß\ndich\u2028", "Hi")]
    for name, encoding in ("a.JSONL", None), ("b.jsonl.gz", "utf-16"):
        path = tmp_path / name
        assert read_documents(path, encoding) == [(f"{path}:1", plain), (f"{path}:3", "So")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{'messages': []}", "is not JSON"),
        ({"prompt": "a"}, 'neither "messages" nor "text"'),
        ({"messages": "Hello"}, "must be a list"),
        ({"messages": chat("a", "b")[:1]}, "no reply"),
        ({"messages": [{"role": "human", "content": "a"}]}, "message 1: .* but is 'human'"),
        ({"messages": chat("a", None)}, 'message 2: "content" must be text'),
        ({"messages": chat([{"type": "image_url"}], "b")}, "only parts"),
        ({"messages": [*chat("a", "b"), chat("a", "c")[1] | {"weight": 0}]}, "'weight' is not"),
        ({"messages": chat("a", "b"), "tools": [{}]}, "has tools"),
        ({"text": "\ud800"}, "surrogate"),
    ],
)
def test_a_bad_chat_is_named_by_its_line(tmp_path, line, message):
    line = line if isinstance(line, str) else json.dumps(line)
    (path := tmp_path / "a.jsonl").write_text('{"text": "fine"}\n' + line)
    with pytest.raises(data.DataError, match=f"a.jsonl:2.*{message}"):
        read_documents(path, None)


def test_batches_of_sequences_have_few_widths_and_little_padding():
    lengths = np.random.default_rng(0).lognormal(5, 0.7, 2001).astype(int).clip(1, 1001)
    widths = widths_for(lengths, 1001)
    samples = data.Dataset(np.arange(2001))._with_widths(fitting(widths, lengths))
    loader = data.Loader(samples, batch_size=4)
    first, second = ([x for x, _ in loader.epoch(epoch)] for epoch in (0, 1))

    padded = [int(fitting(widths, lengths[x].max())) for x in first]
    assert len(set(padded)) <= 8 and max(padded) == 1001 and padded != sorted(padded)
    assert np.dot(padded, [len(x) for x in first]) < 1.25 * lengths.sum()
    assert sorted(np.concatenate(first)) == [*range(2001)]
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < 5


def test_a_system_message_beside_the_messages_comes_first(tmp_path):
    path, system = tmp_path / "chats.jsonl", {"role": "system", "content": "Be brief"}
    turns = [{"role": role, "content": "Hello"} for role in ("user", "assistant")]
    path.write_text(json.dumps({"system": "Be brief", "messages": turns}))
    assert read_documents(path, None)[0].content == [system, *turns]
    path.write_text(json.dumps({"system": "Be long", "messages": [system, *turns]}))
    with pytest.raises(data.DataError, match="Keep one"):
        read_documents(path, None)
