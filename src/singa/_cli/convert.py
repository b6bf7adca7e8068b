"""`singa convert`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from singa._cli.options import check_onnx_name
from singa._cli.output import say


def convert(
    prototxt: Annotated[Path, Argument(help="The net, usually deploy.prototxt.")],
    caffemodel: Annotated[Path, Argument(help="Its weights.")],
    file: Annotated[
        Path | None, Argument(metavar="[FILE.onnx]", help="By default, beside CAFFEMODEL.")
    ] = None,
    free_batch: Annotated[
        bool, Option("--free-batch", help="Take any batch size, not only the declared one.")
    ] = False,
    shape: Annotated[
        list[str] | None,
        Option(metavar="INPUT=N,C,H,W", help="In place of an input's declared shape."),
    ] = None,
) -> None:
    """Write a Caffe model as ONNX. It takes the same inputs, usually BGR less the mean."""
    from singa import converter, sonnx
    from singa.sonnx._exporting.models import write
    from singa.tensor import Tensor

    file = file or caffemodel.with_suffix(".onnx")
    check_onnx_name("convert", file)
    net = converter.load_caffe(prototxt, caffemodel, input_shapes=dict(map(_shape, shape or [])))
    inputs = [Tensor(lengths, name=name) for name, lengths in net.input_shapes.items()]
    model = sonnx.export_model(net, inputs, free_batch=free_batch)
    _name_outputs(model.graph, net.output_names)
    write(model, file)
    say(file)


def _shape(text: str) -> tuple[str, list[int]]:
    if not (parts := re.fullmatch(r"(.+)=(\d+(?:, *\d+)*)", text)):
        raise ValueError(f"--shape needs a name and lengths, as in data=1,3,224,224, not {text!r}.")
    return parts[1], [int(length) for length in parts[2].split(",")]


def _name_outputs(graph: Any, names: list[str]) -> None:
    """Call each output as Caffe does, unless something else in the graph has that name."""
    taken = {x.name for x in (*graph.input, *graph.initializer)}
    taken.update(name for node in graph.node for name in node.output)
    for output, name in zip(graph.output, names, strict=True):
        if name not in taken:
            graph.node.add(op_type="Identity", input=[output.name], output=[name])
            output.name = name
