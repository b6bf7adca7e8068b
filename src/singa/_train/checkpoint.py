"""Saving and restoring everything that decides how a run goes on."""

from __future__ import annotations

import json
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from singa import autograd, opt, tensor
from singa._core.dtypes import INT64, Array
from singa._core.trees import Tree
from singa._runtime import Device
from singa._runtime.block import block_of
from singa._tape.replay import dry_run
from singa._train.network import home_of, training
from singa._train.run.arrays import read_arrays, write_arrays
from singa._train.run.folder import damaged
from singa._train.settings import held_by, settings_of, write_settings
from singa._train.tally import Tally
from singa.dist._world import world
from singa.layer._base import is_state
from singa.layer._states import as_tensor, check_fit, restore, to_save
from singa.opt._progress import Progress
from singa.tensor import Tensor

if TYPE_CHECKING:
    from singa.model import Model

Record: TypeAlias = dict[str, float]
Optimizers: TypeAlias = Mapping[str, opt.Optimizer]
Digests: TypeAlias = dict[str, int]  # a checksum for each setting


@dataclass
class Position:
    """How far a run has come. `step`, `tally` and `seconds` are about the unfinished epoch."""

    cycles: list[int]  # the epochs that end each rise and fall of the rate
    history: list[Record] = field(default_factory=list)
    step: int = 0
    tally: Tally = field(default_factory=Tally)
    seconds: float = 0.0
    # The settings as the program made them, by optimizer, and under "" the model's. Resuming
    # restores those that the run has changed since, and leaves the rest to the program.
    given: dict[str, Digests] = field(default_factory=dict)


def save_checkpoint(path: Path, net: Model, optimizers: Optimizers, position: Position) -> None:
    """Arrays are `model/NAME`, `optimizer/HOLDER/BUFFER/NAME` and `progress/HOLDER/NUMBER`.

    Every rank calls this, and rank 0 writes.
    """
    savers = _progress(net)
    progress = {holder: saver.capture() for holder, saver in savers.items()}
    if world().rank:
        return
    arrays = {f"model/{name}": array for name, array in to_save(net).items()}
    numbers: dict[str, dict[str, float]] = {}
    for holder, optimizer in _by_holder(optimizers).items():
        numbers[holder] = {}
        for key, state in optimizer.get_states().items():
            if isinstance(state, Mapping):
                prefix = f"optimizer/{holder}/{key}/"
                arrays |= {f"{prefix}{name}": tensor.to_numpy(x) for name, x in state.items()}
            else:
                numbers[holder][key] = np.asarray(state).item()
    for holder, saver in savers.items():
        settings = _digests(saver.settings())
        position.given.setdefault(holder, settings)
        progress[holder]["settings"] = settings
        arrays |= {f"progress/{holder}/{name}": array for name, array in saver.arrays.items()}
    own = settings_of(net)
    position.given.setdefault("", _digests(own))
    notes = {"position": asdict(position), "optimizers": numbers, "progress": progress}
    write_arrays(path, arrays, notes | {"settings": own, "random": read_random_state(home_of(net))})


def load_checkpoint(path: Path, net: Model, optimizers: Optimizers) -> Position:
    """Nothing changes unless the file is whole and fits the model."""
    arrays, notes = read_arrays(path)
    weights, savers = weights_in(arrays), _progress(net)
    try:
        position = Position(**notes["position"] | {"tally": Tally(**notes["position"]["tally"])})
        states: dict[str, dict[str, Any]] = notes["optimizers"]
        seed, draws = notes["random"]
        for key, array in arrays.items():
            kind, holder, name = (*key.split("/", 2), "")[:3]
            if kind == "optimizer":
                buffer, name = name.split("/", 1)
                states[holder].setdefault(buffer, {})[name] = as_tensor(array)
            elif kind == "progress" and holder in savers:
                savers[holder].arrays[name] = array
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
    optimizers = _by_holder(optimizers)
    if "progress" not in notes:
        states, optimizers = _from_release_0_2(path, states, optimizers)
    if states.keys() != optimizers.keys():
        raise ValueError(
            f"{path} was saved with the optimizers {sorted(states)}, but the model now has "
            f"{sorted(optimizers)}. Set the model up as it was when the run began."
        )
    check_fit(path, net, {name: array.shape for name, array in weights.items()})
    ahead = {h: x._count() - int(states[h].get("step_counter", 0)) for h, x in optimizers.items()}
    restorers = [
        _restorer(savers[holder], progress, position.given[holder], ahead[holder])
        for holder, progress in notes.get("progress", {}).items()
    ]
    settings = _changed(net, notes.get("settings", {}), position.given.get("", {}), ahead)
    for holder, optimizer in optimizers.items():
        optimizer.set_states(states[holder])
    for restore_progress in restorers:
        restore_progress()
    restore(path, net, weights)
    write_settings(net, settings)
    write_random_state(home_of(net), (seed, draws))
    return position


def fingerprint(net: Model) -> object:
    """Changes whenever a checkpoint's contents would, other than by a step. It reads no weights."""
    rates = [optimizer.lr_value for optimizer in held_by(net, opt.Optimizer).values()]
    values = [x._value for x in (*rates, *held_by(net, Tensor).values())]
    return (
        [(id(value), block_of(value).version) for value in values],
        [_digests(x) for x in (settings_of(net), *map(Progress.settings, _progress(net).values()))],
        read_random_state(home_of(net)),
    )


def _by_holder(optimizers: Optimizers) -> Optimizers:
    return {path.replace("/", "%2F"): optimizer for path, optimizer in optimizers.items()}


def _progress(net: Model) -> dict[str, Progress]:
    """Of the model's own optimizers. That of `fit` is set up anew by each call."""
    tensors = {found.path: found.item for found in filter(is_state, net._walk())}
    optimizers = _by_holder(held_by(net, opt.Optimizer))
    return {holder: Progress(optimizer, tensors) for holder, optimizer in optimizers.items()}


def _digests(settings: Mapping[str, Tree]) -> Digests:
    return {name: zlib.crc32(json.dumps(tree).encode()) for name, tree in settings.items()}


def _restorer(
    saver: Progress, notes: Mapping[str, Any], given: Digests, ahead: int
) -> Callable[[], None]:
    """A setting that the program has changed stays. `ahead` is in steps past the checkpoint."""
    present, saved = _digests(saver.settings()), notes["settings"]
    differing = {name for name in present.keys() & saved if present[name] != saved[name]}
    if ahead < 0:  # a new optimizer
        edited = {
            name: present[name] for name in given if present.get(name) not in (None, given[name])
        }
        given |= edited
        differing &= edited.keys()
    return saver.prepare(notes, kept=differing if ahead <= 0 else ())


def _changed(
    net: Model, saved: Mapping[str, Tree], given: Digests, ahead: Mapping[str, int]
) -> dict[str, Tree]:
    """The model's settings that the run changed; all if the model has gone past the checkpoint."""
    present, is_ahead = _digests(settings_of(net)), max(ahead.values(), default=0) > 0
    changed = {}
    for name, digest in _digests(saved).items():
        if not is_ahead and digest == given.get(name):
            given[name] = present.get(name, digest)
        elif digest != present.get(name):
            changed[name] = saved[name]
    return changed


def _from_release_0_2(
    path: Path, states: Mapping[str, Any], optimizers: Optimizers
) -> tuple[dict[str, Any], Optimizers]:
    """It left a list's index 0 and a wrapper's `opt` out of paths, and looked no deeper."""
    renamed = {name.removesuffix(".opt").removesuffix(".0"): name for name in optimizers}
    found = {n if n in optimizers else renamed.get(n, n): state for n, state in states.items()}
    if missed := [name for name in optimizers if name not in found and "." in name]:
        warnings.warn(
            f"{path} is from a release that did not save the optimizers {missed}, so they start "
            "again from their first step.",
            stacklevel=2,
        )
    return found, {name: x for name, x in optimizers.items() if name not in missed}


def weights_in(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The model's states among a checkpoint's arrays."""
    return {key.removeprefix("model/"): x for key, x in arrays.items() if key.startswith("model/")}


def check_all_parameters_are_named(net: Model, x: Tensor) -> None:
    """A layer that the model does not hold, such as a global, would be missing from its files."""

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
