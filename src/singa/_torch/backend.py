"""The entry point: `torch.compile(model, backend="lionet")`."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._dynamo.backends.common import aot_autograd
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule

from singa._torch import ledger, nodes
from singa._torch.nodes import aten
from singa._torch.operators import RULES
from singa._torch.saving import partition
from singa._torch.schedule import scheduled

# PyTorch's own kernels for these beat their decompositions, which move each element by an index.
_LEFT_WHOLE = ("col2im", "im2col", "unfold_backward", "max_unpool2d", "max_unpool3d", "isin")


def lionet(module: GraphModule, examples: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """Compile a graph that Dynamo has captured."""
    if options:
        raise TypeError(
            f'The "lionet" back end has no settings, but got {options}. Call `torch.compile` with '
            "no `mode` and no `options`."
        )
    traced = nodes.tensors([node.meta.get("example_value") for node in module.graph.nodes])
    if others := {x.device.type for x in traced} - {"cpu"}:
        return ledger.timing(module.forward, f"a graph on {' and '.join(sorted(others))}", 0)
    compiler = aot_autograd(
        fw_compiler=scheduled, partition_fn=partition, decompositions=decompositions()
    )
    return compiler(module, examples)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's, for what has no rule. Random operators stay, to draw what eager mode draws."""
    table = {
        op: function
        for op, function in _core_aten_decompositions_post_autograd().items()
        if isinstance(op, torch._ops.OpOverload)
        and op not in RULES
        and op.overloadpacket.__name__ not in _LEFT_WHOLE
        and torch.Tag.nondeterministic_seeded not in op.tags
    }
    table[aten.native_dropout.default] = _dropout
    return {op: partial(_if_plain, function) for op, function in table.items()}


def _if_plain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What PyTorch will run anyway, it runs faster whole."""
    is_plain = all(map(nodes.is_plain, nodes.tensors((args, kwargs))))
    return function(*args, **kwargs) if is_plain else NotImplemented


def _dropout(x: torch.Tensor, p: float, training: bool | None) -> Any:
    """A draw that reads nothing of `x`, so it need not end a stretch.

    It fills its flags row by row, which is what eager mode does only if `x` lies so.
    """
    if training is False or not 0 < p < 1 or not is_contiguous_or_false(x):
        return NotImplemented
    kept = aten.bernoulli.p(torch.empty(x.shape, dtype=torch.bool, device=x.device), 1 - p)
    return x * kept * (1 / (1 - p)), kept
