"""Have a loop compute again what follows cheaply from the memory that it reads anyway.

So a norm's gradient finds the activation's mask from the norm's input, and reads one stream fewer.
"""

from collections import Counter
from collections.abc import Hashable

from singa._compiler.graph import Node
from singa._compiler.loop import Body, Loop, Store, too_large
from singa._core.dtypes import HALVES
from singa._ops import Value


def recompute(nodes: list[Node]) -> list[Node]:
    """Pure `nodes`, in which some stores may now have no reader."""
    writes = Counter(y.buffer for node in nodes for y in node.outputs)  # a `Paste` makes several
    made: dict[Hashable, tuple[Node, int]] = {}  # for each view, the loop and term that filled it
    rewritten = []
    for node in nodes:
        changed = node
        if isinstance(node.op, Loop):
            for x in (x for x in node.inputs if x.key in made):
                changed = _computing(changed, x, *made[x.key])
            for y, store in zip(node.outputs, node.op.stores, strict=True):
                # A 16-bit float is rounded as it is stored, and its term is not.
                if writes[y.buffer] == 1 and not store.reduction and y.dtype not in HALVES:
                    made[y.key] = node, store.term
        rewritten.append(changed)
    return rewritten


def _computing(reader: Node, x: Value, writer: Node, term: int) -> Node:
    """`reader`, with `term` of `writer` in place of its load of `x` if that is cheaper."""
    assert isinstance(reader.op, Loop)
    old, formula, new = Body.of(reader), Body(), Body()
    last = formula.include(Body.of(writer), term)
    is_at_hand = {s.key for s in formula.streams} <= {s.key for s in old.streams}
    if not (is_at_hand and formula.streams and formula.is_cheap) or too_large(old, formula):
        return reader

    def load(value: Value) -> int:
        return new.include(formula, last) if value.key == x.key else new.load(value)

    stores = (Store(new.include(old, s.term, load), s.reduction) for s in reader.op.stores)
    return new.as_loop(list(zip(reader.outputs, stores, strict=True)), reader.op.axes)
