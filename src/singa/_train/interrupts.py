"""Holding Ctrl-C and SIGTERM back until the training loop reaches a place where it can save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn


class Terminated(SystemExit):
    """SIGTERM, as a scheduler sends it. Uncaught, it ends the program as a shell would report."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


def _terminate(*_: object) -> NoReturn:
    raise Terminated


_USUAL: dict[int, tuple[Any, ...]] = {
    signal.SIGINT: (signal.default_int_handler,),
    signal.SIGTERM: (signal.SIG_DFL, _terminate),
}


class Interruption:
    """A signal that has arrived, and has yet to take effect."""

    def __init__(self) -> None:
        self.number = 0

    def __bool__(self) -> bool:
        return bool(self.number)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """In the block, signals are only noted; a second Ctrl-C raises as usual."""

        def defer(number: int, _frame: object) -> None:
            self.number = number
            if number == signal.SIGINT:
                signal.signal(number, signal.default_int_handler)

        with _handling(signal.SIGINT, defer), _handling(signal.SIGTERM, defer):
            yield


def ending(number: int) -> BaseException:
    return Terminated() if number == signal.SIGTERM else KeyboardInterrupt()


@contextmanager
def raising_on_sigterm() -> Iterator[None]:
    """So that the block cleans up after itself, as it does after Ctrl-C."""
    with _handling(signal.SIGTERM, _terminate):
        yield


@contextmanager
def _handling(number: int, handler: Any) -> Iterator[None]:
    """Other threads never see signals, and a program's own handler is left alone."""
    before = signal.getsignal(number)
    if threading.current_thread() is not threading.main_thread() or before not in _USUAL[number]:
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)
