import pytest

from singa import layer


@pytest.fixture
def use_engine(monkeypatch):
    return lambda engine: monkeypatch.setattr(layer, "engine", engine)
