"""How bad data is reported."""

from collections.abc import Iterable


class DataError(ValueError):
    """Data cannot be used as it is. The message names the file, the cause and the remedy."""


def option(name: str) -> str:
    """An option as both the command line and Python spell it."""
    return f"--{'type' if name == 'types' else name.replace('_', '-')} ({name}= in Python)"


def quoted(text: str) -> str:
    """Users' text for a message: in quotes, with control characters escaped, and not too long."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def some(texts: Iterable[str], most: int = 10) -> str:
    """The first few of these texts, and how many more there are."""
    every = list(texts)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(quoted, every[:most])) + more


def check_count(name: str, value: int, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise DataError(f"{name} must be a whole number from {least} up, but is {value!r}.")
