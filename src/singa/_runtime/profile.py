"""The times behind `Device.PrintTimeProfiling`."""

from collections import defaultdict


class Profile:
    """Times of whole passes (verbosity 1 up) and of each operation (2 up), after warm-up."""

    def __init__(self) -> None:
        self.verbosity = 0
        self.skip = 0
        self.reset()

    def reset(self) -> None:
        self.seen = 0
        self.passes: list[float] = []
        self.operations: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0.0])

    @property
    def times_operations(self) -> bool:
        return self.verbosity >= 2

    def add_pass(self, seconds: float) -> None:
        if self.seen >= self.skip:
            self.passes.append(seconds)
        self.seen += 1

    def add_operation(self, label: str, seconds: float) -> None:
        if self.seen >= self.skip:
            self.operations[label][0] += 1
            self.operations[label][1] += seconds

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
