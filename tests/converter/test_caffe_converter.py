"""SINGA's `CaffeConverter`."""

import numpy as np
import pytest

from singa import converter, loss, metric, tensor
from singa.net import FeedForwardNet
from support.caffe import FIXTURES, assert_close, written

TRAINING = """
layer { name: "in" type: "Data" top: "data" top: "label" data_param { source: "x" batch_size: 2 } }
layer { name: "cut" type: "Slice" bottom: "data" top: "a" top: "b" }
layer { name: "c" type: "Convolution" bottom: "b" top: "c" param { lr_mult: 2 }
  convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: "gaussian" std: 0.5 } } }
layer { name: "bn" type: "BatchNorm" bottom: "c" top: "c" }
layer { name: "join" type: "Concat" bottom: "c" bottom: "a" top: "join" }
layer { name: "fc" type: "InnerProduct" bottom: "join" top: "fc"
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "top2" type: "Accuracy" bottom: "fc" bottom: "label" top: "top2"
  accuracy_param { top_k: 2 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"
  include { phase: TRAIN } }
"""


@pytest.mark.parametrize("name", ["lenet", "alexnet", "vgg_v1", "resnet", "googlenet"])
def test_the_converted_net_takes_rgb_and_gives_caffes_outputs(name):
    folder = FIXTURES / name
    front = converter.CaffeConverter(
        folder / "deploy.prototxt", param_path=folder / "weights.caffemodel"
    )
    net, expected = front.create_net(), np.load(folder / "expected.npz")
    assert isinstance(net, FeedForwardNet)
    front.convert_params(net)
    y = net.forward(False, tensor.from_numpy(expected["input/data"][:, ::-1].copy()))
    assert_close(y["prob"] if name == "googlenet" else y, expected["output/prob"])
    assert all(p.ndim() <= 2 for p in net.param_values())


def test_a_training_net_has_singas_layout_and_the_models_gradients(tmp_path):
    from singa import autograd

    path = written(tmp_path, TRAINING)
    model = converter.load_caffe(path, phase="TRAIN", input_shapes={"data": (5, 4, 2, 2)})
    model.save_caffemodel(tmp_path / "weights")
    front = converter.CaffeConverter(path, None, (4, 2, 2), tmp_path / "weights")
    net = front.create_net()
    front.convert_params(net)
    assert (type(net.loss), type(net.metric)) == (loss.SoftmaxCrossEntropy, metric.Accuracy)
    assert [layer.name for layer in net.layers[-2:]] == ["flat0", "fc"]
    spec = net.param_specs()[0]
    assert (spec.name, spec.lr_mult, spec.filler.std) == ("c/weight", 2, 0.5)

    x = tensor.from_numpy(np.random.default_rng(0).standard_normal((5, 4, 2, 2), np.float32))
    labels = tensor.from_numpy(np.array([0, 1, 2, 1, 0], np.int32))
    gradients, (mean_loss, top2) = net.train(x, labels)
    found = dict(zip(net.param_names(), gradients, strict=True))
    model.train()
    accuracy, objective = model.forward(x, labels)
    expected = {p.name: tensor.to_numpy(g) for p, g in autograd.backward(objective)}
    assert_close(objective, mean_loss)
    assert_close(accuracy, top2)
    assert_close(found["fc/weight"], expected["fc/weight"].T)
    assert_close(found["c/weight"], expected["c/weight"].reshape(2, 2))


def test_a_net_that_cannot_take_rgb_must_be_asked_for_bgr(tmp_path):
    path, x = written(tmp_path, TRAINING), tensor.random((5, 3, 2, 2))
    path.write_text(TRAINING.replace('top: "b" }', 'top: "b" slice_param { slice_point: 1 } }'))
    model = converter.load_caffe(path, input_shapes={"data": x.shape})
    model.save_caffemodel(tmp_path / "weights")
    front = converter.CaffeConverter(path, None, x.shape[1:], tmp_path / "weights")
    net = front.create_net()
    with pytest.raises(ValueError, match=r"cannot be made to take RGB.*bgr=True"):
        front.convert_params(net)
    front.convert_params(net, bgr=True)
    assert_close(net.forward(False, x), tensor.to_numpy(model.blobs(x, tensor.zeros((5,)))["fc"]))


def test_the_files_come_as_messages():
    folder = FIXTURES / "train"
    paths = folder / "train_val.prototxt", folder / "solver.prototxt"
    front = converter.CaffeConverter(*paths, param_path=folder / "initial.caffemodel")
    assert front.read_net_proto().name == front.read_caffemodel().name == "tiny_train_val"
    assert front.read_solver_proto().stepsize == 2
    with pytest.raises(ValueError, match=r"(?s)'twin2'.*shares.*load_caffe"):
        front.create_net()
    with pytest.raises(ValueError, match="no `param_path`"):
        converter.CaffeConverter(*paths).read_caffemodel()
