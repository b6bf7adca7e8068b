"""Reverse-mode differentiation, and the replay of whole steps that use it.

A public function is one `Node` on the tape, however many primitives it is made of.
"""

from singa._tape.backward import backward
from singa._tape.mode import mode
from singa._tape.node import Node, Source, Variable, apply, link, record

__all__ = ["Node", "Source", "Variable", "apply", "backward", "link", "mode", "record"]
