"""Running a short program in a process of its own."""

import os
import subprocess
import sys
import textwrap


def start(source, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """(stdout, stderr) of a program that must succeed."""
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out.strip(), err


def run(source, **environment):
    return finish(start(source, **environment))
