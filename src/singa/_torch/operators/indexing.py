"""Reading and writing by index."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from singa._core.dtypes import UINT8
from singa._core.layout import broadcast_shapes, inverse
from singa._functional import indexing
from singa._ops import Gather, Scatter, Value
from singa._torch.operators.table import Site, gradients, only_if, rule, without_site

rule("index_select")(without_site(indexing.index_select))
rule("index_copy")(without_site(indexing.index_copy))


@rule("gather")
def _gather(_: Site, x: Value, axis: int, index: Value, is_sparse: bool) -> Value:
    only_if(not is_sparse)
    return indexing.gather(x, axis, index)


@rule("scatter.src", "scatter.value")
def _scatter(at: Site, x: Value, axis: int, index: Value, source: Any) -> Value:
    source = source if isinstance(source, Value) else at.full(index.shape, source)
    return indexing.scatter(x, axis, indexing.checked("scatter", index, x.shape, axis), source)


@rule("scatter_add")
def _scatter_add(at: Site, x: Value, axis: int, index: Value, source: Value) -> Value:
    only_if(at.dtype != torch.bool)
    places = indexing.checked("scatter_add", index, x.shape, axis)
    return indexing.scatter_add(x, axis, places, source)


@rule("index_add")
def _index_add(at: Site, x: Value, axis: int, index: Value, source: Value, alpha: float) -> Value:
    only_if(at.dtype != torch.bool)
    return indexing.index_add(x, axis, index, source, alpha=alpha)


@rule("embedding")
def _embedding(_: Site, weight: Value, indices: Value, *_of_the_gradient: Any) -> Value:
    return indexing.embedding(indices, weight)


@rule("embedding_dense_backward")
def _embedding_backward(
    at: Site, dy: Value, indices: Value, rows: int, padding: int, by_frequency: bool
) -> Value | None:
    only_if(not by_frequency)
    skipped, weight = None if padding < 0 else padding, at.full((rows, dy.shape[-1]), 0)
    return gradients(lambda w: indexing.embedding(indices, w, skipped), dy, weight)[0]


class _Selection:
    """`x[indices]` as rows of a (before, places, after) `table`, in the order of `x`'s memory."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        only_if(x.size and all(index.dtype != UINT8 for index in given.values()))  # no masks
        split = min(map(x.order.index, given))
        before, after = x.order[:split], [a for a in x.order[split:] if a not in given]
        outer, inner = ([x.shape[a] for a in axes] for axes in (before, after))
        lengths = tuple(x.shape[a] for a in given)
        self._axes = (*before, *given, *after)
        self._moved = x.transpose(self._axes)
        self.table = self._moved.reshape((prod(outer), prod(lengths), prod(inner)))

        picks = broadcast_shapes("index", [index.shape for index in given.values()])
        checked = [indexing.checked("index", i, x.shape, a, wraps=True) for a, i in given.items()]
        places = indexing.flat_places(checked, lengths).reshape((prod(picks), 1))
        self.places = places.broadcast((prod(outer), prod(picks), prod(inner)))

        # The indices' axes replace those that they index, or come first if those are apart.
        first = min(given) if max(given) - min(given) < len(given) else 0
        names = [a for a in range(x.ndim) if a not in given]
        names[first:first] = new = range(x.ndim, x.ndim + len(picks))
        self._rows = (*outer, *picks, *inner)
        self._to_result = [(*before, *new, *after).index(name) for name in names]

    def result(self, rows: Value) -> Value:
        return rows.reshape(self._rows).transpose(self._to_result)

    def rows(self, result: Value) -> Value:
        whole = result.broadcast(tuple(self._rows[a] for a in self._to_result))
        return whole.transpose(inverse(self._to_result)).reshape(self.places.shape)

    def whole(self, table: Value) -> Value:
        return table.reshape(self._moved.shape).transpose(inverse(self._axes))


@rule("index.Tensor", "_unsafe_index.Tensor")
def _index(_: Site, x: Value, indices: Sequence[Value | None]) -> Value:
    chosen = _Selection(x, indices)
    return chosen.result(Gather(1)(chosen.table, chosen.places))


@rule("index_put", "_unsafe_index_put")
def _index_put(
    at: Site, x: Value, indices: Sequence[Value | None], source: Value, adds: bool
) -> Value:
    only_if(not adds or at.dtype != torch.bool)
    if x.stored_size < x.size and x.ndim == source.ndim:  # zeros, which a gradient is added to
        x = x.arranged(source.order)
    chosen = _Selection(x, indices)
    scatter = Scatter(1, "add" if adds else "replace")
    return chosen.whole(scatter(chosen.table, chosen.places, chosen.rows(source)))
