"""What the built-in named layers share: set-up, parameters, and backward from their own tape."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite
from numbers import Real
from typing import Any, ClassVar, NoReturn, TypeAlias, TypeVar

from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._ops import Value
from singa._runtime import unrecorded
from singa._tape import Node, link, mode
from singa.layer._base import Layer
from singa.layer._checks import ANY_RANK, choice, float_shape, tensor_shape, title, whole
from singa.layer._named import NAMED_FORMS
from singa.layer._v2.engine import current_engine
from singa.layer._v2.latest import Latest
from singa.layer._v2.specs import Specs, param_spec, parameter
from singa.proto._flags import is_training
from singa.tensor import Tensor

SampleShape: TypeAlias = Sequence[int] | None
Tensors: TypeAlias = Tensor | Sequence[Tensor]
T = TypeVar("T", bound=type)


class Barrier(Node):
    """Stands on the tape where a gradient would otherwise stop without a word."""

    def pull(self, dys: object, wanted: object) -> NoReturn:
        raise RuntimeError(
            f"autograd cannot pass through {self.name}, a layer of the 2.0 API, so the parameters "
            "before it would never train. Use the newer layer, such as `Linear` for `Dense`; or "
            "`clone` its output, and pass on the gradient that its own `backward` gives."
        )


class Builtin(Layer):
    """A subclass gives `_plan` for sample shapes, and `_compute` for values.

    `_compute` takes the inputs, then the parameters, and is differentiated by its primitives.
    """

    _takes_several: ClassVar[bool] = False
    _gives_several: ClassVar[bool] = False

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"{type(self).__name__} needs a name as its first argument, but got {name!r}. "
                "The layers of SINGA 2.0 all take one."
            )
        Layer.__init__(self, name)
        self._engine = current_engine()
        self._roles: list[str] = []  # the attributes that hold parameters
        self._latest = Latest()

    def _plan(self, *shapes: Any) -> Any:
        """Check the input's sample shape, create the parameters, and give the output's."""
        return shapes[0]

    def _check(self, *xs: Any) -> None:
        """Raise unless these inputs suit the layer as it was set up."""

    def _compute(self, *values: Any) -> Value | Sequence[Value]:
        raise NotImplementedError

    # Set-up

    def setup(self, in_shapes: Any) -> None:
        if self.has_setup:
            return
        shapes = self._sample_shapes(in_shapes)
        with unrecorded():
            self._output_shape = self._plan(*shapes)
        self.has_setup = True

    def get_output_sample_shape(self) -> Any:
        if not self.has_setup:
            raise RuntimeError(
                f"{title(self)} does not know its input's shape yet. Give it "
                "`input_sample_shape`, call `setup`, or add it to a net."
            )
        shape = self._output_shape
        return list(shape) if self._gives_several else shape

    def param_values(self) -> list[Tensor]:
        return [getattr(self, role) for role in self._roles] if self.has_setup else []

    def _setup_if_given(self, in_shapes: Any) -> None:
        if in_shapes is not None:
            self.setup(in_shapes)

    def _sample_shapes(self, given: Any) -> list[Shape]:
        nested = isinstance(given, list | tuple) and given and isinstance(given[0], list | tuple)
        shapes = given if nested else [given]
        if not all(isinstance(shape, list | tuple) for shape in shapes):
            raise TypeError(
                f"{title(self)} needs a sample shape, such as (3, 32, 32), but got {given!r}."
            )
        self._check_count(len(shapes))
        return [tuple(whole(self, "each length of a sample", n) for n in s) for s in shapes]

    def _declare(self, role: str, specs: Specs, init: str, value: float = 0) -> None:
        """Announce a parameter. `init` and `value` serve if `specs` has none."""
        self.param_specs.append(param_spec(title(self), f"{self.name}/{role}", specs, init, value))
        self._roles.append(role)

    def _declare_weight_and_bias(self, use_bias: bool, W_specs: Specs, b_specs: Specs) -> None:
        self._declare("weight", W_specs, "xavier")
        if use_bias:
            self._declare("bias", b_specs, "constant")

    def _create(self, **shapes: Shape) -> None:
        for role, spec in zip(self._roles, self.param_specs, strict=True):
            setattr(self, role, parameter(spec, shapes[role]))

    # Forward and backward

    def forward(self, flag: int, x: Tensors) -> Any:
        """The output, or a list of them. A training flag keeps what `backward` needs."""
        training, xs = is_training(flag), listed(x)
        self._check_count(len(xs))
        shapes = [float_shape(self, x, "(N, ...)", range(1, ANY_RANK))[1:] for x in xs]
        self._setup_from(xs[0], shapes)
        self._check(*xs)
        ys = self._call(self._compute, [x._value for x in xs], training)
        ys = self._barred(xs, ys)
        return ys if self._gives_several else ys[0]

    def backward(self, flag: int, dy: Tensors) -> tuple[Any, list[Tensor]]:
        """`(dx, [a gradient for each parameter])`, for the latest `forward` in training."""
        dxs, gradients = self._pull(flag, dy)
        return dxs if self._takes_several else dxs[0], gradients

    def _setup_from(self, x: Tensor, shapes: list[Shape]) -> None:
        if not self.has_setup:
            self.setup(shapes)
            with unrecorded():
                self.to_device(x.device)

    def _call(self, function: Callable[..., Any], xs: list[Value], training: bool) -> list[Tensor]:
        inputs = xs + [p._value for p in self._trained()]
        with mode.overriding(training=training):
            ys = self._latest.call(partial(_in_one_dtype, function), inputs, training)
        return [Tensor._wrap(y) for y in ys]

    def _barred(self, xs: Sequence[Tensor], ys: list[Tensor]) -> list[Tensor]:
        """The outputs `ys`, marked so that neither a gradient nor an export skips this layer."""
        if mode.differentiating and any(x._trains for x in xs):
            barrier = Barrier()
            barrier.name = title(self)
            return link(barrier, xs, [y._value for y in ys])
        for y in ys:
            y._untaped = True
        return ys

    def _pull(self, flag: int, dy: Tensors) -> tuple[list[Tensor], list[Tensor]]:
        is_training(flag)  # either flag gives the same gradients
        for t in (dys := listed(dy)):
            tensor_shape(self, t)
        pulled = [Tensor._wrap(dx) for dx in self._latest.pull(title(self), dys)]
        count = len(pulled) - len(self._trained())
        statistics = [Tensor(device=pulled[0].device) for _ in self._statistic_names]
        return pulled[:count], pulled[count:] + statistics

    def _trained(self) -> list[Tensor]:
        return [getattr(self, role) for role in self._roles if role in self._parameter_names]

    # Checks

    def _check_count(self, count: int) -> None:
        if count < 1 or (count > 1 and not self._takes_several):
            needs = "one input or more" if self._takes_several else "one input"
            raise ShapeError(
                f"{title(self)} needs {needs}, but got {count}. `Merge` and `Concat` join several."
            )

    def _check_rank(self, shape: Shape, ranks: Sequence[int], axes: str, remedy: str) -> None:
        if len(shape) not in ranks:
            raise ShapeError(f"{title(self)} needs samples of shape {axes}, not {shape}. {remedy}")

    def _word(self, name: str, given: str, words: tuple[str, ...]) -> str:
        """One of `words`, which are in lower case, given in any case."""
        return choice(self, name, given.lower() if isinstance(given, str) else given, words)

    def _number(self, name: str, given: object) -> float:
        if not isinstance(given, Real) or not isfinite(given) or given < 0:
            raise ValueError(f"{title(self)} needs {name} to be 0 or more, but got {given!r}.")
        return float(given)


def named_form_of(unnamed: type) -> Callable[[T], T]:
    """Make `unnamed`, a layer of SINGA 5.1, build this subclass when it is given a name."""

    def register(named: T) -> T:
        NAMED_FORMS[unnamed] = named
        return named

    return register


def listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _in_one_dtype(function: Callable[..., Any], first: Value, *others: Value) -> Any:
    return function(first, *(x.cast(first.dtype) for x in others))
