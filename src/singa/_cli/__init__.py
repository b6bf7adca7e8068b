"""The `singa` command. A command is a function in a file of its own, listed in `COMMANDS`.

It prints through `output` and raises on failure; `failure` turns that into a message and an exit
code. It imports what is slow to load inside its body, so that `--help` is quick.
"""

import sys
from collections.abc import Callable, Sequence

import typer

from singa._cli import (
    convert,
    devices,
    evaluate,
    export,
    generate,
    inspect,
    launch,
    pack,
    predict,
    profile,
    resume,
    serve,
    train,
    zoo,
)
from singa._cli.failure import guarded

COMMANDS: list[Callable[..., None]] = [
    train.train,
    resume.resume,
    launch.launch,
    evaluate.evaluate,
    predict.predict,
    generate.generate,
    export.export,
    serve.serve,
    zoo.zoo,
    convert.convert,
    pack.pack,
    inspect.inspect,
    profile.profile,
    devices.devices,
]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default the process's own. Returns the exit code."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for command in COMMANDS:
        # What follows the script of `launch` is the script's, options included.
        settings = {"allow_interspersed_args": command is not launch.launch}
        app.command(context_settings=settings)(guarded(command))
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        app(arguments, prog_name="singa", obj=tuple(arguments))
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _root() -> None:
    """Train models on tables, pictures and text, and use them."""
