"""The most arithmetic and memory traffic that a device sustains, measured by two grid kernels."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add
from time import perf_counter
from typing import NamedTuple

from singa._backends.cpu.backend import CpuBackend
from singa._compiler.graph import Graph, Node
from singa._compiler.ir import Builder, Reg
from singa._compiler.kernels.backend import GridBackend
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.plan import Backend, Plan
from singa._core.dtypes import FLOAT32, INT32, DType
from singa._ops import Op, Spec
from singa._runtime import Device
from singa._runtime.program import Program
from singa.device import get_default_device

_SECONDS = 0.15  # for each ceiling
_TURNS = 512
_ARITHMETIC_GRID = 1024, 512  # enough tasks for any CPU, and threads for a GPU
_MEMORY_GRID = 4096, 16384  # 256 MiB, to outgrow the caches


class Ceilings(NamedTuple):
    """Float32 arithmetic in GFLOP/s, and traffic to and from main memory in GB/s."""

    gflops: float
    gbytes: float


def measure_ceilings(device: Device | None = None) -> Ceilings:
    """What `device`, by default the CPU with its present threads, can do now."""
    device = device or get_default_device()
    backend = device.backend
    # Independent sums hide the latency of a multiply-add, as long as all stay in registers.
    chains = backend.jit.vectors.registers * 3 // 4 if isinstance(backend, CpuBackend) else 16
    arithmetic = _Probe(_multiply_add, (chains,), _ARITHMETIC_GRID, FLOAT32, _TURNS)
    memory = _Probe(_increment, (), _MEMORY_GRID, INT32, 1)
    flops = 2 * chains * _TURNS * prod(_ARITHMETIC_GRID)
    traffic = 2 * INT32.itemsize * prod(_MEMORY_GRID)
    return Ceilings(flops / _best(device, arithmetic) / 1e9, traffic / _best(device, memory) / 1e9)


def _multiply_add(
    k: Builder, row: Reg, columns: Iterable[Lanes], chains: int, *, y: Reg, pitch: Reg, turns: Reg
) -> None:
    for lanes in columns:
        step = 1 / (lanes.numbers() + row + 2).cast(FLOAT32)
        totals = [k.variable(step + chain) for chain in range(chains)]
        for _ in k.range(turns):
            for total in totals:
                total.set(k.fma(total.get(), step, step))
        lanes.store(y + row * pitch, reduce(add, (total.get() for total in totals)))


def _increment(
    k: Builder, row: Reg, columns: Iterable[Lanes], *, y: Reg, pitch: Reg, turns: Reg
) -> None:
    """In place, since a write to other memory would also read it, uncounted."""
    for lanes in columns:
        lanes.store(y + row * pitch, lanes.load(y + row * pitch) + turns.cast(INT32))


@dataclass(frozen=True, slots=True)
class _Probe(Op):
    """One launch of a grid kernel on a matrix whose contents do not matter."""

    kernel: Callable[..., None]
    structure: tuple[Hashable, ...]
    size: tuple[int, int]
    dtype: DType
    turns: int

    def infer(self) -> tuple[Spec]:
        return (Spec(self.size, self.dtype),)


class _Probing(Backend):
    def __init__(self, backend: Backend) -> None:
        assert isinstance(backend, GridBackend)
        self._grid = backend.grid

    def lower(self, plan: Plan, node: Node) -> None:
        op, _, (y,) = node
        assert isinstance(op, _Probe)
        parameters = {"y": y, "pitch": op.size[1], "turns": op.turns}
        self._grid(plan, op.kernel, op.structure, op.size, op.turns, **parameters)


def _best(device: Device, probe: _Probe) -> float:
    """The seconds of the fastest launch."""
    backend = _Probing(device.backend)
    graph = Graph(backend.decompose)
    (y,) = graph.apply(probe, ())
    program = Program(device, Plan(graph, backend, [], [y.buffer], {}))
    (block,) = program.new_results()
    block.shared = True  # so that the pool does not keep it
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < _SECONDS:
        device.wait()
        start = perf_counter()
        program.run([], [block])
        device.wait()
        times.append(perf_counter() - start)
    return min(times)
