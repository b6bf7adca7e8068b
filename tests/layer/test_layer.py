"""The `Layer` protocol: set-up, names, getting and setting."""

import copy
import gc
import pickle
import sys
import threading
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from singa import autograd, layer, tensor
from singa._tape.replay import Replayer, dry_run
from support.layers import noise, parameter


@pytest.fixture
def x(dev):
    return tensor.from_numpy(noise(5, 3), dev)


class Scale(layer.Layer):
    """A user's layer that saves a tensor which is no parameter, as SINGA's programs do."""

    def __init__(self):
        self.calls = 0
        super().__init__()

    def initialize(self, x):
        self.calls += 1
        self.W = parameter([2.0], x.device)
        self.offset = tensor.ones((1,), x.device)
        self.inner = layer.Linear(2)

    def forward(self, x):
        return self.inner(x * self.W + self.offset)

    def get_params(self):
        return {self.W.name: self.W, **super().get_params()}

    def set_params(self, parameters):
        self.W.copy_from(parameters[self.W.name])
        super().set_params(parameters)

    def get_states(self):
        return {self.offset.name: self.offset, **super().get_states()}

    def set_states(self, states):
        self.offset.copy_from(states[self.offset.name])
        super().set_states(states)


class Holder(layer.Layer):
    def __init__(self, **parts):  # never calls the base's
        for name, part in parts.items():
            setattr(self, name, part)


def arrays(states):
    return {name: tensor.to_numpy(t) for name, t in states.items()}


def test_the_first_forward_initializes_even_when_called_directly(x):
    net = Scale()
    net.forward(x)
    net(x)
    assert net.calls == 1


def test_a_program_may_call_initialize_itself_and_again(x):
    net, linear = Scale(), layer.Linear(2)
    net.initialize(x)
    net.initialize(x)
    net(x)
    assert net.calls == 2

    linear.initialize(x)
    first = linear.W
    linear.initialize(x)
    assert linear.W is first
    linear.initialize(x.T())
    assert linear(x.T()).shape == (3, 2)


def test_initialize_may_use_super_and_forward_and_come_from_a_mixin(x):
    class Whitened(layer.Linear):
        def initialize(self, x):
            super().initialize(x)
            self.first = self.forward(x)

    class Doubling:
        def initialize(self, xs, factor):
            self.factor = factor

        def forward(self, xs, factor):
            return xs[0] * self.factor

    class Mixed(Doubling, layer.Layer):
        pass

    autograd.training = True
    net = Whitened(2)
    np.testing.assert_array_equal(net(x), net.first)
    assert net.first.creator is None
    np.testing.assert_array_equal(Mixed()([x], factor=2), x * 2)


def test_a_failed_initialize_is_tried_again(x):
    net = layer.Conv2d(4, 3)
    with pytest.raises(ValueError, match="window of 3 x 3"):
        net(tensor.zeros((2, 9, 9, 1), x.device))
    assert net(tensor.zeros((2, 1, 9, 9), x.device)).shape == (2, 4, 7, 7)


def test_a_named_layer_never_initializes(x):
    class Old(layer.Layer):
        def initialize(self, *args):
            raise AssertionError

        def forward(self, flag, x):
            return x

    assert Old("old").name == "old"
    assert Old(name="old").forward(True, x) is x


def test_threads_that_make_the_first_call_together_share_one_set_up(x):
    net, start = Scale(), threading.Barrier(4)

    def call(_):
        start.wait()
        return tensor.to_numpy(net(x))

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, range(4)))

    assert net.calls == 1
    np.testing.assert_array_equal(results, [tensor.to_numpy(net(x))] * 4)


def test_set_up_inside_a_traced_step_is_not_repeated(dev, x):
    net, replayer = layer.Sequential(layer.Dropout(), layer.Linear(2)), Replayer()
    autograd.training = True
    replayer(dev, net, x)
    first = arrays(net.get_params())
    for _ in range(3):
        replayer(dev, net, x)
    assert first["Linear_1.W"].all()
    np.testing.assert_equal(arrays(net.get_params()), first)


def test_a_dry_run_draws_weights_after_a_random_draw(dev, x):
    autograd.training = True
    nets = [layer.Sequential(layer.Dropout(), layer.Linear(2)) for _ in range(2)]
    for net in nets:
        dry_run(dev, lambda net=net: net(x))
    first, second = (tensor.to_numpy(net[1].W) for net in nets)
    assert first.all()
    assert (first != second).all()


def test_tensors_are_named_by_their_path_from_the_outermost_layer(x):
    early, late = layer.Linear(3, 2), layer.BatchNorm2d()
    assert early.W.name == "W"
    net = Holder(block=Holder(early=early, late=late), own=tensor.Tensor((1,), name="mine"))
    late(x)

    assert (early.W.name, late.scale.name) == ("block.early.W", "block.late.scale")
    assert net.own.name == "mine"
    names = ["block.early.W", "block.early.b", "block.late.scale", "block.late.bias"]
    assert list(net.get_params()) == names
    statistics = ["block.late.running_mean", "block.late.running_var"]
    assert list(net.get_states()) == [*names, *statistics]
    assert early.get_params() == {"block.early.W": early.W, "block.early.b": early.b}


def test_registered_layers_are_named_by_class_and_position_or_by_key():
    def linear():
        return layer.Linear(3, 2, False)

    net = Holder()
    net.register_layers(linear(), layer.ReLU(), linear())
    net.register_layers(linear())
    net.register_layers(OrderedDict(head=linear()))
    assert list(net.get_params()) == ["Linear_0.W", "Linear_2.W", "Linear_1.W", "head.W"]
    with pytest.raises(TypeError, match="unpack a list"):
        net.register_layers([linear()])
    with pytest.raises(ValueError, match="already has a 'forward'"):
        net.register_layers(OrderedDict(forward=linear()))


def test_shared_layers_and_tensors_are_saved_once_and_each_holder_has_its_own_names():
    shared, tied = layer.Linear(3, 3, False), layer.Linear(3, 3, False)
    first = Holder(a=shared, b=shared, tied=tied)
    tied.W, shared.parent = shared.W, first
    assert list(first.get_params()) == ["a.W"]
    del shared.parent

    second = Holder(backbone=shared)
    assert list(second.get_params()) == ["backbone.W"]
    assert list(first.get_params()) == ["a.W"]


def test_two_parameters_of_one_name_are_refused():
    net = Holder(a=parameter([1.0]), b=parameter([2.0]))
    net.a.name = net.b.name = "w"
    with pytest.raises(ValueError, match="two tensors named 'w'"):
        net.get_params()


def test_states_round_trip_through_a_users_overrides(x):
    source, target = (layer.Sequential(Scale(), layer.BatchNorm2d()) for _ in range(2))
    assert source.get_states() == {}
    autograd.training = True
    source(x), target(x * 2)
    source[0].offset.set_value(7)
    live = target.get_states()

    target.set_states(source.get_states())

    assert {"Scale_0.W", "Scale_0.offset", "Scale_0.inner.b"} < live.keys()
    assert "Scale_0.offset" not in target.get_params()
    np.testing.assert_equal(arrays(live), arrays(source.get_states()))


def test_set_params_takes_keywords_and_part_of_the_names():
    net = Holder(fc=layer.Linear(3, 2))
    net.fc.set_params(W=np.ones((3, 2)), b=[[1, 2]])
    net.set_params({"fc.W": np.arange(6)})
    np.testing.assert_array_equal(net.fc.W, [[0, 1], [2, 3], [4, 5]])
    np.testing.assert_array_equal(net.fc.b, [1, 2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: net.set_params(b=[1, 2], W=np.ones((2, 3))), r"\(3, 2\).*Transpose"),
        (lambda net: net.set_states({"W": np.ones((3, 2)), "b": [1]}), r"b has shape \(2,\)"),
        (lambda net: net.set_params(W=np.ones((3, 2)), b=["1", "2"]), "b needs .* real numbers"),
        (lambda net: net.set_params(w=np.ones((3, 2))), "named 'w'. Its names are W, b"),
        (lambda net: net.set_params({"b": [1, 1], "w": np.ones((3, 2))}), "named 'w'"),
        (lambda net: net.set_states({"b": [1, 1], "w": np.ones((3, 2))}), "named 'w'"),
        (lambda net: net.set_params({"fc.W": np.ones((3, 2))}), "named 'fc.W'"),
        (lambda net: layer.Linear(2).set_params(net.get_params()), "none yet"),
    ],
)
def test_a_refused_setting_changes_nothing(change, message):
    net = layer.Linear(3, 2)
    before = arrays(net.get_params())
    with pytest.raises(ValueError, match=message):
        change(net)
    np.testing.assert_equal(arrays(net.get_params()), before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_computes_the_same_with_tensors_of_its_own(x, duplicate):
    net = layer.Sequential(Scale(), layer.BatchNorm2d(), layer.Linear(4))
    y = net(x)
    twin = duplicate(net)
    net[2].W.set_value(0)
    np.testing.assert_array_equal(twin(x), y)
    assert list(Holder(twin=twin).get_params()) == [f"twin.{name}" for name in net.get_params()]


def test_parameters_are_freed_without_the_garbage_collector():
    gc.disable()
    try:
        weights = weakref.ref(Holder(block=Holder(fc=layer.Linear(3, 2))).block.fc.W)
        assert weights() is None
    finally:
        gc.enable()


def test_checks_convert_the_others_in_place_to_match_the_first(dev):
    first, other = tensor.Tensor((2,), dev, tensor.float16), tensor.ones((3,))
    layer.Layer().device_check(first, other)
    layer.Layer().dtype_check(first, other)
    assert (other.device, other.dtype) == (dev, tensor.float16)
    np.testing.assert_array_equal(other, [1, 1, 1])


def test_a_sequential_is_a_sequence_that_can_grow(x):
    relu, head = layer.ReLU(), layer.Linear(2)
    net = layer.Sequential(relu, relu)
    net.register_layers(head)
    assert (len(net), list(net), net[-1]) == (3, [relu, relu, head], head)
    assert net(x).shape == (5, 2)
    assert head.W.name == "Linear_2.W"
    assert layer.Sequential() and layer.Sequential()(x) is x


def test_depth_is_not_bounded_by_the_recursion_limit(x):
    depth, innermost = 2 * sys.getrecursionlimit(), layer.Linear(2)
    net = innermost
    for _ in range(depth):
        net = layer.Sequential(net)
    net(x)
    net.set_states({name: np.ones(t.shape) for name, t in net.get_states().items()})
    assert innermost.W.name.count(".") == depth
    np.testing.assert_allclose(net(x), noise(5, 3) @ np.ones((3, 2)) + 1, atol=1e-5)


@pytest.mark.parametrize("setter", ["set_params", "set_states"])
def test_a_sublayer_refuses_a_dict_that_holds_only_its_siblings_names(setter):
    pair = layer.Layer()
    pair.online, pair.target = layer.Linear(2, 2), layer.Linear(2, 2)
    with pytest.raises(ValueError, match=r"no parameter named 'online\.W'.*target\.W"):
        getattr(pair.target, setter)(pair.online.get_params())


def test_a_sublayer_takes_its_own_names_from_a_whole_dict_and_refuses_misspelt_ones():
    pair = Holder(first=layer.Linear(2, 2), second=layer.Linear(2, 2))
    pair.first.set_params({"first.b": [1, 2], "second.b": [3, 4]})
    np.testing.assert_array_equal([pair.first.b, pair.second.b], [[1, 2], [0, 0]])
    with pytest.raises(ValueError, match=r"named 'first\.w'"):
        pair.first.set_params({"first.b": [1, 2], "first.w": np.ones((2, 2))})


def test_an_override_may_hand_a_sublayer_only_the_names_of_others():
    class Pair(layer.Layer):
        def set_params(self, parameters):
            self.first.set_params(parameters)
            self.second.set_params(parameters)

    pair = Pair()
    pair.first, pair.second = layer.Linear(2, 2), layer.Linear(2, 2)
    pair.set_params({"second.b": [1, 2]})
    np.testing.assert_array_equal([pair.first.b, pair.second.b], [[0, 0], [1, 2]])
