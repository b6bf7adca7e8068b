"""Running one function of tensors eagerly or as a replayed graph."""

from singa._tape.replay import Replayer


def run(dev, use_graph, function, *args):
    """`function(*args)`. In graph mode it is called until the result is a replay's."""
    if not use_graph:
        return function(*args)
    replayer, calls = Replayer(), []

    def step(*args):
        calls.append(None)
        return function(*args)

    for attempt in range(1, 5):
        result = replayer(dev, None, step, *args)
        if len(calls) < attempt:
            return result
    raise AssertionError("the function was never replayed")
