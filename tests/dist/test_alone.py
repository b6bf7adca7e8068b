"""What holds in one process, with no MPI."""

from dataclasses import dataclass

import numpy as np
import pytest

from singa import autograd, device, dist, opt, singa_wrap, tensor
from singa._ops import CheckIndices, Spec
from singa._ops.base import Effect
from singa._tape.replay import Replayer, dry_run
from singa.opt._distributed import _in_buckets


def parameter(dev, size=3):
    w = tensor.from_numpy(np.ones(size, np.float32), dev)
    w.requires_grad = w.stores_grad = autograd.training = True
    return w


def test_a_job_of_one():
    assert (dist.rank(), dist.local_rank(), dist.world_size()) == (0, 0, 1)
    assert dist.all_gather("x") == ["x"]
    assert hasattr(opt.DistOpt(), "communicator") and not hasattr(opt.SGD(), "communicator")


@pytest.mark.parametrize("kind", ["update", "update_half", "partial_update", "sparse_update"])
def test_each_kind_of_step_is_the_optimizers_own(dev, kind):
    w, optimizer = parameter(dev), opt.DistOpt(opt.SGD(0.25))
    getattr(optimizer, f"backward_and_{kind}")(autograd.reduce_sum(w * w, keepdims=0))
    assert tensor.to_numpy(w).tolist() == [0.5] * 3
    assert optimizer.get_states()["step_counter"] == 1


def test_buckets_close_past_the_threshold_and_within_the_buffer():
    def sizes(lengths, threshold, most):
        pairs = [(tensor.Tensor((length,)), None) for length in lengths]
        return [[w.size() for w, _ in b] for b in _in_buckets(pairs, threshold, most) if b]

    assert sizes([4, 6, 11, 1, 3], 10, 100) == [[11], [4, 6, 1], [3]]
    assert sizes([4, 6, 9, 1], 10, 12) == [[4, 6], [9, 1]]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda o, x: opt.DistOpt("sgd"), "an optimizer to wrap"),
        (lambda o, x: opt.DistOpt(world_size=2), "singa launch"),
        (lambda o, x: opt.DistOpt(buffSize=0), "buffSize"),
        (lambda o, x: o.backward_and_update(x, -1), "threshold"),
        (lambda o, x: o(x, samples=0), "samples"),
        (lambda o, x: o(1.0), "a loss as a Tensor"),
        (lambda o, x: o.backward_and_sparse_update(x, spars=2, topK=True), "from 0 to 1"),
        (lambda o, x: o.backward_and_update_half(x, clip_Value=0), "clip_Value"),
        (lambda o, x: o.all_reduce([x]), "a tensor, or its `data`"),
        (lambda o, x: o.fused_all_reduce(x), "a list"),
        (lambda o, x: o.all_reduce_half(x.as_type(tensor.int32)), "only floats"),
        (lambda o, x: o.sparsification(x, tensor.zeros((2,)), 1, False), "of 1 elements"),
        (lambda o, x: dist.broadcast({"w": x}), "needs tensors"),
    ],
)
def test_bad_arguments(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse(opt.DistOpt(), parameter(None, 1))


def test_the_multiprocessing_form_points_to_the_launcher_without_enough_gpus():
    count = device.get_num_gpus() + 2
    with pytest.raises(RuntimeError, match=f"singa launch -n {count}"):
        opt.DistOpt(opt.SGD(), singa_wrap.NcclIdHolder(), 0, count)


@dataclass(frozen=True, slots=True, eq=False)
class Note(Effect):
    log: list
    name: str

    def infer(self, x):
        return (Spec(x.shape, x.dtype),)

    def perform(self, inputs, outputs):
        self.log.append(self.name)
        outputs[0].owner._store(outputs[0], np.zeros(outputs[0].shape))


def test_a_graph_neither_shares_prunes_nor_reorders_effects(dev):
    log, x = [], tensor.from_numpy(np.zeros(2, np.int32), dev)
    first, second, third = (Note(log, name) for name in "abc")

    def step():
        first(x._value), first(x._value)
        CheckIndices(0, 1, "step").outputs(second(x._value))  # which is hoisted
        third(x._value)

    dry_run(dev, step)
    assert log == []
    replayer = Replayer()
    for _ in range(3):
        replayer(dev, step)
    assert "".join(log) == "aabc" * 3
