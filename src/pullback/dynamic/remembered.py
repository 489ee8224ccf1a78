"""The state that the running code keeps between calls: whatever it, or a helper that it names, can store in."""

from __future__ import annotations

import contextlib
import functools
import sys
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pullback.dynamic.doubts import calls_here
from pullback.dynamic.level import Level
from pullback.dynamic.reach import data_in, varies
from pullback.markers import unwrapped
from pullback.syntax import build, scopes, source
from pullback.syntax.codemap import CodeMap
from pullback.syntax.places import is_users
from pullback.syntax.stores import Dotted, Stores, stores_of
from pullback.tree import instance_dict, is_float

# A cache is tested within this many calls of the function that fills it.
_NEAREST = 6
_MOST_CALLEES = 64


class Place(NamedTuple):
    """`name` is a variable of `namespace`, or without one, of the running function."""

    namespace: dict[str, Any] | None
    name: Dotted
    skippable: bool


class _Function:
    def __init__(self, free_names: tuple[str, ...], definition: source.Definition) -> None:
        self.stores = stores_of(definition.node, free_names)
        # Its places depend on the classes of the objects whose methods it calls.
        variables = scopes.bound_names(definition.node.body).union(build.names_in(definition.node.args), free_names)
        self.receivers = list({name[:-1] or name for name in self.stores.callees if name[0] in variables})
        self.places: dict[tuple[int, ...], list[Place]] = {}


_declared: CodeMap[tuple[tuple[str, ...], source.Definition]] = CodeMap()
_functions: CodeMap[_Function] = CodeMap()


def declare(code: CodeType, original: CodeType, definition: source.Definition) -> None:
    """Note that `code` is the dynamic form of `original`."""
    if is_users(original.co_filename):
        _declared[code] = original.co_freevars, definition


def _function(code: CodeType) -> _Function | None:
    found = _functions.get(code)
    if found is None and (declared := _declared.get(code)):
        found = _functions[code] = _Function(*declared)
    return found


def running() -> list[FrameType]:
    """The nearest frames of dynamic code, from the innermost."""
    found: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(found) < _NEAREST:
        if _declared.get(frame.f_code):
            found.append(frame)
        elif frame.f_globals.get("__name__") == "pullback.dynamic.trace":
            break
        frame = frame.f_back
    return found


def is_checking(frame: FrameType) -> bool:
    """Whether the test that a frame is running only decides whether to raise."""
    function = _function(frame.f_code)
    return function is not None and frame.f_lineno in function.stores.checks


def variables(frame: FrameType) -> dict[str, Any]:
    scope = frame.f_locals
    found = dict(scope)
    if type(scope) is dict and frame.f_trace is None:
        # Before Python 3.13 this is a snapshot, which would keep dead arrays alive.
        scope.clear()
    return found


def remembered(frames: list[FrameType], always: bool = False) -> list[tuple[Any, bool]]:
    """The contents of each place, and whether its store can be skipped. Nothing if none can, unless `always`."""
    found: list[tuple[Any, bool]] = []
    for frame in frames:
        function = _function(frame.f_code)
        assert function
        scope, namespace = variables(frame), frame.f_globals
        classes = tuple([id(type(_lookup(scope, namespace, name))) for name in function.receivers])
        if classes not in function.places:
            function.places[classes] = _places(function.stores, scope, namespace)
        for home, name, skippable in function.places[classes]:
            value = _lookup({} if home else scope, home or namespace, name)
            if value is not None and not isinstance(value, ModuleType):
                found.append((value, skippable))
    return found if always or any(skippable for _, skippable in found) else []


def suspect(level: Level, state: list[tuple[Any, bool]], reason: str, remedy: str) -> None:
    """What a skipped store would have replaced is stale."""
    doubt = reason, remedy, calls_here()
    for value in data_in(value for value, skippable in state if skippable):
        if is_float(value) and not varies(level, value):
            whole = level.root(value) if isinstance(value, np.ndarray) else value
            level.doubts.stale.setdefault(id(whole), (whole, doubt))


def _stored(owner: Any, name: str) -> Any:
    """An attribute, found without running any of the user's code."""
    own = instance_dict(owner)
    if name == "__dict__":
        return own
    if name.startswith("__") and not name.endswith("__"):
        name = next((each for each in own if each.endswith(name)), name)
    if name in own:
        return own[name]
    is_class = isinstance(owner, type)
    for base in (owner if is_class else type(owner)).__mro__:
        if name in (members := base.__dict__):
            is_slot = type(members[name]) is MemberDescriptorType and not is_class
            return getattr(owner, name, None) if is_slot else members[name]
    return None


def _lookup(scope: dict[str, Any], namespace: dict[str, Any], name: Dotted) -> Any:
    value = scope[name[0]] if name[0] in scope else namespace.get(name[0])
    return functools.reduce(_stored, name[1:], value)


def _places(stores: Stores, scope: dict[str, Any], namespace: dict[str, Any]) -> list[Place]:
    """Those of a running function, and of all that it names to call."""
    found = [Place(None, name, skippable) for name, skippable in stores.places.items()]
    pending = [Place(None, name, skippable) for name, skippable in stores.callees.items()]
    seen: set[tuple[FunctionType, bool, int | None]] = set()
    for home, name, skipped in pending:
        find = functools.partial(_lookup, {} if home else scope, home or namespace)
        function, receiver = unwrapped(find(name)), name[:-1]
        if isinstance(function, property | functools.cached_property):
            function = function.fget if isinstance(function, property) else function.func
        elif not isinstance(function, FunctionType):
            function, receiver = unwrapped(_stored(type(function), "__call__")), name
        elif receiver and name[-1] in instance_dict(find(receiver)):
            receiver = ()
        if not isinstance(function, FunctionType) or source.is_stateless_library(function):
            continue
        visit = function, skipped, id(find(receiver)) if receiver else None
        if visit in seen or len(seen) >= _MOST_CALLEES or (inner := _stores_of(function)) is None:
            continue
        seen.add(visit)
        code = function.__code__
        for names, placed in ((inner.places, found), (inner.callees, pending)):
            for (first, *rest), skippable in names.items():
                if receiver and first == inner.receiver:
                    placed.append(Place(home, (*receiver, *rest), skipped or skippable))
                elif first not in (*code.co_varnames, *code.co_cellvars):
                    there = None if first in code.co_freevars else function.__globals__
                    placed.append(Place(there, (first, *rest), skipped or skippable))
    return found


def _stores_of(function: FunctionType) -> Stores | None:
    code = function.__code__
    if _functions.get(code) is None:
        with contextlib.suppress(source.NoSource):
            _functions[code] = _Function(code.co_freevars, source.definition(code, function.__globals__))
    return found.stores if (found := _functions.get(code)) else None
