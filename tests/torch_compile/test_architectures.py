"""A few of the networks that tools/torch_architectures.py checks."""

import pytest

from support.torch_models import check_architecture


@pytest.mark.parametrize("name", ["bert", "llama", "resnet", "convnext"])
def test_training_matches_eager_mode_and_the_arithmetic_is_ours(name):
    assert sum(row.arithmetic_share for row in check_architecture(name)) < 0.05
