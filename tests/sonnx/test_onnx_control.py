"""Imported branches, loops and sequences."""

import numpy as np
import pytest

from support.onnx_models import assert_same, in_runtime, model_of, node, onnx, some, subgraph

# isort: split
from singa import autograd, sonnx, tensor

X, W = some(5, 3), some(3, 3) / 2
NUMBERS = {"zero": np.float32(0), "one": np.float32(1), "yes": True}


def branches():
    """Both use the names `w` and `t`, each for its own."""
    product = [node("MatMul", ["x", "w"], ["t"]), node("Tanh", ["t"], ["result"])]
    scaled = [node("Constant", [], ["w"], value_float=3.0), node("Mul", ["x", "w"], ["t"])]
    choice = {
        "then_branch": subgraph(product, [], ["result"], {"w": W}),
        "else_branch": subgraph(scaled, [], ["t"]),
    }
    nodes = [
        node("ReduceSum", ["x"], ["total"], keepdims=0),
        node("Greater", ["total", "zero"], ["positive"]),
        node("If", ["positive"], ["y"], **choice),
    ]
    return model_of(nodes, {"x": X}, weights=NUMBERS)


def recurrence(kind):
    """h = tanh(h @ w + row), for each row of `x`. It gives the last h, and all."""
    cell = [
        node("MatMul", ["h", "w"], ["a"]),
        node("Add", ["a", "row"], ["b"]),
        node("Tanh", ["b"], ["next"]),
        node("Identity", ["next"], ["shown"]),
    ]
    if kind == "Scan":
        body = subgraph(cell, ["h", "row"], ["next", "shown"])
        nodes = [node("Scan", ["first", "x"], ["last", "y"], body=body, num_scan_inputs=1)]
    else:
        cell = [node("Gather", ["x", "i"], ["row"]), node("Identity", ["go"], ["on"]), *cell]
        body = subgraph(cell, ["i", "go", "h"], ["on", "next", "shown"])
        nodes = [
            node("Shape", ["x"], ["shape"]),
            node("Gather", ["shape", "axis"], ["rows"]),
            node("Loop", ["rows", "yes", "first"], ["last", "y"], body=body),
        ]
    weights = {"w": W, "first": np.zeros(3, "f4"), "axis": 0, "yes": True}
    return model_of(nodes, {"x": X}, ["last", "y"], weights)


def by_hand(x, w):
    states = [np.zeros(3)]
    for row in x:
        states.append(np.tanh(states[-1] @ w + row))
    return np.array(states[1:])


def halving(most=""):
    """Halves `x` while its largest element is above 1."""
    steps = [
        node("Mul", ["v", "half"], ["next"]),
        node("ReduceMax", ["next"], ["top"], keepdims=0),
        node("Greater", ["top", "one"], ["on"]),
    ]
    body = subgraph(steps, ["i", "go", "v"], ["on", "next", "top"])
    weights = NUMBERS | {"half": np.float32(0.5), "three": 3, "endless": 2**63 - 1}
    loop = node("Loop", [most, "yes", "x"], ["y", "tops"], body=body)
    return model_of([loop], {"x": X}, ["y", "tops"], weights)


def test_a_branch_follows_the_data(dev, use_graph):
    rep, net = sonnx.prepare(branches(), dev), sonnx.SONNXModel(branches())
    net.compile([tensor.from_numpy(X, dev)], is_train=False, use_graph=use_graph)
    for x in [abs(X), -abs(X)] * 3:
        expected = [np.tanh(x @ W) if x.sum() > 0 else x * 3]
        assert_same(rep.run([x]), expected)
        assert_same(net(tensor.from_numpy(x, dev)), expected)


@pytest.mark.parametrize("most", ["", "three", "endless"])
def test_a_loop_ends_by_its_condition_or_its_count(dev, most):
    rep = sonnx.prepare(halving(most), dev)
    for x, trips in (X / X.max() * 100, 7), (X / X.max() * 3, 2):
        trips = min(trips, 3) if most == "three" else trips
        tops = np.float32([x.max() / 2**i for i in range(1, trips + 1)])
        assert_same(rep.run([x]), [x / 2**trips, tops])


@pytest.mark.parametrize("kind", ["Loop", "Scan"])
def test_a_loop_over_rows_is_one_program_and_has_gradients(dev, kind, monkeypatch):
    rep = sonnx.prepare(recurrence(kind), dev)
    for x in X, X[:2]:
        states = by_hand(x, W).astype("f4")
        assert_same(rep.run([x]), [states[-1], states])

    autograd.training, dy = True, some(5, 3) + 1
    _, y = rep.run([tensor.from_numpy(X, dev)])
    ((w, gradient),) = autograd.backward(y, tensor.from_numpy(dy, dev))
    nudges = np.eye(9).reshape(9, 3, 3) * 1e-6
    slopes = [((by_hand(X, W + d) - by_hand(X, W - d)) * dy).sum() / 2e-6 for d in nudges]
    assert w.name == "w"
    assert_same([gradient], [np.float32(slopes).reshape(3, 3)], 1e-4)

    monkeypatch.setattr(type(rep._graph), "evaluate", None)  # so that only a replay can answer
    assert_same(rep.run([-X])[1:], [by_hand(-X, W).astype("f4")])


@pytest.mark.parametrize("kind", ["Loop", "Scan"])
def test_a_loop_of_no_trips(kind):
    last, y = sonnx.prepare(recurrence(kind)).run([X[:0]])
    assert last.tolist() == [0, 0, 0] and (len(y), y.dtype) == (0, np.float32)


def test_scan_takes_axes_and_directions():
    steps = [node("Add", ["s", "a"], ["t"]), node("Mul", ["t", "b"], ["shown"])]
    ways = {"scan_input_axes": [1, -2], "scan_input_directions": [1, 0]}
    ways |= {"scan_output_axes": [-1], "scan_output_directions": [1]}
    body = subgraph(steps, ["s", "a", "b"], ["t", "shown"])
    scan = node("Scan", ["first", "x", "z"], ["last", "y"], body=body, num_scan_inputs=2, **ways)
    inputs = {"x": X, "z": some(3, 5)}
    model = model_of([scan], inputs, ["last", "y"], {"first": some(5)})
    assert_same(sonnx.prepare(model).run(inputs), in_runtime(model, *inputs.values()))
    with pytest.raises(ValueError, match=r"inputs of one length, but got \[3, 4\]"):
        sonnx.prepare(model).run([X, some(4, 5)])


def test_sequences(dev):
    steps = [
        node("SequenceAt", ["rows", "i"], ["row"]),
        node("Neg", ["row"], ["minus"]),
        node("SequenceInsert", ["so_far", "minus", "front"], ["longer"]),
        node("Identity", ["go"], ["on"]),
    ]
    body = subgraph(steps, ["i", "go", "so_far"], ["on", "longer"])
    nodes = [
        node("SplitToSequence", ["x"], ["rows"], keepdims=0),
        node("SequenceLength", ["rows"], ["count"]),
        node("SequenceEmpty", [], ["none"]),
        node("Loop", ["count", "yes", "none"], ["all"], body=body),
        node("SequenceErase", ["all"], ["most"]),
        node("Optional", ["most"], ["perhaps"]),
        node("OptionalGetElement", ["perhaps"], ["surely"]),
        node("ConcatFromSequence", ["surely"], ["y"], axis=-1, new_axis=1),
    ]
    rep = sonnx.prepare(model_of(nodes, {"x": X}, weights={"front": 0, "yes": True}), dev)
    assert_same(rep.run([X]), [-X[:0:-1].T])
    with pytest.raises(ValueError, match="Only tensors can be outputs"):
        rep.run([X], last_layers=0)
    with pytest.raises(sonnx.UnsupportedError, match=r"Outputs: only tensors .* not sequences"):
        sonnx.prepare(model_of(nodes[:1], {"x": X}, ["rows"]))


def test_the_limits_on_trips_and_nesting(monkeypatch):
    body = subgraph([node("Neg", ["v"], ["next"])], ["i", "go", "v"], ["go", "next"])
    for most in "many", "":
        loop = node("Loop", [most, "", "x"], ["y"], body=body)
        with pytest.raises(ValueError, match="to end within 100,000 trips"):
            sonnx.prepare(model_of([loop], {"x": X}, weights={"many": 10**9})).run([X])
    monkeypatch.setattr(sonnx._operators.control, "MOST_TRIPS", 20)
    with pytest.raises(ValueError, match="to end within 20 trips"):
        sonnx.prepare(halving()).run([X * np.inf])

    def nested(levels):
        inner, leaf = node("Neg", ["x"], ["y"]), subgraph([node("Abs", ["x"], ["y"])], [], ["y"])
        for _ in range(levels):
            inner = node(
                "If", ["yes"], ["y"], then_branch=subgraph([inner], [], ["y"]), else_branch=leaf
            )
        return model_of([inner], {"x": X}, weights=NUMBERS)

    assert_same(sonnx.prepare(nested(24)).run([X]), [-X])
    with pytest.raises(sonnx.UnsupportedError, match="nested 25 deep"):
        sonnx.prepare(nested(25))


def test_faults_within_a_subgraph_are_named():
    bad = subgraph([node("Det", ["x"], ["d"], "inner"), node("Neg", ["later"], ["e"])], [], ["d"])
    choice = node("If", ["yes"], ["later"], then_branch=bad, else_branch=bad)
    with pytest.raises(sonnx.UnsupportedError, match=r"(?s)Det: .*'inner'.*Neg: nothing before"):
        sonnx.prepare(model_of([choice], {"x": X}, ["later"], NUMBERS))

    outside = branches()
    weight = outside.graph.node[-1].attribute[1].g.initializer[0]
    onnx.external_data_helper.set_external_data(weight, "w.bin")
    with pytest.raises(ValueError, match="was not loaded"):
        sonnx.prepare(outside)


def test_a_fixed_batch_size_is_kept_where_a_subgraph_reads_the_samples():
    model = recurrence("Loop")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 5
    with pytest.raises(ValueError, match=r"\(Loop\) may mix the samples"):
        sonnx.prepare(model).run([X[:2]])
