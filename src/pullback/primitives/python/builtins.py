"""Python's built-in functions, and those of the standard library that compute."""

from __future__ import annotations

import builtins
import functools
import itertools
import math
import operator
import sys
import time
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback.primitives.effects import Effect
from pullback.primitives.registry import composite, non_differentiable, pass_through, refused, rule, sample
from pullback.support import spread

_MISSING: Any = object()
_MEMOISER: Any = type(functools.cache(len))


def exact_sum(items: Any) -> float:
    return math.fsum(items)


def _numbers() -> list[Any]:
    return [sample([0.5, -1.2, 2.0])]


non_differentiable(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, typed=True)
non_differentiable(
    operator.floordiv, operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift, typed=True
)
non_differentiable(operator.invert, operator.not_, operator.truth, operator.index, int, bool, typed=True)
non_differentiable(round, typed=lambda number, ndigits=None: round(number, ndigits))
non_differentiable(operator.is_, operator.is_not, operator.contains, float.is_integer)
non_differentiable(str, repr, ascii, format, str.format, str.format_map, float.__format__, float.__repr__)
non_differentiable(print, warnings.warn, effect=Effect.OUTPUT)
non_differentiable(
    time.time, time.perf_counter, time.monotonic, time.process_time, effect=Effect.CLOCK, typed=lambda: 0.0
)

pass_through(isinstance, issubclass, type, id, hash, callable, dir, range, slice, super, globals, breakpoint)
pass_through(
    type.mro, property, staticmethod, classmethod, functools.partial, functools.update_wrapper, functools.wraps
)
pass_through(functools.cache, functools.lru_cache, builtins.__import__)
pass_through(types.FunctionType.__get__, classmethod.__get__, staticmethod.__get__, sys.getsizeof)
pass_through(types.MemberDescriptorType.__get__, types.MemberDescriptorType.__set__)
pass_through(_MEMOISER, _MEMOISER.__get__, _MEMOISER.cache_info)
pass_through(any, all, iterates={0})

refused(
    *(float.hex, float.as_integer_ratio, memoryview),
    reason="it exposes the bits of a number, from which no derivative can follow",
    remedy="compute with the number itself",
)


@composite(sum, samples=lambda: [*_numbers(), sample([0.5, 1.5], 0.7)], always=True)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    total = start
    for item in iterable:
        total = total + item
    return total


@composite(math.fsum, samples=_numbers)
def _fsum(iterable: Any, /) -> Any:
    return exact_sum([float(item) for item in iterable])


@rule(exact_sum, samples=_numbers, typed=True)
def _exact_sum(dy: Any, y: Any, items: Any) -> Any:
    return spread(dy, np.shape(items))


@composite(math.prod, samples=_numbers)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    product = start
    for item in iterable:
        product = product * item
    return product


@composite(math.hypot, samples=lambda: [sample(0.5, -1.2), sample(0.5, -1.2, 2.0)])
def _hypot(*coordinates: Any) -> Any:
    length = abs(float(coordinates[0])) if len(coordinates) == 1 else float(coordinates[0])
    for coordinate in coordinates[1:]:
        length = float(np.hypot(length, float(coordinate)))
    return length


def _extreme(is_least: bool) -> Any:
    def extreme(*args: Any, key: Any = None, default: Any = _MISSING) -> Any:
        best: Any
        best_rank: Any
        empty = True
        for item in args[0] if len(args) == 1 else args:
            if key is None:
                if empty or (item < best if is_least else item > best):  # noqa: F821
                    best = item
            else:
                rank = key(item)
                if empty or (rank < best_rank if is_least else rank > best_rank):  # noqa: F821
                    best, best_rank = item, rank
            empty = False
        if empty:
            if default is _MISSING:
                raise ValueError("iterable argument is empty")
            return default
        return best

    return extreme


for _function in (min, max):
    composite(_function, samples=lambda: [*_numbers(), sample(0.5, -1.2, key=abs)], always=True)(
        _extreme(_function is min)
    )


@composite(functools.reduce, samples=lambda: [sample(operator.mul, [0.5, -1.2, 2.0])], always=True)
def _reduce(function: Any, iterable: Any, /, initial: Any = _MISSING) -> Any:
    empty = initial is _MISSING
    if not empty:
        total = initial
    for item in iterable:
        total = item if empty else function(total, item)
        empty = False
    if empty:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


@composite(itertools.accumulate, samples=_numbers, always=True)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total, empty = initial, initial is None
    if not empty:
        yield total
    for item in iterable:
        total = item if empty else total + item if func is None else func(total, item)
        empty = False
        yield total


@composite(itertools.count, samples=lambda: [sample(0.5, 0.2)])
def _count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


@composite(itertools.starmap, samples=lambda: [sample(operator.mul, [(0.5, -1.2)])], always=True)
def _starmap(function: Any, iterable: Any, /) -> Iterator[Any]:
    return (function(*args) for args in iterable)


@composite(itertools.chain.from_iterable, samples=lambda: [sample([[0.5], [1.2, 2.0]])], always=True)
def _from_iterable(iterables: Any, /) -> Iterator[Any]:
    return (item for iterable in iterables for item in iterable)
