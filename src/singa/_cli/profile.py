"""`singa profile`."""

import os
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Argument, Option

from singa._cli.options import DeviceName, Threads
from singa._cli.output import say
from singa._job.options import open_device

if TYPE_CHECKING:
    from singa.device import Device

Step: TypeAlias = Callable[[], object]


def profile(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A name from `zoo`, a run folder or an .onnx file.")
    ],
    batch_size: Annotated[int, Option(min=1, metavar="N", help="Samples in a step.")] = 8,
    inference: Annotated[
        bool, Option("--inference", help="Time the forward pass alone, as ONNX files always are.")
    ] = False,
    length: Annotated[
        int | None, Option(min=1, metavar="N", help="For the free axes of an ONNX file's inputs.")
    ] = None,
    steps: Annotated[int, Option(min=1, metavar="N", help="Steps to average.")] = 5,
    top: Annotated[int, Option(min=1, metavar="N", help="Kernels to list.")] = 20,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Write a Chrome trace.")] = None,
    device: DeviceName = "cpu",
    threads: Threads = None,
) -> None:
    """Show where a step's time goes, against the most that the device can do."""
    from singa.profiler import Profile

    if trace and os.path.isdir(model):
        from singa._job.outputs import check_replaceable
        from singa._train.run.folder import RunFolder

        check_replaceable(trace, RunFolder(model))
    dev = open_device(device, threads)
    if model.lower().endswith(".onnx") and not Path(model).is_dir():
        step, inference = _onnx_step(model, batch_size, length, dev), True
    elif length is not None:
        raise ValueError(f"--length is for ONNX files, and {model} is not one. Leave it out.")
    else:
        step = _model_step(model, batch_size, inference, dev)

    def run(count: int) -> float:
        start = perf_counter()
        for _ in range(count):
            step()
        dev.Sync()
        return (perf_counter() - start) / count

    run(3)  # records and compiles
    unprofiled = run(steps)
    with Profile(dev) as found:
        run(steps)
    task = "inference" if inference else "training"
    say(f"{model}, {task}, batch {batch_size}: {1e3 * unprofiled:.3f} ms a step when not profiled")
    for line in found.table(top=top, steps=steps).splitlines():
        say(line)
    if trace:
        found.save_trace(trace)
        say(f"Trace: {trace}")


def _model_step(name: str, batch: int, inference: bool, dev: "Device") -> Step:
    """The step that `fit` would take, on random input."""
    import numpy as np

    from singa import tensor, zoo
    from singa._job.run import load_run
    from singa._tape import mode
    from singa._train import network
    from singa._train.fit import choose_step
    from singa._train.tasks import Segment, Task
    from singa.zoo._catalogue import CATALOGUE

    if name in CATALOGUE:
        net, shape = zoo.create(name), CATALOGUE[name].shape
        task: Task | None = Segment(()) if CATALOGUE[name].segments else None
    elif Path(name).is_dir():
        run = load_run(name, dev)
        net, shape, task = run.model, run.recipe.shape, run._task
    else:
        raise ValueError(
            f"{name} is not a model of the zoo, a run folder or an .onnx file. `singa zoo` lists "
            "the models."
        )
    x = tensor.from_numpy(np.random.default_rng(0).random((batch, *shape), np.float32), dev)
    with mode.overriding(training=False):
        net.compile([x], is_train=False, use_graph=True)
    if inference:
        return lambda: network.infer(net, x)
    shape = network.infer(net, x).shape
    if name in CATALOGUE and CATALOGUE[name].classes is None:
        y = x
    elif task is None or task.name == "classify":
        y = tensor.from_numpy(np.zeros(shape[:-1], np.int32), dev)
    elif task.name == "segment":
        y = tensor.from_numpy(np.zeros((batch, *shape[2:]), np.int32), dev)
    else:
        y = tensor.Tensor(shape, dev)
    step = choose_step(net, None, task.loss if task else None)

    def train() -> None:
        with network.training(net):
            step(x, y)

    return train


def _onnx_step(path: str, batch: int, length: int | None, dev: "Device") -> Step:
    """Floats are random, and whole numbers 1, which suits both indices and masks."""
    import numpy as np
    from google.protobuf.message import DecodeError

    from singa import sonnx
    from singa._core.dtypes import FLOATS

    try:
        rep = sonnx.prepare(sonnx.load(path), dev)
    except DecodeError:
        raise ValueError(f"{path} is not an ONNX file, or is damaged. Export it again.") from None
    rng, inputs = np.random.default_rng(0), []
    if length and not any(None in (x.shape or ())[1:] for x in rep._graph.inputs):
        raise ValueError(f"The inputs of {path} have no free axis for --length. Leave it out.")
    for name, dtype, declared in rep._graph.inputs:
        if declared is None:
            raise ValueError(f"Input {name!r} has no shape in {path}. Use `singa.profiler`.")
        if None in declared[1:] and length is None:
            raise ValueError(f"Input {name!r} has shape {declared}. Fill it in with --length.")
        if declared and declared[0] not in (None, batch):
            raise ValueError(
                f"Input {name!r} has the fixed shape {declared}. Pass --batch-size {declared[0]}."
            )
        shape = [n or (length or 1 if axis else batch) for axis, n in enumerate(declared)]
        inputs.append((rng.random(shape) if dtype in FLOATS else np.ones(shape)).astype(dtype))
    return lambda: rep.run(inputs)
