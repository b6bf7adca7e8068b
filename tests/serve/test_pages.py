"""The report and the served page, in Chromium: on a phone and a desktop, light and dark."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import singa
from singa._cli import main
from support import tasks
from support.optional import need
from support.published import needs_everything
from support.serving import serving
from support.text_jobs import save_encoder

pytestmark = needs_everything

LOOKS = list(product([390, 1280], ["light", "dark"]))
LONG = "a very long class name that differs only at its end, number {} <b>".format
# The colours of all visible text, each with the first opaque colour behind it.
COLOURS = """() => [...document.querySelectorAll("body *")]
    .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.data?.trim()))
    .map(e => {
        const numbers = text => text.match(/[\\d.]+/g).map(Number), style = getComputedStyle(e);
        let paper;
        for (let at = e; !paper || paper[3] < 1; at = at.parentElement)
            paper = numbers(getComputedStyle(at).backgroundColor);
        const ink = numbers(e.tagName === "text" ? style.fill : style.color);
        return [ink.slice(0, 3), paper.slice(0, 3)];
    })"""
DROP = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def api():
    api = need("playwright.sync_api")
    api.expect.set_options(timeout=60_000)
    return api


@pytest.fixture(scope="module")
def browser(api):
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.requested = []
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


def trained(task, folder):
    options, inputs = tasks.write(task, folder)
    assert main(["train", *map(str, options), "--epochs", "10", "--out", f"{folder}/run"]) == 0
    return folder / "run", inputs


def check_each_look(page):
    """Nothing pushes the page wider than the screen, and all text has WCAG's contrast."""
    for width, scheme in LOOKS:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        levels = np.array(page.evaluate(COLOURS)) / 255
        linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
        ink, paper = (linear @ [0.2126, 0.7152, 0.0722] + 0.05).T
        assert np.maximum(ink / paper, paper / ink).min() >= 4.5
        assert (np.median(paper) < 0.2) == (scheme == "dark")
        yield width


def test_ten_long_classes_fit_a_phone_and_stay_distinct(page, tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.integers(10, size=6000)
    labels = [f'"{LONG(kind)}"' for kind in kinds]
    tasks.write_table(
        tmp_path / "t.csv", {"x": (kinds + rng.normal(0, 0.4, 6000)).round(2), "y": labels}
    )
    singa.train(tmp_path / "t.csv", model="mlp", epochs=2, out=tmp_path / "run")
    page.goto((tmp_path / "run/report.html").as_uri())
    for width in check_each_look(page):
        cells = [
            cell.bounding_box() for cell in page.locator(".matrix tbody tr:first-child *").all()
        ]
        assert all(box["x"] >= 0 and box["x"] + box["width"] <= width for box in cells)
        names = page.locator(".matrix tbody th")
        assert names.all_inner_texts() == [f"{n + 1} {LONG(n)}" for n in range(10)]
        assert names.evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
    assert len(page.requested) == 1


def test_pictures_are_chosen_or_dropped(api, page, tmp_path):
    run, photos = trained("pictures", tmp_path)
    likeliest = page.locator("li span").first
    with serving(run) as address:
        page.goto(address)
        api.expect(page.locator("#about")).to_have_text("Run run, epoch 10: cnn")
        page.set_input_files("input", photos / "red/0.png")
        api.expect(likeliest).to_have_text("red")
        api.expect(page.locator("img")).to_be_visible()
        assert len(list(check_each_look(page))) == 4
        page.evaluate(DROP, list((photos / "blue/0.png").read_bytes()))
        api.expect(likeliest).to_have_text("blue")
        page.evaluate(DROP, list(b"words"))
        api.expect(page.get_by_role("status")).to_contain_text("dropped.png is not an image")
        api.expect(page.locator("li")).to_have_count(0)
        assert len(list(check_each_look(page))) == 4
    assert {url for url in page.requested if url.startswith("http")} == {address, f"{address}api"}


def test_a_mask_is_laid_over_its_picture(api, page, tmp_path):
    run, images = trained("segment", tmp_path)
    Image.open(images / "0.png").resize((900, 600)).save(wide := tmp_path / "wide.png")
    with serving(run) as address:
        page.goto(address)
        page.set_input_files("input", wide)
        api.expect(page.locator("canvas")).to_be_visible()
        for _ in check_each_look(page):
            over, under = (page.locator(name).bounding_box() for name in ("canvas", "img"))
            assert over == pytest.approx(under, abs=1)
        alphas = "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data"
        tinted = f"c => ({alphas})(c).filter((x, i) => i % 4 == 3 && x).length / c.width / c.height"
        (expected,) = singa.load_run(run).predict(wide)
        assert page.locator("canvas").evaluate(tinted) == pytest.approx(
            1 - expected.shares["0"], 0.02
        )
    page.goto((run / "report.html").as_uri())
    for _ in check_each_look(page):
        assert page.locator("figure img").first.bounding_box()["width"] > 90


def test_a_row_is_typed_in(api, page, tmp_path):
    run, _ = trained("regress", tmp_path)
    row = {"area": "120", "town": "Oslo", "noise": "0"}
    tasks.write_table(tmp_path / "row.csv", {name: [cell] for name, cell in row.items()})
    (expected,) = singa.load_run(run).predict(tmp_path / "row.csv")
    with serving(run) as address:
        page.goto(address)
        for name, cell in row.items():
            page.get_by_label(name).fill(cell)
        page.get_by_role("button").click()
        api.expect(page.locator("li span")).to_have_text(["price", f"{expected.value:,.0f}"])
        assert len(list(check_each_look(page))) == 4
    page.goto((run / "report.html").as_uri())
    for _ in check_each_look(page):
        api.expect(page.get_by_role("img", name="Predicted against true: price")).to_be_visible()


def test_the_chat_page_streams_replies_and_keeps_the_users_text_as_text(api, page):
    with serving(Path(__file__).parents[1] / "fixtures" / "language-run") as address:
        page.goto(address)
        page.get_by_label("Message").fill("the words and the user")
        page.get_by_role("button").click()
        api.expect(page.locator("#log p")).to_have_text(["the words and the user", "Aye!"])
        page.get_by_label("Message").fill("<b>so")
        page.get_by_role("button").click()
        api.expect(page.locator("#log p.user").last).to_have_text("<b>so")
        page.get_by_label("Message").fill("#" * 200)
        page.get_by_role("button").click()
        api.expect(page.get_by_role("status")).to_contain_text("Shorten it")


def test_an_encoders_page_compares_two_texts(api, page, tmp_path):
    with serving(save_encoder(tmp_path / "encoder")) as address:
        page.goto(address)
        for label in "One text", "Another":
            page.get_by_label(label).fill("the same words")
        page.get_by_role("button").click()
        api.expect(page.get_by_role("log")).to_have_text("Cosine similarity: 1.000")
