"""Caffe's layer types as functions of values, one module for each family."""

from singa.converter._layers import (  # noqa: F401 (importing them fills the table)
    activations,
    arithmetic,
    losses,
    normalization,
    shapes,
    windows,
)
