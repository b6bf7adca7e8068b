"""What an op is, and who runs it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from singa._core.dtypes import Array, DType
from singa._core.errors import DeviceError
from singa._core.layout import Order, Shape

if TYPE_CHECKING:
    from singa._ops.value import Value

Values: TypeAlias = "tuple[Value, ...]"
Gradients: TypeAlias = "Sequence[Value | None]"


class Spec(NamedTuple):
    """A result before it exists. The op alone fixes `order`, so all devices and modes agree."""

    shape: Shape
    dtype: DType
    order: Order | None = None


class Executor(Protocol):
    """Whoever owns buffers and applies ops to them: a device, or a graph."""

    def apply(self, op: Op, inputs: Values) -> Values: ...

    def constant(self, array: Array) -> Value:
        """A read-only value, which is likely to be the same at every step."""


class Tracer(Protocol):
    """Whoever wants to hear of the ops applied to a value: the tape."""

    def record(self, op: Op, inputs: Values, outputs: Values) -> Values: ...


class Buffer:
    """A run of bytes that values are views of."""

    __slots__ = ("__weakref__", "nbytes", "owner")

    @property
    def shared(self) -> bool:
        """Whether another library may use these bytes."""
        return False

    def __init__(self, owner: Executor | None, nbytes: int) -> None:
        self.owner = owner
        self.nbytes = nbytes


class Scalar(Buffer):
    """One number that belongs to no device. Kernels receive it as an argument.

    If graph mode has seen the number change, it is `lifted` into a block, which stands in for it.
    """

    __slots__ = ("lifted", "number")
    trace = None

    def __init__(self, number: Any) -> None:
        super().__init__(None, number.itemsize)
        self.number = number
        self.lifted: Buffer | None = None

    @property
    def block(self) -> Buffer:
        return self.lifted or self

    def saved(self) -> Scalar:
        """A number never changes, so it is its own handle on a `block`."""
        return self


class Call(NamedTuple):
    """One use of an op, as its gradient sees it. `wanted` marks the inputs that need one."""

    inputs: Values
    outputs: Values
    wanted: tuple[bool, ...]


class Op:
    """A pure function of values. Subclasses are frozen dataclasses whose fields are settings."""

    __slots__ = ()

    def infer(self, *inputs: Any) -> Sequence[Spec]:
        """Check the inputs and describe the outputs."""
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Array | tuple[Array, ...]:
        """The outputs, by NumPy."""
        raise NotImplementedError

    def gradient(self, call: Call, *dys: Any) -> Gradients:
        """Each input's gradient from each output's. None, in or out, stands for zeros.

        It is made of ops that have gradients too.
        """
        raise NotImplementedError(f"{self.title} has no gradient.")

    @property
    def saves(self) -> tuple[bool, bool]:
        """Whether `gradient` reads the inputs, and the outputs, beyond their shapes and strides."""
        return False, False

    @property
    def title(self) -> str:
        return type(self).__name__

    @property
    def stands_for(self) -> Op | None:
        """The op whose work this one does, if it is a back end's own form of another."""
        return None

    def run(self, inputs: Values) -> Values:
        return executor_of(inputs).apply(self, inputs)

    def outputs(self, *inputs: Value) -> Values:
        """Apply the op, and return all its outputs."""
        outputs = self.run(inputs)
        for x in inputs:
            if x.tracer is not None:
                return x.tracer.record(self, inputs, outputs)
        return outputs

    def __call__(self, *inputs: Value) -> Value:
        """Apply the op, and return its first output."""
        return self.outputs(*inputs)[0]


class Composite(Op):
    """An op made of others. It is compiled as a whole in eager mode too.

    With no `gradient` of its own, it is differentiated through its expansion.
    """

    __slots__ = ()

    def expand(self, *inputs: Any) -> Values:
        raise NotImplementedError

    def outputs(self, *inputs: Value) -> Values:
        if type(self).gradient is Op.gradient and any(x.tracer for x in inputs):
            return self.expand(*inputs)
        return Op.outputs(self, *inputs)


class Effect(Op):
    """An op that deals with other processes, in Python, between two runs of native steps.

    A graph performs each use of one exactly once, and keeps their order. It has an output.
    """

    __slots__ = ()

    def perform(self, inputs: Values, outputs: Values) -> None:
        """Fill `outputs`, applying no op. None of the memory may be used after this returns."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class _Fused(Composite):
    function: Callable[..., Values]
    settings: tuple[Hashable, ...]

    def expand(self, *inputs: Value) -> Values:
        return self.function(*self.settings, *inputs)

    @property
    def title(self) -> str:
        return self.function.__name__.strip("_")


def fused(function: Callable[..., Values], *settings: Hashable) -> Op:
    """`function(*settings, *inputs)` as one op.

    Programs are cached by `function`, so pass one defined at module level.
    """
    return _Fused(function, settings)


def executor_of(values: Sequence[Value]) -> Executor:
    """The one owner of `values`."""
    found = None
    for value in values:
        if (owner := value.buffer.owner) is found or owner is None:
            continue
        if found is not None:
            raise DeviceError(
                f"The operands are on different devices, {found} and {owner}. "
                "Move one with `to_device`."
            )
        found = owner
    if found is None:
        raise TypeError("An op needs at least one operand that is not a plain number.")
    return found
