"""When to compile. A one-off call never waits for it; code that is hot, or plainly long, gets its kernels."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from pullback.backend.llvm import disk

# About what the first compilation in a process takes.
_COMPILE_SECONDS = 0.5
# What the kernels of one module may take to make, unless its static code has run for far longer.
_BUDGET, _LARGEST_BUDGET = 4.0, 30.0
# Code is taken to go on for a few times as long as it has run. For more than the budget, that is not taken on trust.
_HOPE, _CAUTION = 3, 10
# Only the forward pass is timed.
_BOTH_PASSES = 4
# What a call costs besides, until it has settled and has a fast path.
_GENERAL_WAY = 3e-5


class Hotness:
    """What one generated module has cost so far."""

    def __init__(self, text: str) -> None:
        self.text, self.calls, self.seconds = text, 0, 0.0
        self.coming, self.threshold, self.budget = 0.0, _COMPILE_SECONDS, _BUDGET

    def timed(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def timed_run(*values: Any) -> Any:
            start = time.perf_counter()
            try:
                return run(*values)
            finally:
                self.seconds += _BOTH_PASSES * (time.perf_counter() - start)

        return timed_run

    def is_due(self, predict: Callable[[], float]) -> bool:
        """`predict` gives the seconds of the coming call. It is asked ever less often."""
        self.calls += 1
        self.seconds += _GENERAL_WAY
        if self.calls == 1 and disk.read(disk.key_of(self.text), ".hot") is not None:
            self.coming = math.inf
            return True
        self.coming = 0.0 if self.calls & (self.calls - 1) else predict()
        return self.seconds + self.coming > self.threshold

    def repays(self, seconds: float, is_beyond_budget: bool) -> bool:
        """Whether to spend this long on compiling now. If not, `is_due` says when."""
        self.threshold = seconds * _CAUTION if is_beyond_budget else seconds / _HOPE
        if is_beyond_budget:
            self.budget = _LARGEST_BUDGET
        return self.seconds + self.coming > self.threshold

    def remember(self) -> None:
        """The next process then looks for the kernels at once."""
        if disk.read(key := disk.key_of(self.text), ".hot") is None:
            disk.write(key, ".hot", b"")
