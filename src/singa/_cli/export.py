"""`singa export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from singa._cli.options import RunPath, check_onnx_name
from singa._cli.output import remark, say


def export(
    run: RunPath,
    file: Annotated[
        Path | None, Argument(metavar="[FILE.onnx]", help="By default, RUN/model.onnx.")
    ] = None,
) -> None:
    """Write a run's model as ONNX, with its input scaling and its task's last step inside."""
    from singa._job.run import load_run
    from singa.sonnx._exporting.models import write
    from singa.sonnx._exporting.runs import export_run

    file = file or Path(run) / "model.onnx"
    check_onnx_name("export", file)
    exported = export_run(loaded := load_run(run))
    file.parent.mkdir(parents=True, exist_ok=True)
    write(exported, file)
    say(file)
    if loaded.recipe.kind == "table":
        remark(
            "note: The file carries real values from the training data: those of each text "
            "column, and statistics of each number. Share it as you would the data."
        )
