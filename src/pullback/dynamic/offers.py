"""When dynamic code tries a region as static code.

Trying has a fixed cost of many operations, and lowering that of thousands. So a region that cannot be static, or is too
brief to gain from it, is passed over for ever longer stretches.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from time import perf_counter
from types import CellType, FrameType
from typing import Any

import numpy as np

from pullback.dynamic import static_calls
from pullback.dynamic.level import Level
from pullback.dynamic.reach import TooFar, reachable, varies
from pullback.dynamic.remembered import variables
from pullback.jit.cache import Site
from pullback.settings import settings
from pullback.syntax import scopes
from pullback.syntax.regions import Region

_ALWAYS = itertools.repeat(True).__next__
_LONGEST_REST = 8192
# The seconds that a region may lose, and the most that it can have in hand.
_ALLOWANCE = 2e-4
_MOST_CREDIT = 1e-2
# Work on an array of this size repays lowering within a few calls.
_LARGE = 10_000
# So many patterns of types are lowered without waiting, for a region with a loop.
_EAGER_PATTERNS = 2
_FARTHEST_LOOK = 60
# After a pause for lowering, the program runs so many times as long before the next.
_PATIENCE = 2


class _Account:
    def __init__(self, region: Region, is_library: bool) -> None:
        self.site, self.is_eager = Site(region), region.urgent and not is_library
        self.rests = self.waits = 0
        self.balance = _ALLOWANCE


class _Pace:
    """When lowering may go on, for the regions that can wait."""

    resumes = 0.0


class Offers:
    """Those of one function. Its code finds the list of tests in `cell`."""

    def __init__(self, regions: list[Region], is_library: bool) -> None:
        self.accounts = [_Account(region, is_library) for region in regions]
        self.tests: list[Callable[[], bool]] = [_ALWAYS] * len(regions)
        self.cell, self.cell_for_all = CellType(self.tests), CellType(list(self.tests))

    def attempt(self, level: Level, number: int, frame: FrameType) -> dict[str, Any] | None:
        account, is_allowed = self.accounts[number], settings.static
        if not is_selective(level):
            is_allowed &= level.observer is None or level.observer.allows_static
            return static_calls.attempt(level, account.site, frame, lambda: True)[0] if is_allowed else None
        start, known = perf_counter(), len(account.site.entries)
        outcome, spent, saved = static_calls.DECLINED
        if is_allowed:
            outcome, spent, saved = static_calls.attempt(
                level, account.site, frame, lambda: _is_due(level, account, frame)
            )
        if len(account.site.entries) > known and not account.is_eager:
            _Pace.resumes = (now := perf_counter()) + _PATIENCE * (now - start)
        if outcome is None:
            account.balance -= _ALLOWANCE / 2 if account.site.entries else 2 * _ALLOWANCE
        elif len(account.site.entries) == known:
            # The reverse pass has about the same overhead again. A pause for the compiler is no overhead.
            overhead = min(2 * (perf_counter() - start - spent), _ALLOWANCE / 2 + spent)
            account.balance = min(account.balance + saved - overhead, _MOST_CREDIT)
            account.rests = 0 if account.balance > _ALLOWANCE else account.rests
        if account.balance < 0:
            rest = itertools.repeat(False, min(settings.repeats << 2 * min(account.rests, 10), _LONGEST_REST))
            self.tests[number] = itertools.chain(rest, itertools.repeat(True)).__next__
            account.rests, account.balance = account.rests + 1, 0.0
        return outcome


def is_selective(level: Level) -> bool:
    return level.observer is None and settings.repeats > 0 and level.native != "always"


def _is_due(level: Level, account: _Account, frame: FrameType) -> bool:
    """Whether to lower a region for a new pattern of types. Each further pattern has to come up more often."""
    patterns, region = len(account.site.entries), account.site.region
    if account.is_eager and patterns < _EAGER_PATTERNS:
        return True
    scope = variables(frame)
    size = _largest_active(level, [scope[name] for name in scopes.read_names(region.statements) if name in scope])
    # Without a loop, static code is no quicker at scalars than a direct level is.
    if size < (0 if region.urgent or not level.is_direct else 1):
        return False
    account.waits += 1
    if account.waits > (0 if size >= _LARGE else 2) + patterns and perf_counter() > _Pace.resumes:
        account.waits = 0
        return True
    return False


def _largest_active(level: Level, values: list[Any]) -> int:
    """The size of an array near these values; 0 if only numbers are active, and -1 if nothing is."""
    size = -1
    try:
        for value in reachable(values, limit=_FARTHEST_LOOK, is_data_only=True):
            if varies(level, value):
                size = max(size, value.size if isinstance(value, np.ndarray) else 0)
    except TooFar:
        return max(size, 0)
    return size
