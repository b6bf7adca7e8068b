"""`singa.train`, `load_run` and the estimators."""

import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import singa as package
from singa import data, layer, model, zoo
from support import tasks
from support.optional import need
from support.runs import metrics, outcome

COLUMNS = "area", "town", "price"
QUICK = {"model": "mlp", "epochs": 3}


@pytest.fixture
def frame():
    return need("pandas").DataFrame(tasks.houses())[list(COLUMNS)]


def test_a_frame_a_path_and_the_command_give_one_run(singa, frame, capsys):
    frame.to_csv("houses.csv", index=False)
    run = package.train(frame, label="price", out=Path("frame"), seed=np.int64(2), **QUICK)
    assert package.train(Path("houses.csv"), seed=2, **QUICK).path == Path("runs/1")
    assert capsys.readouterr() == ("", "")
    singa("train", "mlp", "--data", "houses.csv", "--epochs", 3, "--seed", 2, "--out", "command")
    assert outcome("frame") == outcome("runs/1") == outcome("command")
    by_name = run.predict(frame[["town", "area"]].assign(other=1))
    assert [p.value for p in by_name] == [p.value for p in run.predict("houses.csv")]
    assert run.evaluate(frame) == run.evaluate("houses.csv")


def test_a_run_on_frames_resumes_from_its_own_copies_after_a_move(singa, frame):
    options = {"data": frame[:120], "val": frame[120:], **QUICK}
    package.train(**options, out="whole")
    assert package.train(**options, out="cut", on_epoch=bool).epoch == 1
    os.rename("cut", "moved")
    singa("resume", "moved")
    assert outcome("moved") == outcome("whole")


def test_workers_take_over_from_python(frame):
    need("mpi4py")
    shared, alone = (package.train(frame, workers=count, **QUICK) for count in (2, 1))
    assert shared.evaluate() == pytest.approx(alone.evaluate(), rel=1e-3)


def test_doubts_are_warnings(frame):
    with pytest.warns(UserWarning, match="no better than always guessing the mean"):
        package.train(frame.assign(price=np.roll(frame["price"], 7)), **QUICK)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"epoch": 3}, TypeError, "no option 'epoch'.*epochs"),
        ({"stops": True}, TypeError, "no option"),
        ({"epochs": "3"}, TypeError, "'epochs' must be"),
        ({"epochs": 0}, ValueError, "1 or more"),
        ({"task": "cluster"}, ValueError, "Choose from: classify"),
        ({"data": np.eye(3)}, TypeError, "singa.estimators"),
        ({"label": "price", "balance": True}, ValueError, "task is regress"),
        ({"model": "unet"}, ValueError, "images/ and masks/"),
        ({"workers": 2, "on_epoch": print}, ValueError, "other processes"),
    ],
)
def test_bad_options_name_their_cause_and_write_nothing(table, options, error, message):
    with pytest.raises(error, match=message):
        package.train(**{"data": table, **options})
    assert os.listdir() == [table.name]


def test_load_run_opens_what_fit_wrote(singa, photos):
    class Own(model.Model):
        def __init__(self):
            super().__init__()
            self.linear = layer.Linear(2)

        def forward(self, x):
            return self.linear(x)

    x = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    for name, net, given in ("own", Own(), Own()), ("zoo", zoo.create("mlp", num_classes=2), None):
        history = net.fit(x, x[:, 0] > 0, epochs=2, out=name)
        run = package.load_run(name, model=given)
        np.testing.assert_array_equal(run.predict(x), net.predict(x))
        assert run.history == package.load_run(name).history == history
    with pytest.raises(ValueError, match=r"model=Own\("):
        package.load_run("own").predict(x)
    assert "resume=True" in singa("resume", "zoo", code=2).err

    zoo.create("mlp", num_classes=3).fit(data.load(photos).train, out="pictures")
    assert singa("predict", "pictures", photos / "red" / "0.png").out.split("\t")[1] == "red"
    zoo.create("mlp").fit(data.load(photos).train, epochs=1, out="ten")
    assert "10 outputs" in singa("predict", "ten", photos, code=2).err
    dimmed = data.Loader(data.load(photos).train, transform=lambda pixels: pixels // 2)
    zoo.create("mlp", num_classes=3).fit(dimmed, epochs=1, out="dimmed")
    assert "no recipe" in singa("predict", "dimmed", photos, code=2).err


def test_tensorboard_gets_each_epoch_once_across_a_resume(singa, table):
    events = need("tensorboardX.proto.event_pb2")
    singa("train", "mlp", "--data", table, "--epochs", 2, "--tensorboard", "--out", "run")
    singa("resume", "run", "--epochs", 4)
    (file,), found = Path("run/tensorboard").iterdir(), {}
    content = file.read_bytes()
    while content:  # a length, its checksum, an event, and its checksum
        (size,) = struct.unpack_from("<Q", content)
        event, content = events.Event.FromString(content[12 : 12 + size]), content[16 + size :]
        for value in event.summary.value:
            found.setdefault(value.tag, []).append((event.step, value.simple_value))
    for key in "loss", "val_accuracy":
        assert found[key] == [(r["epoch"], pytest.approx(r[key])) for r in metrics("run")]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["Classifier", "Regressor"])
def test_the_estimators_pass_scikit_learns_checks(name):
    checks = need("sklearn.utils.estimator_checks")
    results = checks.check_estimator(
        getattr(package.estimators, name)("mlp", epochs=10, lr=0.01), on_fail=None
    )
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert not os.listdir()


def test_an_estimator_takes_text_columns_in_cross_validation(frame):
    selection = need("sklearn.model_selection")
    x, y = frame[["area", "town"]], frame["price"]
    assert min(selection.cross_val_score(package.estimators.Regressor("mlp"), x, y, cv=2)) > 0.95


def test_an_estimator_answers_a_row_that_is_the_sum_of_the_others():
    need("sklearn")
    x = np.array([[1, 10], [2, 20], [3, 30], [6, 60]])
    fitted = package.estimators.Regressor("mlp", epochs=1, val=0).fit(x, x[:, 0])
    assert fitted.recipe_.targets[0].mean == 3
    np.testing.assert_allclose(fitted.predict(x), fitted.predict(x[::-1])[::-1], rtol=1e-5)


def test_a_stored_run_of_format_2_predicts_as_it_did_and_resumes(singa):
    shutil.copytree(
        Path(__file__).parents[1] / "fixtures" / "run-format-2", ".", dirs_exist_ok=True
    )
    expected = [line.split("\t") for line in Path("predicted.txt").read_text().splitlines()]
    found = [p[:3] for p in package.load_run("run").predict("pictures")]
    assert found == [(str(Path(s)), c, pytest.approx(float(p), abs=2e-4)) for s, c, p in expected]
    singa("resume", "run")
    assert metrics("run") == [
        pytest.approx(r, rel=1e-2, abs=1e-4) for r in metrics("uninterrupted")
    ]
