"""Reads the switches of a probe's callback along a path, in the quickest form that it has."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.implicit.probes import Probe
from pullback.implicit.switching import dynamic
from pullback.implicit.switching.readings import Notes, Reader, closest_approaches
from pullback.implicit.switching.search import Search
from pullback.implicit.switching.static import Switches, is_transparent
from pullback.jit.cache import LoweredRegion
from pullback.support.memory import Array

# Where a search begins, as shares of the way. They are uneven, so that no period fits them all.
SHARES = np.array([1e-9, 0.093, 0.228, 0.371, 0.512, 0.637, 0.781, 0.904, 1 - 1e-9])
_known: weakref.WeakKeyDictionary[LoweredRegion, dict[Any, Switches | None]] = weakref.WeakKeyDictionary()


def notes_at(reader: Reader, place: float, *state: Array) -> Notes:
    notes: Notes = []
    try:
        reader(notes, place, *state)
    except (ArithmeticError, ValueError, IndexError) as error:
        if isinstance(error, DifferentiationError):
            raise
        # The solver itself has not come here, so the callback need not be defined.
        notes.append((np.nan, False))
    return notes


def _at(integrand: Any, t: Any) -> Any:
    return integrand(t)


def _at_state(slope: Any, t: Any, state: Any) -> Any:
    return slope(t, state)


class Watch:
    """For a callback of a time, and of any `state`. If the time itself `moves`, a fixed switch counts too."""

    def __init__(self, probe: Probe, moves: bool, *state: Array) -> None:
        self._probe, scope = probe, probe.scope
        # A callback that holds this solver is being read, and to it all that is active here is part of the place.
        self._outer = scope.notes
        key = moves, scope.order, self._outer is not None
        main = probe.main
        verdicts = _known.setdefault(main.lowered, {}) if main else {}
        own = (*key, *main.inputs) if main else ()
        self.may_jump = own not in verdicts
        # Only of static code are all the switches known.
        self.is_surely_smooth = not self.may_jump
        if not self.may_jump:
            return
        # A differential equation may give its time to code that has no derivative.
        held = probe.leaves if state or self._outer is not None else ()
        self._reader: Reader = functools.partial(dynamic.read, probe.callback, scope.order, not state, held)
        if main and (flat := probe.code(_at_state if state else _at, (0.0, *state))):
            known, params = _known.setdefault(flat.lowered, {}), flat.lowered.params
            if (*key, *flat.inputs) not in known:
                places, leaves = [params[at] for at in flat.places], [params[at] for at, _ in flat.held]
                places += leaves * (self._outer is not None)
                function, active = flat.lowered.program.function, leaves + places[not moves :]
                found = Switches(function, places, active, scope.order) if is_transparent(function) else None
                known[*key, *flat.inputs] = found
            if switches := known[*key, *flat.inputs]:
                self._reader = lambda notes, *point: switches.reader(notes, *flat.given(point))
                self.is_surely_smooth = True
                if not switches.may_jump:
                    self.may_jump, verdicts[own] = False, None

    def breaks(
        self, places: Sequence[float], span: float, states_at: Callable[[Array], Array] | None = None
    ) -> list[tuple[float, float]]:
        """Close pairs of places, between the first and the last of these, with a switch between them."""

        def read(places: list[float]) -> list[Notes]:
            if states_at is None:
                return [notes_at(self._reader, place) for place in places]
            pairs = zip(places, states_at(np.array(places)), strict=True)
            return [notes_at(self._reader, place, state.copy()) for place, state in pairs]

        with np.errstate(all="ignore"):
            search = Search(read, sorted(set(map(float, places))), span)
        if self._outer is not None:
            self._outer += closest_approaches(search.readings)
        self.is_surely_smooth &= search.is_plain
        return sorted(search.found)
