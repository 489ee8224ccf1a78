"""Attributes that an object may fill while C code runs one of its special methods, which no transform then sees."""

from __future__ import annotations

import dis
import functools
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from pullback.syntax.codemap import nested_codes
from pullback.syntax.source import is_library

# Dicts, sets, `range`, `any`, `bisect` and many more call these.
_IMPLICIT = ("__hash__", "__eq__", "__lt__", "__gt__", "__bool__", "__len__", "__index__")
_found: WeakKeyDictionary[type, dict[str, tuple[str, bool]]] = WeakKeyDictionary()


def memo_names(cls: type) -> dict[str, tuple[str, bool]]:
    """For each such attribute: the method, and whether it stores only items in it."""
    try:
        return _found[cls]
    except KeyError:
        return _found.setdefault(cls, _filled_attributes(cls))
    except TypeError:
        return _filled_attributes(cls)


def unseen_filler(owner: Any, name: str, value: Any) -> str | None:
    """The special method that may have stored `value` in this attribute, or items in it."""
    method, only_items = memo_names(type(owner)).get(name, (None, False))
    return None if only_items and not isinstance(value, dict) else method


def _codes(member: Any) -> list[CodeType]:
    function = member.func if isinstance(member, functools.cached_property) else member
    function = function.fget if isinstance(function, property) else function
    code = function.__code__ if isinstance(function, FunctionType) else None
    return list(nested_codes(code)) if code and not is_library(code) else []


def _filled_attributes(cls: type) -> dict[str, tuple[str, bool]]:
    found: dict[str, tuple[str, bool]] = {}
    for method in _IMPLICIT:
        reached = [method]
        for name in reached:
            for member in (vars(base)[name] for base in cls.__mro__ if name in vars(base)):
                if isinstance(member, functools.cached_property):
                    found[name] = method, False
                for code in _codes(member):
                    steps = list(dis.get_instructions(code))
                    found |= {step.argval: (method, False) for step in steps if step.opname == "STORE_ATTR"}
                    if any(step.opname == "STORE_SUBSCR" for step in steps) or "setdefault" in code.co_names:
                        found = dict.fromkeys(code.co_names, (method, True)) | found
                    reached += [each for each in code.co_names if each not in reached]
    return found
