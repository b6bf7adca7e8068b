"""How a command ends when something goes wrong: one message, and an exit code."""

import inspect
import traceback
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from singa._cli.output import remark
from singa._train.interrupts import raising_on_sigterm

FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143

_BAD_INPUT_ERRORS = (
    ValueError,
    ImportError,  # of an extra that is not installed
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
_DEBUG = inspect.Parameter(
    "debug",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")],
)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """`command` with a `--debug` option, and with plain messages for its errors and warnings."""

    @wraps(command)
    def run(*, debug: bool, **options: Any) -> None:
        try:
            with warnings.catch_warnings(), raising_on_sigterm():
                warnings.showwarning = lambda message, *_: remark(f"warning: {message}")
                command(**options)
        except (typer.Exit, BrokenPipeError):  # typer ends quietly when the reader has gone
            raise
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
        except Exception as error:
            status = BAD_INPUT if isinstance(error, _BAD_INPUT_ERRORS) else FAILED
            _report(traceback.format_exc() if debug else f"error: {_explain(error)}", status)
            raise typer.Exit(status) from None

    signature = inspect.signature(command, eval_str=True)
    parameters = [*signature.parameters.values(), _DEBUG]
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return run


def _report(message: str, status: int) -> None:
    """One rank's error ends the whole job."""
    from singa.dist._job import fail, joined

    if (ranks := joined()).size > 1:
        fail(ranks, message, status, remark)
    else:
        remark(message)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        cause = f"{error.filename}: {error.strerror}."
    else:
        cause = str(error) or type(error).__name__
    return "\n".join([cause, *getattr(error, "__notes__", [])])
