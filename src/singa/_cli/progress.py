"""A progress bar on stderr, if that is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from singa import dist
from singa._cli.output import plain, remark


class Bar:
    """Call it with what is being done, how much is done, and of how much. It leaves no trace."""

    def __init__(self) -> None:
        self._what: str | None = None
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            "left",
            console=Console(stderr=True),
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._progress.add_task("", visible=False)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:  # or some releases of rich print an empty line
            self._progress.stop()

    def __call__(self, what: str, done: int, total: int) -> None:
        if what != self._what:
            self._what = what
            self._progress.reset(self._task, description=plain(what), completed=done, visible=True)
        self._progress.update(self._task, completed=done, total=total)

    def announce(self, text: str) -> None:
        if not dist.rank():
            with self.lifted():
                remark(text)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Take the bar off the screen, so that the block can print."""
        self.__exit__()
        yield
        self.__enter__()
