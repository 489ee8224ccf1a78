"""Packages whose compiled parts have stand-ins. Each module has a `handler_for`, and is loaded when first needed."""

from __future__ import annotations

from types import BuiltinFunctionType, FunctionType
from typing import Any

from pullback.dynamic.level import Function, Level
from pullback.util.locks import imported

_MODULES = {"pandas.": "pandas", "numba.": "numba", "scipy.spatial.": "scipy", "scipy.stats._kde.": "scipy"}
_PREFIXES = tuple(_MODULES)
_FUNCTIONS = (FunctionType, BuiltinFunctionType, type)


def handler_for(level: Level, function: Any) -> Function | None:
    """What to call in place of `function`, if it is one of theirs."""
    owner = type(function)
    if owner is BuiltinFunctionType and isinstance(function.__self__, type):
        owner = function.__self__
    elif owner in _FUNCTIONS or owner.__name__ == "cython_function_or_method":
        owner = function
    elif owner.__module__ == "builtins":
        owner = getattr(function, "__objclass__", owner)
    if not (module := f"{owner.__module__}.").startswith(_PREFIXES):
        return None
    name = next(name for prefix, name in _MODULES.items() if module.startswith(prefix))
    return imported(f"{__name__}.{name}").handler_for(level, function)  # type: ignore[no-any-return]
