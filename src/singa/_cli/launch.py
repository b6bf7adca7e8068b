"""`singa launch`, and starting the workers of `train` and `resume`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from singa._cli.failure import BAD_INPUT, FAILED, INTERRUPTED
from singa._cli.output import remark
from singa._core.extras import install

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


def launch(
    script: Annotated[
        Path, Argument(metavar="SCRIPT", exists=True, dir_okay=False, help="A Python program.")
    ],
    arguments: Annotated[list[str] | None, Argument(help="Passed on to the script.")] = None,
    *,
    count: Annotated[int, Option("-n", min=1, metavar="N", help="The number of ranks.")],
) -> None:
    """Run a script as N ranks on this machine."""
    raise Exit(_run_ranks(count, os.fspath(script), arguments or []))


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
    status = _run_ranks(count, None, context.obj)
    if status not in (0, FAILED, BAD_INPUT, INTERRUPTED):
        remark(f"error: A worker died, with status {status}. `singa resume` continues the run.")
        status = FAILED
    raise Exit(status)


def _run_ranks(count: int, script: str | None, arguments: Sequence[str]) -> int:
    """The job's exit status. Signals reach the launcher through us alone, and so only once."""
    words = json.dumps([script, *arguments])  # as one, since mpiexec gives ":" a meaning
    command = [_mpiexec(), "-n", str(count), sys.executable, "-P", "-m", "singa.dist._rank", words]
    job, received = subprocess.Popen(command, start_new_session=True), []

    def pass_on(number: int, _frame: object) -> None:
        received.append(number)
        if number != signal.SIGINT:
            job.terminate()
        elif os.name != "nt":  # where the job shares our console, and has had Ctrl-C already
            job.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        status = job.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 + received[0] if received else status if status >= 0 else 128 - status


def _mpiexec() -> str:
    """The one that was installed beside this Python comes first."""
    from singa.dist._world import launched_size, need_mpi

    need_mpi()
    if launched_size():
        raise ValueError("This is already one rank of a job. Run the script with `python`.")
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if found := shutil.which("mpiexec", path=folders):
        return found
    raise FileNotFoundError(
        "There is no `mpiexec` on the PATH. Load your cluster's MPI, or install one. "
        + install("mpi")
    )
