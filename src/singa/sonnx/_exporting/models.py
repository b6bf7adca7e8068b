"""The public ways to export."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, ValueInfoProto, helper

import singa
from singa._core.dtypes import Array
from singa._core.files import replacing
from singa._ops import Value
from singa._tape import mode
from singa.autograd._operator import call
from singa.sonnx._exporting import batches
from singa.sonnx._exporting.tape import Transcript
from singa.sonnx._exporting.writer import Symbol
from singa.sonnx._host import read
from singa.sonnx._refusals import UnsupportedError
from singa.tensor import Tensor
from singa.tensor._reads import logging_reads

OPSET, IR_VERSION = 20, 9


def to_onnx(inputs: Sequence[Any], y: Sequence[Tensor], model_name: str = "sonnx") -> ModelProto:
    """The tape behind the outputs `y`. The tensors among `inputs` become the graph's inputs."""
    given = [x for x in _listed("to_onnx", "inputs", inputs) if isinstance(x, Tensor)]
    transcript = Transcript(given, _tensors("to_onnx", "outputs", y))
    nodes = transcript.writer.needed_for([output.name for output in transcript.outputs])
    used = {name for node in nodes for name in node.input}
    unused = [x.name for x in transcript.inputs if x.name not in used]
    if transcript.untaped or (given and len(unused) == len(given)):
        raise UnsupportedError(
            "to_onnx found a tensor that was computed off the tape, as by `x * 2`, by a graph-mode "
            "model or under `no_grad`, and would be exported as a constant. Use `export_model`, "
            "or `autograd`'s functions; or `clone` the tensor if it is a constant."
        )
    if unused:
        raise UnsupportedError(
            f"to_onnx found no path on the tape from the inputs {unused}, so whatever was computed "
            "from them would be a constant. Use `export_model`, or leave them out of `inputs`."
        )
    return _model([transcript], model_name)


def export(
    inputs: Sequence[Any],
    y: Sequence[Tensor],
    file_path: str | os.PathLike[str],
    model_name: str = "sonnx",
) -> None:
    """`to_onnx`, written to a file."""
    write(to_onnx(inputs, y, model_name), file_path)


def write(model: ModelProto, path: str | os.PathLike[str]) -> None:
    with replacing(path) as file:
        file.write(model.SerializeToString())


def export_model(
    net: Callable[..., Any], inputs: Sequence[Tensor], *, free_batch: bool = False
) -> ModelProto:
    """What a model, a layer or a function of tensors computes in evaluation mode.

    The graph takes the shapes and dtypes of `inputs`. With `free_batch`, the first axis of each
    may have any one length.
    """
    examples = _tensors("export_model", "inputs", inputs)
    arrays = [read(x._value) for x in examples]

    def transcript(arrays: Sequence[Array], size: int | None) -> Transcript:
        sized = (a if size is None else np.resize(a, (size, *a.shape[1:])) for a in arrays)
        return _traced(net, examples, list(sized))

    sizes = batches.SIZES if free_batch else (None,)
    with logging_reads() as earlier:
        transcripts = [transcript(arrays, size) for size in sizes]
    others = [(array == 0).astype(array.dtype) for array in arrays]  # good indices and masks too
    with logging_reads() as later:
        other = transcript(others, sizes[0])
    if later - earlier:  # what is read both times is a stored tensor, not a result
        raise UnsupportedError(
            "export_model cannot follow the model, which reads a tensor that it computed, as "
            "`float`, `to_numpy` and `print` do: the graph would keep the example's branch "
            "or number. Choose with `autograd.where`, and compute with tensors."
        )
    if batches.differences(transcripts[0], other) != {}:
        raise UnsupportedError(
            "export_model ran the model on two inputs, and got two different graphs. Take out "
            "what draws random numbers, keeps state, or leaves the tape: `clone`, "
            "`copy`, `copy_from`, `no_grad`."
        )
    if free_batch and not batches.free_batch(transcripts):
        raise UnsupportedError(
            "export_model cannot leave the batch size free, because the model's steps or constants "
            "change with it. Export without `free_batch`."
        )
    return _model(transcripts, getattr(net, "__name__", type(net).__name__))


def _traced(net: Callable[..., Any], examples: list[Tensor], arrays: list[Array]) -> Transcript:
    inputs = [Tensor._wrap(x.device.upload(a)) for x, a in zip(examples, arrays, strict=True)]
    for x, example in zip(inputs, examples, strict=True):
        x.name = example.name
    with mode.exporting():
        returned = net(*(call("Input", Value.copy, x)[0] for x in inputs))  # which it may overwrite
    outputs = _tensors(
        "export_model", "outputs", [returned] if isinstance(returned, Tensor) else returned
    )
    transcript = Transcript(inputs, outputs)
    for y, symbol in zip(outputs, transcript.outputs, strict=True):
        expected, got = (read(x).astype(float) for x in (y._value, symbol))
        tolerance = 1e-2 * np.abs(expected).max(initial=0, where=np.isfinite(expected))
        if not np.allclose(got, expected, rtol=0, atol=tolerance, equal_nan=True):
            raise UnsupportedError(
                "export_model cannot follow the model, which overwrites a tensor through another "
                "view of its memory, or draws random numbers. Write `y = y + z` for `y += z`."
            )
    return transcript


def _model(transcripts: Sequence[Transcript], name: str) -> ModelProto:
    def described(*versions: Symbol) -> ValueInfoProto:
        code = helper.np_dtype_to_tensor_dtype(versions[0].dtype)
        shape = batches.declared([x.shape for x in versions])
        return helper.make_tensor_value_info(versions[0].name, code, shape)

    inputs = list(map(described, *(t.inputs for t in transcripts)))
    outputs = list(map(described, *(t.outputs for t in transcripts)))
    model = helper.make_model(
        transcripts[0].writer.graph(name, inputs, outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="lionet",
        producer_version=singa.__version__,
    )
    onnx.checker.check_model(model)
    return model


def _listed(who: str, what: str, items: Any) -> Sequence[Any]:
    if not isinstance(items, list | tuple):
        raise TypeError(
            f"{who} needs a list of {what}, but got {type(items).__name__}. Write `[x]`."
        )
    return items


def _tensors(who: str, what: str, items: Any) -> list[Tensor]:
    """Lists within the list, such as a recurrent layer's steps, are laid out in order."""
    found = []
    for item in _listed(who, what, items):
        if isinstance(item, list | tuple) and what == "outputs":
            found += _tensors(who, what, item)
        elif isinstance(item, Tensor):
            found.append(item)
        else:
            raise TypeError(f"{who} needs {what} that are Tensors, but got {type(item).__name__}.")
    if not found:
        raise ValueError(f"{who} needs one or more {what}, but got none.")
    return found
