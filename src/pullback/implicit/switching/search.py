"""Brackets the places at which the labels of a callback's switches change.

Between two readings with the same labels, a margin may still have gone through zero and back. It then has a minimum
there that is sharp for its height, and that is followed down.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from pullback.implicit.switching.readings import Notes, Reading, distances

# Relative to its place, the width of a bracket.
NARROWEST = 1e-13
# How much sharper than its neighbours suggest a minimum may be.
_CAUTION = 16
# A margin that is mere rounding breaks everywhere. So of one switch, only a few breaks are followed in each cell.
_MOST_IN_A_CELL, _MOST_CELLS = 3, 64
_MOST_ROUNDS = 100

# Two neighbours, the margins that may break between them, and whether the labels differ.
Suspect = tuple[Reading, Reading, list[int], bool]


def _dips(run: list[Reading]) -> Iterator[Suspect]:
    if len(run) == 2:
        yield run[0], run[1], [-1], False
        return
    heights, places = distances(run), np.array([each.place for each in run])[:, None]
    widths = places[1:] - places[:-1]
    slopes = (heights[1:] - heights[:-1]) / widths
    bends = (slopes[1:] - slopes[:-1]) / (widths[1:] + widths[:-1])
    bends = np.fmax(bends, -0.1 * bends)
    bends = np.concatenate([bends[:1], bends, bends[-1:]])
    roots = np.sqrt(heights)
    # A parabola through both ends, with that bend, reaches zero.
    is_deep = _CAUTION * widths**2 * np.fmax(bends[1:], bends[:-1]) > (roots[1:] + roots[:-1]) ** 2
    if is_deep.any():
        is_lowest = np.ones(heights.shape, bool)
        is_lowest[1:] &= slopes <= 0
        is_lowest[:-1] &= slopes >= 0
        is_deep &= is_lowest[1:] | is_lowest[:-1]
        for at in np.flatnonzero(is_deep.any(1)):
            yield run[at], run[at + 1], np.flatnonzero(is_deep[at]).tolist(), False


def are_far(notes: list[Notes]) -> bool:
    """A quick test for the usual case: each margin is one number, which is far larger than its changes."""
    if len(set(map(len, notes))) > 1:
        return False
    for column in zip(*notes, strict=True):
        values, repeats = zip(*column, strict=True)
        if not all([isinstance(each, float) for each in values]) or any(repeats) or math.isnan(sum(values)):
            return False
        if not min(map(abs, values)) > 2 * max(map(abs, map(operator.sub, values, values[1:])), default=0):
            return False
    return True


class Search:
    """`read` gives the notes at some places. `found` are pairs of close places, with a break between them."""

    def __init__(self, read: Callable[[list[float]], list[Notes]], places: list[float], span: float) -> None:
        self._first, self.found, self._span = (places, read(places)), list[tuple[float, float]](), span
        self.is_plain = are_far(self._first[1])
        self._closed: set[tuple[float, ...]] = set()
        for _ in range(0 if self.is_plain else _MOST_ROUNDS):
            further = {place for suspect in self._chosen(list(self._suspects())) for place in self._next(*suspect)}
            if not further:
                break
            self.readings += map(Reading, places := sorted(further), read(places))
            self.readings.sort(key=lambda each: each.place)

    @functools.cached_property
    def readings(self) -> list[Reading]:
        return list(map(Reading, *self._first))

    def _suspects(self) -> Iterator[Suspect]:
        before = None
        for key, group in itertools.groupby(self.readings, lambda each: each.key):
            run = list(group)
            if before and (before.place, run[0].place) not in self._closed:
                size = min(len(before.labels), len(run[0].labels))
                changed = np.flatnonzero(before.labels[:size] != run[0].labels[:size]).tolist()
                yield before, run[0], changed or [-1], True
            before, whole = run[-1], (run[0].place, run[-1].place, len(run))
            if key and len(run) > 1 and whole not in self._closed:
                self._closed.add(whole)
                yield from (each for each in _dips(run) if (each[0].place, each[1].place) not in self._closed)

    def _chosen(self, suspects: list[Suspect]) -> Iterator[Suspect]:
        cells = max(1, _MOST_CELLS // (1 + len({at for each in suspects for at in each[2]})))
        counts = Counter[tuple[int, int, bool]]()
        # The last comes first, since what is next to an end matters most.
        for suspect in suspects[-1:] + suspects[:-1]:
            left, right, margins, differs = suspect
            self._closed.add((left.place, right.place))
            keys = [(at, int(left.place / self._span * cells), differs) for at in margins]
            if min(counts[key] for key in keys) < _MOST_IN_A_CELL:
                counts.update(keys)
                yield suspect

    def _next(self, left: Reading, right: Reading, margins: list[int], differs: bool) -> list[float]:
        width, narrowest = right.place - left.place, NARROWEST * max(abs(left.place), 1e-6 * self._span)
        if width <= narrowest:
            self.found += [(left.place, right.place)] * (differs or margins != [-1])
            return []
        places = [left.place + 0.47 * width]
        if differs and margins[0] >= 0 and 0 <= (share := left.crossing(right, margins[0])) <= 1 and share != 0.5:
            # The error of a straight line falls as the square of the width.
            reach = max(width * min(0.1, width / self._span), 0.4 * narrowest)
            places += [left.place + share * width - reach, left.place + share * width + reach]
        return [place for place in places if left.place < place < right.place]
