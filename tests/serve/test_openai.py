"""OpenAI's own client against `singa serve`, and a table's text through `/api`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import singa
from singa import zoo
from support.optional import need
from support.serving import post, post_json, serving
from support.text_jobs import CONTEXT, WIDTH, chat, save_encoder, write_reviews

RUN = Path(__file__).parents[1] / "fixtures" / "language-run"
ASKED = {"model": "any", "messages": chat("the words and the user", "")[:1]}


@pytest.fixture(scope="module")
def openai():
    need("starlette"), need("tokenizers")
    return need("openai")


def client_of(openai, model):
    with serving(model) as address:
        direct = openai.DefaultHttpxClient(trust_env=False)
        options = {"api_key": "none", "max_retries": 0, "http_client": direct}
        with openai.OpenAI(base_url=f"{address}v1", **options) as client:
            yield client


@pytest.fixture(scope="module")
def writer(openai):
    yield from client_of(openai, RUN)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def reader(openai, encoder):
    yield from client_of(openai, encoder)


def test_a_reply_comes_whole_or_in_pieces(writer):
    whole = writer.chat.completions.create(**ASKED, n=1, presence_penalty=0, user="me", seed=None)
    (choice,), usage = whole.choices, whole.usage
    assert (choice.message.content, choice.finish_reason) == ("Aye!", "stop")
    prompt = singa.load_run(RUN).model.tokenizer.encode_chat(ASKED["messages"])
    assert (usage.prompt_tokens, usage.total_tokens) == (len(prompt), len(prompt) + 5)

    options = {"stream": True, "stream_options": {"include_usage": True}}
    first, *pieces, end, last = writer.chat.completions.create(**ASKED, **options)
    assert [piece.choices[0].delta.content for piece in pieces] == [*"Aye!"]
    assert (first.choices[0].delta.role, end.choices[0].finish_reason) == ("assistant", "stop")
    assert (last.choices, last.usage) == ([], usage)
    assert [model.id for model in writer.models.list()] == [whole.model] == [RUN.name]
    assert writer.models.retrieve(RUN.name).id == RUN.name


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_tokens": 2}, ("Ay", "length")),
        ({"max_completion_tokens": 3}, ("Aye", "length")),
        ({"stop": ["x", "e!"]}, ("Ay", "stop")),
        ({"temperature": 2, "top_p": 0}, ("Aye!", "stop")),
    ],
)
def test_options_are_obeyed(writer, options, expected):
    (choice,) = writer.chat.completions.create(**ASKED, **options).choices
    assert (choice.message.content, choice.finish_reason) == expected


def test_a_seed_decides_a_reply_among_other_requests_and_after_one_that_left(writer):
    def draw(seed):
        options = {"temperature": 2, "seed": seed, "max_tokens": 20}
        asked = ASKED | {"messages": [{"role": "system", "content": "#" * 20}]}
        return writer.chat.completions.create(**asked, **options).choices[0].message.content

    alone = [draw(seed) for seed in range(6)]
    for _ in range(10):  # more than may be under way at once
        with writer.chat.completions.create(**ASKED, stream=True) as stream:
            next(stream)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(draw, range(6))) == alone and len(set(alone)) > 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"n": 2}, "'n' is not supported"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"logprobs": True}, "logprobs"),
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"min_p": 0.1}, "min_p"),
        ({"temperature": "hot"}, "must be a number from 0 to 2"),
        ({"max_tokens": 0}, "from 1 up"),
        ({"messages": []}, "must be a list"),
        ({"messages": chat("a", "b")}, "last message"),
        ({"messages": chat([{"type": "image_url"}], "")[:1]}, "only parts"),
        ({"messages": chat("#" * CONTEXT, "")[:1], "stream": True}, "Shorten it"),
        ({"messages": chat("#" * 10**6, "")[:1]}, "Shorten it"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(openai, writer, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        writer.chat.completions.create(**ASKED, extra_body=fields)


@pytest.mark.parametrize(("body", "status"), [("{", 400), ("[]", 400), ("", 413)])
def test_a_bad_body_gets_an_error_in_openais_form(writer, body, status):
    headers = {"Content-Length": str(len(body) or 10**7)}
    found, answer = post(str(writer.base_url), body, headers, path="/v1/chat/completions")
    assert (found, answer["error"]["type"]) == (status, "invalid_request_error")


@pytest.mark.parametrize("form", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings_are_the_models_own(reader, encoder, form):
    texts, net = ["the user asks " * (n % 3 + 1) for n in range(70)], zoo.from_pretrained(encoder)
    found = reader.embeddings.create(model="any", input=texts, dimensions=WIDTH, **form)
    np.testing.assert_allclose([x.embedding for x in found.data], net.embed(texts), atol=1e-5)
    assert [x.index for x in found.data] == [*range(70)]
    assert found.usage.total_tokens == sum(map(len, net.tokenize(texts)[0]))


def test_embeddings_that_would_be_wrong_are_refused(openai, reader, writer):
    for client, fields, message in [
        (reader, {"input": ["a", "#" * 200]}, "Input 1 is past"),
        (reader, {"input": [[1, 2]]}, "must be text"),
        (reader, {"input": ""}, "empty"),
        (reader, {"input": "a", "dimensions": 8}, "have 16 numbers"),
        (writer, {"input": "a"}, "serve an encoder"),
    ]:
        with pytest.raises(openai.BadRequestError, match=message):
            client.embeddings.create(model="any", **fields)
    with pytest.raises(openai.BadRequestError, match="is an encoder"):
        reader.chat.completions.create(**ASKED)


def test_a_row_with_text_gets_what_predict_gives(encoder, tmp_path):
    need("starlette")
    table = write_reviews(tmp_path / "reviews.csv")
    run = singa.train(table, encoder=encoder, epochs=25, out=tmp_path / "run")
    rows = [
        {"review": f"the user asks and {x}", "price": 2} for x in ("good good", "vilify vilify")
    ]
    with serving(run.path) as address:
        results = post_json(address, rows)[1]["results"]
    assert [tuple(x["predictions"][0].values()) for x in results] == [
        (x[1], pytest.approx(x[2], abs=1e-5)) for x in run.predict(singa.data.Rows(rows))
    ]
    assert results[0]["predictions"] != results[1]["predictions"]
