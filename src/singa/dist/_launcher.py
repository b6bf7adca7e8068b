"""Starting a job's ranks on this machine. Each of them begins in `_rank`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence

from singa._core.extras import install
from singa.dist._world import launched_size, need_mpi

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
# Inside a cluster's allocation, MPICH would otherwise ask the scheduler to start the ranks.
_ON_THIS_MACHINE = {"HYDRA_LAUNCHER": "fork", "HYDRA_RMK": "user"}


def run_ranks(count: int, script: str | None, arguments: Sequence[str]) -> int:
    """The job's exit status. Signals reach the launcher through us alone, and so only once."""
    words = json.dumps([script, *arguments])  # as one, since mpiexec gives ":" a meaning
    command = [_mpiexec(), "-n", str(count), sys.executable, "-P", "-m", "singa.dist._rank", words]
    job = subprocess.Popen(command, env=os.environ | _ON_THIS_MACHINE, start_new_session=True)
    received = []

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
