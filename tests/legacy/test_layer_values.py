"""Each named layer's forward and backward, against float64 references."""

from functools import partial

import numpy as np
import pytest

from singa import layer, tensor
from singa.proto import model_pb2
from support import layer_references as ref
from support.layers import noise
from support.named_layers import arrays, assert_matches


def conv(x, W, b=None, *, kernel, **settings):
    return ref.conv(x, W.reshape(len(W), -1, *kernel), b, **settings)


def along_last(function):
    """`function` of (N, C, 1, L), for (N, L) or (N, C, L)."""
    return lambda x, *rest: function(x.reshape(len(x), -1, 1, x.shape[-1]), *rest)[:, :, 0]


def lrn(x, size, a, beta, k):
    near = [x[:, max(c - size // 2, 0) : c + size // 2 + 1] for c in range(x.shape[1])]
    return x / (k + a * np.stack([(part**2).sum(1) for part in near], 1)) ** beta


def softmax_from(axis):
    return lambda x: ref.softmax(x.reshape(*x.shape[:axis], -1)).reshape(x.shape)


def pool(reduce, *window):
    return lambda x: ref.pool(x, reduce, *window)


IMAGES = (3, 5, 7, 9)
CONV_1D = partial(conv, kernel=(1, 4), stride=(1, 2), pads=(0, 0, 2, 2))
AVERAGE_1D = pool(np.nanmean, (1, 3), (1, 2), (0, 0, 1, 1))
CASES = {
    "conv, same": (
        partial(layer.Conv2D, "a", 7),
        partial(conv, kernel=(3, 3), pads=(1, 1, 1, 1)),
        IMAGES,
    ),
    "conv, same, with an odd pixel": (
        partial(layer.Conv2D, "a", 7, (4, 2), (2, 1), "SAME"),
        partial(conv, kernel=(4, 2), stride=(2, 1), pads=(0, 1, 0, 1)),
        IMAGES,
    ),
    "conv, valid, no bias": (
        partial(layer.Conv2D, "a", 3, 2, 3, "valid", use_bias=False),
        partial(conv, kernel=(2, 2), stride=(3, 3)),
        IMAGES,
    ),
    "conv, pad wins": (
        partial(layer.Conv2D, "a", 3, border_mode="valid", pad=(2, 0)),
        partial(conv, kernel=(3, 3), pads=(2, 2, 0, 0)),
        IMAGES,
    ),
    "conv 1-D": (partial(layer.Conv1D, "a", 3, 4, 2, pad=2), along_last(CONV_1D), (3, 11)),
    "conv 1-D, channels": (
        partial(layer.Conv1D, "a", 3, 4, 2, pad=2),
        along_last(CONV_1D),
        (3, 5, 11),
    ),
    "conv 1-D, 4 axes": (partial(layer.Conv1D, "a", 3, 4, 2, pad=2), CONV_1D, (3, 1, 1, 11)),
    "max pool, same": (
        partial(layer.MaxPooling2D, "a"),
        pool(np.nanmax, (3, 3), (2, 2), (0, 1, 0, 0)),
        (3, 5, 8, 9),
    ),
    "average pool": (
        partial(layer.AvgPooling2D, "a", (3, 2), pad=1),
        pool(np.nanmean, (3, 2), (2, 2), (1, 1, 1, 1)),
        IMAGES,
    ),
    "pool by mode": (
        partial(layer.Pooling2D, "a", model_pb2.PoolingConf.AVE, 2, 3, "valid"),
        pool(np.nanmean, (2, 2), (3, 3)),
        IMAGES,
    ),
    "max pool 1-D": (
        partial(layer.MaxPooling1D, "a", pad=1),
        lambda x: along_last(pool(np.nanmax, (1, 3), (1, 2), (0, 0, 1, 1)))(x)[:, 0],
        (3, 11),
    ),
    "average pool 1-D": (
        partial(layer.AvgPooling1D, "a", pad=1),
        along_last(AVERAGE_1D),
        (3, 5, 11),
    ),
    "average pool 1-D, 4 axes": (partial(layer.AvgPooling1D, "a", pad=1), AVERAGE_1D, (3, 1, 1, 9)),
    "dense": (partial(layer.Dense, "a", 7), lambda x, W, b: x @ W + b, (5, 19)),
    "dense, transposed": (
        partial(layer.Dense, "a", 7, False, W_transpose=True),
        lambda x, W: x @ W.T,
        (1, 19),
    ),
    "batch norm": (partial(layer.BatchNormalization, "a"), ref.batch_norm, IMAGES),
    "batch norm, vectors": (partial(layer.BatchNormalization, "a"), ref.batch_norm, (7, 5)),
    "lrn": (
        partial(layer.LRN, "a", 3, 0.6, 0.5, k=2),
        lambda x: lrn(x, 3, 0.2, 0.5, 2),
        IMAGES,
    ),
    "lrn, wider than the channels": (
        partial(layer.LRN, "a", 7),
        lambda x: lrn(x, 7, 1 / 7, 0.75, 1),
        (3, 2, 3, 5),
    ),
    "relu": (partial(layer.Activation, "a"), lambda x: np.maximum(x, 0), IMAGES),
    "sigmoid": (partial(layer.Activation, "a", "sigmoid"), lambda x: 1 / (1 + np.exp(-x)), (5, 7)),
    "tanh": (partial(layer.Activation, "a", "tanh"), np.tanh, (5, 7)),
    "softmax": (partial(layer.Softmax, "a"), softmax_from(1), (3, 5, 7)),
    "softmax, axis 2": (partial(layer.Softmax, "a", 2), softmax_from(2), IMAGES),
    "flatten": (partial(layer.Flatten, "a"), lambda x: x.reshape(3, -1), IMAGES),
    "flatten, axis 2": (partial(layer.Flatten, "a", 2), lambda x: x.reshape(15, -1), IMAGES),
    "l2 norm": (
        partial(layer.L2Norm, "a", None, 0.5),
        lambda x: x / np.sqrt((x**2).sum((1, 2), keepdims=True) + 0.5),
        (3, 5, 7),
    ),
    "dummy": (partial(layer.Dummy, "a"), lambda x: x, (3, 5)),
    "split": (partial(layer.Split, "a", 3), lambda x: [x, x, x], (3, 5)),
    "merge": (partial(layer.Merge, "a"), lambda *xs: sum(xs), (3, 5), (3, 5), (3, 5)),
    "concat": (
        partial(layer.Concat, "a", 1),
        lambda *xs: np.concatenate(xs, 1),
        (3, 5, 7),
        (3, 2, 7),
    ),
    "concat, batches": (
        partial(layer.Concat, "a", 0),
        lambda *xs: np.concatenate(xs),
        (3, 5),
        (2, 5),
    ),
    "slice": (partial(layer.Slice, "a", 2, [1, 5]), lambda x: np.split(x, [1, 5], 2), IMAGES),
    "slice, batches": (partial(layer.Slice, "a", 0, [2]), lambda x: np.split(x, [2]), (5, 3)),
}


@pytest.mark.parametrize("case", CASES)
def test_forward_backward_and_the_announced_shape_match_the_reference(dev, case):
    make, reference, *shapes = CASES[case]
    lyr, samples = make(), [shape[1:] for shape in shapes]
    lyr.setup(samples if len(samples) > 1 else samples[0])
    found = [y.shape[1:] for y in assert_matches(dev, lyr, reference, *shapes)]
    assert lyr.get_output_sample_shape() == (found if len(found) > 1 else found[0])


def test_flatten_from_axis_0_gives_a_vector(dev):
    assert_matches(dev, layer.Flatten("a", 0, (5, 7)), np.ravel, (3, 5, 7))


def test_a_layer_set_up_for_vectors_gives_four_axes_for_four(dev):
    lyr = layer.Conv1D("a", 3, 4, 2, pad=2, input_sample_shape=(11,))
    assert lyr.get_output_sample_shape() == (3, 6)
    assert_matches(dev, lyr, CONV_1D, (2, 1, 1, 11))


@pytest.mark.parametrize("engine", ["singacpp", "SingaCuda", "singacl"])
def test_other_engines_count_padding_and_leave_alpha_whole(dev, use_engine, engine):
    use_engine(engine)
    average, norm = layer.AvgPooling2D("a", pad=1), layer.LRN("b", 3, 0.6, 0.5, k=2)
    use_engine("cudnn")  # too late: the engine is read when a layer is built

    def padded_mean(x):
        return ref.pool(x, np.nansum, (3, 3), (2, 2), (1, 1, 1, 1)) / 9

    assert_matches(dev, average, padded_mean, IMAGES)
    assert_matches(dev, norm, lambda x: lrn(x, 3, 0.6, 0.5, 2), IMAGES)


def test_batch_norm_tracks_statistics_in_training_and_uses_them_in_evaluation(dev):
    lyr, x = layer.BatchNormalization("a", 0.25), noise(*IMAGES) * 2 + 3
    y = lyr.forward(model_pb2.kTrain, tensor.from_numpy(x, dev))
    assert [g.is_empty() for g in lyr.backward(True, y)[1]] == [False, False, True, True]
    y = lyr.forward(model_pb2.kEval, tensor.from_numpy(x, dev))

    wide = x.astype(np.float64)
    mean, var = wide.mean((0, 2, 3)) / 4, 0.75 + wide.var((0, 2, 3), ddof=1) / 4
    expected = [np.ones(5), np.zeros(5), mean, var]
    np.testing.assert_allclose(arrays(lyr.param_values()), expected, rtol=1e-5)
    scale = 1 / np.sqrt(var + 1e-5)
    np.testing.assert_allclose(arrays(y)[0], ref.per_channel(wide, scale, -mean * scale), atol=1e-5)


def test_dropout_uses_one_mask_both_ways_and_only_in_training(dev):
    lyr, x = layer.Dropout("a", 0.25), tensor.ones((101, 67), dev)
    (y,) = arrays(lyr.forward(True, x))
    assert set(np.unique(y)) == {0, np.float32(4 / 3)}
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(arrays(lyr.forward(model_pb2.kEval, x))[0], 1)
    np.testing.assert_array_equal(arrays(lyr.backward(True, x)[0])[0], y)
