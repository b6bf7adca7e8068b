"""Checks that every rank runs in step: cases.py DEVICE FOLDER NAME... Rank 0 names each done."""

import math
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from singa._runtime.stretch import Stretch
from singa import autograd, data, device, dist, layer, model, opt, tensor

DEV, FOLDER = device.get_device(sys.argv[1]), Path(sys.argv[2])
RANK, SIZE = dist.rank(), dist.world_size()
upload = partial(tensor.from_numpy, dev=DEV)


class Net(model.Model):
    def __init__(self, optimizer, update=None, *, norm=None):
        super().__init__()
        self.conv, self.pool = layer.Conv2d(4, 3, padding=1, bias=not norm), layer.MaxPool2d(2)
        self.norm, self.hidden, self.head = norm, layer.Linear(8), layer.Linear(3)
        self.optimizer, self.update = optimizer, update or (lambda step, loss: step(loss))

    def forward(self, x):
        x = self.norm(self.conv(x)) if self.norm else self.conv(x)
        return self.head(autograd.tanh(self.hidden(autograd.flatten(self.pool(x)))))

    def train_one_batch(self, x, y):
        out = self.forward(x)
        loss = autograd.softmax_cross_entropy(out, y)
        self.update(self.optimizer, loss)
        return out, loss


def pictures(count, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(1, 2, (count, 2, 4, 4)).astype(np.float32)
    return x, generator.integers(3, size=count, dtype=np.int32)


def states(net):
    return {name: tensor.to_numpy(x) for name, x in net.get_states().items()}


def trained(net, use_graph, share=slice(None), seed=0, compiles=True):
    """The batch sizes make ranks meet new shapes, and so record, at different steps."""
    DEV.SetRandSeed(seed)
    if compiles:
        net.compile([upload(pictures(1, 0)[0])], True, use_graph)
    for step, count in enumerate([12, 12, 12, 13, 12, 13, SIZE]):
        net(*(upload(part[share]) for part in pictures(count, step)))
    return states(net)


def assert_close(got, wanted):
    assert got.keys() == wanted.keys()
    for name in wanted:
        assert_allclose(got[name], wanted[name], rtol=0, atol=1e-5, err_msg=name)


def assert_identical(arrays):
    for theirs in dist.all_gather(arrays):
        for name in arrays:
            assert_array_equal(theirs[name], arrays[name], err_msg=name)


def in_buckets(optimizer, loss):
    optimizer.backward_and_update(loss, 20)


def weights_equal_one_process():
    """Ranks start from different seeds. In the mixed mode, only every other rank uses graphs."""
    sgd = partial(opt.SGD, 0.1, 0.9, weight_decay=0.01, clip_norm=1.0)
    for norm in (False, True):
        alone = Net(sgd(), norm=norm and layer.BatchNorm2d())
        wanted = dist.all_gather(None if RANK else trained(alone, False))[0]
        for use_graph in (False, True) if SIZE == 2 else (RANK % 2,):
            synchronized = norm and layer.BatchNorm2d(synchronized=True)
            net = Net(opt.DistOpt(sgd()), in_buckets, norm=synchronized)
            got = trained(net, use_graph, slice(RANK, None, SIZE), seed=RANK)
            assert_close(got, wanted)
            assert_identical(got)


def groups_masters_and_averages_equal_one_process():
    class Tuned(Net):
        def __init__(self, wrap):
            super().__init__(None)
            muon = opt.Muon(0.02, only=[self.conv, self.head])
            muon.register("*.b", lr=opt.LinearDecay(0.05, 9), weight_decay=0)
            self.optimizer, self.average = wrap(muon), opt.WeightAverage(self, 0.8)
            self.hidden.register_forward_hook(lambda _, args, y: y * 2)

        def train_one_batch(self, x, y):
            super().train_one_batch(x, y)
            self.average.update()

    wanted = dist.all_gather(None if RANK else trained(Tuned(lambda x: x), False))[0]
    for use_graph in (False, True):
        got = trained(Tuned(opt.DistOpt), use_graph, slice(RANK, None, SIZE), seed=RANK)
        assert_close(got, wanted)
        assert_identical(got)

    w = tensor.Tensor((5,), DEV, tensor.float16, stores_grad=True).set_value(1)
    optimizer, autograd.training = opt.DistOpt(opt.SGD(1e-4)), True
    for _ in range(10):  # no step is large enough to move a float16 by itself
        optimizer(autograd.reduce_sum(w * (RANK + 1)))
    (master,) = optimizer.get_states()["masters"].values()
    assert_allclose(tensor.to_numpy(master), 1 - 1e-3 * (SIZE + 1) / 2, rtol=0, atol=1e-6)


def batch_norm_matches_float64():
    class Normalized(model.Model):
        def __init__(self):
            super().__init__()
            self.norm = layer.BatchNorm2d(momentum=1, synchronized=True)

        def train_one_batch(self, x, dy):
            y = self.norm(x)
            return y, autograd.gradients(y, dy)[id(x)]

    x, dy = np.random.default_rng(0).normal(3, 2, (2, 7, 3, 5)).astype(np.float32).astype(float)
    mean, own = partial(np.mean, axis=(0, 2), keepdims=True), slice(RANK, None, SIZE)
    deviation = np.sqrt(mean((x - mean(x)) ** 2) + 1e-5)
    y = (x - mean(x)) / deviation
    dx = (dy - mean(dy) - y * mean(dy * y)) / deviation
    for use_graph in (False, True):
        net, inputs = Normalized(), upload(x[own])
        inputs.requires_grad = inputs.stores_grad = True
        net.graph(use_graph)
        for _ in range(3):
            got = net(inputs, upload(dy[own]))
        for result, wanted in zip(got, (y, dx), strict=True):
            assert_allclose(tensor.to_numpy(result), wanted[own], rtol=0, atol=1e-5)
        assert_allclose(tensor.to_numpy(net.norm.running_var), x.var((0, 2), ddof=1), rtol=1e-5)


def graphs_hold_the_collectives():
    net = Net(opt.DistOpt(), in_buckets)
    batch = [upload(part) for part in pictures(3, RANK)]
    net.compile(batch[:1], True, True)
    for _ in range(3):
        net(*batch)
    sent = net.optimizer.communicator.bytes_sent
    with mock.patch.object(Stretch, "run", autospec=True, side_effect=Stretch.run) as runs:
        net(*batch)
    assert runs.call_count == 1
    weights = sum(x.size() for x in net.get_params().values())
    assert net.optimizer.communicator.bytes_sent - sent == 4 * (weights + 1)


def a_step_that_reads_on_one_rank():
    """Rank 1 alone reads a value, while a sum is under way."""

    def by_hand(optimizer, loss):
        pairs = list(autograd.backward(loss))
        for _, gradient in pairs:
            optimizer.all_reduce(gradient.data)
        if RANK == 1:
            tensor.to_numpy(loss)
        optimizer.wait()
        for parameter, gradient in pairs:
            optimizer.update(parameter, gradient)
        optimizer.step()

    got = trained(Net(opt.DistOpt(), by_hand), True, seed=RANK)
    assert_close(got, trained(Net(opt.SGD()), False))


def models_that_were_never_compiled_start_equal():
    net = Net(opt.DistOpt())
    assert_identical(trained(net, True, slice(RANK, None, SIZE), seed=RANK, compiles=False))


# The compressed modes, on a loss whose gradients are given, against float64.

SIZES, BUCKETS = (5, 4, 30, 7), ([2], [3, 1, 0])  # at a threshold of 12, in backward order


class Given(model.Model):
    def __init__(self, update):
        super().__init__()
        self.optimizer, self.update = opt.DistOpt(opt.SGD(0.5)), update
        self.weights = [upload(np.zeros(size, np.float32)) for size in SIZES]
        for w in self.weights:
            w.requires_grad = w.stores_grad = True

    def train_one_batch(self, *gradients):
        pairs = zip(self.weights, gradients, strict=True)
        loss = sum(autograd.reduce_sum(w * g, keepdims=0) for w, g in pairs)
        self.update(self.optimizer, loss)


def gradients_of(rank, step):
    generator = np.random.default_rng([rank, step])
    return [generator.normal(size=size).astype(np.float32) for size in SIZES]


def check_mode(update, buckets, rule, tolerance=1e-5):
    """`rule(weights, gradients, unsent, is_turn)` changes one bucket, with a row for each rank."""
    wanted = [np.zeros((SIZE, sum(SIZES[i] for i in bucket))) for bucket in buckets]
    unsent = [np.zeros_like(w) for w in wanted]
    for step, (index, bucket) in product(range(7), enumerate(buckets)):
        rows = [np.concatenate([gradients_of(r, step)[i] for i in bucket]) for r in range(SIZE)]
        rule(wanted[index], np.array(rows, np.float64), unsent[index], step % len(buckets) == index)
    for use_graph in (False, True):
        net = Given(update)
        net.graph(use_graph)
        for step in range(7):
            net(*map(upload, gradients_of(RANK, step)))
        assert net.optimizer.get_states()["step_counter"] == 7
        for bucket, rows in zip(buckets, wanted, strict=True):
            got = np.concatenate([tensor.to_numpy(net.weights[i]) for i in bucket])
            assert_allclose(got, rows[RANK], rtol=0, atol=tolerance)


def half_precision():
    def rule(w, g, *_):
        w -= 0.5 * np.clip(g, -1, 1).mean(0)

    check_mode(lambda o, loss: o.backward_and_update_half(loss, 12, True, 1), BUCKETS, rule, 3e-3)


def partial_updates():
    def rule(w, g, _, is_turn):
        w -= 0.5 * g
        if is_turn:
            w[:] = w.mean(0)

    check_mode(lambda o, loss: o.backward_and_partial_update(loss, 12), BUCKETS, rule)


def sparse_updates():
    def rule(spars, top, corr, w, g, unsent, _):
        g = g + unsent * corr
        kth = np.sort(abs(g))[:, [-math.ceil(spars * g.shape[1])]] if top else spars
        sent = np.where(abs(g) >= kth, g, 0)
        unsent[:] = g - sent
        w -= 0.5 * sent.mean(0)

    for settings in [(1.5, False, True), (9.0, False, False), (0.15, True, True)]:
        update = partial(lambda s, o, loss: o.backward_and_sparse_update(loss, 12, *s), settings)
        check_mode(update, BUCKETS, partial(rule, *settings))


def accumulated_gradients():
    def twice(optimizer, loss):
        optimizer.accumulate(loss * 3)
        optimizer(loss)

    def rule(w, g, *_):
        w -= g.mean(0)

    check_mode(twice, BUCKETS, rule)


def raw_collectives():
    optimizer, base = opt.DistOpt(), np.arange(6, dtype=np.float32).reshape(2, 3)
    assert (optimizer.global_rank, optimizer.local_rank) == (RANK, dist.local_rank())
    assert optimizer.world_size == SIZE and dist.all_gather(RANK) == list(range(SIZE))
    a, b, c, d, e = (upload(base * (RANK + 1)) for _ in range(5))
    turned = upload(base.T.copy() * (RANK + 1)).transpose() if RANK else upload(base)
    whole = upload(np.array([2**28 + RANK], np.int32))
    for x in (a, turned, whole):
        optimizer.all_reduce(x.data)
    optimizer.all_reduce_half(b.data)
    optimizer.fused_all_reduce([c.data], send=False)
    optimizer.fused_all_reduce([c.data, d.data])
    optimizer.fused_all_reduce_half([e.data])
    optimizer.wait()
    for x in (a, b, c, d, e, turned):
        assert_array_equal(tensor.to_numpy(x), base * sum(range(SIZE + 1)))
    assert tensor.to_numpy(whole) == SIZE * 2**28 + sum(range(SIZE))

    a, b, c, rest = upload(base), upload(base), upload(-base), upload(np.ones(12, np.float32))
    optimizer.sparsification(a.data, None, 4, False)
    optimizer.fused_sparsification([b.data, c.data], rest.data, 1 / 6, True)
    optimizer.wait()
    assert_array_equal(tensor.to_numpy(a), base * (base >= 4) * SIZE)
    assert_array_equal(tensor.to_numpy(b), (base + 1) * (base >= 4) * SIZE)
    assert_array_equal(tensor.to_numpy(c), 0)
    assert tensor.to_numpy(rest).tolist() == [1, 2, 3, 4, 0, 0, 1, 0, -1, -2, -3, -4]

    weights, gradient = upload(base), upload(np.full_like(base, 2 * RANK))
    optimizer = opt.DistOpt(opt.SGD(1))
    optimizer.all_reduce(gradient.data)
    optimizer.update(weights, gradient)  # with no `wait`
    assert_allclose(tensor.to_numpy(weights), base - (SIZE - 1), rtol=0, atol=1e-6)

    mine = upload(base + RANK)
    dist.broadcast([mine])
    assert_array_equal(tensor.to_numpy(mine), base)


def ranks_that_differ_are_told_how():
    is_odd = RANK == SIZE - 1
    for use_graph in (False, True):
        net = Net(opt.DistOpt())
        net.hidden = layer.Linear(9 if is_odd else 8)
        with pytest.raises(ValueError, match=rf"hidden.W of shape \(16, 8\).*rank {SIZE - 1} has"):
            trained(net, use_graph)
        with pytest.raises(ValueError, match=r"lr Constant\(0.3\).*lr Constant\(0.2\)"):
            trained(Net(opt.DistOpt(opt.SGD(0.2 if is_odd else 0.3))), use_graph)
    with pytest.raises(ValueError, match=r"shape \(2,\).*shape \(3,\)"):
        opt.DistOpt().all_reduce(upload(np.zeros(2 + is_odd, np.float32)))
    with pytest.raises(ValueError, match=r"epochs 1.*epochs 2"):
        Classifier().fit(*pictures(20, 0), epochs=1 + is_odd)
    with pytest.raises(ValueError, match=r"nesterov False.*nesterov True"):
        trained(Net(opt.DistOpt(opt.SGD(0.1, 0.9, nesterov=is_odd))), False)
    (grouped := opt.Adam()).register("head.b", lr=1 + is_odd)
    with pytest.raises(ValueError, match=r"Constant\(1.0\) for .*head.b.*Constant\(2.0\) for"):
        trained(Net(opt.DistOpt(grouped)), False)
    schedule = opt.WarmUp(opt.LinearDecay(0.1, 10 + is_odd), 2)
    with pytest.raises(ValueError, match=r"LinearDecay\(0.1, 10,.*LinearDecay\(0.1, 11,"):
        trained(Net(opt.DistOpt(opt.SGD(schedule))), False)
    net = Classifier()
    net.pool = layer.AvgPool2d(2) if is_odd else layer.MaxPool2d(2)
    with pytest.raises(ValueError, match=r"pool of type MaxPool2d.*pool of type AvgPool2d"):
        net.fit(*pictures(20, 0))


class Classifier(Net):
    train_one_batch = model.Model.train_one_batch

    def __init__(self):
        super().__init__(None, norm=layer.BatchNorm2d())
        DEV.SetRandSeed(0)
        self.compile([upload(pictures(1, 0)[0])], True, True)


def fit_shares_the_work():
    """Alone, this leaves the results that the other jobs must match, and half a run."""
    x, y = pictures(59, 0)
    options = {"val": pictures(21, 1), "batch_size": 12, "sync_batch_norm": True}
    net = Classifier()
    history = net.fit(x, y, epochs=2, out=FOLDER / f"whole{SIZE}", **options)
    if SIZE == 1:
        Classifier().fit(x, y, epochs=2, out=FOLDER / "half", on_epoch=bool, **options)
    alone = Classifier()
    wanted = alone.fit(x, y, epochs=2, out=FOLDER / "whole1", resume=True, **options)
    assert_close(states(net), states(alone))
    for record, theirs in zip(history, wanted, strict=True):
        assert_close(record | {"seconds": 0}, theirs | {"seconds": 0})
    rows = [(FOLDER / f"whole{n}/validation.csv").read_text().split("\n") for n in (1, SIZE)]
    assert [row[:-6] for row in rows[0]] == [row[:-6] for row in rows[1]]
    assert not net.norm.synchronized
    if SIZE > 1:
        resumed = Classifier()
        resumed.fit(x, y, epochs=2, out=FOLDER / "half", resume=True, **options)
        assert_close(states(resumed), states(alone))


def fit_takes_any_step_and_batches():
    x, y = pictures(26, 0)
    with pytest.raises(ValueError, match="DistOpt"):
        Net(opt.SGD()).fit(x, y)
    loader = data.Loader(x, y, batch_size=13, shuffle=False, rank=RANK, world_size=SIZE)
    results = []
    for batches in (loader, [(x[:13], y[:13]), (x[13:], y[13:])]):
        net = Net(opt.DistOpt(), norm=layer.BatchNorm2d())
        history = net.fit(batches, val=(x[:1], y[:1]), on_epoch=lambda _: RANK == 1)
        assert len(history) == 1
        assert history[0]["val_loss"] == pytest.approx(net.evaluate(x[:1], y[:1])["loss"])
        results.append(states(net))
        assert_identical(results[-1])
    assert_close(*results)
    with pytest.raises(data.DataError, match=f"{SIZE} ranks"):
        Classifier().fit([(x[:1], y[:1])])


def each_rank_resumes_with_its_own_gradients():
    def fit(out, stop=0, **options):
        def update(optimizer, loss):
            net.count += 1
            if net.count % 2:
                optimizer.accumulate(loss)
            else:
                optimizer.backward_and_sparse_update(loss, spars=0.2, topK=True)

        net = Net(opt.DistOpt(opt.SGD(0.1, 0.9)), update)
        net.count, options["on_epoch"] = 0, lambda record: record["epoch"] == stop
        net.fit(*pictures(36, 0), epochs=4, batch_size=12, val=None, out=FOLDER / out, **options)
        dist.barrier()
        return states(net)

    fit("own gradients", 3)
    np.testing.assert_equal(fit("own gradients", resume=True), fit("uninterrupted"))


def time_major_ranks_weigh_as_their_losses_do():
    """Ranks differ in both the length and the number of their sequences."""

    def error(out, y):
        return autograd.reduce_mean(out * out, keepdims=0)

    def zeros(out, y):
        return autograd.mse_loss(out, tensor.zeros(out.shape, DEV))

    class Tagger(model.Model):
        def __init__(self, optimizer, loss):
            super().__init__()
            self.linear, self.optimizer, self.loss = layer.Linear(3), optimizer, loss

        def forward(self, x):
            return self.linear(autograd.reshape(x, (-1, 4)))

        def train_one_batch(self, x, y):
            loss = self.loss(self.forward(x), y)
            self.optimizer(loss + autograd.reduce_mean(self.linear.W * self.linear.W, keepdims=0))

    def step(net, x, y, use_graph):
        DEV.SetRandSeed(0)
        net.compile([upload(x)], True, use_graph)
        for _ in range(3):
            net(upload(x), upload(y))
        return states(net)

    generator = np.random.default_rng(0)
    xs = [generator.normal(size=(5 - r, 1 + 3 * r, 4)).astype(np.float32) for r in range(SIZE)]
    ys = [generator.integers(3, size=x.size // 4, dtype=np.int32) for x in xs]
    whole = np.concatenate([x.reshape(-1, 4) for x in xs]), np.concatenate(ys)
    for loss, use_graph in product((autograd.softmax_cross_entropy, error, zeros), (False, True)):
        got = step(Tagger(opt.DistOpt(opt.SGD(0.5)), loss), xs[RANK], ys[RANK], use_graph)
        assert_close(got, step(Tagger(opt.SGD(0.5), loss), *whole, False))


def states_hold_what_sparse_updates_have_not_sent():
    def trained_on(steps, source=None):
        DEV.SetRandSeed(0)
        sparse = partial(opt.DistOpt.backward_and_sparse_update, spars=0.2, topK=True)
        net = Net(opt.DistOpt(opt.SGD(0.1, 0.9)), sparse)
        net.compile([upload(pictures(1, 0)[0])], True, False)
        if source:
            net.set_states(source.get_states())
            net.optimizer.set_states(source.optimizer.get_states())
        for step in steps:
            net(*map(upload, pictures(6, SIZE * step + RANK)))
        return net

    resumed = trained_on([2, 3], trained_on([0, 1]))
    np.testing.assert_equal(states(resumed), states(trained_on(range(4))))


for case in sys.argv[3:]:
    globals()[case]()
    dist.barrier()
    if not RANK:
        print(case, flush=True)
