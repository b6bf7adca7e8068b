"""From the mathematics on values to SINGA's pair: a function of Tensors, and an operator class."""

from collections.abc import Callable, Sequence
from functools import update_wrapper
from inspect import Parameter, Signature, signature
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, overload

from singa._functional.arguments import ranked
from singa._ops import Value
from singa.autograd._operator import Builtin
from singa.tensor import Tensor

P = ParamSpec("P")
B = TypeVar("B", bound=Builtin)
Mathematics: TypeAlias = Callable[..., Value]

CLASSES: dict[str, type[Builtin]] = {}  # every built-in operator class, by its public name


class operator:
    """Decorates a function whose leading `Value`s are inputs, and whose other parameters settings.

    What it returns has the same signature on Tensors. The class goes to `CLASSES`, under `name` or
    else the function's name in CamelCase; it takes the settings and is called on the inputs.
    """

    def __init__(self, name: str = "", base: type[Builtin] = Builtin) -> None:
        self._name, self._base = name, base

    @overload
    def __call__(
        self, mathematics: Callable[Concatenate[Value, Value, P], Value]
    ) -> Callable[Concatenate[Tensor, Tensor, P], Tensor]: ...

    @overload
    def __call__(
        self, mathematics: Callable[Concatenate[Value, P], Value]
    ) -> Callable[Concatenate[Tensor, P], Tensor]: ...

    def __call__(self, mathematics: Mathematics) -> Callable[..., Tensor]:
        name = self._name or mathematics.__name__.title().replace("_", "")
        parameters = list(signature(mathematics).parameters.values())
        inputs = [p.replace(annotation=Tensor) for p in parameters if p.annotation is Value]
        settings = parameters[len(inputs) :]
        kind = register(_class(name, self._base, mathematics, inputs, settings))
        public = Signature(inputs + settings, return_annotation=Tensor)
        return _function(mathematics, kind, public, len(inputs))


def register(kind: type[B]) -> type[B]:
    """Make an operator class public."""
    kind.__module__ = "singa.autograd"
    CLASSES[kind.__name__] = kind
    return kind


def _class(
    name: str,
    base: type[Builtin],
    mathematics: Mathematics,
    inputs: list[Parameter],
    settings: list[Parameter],
) -> type[Builtin]:
    bind, names = _binder(name, Signature(settings)), [p.name for p in settings]
    count = None if inputs[0].kind is Parameter.VAR_POSITIONAL else len(inputs)

    def __init__(self: Builtin, *args: Any, **kwargs: Any) -> None:
        vars(self).update(bind(args, kwargs))

    def compute(self: Builtin, *xs: Value) -> Value:
        if count and len(xs) != count:
            raise TypeError(f"{name} needs {count} input tensors, but got {len(xs)}.")
        return ranked(mathematics(*xs, **{setting: getattr(self, setting) for setting in names}))

    instance = Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)
    vars(__init__)["__signature__"] = Signature([instance, *settings])
    who = mathematics.__name__
    members = {"__init__": __init__, "compute": compute, "_who": who}
    return type(name, (base,), {**members, "__doc__": f"`{who}` as an operator."})


def _function(
    mathematics: Mathematics, kind: type[Builtin], public: Signature, count: int
) -> Callable[..., Tensor]:
    bind, inputs = _binder(mathematics.__name__, public), list(public.parameters)[:count]

    def of_inputs(*args: Any, **kwargs: Any) -> Tensor:
        node = kind.__new__(kind)
        settings = node.__dict__ = bind(args, kwargs)
        return node._run([settings.pop(name) for name in inputs])[0]

    def of_any_number(*xs: Tensor) -> Tensor:
        return kind()._run(xs)[0]

    variadic = public.parameters[inputs[0]].kind is Parameter.VAR_POSITIONAL
    function: Any = update_wrapper(of_any_number if variadic else of_inputs, mathematics)
    function.__module__, function.__signature__ = "singa.autograd", public
    function.__annotations__ = {p.name: p.annotation for p in public.parameters.values()}
    function.__annotations__["return"] = Tensor
    return function  # type: ignore[no-any-return]


def _binder(
    who: str, expected: Signature
) -> Callable[[Sequence[Any], dict[str, Any]], dict[str, Any]]:
    """`Signature.bind` with defaults applied, and quick for the usual call."""
    parameters = expected.parameters.values()
    positional = [p.name for p in parameters if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
    defaults = {p.name: p.default for p in parameters if p.default is not Parameter.empty}
    names = {p.name for p in parameters}

    def bind(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(positional, args, strict=False), **kwargs)
        bound = defaults | given
        if len(given) == len(args) + len(kwargs) and bound.keys() == names:
            return bound
        try:
            return defaults | expected.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{who}({', '.join(expected.parameters)}): {error}.") from None

    return bind
