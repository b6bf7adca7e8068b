"""Each page's Python examples run as one program, and the built manual is whole."""

import inspect
import pkgutil
import re
import subprocess
import sys
import tomllib
from configparser import ConfigParser
from html import unescape
from importlib import import_module
from pathlib import Path

import pytest

import singa
from support.optional import everything_is_required, need

ROOT = Path(__file__).parents[1]
PAGES = [page for where in ("", "docs/", "examples/") for page in sorted(ROOT.glob(f"{where}*.md"))]
NEEDS = {"sonnx.md": "onnx", "text.md": "tokenizers", "training.md": "sklearn"}  # optional parts
NEEDS["torch-compile.md"] = "torch"
DOWNLOADING = {"text.md"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def declare_entry_points(folder):
    """For a script in `folder`, those of this clone, which may be newer than its installation."""
    groups = ConfigParser()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    groups.read_dict(project["entry-points"])
    (folder / "clone-0.dist-info").mkdir()
    with open(folder / "clone-0.dist-info/entry_points.txt", "w") as file:
        groups.write(file)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    if page.name in NEEDS:
        need(NEEDS[page.name])
    if page.name in DOWNLOADING and not everything_is_required():
        pytest.skip("needs a download: set SINGA_TEST_EVERYTHING")
    declare_entry_points(tmp_path)
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples(page)), "utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def public_modules(package=singa):
    for found in pkgutil.iter_modules(package.__path__):
        if not found.name.startswith("_"):
            module = import_module(f"{package.__name__}.{found.name}")
            if hasattr(module, "__all__"):  # a folder of data has none
                yield module
            if found.ispkg:
                yield from public_modules(module)


def reference_entries(html):
    """The text under each name's heading, by its full name."""
    parts = re.split(r'<h\d id="(singa\.[\w.]+)"', html)
    texts = (unescape(re.sub(r"<[^>]*>", "", part)) for part in parts[2::2])
    return dict(zip(parts[1::2], texts, strict=True))


def test_the_manual_builds_needs_no_network_and_shows_every_public_name(tmp_path):
    need("mkdocs")
    need("onnx")
    need("sklearn")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    html = "".join(page.read_text("utf-8") for page in tmp_path.glob("*.html"))
    assert re.findall(r'<(?:script|link|img)[^>]*(?:src|href)="(?:https?:)?//[^"]*', html) == []

    entries = reference_entries(html)
    public = {f"{m.__name__}.{name}": m for m in public_modules() for name in m.__all__}
    assert [
        path for path in [*public, "singa.load_run", "singa.train"] if path not in entries
    ] == []
    for path, module in public.items():
        name = path.rpartition(".")[2]
        if inspect.isroutine(function := vars(module).get(name)):
            shown = entries[path].partition(f"{name}(")[2]
            assert shown and set(inspect.signature(function).parameters) <= set(
                re.findall(r"\w+", shown)
            ), path
    assert "relu(x: Tensor) -> Tensor" in entries["singa.autograd.relu"]  # written on `Value`s
