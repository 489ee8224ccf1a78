"""One call whose marks are wanted, and what the rules for them have in common."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pullback.api.sparse.graph import Graph, Marks
from pullback.primitives.adjoints import adjoint_of
from pullback.primitives.registry import Linearity, Rule
from pullback.primitives.tables import FunctionTable
from pullback.tree import is_float
from pullback.util.structs import struct


@struct
class Call:
    """`values` has the positional arguments, then those for `keywords`. Each has a name, and marks or None."""

    graph: Graph
    function: Callable[..., Any]
    rule: Rule
    names: Sequence[str]
    keywords: Sequence[str]
    values: Sequence[Any]
    marks: Sequence[Marks | None]
    result: Any

    def option(self, name: str, otherwise: Any = None) -> Any:
        if name in self.names:
            return self.values[self.names.index(name)]
        parameter = adjoint_of(self.rule).signature.parameters.get(name)
        return otherwise if parameter is None else parameter.default

    def marks_at(self, at: int) -> Any:
        """As one array, for a constant too."""
        marks = self.marks[at]
        return np.zeros(np.shape(self.values[at]), np.int64) if marks is None else np.asarray(marks, np.int64)

    @property
    def active(self) -> list[int]:
        return [at for at, marks in enumerate(self.marks) if marks is not None]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.result))

    def again(self, values: Sequence[Any]) -> Any:
        count = len(values) - len(self.keywords)
        return self.function(*values[:count], **dict(zip(self.keywords, values[count:], strict=True)))


# These have no second derivative, though their rules do not say that they are linear.
_FLAT = FunctionTable[bool]()
_FLAT.add(
    """add sub subtract neg negative pos positive where abs absolute fabs clip maximum minimum fmax fmin copysign float
    float64 float32 longdouble real conj conjugate mod fmod remainder degrees radians deg2rad rad2deg max amax min amin
    nanmax nanmin nansum nanmean sort partition median bincount added_at extreme_at summed_into
    unbroadcast exact_sum""",
    "builtins",
    "operator",
    "math",
    "pullback.support.scatter",
    "pullback.support.shapes",
    "pullback.support.scipy.sparse",
    "pullback.primitives.python.builtins",
)(True)
_PRODUCTS, _QUOTIENTS = (operator.mul, np.multiply), (operator.truediv, np.divide)


def is_elementwise(function: object, rule: Rule | None) -> bool:
    return bool(rule and rule.elementwise) or (isinstance(function, np.ufunc) and function.signature is None)


def curved_pairs(function: object, rule: Rule, active: Sequence[int]) -> list[tuple[int, int]]:
    """The positions of the operands in which an elementwise function has a second derivative."""
    if _FLAT.get(function) or rule.linearity is Linearity.LINEAR:
        return []
    pairs = itertools.combinations_with_replacement(active, 2)
    return [(a, b) for a, b in pairs if not (a == b and (function in _PRODUCTS or (function in _QUOTIENTS and a == 0)))]


def arrays_in(marks: Marks) -> Iterator[Any]:
    if isinstance(marks, list | tuple):
        yield from (array for item in marks for array in arrays_in(item))
    elif marks is not None:
        yield np.ravel(marks)


def everything(call: Call, positions: Sequence[int]) -> Any:
    """One mark for all of these operands."""
    flat = np.concatenate([np.zeros(1, np.int64), *arrays_in([call.marks[at] for at in positions])])
    return call.graph.across(flat)[0]


def for_each(call: Call, *marks: Marks) -> Marks:
    """The same marks for each of several results."""

    def fitted(result: Any) -> Marks:
        if isinstance(result, list | tuple):
            return list(map(fitted, result))
        return call.graph.union(np.shape(result), *marks) if is_float(result) else np.zeros(np.shape(result), np.int64)

    return fitted(call.result)


def curved(call: Call, marks: Marks) -> Marks:
    """Unless the function is linear, all that meets in one of these marks may have a second derivative."""
    is_linear = call.rule.linearity is Linearity.LINEAR or (call.rule.linearity and len(call.active) == 1)
    if not is_linear and not _FLAT.get(call.function):
        call.graph.pairs(marks, marks)
    return marks
