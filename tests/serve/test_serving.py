import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import singa
from singa import zoo
from singa._cli import main
from support import tasks, twins
from support.optional import need
from support.published import made_up_resnet18
from support.serving import FORM, form, pictures_form, post, post_json, serving

for module in ("starlette", "uvicorn", "python_multipart"):
    need(module)

CLASSES = ["<b>red<b>", "green", "blue"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("serving"), np.random.default_rng(0)
    for channel, name in enumerate(CLASSES):
        (place := folder / "photos" / name).mkdir(parents=True)
        for number in range(16):
            pixels = rng.integers(0, 170, (40, 50, 3), np.uint8)
            pixels[..., channel] += 80
            Image.fromarray(pixels).save(place / f"{number}.{'jpg' if number % 2 else 'png'}")
    options = ["--data", folder / "photos", "--size", 8, "--batch-size", 8, "--out", folder / "run"]
    assert main(["train", *map(str, options), "--epochs", "5"]) == 0
    return folder


@pytest.fixture(scope="module")
def address(folder):
    with serving(folder / "run") as address:
        yield address


def test_sixteen_clients_at_once_each_get_their_own_answer(folder, address):
    assert urlsplit(address).hostname == "127.0.0.1"
    files = sorted(folder.glob("photos/*/*"))
    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(lambda file: post(address, form(file.read_bytes())), files))
    expected = singa.load_run(folder / "run").predict(files, top=5)
    for file, prediction, (status, answer) in zip(files, expected, answers, strict=True):
        got = {guess["label"]: guess["probability"] for guess in answer["predictions"]}
        assert (status, next(iter(got))) == (200, file.parent.name)
        assert got == pytest.approx(prediction.top, rel=1e-3)


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (form(b"words"), FORM, 400, "a.png is not an image in a known format"),
        (form(b""), FORM, 400, "is an empty file"),
        (form(b"P6 9 9 255 short"), FORM, 400, "cannot be decoded"),
        (form(b"P6 90000 90000 255 "), FORM, 400, "past the limit of 178,956,970 pixels"),
        (form(b"x", 'name="photo"; filename="a"'), FORM, 400, "form field `image`"),
        (form(b"x", 'name="image"'), FORM, 400, "as a file"),
        (form(b"x", end=b"") * 65 + form(b"y"), FORM, 400, "files is 64"),
        (form(b"P6 5000 4000 255 "), FORM, 400, "a.png is 5000 x 4000, past the limit of 17,000"),
        (form(b"x"), FORM | {"Host": "rebound.example"}, 400, "only to localhost"),
        (b"raw bytes", {}, 400, "form field `image`"),
        (b"no fence", FORM, 400, "multipart"),
        (b"", FORM | {"Content-Length": "20000001"}, 413, "limit of 20 MB"),
    ],
)
def test_a_bad_upload_gets_its_cause(address, body, headers, status, cause):
    got, answer = post(address, body, headers)
    assert got == status and cause in answer["error"]


def test_the_limit_holds_for_a_body_of_unstated_length(address):
    status, answer = post(address, iter([form(b"", end=b""), *[bytes(1_000_000)] * 21]))
    assert status == 413 and "20 MB" in answer["error"]


def test_health_names_the_run_and_its_epoch_under_any_local_name(folder, address):
    epoch = singa.load_run(folder / "run").epoch
    expected = {"status": "ok", "run": "run", "epoch": epoch, "task": "classify", "model": "cnn"}
    for host in "localhost:80", "127.0.0.1", "[::1]:9999":
        assert post(address, None, {"Host": host}, "GET", "/health") == (200, expected)


def test_several_pictures_are_answered_in_order(folder, address):
    files = [folder / "photos" / name / "0.png" for name in CLASSES]
    _, answer = post(address, pictures_form(files))
    assert [result["predictions"][0]["label"] for result in answer["results"]] == CLASSES


def test_rows_come_in_three_forms_and_bad_ones_get_their_cause(tmp_path):
    options, _ = tasks.write("regress", tmp_path)
    assert (
        main(["train", "mlp", *map(str, options), "--epochs", "2", "--out", f"{tmp_path}/run"]) == 0
    )
    row = {"area": 80, "town": "Oslo", "noise": "0.5"}
    with serving(tmp_path / "run") as address:
        first, *others = (post_json(address, sent) for sent in (row, [row], {"rows": [row]}))
        assert others == [first] * 2 and list(first[1]["values"]) == ["price"]
        assert "area" in post_json(address, [row | {"area": 8e7}] * 9)[1]["warnings"][0]
        for sent, status, cause in [
            ({"area": 80}, 400, "town"),
            (row | {"area": "large"}, 400, "large"),
            ([], 400, "Send rows"),
            ([1], 400, "Send rows"),
            ([{}] * 10_001, 413, "at most 10,000 rows"),
        ]:
            got, answer = post_json(address, sent)
            assert got == status and cause in answer["error"]
        assert "not JSON" in post(address, b"[" * 100_000, {})[1]["error"]
        assert "5 MB" in post(address, b"", {"Content-Length": "5000001"})[1]["error"]


def test_a_zoo_model_answers_with_imagenets_five_likeliest(folder, tmp_path):
    weights = twins.publish(tmp_path, made_up_resnet18(1000), {})
    file, net = folder / "photos/blue/0.png", zoo.create("resnet18", pretrained=weights)
    best = np.argsort(-net.predict(net.preprocessing(file))[0])[:5]
    with serving("resnet18", "--weights", weights) as address:
        _, answer = post(address, form(file.read_bytes()))
    assert [guess["label"] for guess in answer["predictions"]] == [net.classes[i] for i in best]
    assert net.classes[0] == "tench, Tinca tinca"


def test_what_cannot_be_served_is_refused(folder, capsys):
    def refusal(*arguments):
        assert main(["serve", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    assert "neither a run folder nor a model" in refusal(folder / "nothing", "--port", 0)
    assert "no pretrained weights" in refusal("cnn", "--port", 0)
    assert "is a run" in refusal(folder / "run", "--weights", folder, "--port", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Change --port" in refusal(folder / "run", "--port", taken.getsockname()[1])
