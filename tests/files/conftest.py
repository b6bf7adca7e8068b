from pathlib import Path

import pytest


@pytest.fixture
def samples():
    """Files that Apache SINGA wrote, with their expected contents."""
    return Path(__file__).parents[1] / "fixtures" / "singa-files"
