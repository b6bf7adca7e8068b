import numpy as np
import pytest

from singa import layer, opt, tensor
from support.models import Small, assert_states_equal, batch, compiled, settles, states_of, train
from support.optional import need


class Averaging(Small):
    def __init__(self, decay=0.7, **options):
        super().__init__()
        self.average = opt.WeightAverage(self, decay, **options)

    def train_one_batch(self, x, y):
        result = super().train_one_batch(x, y)
        self.average.update()
        return result


def weights_of(net):
    return {name: x for name, x in states_of(net).items() if not name.startswith("average.")}


@pytest.mark.parametrize(("decay", "statistics"), [(None, False), (0.7, False), (0.7, True)])
def test_the_average_matches_pytorchs(dev, use_graph, decay, statistics):
    torch = need("torch")
    net = compiled(Averaging(decay, average_statistics=statistics), dev, use_graph)
    module, utils = torch.nn.Module(), torch.optim.swa_utils
    for name, x in weights_of(net).items():
        x, key = torch.tensor(x).double(), name.replace(".", "_")
        if name in net.get_params():
            module.register_parameter(key, torch.nn.Parameter(x))
        else:
            module.register_buffer(key, x)
    rule = decay and utils.get_ema_multi_avg_fn(decay)
    reference = utils.AveragedModel(module, multi_avg_fn=rule, use_buffers=statistics)
    for step in range(4):
        net(*batch(dev, step))
        now = {name.replace(".", "_"): torch.tensor(x) for name, x in weights_of(net).items()}
        module.load_state_dict(now)
        reference.update_parameters(module)

    expected, before = reference.module.state_dict(), states_of(net)
    with net.average.applied():
        for name, x in weights_of(net).items():
            np.testing.assert_allclose(x, expected[name.replace(".", "_")], atol=1e-6)
    assert_states_equal(net, before)
    assert before["average.n_averaged"] == 4


def test_evaluation_sees_the_average_only_within_the_block(dev):
    net, plain = compiled(Averaging(), dev, True), compiled(Small(), dev, True)
    x, y = batch(dev)
    assert settles(lambda: net(x, y))
    averages = {name: net.get_states()[f"average.{name}"] for name in plain.get_states()}
    plain.set_states(averages)
    net.eval(), plain.eval()
    live = np.asarray(net(x))
    with pytest.raises(RuntimeError, match="cannot update inside"), net.average.applied():
        np.testing.assert_array_equal(net(x), plain(x))
        net.average.update()
    np.testing.assert_array_equal(net(x), live)
    net.average.apply()
    np.testing.assert_array_equal(net(x), plain(x))


def test_a_fresh_model_loads_the_average_and_goes_on(dev, use_graph, tmp_path):
    first, second = (compiled(Averaging(None), dev, use_graph) for _ in "12")
    train(first, dev, 3)
    first.save_safetensors(tmp_path / "net")
    second.load_safetensors(tmp_path / "net")
    second.optimizer.set_states(first.optimizer.get_states())
    assert train(second, dev, 2) == train(first, dev, 2)
    assert_states_equal(second, states_of(first))


def test_it_stands_alone_keeps_float32_and_finds_late_weights(dev):
    chain, x = layer.Sequential(layer.Linear(3)), tensor.Tensor((2, 3), dev, tensor.float16)
    average = opt.WeightAverage(chain, 0.9999)
    with pytest.raises(ValueError, match="no weights yet"):
        average.update()
    chain(x)
    average.update()
    chain.register_layers(layer.Linear(1))
    chain(x)
    average.update()
    for part in chain:
        part.b.set_value(1)
    average.update()
    for name in "Linear_0.b", "Linear_1.b":
        np.testing.assert_allclose(average.get_states()[name], 1e-4, rtol=1e-6)


def test_before_any_update_the_weights_are_their_own_average(dev):
    net = compiled(Averaging(), dev, False)
    states_of(net)
    net.out.b.set_value(3)
    with net.average.applied():
        assert np.asarray(net.out.b).tolist() == [3] * 3


@pytest.mark.parametrize(("source", "decay"), [({}, 0.5), (layer.ReLU(), 1.5)])
def test_bad_arguments_are_explained(source, decay):
    with pytest.raises((TypeError, ValueError), match="WeightAverage needs"):
        opt.WeightAverage(source, decay)
