"""Contestants that stay loaded, each in a process of its own, and are timed in turn."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

PAUSE = 0.05  # seconds before a turn, in which the last contestant's threads stop spinning
_steps = []  # those of this process, if it is a contestant


def _load(build, arguments):
    _steps.clear()
    steps, facts = build(*arguments)
    _steps.extend(steps)
    for step in steps * 2:
        step()
    return facts


def _median(step, seconds):
    times = []
    while sum(times) < seconds or len(times) < 3:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _turn(seconds):
    return min(_median(step, seconds) for step in _steps)


class Contestant(ProcessPoolExecutor):
    def __init__(self):
        super().__init__(1, multiprocessing.get_context("spawn"))

    def load(self, build, *arguments):
        """`build` gives (steps, facts): the ways to do one job, and anything to hand back."""
        return self.submit(_load, build, arguments).result()

    def turn(self, seconds):
        """The median time of the fastest of its steps."""
        time.sleep(PAUSE)
        return self.submit(_turn, seconds).result()


def race(contestants, rounds, seconds):
    """Each contestant's best turn, in seconds, from interleaved rounds."""
    turns = [[each.turn(seconds) for each in contestants] for _ in range(rounds)]
    return [min(own) for own in zip(*turns, strict=True)]
