"""How slow work reports on itself."""

from collections.abc import Callable

Progress = Callable[
    [str, int, int], object
]  # what is being done, how much is done, and of how much


def silently(what: str, done: int, total: int) -> None:
    pass


def announce(progress: Progress, text: str) -> None:
    """Tell the user something that should stay on the screen, if `progress` has a way to."""
    getattr(progress, "announce", lambda _: None)(text)
