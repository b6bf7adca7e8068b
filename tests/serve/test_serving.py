import http.client
import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import singa
from singa import zoo
from singa._cli import main
from support import twins
from support.optional import need
from support.published import made_up_resnet18, needs_everything

for module in ("starlette", "uvicorn", "python_multipart"):
    need(module)

CLASSES = ["<b>red<b>", "green", "blue"]
FORM = {"Content-Type": "multipart/form-data; boundary=fence"}


@contextmanager
def serving(*arguments):
    """The address of a server, which must end quietly on Ctrl-C."""
    command = [sys.executable, "-m", "singa", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield line.split()[-1]
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
            assert process.returncode == 130
        finally:
            process.kill()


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
    assert main(["train", *map(str, options)]) == 0
    return folder


@pytest.fixture(scope="module")
def address(folder):
    with serving(folder / "run") as address:
        yield address


def form(content, field='name="image"; filename="a.png"', end=b"--fence--\r\n"):
    head = f"--fence\r\nContent-Disposition: form-data; {field}\r\n\r\n"
    return head.encode() + content + b"\r\n" + end


def post(address, body, headers=FORM):
    with closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=100)) as connection:
        connection.request("POST", "/api", body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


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
        (form(b"words"), FORM, 400, "not an image in a known format"),
        (form(b""), FORM, 400, "is an empty file"),
        (form(b"P6 9 9 255 short"), FORM, 400, "cannot be decoded"),
        (form(b"P6 90000 90000 255 "), FORM, 400, "past the limit of 178,956,970 pixels"),
        (form(b"x", 'name="photo"; filename="a"'), FORM, 400, "form field `image`"),
        (form(b"x", 'name="image"'), FORM, 400, "as a file"),
        (form(b"x", end=form(b"y")), FORM, 400, "one picture at a time"),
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


@needs_everything
def test_the_page_classifies_chosen_and_dropped_pictures(folder, address):
    api = need("playwright.sync_api")
    api.expect.set_options(timeout=60_000)
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        likeliest = page.locator("li span").first

        page.set_input_files("input", folder / "photos" / CLASSES[0] / "0.png")
        api.expect(likeliest).to_have_text(CLASSES[0])
        api.expect(page.locator("img")).to_be_visible()
        page.evaluate(drop, list((folder / "photos/blue/0.png").read_bytes()))
        api.expect(likeliest).to_have_text("blue")
        page.evaluate(drop, list(b"words"))
        api.expect(page.get_by_role("status")).to_contain_text("not an image")
        api.expect(page.locator("li")).to_have_count(0)
    assert not errors
    assert {url for url in requests if not url.startswith("blob:")} == {address, f"{address}api"}
