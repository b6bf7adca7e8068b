"""Running one function of tensors eagerly or in graph mode."""

from unittest import mock

from singa._runtime.stretch import Stretch
from singa._tape.replay import Replayer


def run(dev, use_graph, function, *args):
    """`function(*args)`. In graph mode, the result of a second call, which finds its trace."""
    if not use_graph:
        return function(*args)
    replayer = Replayer()
    replayer(dev, function, *args)
    return replayer(dev, function, *args)


def planning():
    """Within it, counts the stretches that are planned, those of eager ops included."""
    return _counting("__init__")


def running():
    """Within it, counts graph mode's runs of a program."""
    return _counting("run")


def _counting(name):
    return mock.patch.object(Stretch, name, autospec=True, side_effect=getattr(Stretch, name))
