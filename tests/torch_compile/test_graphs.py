"""What a program sees of a compiled graph, against the same program in eager mode."""

import copy
import threading
from pathlib import Path

import pytest

import singa
from singa.device import default_device
from support.torch_models import assert_alike, compiled, torch, train_both

nn, F = torch.nn, torch.nn.functional


def fallen_back():
    return {row.operator for row in singa.torch_fallbacks()}


def loss_and_result(call, x):
    y = call(x)
    return (y * torch.linspace(-1, 2, y.numel()).view(y.shape)).mean(), y


def check(function, *inputs):
    """Results, gradients and the inputs afterwards."""
    seen = []
    for call in (compiled(function), function):
        torch.manual_seed(1)
        own = copy.deepcopy(inputs)
        results = torch.utils._pytree.tree_leaves(call(*own))
        learning = [y for y in results if y.requires_grad]
        if learning:
            torch.autograd.backward(
                learning, [torch.randn(y.shape, dtype=y.dtype) for y in learning]
            )
        seen.append((results, own, [x.grad for x in own]))
    for found, expected in zip(*seen, strict=True):
        assert_alike(found, expected)


def learned(*shape):
    return torch.randn(shape, requires_grad=True)


def convolutions():
    return nn.Sequential(
        *(nn.Conv2d(3, 18, 3, padding=1), nn.BatchNorm2d(18), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Conv2d(18, 18, 3, groups=18), nn.Hardswish()),
        *(nn.GroupNorm(3, 18), nn.ConvTranspose2d(18, 5, 2, 2)),
    )


def test_changing_sizes_train_alike_and_compile_no_new_kernel(monkeypatch):
    jit, kernels = default_device.backend.jit, []
    address = jit.address
    monkeypatch.setattr(jit, "address", lambda kernel: kernels[-1].add(kernel) or address(kernel))

    def batches():
        for shape in ((4, 3, 17, 22), (7, 3, 17, 22), (5, 3, 17, 22), (2, 3, 21, 15)):
            kernels.append(set())
            yield torch.randn(shape)

    train_both(convolutions(), batches(), loss_and_result, dynamic=True)
    assert kernels[1]
    assert kernels[1] | kernels[2] <= kernels[0]
    assert not fallen_back()


def test_a_channels_last_network_with_frozen_statistics_keeps_its_strides():
    net = convolutions()[:4].to(memory_format=torch.channels_last)
    net(torch.randn(3, 3, 9, 11))
    x = torch.randn(3, 3, 9, 11).to(memory_format=torch.channels_last)
    train_both(net.eval(), [x, x + 1], loss_and_result)
    assert not fallen_back()


def test_weights_are_never_stale_even_if_no_version_counter_moves():
    net, x = (
        nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16)).eval(),
        torch.randn(2, 16, 9, 9),
    )
    fast = compiled(net)
    with torch.inference_mode():
        before = fast(x)
        net[0].weight.data.numpy()[:] *= 2
        net[1].running_var.data = torch.full((16,), 3.0)
        assert_alike(fast(x), net(x))
        assert not torch.allclose(before, fast(x))


def test_the_seed_decides_dropout_as_it_does_in_eager_mode():
    def drop(x):
        return F.dropout(x.exp(), 0.3), F.dropout(x.mT, 0.6), F.dropout1d(x * torch.rand(7), 0.5)

    check(drop, learned(3, 5, 7))


def test_inputs_are_updated_in_place_and_backward_sees_what_forward_did():
    def update(x, total):
        y = (x * total.mul_(0.5).clone()).tanh() * (total + 1)
        total[1:, ::2] += x.detach()[1:, ::2]
        return y

    check(update, learned(5, 7), torch.randn(5, 7))


def test_results_share_memory_just_where_eager_mode_has_them_do():
    def results(x):
        y = x * 2
        return y, y[1:].t(), y.clone(), x.clone(), x[2], y.sum(0).expand(2, 7)

    x = torch.randn(5, 7)
    found, expected = compiled(results)(x), results(x)
    assert_alike(found, expected)
    homes = [[y.untyped_storage().data_ptr() for y in (x, *side)] for side in (found, expected)]
    assert [*map(homes[0].index, homes[0])] == [*map(homes[1].index, homes[1])]


def test_writing_to_a_result_leaves_the_gradients_alone():
    def scaled(x, w):
        hidden = x @ w
        return hidden, (hidden * 2).sin()

    def step(call, x):
        hidden, y = call(x, torch.linspace(-1, 1, 21).view(7, 3))
        return torch.autograd.grad(hidden.mul_(3).sum() + y.sum(), x)

    x = learned(2, 5, 7)
    assert_alike(step(compiled(scaled), x), step(scaled, x))


def test_what_falls_back_sees_its_own_strides_and_is_listed():
    def mixed(x, w):
        y = F.conv2d(x, w)
        corner = y.as_strided((3, 4), (5, 2), 1)
        return torch.lgamma(y.abs() + 1).view(2, -1), corner.square(), y.double().sum().float()

    check(mixed, learned(2, 3, 6, 7), learned(5, 3, 2, 2))
    rows = singa.torch_fallbacks(reset=True)
    names = {row.operator for row in rows}
    assert {"aten.lgamma.default", "aten.sum.default in torch.float64"} <= names
    assert not any("convolution" in name for name in names)
    assert 0 < sum(row.time_share for row in rows) < 1
    assert rows == sorted(rows, key=lambda row: -row.time_share)
    assert not singa.torch_fallbacks()


def test_a_gradient_that_pytorch_only_notes_as_zeros_is_read_as_zeros():
    x, zeros = learned(5, 7), torch._efficientzerotensor((5, 7))
    assert not torch.autograd.grad(compiled(torch.exp)(x), x, zeros)[0].any()


def test_a_graph_on_another_device_goes_to_pytorch_whole():
    assert compiled(lambda x: (x @ x).relu())(torch.empty(3, 3, device="meta")).is_meta
    assert fallen_back() == {"a graph on meta"}


def test_checkpointing_and_a_second_backward_pass_work():
    def block(x, w):
        return F.dropout(F.layer_norm(x @ w, (7,)).sigmoid(), 0.2)

    def twice(call, *inputs):
        torch.manual_seed(0)
        y = call(*inputs).square().sum()
        return [torch.autograd.grad(y, inputs, retain_graph=True) for _ in range(2)]

    def checkpointed(x, w):
        return torch.utils.checkpoint.checkpoint(block, x, w, use_reentrant=False) @ w

    inputs = learned(5, 7), learned(7, 7)
    assert_alike(twice(compiled(checkpointed), *inputs), twice(checkpointed, *inputs))


def test_an_index_out_of_range_raises():
    with pytest.raises(IndexError, match="from 0 to 4, but got 5"):
        compiled(F.embedding)(torch.tensor([1, 5]), torch.randn(5, 3))


@pytest.mark.parametrize("function", [torch.index_add, torch.index_copy])
def test_a_negative_index_of_a_slice_raises_as_in_eager_mode(function):
    x, source = learned(5, 3), learned(2, 3)
    check(lambda x, index, source: function(x, 0, index, source), x, torch.tensor([4, 1]), source)
    with pytest.raises(IndexError, match="from 0 to 4, but got -1"):
        compiled(function)(x, 0, torch.tensor([1, -1]), source)


def test_a_build_without_openmp_runs_on_threads_of_our_own(monkeypatch):
    monkeypatch.setattr("singa._torch.threads._team", lambda: None)
    for threads in 3, 2:
        torch.set_num_threads(threads)
        check(lambda x, w: (x @ w / 16).tanh(), learned(257, 201), learned(201, 301))


def test_settings_are_refused():
    with pytest.raises(Exception, match="has no settings"):
        compiled(torch.exp, mode="max-autotune")(torch.ones(2))


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("settings", [{}, {"stride": 2, "padding": 1}, {"dilation": 2}], ids=str)
def test_a_convolution_with_a_window_of_one(axes, settings):
    convolve = getattr(F, f"conv{axes}d")
    inputs = learned(2, 5, *[3] * axes), learned(19, 5, *[1] * axes), learned(19)
    check(lambda *each: convolve(*each, **settings), *inputs)


def test_forward_keeps_half_of_what_eager_mode_does_and_gives_it_back():
    stages = [(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(3)]
    net, x = nn.Sequential(*sum(stages, ())), torch.randn(4, 16, 20, 20)

    def kept_by(call):
        kept = {}

        def note(saved):
            kept[saved.data_ptr()] = saved
            return saved

        with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
            call(x).backward()
        return [y.stride() for y in kept.values() if y.shape == x.shape and y is not x]

    def loss(x):
        return net(x).mean()

    fast = compiled(loss)
    assert len(kept_by(loss)) == 6
    assert kept_by(fast) == [x.to(memory_format=torch.channels_last).stride()] * 3
    before = default_device.GetAllocatedMem()
    pending = fast(x)
    assert default_device.GetAllocatedMem() == before + 3 * x.nbytes
    pending.backward()
    assert default_device.GetAllocatedMem() == before


@pytest.mark.parametrize(("overhead", "kept"), [(0, 8), (1 << 20, 6)])
def test_what_a_convolution_reads_is_kept_if_memory_allows(monkeypatch, overhead, kept):
    monkeypatch.setattr("singa._torch.saving.OVERHEAD", overhead)
    stages = [(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(6)]
    net, x = nn.Sequential(*sum(stages, ())), torch.randn(4, 16, 20, 20)
    loss = compiled(lambda x: net(x).sum((0, 2, 3)) @ torch.arange(16.0))
    loss(x).backward()
    before, pending = default_device.GetAllocatedMem(), loss(x)
    assert default_device.GetAllocatedMem() == before + kept * x.nbytes
    net.zero_grad()
    pending.backward()
    expected = torch.autograd.grad(net(x).sum((0, 2, 3)) @ torch.arange(16.0), net[0].weight)[0]
    torch.testing.assert_close(net[0].weight.grad, expected, rtol=0, atol=1e-3 * expected.max())


@pytest.mark.skipif(
    not Path("/proc/self/task").exists(), reason="counts threads as Linux lists them"
)
def test_programs_run_on_pytorchs_threads_and_give_the_same_bits_on_any_number():
    fast, x = compiled(lambda x: (x @ x.T).tanh().sum(0)), torch.randn(301, 203)
    alone, own = fast(x), default_device.backend.threads
    torch.set_num_threads(3)
    torch.ones(1 << 20).exp()  # starts them
    tasks = set(Path("/proc/self/task").iterdir())
    assert all(torch.equal(fast(x), alone) for _ in range(3))
    assert set(Path("/proc/self/task").iterdir()) <= tasks
    assert default_device.backend.threads == own

    found = []
    other = threading.Thread(target=lambda: found.append(fast(x)))
    other.start()
    other.join()
    assert torch.equal(*found, alone)
