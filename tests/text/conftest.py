import shutil

import pytest

from support.text_models import save_random, save_tokenizer


@pytest.fixture(scope="session")
def _llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    peer = save_random("llama", folder, dtype="bfloat16")
    save_tokenizer(folder)
    return folder, peer


@pytest.fixture
def llama(_llama, tmp_path):
    """A folder with a tiny decoder in bfloat16, and its tokenizer."""
    return shutil.copytree(_llama[0], tmp_path / "llama")


@pytest.fixture
def llama_peer(_llama):
    return _llama[1]
