"""What the standard library does with records, in terms that static code inlines."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any


def compared(function: Callable[[Any, Any], Any], fields: tuple[str, ...], a: Any, b: Any) -> Any:
    """Two dataclasses."""
    if type(a) is not type(b):
        return NotImplemented
    return function(attributes(fields, a), attributes(fields, b))


def attributes(names: tuple[str, ...], owner: Any) -> tuple[Any, ...]:
    return tuple([getattr(owner, name) for name in names])


def attribute_or_all(paths: tuple[tuple[str, ...], ...], owner: Any) -> Any:
    """An `operator.attrgetter`."""
    found = []
    for path in paths:
        found.append(owner)
        for name in path:
            found[-1] = getattr(found[-1], name)
    return found[0] if len(paths) == 1 else tuple(found)


def item_or_all(keys: tuple[Any, ...], owner: Any) -> Any:
    """An `operator.itemgetter`."""
    return owner[keys[0]] if len(keys) == 1 else tuple([owner[key] for key in keys])


def _as_dict(record: Any) -> dict[str, Any]:
    return {name: record[at] for name, at in zip(type(record)._fields, range(len(record)), strict=True)}


def _replaced(record: Any, /, **changes: Any) -> Any:
    return type(record)(**{**_as_dict(record), **changes})


_Sample = collections.namedtuple("_Sample", ())
# All namedtuples share the code of these methods.
OF_NAMEDTUPLES: dict[Any, Callable[..., Any]] = {
    _Sample._replace.__code__: _replaced,
    _Sample._asdict.__code__: _as_dict,
}
