"""Finds the type of a result by asking NumPy itself, on tiny examples of the operands' types."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pullback.errors import NotStatic, describe
from pullback.ir.operands import (
    Aggregate,
    Const,
    List,
    Operand,
    Range,
    ShapeOf,
    Slice,
    Tuple,
    Var,
    number_of,
    variables,
)
from pullback.ir.types import ArrayType, ListOf, Opaque, Type, TypeUnion, array_type_of, is_opaque, number
from pullback.support.generators import has_stream
from pullback.util.locks import quietly
from pullback.util.numpy_errors import ignoring

_MOST_COMBINATIONS = 256
_MOST_REMEMBERED = 10_000
_known: dict[Any, list[Any]] = {}
# The second is for functions such as `atanh` that are undefined at one.
_FILLS = (1, 0.5)


def _example(operand: Operand, kinds: Iterator[ArrayType], fill: float) -> Any:
    if isinstance(operand, Const):
        return operand.value
    if isinstance(operand, Var):
        if isinstance(operand.type, Opaque):
            return _opaque_example(operand.type.cls)
        value = next(kinds).example(fill)
        return [value] if isinstance(operand.type, ListOf) else value
    items = [_example(item, kinds, fill) for item in operand.items]
    return evaluated(operand, items)


def evaluated(aggregate: Aggregate, items: list[Any]) -> Any:
    """The value of an aggregate whose items have these values."""
    match aggregate:
        case Tuple():
            return tuple(items)
        case List():
            return items
        case Slice():
            return slice(*items)
        case Range():
            return range(*items)
        case ShapeOf():
            return np.shape(items[0])
    raise TypeError(f"there is no example of a {type(aggregate).__name__}")


def _opaque_example(cls: type) -> Any:
    if not (has_stream(cls) or cls.__module__.startswith("numpy.random")):
        raise TypeError(f"there is no example of a {cls.__name__}")
    return np.random.default_rng(0) if cls.__name__ == "Generator" else cls(0)


def _combinations(operands: list[Operand]) -> Iterator[tuple[ArrayType, ...]]:
    numeric = [var for var in variables(operands) if not isinstance(var.type, Opaque)]
    choices = [number_of(var).members for var in numeric]
    if math.prod(map(len, choices)) <= _MOST_COMBINATIONS:
        yield from itertools.product(*choices)
        return
    # Types promote in pairs, so in a long literal list it is enough to mix two kinds at a time.
    every = frozenset().union(*choices)
    for first, second in itertools.product(every, repeat=2):
        preferred = [(first, second) if at % 2 else (second, first) for at in range(len(choices))]
        yield tuple(
            next(k for k in (*pair, *kinds) if k in kinds) for pair, kinds in zip(preferred, choices, strict=True)
        )


def signature_key(function: Callable[..., Any], args: list[Operand], kwargs: dict[str, Operand]) -> tuple[Any, ...]:
    """Equal for two calls with the same types and constants."""
    return (function, *map(_key, args), *((name, _key(operand)) for name, operand in kwargs.items()))


def outcomes(function: Callable[..., Any], args: list[Operand], kwargs: dict[str, Operand]) -> list[Any]:
    """What `function` gives for each combination of the kinds that its operands may have."""
    key = signature_key(function, args, kwargs)
    if key not in _known:
        if len(_known) >= _MOST_REMEMBERED:
            _known.clear()
        _known[key] = _outcomes(function, args, kwargs)
    return _known[key]


def _key(operand: Operand) -> Any:
    if isinstance(operand, Const):
        return type(operand.value), repr(operand.value)
    return operand.type if isinstance(operand, Var) else (type(operand), *map(_key, operand.items))


@ignoring
def _outcomes(function: Callable[..., Any], args: list[Operand], kwargs: dict[str, Operand]) -> list[Any]:
    found = []
    with quietly():
        for kinds in _combinations([*args, *kwargs.values()]):
            for fill in _FILLS:
                try:
                    supply = iter(kinds)
                    given = [_example(operand, supply, fill) for operand in args]
                    found.append(
                        function(*given, **{name: _example(each, supply, fill) for name, each in kwargs.items()})
                    )
                    break
                except Exception as error:
                    if fill == _FILLS[-1]:
                        raise NotStatic(f"the type of a result is unknown ({error})") from None
    if not found:
        raise NotStatic("a list is read before anything is put in it")
    return found


def joined_type(examples: list[Any]) -> Type:
    if all(array_type_of(example) for example in examples):
        return number(*examples)
    if all(is_opaque(example) for example in examples):
        return Opaque(type(examples[0]))
    raise NotStatic(f"static code has no type for a {describe(type(examples[0]))}")


def index_example(index: Operand) -> Const:
    """An index of the same form that is valid for an array with axes of length one."""
    if isinstance(index, Const | Var) and (found := number_of(index)).members:
        (kind, *others) = found.members
        valid = (
            found.only_dtypes("iu") if found.is_scalar else found.is_array and found.only_dtypes("iub") and not others
        )
        if not valid:
            raise NotStatic("an index is not an integer, a slice, or an array of integers or booleans")
        return Const(0 if found.is_scalar else kind.example(kind.dtype.kind == "b"))
    if isinstance(index, Const) and (index.value is None or index.value is ...):
        return index
    if not isinstance(index, Slice | Tuple):
        raise NotStatic("an index has an unknown type")
    return Const(slice(None) if isinstance(index, Slice) else tuple(index_example(part).value for part in index.items))


def is_python_real(type: TypeUnion) -> bool:
    """Whether a value may be one of Python's own real numbers."""
    return any(kind.cls in (float, int, bool) for kind in type.members)
