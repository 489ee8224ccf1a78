"""The variables of the caller's modules and closures. One that the code assigns is held like an object's field."""

from __future__ import annotations

import builtins
from types import CellType

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.facts import Restart
from pullback.frontend.values import UNBOUND, External, GuardedPath, Value

_IN_CELL = "cell_contents"


def _key(place: GuardedPath, name: str) -> str:
    return _IN_CELL if type(place.value) is CellType else name


def _holder(code: Builder, place: GuardedPath) -> External:
    """One for each namespace or cell, whichever way it is reached."""
    if id(place.value) not in code.holders:
        code.guards.externals.append(code.holders.setdefault(id(place.value), External(place)))
    holder = code.holders[id(place.value)]
    if holder.source is not place:
        code.guards.require("{} is {}", place, holder.source)
    return holder


def assigned_value(code: Builder, place: GuardedPath, name: str) -> Value | None:
    """None unless the code assigns this variable of a namespace or a cell."""
    if (id(place.value), _key(place, name)) not in code.facts.assigned:
        # Another call may find here a namespace or a cell that is assigned by another way.
        if any(key == _key(place, name) for _, key in code.facts.assigned):
            _holder(code, place)
        return None
    if (found := code.env.field(_holder(code, place), _key(place, name))) is UNBOUND:
        raise NotStatic(f"the name `{name}` is not defined")
    return found


def global_value(code: Builder, place: GuardedPath, name: str) -> Value:
    if (found := assigned_value(code, place, name)) is not None:
        return found
    if name not in place.value:
        code.guards.require("{} not in {}", name, place)
        place = code.guards.fixed(vars(builtins))
        if not code.guards.contains(place, name):
            raise NotStatic(f"the name `{name}` is not defined")
    return code.guards.specialise_type(code.guards.item(place, name))


def assign_outer(code: Builder, name: str, value: Value) -> None:
    """A region's own statements could read the variable by a way that is not seen here."""
    place = code.frame.place(name)
    if place is None or code.region or value is UNBOUND:
        raise NotStatic(f"`{name}` belongs to a scope outside the static code")
    if (id(place.value), _key(place, name)) not in code.facts.assigned:
        code.facts.assigned.add((id(place.value), _key(place, name)))
        raise Restart
    code.env.set_field(_holder(code, place), _key(place, name), value)
