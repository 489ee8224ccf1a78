"""Where the user's code means something else on the arrays of Dask or CuPy than on NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.frontend.builder import Builder
from pullback.frontend.guards import Guards
from pullback.ir import Var, number_of
from pullback.syntax.source import PACKAGE_ROOT
from pullback.util.namespaces import is_lazy

_CONVERSIONS = (np.asarray, np.asanyarray, np.array, float, int, complex)


def foreign_class(guards: Guards) -> type | None:
    """That of the other library's arrays, if one has been read. Any later array or NumPy scalar may be of it."""
    return next((type(at.value) for var, at in guards.sources.items() if number_of(var).namespace is not np), None)


def _met_by_user(code: Builder) -> type | None:
    """The library's own formulas always have NumPy's meaning."""
    cls = foreign_class(code.guards)
    return cls if cls and not code.frame.file.filename.startswith(PACKAGE_ROOT) else None


def with_foreign_class(code: Builder, classes: set[type]) -> set[type]:
    cls = _met_by_user(code) if any(issubclass(each, np.ndarray | np.generic) for each in classes) else None
    return classes | {cls} if cls else classes


def asks_for_host_value(code: Builder, function: Callable[..., Any]) -> bool:
    return any(function is each for each in _CONVERSIONS) and _met_by_user(code) is not None


def may_rebind(code: Builder, target: Var) -> bool:
    """Whether `target += value` may make a new array, as Dask's does, which other names for the old one do not see."""
    cls = _met_by_user(code)
    return (
        cls is not None
        and is_lazy(cls)
        and (target not in code.guards.sources or number_of(target).namespace is not np)
    )
