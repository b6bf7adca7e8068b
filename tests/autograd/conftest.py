import pytest

from singa import autograd


@pytest.fixture(autouse=True)
def _training(_fresh_start):
    autograd.training = True
