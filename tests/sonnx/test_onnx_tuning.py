"""Which initializers of an imported file train."""

import copy
import io

import numpy as np
import pytest

from support.onnx_models import assert_same, model_of, node, onnx, some
from support.optional import need

# isort: split
from singa import autograd, layer, opt, sonnx, tensor

X = some(4, 4)
WEIGHTS = {
    "centre": some(4),
    "spread": 1 + some(4) ** 2,
    "positions": some(4, 4) / 2,
    "fc.w": some(4, 4) / 3,
    "fc.b": some(1, 4),
    "frozen.factor": 1 + some(4) / 4,
    "frozen.shift": some(4) / 4,
    "temperature": np.float32(0.5),
    "mask": np.triu(np.full((4, 4), -np.inf, np.float32), 1),
}
CHAIN = "Sub", "Div", "Add", "MatMul", "Add", "Mul", "Add", "Div", "Add"


def chain():
    names = ["x", *(f"after {name}" for name in WEIGHTS)]
    nodes = [
        node(kind, [x, weight], [y])
        for kind, weight, x, y in zip(CHAIN, WEIGHTS, names, names[1:], strict=False)
    ]
    return model_of([*nodes, node("Softmax", names[-1:], ["y"])], {"x": X}, weights=WEIGHTS)


class Tuned(sonnx.SONNXModel):
    def train_one_batch(self, x, y):
        loss = autograd.mse_loss(self.forward(x)[0], y)
        self.optimizer(loss)
        return loss


def changed_by_training(net, weights, dev=None, use_graph=False):
    x, y = tensor.from_numpy(X, dev), tensor.from_numpy(np.eye(4), dev)
    net.optimizer = opt.AdamW(0.01)
    net.compile([x], use_graph=use_graph)
    losses = [np.asarray(net(x, y)).item() for _ in range(4)]
    assert np.isfinite(losses).all() and losses[-1] < losses[0]
    states = {name.removeprefix("onnx."): np.asarray(x) for name, x in net.get_states().items()}
    return {name for name in weights if name in states and (states[name] != weights[name]).any()}


def training(net):
    return {name.removeprefix("onnx.") for name, x in net.get_params().items() if x.requires_grad}


def test_masks_tables_statistics_and_scaling_stay_constant(dev, use_graph):
    assert changed_by_training(Tuned(chain()), WEIGHTS, dev, use_graph) == {"fc.w", "fc.b"}


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ({"freeze": "fc.w"}, {"fc.b"}),
        (
            {"freeze": "*", "train": ["frozen.*", "positions"]},
            {"frozen.factor", "frozen.shift", "positions"},
        ),
        ({"train": "f*", "freeze": ["frozen.s*", "fc.*"]}, {"frozen.factor"}),
        ({"train": "temperature"}, {"fc.w", "fc.b", "temperature"}),
    ],
)
def test_patterns_freeze_and_free(patterns, expected):
    assert changed_by_training(Tuned(chain(), **patterns), WEIGHTS) == expected


def test_a_deep_copy_trains_apart_from_its_original(use_graph):
    net = Tuned(chain())
    (before,) = net.sg_ir.run([tensor.from_numpy(X)])
    twin = copy.deepcopy(net)
    assert changed_by_training(twin, WEIGHTS, use_graph=use_graph) == {"fc.w", "fc.b"}
    np.testing.assert_array_equal(net.sg_ir.run([tensor.from_numpy(X)])[0], before)


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(ValueError, match=r"`freeze` has 'onnx\.fc\*'.*centre, fc\.b"):
        sonnx.prepare(chain(), freeze="onnx.fc*")


def test_frozen_statistics_of_a_norm_are_used_and_kept():
    weights = {"scale": some(4), "shift": some(4), "mean": some(4), "var": 1 + some(4) ** 2}
    file = model_of([node("BatchNormalization", ["x", *weights], ["y"])], {"x": X}, weights=weights)
    assert changed_by_training(Tuned(file), weights) == set(weights)
    assert changed_by_training(Tuned(file, freeze=["mean", "var"]), weights) == {"scale", "shift"}


def test_states_hold_the_constants_too(tmp_path):
    """So states that were saved with other patterns, or by 0.1, give the model that saved them."""
    saved, loaded, x = (
        Tuned(chain(), train="*", freeze="mask"),
        Tuned(chain()),
        tensor.from_numpy(X),
    )
    assert "positions" in changed_by_training(saved, WEIGHTS)
    saved.save_states(tmp_path / "tuned.zip")
    loaded.compile([x], is_train=False)
    loaded.load_states(tmp_path / "tuned.zip")
    assert_same(loaded.forward(x), saved.forward(x), 0)


@pytest.mark.parametrize(
    ("nodes", "trains"),
    [
        ("Mul a v y", False),  # output scaling
        ("Mul a v b, Transpose b c, Add c x y", True),  # a layer scale
        ("Sigmoid a b, Mul a b c, Mul c v y", False),  # a frozen norm after an activation
        ("Mul a a b, ReduceMean b c, Sqrt c d, Reciprocal d e, Mul a e f, Mul v f y", True),  # RMS
        ("MatMul a x b, Add b v c, Softmax c y", False),  # a mask of keys
        ("Mul w v b, MatMul a b y", False),  # a pruning mask
        ("Cast position_ids b, MatMul b v c, Cos c d, Mul a d y", False),  # rotary frequencies
    ],
)
def test_a_vector_trains_by_its_use(nodes, trains):
    made = [
        node(kind, names[:-1], names[-1:], **({"to": 1} if kind == "Cast" else {}))
        for kind, *names in map(str.split, f"MatMul x w a, {nodes}".split(","))
    ]
    inputs, weights = (
        {"x": X, "position_ids": np.eye(4, dtype=int)},
        {"w": X, "v": np.float32([1, 0, 1, 1])},
    )
    net = sonnx.SONNXModel(model_of(made, inputs, weights=weights))
    assert training(net) == ({"w", "v"} if trains else {"w"})


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("Add w hiding a, Softmax a c, MatMul c x y", {"w"}),
        ("MatMul x w a, MatMul triangle a y", {"w"}),
        ("Gather triangle ids a, MatMul a w y", {"w"}),  # one-hot rows
        ("Gemm table w b a, Add x a y", {"w", "b"}),
        ("Gather table board_position a, MatMul a w y", {"table", "w"}),
    ],
)
def test_fixed_patterns_stay_and_the_layers_beside_them_train(nodes, expected):
    made = [node(kind, names[:-1], names[-1:]) for kind, *names in map(str.split, nodes.split(","))]
    inputs = {"x": X, "ids": np.arange(4), "board_position": np.arange(4)}
    weights = {"w": X, "b": X[0], "table": X.T, "hiding": WEIGHTS["mask"]}
    weights["triangle"] = np.tri(4, dtype=np.float32)
    assert training(sonnx.SONNXModel(model_of(made, inputs, weights=weights))) == expected


def test_an_export_says_what_trained():
    class Own(layer.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.basis = tensor.from_numpy(some(4, 4)), tensor.from_numpy(some(4, 3))
            self.table.requires_grad = self.table.stores_grad = True
            self.fixed, self.head = layer.Linear(3), layer.Linear(2)

        def forward(self, x):
            return self.head(self.fixed((x + self.table) @ self.basis))

    net, x = Own(), tensor.from_numpy(X)
    net(x)
    net.fixed.W.requires_grad = False
    imported = sonnx.SONNXModel(sonnx.export_model(net, [x]))
    assert training(imported) == {"table", "fixed.b", "head.W", "head.b"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [14, 20])  # the first writes layer norm out
def test_pytorch_parameters_train_and_its_buffers_do_not(opset):
    torch = need("torch")
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm, self.fc = nn.Embedding(7, 6), nn.LayerNorm(6), nn.Linear(6, 6)
            self.conv, self.group = nn.Conv1d(5, 4, 1), nn.GroupNorm(2, 4)
            self.gamma, self.recur = nn.Parameter(torch.ones(6)), nn.GRU(6, 3)
            for name, shape in {"waves": (9, 6), "rotary": (9, 6), "mask": (5, 5)}.items():
                self.register_buffer(name, torch.randn(shape))
            for name in "mean", "var", "weight", "bias":
                self.register_buffer(name, torch.rand(4, 1))

        def forward(self, ids, position_ids):
            x = self.norm(self.embed(ids) + self.waves[: ids.shape[1]]) * self.rotary[position_ids]
            x = (x @ x.transpose(1, 2) + self.mask).softmax(-1) @ x
            x = self.conv(x + self.gamma * self.fc(x))
            factor = self.weight * self.var.rsqrt()
            return self.recur(self.group(x * factor + (self.bias - self.mean * factor)))[0]

    torch.manual_seed(0)
    net, file, ids = Net().eval(), io.BytesIO(), torch.zeros((2, 5), dtype=torch.int64)
    for parameter in net.parameters():
        nn.init.normal_(parameter)  # equal ones would be stored once
    options = {"input_names": ["ids", "position_ids"], "do_constant_folding": False}
    torch.onnx.export(net, (ids, ids + 1), file, dynamo=False, opset_version=opset, **options)
    imported = sonnx.SONNXModel(onnx.load_from_string(file.getvalue()))
    assert training(imported) == {name for name, _ in net.named_parameters()}
