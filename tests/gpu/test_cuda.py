"""What only CUDA cards do: graphs, libraries and DLPack."""

import threading

import numpy as np
import pytest

from singa import device, tensor
from singa._backends.cuda.cublas import Cublas
from singa._backends.cuda.cudnn import Cudnn
from singa._ops import matmul
from singa._tape import Variable
from singa._tape.replay import Replayer
from support.optional import need
from support.training_steps import Net, losses_of
from support.values import compute, lying_in, small_integers


def test_a_captured_graph_serves_blocks_that_move(cuda, monkeypatch):
    captures, begin = [], cuda.capturing_stream.begin_capture
    monkeypatch.setattr(cuda.capturing_stream, "begin_capture", lambda: captures.append(begin()))
    replayer, turn = Replayer(), np.roll(np.eye(6, dtype=np.float32), 1, 0)

    def step(x, matrix):
        y = x._value
        for _ in range(10):
            y = matmul(y, matrix._value) + 1
        cuda.assign(x._value, y * 2)
        return Variable._wrap(y)

    arrays = [small_integers(seed, 6, 6) for seed in range(8)]
    inputs, matrix = [Variable._wrap(cuda.upload(x)) for x in arrays], cuda.upload(turn)
    results = [replayer(cuda, step, x, Variable._wrap(matrix)) for x in inputs]

    assert len(captures) == 1
    for array, x, y in zip(arrays, inputs, results, strict=True):
        expected = array @ np.linalg.matrix_power(turn, 10) + 10
        np.testing.assert_array_equal(cuda.read(y._value), expected)
        np.testing.assert_array_equal(cuda.read(x._value), expected * 2)


@pytest.mark.parametrize("left", [(0, 1, 2), (0, 2, 1), (1, 0, 2)], ids=str)
@pytest.mark.parametrize("right", [(0, 1, 2), (0, 2, 1)], ids=str)
@pytest.mark.parametrize("sizes", [(3, 5, 7, 2), (1, 5, 7, 2), (2, 1, 7, 1), (2, 4, 1, 3)], ids=str)
def test_cublas_takes_each_layout(cuda, monkeypatch, left, right, sizes):
    calls, multiply = [], Cublas.multiply
    monkeypatch.setattr(Cublas, "multiply", lambda *call: calls.append(multiply(*call)))
    batch, rows, depth, columns = sizes
    a = lying_in(left, small_integers(0, batch, rows, depth))
    b = lying_in(right, small_integers(1, batch, depth, columns))
    np.testing.assert_array_equal(compute(cuda, True, matmul, a, b)[0], a.astype(float) @ b)
    assert calls


def test_convolutions_use_cudnn_and_agree_without_it(cuda, monkeypatch):
    need("cudnn")
    served, run = set(), Cudnn.run
    monkeypatch.setattr(Cudnn, "run", lambda *call: served.add(call[1].op.title) or run(*call))
    with_it = losses_of(Net(), cuda)
    assert served == {"Conv", "ConvInputGrad", "ConvWeightGrad"}
    monkeypatch.setattr(cuda.backend, "cudnn", None)
    assert losses_of(Net(), cuda) == pytest.approx(with_it, rel=1e-3)


def test_the_shared_kernels_serve_when_cudnn_fails_to_plan(cuda, monkeypatch):
    def fail(_graph):
        raise RuntimeError("no engine")

    expected = losses_of(Net(), cuda)
    monkeypatch.setattr(need("cudnn").pygraph, "build_plans", fail)
    monkeypatch.setattr(cuda.backend.cudnn, "_graphs", {})
    with pytest.warns(RuntimeWarning, match="a slower kernel runs it: no engine"):
        assert losses_of(Net(), cuda) == pytest.approx(expected, rel=1e-3)


def test_another_thread_can_use_the_card(cuda):
    losses = []
    thread = threading.Thread(target=lambda: losses.extend(losses_of(Net(), cuda)))
    thread.start()
    thread.join()
    assert losses == losses_of(Net(), cuda)


@pytest.mark.real_card
def test_dlpack_shares_memory_both_ways(cuda):
    cupy = need("cupy")
    with cupy.cuda.Device(cuda.id()):
        ours = tensor.ones((2, 3), cuda)
        lent = cupy.from_dlpack(ours.transpose())
        ours += 1
        assert lent.tolist() == [[2, 2]] * 3

        theirs = cupy.arange(12, dtype="float32").reshape(3, 4)
        borrowed = tensor.from_dlpack(theirs[1:, ::2])
        borrowed *= -1
        assert borrowed.device is cuda
        assert theirs.tolist() == [[0, 1, 2, 3], [-4, 5, -6, 7], [-8, 9, -10, 11]]
        with pytest.raises(BufferError, match="Share a copy"):
            tensor.from_dlpack(theirs[:, 1:])


def test_asking_for_more_than_is_free_raises_memory_error(cuda):
    _, total = device.get_gpu_mem_size(cuda.id())
    with pytest.raises(MemoryError, match=f"on {cuda}"):
        cuda._allocate(total)
    assert tensor.to_numpy(tensor.ones((2,), cuda) + 1).tolist() == [2, 2]


def test_indices_past_32_bits(cuda):
    if device.get_gpu_mem_size(cuda.id())[0] < 12 << 30:
        pytest.skip("needs 12 GiB")
    x = tensor.Tensor((3, 1 << 30), cuda, tensor.int8)._value
    cuda.assign(x[2:, -1:], cuda.upload(np.full((1, 1), 7, np.int8)))
    assert cuda.read((-x).min((1,))).tolist() == [[0], [0], [-7]]
