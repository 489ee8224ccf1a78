"""Reading and writing items: array elements get adjoints, and containers only move references."""

from __future__ import annotations

import gc
import operator
from collections import defaultdict, deque
from types import MappingProxyType, MethodType
from typing import Any

import numpy as np

from pullback.dynamic import keys, objects
from pullback.dynamic.adoption import adopt
from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.level import Level
from pullback.dynamic.operands import as_array, converted, is_subclass, python_method, refs_in, require_plain_array
from pullback.dynamic.reach import run_foreign
from pullback.dynamic.subclasses import finalised, plain
from pullback.errors import DifferentiationError, describe
from pullback.support import is_basic_index, keep, scatter_add, take_overwritten
from pullback.support.memory import Array

CONTAINERS: tuple[Any, ...] = (dict, list, tuple, deque, str, bytes, range, MappingProxyType)


def getitem(level: Level, owner: Any, index: Any) -> Any:
    cls = type(owner)
    if cls is np.ndarray:
        return _read(level, owner, index)
    if level.originals:
        level.note_read(owner)
    if cls is list or cls is tuple:
        return owner[index]
    if cls is dict or (cls is defaultdict and index in owner):
        keys.note_read(level, owner, index, value := owner[index])
        return value
    if method := python_method(owner, "__getitem__"):
        return level.callee(method)(owner, index)
    return builtin_getitem(level, owner, index)


def updated(level: Level, owner: Any, index: Any) -> Any:
    """The old value in `owner[index] += ...`. An entry that is added to is a tally, and no cache."""
    if type(owner) in (dict, defaultdict) and index in owner:
        level.note_read(owner)
        return owner[index]
    return getitem(level, owner, index)


def builtin_getitem(level: Level, owner: Any, index: Any) -> Any:
    """`owner[index]` as the built-in base class of `owner` does it."""
    if type(owner) is MappingProxyType:
        return getitem(level, gc.get_referents(owner)[0], index)
    if isinstance(owner, dict) and not dict.__contains__(owner, index):
        if missing := python_method(owner, "__missing__"):
            return level.callee(missing)(owner, index)
        if isinstance(owner, defaultdict) and owner.default_factory is not None:
            setitem(level, owner, index, made := level.callee(owner.default_factory)())
            return made
    if isinstance(owner, dict):
        return keys.watching(dict.__getitem__, level, owner, index)
    for base in CONTAINERS:
        if isinstance(owner, base):
            return base.__getitem__(owner, index)
    if isinstance(owner, np.ndarray):
        return _read(level, owner, index) if type(owner) is np.ndarray else _read_subclass(level, owner, index)
    if isinstance(owner, np.flatiter):
        owner[index]
        return _read(level, *_unflattened(owner, index))
    if isinstance(owner, np.generic) and level.tracks(owner):
        return _read(level, level.callee(np.asarray)(owner), index)
    if isinstance(owner, type) and isinstance(method := getattr(owner, "__class_getitem__", None), MethodType):
        return level.callee(method)(index)
    return run_foreign(level, operator.getitem, (owner, index))


def _unflattened(flat: np.flatiter[Any], index: Any) -> tuple[Array, Any]:
    array = plain(flat.base)
    if array.ndim == 0:
        array = array.reshape(1)
    positions = range(array.size)[index] if isinstance(index, int | np.integer) else np.arange(array.size)[index]
    return array, np.unravel_index(positions, array.shape)


def _read_subclass(level: Level, array: Any, index: Any) -> Any:
    result = np.ndarray.__getitem__(array, index)
    if level.tracks(array) and not level.tracks(result):
        found = _read(level, plain(array), index)
        if not isinstance(result, np.ndarray):
            return found
        adopt(level, plain(result), found if np.shape(found) == result.shape else found.reshape(result.shape))
    return finalised(level, result, array)


def _read(level: Level, array: Array, index: Any) -> Any:
    result = array[index] if level.outer is None else _read(level.outer, array, index)
    is_view = isinstance(result, np.ndarray) and result.base is not None and level.root(result) is level.root(array)
    source = None if is_view else level.ref(array)
    if source is None:
        return result
    output = level.activate(result)
    if level.tangents:
        level.tangents.put(output, level.tangents.item(source, index))
        return result
    index = keep(index)

    def step(cotangents: Cotangents) -> None:
        cotangent = cotangents.take(output)
        if cotangent is not None:
            buffer, at = cotangents.scatter_target(source, index)
            cotangents.dispatch(scatter_add)(buffer, at, cotangents.stored_form(source, cotangent))

    level.record(step, operator.getitem)
    return result


def setitem(level: Level, owner: Any, index: Any, value: Any) -> None:
    cls = type(owner)
    if cls is np.ndarray:
        write(level, owner, index, value)
    elif cls is list and type(index) is int:
        owner[index] = value
    elif cls is not dict and (method := python_method(owner, "__setitem__")):
        level.callee(method)(owner, index, value)
    else:
        builtin_setitem(level, owner, index, value)


def builtin_setitem(level: Level, owner: Any, index: Any, value: Any) -> None:
    """`owner[index] = value` as the built-in base class of `owner` does it."""
    if isinstance(owner, np.ndarray):
        # NumPy assigns to the view that a subclass's own `__getitem__` gives, if the index makes one.
        if python_method(owner, "__getitem__") and index is not ... and _makes_view(plain(owner), index):
            owner, index = getitem(level, owner, index), ...
        write(level, plain(owner), index, value)
    elif isinstance(owner, list) and isinstance(index, slice):
        owner[index] = level.callee(list)(value)
    elif isinstance(owner, CONTAINERS):
        owner[index] = value
        if isinstance(owner, dict):
            keys.note_store(level, owner, index)
    elif isinstance(owner, np.flatiter):
        array, positions = _unflattened(owner, index)
        shape = np.shape(positions[0])
        if isinstance(value, np.ndarray) and np.shares_memory(value, array):
            # NumPy stores one element after another, so values that view the array are read while it changes.
            for k, position in enumerate(zip(*map(np.ravel, positions), strict=True)):
                write(level, array, position, _read(level, *_unflattened(value.flat, k % value.size)))
            return
        repeated = level.callee(np.resize)(value, shape) if np.shape(value) not in ((), shape) else value
        write(level, array, positions, repeated)
    else:
        run_foreign(level, operator.setitem, (owner, index, value))


def _makes_view(array: Array, index: Any) -> bool:
    return is_basic_index(index) and isinstance(array[index], np.ndarray)


def delitem(level: Level, owner: Any, index: Any) -> None:
    if method := python_method(owner, "__delitem__"):
        level.callee(method)(owner, index)
    else:
        del owner[index]


def write(level: Level, array: Array, index: Any, value: Any) -> None:
    """`array[index] = value`. A constant buffer turns active here; what was read from it before stays constant."""
    if array.dtype.kind == "O":
        array[index] = objects.stored(level, array, index, value)
        return
    if type(value) is np.ndarray and value.dtype.kind == "O" and array.dtype.kind in "fc":
        value = value.tolist()
    value = converted(level, value, is_subclass(type(value)) and not isinstance(array[index], np.ndarray))
    source = as_array(refs_in(level, value), value)
    if level.sharing:
        level.note_write(array)
    if level.doubts.stale:
        level.doubts.stale.pop(id(level.root(array)), None)
    target = level.ref(array)
    if array.dtype.kind in "biu" or (source is None and target is None):
        _assign(level, array, index, value)
        return
    if array.dtype.kind not in "fc":
        raise DifferentiationError(
            f"an active value is stored in a {describe(type(array))} of dtype {array.dtype}",
            "keep active values in float arrays, lists or dicts",
        )
    require_plain_array(value)
    kept_index, tangent = keep(index), level.tangents and level.tangents.of(source, value)
    _assign(level, array, index, value)
    destination = level.fill(array) if target is None else target
    if level.tangents:
        level.tangents.write(destination, kept_index, tangent)
        return

    def step(cotangents: Cotangents) -> None:
        if cotangents.reached(destination):
            taken = cotangents.dispatch(take_overwritten)(*cotangents.scatter_target(destination, kept_index))
            cotangents.add(source, cotangents.dispatch(np.conjugate)(taken) if taken.dtype.kind == "c" else taken)

    level.record(step, operator.setitem)


def _assign(level: Level, array: Array, index: Any, value: Any) -> None:
    if level.outer is None:
        array[index] = value
    else:
        write(level.outer, array, index, value)
