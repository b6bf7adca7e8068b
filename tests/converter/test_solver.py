"""Training, against five steps of Caffe's."""

import shutil

import numpy as np
import pytest

from singa import autograd, converter, tensor
from singa.proto import caffe_pb2
from support.caffe import FIXTURES, assert_close, every_blob, every_top, written
from support.optional import need

EXPECTED = np.load(FIXTURES / "train" / "expected.npz")
RUNS = ["sgd", "nesterov", "adagrad", "rmsprop", "adadelta", "adam", "sgd_clip"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    need("lmdb")
    monkeypatch.chdir(shutil.copytree(FIXTURES / "train", tmp_path / "train"))
    return tmp_path / "train"


def solver_for(run, **options):
    name = "solver.prototxt" if run == "sgd" else f"solver_{run}.prototxt"
    return converter.CaffeSolver(name, "initial.caffemodel", **options)


def assert_five_steps(run, solver):
    for losses in EXPECTED[f"losses/{run}"]:
        outputs = solver.step()
        assert_close(np.concatenate([outputs["loss"], outputs["side_loss"]]), losses)
    assert solver.iteration == 5
    for key, blob in every_blob(solver.net).items():
        assert_close(blob, EXPECTED[f"after5/{run}/{key}"], key)


@pytest.mark.parametrize("run", RUNS)
def test_five_steps_are_caffes(run):
    assert_five_steps(run, solver_for(run))


def test_weights_that_lack_a_layer_need_partial(folder):
    weights = caffe_pb2.NetParameter.FromString((folder / "initial.caffemodel").read_bytes())
    first = next(layer for layer in weights.layer if layer.blobs)
    name, first.name = first.name, "renamed"
    (folder / "initial.caffemodel").write_bytes(weights.SerializeToString())
    with pytest.raises(ValueError, match=rf"\['{name}'\].*partial=True"):
        solver_for("sgd")
    assert np.isfinite(solver_for("sgd", partial=True).step()["loss"])


def test_five_steps_on_every_device(dev, use_graph):
    assert_five_steps("sgd_clip", solver_for("sgd_clip", device=dev, use_graph=use_graph))


def test_the_first_batch_has_caffes_tops_and_gradients():
    net = converter.load_caffe("train_val.prototxt", "initial.caffemodel", phase="TRAIN")
    net.train()
    data, label = next(net.batches())
    tops = every_top(net, data, label) | {"data/data": data, "data/label": label}
    assert {f"train/{key}" for key in tops} == {k for k in EXPECTED if k.startswith("train/")}
    for key, top in tops.items():
        assert_close(top, EXPECTED[f"train/{key}"], key)
    objective = tops["loss/loss"] + 0.3 * tops["side_loss/side_loss"]
    gradients = {id(p): g for p, g in autograd.backward(objective)}
    found = {
        f"grad/{k}": gradients[id(p)] for k, p in every_blob(net).items() if id(p) in gradients
    }
    assert found.keys() == {key for key in EXPECTED if key.startswith("grad/")}
    for key, gradient in found.items():
        assert_close(gradient, EXPECTED[key], key)


def test_the_test_phase_has_caffes_tops_and_the_solvers_weights():
    net = converter.load_caffe("train_val.prototxt", "sgd_iter_5.caffemodel")
    assert net.output_names == ["loss", "top1", "top2"]
    for key, top in every_top(net, *next(net.batches())).items():
        assert_close(top, EXPECTED[f"test/{key}"], key)
    solver = solver_for("sgd")
    for _ in range(5):
        solver.step()
    (outputs,) = solver.test()
    for name in net.output_names:
        assert_close(outputs[name], EXPECTED[f"test/{name}/{name}"], name)


def test_a_snapshot_is_caffes(folder):
    theirs = caffe_pb2.SolverState.FromString((folder / "sgd_iter_5.solverstate").read_bytes())
    solver = solver_for("sgd")
    for _ in range(5):
        solver.step()
    ours = caffe_pb2.SolverState.FromString((folder / solver.snapshot()).read_bytes())
    assert (ours.iter, ours.learned_net) == (theirs.iter, theirs.learned_net)
    for mine, other in zip(ours.history, theirs.history, strict=True):
        assert mine.shape == other.shape
        assert_close(np.array(mine.data), np.array(other.data))


@pytest.mark.parametrize("run", ["sgd", "adam"])
def test_a_restored_solver_goes_on_as_if_it_had_not_stopped(run):
    whole, resumed = solver_for(run), solver_for(run)
    for _ in range(5):  # which ends on the last record
        whole.step()
    resumed.restore("sgd_iter_5.solverstate" if run == "sgd" else whole.snapshot())
    for solver in whole, resumed, whole, resumed:
        solver.step()
    assert resumed.iteration == 7
    for key, blob in every_blob(resumed.net).items():
        assert_close(blob, tensor.to_numpy(every_blob(whole.net)[key]), key)


def test_the_state_of_another_solver_type_is_refused():
    with pytest.raises(ValueError, match=r"15 blobs of history.*needs 30"):
        solver_for("adam").restore("sgd_iter_5.solverstate")


def test_solve_prints_tests_and_snapshots_on_schedule(folder, capsys):
    text = (folder / "solver.prototxt").read_text().replace("test_interval: 100", "")
    text += 'display: 3 test_interval: 4 snapshot: 6 weights: "initial.caffemodel"'
    converter.CaffeSolver(written(folder, text.replace('"sgd"', '"run"'))).solve()
    lines = capsys.readouterr().out.splitlines()
    times = ["0", "3", "4, test net 0", "6", "8, test net 0"]
    assert [line.split(":")[0] for line in lines] == [f"iteration {time}" for time in times]
    objective = float(lines[0].split()[3].rstrip(","))
    assert objective == pytest.approx(EXPECTED["losses/sgd"][0] @ [1, 0.3], rel=1e-4)
    assert {path.stem for path in folder.glob("run_*")} == {"run_iter_6", "run_iter_8"}


def test_a_layer_that_no_loss_reads_still_decays(folder):
    with (folder / "train_val.prototxt").open("a") as file:
        file.write("""layer { name: "idle" type: "Bias" bottom: "logits" top: "idle"
            bias_param { filler { value: 2 } } }""")
    solver = converter.CaffeSolver("solver.prototxt")
    solver.step()
    assert_close(
        solver.net.get_params()["idle/bias"], np.full(3, 2 - 0.1 * 0.01 * 2), tolerance=1e-6
    )


def test_all_that_is_wrong_with_a_solver_is_in_one_error(folder):
    text = (
        'net: "train_val.prototxt" type: "Lion" lr_policy: "step" rampup: 3 snapshot_format: HDF5'
    )
    with pytest.raises(ValueError) as caught:
        converter.CaffeSolver(written(folder, text))
    for part in "'Lion'", "`stepsize`", "`rampup` on line 1", "HDF5", "`base_lr`":
        assert part in str(caught.value)


def test_a_missing_source_names_the_working_directory(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    with pytest.raises(FileNotFoundError, match="working directory"):
        converter.load_caffe(folder / "train_val.prototxt")
    net = converter.load_caffe(folder / "train_val.prototxt", input_shapes={"data": (2, 3, 6, 7)})
    assert net.input_shapes == {"data": (2, 3, 6, 7), "label": (2,)}
