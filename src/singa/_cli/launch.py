"""`singa launch`, and starting the workers of `train` and `resume`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from singa._cli.failure import BAD_INPUT, FAILED, INTERRUPTED, TERMINATED
from singa._cli.output import remark


def launch(
    script: Annotated[
        Path, Argument(metavar="SCRIPT", exists=True, dir_okay=False, help="A Python program.")
    ],
    arguments: Annotated[list[str] | None, Argument(help="Passed on to the script.")] = None,
    *,
    count: Annotated[int, Option("-n", min=1, metavar="N", help="The number of ranks.")],
) -> None:
    """Run a script as N ranks on this machine."""
    from singa.dist._launcher import run_ranks

    raise Exit(run_ranks(count, os.fspath(script), arguments or []))


def among_workers(context: Context, asked: int | None, otherwise: int) -> int:
    """The number of ranks. If they have yet to be started, they run the command in its place."""
    from singa.dist._world import launched_size, world

    if started := launched_size():
        world()
        if asked not in (None, started):
            raise ValueError(
                f"--workers is {asked}, but the launcher has started {started}. Leave it out."
            )
        return started
    if (count := asked or otherwise) == 1:
        return 1
    from singa.dist._launcher import run_ranks

    status = run_ranks(count, None, context.obj)
    if status not in (0, FAILED, BAD_INPUT, INTERRUPTED, TERMINATED):
        remark(f"error: A worker died, with status {status}. `singa resume` continues the run.")
        status = FAILED
    raise Exit(status)
