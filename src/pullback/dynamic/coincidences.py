"""Tests that an active value passes only by being equal, or all but equal, to another.

The branch that follows holds at one point, so its derivative need not be the function's. That is reported where the
other value is state from an earlier call, and where a library picks a special case.
"""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from pullback.ad.sameness import ORDERS, WIDEST_POINT, WIDEST_TOLERANCE
from pullback.dynamic import keys, probing
from pullback.dynamic.doubts import calls_here
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import data_in, varies
from pullback.dynamic.remembered import is_checking, remembered, running, suspect, variables
from pullback.dynamic.subclasses import plain
from pullback.syntax.source import is_library
from pullback.tree import is_float

_ROUNDING = 1e-15
_MOST_PAIRS = 100_000
_NOTHING = np.empty(0)
_FLOATS = frozenset({float, np.float64, np.float32})
_REALS = _FLOATS | {int}

_UNCHANGED = (
    "this finds an active value unchanged, and goes on with what was stored for it, whose derivative may be another",
    "reset the stored state at the start of the function, or recompute on every call",
)
_SPECIAL_CASE = (
    "a library picks a special case because an active value is exactly at it, and that formula may not vary with it",
    "move the point a little, as in 1e-6 for 0, or give the function a rule with `pullback.rrule`",
)


def note_equality(level: Level, left: Any, right: Any, result: Any, holds: bool) -> None:
    """After `==`, for which `holds` is True, or `!=`."""
    if result is (not holds):
        return
    if type(result) is np.ndarray:
        if (varies(level, left) or varies(level, right)) and (where := result if holds else ~result).any():
            _note_equal(level, left, right, where)
    elif (type(result) is bool or type(result) is np.bool_) and bool(result) is holds:
        _note_equal(level, left, right, True)


def note_order(level: Level, left: Any, right: Any) -> None:
    """After `<` or one of its like."""
    if type(left) in _FLOATS and type(right) in _FLOATS and left == right:
        _note_tie(level, left, right)
    for distance, tolerance in ((left, right), (right, left)):
        if type(tolerance) in _REALS and 0 <= tolerance <= WIDEST_TOLERANCE:
            if type(distance) is np.ndarray and distance.size and distance.dtype.kind == "f":
                size = np.abs(distance).max() if abs(distance.flat[0]) <= tolerance else math.inf
            else:
                size = abs(distance) if type(distance) in _FLOATS else math.inf
            if size <= tolerance and varies(level, distance):
                _note_small(level, distance, float(size), tolerance)


def _note_tie(level: Level, left: Any, right: Any) -> None:
    """As in `if t > self.t: self.advance(t)`. The stored bound itself may be a mere record."""
    if varies(level, left) != varies(level, right) and (state := remembered(running())):
        bound = right if varies(level, left) else left
        if any(value is bound for value, _ in state):
            suspect(level, [each for each in state if each[0] is not bound], *_UNCHANGED)


def note_zero(level: Level, value: Any) -> None:
    """After a test has found a value false."""
    if varies(level, value):
        _note_equal(level, value, 0.0, True)


def _after_magnitude(level: Level, args: Any, result: Any) -> None:
    """The slope of an absolute value is zero at zero, so a test of it stands for a test of its operand."""
    _after_length(level, args, result)
    if level.doubts.measured is not None and np.size(result) == 1:
        level.doubts.magnitude = result, args[0]


def _after_length(level: Level, args: Any, result: Any) -> None:
    if isinstance(result, float):
        is_zero = result < _ROUNDING
    else:
        values = np.asarray(plain(result)) if is_float(result) else _NOTHING
        is_zero = values.size > 0 and abs(values.item(0)) < _ROUNDING and bool(np.max(values) < _ROUNDING)
    level.doubts.measured = args[0] if is_zero else None


def _behind_zero(level: Level, frame: FrameType, distance: Any, size: float) -> list[Any]:
    """The values of which a distance of zero may be the length. Its own slope cannot tell whether they move."""
    operand, level.doubts.measured = level.doubts.measured, None
    if is_float(operand) and varies(level, operand):
        return [operand]
    if size:
        return []
    # It may be a sum of squares.
    given = [each for each in variables(frame).values() if each is not distance and is_float(each)]
    return [each for each in given if varies(level, each) and not np.any(plain(each))]


def _note_small(level: Level, distance: Any, size: float, tolerance: float) -> None:
    frames = running()
    result, operand = level.doubts.magnitude
    if tolerance > 0 and result is distance and _picks_a_case(frames):
        probing.doubt_unless_tied(level, (*_SPECIAL_CASE, calls_here()), operand, 0.0)
    elif 0 < tolerance <= WIDEST_POINT and size < _ROUNDING and _picks_a_case(frames):
        for each in _behind_zero(level, frames[0], distance, size):
            probing.doubt_unless_tied(level, (*_SPECIAL_CASE, calls_here()), each, 0.0)
    if state := remembered(frames):
        _suspect_if_near(level, frames, state, distance, max(size, math.sqrt(size)))


def _note_equal(level: Level, left: Any, right: Any, where: Any, is_exact: bool = True) -> None:
    sources = keys.sources(level, left) + keys.sources(level, right)
    if not sources:
        return
    frames = running()
    are_numbers = all(isinstance(each, np.ndarray | np.number | float | int | complex) for each in (left, right))
    if is_exact and are_numbers and (varies(level, left) or varies(level, right)) and _picks_a_case(frames):
        probing.doubt_unless_tied(level, (*_SPECIAL_CASE, calls_here()), left, right, where)
    state = remembered(frames)
    if not state:
        return
    for value, other in ((left, right), (right, left)):
        if is_float(value) and varies(level, value):
            skipped = data_in(each for each, skippable in state if skippable)
            if is_exact and are_numbers and varies(level, other) and any(each is value for each in skipped):
                probing.doubt_unless_tied(level, (*_UNCHANGED, calls_here()), value, other, where)
        elif keys.is_held(value, state):
            suspect(level, state, *_UNCHANGED)
        elif type(value) in _REALS and value == 0:
            _suspect_if_near(level, frames, state, other, 0.0 if is_exact else WIDEST_TOLERANCE)
        elif _are_floats(value) and _was_read(frames[0], value, _constants(level, state)):
            suspect(level, state, *_UNCHANGED)


def _are_floats(value: Any) -> bool:
    return is_float(value) or (type(value) in (list, tuple) and bool(value) and set(map(type, value)) <= _FLOATS)


def _was_read(frame: FrameType, value: Any, constants: list[Any]) -> bool:
    """Whether a value may be a copy or a part of one of these, and is no literal."""
    if any(value is each for each in frame.f_code.co_consts):
        return False
    return any(np.size(each) >= np.size(value) and np.isin(value, each).all() for each in constants)


def _picks_a_case(frames: list[FrameType]) -> bool:
    return bool(frames) and is_library(frames[0].f_code) and not is_checking(frames[0])


def _suspect_if_near(
    level: Level,
    frames: list[FrameType],
    state: list[tuple[Any, bool]],
    distance: Any,
    tolerance: float,
) -> None:
    """If the state holds what a distance was taken from: a constant just subtracted, or next to an active variable."""
    given = [value for frame in frames for value in variables(frame).values()]
    points = [each for each in data_in(given) if each is not distance and varies(level, each)]
    constants = _constants(level, state)
    was_subtracted = tolerance == 0 and any(id(each) in level.doubts.subtracted for each in constants)
    if was_subtracted or _is_any_near(constants, points, tolerance):
        suspect(level, state, *_UNCHANGED)


def _constants(level: Level, state: list[tuple[Any, bool]]) -> list[Any]:
    """A list of floats counts as one array too."""
    holders: list[Any] = []
    found = [each for each in data_in((value for value, _ in state), holders) if not varies(level, each)]
    known = set(map(id, found))
    lists = [each for each in holders if type(each) in (list, tuple) and each and known.issuperset(map(id, each))]
    return [*filter(is_float, found), *(np.array(each) for each in lists if _are_floats(each))]


def _is_any_near(stored: list[Any], points: list[Any], tolerance: float) -> bool:
    """Whether a stored value is next to a point of its size. An object may hold hundreds, so they are tried at once."""
    places = _by_size(points)
    with np.errstate(all="ignore"):
        for size, found in _by_size(stored).items():
            if size and size in places:
                rows, others = (np.reshape(each, (-1, size)) for each in (found, places[size]))
                rows, step = rows[np.isfinite(rows).all(1), None], 1 + _MOST_PAIRS // others.size
                for part in (rows[at : at + step] for at in range(0, len(rows), step)):
                    if (np.abs(part - others) <= tolerance * (1 + np.abs(part))).all(2).any():
                        return True
    return False


def _by_size(values: list[Any]) -> dict[int, list[Any]]:
    found: dict[int, list[Any]] = {}
    for value in values:
        if isinstance(value, np.ndarray):
            found.setdefault(value.size, []).append(value.item() if value.size == 1 else value.ravel())
        else:
            found.setdefault(1, []).append(value)
    return found


def note_member(level: Level, wanted: Any) -> None:
    """After a value was found in a list or a set."""
    if keys.sources(level, wanted) and (state := remembered(running())) and keys.is_held(wanted, state):
        suspect(level, state, *_UNCHANGED)


def may_hide_a_test(region: Any, values: Sequence[Any]) -> bool:
    """Whether a lowered region, by comparing stored inputs or by giving a rounded value, may be part of a cache."""
    if not region.compared and not region.gives_rounded:
        return False
    state = remembered(running(), always=region.gives_rounded)
    if region.gives_rounded and any(isinstance(value, dict) or skippable for value, skippable in state):
        return True
    return bool(state) and (bool(region.packings) or any(keys.is_held(values[at], state) for at in region.compared))


def _after_closeness(level: Level, args: Any, result: Any) -> None:
    if len(args) > 1 and np.all(result) and keys.sources(level, tuple(args[:2])):
        is_exact = all(map(is_float, args[:2])) and bool(np.all(args[0] == args[1]))
        _note_equal(level, args[0], args[1], True, is_exact)


def _after_equal(level: Level, args: Any, result: Any) -> None:
    note_equality(level, args[0], args[1], result, True)


def _after_unequal(level: Level, args: Any, result: Any) -> None:
    note_equality(level, args[0], args[1], result, False)


def _after_order(level: Level, args: Any, result: Any) -> None:
    note_order(level, args[0], args[1])


def _after_any(level: Level, args: Any, result: Any) -> None:
    if args and type(args[0]) is np.ndarray and args[0].dtype.kind in "fc" and not np.any(result):
        note_order(level, args[0], 0)


# What to do after a call of each of these, with its arguments and its result.
WATCHERS: dict[Any, Function] = {
    **dict.fromkeys((np.array_equal, np.array_equiv, np.allclose, np.isclose), _after_closeness),
    **dict.fromkeys((math.isclose, cmath.isclose), _after_closeness),
    **dict.fromkeys((any, np.any, np.ndarray.any, np.count_nonzero), _after_any),
    **dict.fromkeys((abs, np.abs, np.fabs, math.fabs), _after_magnitude),
    **dict.fromkeys((np.linalg.norm, np.ptp), _after_length),
    **dict.fromkeys((list.index, tuple.index), lambda level, args, result: note_member(level, args[1])),
    **dict.fromkeys((operator.eq, np.equal, np.ndarray.__eq__, float.__eq__), _after_equal),
    **dict.fromkeys((operator.ne, np.not_equal, np.ndarray.__ne__, float.__ne__), _after_unequal),
    **dict.fromkeys(ORDERS, _after_order),
}
