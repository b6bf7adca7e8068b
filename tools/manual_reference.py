"""A Griffe extension for the public names that reading the source gets wrong.

Those are functions and classes that come from a table, an assignment or a decorator. They are
described from the imported objects instead.
"""

import inspect
import re
from importlib import import_module

import griffe

_MODULE_PATH = re.compile(r"\b(?:singa|collections|typing|numpy)\.(?:\w+\.)*")


def _annotation(annotation):
    if annotation is inspect.Parameter.empty:
        return None
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _MODULE_PATH.sub("", text)


def _docstring(thing):
    return griffe.Docstring(thing.__doc__) if thing.__doc__ else None


def _function(name, thing):
    signature = inspect.signature(thing)
    parameters = [
        griffe.Parameter(
            p.name,
            annotation=_annotation(p.annotation),
            kind=griffe.ParameterKind[p.kind.name.lower()],
            default=None if p.default is p.empty else repr(p.default),
        )
        for p in signature.parameters.values()
    ]
    return griffe.Function(
        name,
        parameters=griffe.Parameters(*parameters),
        returns=_annotation(signature.return_annotation),
        docstring=_docstring(thing),
    )


def _class(name, thing):
    described = griffe.Class(name, docstring=_docstring(thing))
    constructor = _function("__init__", thing.__init__)
    constructor.docstring = None
    described.set_member("__init__", constructor)
    return described


def _is_as_written(found, thing):
    if found is None or found.is_attribute or (found.is_alias and found.final_target.is_attribute):
        return False
    return not (inspect.isfunction(thing) and hasattr(thing, "__signature__"))


class RunTimeNames(griffe.Extension):
    def on_package(self, *, pkg, **_):
        pkg.set_member("load_run", _function("load_run", import_module("singa").load_run))
        for module in pkg.modules.values():
            if not module.is_alias and not module.name.startswith("_"):
                self._complete(module)

    def _complete(self, module):
        imported = import_module(module.path)
        for name in imported.__all__:
            thing, found = vars(imported).get(name), module.members.get(name)
            if found is not None and found.is_alias and not found.target_path.startswith("singa."):
                found = None  # another library's
            if inspect.isroutine(thing) or inspect.isclass(thing):
                if not _is_as_written(found, thing):
                    describe = _class if inspect.isclass(thing) else _function
                    module.set_member(name, describe(name, thing))
            elif found is None:
                module.set_member(name, griffe.Attribute(name))
        module.exports = list(imported.__all__)
