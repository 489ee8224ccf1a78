"""Derivatives of a solver's callback as plain numbers, in the active values that it holds.

A *driver* is a function `driver(callback, x, *fixed)` of arrays that calls the callback in a loop, and gives one array.
Static code takes the callback's closure apart, so the whole loop can become a kernel.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from pullback.api.gradients import pullback
from pullback.errors import DifferentiationError, NotStatic
from pullback.frontend.programs import lower_call
from pullback.implicit.linear import scattered, unravelled
from pullback.implicit.substitution import substituted
from pullback.implicit.untracked import Scope, adapting
from pullback.jit.cache import MOST_FUNCTIONS, Guarded, LoweredRegion, owner_of
from pullback.jit.executor import with_retry
from pullback.jit.specialisations import ForwardRegion, ReverseRegion
from pullback.markers import Inert
from pullback.primitives.strong_zero import with_strong_zero
from pullback.settings import settings
from pullback.support import buffers, keep
from pullback.support.memory import Array

Driver = Callable[..., Any]
# From the cotangent of a driver's result, those of `x` and of the leaves laid end to end.
Back = Callable[[Any], tuple[Any, Array]]


@functools.lru_cache(maxsize=MOST_FUNCTIONS)
def _table(owner: CodeType, driver: Driver) -> Guarded[LoweredRegion]:
    return Guarded()


class _Flat:
    """A driver and its callback as one static function of numbers and arrays."""

    def __init__(self, lowered: LoweredRegion, values: Sequence[Any], scope: Scope) -> None:
        self.lowered, self.values, self.native = lowered, list(values), scope.native
        self.places = [lowered.params.index(var) for var in lowered.program.arguments[1:]]
        # The active values by the input that has them, and by their position in it if that is a list.
        self.held: dict[tuple[int, int | None], Any] = {}
        for at in lowered.floats:
            if type(value := values[at]) is list:
                self.held |= {(at, key): item for key, item in enumerate(value) if scope.is_active(item)}
            elif at not in self.places and scope.is_active(value):
                self.held[at, None] = value
        self.inputs = tuple({self.places[0]: None} | {at: None for at, _ in self.held})
        # The leaf that each of those is.
        self.leaves: dict[tuple[int, int | None], int] = {}

    def specialised(self, kind: Any, is_constant: bool = False) -> Any:
        return self.lowered.specialised(kind, () if is_constant else self.inputs, self.native)

    def given(self, arrays: Sequence[Any]) -> list[Any]:
        values = self.values.copy()
        for at, array in zip(self.places, arrays, strict=True):
            values[at] = array
        return values

    def push(self, arrays: Sequence[Any], dx: Any, tangents: Sequence[Any]) -> tuple[Any, Any]:
        values = self.given(arrays)
        code, given = self.specialised(ForwardRegion).chosen(values), {self.places[0]: dx}
        for (at, key), leaf in self.leaves.items():
            if key is None:
                given[at] = tangents[leaf]
            else:
                given[at] = given.get(at) or buffers.zeros_for(values[at])
                given[at][key] = tangents[leaf]
        found = code.run(*values, *[given[at] if at in given else buffers.zeros_for(values[at]) for at in code.takes])
        return found[0] if code.gives else (found[0], np.zeros_like(found[0]))

    def pull(self, code: ReverseRegion, arrays: Sequence[Any], starts: list[int]) -> tuple[Any, Any]:
        values = self.given(arrays)
        value, reverse = (code := code.chosen(values)).run(*values)
        calling = code.calling

        def back(dy: Any, uses_strong_zero: bool) -> tuple[Any, Array]:
            found: dict[int, Any] = {at: np.zeros(values[at].shape, values[at].dtype) for at in calling.buffers}
            if reverse is not None:
                run = with_strong_zero(reverse) if uses_strong_zero else reverse
                given = run(*[dy] * len(calling.seeds), *found.values())
                found.update(zip(calling.values, [given] if len(calling.values) == 1 else given or (), strict=True))
            leaves = np.zeros(starts[-1])
            for (at, key), leaf in self.leaves.items():
                if (part := found.get(at) if key is None else found.get(at, {}).get(key)) is not None:
                    leaves[starts[leaf] : starts[leaf + 1]] += (
                        part.real.ravel() if type(part) is np.ndarray else part.real
                    )
            dx = found.get(self.places[0])
            return np.zeros_like(arrays[0]) if dx is None else dx, leaves

        return value, back


def _flat(scope: Scope, callback: Any, driver: Driver, arrays: Sequence[Any], kind: Any) -> _Flat | None:
    if not settings.static:
        return None
    roots: tuple[Driver, tuple[Any, ...], dict[str, Any]] = (driver, (callback, *arrays), {})
    table = _table(owner_of(callback), driver)
    lowered, values = table.find(*roots) or table.add(
        roots, lambda: lower_call(driver.__name__, *roots, (), 0), _pure, lambda found: found.params
    )
    if isinstance(lowered, NotStatic):
        return None
    made = _Flat(lowered, values, scope)
    return None if isinstance(made.specialised(kind), NotStatic) else made


def _pure(program: Any) -> LoweredRegion:
    made = LoweredRegion(program)
    if made.written or program.write_backs:
        raise NotStatic("the callback changes what it holds")
    if program.has_float_keys:
        raise NotStatic("the callback reads a dict whose keys may be active values")
    return made


class Probe(Inert):
    """A callback, with the active floats and arrays that it holds as `leaves`. A *direction* is a tangent of each.

    `driver` and `arrays` are an example of the main use. Other drivers may only be used for checks.
    """

    def __init__(self, scope: Scope, callback: Any, driver: Driver, *arrays: Any) -> None:
        self._read(scope, callback, driver, _flat(scope, callback, driver, arrays, ForwardRegion))

    @classmethod
    def at_once(cls, scope: Scope, callback: Any, driver: Driver, *arrays: Any) -> Probe | None:
        """A static and real one, for `pull_at_once` before the solver's call ends. None if there is none."""
        if (flat := _flat(scope, callback, driver, arrays, ReverseRegion)) is None:
            return None
        made = object.__new__(cls)
        made._read(scope, callback, driver, flat)
        return made if made.is_static and made.is_real else None

    def _read(self, scope: Scope, callback: Any, driver: Driver, flat: _Flat | None) -> None:
        self.scope, self.callback, self.is_frozen, self.is_static = scope, callback, False, flat is not None
        self.leaves = list({id(leaf): leaf for leaf in flat.held.values()}.values()) if flat else []
        if len(arrays := [leaf for leaf in self.leaves if type(leaf) is np.ndarray]) > 1:
            self.is_static = not any(itertools.starmap(np.may_share_memory, itertools.combinations(arrays, 2)))
        if not self.is_static:
            self.leaves = scope.held(callback)
        self.shapes = [getattr(leaf, "shape", ()) for leaf in self.leaves]
        self.starts = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        self.size, self.is_real = self.starts[-1], not any(map(buffers.is_complex, self.leaves))
        self.main = self._linked(flat)
        self._flats = {driver: self.main}

    def _linked(self, flat: _Flat | None) -> _Flat | None:
        numbers = {id(leaf): at for at, leaf in enumerate(self.leaves)}
        if flat is None or not self.is_static or any(id(leaf) not in numbers for leaf in flat.held.values()):
            return None
        flat.leaves = {place: numbers[id(leaf)] for place, leaf in flat.held.items()}
        return flat

    def code(self, driver: Driver, arrays: Sequence[Any]) -> _Flat | None:
        if driver not in self._flats:
            self._flats[driver] = self._linked(_flat(self.scope, self.callback, driver, arrays, ForwardRegion))
        return self._flats[driver]

    @property
    def rounding(self) -> float:
        return max([float(np.finfo(getattr(leaf, "dtype", float)).eps) for leaf in self.leaves], default=0.0)

    def freeze(self, driver: Driver) -> bool:
        """Whether `push` and `pull` of this driver now outlast the solver's call, and any change to what it read."""
        flat = self._flats[driver]
        if (
            flat
            and self.scope.order == 1
            and self.is_real
            and not isinstance(flat.specialised(ReverseRegion), NotStatic)
        ):
            flat.values, self.is_frozen = keep(flat.values), True
        return self.is_frozen

    def directions(self, own: Array, most: int) -> tuple[Array, bool]:
        """Rows over the leaves and then the solver's `own` inputs, and whether they are all the unit vectors.

        They are if a Jacobian is all that is needed, and has at most so many columns. Otherwise there is an arbitrary
        row for either part, so that neither hides the other.
        """
        if self.scope.order == 1 and self.is_real and self.size + own.size <= most:
            return np.eye(self.size + own.size), True
        is_own = np.arange(self.size + own.size) >= self.size
        return np.array([self.nudge(own) * part for part in (~is_own, is_own) if part.any()]), False

    def nudge(self, own: Array) -> Array:
        """An arbitrary direction of about the size of the inputs themselves."""
        sizes = np.abs(np.concatenate([*self.leaves, own], None))
        found = np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1) * scattered(sizes.size)
        return found if self.is_real else found * np.exp(1j * scattered(sizes.size, 1))

    def _tangents(self, direction: Array) -> list[Any]:
        parts = unravelled(direction, self.shapes)
        if self.is_real and all(getattr(leaf, "itemsize", 8) == 8 for leaf in self.leaves):
            return parts
        kinds = map(np.result_type, self.leaves)
        return [(x if kind.kind == "c" else x.real).astype(kind) for x, kind in zip(parts, kinds, strict=True)]

    def value(self, driver: Driver, *arrays: Any) -> Any:
        flat = self.code(driver, arrays)
        if flat and not isinstance(code := flat.specialised(ReverseRegion, is_constant=True), NotStatic):
            values = flat.given(arrays)
            try:
                return code.chosen(values).run(*values)[0]
            except Exception:
                pass
        return driver(self.callback, *arrays)

    def push(self, driver: Driver, arrays: Sequence[Any], dx: Any, direction: Array, keeps_nan: bool = False) -> Any:
        """The result and its tangent. Static code lacks the strong zero, so a NaN is tried again in dynamic form."""
        tangents = self._tangents(direction)
        if flat := self.code(driver, arrays):
            try:
                found = flat.push(arrays, dx, tangents)
                if keeps_nan or not buffers.has_nan(found[1]):
                    return found
            except Exception:
                # The dynamic form raises it again, from the user's own line.
                pass
            if self.is_frozen:
                raise DifferentiationError(
                    "a tangent of the solver's function is not a number",
                    "use reverse mode, or avoid the singular point",
                )
        x = arrays[0].copy() if isinstance(arrays[0], np.ndarray) else arrays[0] * 1
        moving = [(x, dx), *(pair for pair in zip(self.leaves, tangents, strict=True) if np.any(pair[1]))]
        return self.scope.push(driver, (self.callback, x, *arrays[1:]), moving)

    def pull(self, driver: Driver, *arrays: Any) -> tuple[Any, Back]:
        """The cotangent of the leaves is known only in static code."""
        flat = self.code(driver, arrays)
        if flat is None or isinstance(code := flat.specialised(ReverseRegion), NotStatic):
            callback, fixed = self.callback, arrays[1:]
            value, back = pullback(adapting(lambda x: driver(callback, x, *fixed), callback), arrays[0])
            return value, lambda dy: (back(dy)[0], np.zeros(self.size))
        value, back = flat.pull(code, arrays, self.starts)

        def pulled(dy: Any) -> tuple[Any, Array]:
            with np.errstate(all="ignore"):
                found: tuple[Any, Array] = with_retry(functools.partial(back, dy))
            return found

        return value, pulled

    def pull_at_once(self, driver: Driver, *arrays: Any) -> tuple[Any, Callable[[Any, bool], tuple[Any, Array]]]:
        """`pull` for a probe that was made `at_once`, with no care for NaN. Its `back` also takes False."""
        flat = self._flats[driver]
        assert flat
        return flat.pull(flat.specialised(ReverseRegion), arrays, self.starts)

    def moved(self, step: Array) -> Probe:
        """The same callback, at another value of its leaves."""
        made = object.__new__(Probe)
        pairs = list(zip(self.leaves, self._tangents(step), strict=True))
        callback, leaves = substituted(self.callback, pairs, self.scope)
        vars(made).update(vars(self), callback=callback, leaves=leaves, is_static=False, main=None, _flats={})
        return made
