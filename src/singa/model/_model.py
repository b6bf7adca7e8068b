"""`Model`: the two modes, and the way from a call to a step."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from types import MethodType
from typing import Any, Self, get_args

from singa._core import settings
from singa._core.settings import Precision
from singa._runtime import Device
from singa._runtime.transaction import current
from singa._tape import mode as autograd_mode
from singa._tape.replay import Replayer, dry_run, run_eagerly
from singa.layer import Layer
from singa.layer._modes import told_at
from singa.layer._paths import Told
from singa.model._fit import Fitting
from singa.opt import DistOpt
from singa.tensor import Tensor

Path = str | os.PathLike[str]

_EVALUATING = Told.EVALUATE, Told.REST


class Model(Fitting, Layer):
    """A subclass defines `forward` and `train_one_batch`: forward, the loss, the optimizer.

    Calling the model runs `train_one_batch` in training mode and `forward` otherwise. In graph
    mode, what each does to tensors is compiled as a whole.
    """

    graph_mode = True
    sequential = False

    __training = True
    __has_stepped = __mixes = False
    __steps: Replayer
    __evaluations: Replayer

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls, *args, **kwargs)
        model.__steps, model.__evaluations = Replayer(), Replayer()
        return model

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        step = cls.train_one_batch
        if step is not Model.train_one_batch and not _is_wrapped(step):

            @wraps(step)
            def train_one_batch(self: Model, /, *args: Any, **kwargs: Any) -> Any:
                return self.__train(MethodType(step, self), args, kwargs)

            vars(train_one_batch)["_wrapper"] = train_one_batch
            cls.train_one_batch = train_one_batch  # type: ignore[method-assign, assignment]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.training:
            step = self.train_one_batch
            return step(*args, **kwargs) if _is_wrapped(step) else self.__train(step, args, kwargs)
        if not self.__training and self._place.told is Told.NOTHING:  # pickled by release 0.2
            self._place.told = Told.REST
        # The caller may want gradients, or to export, and both need a tape.
        if autograd_mode.differentiating or autograd_mode.local.exporting:
            return self.forward(*args, **kwargs)
        return self.__run(self.__evaluations, self.forward, args, kwargs)

    def __train(
        self, step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not self.__has_stepped:
            self.__has_stepped = True
            for layer in self._layers_within():  # a step need not call any of their `forward`s
                if layer._settled_paths is None:
                    layer._settle()
        optimizer = getattr(self, "optimizer", None)
        if isinstance(optimizer, DistOpt) and not optimizer._shared:
            optimizer._share(list(self.get_states().values()))
        batch = args[0].shape[0] if args and isinstance(args[0], Tensor) and args[0].shape else None
        if self.training or autograd_mode.differentiating:
            with autograd_mode.scope(training=True, told=None, evaluating=None, samples=batch):
                return self._at_precision(self.__run, self.__steps, step, args, kwargs)
        return self._at_precision(self.__run, self.__steps, step, args, kwargs)

    def _at_precision(self, function: Callable[..., Any], *args: Any) -> Any:
        if not self.__mixes:
            return function(*args)
        with settings.mixing(True):
            return function(*args)

    def _set_precision(self, precision: Precision | None, device: Device) -> None:
        if precision not in (None, *get_args(Precision)):
            raise ValueError(f'precision must be "float32" or "mixed", but is {precision!r}.')
        if precision is not None:
            self.__mixes = precision == "mixed"
        if precision == "mixed" and not device.backend.gains_by_mixing:
            message = f"Training in float32, since bfloat16 would be no faster on this {device}."
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def __run(
        self,
        replayer: Replayer,
        method: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        device = _device_among([*args, *kwargs.values()]) or self._home_device()
        return (replayer if self.graph_mode else run_eagerly)(device, method, *args, **kwargs)

    # Modes

    @property
    def training(self) -> bool:
        """Whether a call trains. It reads False in a thread that is evaluating or predicting."""
        if not self.__training or autograd_mode.local.training is False:
            return False
        return told_at(self._place) not in _EVALUATING

    @training.setter
    def training(self, training: bool) -> None:
        self.__training = bool(training)
        self._place.told = Told.FOLLOW_THE_FLAG if training else Told.REST

    def compile(
        self,
        inputs: Sequence[Any],
        is_train: bool = True,
        use_graph: bool = False,
        sequential: bool = False,
        *,
        precision: Precision | None = None,
    ) -> None:
        """Create the parameters for `inputs`, which stand for `forward`'s arguments; set the modes.

        Only the shapes, dtypes and devices of the inputs matter. With `precision="mixed"`, training
        steps multiply in bfloat16 where that is faster, until it is set to "float32" again.
        """
        if not isinstance(inputs, list | tuple):
            raise TypeError(
                f"compile needs a list of `forward`'s arguments, but got {type(inputs).__name__}. "
                "Write `compile([x])`."
            )

        def set_up() -> None:
            self.forward(*inputs)  # a result that is still held would be computed

        device = _device_among(inputs) or self._home_device()
        self._set_precision(precision, device)
        with autograd_mode.untaped():
            dry_run(device, set_up)
        Model.train(self, is_train)
        Model.graph(self, use_graph, sequential)

    def train(self, mode: bool = True) -> None:
        """Set the mode, and outside a step `autograd.training` with it."""
        if mode and self._place.told is Told.REST:  # perhaps from within a method of its own
            autograd_mode.local.told = autograd_mode.local.evaluating = None
        Layer.train(self, mode)
        if current.transaction is None:
            autograd_mode.training = mode

    def graph(self, mode: bool = True, sequential: bool = False) -> None:
        """Turn graph mode on or off. Graphs always run in an order that `sequential` allows."""
        self.graph_mode, self.sequential = bool(mode), bool(sequential)

    # Files

    def save_states(self, fpath: Path, aux_states: Mapping[str, Tensor] = {}) -> None:
        """Write the states, and any other tensors by name, as SINGA's zip file."""
        from singa.layer import _states
        from singa.model import _zip

        _zip.write(fpath, _states.to_save(self), _states.auxiliary(aux_states))

    def load_states(self, fpath: Path) -> dict[str, Tensor]:
        """Set all states from `save_states`' file, or none. Returns the auxiliary tensors."""
        from singa.model import _zip

        return _zip.load(fpath, self)

    def save_safetensors(self, fpath: Path, metadata: Mapping[str, str] | None = None) -> None:
        """Write the states, and any notes as text, as a safetensors file."""
        from singa.layer import _states
        from singa.model import _safetensors

        _safetensors.write(fpath, _states.to_save(self), metadata or {})

    def load_safetensors(self, fpath: Path) -> dict[str, str]:
        """Set all states from a safetensors file, or none. Returns its notes."""
        from singa.model import _safetensors

        return _safetensors.load(fpath, self)

    def summary(self) -> str:
        """A table of the layers, with the shapes and counts of their parameters."""
        from singa.model._summary import summary

        return summary(self)


def _is_wrapped(step: Any) -> bool:
    """Whether `step` is our wrapper itself: decorators copy the attributes of what they wrap."""
    return getattr(step, "_wrapper", None) is getattr(step, "__func__", step)


def _device_among(arguments: Sequence[Any]) -> Device | None:
    for argument in arguments:
        if isinstance(argument, Tensor):
            return argument.device
        items = list(argument.values()) if isinstance(argument, dict) else argument
        if isinstance(items, list | tuple) and (device := _device_among(items[:8])):
            return device
    return None
