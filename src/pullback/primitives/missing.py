"""Loads a module of rules against a version of its library that lacks some of the names in it."""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

# What the installed libraries lack, by full name.
names: set[str] = set()


def import_rules(topic: str, forget: Callable[[Callable[[object], bool]], None]) -> None:
    """A missing name costs its own entry: the import is repeated with a placeholder, which lasts only that long.

    Where that cannot be done, the module's functions go without rules, and calls of others still work.
    """
    placed: list[tuple[Any, str, Any]] = []
    try:
        while True:
            try:
                importlib.import_module(f".{topic}", __package__)
                return
            except (AttributeError, ImportError) as error:
                if getattr(getattr(error, "obj", None), "__name__", "").startswith("pullback"):
                    raise
                forget(_is_orphan)
                if not _place(error, placed):
                    message = f"pullback's rules in {topic} do not fit the installed library, and are not used: {error}"
                    warnings.warn(message, RuntimeWarning, stacklevel=1)
                    return
    finally:
        for owner, name, _ in placed:
            delattr(owner, name)
        if placed:
            forget(lambda function: any(function is placeholder for _, _, placeholder in placed))


def _is_orphan(function: object) -> bool:
    """Whether it comes from a module of ours whose import failed, and so may lack what it calls."""
    module = function.__globals__.get("__name__", "") if type(function) is FunctionType else ""
    return module.startswith("pullback.") and module not in sys.modules


def _place(error: Exception, placed: list[tuple[Any, str, Any]]) -> bool:
    if not isinstance(error, AttributeError) or error.name is None:
        return False
    owner, name = error.obj, error.name
    if not isinstance(owner, ModuleType | type | FunctionType) or any(owner is o and name == n for o, n, _ in placed):
        return False

    def placeholder(*_: Any, **__: Any) -> Any:
        raise error

    placeholder.__name__ = placeholder.__qualname__ = name
    try:
        setattr(owner, name, placeholder)
    except TypeError:
        return False
    placed.append((owner, name, placeholder))
    names.add(f"{owner.__name__}.{name}")
    return True
