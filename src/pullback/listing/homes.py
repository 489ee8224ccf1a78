"""Where a function, a class or a constant can be imported from."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Collection, Iterator
from types import FunctionType, ModuleType
from typing import Any

import gast
import numpy as np

from pullback.listing.inputs import is_importable
from pullback.syntax import scopes
from pullback.syntax.build import Node
from pullback.syntax.conversion import to_gast

_ALLOWED = sys.stdlib_module_names | {"numpy", "scipy"}


def _package(module: str) -> str:
    return module.partition(".")[0]


def is_own(value: object) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(name, str) and _package(name) == "pullback"


def _homes(value: object, packages: Collection[str], name: str = "") -> Iterator[tuple[str, str]]:
    """The modules of these packages that hold `value`, with its name there. Public ones come first."""
    names = [each for each in list(sys.modules) if _package(each) in packages and is_importable(sys.modules[each])]
    own = getattr(value, "__module__", None)
    for each in sorted(names, key=lambda x: (x.startswith("_") or "._" in x, not str(own).startswith(x), len(x), x)):
        held = vars(sys.modules[each])
        yield from ((each, key) for key in ([name] if name else list(held)) if held.get(key, held) is value)


@functools.cache
def statements_of(module: str) -> dict[str, Node]:
    """The classes and variables that one of the library's modules defines."""
    body = to_gast(ast.parse(inspect.getsource(sys.modules[module])).body)
    kinds = (gast.Assign, gast.AnnAssign, gast.ClassDef)
    return {name: each for each in body if isinstance(each, kinds) for name in scopes.bound_names([each])}


def home_of(value: Any, is_exported: bool, name: str = "") -> tuple[str, str] | None:
    """A module, and the name there. `name` is the one that some code has for it."""
    own, public = getattr(value, "__name__", ""), sys.modules["pullback"]
    module = getattr(value, "__module__", None) or ("scipy" if isinstance(value, np.ufunc) else "")
    module = module.lstrip("_") if module.lstrip("_") in _ALLOWED else module
    if isinstance(value, np.ndarray | int | float | tuple) and not name:
        return None
    if is_own(value) or not module:
        if not is_exported and own in vars(public)["__all__"] and getattr(public, own) is value:
            return "pullback", own
        found = None if is_exported else defining_module(value, own or name)
        return (found, own or name) if found else None
    if _package(module) in _ALLOWED or not is_exported:
        packages = {_package(module), *(("numpy", "scipy") if isinstance(value, np.ufunc) else ())}
        return next(_homes(value, packages, own), None) or next(_homes(value, packages), None)
    return None


def defining_module(value: Any, name: str) -> str | None:
    """That of the library's."""
    if isinstance(value, FunctionType) or hasattr(value, "__wrapped__"):
        return value.__module__ if getattr(sys.modules.get(value.__module__), name, None) is value else None
    homes = _homes(value, ["pullback"], name) if name else ()
    return next((module for module, _ in homes if name in statements_of(module)), None)
