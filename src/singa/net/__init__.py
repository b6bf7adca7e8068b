"""The network of SINGA 2.0: named layers, each fed by layers that were added before it."""

from singa.net._net import FeedForwardNet

__all__ = ["FeedForwardNet", "verbose"]

verbose = False  # whether to print each layer's output shape when added, and its `l1()` when run
