"""Holding Ctrl-C back until the training loop reaches a place where it can save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt(pressed: threading.Event) -> Iterator[None]:
    """In the block, the first Ctrl-C only sets `pressed`; the second raises as usual.

    Other threads never see signals, and a program's own handler is left alone.
    """
    usual = signal.default_int_handler
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not usual:
        yield
        return

    def defer(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        pressed.set()

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
