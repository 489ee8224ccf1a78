"""The margins of all the switches that one call of a callback meets, in their order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.primitives.switches import Switch
from pullback.support.memory import Array

# Margins, and whether they break at every whole number.
Notes = list[tuple[Any, Any]]
# Calls the callback with a time, and perhaps a state, and adds to the notes.
Reader = Callable[..., Any]


def note(switch: Switch, notes: Notes, /, *args: Any, **kwargs: Any) -> None:
    if switch.spares and len(args) > 1 and isinstance(args[1], int | float) and switch.spares(args[1]):
        return
    if switch.is_complex and not any(map(np.iscomplexobj, args)):
        return
    try:
        margins = switch.margins(*args, **kwargs)
        notes.append((margins if isinstance(margins, float) else np.real(margins).astype(float), switch.repeats))
    except (ArithmeticError, ValueError, TypeError, AttributeError, IndexError):
        # As for a sort of tuples, or a call that is about to raise.
        pass


def note_outcome(notes: Notes, *results: Any) -> None:
    """For a function that declares no margins. Integers that come from floats are a switch all the same."""
    for result in results:
        if type(result) is tuple:
            note_outcome(notes, *result)
        elif isinstance(result, int | np.generic | np.ndarray) and np.result_type(result).kind in "biu":
            notes.append((np.add(result, 0.5), True))


class Reading:
    """Where all `labels` stay the same, the callback is smooth."""

    __slots__ = ("key", "labels", "place", "repeats", "values")

    def __init__(self, place: float, notes: Notes) -> None:
        self.place = place
        if all([isinstance(margins, float) for margins, _ in notes]):
            both: Array = np.array(notes, float).reshape(-1, 2)
            self.values, self.repeats = both[:, 0], both[:, 1]
        else:
            self.values = np.concatenate([margins for margins, _ in notes], None)
            self.repeats = np.concatenate([np.full(np.size(margins), does) for margins, does in notes])
        self.labels: Array = np.where(self.repeats, np.floor(self.values), np.sign(self.values))
        # So that a negative zero has the same bytes.
        self.labels += 0.0
        self.labels[self.labels != self.labels] = 0.5
        self.key = self.labels.tobytes()

    def crossing(self, other: Reading, at: int) -> float:
        """The share of the way to `other` at which a straight line says that this margin breaks. It may be NaN."""
        level = self.labels[at] + (other.labels[at] > self.labels[at]) if self.repeats[at] else 0.0
        return float((level - self.values[at]) / (other.values[at] - self.values[at]))


def distances(run: list[Reading]) -> Array:
    """For readings with the same labels: how far each margin is from breaking, by reading."""
    first = run[0]
    values: Array = np.array([each.values for each in run])
    if not first.repeats.any():
        return abs(values)
    below = values - first.labels
    return np.hstack([np.where(first.repeats, below, np.abs(values)), np.where(first.repeats, 1 - below, 1)])


def closest_approaches(readings: list[Reading]) -> Notes:
    """What a solver's call counts as, to a callback that makes it: each margin where it comes nearest to breaking."""
    found: Notes = []
    for size in sorted({len(each.labels) for each in readings}):
        group = [each for each in readings if len(each.labels) == size]
        values, labels = np.array([each.values for each in group]), np.array([each.labels for each in group])
        sizes = np.abs(values - np.where(group[0].repeats, np.round(values), 0))
        # One that breaks within the call is that solver's own affair.
        stays = (labels == labels[0]).all(0) & (sizes.min(0) >= 1e-6 * sizes.max(0))
        found.append((np.where(stays, values[sizes.argmin(0), np.arange(size)], 0.5), group[0].repeats))
    return found
