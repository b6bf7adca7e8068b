"""Working ahead of the caller, in threads."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_ahead(
    work: Callable[[Task], Result], tasks: Iterable[Task], *, threads: int, ahead: int
) -> Generator[Result, None, None]:
    """`map(work, tasks)`, kept up to `ahead` results in advance by threads.

    An error is raised at its task's turn. Unlike with a `ThreadPoolExecutor`, neither closing the
    generator nor ending the program waits for unfinished work, so Ctrl-C is prompt.
    """
    if ahead == 0:
        yield from map(work, tasks)
        return
    from concurrent.futures import Future

    waiting: queue.SimpleQueue[tuple[Task, Future[Result]] | None] = queue.SimpleQueue()

    def serve() -> None:
        for task, future in iter(waiting.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(task))
                except BaseException as error:
                    future.set_exception(error)

    def submit(task: Task) -> Future[Result]:
        future: Future[Result] = Future()
        waiting.put((task, future))
        return future

    futures, pending = map(submit, tasks), deque[Future[Result]]()
    try:
        pending.extend(islice(futures, ahead))
        for _ in range(threads):
            threading.Thread(target=serve, name="singa-data", daemon=True).start()
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(futures, 1))
            yield result
    finally:
        for future in pending:
            future.cancel()
        for _ in range(threads):
            waiting.put(None)
