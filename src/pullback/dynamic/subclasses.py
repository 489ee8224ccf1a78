"""An instance of a subclass of `ndarray` is active by its memory, as any view is. Its attributes are its own affair."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback import tree
from pullback.dynamic.adoption import agree
from pullback.dynamic.level import Level
from pullback.dynamic.operands import is_subclass, python_method
from pullback.dynamic.reach import NEAR, TooFar, data_in, is_large, reaches_active
from pullback.errors import DifferentiationError, describe


def plain(value: Any) -> Any:
    """The same memory as an `ndarray`."""
    return np.ndarray.view(value, np.ndarray) if is_subclass(type(value)) else value


def finalised(level: Level, made: Any, parent: Any) -> Any:
    """NumPy has run `__array_finalize__` unseen. If that may have computed with active values, it runs again, seen."""
    if made is parent or not is_subclass(type(made)) or not (method := python_method(made, "__array_finalize__")):
        return made
    inherited = set(map(id, tree.instance_dict(parent).values()))
    own = [each for each in tree.instance_dict(made).values() if id(each) not in inherited]
    if any(map(tree.is_float, data_in(own))) and _may_reach_active(level, [parent, plain(made), method]):
        old = dict(tree.instance_dict(made))
        # A large object, such as a registry of units, is compared only if another takes its place.
        copies = {name: list(map(np.array, _floats(each))) for name, each in old.items() if not is_large(each)}
        level.callee(method)(made, parent)
        new = tree.instance_dict(made)
        names = [name for name in old | new if name in copies or old.get(name) is not new.get(name)]
        before = [each for name in names for each in (copies[name] if name in copies else _floats(old.get(name)))]
        after = [each for name in names for each in _floats(new.get(name))]
        if len(before) != len(after) or not all(map(agree, after, before)):
            raise DifferentiationError(
                f"NumPy has set the attributes of an active {describe(type(made))} in a way that cannot be repeated",
                "convert it with np.asarray first",
            )
    return made


def _may_reach_active(level: Level, values: list[Any]) -> bool:
    try:
        return reaches_active(level, values, limit=10 * NEAR)
    except TooFar:
        return True


def _floats(value: Any) -> list[Any]:
    return list(filter(tree.is_float, data_in([value])))


def view(level: Level, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`ndarray.view`."""
    made = np.ndarray.view(array, *args, **kwargs)
    return made if type(made) is np.ndarray else finalised(level, made, array)
