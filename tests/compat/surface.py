"""What programs and scripts can depend on, as lines of text: names, commands and variables.

`python tests/compat/surface.py` adds what is new to `surface.txt`. It never drops or narrows a
line, so it stops while anything recorded is lost or changed.
"""

import ast
import inspect
import pkgutil
import re
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, get_args, get_type_hints
from unittest import mock

import numpy as np
import typer

import singa
from singa._cli import main
from singa._core.files import replacing

RECORD = Path(__file__).with_name("surface.txt")
HOW_TO_RECORD = "python tests/compat/surface.py"

_EXTRAS = {"singa.sonnx": "onnx"}
_VARIABLE = re.compile(r"(SINGA|LIONET|OMPI|PMI|PMIX|SLURM)_[A-Z_]+")
_NOT_VARIABLES = {"SINGA_VERSION"}  # a key in parameter files
_VARYING = {  # with the machine, or with what has run before
    *("singa.singa_wrap.USE_CUDA", "singa.singa_wrap.USE_OPENCL"),
    *("singa.autograd.training", "singa.layer.engine", "singa.net.verbose"),
}
_NOT_PROTOCOLS = re.compile(r"__(init|new|repr|str|hash|del|.*state|reduce.*|replace|annotate.*)__")
_HOOKS = {"__init_subclass__", "__post_init__", "__getattr__", "__setattr__", "__delattr__"}
# Between a device and its engine. These lack an underscore, but take private types.
_ENGINE = re.compile(
    r"singa\.device\.\w+\.(__deepcopy__|address|allocate|apply|arena_for|assign|backend"
    r"|before_write|borrow|constant|duplicate|empty|entry|kind|link|memory|memory_of|new_block|owner"
    r"|read|release_memory|reserve|run_reference|saved|settle|shared|timing_pass|uniform|update"
    r"|upload|version|view|wait|write)"
)


class Surface(NamedTuple):
    """Each name's description. `implied` names follow from others: an alias's or inherited."""

    stated: dict[str, str]
    implied: dict[str, str]

    def get(self, name):
        return self.stated.get(name, self.implied.get(name))


def current():
    surface = Surface({**_commands(), **_variables()}, {})
    _add_library(surface)
    return surface


def recorded():
    lines = RECORD.read_text(encoding="utf-8").splitlines()
    return dict(line.split(": ", 1) for line in lines if line and not line.startswith("#"))


def is_checkable(name):
    """False in a module whose extra is not installed."""
    return all(find_spec(extra) for module, extra in _EXTRAS.items() if name.startswith(module))


def breaks(old, new):
    """A sentence for each change from the record `old` that a user's program could notice."""
    found = []
    for name, before in old.items():
        if (after := new.get(name)) is None:
            found.append(f"{name} is gone")
        elif not _is_compatible(before, after):
            found.append(f"{name} was `{before}` and is `{after}`")
    for name, after in new.stated.items():
        if name not in old and after.endswith("required") and name.rpartition(" ")[0] in old:
            found.append(f"{name} is new and required")
        elif name not in old and not _is_compatible(
            before := _inherited(old, name) or after, after
        ):
            found.append(f"{name} was `{before}`, by inheritance, and is `{after}`")
    return found


def additions(old, new):
    """The lines that `old` lacks, or has in a narrower form."""
    lines = new.stated | {name: text for name, text in new.implied.items() if name in old}
    return {name: text for name, text in lines.items() if old.get(name) != text}


def _inherited(old, name):
    owner, _, member = name.rpartition(".")
    bases = old.get(owner, "").partition(" is ")[2].split()
    return next(filter(None, (old.get(f"singa.{base}.{member}") for base in bases)), None)


def _is_compatible(before, after):
    (kind, _, old), (new_kind, _, new) = before.partition(" "), after.partition(" ")
    if before == after or (kind, new_kind) == ("read-only", "attribute"):
        return True
    if kind != new_kind:
        return (kind, new_kind) == ("method", "static") and _accepts(old, new)
    if kind == "class":
        (old, _, old_bases), (new, _, new_bases) = old.partition(" is "), new.partition(" is ")
        return _accepts(old, new) and set(old_bases.split()) <= set(new_bases.split())
    if kind in ("def", "method", "static"):
        return _accepts(old, new)
    return old == "required" and new.startswith("= ")


def _accepts(old_text, new_text):
    """Whether every call that fits one signature means the same to another."""
    old, new = (ast.parse(f"def f{text}: ...").body[0].args for text in (old_text, new_text))
    if (old.vararg and not new.vararg) or (old.kwarg and not new.kwarg):
        return False
    (old_order, old_defaults), (new_order, new_defaults) = _parameters(old), _parameters(new)
    unnamed = len(old.posonlyargs)
    if len(new.posonlyargs) > unnamed or len(new_order) < len(old_order):
        return False
    if new_order[unnamed : None if old.vararg else len(old_order)] != old_order[unnamed:]:
        return False
    renamed = dict(zip(old_order, new_order, strict=False))
    expected = {renamed.get(name, name): default for name, default in old_defaults.items()}
    return all(
        name in new_defaults and default in (None, new_defaults[name])
        for name, default in expected.items()
    ) and all(default for name, default in new_defaults.items() if name not in expected)


def _parameters(arguments):
    """The names that go by position, and the text of each name's default, or None."""
    order = [a.arg for a in arguments.posonlyargs + arguments.args]
    names = order + [a.arg for a in arguments.kwonlyargs]
    defaults = [None] * (len(order) - len(arguments.defaults))
    defaults += arguments.defaults + arguments.kw_defaults
    return order, {name: d and ast.unparse(d) for name, d in zip(names, defaults, strict=True)}


def _commands():
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as call:
        main([])
    lines = {}
    for name, command in typer.main.get_command(call.call_args.args[0]).commands.items():
        lines[f"singa {name}"] = "command"
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        for p in command.params:
            if p in arguments:
                spellings, kind = [f"<{arguments.index(p) + 1}>"], "value"
            else:
                spellings, kind = p.opts + p.secondary_opts, "switch" if p.is_flag else "value"
            kind += "s" if p.multiple or p.nargs != 1 else ""
            text = f"{kind} required" if p.required else f"{kind} = {_spelled(p.default)}"
            lines |= {f"singa {name} {spelling}": text for spelling in spellings}
    return lines


def _variables():
    sources = (path.read_text(encoding="utf-8") for path in Path(*singa.__path__).rglob("*.py"))
    words = {word for source in sources for word in re.findall(r'"([A-Z_]+)"', source)}
    return {f"${word}": "variable" for word in words - _NOT_VARIABLES if _VARIABLE.fullmatch(word)}


def _modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        name = f"{package.__name__}.{found.name}"
        if not found.name.startswith("_") and is_checkable(name):
            yield from _modules(import_module(name))


def _add_library(surface):
    things = {}
    for module in _modules(singa):
        things[module.__name__] = module
        # A module that spells out `__dir__` offers those names too.
        for name in {*module.__all__, *vars(module).get("__dir__", list)()}:
            path = f"{module.__name__}.{name}"
            things[path] = None if path in _VARYING else getattr(module, name)
    homes = {}  # each class's own name goes before its aliases
    for path in sorted(things, key=lambda path: (_is_alias(path, things[path]), path)):
        if inspect.isclass(things[path]):
            homes.setdefault(things[path], path)
    for path, thing in things.items():
        surface.stated[path] = "attribute" if path in _VARYING else _described(thing, homes)
        if inspect.isclass(thing):
            _add_members(surface, path, thing, homes)
    run = get_type_hints(singa.load_run)["return"]
    (prediction,) = get_args(get_type_hints(run.predict)["return"])
    _add_members(surface, "singa.load_run()", run, homes)
    _add_members(surface, "singa.load_run().predict()[0]", prediction, homes)


def _is_alias(path, thing):
    module, _, name = path.rpartition(".")
    is_at_home = getattr(thing, "__module__", "").startswith(module)
    return (getattr(thing, "__name__", "") != name) + (not is_at_home)


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("singa")


def _is_written_by_us(function):
    return Path(inspect.unwrap(function).__code__.co_filename).is_relative_to(*singa.__path__)


def _described(thing, homes):
    if inspect.ismodule(thing):
        return "module"
    if inspect.isclass(thing) and hasattr(thing, "DESCRIPTOR"):
        return "message"
    if inspect.isclass(thing) and _is_ours(thing):
        bases = [homes.get(base) or _foreign_name(base) for base in thing.__mro__[1:]]
        bases = " ".join(base.removeprefix("singa.") for base in bases if base)
        return f"class {_constructor(thing)}" + (f" is {bases}" if bases else "")
    if callable(thing):
        return f"def {_signature(thing)}" if _is_ours(thing) else "callable"
    text = _spelled(thing)
    return "attribute" if text == "..." or len(text) > 40 else f"constant = {text}"


def _foreign_name(base):
    return base.__name__ if base.__module__ == "builtins" and base is not object else None


def _constructor(cls):
    if inspect.isfunction(cls.__init__) and _is_ours(cls.__init__):
        return _signature(cls.__init__, bound=True)
    return _signature(cls.__new__, bound=True) if hasattr(cls, "_fields") else "()"


def _add_members(surface, path, cls, homes):
    if hasattr(cls, "DESCRIPTOR"):
        for field in cls.DESCRIPTOR.fields:
            surface.stated[f"{path}.{field.name}"] = f"field {field.number}"
        return
    members = _members(cls)
    inherited = [_members(base) for base in cls.__mro__[1:] if base in homes]
    for name, text in members.items():
        if _ENGINE.fullmatch(f"{path}.{name}"):
            continue
        is_implied = homes.get(cls, path) != path or any(text == m.get(name) for m in inherited)
        (surface.implied if is_implied else surface.stated)[f"{path}.{name}"] = text


def _members(cls):
    """What our own classes give `cls`; Python's differ between its versions."""
    members = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        for name, member in (
            dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
        ).items():
            is_protocol = re.fullmatch(r"__\w+__", name) and inspect.isfunction(member)
            is_protocol = is_protocol and name not in _HOOKS and _is_written_by_us(member)
            if name.startswith("_") and not (is_protocol and not _NOT_PROTOCOLS.fullmatch(name)):
                continue
            if isinstance(member, staticmethod | classmethod):
                members[name] = f"static {_signature(getattr(cls, name))}"
            elif inspect.isfunction(member):
                members[name] = f"method {_signature(member, bound=True, unnamed=is_protocol)}"
            else:
                is_fixed = isinstance(member, property) and member.fset is None
                members[name] = "read-only" if is_fixed else "attribute"
    return members


def _signature(function, bound=False, unnamed=False):
    parameters = list(inspect.signature(function).parameters.values())
    if bound and parameters[0].kind is not parameters[0].VAR_POSITIONAL:
        del parameters[0]
    unnamed = unnamed and function.__name__ != "__call__"  # Python passes operands by position
    for i, p in enumerate(parameters):
        default = p.empty if p.default is p.empty else _Verbatim(_spelled(p.default))
        kind = p.POSITIONAL_ONLY if unnamed and p.kind is p.POSITIONAL_OR_KEYWORD else p.kind
        parameters[i] = p.replace(annotation=p.empty, default=default, kind=kind)
    return str(inspect.Signature(parameters))


class _Verbatim(str):
    __repr__ = str.__str__


def _spelled(value):
    """A value as Python source that is the same in every process; `...` if there is none."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    if type(value) in (tuple, list):
        return repr(type(value)(_Verbatim(_spelled(item)) for item in value))
    if isinstance(value, int | float):
        return repr(value + 0)
    if isinstance(value, Path):
        return repr(value.as_posix())
    return value.name if isinstance(value, np.dtype) else "..."


def record():
    old, new = recorded(), current()
    if broken := breaks({name: text for name, text in old.items() if is_checkable(name)}, new):
        sys.exit("\n".join(["Nothing was recorded. Restore these first:", *broken]))
    added = additions(old, new)
    lines = [line for line in RECORD.read_text(encoding="utf-8").splitlines() if line[:1] == "#"]
    lines += [f"{name}: {text}" for name, text in sorted((old | added).items())]
    with replacing(RECORD) as file:
        file.write("\n".join([*lines, ""]).encode())
    print(f"Recorded {len(added)} new or widened lines.")


if __name__ == "__main__":
    record()
