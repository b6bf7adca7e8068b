"""Running a user's function in other processes.

Each worker is a fresh interpreter that gets the function by value. Unlike `multiprocessing`, that
neither forks a process full of threads nor runs the user's script again, so lambdas and notebooks
work, and scripts need no `__main__` guard.
"""

import inspect
import os
import pickle
import queue
import signal
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import Any

import cloudpickle

from singa.data._errors import DataError

_START = "import sys; sys.path[:] = sys.argv[1:]; from singa.data._workers import serve; serve()"


class Workers:
    """Calls `function`, which wraps a user's `transform`, in a free one of `count` processes.

    Call it from as many threads.
    """

    def __init__(self, function: Callable[..., Any], count: int, transform: object) -> None:
        self._code = _by_value(function, transform)
        self._free: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._new: set[subprocess.Popen[bytes]] = set()
        processes: list[subprocess.Popen[bytes]] = []
        self.close = weakref.finalize(self, _end, processes, os.getpid())
        for _ in range(count):
            # In a session of their own, workers miss the terminal's Ctrl-C: the parent ends them.
            # If it dies instead, they find their input closed and exit.
            process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows' way
            )
            processes.append(process)
            self._new.add(process)
            self._free.put(process)

    def __call__(self, *arguments: Any) -> Any:
        process = self._free.get()
        assert process.stdin and process.stdout
        try:
            pickle.dump((self._code if process in self._new else None, arguments), process.stdin)
            process.stdin.flush()
            self._new.discard(process)
            failure, result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise RuntimeError(_cause_of_death(process.wait())) from None
        finally:
            self._free.put(process)
        if failure:
            raise failure
        return result


def _by_value(function: Callable[..., Any], transform: object) -> bytes:
    if module := inspect.getmodule(transform):
        package = module.__name__.partition(".")[0]
        if package not in (*sys.builtin_module_names, "singa") and not _is_found(module.__name__):
            cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(function))
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            f"The transform cannot be sent to a worker process ({error}). Have it make such "
            "things itself when it is called."
        ) from error


def _is_found(module: str) -> bool:
    """Whether a new process could import it. Another package may have its first name."""
    folders = sys.path
    for name in module.split("."):
        if (spec := PathFinder.find_spec(name, folders)) is None:
            return False
        locations = spec.submodule_search_locations or []
        folders = list(locations) if spec.origin else [os.path.join(f, name) for f in folders]
    return True


def _end(processes: list[subprocess.Popen[bytes]], parent: int) -> None:
    if os.getpid() != parent:  # a fork's copy
        return
    for process in processes:
        process.kill()
    for process in processes:
        with suppress(OSError), process:  # closes the pipes and waits
            pass


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"A data worker exited with status {status}. Call the transform directly to see why."
    name = next((known.name for known in signal.Signals if known == -status), "unnamed")
    return (
        f"A data worker was killed by signal {-status} ({name}). If memory ran out, use fewer "
        "workers or smaller batches; otherwise call the transform directly to see why it crashes."
    )


def serve() -> None:
    """A worker's life: answer requests until the parent goes."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the function prints must not land among the replies
    sys.stdout = sys.stderr
    code, function = b"", None
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            sent, arguments = pickle.load(requests)
            code = sent or code
            try:
                function = function or pickle.loads(code)
                reply = pickle.dumps((None, function(*arguments)))
            except DataError as error:
                reply = pickle.dumps((error, None))
            except Exception:
                message = f"The transform failed in a data worker.\n\n{traceback.format_exc()}"
                reply = pickle.dumps((RuntimeError(message), None))
            replies.write(reply)
            replies.flush()
    os._exit(0)
