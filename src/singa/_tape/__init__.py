"""Reverse-mode differentiation, and the steps that use it.

There is one tape, of primitives, and gradients are on it too. A `Node` is one public function's
segment of it.
"""

from singa._tape.mode import mode
from singa._tape.node import Node, Source, Variable, apply, link, record

__all__ = ["Node", "Source", "Variable", "apply", "link", "mode", "record"]
