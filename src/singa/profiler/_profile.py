"""`Profile`: what ran on a device inside a `with` block, as a table or a trace."""

import json
import os
from collections import defaultdict
from time import perf_counter
from typing import Any, NamedTuple, Self

from singa._core.files import replacing
from singa._runtime import Device
from singa._runtime.profile import Log
from singa._runtime.work import Work
from singa.device import get_default_device
from singa.profiler._ceilings import Ceilings, measure_ceilings

_HEAD = "ms", "share", "calls", "GFLOP/s", "of peak", "GB/s", "of peak"


class Kernel(NamedTuple):
    """Totals over all the calls of one operation on operands of the same shapes."""

    name: str
    calls: int
    seconds: float
    flops: int
    bytes: int


class Profile:
    """Times all that runs on `device`, by default the CPU, inside `with`. Blocks add up."""

    def __init__(self, device: Device | None = None) -> None:
        if not isinstance(device, Device | None):
            raise TypeError(
                f"Profile needs a device, but got {device!r}. Pass one from `device.get_device`."
            )
        self._device = device or get_default_device()
        self._log = Log()
        self._blocks: list[tuple[float, float]] = []  # the start and end of each
        self._start: float | None = None
        self._ceilings: Ceilings | None = None

    def __enter__(self) -> Self:
        if self._start is not None:
            raise RuntimeError("This profile is already running. Nest a new `Profile` instead.")
        self._device.wait()
        self._device.profile.logs += (self._log,)
        self._start = perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._start is not None
        self._blocks.append((self._start, perf_counter()))
        self._start, timing = None, self._device.profile
        timing.logs = tuple(log for log in timing.logs if log is not self._log)

    @property
    def seconds(self) -> float:
        """The time spent in the blocks."""
        self._check_ended()
        return sum(end - start for start, end in self._blocks) - self._log.overhead

    @property
    def python_seconds(self) -> float:
        """The part of `seconds` in which no kernel ran."""
        return max(self.seconds - sum(end - start for _, start, end in self._log.spans), 0.0)

    @property
    def kernels(self) -> list[Kernel]:
        """The slowest in total comes first."""
        self._check_ended()
        calls = defaultdict[str, list[tuple[float, int, int]]](list)
        for work, start, end in self._log.spans:
            calls[work.label].append((end - start, work.flops, work.nbytes))
        totals = [
            Kernel(name, len(rows), *map(sum, zip(*rows, strict=True)))
            for name, rows in calls.items()
        ]
        return sorted(totals, key=lambda kernel: -kernel.seconds)

    def table(self, *, top: int | None = None, steps: int = 1) -> str:
        """The `top` slowest kernels, or all, with times and calls divided by `steps`."""
        if steps < 1 or (top is not None and top < 1):
            raise ValueError(f"top and steps must be 1 or more, but are {top} and {steps}.")
        kernels, seconds = self.kernels, self.seconds
        if not self._blocks:
            return "Nothing has been timed yet."
        peak = self._ceilings = self._ceilings or measure_ceilings(self._device)

        def row(name: str, calls: int, time: float, flops: int, traffic: int) -> str:
            cells = [f"{1e3 * time / steps:.3f}", f"{time / seconds:.1%}"]
            cells.append(f"{calls / steps:g}" if calls else "")
            for amount, ceiling in (flops, peak.gflops), (traffic, peak.gbytes):
                rate = amount / time / 1e9 if time else 0
                cells += [f"{rate:.1f}", f"{rate / ceiling:.0%}"] if rate else ["", ""]
            return _line(cells, name)

        shown, others = kernels[:top], kernels[top or len(kernels) :]
        return "\n".join(
            [
                f"Peak on {self._device}: {peak.gflops:.1f} GFLOP/s, {peak.gbytes:.1f} GB/s",
                _line(list(_HEAD), "kernel"),
                *(row(*kernel) for kernel in shown),
                *([row(f"{len(others)} more", *_total(others))] if others else []),
                row("Python", 0, self.python_seconds, 0, 0),
                row("in all", *_total(kernels, seconds)),
            ]
        )

    def __str__(self) -> str:
        return self.table()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write each call in Chrome's trace format, which Perfetto opens too."""
        self._check_ended()

        def event(name: str, kind: str, start: float, end: float) -> dict[str, Any]:
            times = {"ts": 1e6 * (start - self._blocks[0][0]), "dur": 1e6 * (end - start)}
            return {"name": name, "cat": kind, "ph": "X", "pid": 0, "tid": 0, **times}

        def amounts(work: Work) -> dict[str, Any]:
            return {"args": {"flops": work.flops, "bytes": work.nbytes}}

        events = [event(f"Profile of {self._device}", "block", *span) for span in self._blocks]
        events += [event(w.label, "kernel", *span) | amounts(w) for w, *span in self._log.spans]
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": events}).encode())

    def _check_ended(self) -> None:
        if self._start is not None:
            raise RuntimeError("This profile is still running. Read it after its `with` block.")


def _total(kernels: list[Kernel], seconds: float | None = None) -> tuple[int, float, int, int]:
    return (
        sum(kernel.calls for kernel in kernels),
        sum(kernel.seconds for kernel in kernels) if seconds is None else seconds,
        sum(kernel.flops for kernel in kernels),
        sum(kernel.bytes for kernel in kernels),
    )


def _line(cells: list[str], name: str) -> str:
    return f"{cells[0]:>9}{''.join(f' {cell:>7}' for cell in cells[1:])}  {name}"
