"""Dicts that are keyed by active values, or by constants that identify them. What they hold has its own derivative."""

from __future__ import annotations

import dis
import enum
import functools
import itertools
import math
import re
import weakref
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from pullback.dynamic import probing
from pullback.dynamic.classes import per_class
from pullback.dynamic.doubts import calls_here
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import data_in, global_places, varies
from pullback.dynamic.remembered import remembered, running, suspect
from pullback.markers import stop_gradient
from pullback.syntax.codemap import nested_codes
from pullback.syntax.source import is_stateless_library
from pullback.tree import attributes, instance_dict, is_float, referents

# An integer this large that was made from an active value is no index or count.
_LARGE = 100_000
# So many of the elements of an array or a container stand for it.
_MOST_ELEMENTS = 16
# A whole number that ends a word is part of a name.
_NUMBER = re.compile(r"(?:\d+\.\d*|(?<![\w.])\d+)(?:[eE][-+]?\d+)?")
_READ_ALL = ("vars", "getattr", "astuple", "asdict", "repr", "str", "attrgetter", "dumps")
_CONVERSIONS = ("__iter__", "__getitem__", "__array__", "__float__", "__bytes__")
_INERT = frozenset({bool, type(None), np.bool_, type})
_NAMES = _INERT | {int, str}

_CACHED = (
    "an active value is the key of a cache, and what was stored under it does not carry its derivative",
    "clear the cache at the start of the function, or leave it out",
)
_SHARED = (
    "two values that are equal here, but have different derivatives, share one entry of a dict",
    "key the dict by something constant, such as a name or a position",
)


def sources(level: Level, key: Any, depth: int = 4) -> list[Any]:
    """The active values that a key holds or identifies, with None for one that is no longer known."""
    cls: Any
    cls, digests = type(key), level.doubts.digests
    if cls is int or cls is bytes:
        return [digests[key]] if digests and key in digests and (cls is bytes or abs(key) >= _LARGE) else []
    if cls is str:
        printed = level.printed_numbers and not level.printed_numbers.isdisjoint(map(float, _NUMBER.findall(key)))
        return [None] if printed or key in digests else []
    if cls in _INERT or (isinstance(key, enum.Enum) and not digests and type(key._value_) in _NAMES):
        return []
    if cls is dict or isinstance(key, tuple | list | frozenset):
        items = itertools.islice(
            key.values() if cls is dict else key, (None if cls is tuple else _MOST_ELEMENTS) if depth else 0
        )
        return [source for item in items for source in sources(level, item, depth - 1)]
    if isinstance(key, float | complex | np.number):
        return [key] if varies(level, key) else [digests[key]] if key in digests else []
    if isinstance(key, np.ndarray):
        is_digest = bool(digests) and key.size > 0 and key.dtype.kind in "fi" and digests.keys() >= set(_first(key))
        if digests and key.dtype.kind in "iu" and not is_digest:
            is_digest = any(abs(each) >= _LARGE and each in digests for each in _first(key))
        return [key] if varies(level, key) else [None] * is_digest
    if cls.__hash__ is object.__hash__ and key in digests:
        return [None]
    return [value for value in compared_parts(key) if varies(level, value)]


def compared_parts(key: Any) -> list[Any]:
    """The numbers and arrays that may decide whether a key equals another."""
    key = weakref.ref.__call__(key) if isinstance(key, weakref.ref) else key
    if isinstance(key, tuple | frozenset):
        return [part for item in key for part in compared_parts(item)]
    if isinstance(key, float | complex | np.number | np.ndarray):
        return [key]
    names = _compared_names(type(key))
    if not names or (parts := attributes(key)) is None:
        return []
    return list(data_in(value for name, value in parts.items() if name in names or "__dict__" in names))


@per_class
def _compared_names(cls: type) -> frozenset[str]:
    """The names that a class's `__eq__` and `__hash__` use, by way of its other methods and of helpers too."""
    reached, seen = ["__eq__", "__hash__"], set[int]()
    for name in reached:
        pending = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        for member in pending:
            if id(member) in seen:
                continue
            seen.add(id(member))
            pending += _helpers(member)
            if type(member) is FunctionType:
                names = {each for inner in nested_codes(member.__code__) for each in inner.co_names}
                names |= {"__dict__" for each in names if each in _READ_ALL}
                if name == "__hash__" and _is_used_whole(member.__code__):
                    names.update(_CONVERSIONS)
                reached += names.difference(reached)
    return frozenset(reached[2:])


def _helpers(member: Any) -> list[Any]:
    """What a member of a class wraps, and the functions that it names."""
    if isinstance(member, property | functools.cached_property):
        return [member.fget if isinstance(member, property) else member.func]
    if isinstance(member, staticmethod | classmethod):
        return [member.__func__]
    found = [instance_dict(member).get("__wrapped__")]
    if type(member) is FunctionType and not is_stateless_library(member):
        named = (namespace[name] for namespace, name in global_places(member))
        found += [each for each in named if type(each) is not FunctionType or not is_stateless_library(each)]
        found += [each for cell in member.__closure__ or () for each in referents(cell)]
    return [each for each in found if callable(each) and not isinstance(each, type)]


def _is_used_whole(code: CodeType) -> bool:
    """Whether a method does more with its object than read attributes."""
    owner = code.co_varnames[0] if code.co_argcount else None
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        loaded = step.argval if type(step.argval) is tuple else (step.argval,)
        is_load = step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and owner in loaded
        if is_load and (owner != loaded[-1] or following.opname not in ("LOAD_ATTR", "LOAD_METHOD")):
            return True
    return False


def _first(array: Any) -> list[Any]:
    return array.flat[:_MOST_ELEMENTS].tolist()  # type: ignore[no-any-return]


def is_held(key: Any, state: list[tuple[Any, bool]]) -> bool:
    """Whether some state holds this very key, or a container in it has an equal one."""
    holders: list[Any] = []
    values = [value for value, _ in state]
    if any(each is key for each in (*values, *data_in(values, holders), *holders)):
        return type(key) is not int or abs(key) >= _LARGE
    if isinstance(key, np.ndarray) or (isinstance(key, int | float) and abs(key) in (0, 1)):
        return False
    containers = (each.values() if type(each) is dict else each for each in holders if type(each) in (dict, list, set))
    return any(type(item) is type(key) and _is_plain(item) and item == key for each in containers for item in each)


def _is_plain(key: Any) -> bool:
    return all(map(_is_plain, key)) if type(key) is tuple else isinstance(key, float | int | str | bytes)


def note_store(level: Level, table: Any, key: Any) -> None:
    if found := sources(level, key):
        level.doubts.keys[id(table), key] = found


def note_read(level: Level, table: Any, key: Any, value: Any) -> None:
    """`value` was found under `key`."""
    if type(key) in _NAMES and not (level.doubts.digests or level.doubts.keys or level.printed_numbers):
        return
    found = sources(level, key)
    if not found and not level.doubts.keys:
        return
    stored = level.doubts.keys.get((id(table), key))
    floats = [each for each in data_in([value]) if is_float(each)] if found or stored else []
    if type(value) is int and found and stored is None and _is_filled(table):
        # It may be the position of a stored result.
        suspect(level, remembered(running()), *_CACHED)
    if not floats:
        return
    if stored is None and any(varies(level, each) for each in compared_parts(key)):
        # A display or a constructor stores its keys unseen.
        for each in table:
            if any(varies(level, part) for part in compared_parts(each)):
                note_store(level, table, each)
        stored = level.doubts.keys.get((id(table), key))
    if stored is None and not any(varies(level, each) for each in floats):
        # A table that nothing fills is a step function of a rounded value.
        if any(varies(level, each) for each in compared_parts(key)) or _is_filled(table):
            level.doubts.add(*_CACHED)
    elif stored is not None:
        pairs = zip(found, stored, strict=True) if len(found) == len(stored) else ((0.0, each) for each in stored)
        for new, old in pairs:
            if new is not old and new is not None and old is not None and _are_equal(new, old):
                probing.doubt_unless_tied(level, (*_SHARED, calls_here()), new, old)


def _are_equal(new: Any, old: Any) -> bool:
    """Values that only round alike are grouped on purpose."""
    return bool(np.ndim(new) == np.ndim(old) == 0 and new == old)


def _is_filled(table: Any) -> bool:
    """Whether the running code stores in it."""
    frames = running()
    holders: list[Any] = []
    for _ in data_in((value for value, _ in remembered(frames, always=True)), holders):
        pass
    return any(each is table for each in holders)


def watching(method: Function, level: Level, table: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a dict that looks a key up."""
    is_there = dict.__contains__(table, key) if isinstance(table, dict) else False
    value = method(table, key, *args, **kwargs)
    if is_there:
        note_read(level, table, key, value)
    elif method.__name__ == "setdefault":
        note_store(level, table, key)
    return value


def _after_hash(level: Level, args: Any, result: Any) -> None:
    if found := sources(level, args[0]):
        level.doubts.digests[result] = found[0] if len(found) == 1 and np.ndim(found[0]) == 0 else None


def _after_id(level: Level, args: Any, result: Any) -> None:
    if varies(level, args[0]):
        level.doubts.digests[result] = None


def _after_detaching(level: Level, args: Any, result: Any) -> None:
    _after_rounding(level, args, result, has_digits=True)


def _after_rounding(level: Level, args: Any, result: Any, has_digits: bool = False) -> None:
    if not args or not (varies(level, args[0]) or (has_digits and is_float(args[0]) and sources(level, args[0]))):
        return
    if isinstance(result, np.ndarray):
        if has_digits or (result.size and abs(result.flat[0]) >= _LARGE):
            level.doubts.digests |= dict.fromkeys(_first(result))
    elif isinstance(result, int | float | np.integer | np.floating) and (has_digits or not -_LARGE < result < _LARGE):
        level.doubts.digests[result] = args[0]


def _after_int(level: Level, args: Any, result: Any) -> None:
    if type(args[0]) is not str:
        _after_rounding(level, args, result)
    elif level.doubts.digests:
        note_derived(level, args, result)


def _after_round(level: Level, args: Any, result: Any) -> None:
    _after_rounding(level, args, result, len(args) > 1 and isinstance(args[1], int) and args[1] > 0)


def note_derived(level: Level, args: Any, result: Any) -> None:
    """What unseen code makes of a digest is one too, as its encoding and the checksum of that are."""
    cls = type(result)
    is_key = cls in (str, bytes) or (cls is int and abs(result) >= _LARGE) or hasattr(cls, "hexdigest")
    if is_key and sources(level, tuple(each for each in args if not isinstance(each, dict | list))):
        level.doubts.digests[result] = None


# What to do after a call of each of these, with its arguments and its result.
WATCHERS: dict[Any, Function] = {
    hash: _after_hash,
    id: _after_id,
    stop_gradient: _after_detaching,
    np.ndarray.tobytes: note_derived,
    **dict.fromkeys((round, np.round, np.around, np.ndarray.round), _after_round),
    int: _after_int,
    **dict.fromkeys((math.floor, np.floor, np.rint), _after_rounding),
}
