"""Which parameters an optimizer updates, and which have settings of their own.

Layers make their parameters late, so a group is a rule. It is put to each parameter once, when the
optimizer next meets that, and the outcome stays in the parameter's entry.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from singa.opt._buffers import Buffers, Entry
from singa.opt._selection import Selection
from singa.opt._settings import Setting
from singa.tensor import Tensor

EXCLUDED = "excluded"  # the option of a parameter that `only` leaves out
_MOST_LISTED = 8  # names in an error


@dataclass(eq=False)
class _Group:
    serial: int
    selection: Selection
    settings: dict[str, Setting]
    options: dict[str, Hashable]


class Groups:
    def __init__(self, buffers: Buffers) -> None:
        self.serial = 0  # rises with each change
        self.is_in_use = False  # whether any parameter may be unlike the others
        self.has_met = False  # whether a parameter has come since the last change
        self.limit: Selection | None = None
        self.unchecked: list[Selection] = []  # those that have yet to be seen to match
        self._buffers, self._limit_serial = buffers, 0
        self._is_restored = False  # if so, the run may have changed the limit since a group came
        self._groups: list[_Group] = []

    def limit_to(self, selection: Selection | None) -> None:
        if selection or self.is_in_use:
            self._limit_serial = self._note_change()
        self.unchecked = [x for x in (*self.unchecked, selection) if x and x is not self.limit]
        self.limit = selection

    def add(
        self, selection: Selection, settings: dict[str, Setting], options: dict[str, Hashable]
    ) -> None:
        """Setting by setting, a later group comes before an earlier one."""
        for old in self._groups:  # so that registering again and again leaves nothing behind
            if old.selection.is_same(selection):
                old.settings = {k: x for k, x in old.settings.items() if k not in settings}
                old.options = {k: x for k, x in old.options.items() if k not in options}
        self._groups.append(_Group(self._note_change(), selection, settings, options))
        self._groups = [x for x in self._groups if x.settings or x.options]
        self.unchecked.append(selection)

    def _note_change(self) -> int:
        self.serial += 1
        self.is_in_use, self.has_met = True, False
        self._forget_settings()
        return self.serial

    @cached_property
    def settings(self) -> list[Setting]:
        """All that groups and parameters have, once each."""
        holders: list[_Group | Entry] = [*self._groups, *self._buffers.entries]
        return list({s: None for x in holders for s in x.settings.values()})

    def _forget_settings(self) -> None:
        vars(self).pop("settings", None)

    def entries(self, parameters: Iterable[Tensor]) -> list[Entry]:
        """With the settings and options that the groups give them."""
        entries = list(map(self._buffers.entry, parameters))
        if behind := [x for x in entries if x.serial < self.serial]:
            self._catch_up(behind)
            self.has_met = True
            self._forget_settings()
        return entries

    def preview(self, parameters: Iterable[Tensor]) -> list[Entry]:
        """Copies of what `entries` would give. The optimizer is left as it is."""
        known = {id(x.parameter): x for x in self._buffers.entries}
        entries = [replace(known.get(id(x)) or Entry(x)) for x in parameters]
        self._catch_up(entries)
        return entries

    def restore(
        self, entry: Entry, settings: dict[str, Setting], options: Mapping[str, Hashable]
    ) -> None:
        """Give a parameter these, in place of whatever the groups so far would."""
        entry.settings, entry.options, entry.serial = settings, dict(options), self.serial
        self.is_in_use |= bool(settings or options)
        self._is_restored = True
        self._forget_settings()

    def updated(self, parameters: Iterable[Tensor]) -> list[Tensor]:
        """Those that `only` does not leave out."""
        parameters = list(parameters)
        pairs = zip(parameters, self.entries(parameters), strict=True)
        return [x for x, entry in pairs if EXCLUDED not in entry.options]

    def check_matches(self, who: str) -> None:
        """Raise if a new selection takes none of the parameters that are known by now."""
        selections = filter(None, (*self.unchecked, self.limit))
        held = [x for selection in selections for x in selection.held()]
        known = {id(x): x for x in (*(entry.parameter for entry in self._buffers.entries), *held)}
        own = [x.parameter for x in self.preview(known.values()) if EXCLUDED not in x.options]
        for selection in self.unchecked:
            among = list(known.values()) if selection is self.limit or self._is_restored else own
            if unmatched := selection.unmatched(among):
                raise ValueError(
                    f"{who} was given {unmatched}, which matches none of its parameters: "
                    f"{_listed(among)}. Correct it. For parameters that are frozen or unused so "
                    "far, pass their layer, once it has had an input."
                )
        self.unchecked, self._is_restored = [], False

    def _catch_up(self, entries: Sequence[Entry]) -> None:
        for group in self._groups:
            for entry, is_taken in _put_to(entries, group.selection, group.serial):
                if is_taken:
                    entry.settings = entry.settings | group.settings
                    entry.options = entry.options | group.options
        for entry, is_taken in _put_to(entries, self.limit, self._limit_serial):
            others = {name: x for name, x in entry.options.items() if name != EXCLUDED}
            entry.options = others if is_taken else {EXCLUDED: True, **others}
        for entry in entries:
            entry.serial = self.serial


def _put_to(
    entries: Sequence[Entry], selection: Selection | None, serial: int
) -> Iterable[tuple[Entry, bool]]:
    """The entries that have not met a selection yet, and whether it takes each. None takes all."""
    new = [x for x in entries if x.serial < serial]
    taken = selection.takes([x.parameter for x in new]) if selection and new else [True] * len(new)
    return zip(new, taken, strict=True)


def _listed(parameters: Collection[Tensor]) -> str:
    names = [x.name or "(no name)" for x in parameters]
    return ", ".join(names[:_MOST_LISTED] + ["..."] * (len(names) > _MOST_LISTED)) or "it has none"
