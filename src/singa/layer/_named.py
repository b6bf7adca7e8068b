"""What `Layer` offers to a subclass that has a name, and so follows SINGA 2.0's protocol."""

from functools import cached_property
from typing import Any, Self, cast

from singa.tensor import Tensor

# For a class name that both generations use: the subclass that a call with a name builds.
NAMED_FORMS: dict[type, type] = {}


class Named:
    """A subclass overrides `setup`, `get_output_sample_shape`, `forward` and `backward`."""

    __slots__ = ()

    has_setup = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        is_named = cls in NAMED_FORMS and ("name" in kwargs or (args and isinstance(args[0], str)))
        return cast(Self, object.__new__(NAMED_FORMS[cls] if is_named else cls))

    def setup(self, in_shapes: Any) -> None:
        """Create the parameters for a sample shape, or for a list of them."""
        self.has_setup = True  # type: ignore[misc]

    def get_output_sample_shape(self) -> Any:
        """The output's shape without the batch axis; a list of shapes for several outputs."""
        raise _undefined(self, "get_output_sample_shape")

    def backward(self, flag: int, dy: Any) -> Any:
        """`(dx, [a gradient for each parameter])`, for the latest `forward` in training."""
        raise _undefined(self, "backward")

    @cached_property
    def param_specs(self) -> list[Any]:
        """A `ParamSpec` for each of `param_values()`."""
        return []

    def param_values(self) -> list[Tensor]:
        """The live parameters of a named layer. Any other layer has `get_params`."""
        return []

    def param_names(self) -> list[str]:
        return [spec.name for spec in self.param_specs]


def _undefined(layer: Named, method: str) -> NotImplementedError:
    return NotImplementedError(
        f"{type(layer).__name__} has no `{method}`, which SINGA 2.0's protocol needs. Define it, "
        "or use a built-in layer that takes a name, such as `layer.Dense`."
    )
