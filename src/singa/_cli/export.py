"""`singa export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from singa._cli.options import RunPath, check_onnx_name
from singa._cli.output import say


def export(
    run: RunPath,
    file: Annotated[
        Path | None, Argument(metavar="[FILE.onnx]", help="By default, RUN/model.onnx.")
    ] = None,
) -> None:
    """Write a run's model as ONNX, with its input scaling and softmax inside."""
    from singa._job.run import load_run
    from singa.sonnx._exporting.models import write
    from singa.sonnx._exporting.runs import export_run

    file = file or Path(run) / "model.onnx"
    check_onnx_name("export", file)
    exported = export_run(load_run(run))
    file.parent.mkdir(parents=True, exist_ok=True)
    write(exported, file)
    say(file)
