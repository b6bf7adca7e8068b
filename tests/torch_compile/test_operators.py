"""Each rule against PyTorch's own kernel, on what the samples of its `OpInfo` table call.

A few samples serve for each operator, or all of them with SINGA_TEST_ALL_SAMPLES=1.
"""

import operator
import os
import random
import re
import warnings
from collections import Counter
from contextlib import suppress

from support.optional import need
from support.torch_models import largest, torch  # first: it skips without PyTorch

# isort: split

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from singa._torch.lowering import is_supported
from singa._torch.nodes import aten
from singa._torch.operators import RULES
from singa._torch.operators.layers import renormalized
from singa._torch.schedule import scheduled

ALL_SAMPLES = bool(os.environ.get("SINGA_TEST_ALL_SAMPLES"))
DTYPES = (
    torch.float32,
    torch.int64,
    torch.bool,
    *(torch.int32, torch.int8, torch.uint8) * ALL_SAMPLES,
)
# Over one element the gradient is 0, but PyTorch's is its rounding error over the root of epsilon.
TOLERANCES = {aten.native_layer_norm_backward.default: 1e-4}
# These appear only in a traced graph, and test_graphs.py has them.
TRACED_ONLY = {renormalized, aten.sym_size.int, aten.max_pool2d_with_indices_backward.default}
# The entries that call a mapped operator of another name
OTHER_NAMES = re.compile(
    r"__getitem__|__rpow__|linalg.vector_norm|(log_)?softmax|matmul|long|bool|_unsafe_masked_index"
    r"|nn.functional.(conv.*|(adaptive_avg|max)_pool2d|avg_pool[23]d|embedding|nll_loss|pad"
    r"|(batch|group|instance|layer)_norm|(e|ge|leaky_re|re|si)lu|hardtanh|scaled_dot_product.*)"
)


def spellings(op, args, kwargs):
    """The call, and those that tracing may put in its place."""
    name, (first, second, *_) = op.overloadpacket.__name__, (*args, None, None)
    scalar = getattr(op.overloadpacket, "Tensor_Scalar" if name == "pow" else "Scalar", None)
    scalar = op if op is aten.div.Tensor_mode else scalar
    yield op, args, kwargs
    if op is aten.native_batch_norm.default:
        running, (training, *numbers) = args[3:5], args[5:]
        if running[0] is None:
            yield aten._native_batch_norm_legit.no_stats, args[:3] + args[5:], {}
        elif running[1] is not None and training:
            yield aten._native_batch_norm_legit_functional.default, args, {}
        elif running[1] is not None:
            yield aten._native_batch_norm_legit_no_training.default, (*args[:5], *numbers), {}
    elif name in ("index", "index_put"):
        yield getattr(getattr(aten, f"_unsafe_{name}"), op._overloadname), args, kwargs
    elif name == "clone":
        yield aten.lift_fresh_copy.default, args, {}
    elif name == "copy_":
        yield aten.copy.default, args, {}
    elif name == "arange" and len(args) == 2:
        yield aten.arange.start_step, args, kwargs
    elif op is aten.clamp.Tensor and all(x is None or x.numel() for x in args):
        yield (
            aten.clamp.default,
            (first, *(x if x is None else x.max().item() for x in args[1:])),
            {},
        )
    elif op is aten.pow.Tensor_Tensor and first.numel() == 1:
        yield aten.pow.Scalar, (first.item(), second), {}
    elif scalar and isinstance(second, torch.Tensor) and second.numel() == 1:
        yield scalar, (first, second.item(), *args[2:]), kwargs


def graph_of(op, args, kwargs, expected):
    """A graph of one call, its inputs, and the call's node. Results are cloned, to run views."""
    graph, inputs = torch.fx.Graph(), []

    def noted(node, example):
        node.meta["val"] = example
        return node

    def placeholder(x):
        inputs.append(x)
        return noted(graph.placeholder(f"x{len(inputs)}"), x)

    def cloned(node, y):
        return (
            None
            if y is None
            else noted(graph.call_function(aten.clone.default, (node,)), y.clone())
        )

    call = noted(
        graph.call_function(op, *tree_map_only(torch.Tensor, placeholder, (args, kwargs))), expected
    )
    if isinstance(expected, torch.Tensor):
        graph.output([cloned(call, expected)])
    else:
        items = [
            noted(graph.call_function(operator.getitem, (call, i)), y)
            for i, y in enumerate(expected)
        ]
        graph.output(list(map(cloned, items, expected)))
    return torch.fx.GraphModule({}, graph), inputs, call


class Comparison(TorchDispatchMode):
    """Runs each call of a mapped operator in Lionet too."""

    def __init__(self):
        super().__init__()
        self.entry, self.counts, self.failures = "", Counter(), []

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        for call in spellings(op, args, kwargs or {}):
            key = call[0], call[0].overloadpacket.__name__ in self.entry
            if call[0] in RULES and (ALL_SAMPLES or self.counts[key] < 1 + key[1]):
                self.counts[key] += self.compare(*call)
        return op(*args, **kwargs or {})

    def compare(self, op, args, kwargs):
        """Whether Lionet takes the call."""
        try:
            expected = op(*args, **kwargs)
        except (RuntimeError, IndexError):  # a respelling that PyTorch refuses
            return False
        try:
            module, inputs, call = graph_of(op, args, kwargs, expected)
            if not is_supported(call):
                return False
            for a, b in zip(scheduled(module, ())(inputs), tree_leaves(expected), strict=True):
                if a is not None or not op.overloadpacket.__name__.endswith("backward"):
                    margin = TOLERANCES.get(op, 2e-5) * max(largest(b), 1) * b.is_floating_point()
                    torch.testing.assert_close(a, b, rtol=0, atol=margin, equal_nan=True)
        except Exception as error:
            shown = tree_map_only(torch.Tensor, lambda x: (x.dtype, *x.shape), (args, kwargs))
            self.failures.append(f"{self.entry}: {op}{shown}: {error!r}")
        return True


def run_both_ways(entry, sample):
    results = tree_leaves(entry(sample.input, *sample.args, **sample.kwargs))
    results = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
    if results:
        with suppress(NotImplementedError):
            torch.autograd.backward(results, list(map(torch.randn_like, results)))


def test_every_rule_gives_what_pytorch_does():
    need("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    names = {op.overloadpacket.__name__ for op in RULES.keys() - TRACED_ONLY}
    comparison = Comparison()
    torch.manual_seed(0)
    for entry in (
        entry for entry in op_db if entry.name in names or OTHER_NAMES.fullmatch(entry.name)
    ):
        for dtype in filter(entry.supported_dtypes("cpu").__contains__, DTYPES):
            learns = entry.supports_autograd and dtype.is_floating_point
            # Not `sample_inputs`, which reads the source of the whole stack at each call.
            samples = list(entry.sample_inputs_func(entry, "cpu", dtype, learns))
            random.Random(0).shuffle(samples)
            comparison.entry = entry.name
            with comparison, warnings.catch_warnings(action="ignore"):
                for sample in samples if ALL_SAMPLES else samples[:24]:
                    run_both_ways(entry, sample)
    assert not comparison.failures, "\n".join(comparison.failures)
    checked = {op for (op, _), count in comparison.counts.items() if count}
    assert RULES.keys() - checked == TRACED_ONLY
