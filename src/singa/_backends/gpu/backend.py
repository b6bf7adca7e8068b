"""Which kernel serves which op on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from singa._backends.gpu.kernels.grid import add_grid
from singa._backends.gpu.kernels.loop import add_loop
from singa._backends.gpu.kernels.product import add_product
from singa._compiler.graph import Node
from singa._compiler.kernels.backend import GridBackend
from singa._compiler.loop import Loop
from singa._compiler.plan import Plan
from singa._core import settings
from singa._core.dtypes import BFLOAT16, FLOAT32
from singa._ops import Op
from singa._ops.base import Values
from singa._ops.convolution import Convolution
from singa._ops.products import Contract


class Precision(NamedTuple):
    """How float32 products and convolutions may round their operands."""

    mixed: bool = False
    tf32: bool = False


class GpuBackend(GridBackend):
    widened = frozenset()
    precision = Precision()  # as set on the device

    def __init__(self, name: str, capacity: int) -> None:
        self._name, self._capacity = name, capacity

    @property
    def switches(self) -> Precision:
        is_asked = settings.mixed.get() and self.gains_by_mixing
        return self.precision._replace(mixed=True) if is_asked else self.precision

    def check_room(self, nbytes: int, used: int = 0) -> None:
        """Refuse what cannot fit, before its plan takes time and the host's memory."""
        if nbytes + used > self._capacity:
            raise self.out_of_memory(nbytes, used)

    def out_of_memory(self, nbytes: int, used: int) -> MemoryError:
        held = f", and tensors already hold {used / 2**30:.1f}" if used else ""
        return MemoryError(
            f"Cannot allocate {nbytes / 2**30:,.1f} GiB on {self._name}: it has "
            f"{self._capacity / 2**30:.1f} GiB{held}. Use a smaller tensor or batch."
        )

    def decompose(self, op: Op, inputs: Values) -> Values | None:
        """In mixed precision the casts, there and back, fuse into the loops on either side."""
        if not isinstance(op, Contract | Convolution):
            return super().decompose(op, inputs)
        if self.switches.mixed and inputs[0].dtype == FLOAT32:
            return op.outputs(*(x.cast(BFLOAT16) for x in inputs))
        return self.decompose_product(op, inputs)

    def decompose_product(self, op: Contract | Convolution, inputs: Values) -> Values | None:
        """`decompose`, once the operands have the dtype that they are multiplied in."""
        return super().decompose(op, inputs)

    def grid(
        self,
        plan: Plan,
        function: Callable[..., None],
        structure: Sequence[Hashable],
        size: tuple[int, int],
        work: int,
        **parameters: Any,
    ) -> None:
        add_grid(plan, function, structure, size, **parameters)

    def lower(self, plan: Plan, node: Node) -> None:
        for y in node.outputs:
            self.check_room(y.buffer.nbytes)
        match node:
            case Loop(), _, _:
                add_loop(plan, node)
            case Contract() as op, (a, b), (c,):
                add_product(plan, op, a, b, c)
            case _:
                super().lower(plan, node)
