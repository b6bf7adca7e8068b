"""Starting jobs of several ranks."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from support.optional import need

TESTS = Path(__file__).parents[1]
SEARCH_PATH = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
SINGA = [sys.executable, "-m", "singa"]


def start(command, cwd=None):
    need("mpi4py")
    return subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": SEARCH_PATH},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell has its background jobs ignore these, and their children inherit that.
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGQUIT)
        ],
    )


def finish(process):
    """(status, stdout, stderr)."""
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.terminate()
    return process.returncode, out, err


def launch(count, program, *arguments):
    """Run one of tests/dist/programs on `count` ranks."""
    script = TESTS / "dist" / "programs" / program
    return finish(start([*SINGA, "launch", "-n", count, script, *arguments]))
