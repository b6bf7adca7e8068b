"""The `Builder` of GPU kernels: groups of threads, and the memory that a group shares."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

from singa._compiler.ir import Builder, Reg, Type
from singa._compiler.launch import Kernel, launch
from singa._compiler.plan import Plan
from singa._core.dtypes import INT32, INT64, DType
from singa._ops import Value

THREADS = 256  # in every group, so that no driver builds a kernel twice
BUSY_GROUPS = 1024  # enough to fill the largest cards
# Work on more points than this gets a kernel fitted to its layout. The rest is bound by the cost
# of a launch, and shares kernels so that fewer are compiled.
MOST_SMALL_POINTS = 1 << 17
NARROW_REACH = 1 << 30  # elements: below it, even the sum of two indices fits in 32 bits


class GpuBuilder(Builder):
    """A kernel runs once for each `thread` of each `group`.

    A vector that is loaded or stored whole must be aligned to its size, or to 16 bytes.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.index_dtype = cast(DType, kernel.structure[-1])
        self.parameters = [Reg(self, type) for type in kernel.types]
        self.group = self.emit("group", Type(self.index_dtype))
        self.thread = self.emit("thread", Type(self.index_dtype))
        kernel._replace(structure=kernel.structure[:-1]).build(self, self.parameters)

    def local(self, dtype: DType, length: int) -> Reg:
        """A pointer to memory that the threads of a group share."""
        return self.emit("local", Type(dtype, pointer=True), detail=length)

    def barrier(self) -> None:
        """Wait for the whole group, and for its writes to local memory."""
        self.do("barrier")


def add_launch(
    plan: Plan,
    function: Callable[..., None],
    structure: Sequence[Hashable],
    groups: int,
    **parameters: Any,
) -> None:
    """Indices have 32 bits, which is faster, unless an operand is too large for that."""
    if groups:
        reach = max(max(x.size, x.buffer.nbytes // x.dtype.itemsize) for x in values_in(parameters))
        index = INT32 if max(reach, groups * THREADS) < NARROW_REACH else INT64
        plan.steps.append(launch(function, (*structure, index), (groups,), parameters, index))


def values_in(parameters: dict[str, Any]) -> list[Value]:
    lists = (x if isinstance(x, list | tuple) else (x,) for x in parameters.values())
    return [x for items in lists for x in items if isinstance(x, Value)]
