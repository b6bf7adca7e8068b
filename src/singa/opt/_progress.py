"""All that decides an optimizer's next step besides `get_states`, as JSON and arrays."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from singa._core.dtypes import Array
from singa._core.trees import ABSENT, Tree, Unsaved, decode, encode
from singa.device import get_default_device
from singa.dist._world import world
from singa.opt._buffers import Entry
from singa.opt._distributed import _UNSENT
from singa.opt._optimizer import _SUM, Optimizer
from singa.opt._schedules import DecayScheduler
from singa.opt._settings import Scheduled, Setting
from singa.tensor import Tensor, to_numpy

_GROUPS = "registered groups"
_WAITING = _SUM, _UNSENT  # the kinds of buffer that hold gradients which no update has used yet


class _Id(int):
    """The id of a parameter, which is another number in another process."""


class Progress:
    """Saves and restores an optimizer's settings, groups, sums of gradients and other attributes.

    `parameters` names the tensors that it updates, alike in both processes. `arrays` holds the
    tensors that the notes refer to: `capture` fills it, and `prepare` reads it.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        parameters: Mapping[str, Tensor],
        arrays: dict[str, Array] | None = None,
    ) -> None:
        self.arrays = arrays or {}
        self._optimizer, self._parameters = optimizer, parameters
        self._paths = {id(x): path for path, x in reversed([*parameters.items()])}
        self._home = next((x.device for x in parameters.values()), get_default_device())

    def settings(self) -> dict[str, Tree]:
        """The schedulers, plain attributes and groups, by name, but not those that hold tensors."""
        groups = {
            self._paths[id(entry.parameter)]: [_schedulers(entry), _options(entry)]
            for entry in self._optimizer._groups.preview(self._parameters.values())
            if entry.settings or entry.options
        }
        found = self._attributes() | {_GROUPS: dict(sorted(groups.items()))}
        tensors: list[Tensor] = []

        def special(x: object) -> Tree:
            tensors.extend([x] if isinstance(x, Tensor) else [])
            return _described(x, special)

        settings: dict[str, Tree] = {}
        for name, value in found.items():
            tensors.clear()
            tree = encode(value, special)
            settings |= {} if tensors else {name: tree}
        return settings

    def capture(self) -> dict[str, Any]:
        """Every rank must call this, since each has gradients of its own."""
        optimizer, entries = self._optimizer, self._optimizer._buffers.entries
        summed = {entries[position].name for position in optimizer._summed.value}
        known = {id(entry.parameter): entry.parameter for entry in entries}
        unmet = [x for x in self._parameters.values() if id(x) not in known]
        own = {
            (kind, name): to_numpy(x)
            for kind in _WAITING
            for name, x in optimizer._buffers.by_name(kind).items()
            if kind != _SUM or name in summed
        }
        ranks = world().all_gather(own)
        return {
            "attributes": {name: self._encode(x) for name, x in self._attributes().items()},
            "values": {name: float(x.tensor) for name, x in self._caught_up().items()},
            "losses": float(optimizer._losses),
            "entries": [
                {
                    "path": self._paths[id(entry.parameter)],
                    "name": entry.name,
                    "group": self._encode(_schedulers(entry)),
                    "options": self._encode(_options(entry)),
                    "waiting": {
                        kind: self._store(np.stack([rank[kind, entry.name] for rank in ranks]))
                        for kind in _WAITING
                        if entry.name and (kind, entry.name) in own
                    },
                }
                for entry in optimizer._groups.preview([*known.values(), *unmet])
                if id(entry.parameter) in self._paths
                if id(entry.parameter) in known or entry.settings or entry.options
            ],
        }

    def prepare(self, notes: Mapping[str, Any], kept: Collection[str] = ()) -> Callable[[], None]:
        """Check the notes, and return what restores them, to be called after `set_states`.

        The `settings` named in `kept` stay as they are.
        """
        optimizer, present = self._optimizer, self._attributes()
        attributes = {
            name: self._decode(name, tree, present.get(name, ABSENT))
            for name, tree in notes["attributes"].items()
            if name not in kept and not name.startswith("__")
        }
        rows = [row for row in notes["entries"] if row["path"] in self._parameters]
        entries = [optimizer._buffers.entry(self._parameters[row["path"]]) for row in rows]
        present_entries = optimizer._groups.preview(entry.parameter for entry in entries)
        options = [self._decode(_GROUPS, _options_in(row), ABSENT) for row in rows]
        shared: dict[str, dict[str, DecayScheduler]] = {}  # so each step evaluates a group once
        groups = [
            shared.setdefault(
                str(row["group"]), self._decode(_GROUPS, row["group"], _schedulers(x))
            )
            for row, x in zip(rows, present_entries, strict=True)
        ]
        waiting: dict[str, dict[str, Array]] = {kind: {} for kind in _WAITING}
        for row in rows:
            for kind, key in row["waiting"].items():
                waiting[kind][row["name"]] = _own_part(self.arrays[key])
        values = {name: x for name, x in notes["values"].items() if name not in kept}
        losses = np.array([notes["losses"]], float)

        def restore() -> None:
            for name, value in attributes.items():
                setattr(optimizer, name, value)
            for name, setting in self._caught_up().items():
                if name in values:  # which may have been written to `lr_value`, say
                    setting.tensor.copy_from_numpy(np.array([values[name]]))
            setting_for = cache(optimizer._setting)
            for row, entry, group, own in zip(rows, entries, groups, options, strict=True):
                if row["name"] is not None:
                    optimizer._buffers.rename(entry, row["name"])
                if _GROUPS not in kept:
                    settings = {name: setting_for(x) for name, x in group.items()}
                    optimizer._groups.restore(entry, settings, own)
            for kind, gradients in waiting.items():
                optimizer._buffers.replace(kind, gradients, optimizer._counter.device)
            everyone = enumerate(optimizer._buffers.entries)
            optimizer._summed.set(tuple(i for i, x in everyone if x.name in waiting[_SUM]))
            optimizer._losses.copy_from_numpy(losses)

        return restore

    def _attributes(self) -> dict[str, Any]:
        kind = type(self._optimizer)
        names = [name for name in dir(kind) if isinstance(getattr(kind, name, None), Scheduled)]
        machinery = vars(Optimizer(0)).keys()
        plain = {name: x for name, x in vars(self._optimizer).items() if name not in machinery}
        return {name: getattr(self._optimizer, name) for name in names} | plain

    def _caught_up(self) -> dict[str, Setting]:
        for setting in self._optimizer._settings.values():
            setting.catch_up()
        return self._optimizer._settings

    def _store(self, array: Array) -> str:
        self.arrays[key := str(len(self.arrays))] = array
        return key

    def _encode(self, value: Any) -> Tree:
        def special(x: Any) -> Tree:
            if isinstance(x, _Id):
                return ["id", self._paths[x]]
            if id(x) in self._paths:
                return ["parameter", self._paths[id(x)]]
            if isinstance(x, Tensor) and x.shape and not x.stores_grad:
                return ["tensor", self._store(to_numpy(x))]
            return _described(x, special)

        if isinstance(value, dict):  # buffers are often kept by their parameter's id
            value = {_Id(key) if key in self._paths else key: x for key, x in value.items()}
        return encode(value, special)

    def _decode(self, name: str, tree: Tree, present: Any) -> Any:
        try:
            return decode(tree, present, self._rebuilt)
        except Unsaved:
            raise ValueError(
                f"{type(self._optimizer).__name__}'s `{name}` was given something that a file "
                "cannot hold, such as a function or a class that is not defined now. Assign it "
                "again before resuming."
            ) from None

    def _rebuilt(self, tree: Tree, present: Any) -> Any:
        match tree:
            case ["parameter", path] if path in self._parameters:
                return self._parameters[path]
            case ["id", path] if path in self._parameters:
                return id(self._parameters[path])
            case ["tensor", key]:
                device = present.device if isinstance(present, Tensor) else self._home
                return Tensor._wrap(device.upload(self.arrays[key]))
            case ["scheduler", name, fields]:
                is_alike = isinstance(present, DecayScheduler) and _title(type(present)) == name
                kinds = [type(present)] if is_alike else list(_classes(DecayScheduler, name))
                if kinds:
                    scheduler: object = object.__new__(kinds[-1])
                    old = vars(present) if is_alike else {}
                    vars(scheduler).update(decode(fields, old, self._rebuilt))
                    return scheduler
        raise Unsaved


def _own_part(by_rank: Array) -> Array:
    """Ranks average their gradients, so another number of them can all go on from the mean."""
    part: Array = by_rank[world().rank] if len(by_rank) == world().size else by_rank.mean(0)
    return part


def _described(x: Any, special: Callable[[Any], Tree]) -> Tree:
    if isinstance(x, DecayScheduler):
        return ["scheduler", _title(type(x)), encode(vars(x), special)]
    return None


def _title(kind: type) -> str:
    """Only the built-in schedulers have a module that is the same however a program is started."""
    is_built_in = kind.__module__.startswith("singa.opt.")
    return f"opt.{kind.__name__}" if is_built_in else kind.__qualname__


def _classes(base: Any, title: str) -> Iterator[type]:
    """Among those that the program has defined. Nothing is imported."""
    for kind in base.__subclasses__():
        if _title(kind) == title:
            yield kind
        yield from _classes(kind, title)


def _schedulers(entry: Entry) -> dict[str, DecayScheduler]:
    return {name: entry.settings[name].scheduler for name in sorted(entry.settings)}


def _options(entry: Entry) -> dict[str, Hashable]:
    return dict(sorted(entry.options.items()))


def _options_in(row: Mapping[str, Any]) -> Tree:
    nesterov = row.get("nesterov")  # the one option of earlier checkpoints
    return row.get("options", ["dict", [] if nesterov is None else [["nesterov", nesterov]]])
