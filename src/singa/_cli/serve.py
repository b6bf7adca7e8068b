"""`singa serve`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from singa._cli.options import DeviceName, Threads, Weights
from singa._cli.output import say
from singa._core.extras import install
from singa._job.options import open_device

if TYPE_CHECKING:
    from singa._serving.service import Service
    from singa._serving.text import TextService
    from singa.device import Device


def serve(
    model: Annotated[
        str,
        Argument(
            metavar="RUN|MODEL",
            help="A folder that `train` wrote, a zoo model, or a published transformer.",
        ),
    ],
    host: Annotated[
        str, Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 is any free one.")] = 9999,
    weights: Weights = None,
    threads: Threads = None,
    device: DeviceName = "cpu",
) -> None:
    """Answer for pictures, rows or text over HTTP, and in a page to try them on."""
    if not all(map(find_spec, ("starlette", "uvicorn", "python_multipart"))):
        raise ImportError(f"Serving needs an extra. {install('serve')}")
    from singa._serving import server

    with server.listen(host, port) as listener:
        service = _open(model, weights, open_device(device, threads))
        say(f"Serving {model} at {server.url(listener)}")
        server.run(service, listener)


def _open(model: str, weights: Path | None, device: "Device") -> "Service | TextService":
    """A folder goes before a zoo model of the same name, if it holds a run."""
    from singa import zoo
    from singa._cli.progress import Bar
    from singa._job import opening
    from singa._serving.service import Service
    from singa._serving.text import TextService
    from singa._train.run.folder import RunFolder

    if model in zoo.NAMES and not RunFolder(model).holds_run():
        return Service.of_zoo(model, weights, device)
    is_text = opening.is_transformer(model)
    if not (is_text or os.path.exists(model)):
        raise FileNotFoundError(
            f"{model} is neither a run folder nor a model from `singa zoo`. For a model on Hugging "
            "Face, give its whole name, as OWNER/MODEL."
        )
    if weights is not None:
        kind = "a run" if RunFolder(model).holds_run() else "not from the zoo"
        raise ValueError(f"--weights is for a zoo model, but {model} is {kind}. Leave it out.")
    if is_text:
        with Bar() as bar:
            return TextService.of(model, opening.open_transformer(model, device, bar))
    return Service.of_run(model, device)
