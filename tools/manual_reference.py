"""A Griffe extension for what reading the source gets wrong about the public names.

Functions and classes that come from a table, an assignment or a decorator are described from the
imported objects. A class also shows what it inherits from bases that have no entry of their own.
"""

import inspect
import re
from importlib import import_module
from itertools import takewhile

import griffe

_MODULE_PATH = re.compile(r"\b(?:singa|collections|typing|numpy|onnx)\.(?:\w+\.)*")


def _annotation(annotation):
    if annotation is inspect.Parameter.empty:
        return None
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _MODULE_PATH.sub("", text)


def _docstring(name, thing):
    """An alias points to the original, and another library's text is cut to its first line."""
    if name != thing.__name__ and thing.__module__.startswith("singa"):
        return griffe.Docstring(f"Another name for `{thing.__name__}`.")
    text = inspect.cleandoc(thing.__doc__ or "")
    return griffe.Docstring(text if thing.__module__.startswith("singa") else text.split("\n")[0])


def _function(name, thing, docstring=None):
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
        docstring=docstring,
    )


def _class(name, thing, docstring):
    described = griffe.Class(name, docstring=docstring)
    described.set_member("__init__", _function("__init__", thing.__init__))
    return described


def _described(name, thing):
    return (_class if inspect.isclass(thing) else _function)(name, thing, _docstring(name, thing))


def _public_modules(package):
    for name, member in package.members.items():
        if not member.is_alias and member.is_module and not name.startswith("_"):
            yield member
            yield from _public_modules(member)


def _in_source(module, name):
    """What `name` stands for, or None if it is made at run time or is another library's."""
    try:
        found = module[name]
        return found.final_target if found.is_alias else found
    except (KeyError, griffe.AliasResolutionError):
        return None


def _complete_module(module):
    imported = import_module(module.path)
    for name in imported.__all__:
        thing, found = vars(imported).get(name), _in_source(module, name)
        if inspect.isroutine(thing) or inspect.isclass(thing):
            if found is None or found.is_attribute or "__signature__" in vars(thing):
                module.set_member(name, _described(name, thing))
        elif found is None:
            module.set_member(name, griffe.Attribute(name))
    module.exports = list(imported.__all__)


def _complete_class(described, public_paths):
    for base in takewhile(lambda base: base.path not in public_paths, described.mro()):
        for name, member in base.members.items():
            if name not in described.members:
                described.set_member(name, griffe.Alias(name, member))


def _hide_plain_attributes(described):
    for name, member in list(described.members.items()):
        if member.is_attribute and not member.docstring and not member.annotation:
            described.del_member(name)


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg, **_):
        modules = list(_public_modules(pkg))
        for module in modules:
            _complete_module(module)
        for name in "train", "load_run":
            pkg.set_member(name, _described(name, getattr(import_module("singa"), name)))

        targets = [_in_source(module, name) for module in modules for name in module.exports]
        classes = {target.path: target for target in targets if target.is_class}
        for described in classes.values():
            _complete_class(described, classes)
            _hide_plain_attributes(described)
