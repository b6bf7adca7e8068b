"""Saving and restoring everything that decides how a run goes on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from singa import autograd, opt, tensor
from singa._core.dtypes import INT64, Array
from singa._runtime import Device
from singa._tape.replay import dry_run
from singa._train.network import home_of, training
from singa._train.run.arrays import read_arrays, write_arrays
from singa._train.run.folder import damaged
from singa._train.tally import Tally
from singa.layer._states import as_tensor, check_fit, restore, to_save
from singa.tensor import Tensor

if TYPE_CHECKING:
    from singa.model import Model

Record: TypeAlias = dict[str, float]
Optimizers: TypeAlias = Mapping[str, opt.Optimizer]


@dataclass
class Position:
    """How far a run has come. The last three fields are about the unfinished epoch."""

    cycles: list[int]  # the epochs that end each rise and fall of the rate
    history: list[Record] = field(default_factory=list)
    step: int = 0
    tally: Tally = field(default_factory=Tally)
    seconds: float = 0.0


def save_checkpoint(path: Path, net: Model, optimizers: Optimizers, position: Position) -> None:
    """Arrays are named `model/NAME` and `optimizer/HOLDER/BUFFER/NAME`; the rest is in notes."""
    arrays = {f"model/{name}": array for name, array in to_save(net).items()}
    numbers: dict[str, dict[str, float]] = {holder: {} for holder in optimizers}
    for holder, optimizer in optimizers.items():
        for key, state in optimizer.get_states().items():
            if isinstance(state, Mapping):
                prefix = f"optimizer/{holder}/{key}/"
                arrays |= {prefix + name: tensor.to_numpy(x) for name, x in state.items()}
            else:
                numbers[holder][key] = np.asarray(state).item()
    random = read_random_state(home_of(net))
    notes = {"position": asdict(position), "optimizers": numbers, "random": random}
    write_arrays(path, arrays, notes)


def load_checkpoint(path: Path, net: Model, optimizers: Optimizers) -> Position:
    """Nothing changes unless the file is whole and fits the model."""
    arrays, notes = read_arrays(path)
    weights = weights_in(arrays)
    try:
        position = Position(**notes["position"] | {"tally": Tally(**notes["position"]["tally"])})
        states: dict[str, dict[str, Any]] = notes["optimizers"]
        seed, draws = notes["random"]
        for key, array in arrays.items():
            if not key.startswith("model/"):
                _, holder, buffer, name = key.split("/", 3)
                states[holder].setdefault(buffer, {})[name] = as_tensor(array)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
    # Release 0.2 left out the index of a list's first item, and the `opt` of a wrapper.
    renamed = {name.removesuffix(".opt").removesuffix(".0"): name for name in optimizers}
    states = {n if n in optimizers else renamed.get(n, n): state for n, state in states.items()}
    if states.keys() != optimizers.keys():
        raise ValueError(
            f"{path} was saved with the optimizers {sorted(states)}, but the model now has "
            f"{sorted(optimizers)}. Set the model up as it was when the run began."
        )
    check_fit(path, net, {name: array.shape for name, array in weights.items()})
    for holder, optimizer in optimizers.items():
        optimizer.set_states(states[holder])
    restore(path, net, weights)
    write_random_state(home_of(net), (seed, draws))
    return position


def weights_in(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The model's states among a checkpoint's arrays."""
    return {key.removeprefix("model/"): x for key, x in arrays.items() if key.startswith("model/")}


def check_all_parameters_are_named(net: Model, x: Tensor) -> None:
    """A layer that the model does not hold, such as a global, would be missing from the saved files."""

    def check() -> None:
        out, named = net.forward(x), {id(state) for state in net.get_states().values()}
        for y in out if isinstance(out, tuple | list) else [out]:
            total = autograd.reduce_sum(y, keepdims=0)
            if not named.issuperset(autograd.gradients(total)):
                raise ValueError(
                    f"{type(net).__name__} trains parameters that `get_states` does not list, so "
                    "they cannot be saved. Assign their layers to the model's attributes."
                )

    with training(net):
        dry_run(x.device, check)


def read_random_state(device: Device) -> list[int]:
    return [int(device.read(part).item()) for part in device.random_state]


def write_random_state(device: Device, numbers: Sequence[int]) -> None:
    for part, number in zip(device.random_state, numbers, strict=True):
        device.write(part, np.array([number], INT64))
