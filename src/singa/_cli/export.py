"""`singa export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from singa._cli.options import RunPath, check_onnx_name
from singa._cli.output import remark, say


def export(
    run: RunPath,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE.onnx|FOLDER]", help="By default, RUN/model.onnx or RUN/merged."),
    ] = None,
    int8: Annotated[
        bool, Option("--int8", help="Work in bytes, with ranges taken from the run's data.")
    ] = False,
) -> None:
    """Write a run's model as ONNX, or a language model as a folder that transformers loads."""
    from singa._job.run import load_run
    from singa._train.run.folder import RunFolder

    options = RunFolder(run).read_description()["options"]
    if options.get("task") == "generate":
        if int8:
            raise ValueError("--int8 is for ONNX files. Leave it out, and give it to `generate`.")
        return _export_merged(run, file or Path(run) / "merged")
    if options.get("encoder"):
        raise ValueError(
            f"{run} reads text through a tokenizer, which an ONNX file cannot hold. Use `singa "
            "serve`, or train without the text, with --ignore."
        )
    from singa.sonnx._exporting.models import write
    from singa.sonnx._exporting.runs import export_run, in_int8

    file = file or Path(run) / "model.onnx"
    check_onnx_name("export", file)
    exported = export_run(loaded := load_run(run))
    if int8:
        exported, effect = in_int8(loaded, exported)
        remark(f"note: {effect}")
    file.parent.mkdir(parents=True, exist_ok=True)
    write(exported, file)
    say(file)
    if loaded.recipe.kind == "table":
        remark(
            "note: The file carries real values from the training data: those of each text "
            "column, and statistics of each number. Share it as you would the data."
        )


def _export_merged(run: Path, folder: Path) -> None:
    from singa._job.run import load_run
    from singa.zoo import Decoder

    if folder.suffix.lower() == ".onnx":
        raise ValueError(f"A language model is exported as a folder, not as {folder}. Name one.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} is in use, and a model needs a new or empty folder.")
    net = load_run(run).model
    assert isinstance(net, Decoder)
    net.save_pretrained(folder)
    say(folder)
