"""A progress bar for hand-written training loops."""

import math

__all__ = ["update_progress"]

_BAR_LENGTH = 20
_last_width = 0


def update_progress(progress: float, info: object) -> None:
    """Redraw a one-line bar on standard output. `progress` is clamped to between 0 and 1."""
    global _last_width
    if math.isnan(progress):
        raise ValueError("update_progress needs a progress from 0 to 1, but got nan.")
    done = min(max(float(progress), 0), 1)
    bar = ("#" * int(done * _BAR_LENGTH)).ljust(_BAR_LENGTH)
    line = f"[{bar}] {done:6.1%} {info}"
    print("\r" + line.ljust(_last_width), end="", flush=True)  # the blanks erase a longer line
    _last_width = len(line)
