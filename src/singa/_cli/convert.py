"""`singa convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
) -> None:
    """Write a Caffe model as ONNX. It takes the same inputs, usually BGR less the mean."""
    from singa import converter, sonnx
    from singa.sonnx._exporting.models import write
    from singa.tensor import Tensor

    file = file or caffemodel.with_suffix(".onnx")
    if file.suffix.lower() != ".onnx":
        raise ValueError(f"convert writes ONNX, but {file} is not named like it. End it in .onnx.")
    net = converter.load_caffe(prototxt, caffemodel)
    inputs = [Tensor(shape, name=name) for name, shape in net.input_shapes.items()]
    write(sonnx.export_model(net, inputs, free_batch=free_batch), file)
    say(file)
