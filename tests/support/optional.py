"""Optional parts: a missing one skips a test, but fails it where everything should be installed."""

import importlib
import os

import pytest


def everything_is_required():
    return bool(os.environ.get("SINGA_TEST_EVERYTHING"))


def need(module):
    if everything_is_required():
        return importlib.import_module(module)
    return pytest.importorskip(module)
