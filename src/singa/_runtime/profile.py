"""The times behind `Device.PrintTimeProfiling` and `profiler.Profile`."""

from collections import defaultdict
from time import perf_counter

from singa._compiler.graph import Node
from singa._runtime.work import Work, work_of


class Log:
    """Each operation with its start and end, and the seconds spent on getting ready to time."""

    def __init__(self) -> None:
        self.spans: list[tuple[Work, float, float]] = []
        self.overhead = 0.0


class Profile:
    """Times of whole passes (verbosity 1 up) and of each operation (2 up), after warm-up."""

    def __init__(self) -> None:
        self.verbosity = 0
        self.skip = 0
        self.logs: tuple[Log, ...] = ()  # these hear of every operation, whatever the settings
        self.reset()

    def reset(self) -> None:
        self.seen = 0
        self.passes: list[float] = []
        self.operations: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0.0])

    @property
    def times_operations(self) -> bool:
        return self.verbosity >= 2 or bool(self.logs)

    def add_pass(self, seconds: float) -> None:
        if self.seen >= self.skip:
            self.passes.append(seconds)
        self.seen += 1

    def add_operation(self, work: Work, start: float, end: float) -> None:
        for log in self.logs:
            log.spans.append((work, start, end))
        if self.verbosity >= 2 and self.seen >= self.skip:
            self.operations[work.label][0] += 1
            self.operations[work.label][1] += end - start

    def add_overhead(self, since: float) -> None:
        for log in self.logs:
            log.overhead += perf_counter() - since

    def add_node(self, node: Node, start: float) -> None:
        """An operation that has just run outside a program."""
        end = perf_counter()
        self.add_operation(work_of(node), start, end)
        self.add_overhead(end)

    def report(self) -> str:
        count, lines = max(len(self.passes), 1), []
        if self.passes:
            lines.append(f"{1e3 * sum(self.passes) / count:.3f} ms a pass, the mean of {count}")
        if self.operations:
            lines.append(
                f"{'ms':>10} {'calls':>7}  operation, {'a pass' if self.passes else 'in all'}"
            )
        for label, (calls, seconds) in sorted(self.operations.items(), key=lambda row: -row[1][1]):
            lines.append(f"{1e3 * seconds / count:10.3f} {calls / count:7.4g}  {label}")
        return "\n".join(lines) or "Nothing has been timed yet."
