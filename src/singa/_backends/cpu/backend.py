"""Which kernel serves which op on the CPU."""

from singa._compiler.graph import LIGHT, Node
from singa._compiler.loop import Loop
from singa._compiler.plan import Backend, HostStep, Plan
from singa._ops import CheckIndices, Copy, Op
from singa._ops.base import Values


class CpuBackend(Backend):
    def __init__(self, threads: int) -> None:
        self.threads = threads

    def is_light(self, op: Op, inputs: Values) -> bool:
        """Whether NumPy runs `op` in eager mode."""
        return isinstance(op, (*LIGHT, CheckIndices))

    def fuses(self, node: Node) -> bool:
        return False

    def lower(self, plan: Plan, node: Node) -> None:
        if isinstance(node.op, Loop):
            node = node._replace(op=Copy(node.outputs[0].dtype, None))
        plan.steps.append(HostStep(node))
