"""Spelling a command so that it can be pasted into the user's shell."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path


def command_line(*words: str | Path) -> str:
    program = ["singa"] if shutil.which("singa") else [sys.executable, "-m", "singa"]
    spelled = [*program, *(_spelled(w) if isinstance(w, Path) else w for w in words)]
    return " ".join(map(_quoted_for_windows if os.name == "nt" else shlex.quote, spelled))


def _quoted_for_windows(word: str) -> str:
    """For both cmd and PowerShell; for PowerShell alone if double quotes would run some of it."""
    if re.search("[$`\u201c-\u201e]", word):
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return word if re.fullmatch(r"[\w.:\\-]+", word) else f'"{word}"'


def _spelled(path: Path) -> str:
    """Short if it is inside the working directory, and never like an option."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)
