"""What the conda recipe and the installation page repeat from pyproject.toml agrees with it."""

import re
import tomllib
from pathlib import Path

import singa

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def test_the_conda_recipe_has_the_wheels_version_and_requirements():
    recipe = (ROOT / "packaging/conda/recipe.yaml").read_text("utf-8")
    python, *others = re.search(r"^  run:\n((?:    - .*\n)+)", recipe, re.M)[1].splitlines()

    assert f"  version: {singa.__version__}\n" in recipe
    assert python == f"    - python {PROJECT['requires-python']}"
    everywhere = {each for each in PROJECT["dependencies"] if ";" not in each}
    assert {line[6:].replace(" ", "") for line in others} == everywhere


def test_the_cuda_extra_has_nccl_and_no_library_that_is_never_called():
    extra = " ".join(PROJECT["optional-dependencies"]["cuda"])

    assert "nvidia-nccl" in extra
    assert not re.search("ctk|cufft|curand|cusolver|cusparse", extra)


def test_the_installation_page_names_every_extra():
    page = (ROOT / "docs/installation.md").read_text("utf-8")

    assert [name for name in PROJECT["optional-dependencies"] if f"`{name}`" not in page] == []
