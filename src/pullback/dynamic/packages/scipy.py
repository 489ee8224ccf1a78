"""Compiled parts of SciPy's classes. SciPy gives each value, and a formula that must agree gives its derivative."""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from pullback import tree
from pullback.dynamic.adoption import adopt, agree
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import converted
from pullback.dynamic.reach import reaches_active, run_if_inactive
from pullback.errors import DifferentiationError, describe
from pullback.support.scipy import geometry

_COMPILED = ("scipy.spatial.transform._rotation_cy", "scipy.spatial.transform._rigid_transform_cy")
_SEARCHES = ("query_ball_point", "query_ball_tree", "query_pairs")
_DENSITIES = {"gaussian_kde.evaluate": geometry.kernel_density, "gaussian_kde.logpdf": geometry.log_kernel_density}


def handler_for(level: Level, function: Any) -> Function | None:
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None)
    if function is cKDTree.__new__ or any(function is getattr(cKDTree, each) for each in _SEARCHES):
        return function  # type: ignore[no-any-return]
    if function is cKDTree or function is cKDTree.__init__:
        handler: Function = _plant
    elif function is cKDTree.query:
        handler = _query
    elif type(function) is FunctionType and function.__qualname__ in _DENSITIES:
        handler = functools.partial(_twice, _DENSITIES[function.__qualname__])
    elif module in _COMPILED and (twin := getattr(sys.modules.get(module[:-2] + "xp"), name, None)):
        # From SciPy 1.17, each compiled function has a twin in Python, for other libraries' arrays.
        if name == "setitem":
            return level.callee(twin)
        handler = functools.partial(_twice, functools.partial(geometry.ROTATIONS.get(name, geometry.as_it_is), twin))
    else:
        return None
    return lambda *args, **kwargs: run_if_inactive(
        level, function, args, kwargs, functools.partial(handler, level, function)
    )


def _twice(formula: Function, level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    # The function may work in its operand, so the formula comes first.
    with np.errstate(all="ignore"):
        found = level.callee(formula)(*args, **kwargs)
    copies = [each.copy() if type(each) is np.ndarray else each for each in args]
    return _joined(level, function, function(*copies, **kwargs), found)


def _joined(level: Level, function: Function, real: Any, found: Any) -> Any:
    if isinstance(real, tuple):
        return tuple(_joined(level, function, *pair) for pair in zip(real, found, strict=True))
    if real is None or not reaches_active(level, [found]):
        return real
    # Cython may give a view of memory.
    real = real if tree.is_float(real) else np.asarray(real)
    if np.size(found) == np.size(real):
        found = level.callee(np.reshape)(found, np.shape(real))
    if not agree(found, real, [np.ones(1)]):
        raise DifferentiationError(
            f"the rule for {describe(function)} does not reproduce SciPy's value for these arguments",
            "move away from the singular point, or write this step with simpler functions",
        )
    adopt(level, real := real.copy() if isinstance(real, np.ndarray) else tree.reboxed(real), found)
    return real


def _plant(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The tree keeps as `data` an active copy of the points. So any method without a handler is refused."""
    names = ("data", "leafsize", "compact_nodes", "copy_data", "balanced_tree", "boxsize")
    owner = args[: function is not cKDTree]
    given = dict(zip(names, args[len(owner) :], strict=False)) | kwargs
    if reaches_active(level, [given.get("boxsize")]):
        raise DifferentiationError("a KDTree has an active `boxsize`", "divide the points by it, and pass boxsize=1")
    data = level.callee(np.array)(converted(level, given["data"]), float, order="C")
    return function(*owner, **given | {"data": data, "copy_data": False})


def _query(level: Level, function: Function, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(("x", "k", "eps", "p"), args, strict=False)) | kwargs
    distances, indices = function(owner, *args, **kwargs)
    if reaches_active(level, [given.get("p")]):
        raise DifferentiationError("a KDTree is searched with an active `p`", "compute the distances from the indices")
    points = converted(level, given["x"])
    found = level.callee(geometry.distances_to)(owner.data, points, indices, given.get("p", 2), owner.boxsize)
    return _joined(level, function, distances, found), indices
