"""From a `*_specs` dict to a `ParamSpec`, and from that to a parameter."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, TypeAlias

from singa._core.layout import Shape
from singa.proto import model_pb2
from singa.tensor import Tensor

Specs: TypeAlias = Mapping[str, Any] | None

# For each `init`, its keys and the fields of `FillerConf` that they set.
_FILLERS = {
    "constant": {"value": "value"},
    "uniform": {"low": "min", "high": "max"},
    "gaussian": {"mean": "mean", "std": "std"},
    "xavier": {},
    "msra": {},
}
_CONFS = {"regularizer": "coefficient", "constraint": "threshold"}


def param_spec(who: str, name: str, given: Specs, init: str, value: float = 0) -> Any:
    """`given` as a `ParamSpec`. `name` and `init` are defaults, as is `value` for a constant."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{who} needs a dict as the specs of {name}, but got {given!r}.")
    entries = dict(given or {})
    spec = model_pb2.ParamSpec(name=str(entries.pop("name", name)))
    init = spec.filler.type = str(entries.pop("init", init)).lower()
    if init not in _FILLERS:
        raise ValueError(f"{who} needs `init` to be one of {', '.join(_FILLERS)}, not {init!r}.")
    if init == "constant":
        spec.filler.value = value
    fields = {key: (spec, key) for key in ("lr_mult", "decay_mult")}
    fields |= {key: (getattr(spec, key), field) for key, field in _CONFS.items()}
    fields |= {key: (spec.filler, field) for key, field in _FILLERS[init].items()}
    for key, number in entries.items():
        if key not in fields:
            raise ValueError(
                f"{who} got {key!r} in the specs of {name}. With the `init` {init!r}, those take "
                f"name, init, {', '.join(fields)}."
            )
        if not isinstance(number, Real):
            raise TypeError(f"{who} needs a number for {key!r} of {name}, but got {number!r}.")
        setattr(*fields[key], float(number))
    return spec


def parameter(spec: Any, shape: Shape) -> Tensor:
    """A tensor filled as `spec` says. To fillers that need a matrix, a vector is one column."""
    from singa.initializer import create_initializer

    created = Tensor(shape, name=spec.name)
    create_initializer(spec.filler).fill(created.reshape((shape[0], -1)))
    return created
