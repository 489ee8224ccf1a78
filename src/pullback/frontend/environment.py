"""What each variable, container and object holds at the current point of lowering."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import CellType, MemberDescriptorType
from typing import TYPE_CHECKING, Any

from pullback.errors import NotStatic
from pullback.frontend.guards import Guards, stored_attributes
from pullback.frontend.merging import Key
from pullback.frontend.values import (
    CONTENTS,
    MAPPINGS,
    UNBOUND,
    External,
    GuardedPath,
    Items,
    ListChanged,
    Maybe,
    NeedsHeap,
    Record,
    Row,
    Top,
    Value,
    is_sequence,
)
from pullback.support.packing import FEW

if TYPE_CHECKING:
    from pullback.frontend.builder import Builder


class Environment:
    """A stack of layers: a branch or a loop body writes to its own, which shows what it changed."""

    def __init__(self, guards: Guards, code: Builder) -> None:
        self.guards, self.code = guards, code
        self.layers: list[dict[Key, Value]] = [{}]
        # If it is set, it is told of each write, and of the value that was there before.
        self.on_write: Callable[[Key, Value | None], None] | None = None

    @contextlib.contextmanager
    def layer(self, contents: dict[Key, Value]) -> Iterator[dict[Key, Value]]:
        self.layers.append(contents)
        try:
            yield contents
        finally:
            self.layers.pop()

    def get(self, key: Key) -> Value:
        for layer in reversed(self.layers):
            if key in layer:
                return layer[key]
        return self._initial(key)

    def put(self, key: Key, value: Value) -> None:
        before = self._last_read(key) if self.on_write else None
        self.layers[-1][key] = value
        if self.on_write:
            self.on_write(key, before)

    def _last_read(self, key: Key) -> Value | None:
        """What a field is known to hold, without a further guard."""
        children = key[0].source.children.values() if isinstance(key[0], External) else ()
        opened = next((child.opened for child in children if child.step and child.step[1] == key[1]), None)
        return next((layer[key] for layer in reversed(self.layers) if key in layer), opened)

    def opened(self, value: Value, hint: str = "") -> Value:
        """The caller's variables are looked at, and so guarded, only once they are used."""
        return self.guards.specialise_type(value, hint) if isinstance(value, GuardedPath) else value

    def _initial(self, key: Key) -> Value:
        """The value of a variable or field that this code has not assigned."""
        owner, name = key
        if not isinstance(owner, External):
            return UNBOUND
        source = owner.source
        if owner.cls is CellType:
            return self.guards.specialise_type(self.guards.attribute(source, name))
        if owner.cls in MAPPINGS:
            return (
                self.guards.specialise_type(self.guards.item(source, name))
                if self.guards.contains(source, name)
                else UNBOUND
            )
        if name in (stored_attributes(source.value) or ()):
            if _may_compute(owner.cls, name):
                self.guards.require("{} in {}({})", name, stored_attributes, source)
            return self.guards.specialise_type(self.guards.attribute(source, name))
        if hasattr(source.value, "__dict__"):
            self.guards.require("{} not in {}.__dict__", name, source)
        return UNBOUND

    def record(self, cls: type, contents: dict[Any, Value], site: Any = None) -> Record:
        made = Record(cls, site)
        self.put((made, CONTENTS), contents)
        return made

    def opened_contents(self, value: Value) -> dict[Any, Value] | None:
        if isinstance(value, Items):
            return dict(enumerate(value.items))
        if isinstance(value, Record):
            found = self.get((value, CONTENTS))
            return found if isinstance(found, dict) else None
        if not isinstance(value, External) or callable(value.source.value):
            return None
        if isinstance(value.source.value, list | tuple | dict) and self.guards.is_long(value.source):
            self.guards.require(f"len({{}}) > {FEW}", value.source)
            raise NeedsHeap("a long container of the caller's cannot be packed", value, alone=True)
        if issubclass(value.cls, list | tuple):
            return {
                at: self.guards.specialise_type(self.guards.item(value.source, at))
                for at in self.guards.keys(value.source)
            }
        keys = self.external_keys(value)
        if any(key[0] is value and key[1] not in keys for layer in self.layers for key in layer):
            return None
        return {key: self.get((value, key)) for key in keys}

    def external_keys(self, value: External) -> list[Any]:
        if value.cls in MAPPINGS:
            return self.guards.keys(value.source)
        keys = list(stored_attributes(value.source.value) or ())
        self.guards.require("list({}({})) == {}", stored_attributes, value.source, keys)
        return keys

    def contents(self, value: Value) -> dict[Any, Value]:
        if isinstance(value, Row) and not value.pool.has_late_fields:
            return {name: self.field(value, name) for name in value.pool.names}
        found = self.opened_contents(value)
        if found is None:
            raise NeedsHeap("a container's entries depend on the path taken", value)
        return found

    def field(self, owner: Value, key: Any) -> Value:
        """An entry of a dict or an attribute of an object, or UNBOUND."""
        if isinstance(owner, Row):
            return owner.pool.field(self.code, owner.index, key)
        found = self.get((owner, key)) if isinstance(owner, External) else self.contents(owner).get(key, UNBOUND)
        if isinstance(found, Top):
            raise found.error()
        if isinstance(found, Maybe) and found.absent is UNBOUND:
            raise NotStatic("an entry or attribute is set on some paths only")
        return found

    def replace_contents(self, owner: Value, contents: dict[Any, Value]) -> None:
        if isinstance(owner, External) and owner.cls is list:
            raise ListChanged(owner.source)
        if not isinstance(owner, Record) or owner.may_alias:
            reason = "a container that may be one of several, or one of the caller's, is changed"
            raise NeedsHeap(reason, owner) if isinstance(owner, Record | Row) else NotStatic(reason)
        self.put((owner, CONTENTS), contents)

    def set_field(self, owner: Value, key: Any, value: Value) -> None:
        if isinstance(owner, Row):
            owner.pool.set_field(self.code, owner.index, key, value)
        elif isinstance(owner, External) and not owner.may_alias and not is_sequence(owner):
            owner.written = True
            self.put((owner, key), value)
        else:
            self.replace_contents(owner, {**self.contents(owner), key: value})


def _may_compute(cls: type, name: str) -> bool:
    """Whether reading an attribute that an instance lacks would run the user's code, which a guard must never do."""
    members = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
    computed = any(hasattr(type(each), "__get__") and not isinstance(each, MemberDescriptorType) for each in members)
    return computed or hasattr(cls, "__getattr__")
