"""Let results overwrite dead values: parameters are updated in place, and caches stay warm."""

from singa._compiler.graph import Node, flat
from singa._compiler.loop import Loop, copy_node
from singa._ops import Buffer, Value


def reuse(nodes: list[Node], writes: dict[Buffer, Buffer], pinned: set[Buffer]) -> list[Node]:
    """Rewrite pure `nodes` so that each key of `writes` ends up holding its value.

    No key changes before its last reader, or before the last check has passed. The other
    `pinned` buffers are never overwritten.
    """
    first_write: dict[Buffer, int] = {}
    last_read: dict[Buffer, int] = {}
    for time, node in enumerate(nodes):
        last_read.update((x.buffer, time) for x in node.inputs)
        for y in node.outputs:
            first_write.setdefault(y.buffer, time)
    last_check = max((time for time, node in enumerate(nodes) if not node.outputs), default=-1)

    def can_replace(old: Buffer, new: Buffer) -> bool:
        time, read = first_write[new], last_read.get(old, -1)
        return read < time or (read == time and _elementwise_in(nodes[time], old, new))

    homes: dict[Buffer, Buffer] = {}
    deferred = []
    for old, new in writes.items():
        if first_write[new] > last_check and can_replace(old, new):
            homes[new] = old
        else:
            deferred.append(copy_node(flat(new).on(old), flat(new)))

    taken = pinned | set(writes.values())
    for time, node in enumerate(nodes):
        dying = [x.buffer for x in node.inputs if last_read[x.buffer] == time]
        dying = [old for old in dict.fromkeys(dying) if old in first_write and old not in taken]
        for new in (y.buffer for y in node.outputs):
            if new not in taken and first_write[new] == time:
                for old in dying:
                    if old.nbytes == new.nbytes and can_replace(old, new):
                        homes[new] = homes.get(old, old)
                        dying.remove(old)
                        break

    def moved(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(x.on(homes[x.buffer]) if x.buffer in homes else x for x in values)

    rewritten = [Node(op, moved(inputs), moved(outputs)) for op, inputs, outputs in nodes]
    return [node for node in rewritten if not _copies_to_itself(node)] + deferred


def _elementwise_in(node: Node, old: Buffer, new: Buffer) -> bool:
    """Whether `node` reads `old` only where it is about to write `new`."""
    if not isinstance(node.op, Loop):
        return False
    y, store = next(p for p in zip(node.outputs, node.op.stores, strict=True) if p[0].buffer is new)
    return not store.reduction and all(
        x.on(new).key == y.key for x in node.inputs if x.buffer is old
    )


def _copies_to_itself(node: Node) -> bool:
    op, inputs, outputs = node
    return isinstance(op, Loop) and op.is_copy and inputs[0].key == outputs[0].key
