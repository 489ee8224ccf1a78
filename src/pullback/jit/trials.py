"""Times a new kernel beside the static code that it stands in for, so that one which is slower can be dropped."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any

from pullback.primitives.strong_zero import Maskable, with_strong_zero

Pullback = Callable[..., tuple[Any, Any]]
# Whether each call in turn goes to the kernel. The first is not timed, since it compiles and finds memory.
_TURNS = (True, True, True, *(False, True) * 4)
# A kernel stays at once if it is so many times quicker than the static code is, or than it is expected to be.
_PLAINLY_QUICKER = 3
# Less than this may be noise.
_PLAINLY_SLOWER = 1.2


class Trial:
    """A sample is both passes of one call. `expected` is that of the static code, by the cost model."""

    def __init__(self, expected: float, drop: Callable[[], None]) -> None:
        self.expected, self.drop, self.turn = expected, drop, 0
        self.samples: dict[bool, list[float]] = {True: [], False: []}

    @property
    def is_open(self) -> bool:
        return self.turn < len(_TURNS)

    def run(self, kernel: Pullback, static: Pullback, args: tuple[Any, ...]) -> tuple[Any, Any]:
        turn, self.turn = self.turn, self.turn + 1
        is_kernel, start = turn >= len(_TURNS) or _TURNS[turn], perf_counter()
        result, back = (kernel if is_kernel else static)(*args)
        if turn and back is None:
            self.note(is_kernel, perf_counter() - start)
        return result, _Timed(self, is_kernel, back, perf_counter() - start) if turn and back else back

    def note(self, is_kernel: bool, seconds: float) -> None:
        self.samples[is_kernel].append(seconds)
        kernel, static = self.samples[True], self.samples[False]
        if kernel and _PLAINLY_QUICKER * min(kernel) < min(static, default=self.expected):
            self.turn = len(_TURNS)
        elif len(static) == _TURNS.count(False) and len(kernel) == _TURNS.count(True) - 1:
            is_slower = all(f(kernel) > _PLAINLY_SLOWER * f(static) for f in (min, statistics.median))
            if is_slower:
                self.drop()


class _Timed(Maskable):
    def __init__(self, trial: Trial, is_kernel: bool, back: Callable[..., Any], seconds: float) -> None:
        self.note: Callable[[float], None] | None = lambda more: trial.note(is_kernel, seconds + more)
        self.back = back

    def __call__(self, *given: Any) -> Any:
        start, note, self.note = perf_counter(), self.note, None
        found = self.back(*given)
        if note:
            note(perf_counter() - start)
        return found

    def with_strong_zero(self) -> Callable[..., Any]:
        return with_strong_zero(self.back)
