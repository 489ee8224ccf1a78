"""The time that each line takes, by tracing the code that runs."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from pullback.backend.python.modules import LINES
from pullback.dynamic.rewrite import RUNTIME
from pullback.syntax.places import is_users
from pullback.syntax.source import PACKAGE_ROOT, is_library_file

Place = tuple[str, int]
# The user's line, and the line of an installed package that it has led to.
Account = tuple[Place, Place | None]
NOWHERE: Account = (("", 0), None)

# What only a first call does, or only `explain`.
_PREPARING = ("frontend", "passes", "loops", "backend", "syntax", "ad", os.path.join("api", "explain"))
_UNTIMED = (*(os.path.join(PACKAGE_ROOT, name, "") for name in _PREPARING), "<frozen importlib")


class Clock:
    """Its own work is left out, as is all transforming and compiling."""

    def __init__(self, timed: Collection[CodeType]) -> None:
        """`timed` has the functions of `explain` that go on to do the real work."""
        self._timed = timed
        self.seconds: dict[Account, float] = defaultdict(float)
        self.account = NOWHERE
        self._since = 0.0
        self._is_paused = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        outer, self._since = sys.gettrace(), perf_counter()
        sys.settrace(self._called)
        try:
            yield
        finally:
            sys.settrace(outer)
            self._is_paused, self.account = False, NOWHERE

    def charged(self, step: Callable[..., None]) -> Callable[..., None]:
        """A step of the reverse pass, whose time is that of the line that is running now."""
        return _Charged(step, self.account)

    def _switch(self, account: Account) -> None:
        self.seconds[self.account] += perf_counter() - self._since
        self.account, self._since = account, perf_counter()

    def _called(self, frame: FrameType, event: str, _: Any) -> Any:
        if self._is_paused:
            return None
        code, before = frame.f_code, self.account
        if code is _Charged.__call__.__code__:
            self._switch(frame.f_locals["self"].account)
            return self._tracer(before, lambda _: self.account)
        if code.co_filename.startswith(_UNTIMED) and code not in self._timed:
            self._switch(before)
            self._is_paused, frame.f_trace_lines = True, False
            return self._resumed
        if (lines := frame.f_globals.get(LINES)) is not None:
            return self._tracer(before, lambda at: _account(lines[at][:2], before) if at in lines else self.account)
        if _is_shown(code.co_filename, RUNTIME in code.co_freevars):
            return self._tracer(before, lambda at: _account((code.co_filename, at), before))
        return None

    def _tracer(self, before: Account, account_of: Callable[[int], Account]) -> Any:
        def traced(frame: FrameType, event: str, _: Any) -> Any:
            self.seconds[self.account] += perf_counter() - self._since
            self.account = before if event == "return" else account_of(frame.f_lineno)
            self._since = perf_counter()
            return traced

        return traced

    def _resumed(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "return":
            self._is_paused, self._since = False, perf_counter()
        return self._resumed


@functools.lru_cache(maxsize=1024)
def _is_shown(filename: str, is_transformed: bool) -> bool:
    """The time of any other code is its caller's."""
    if is_library_file(filename):
        return is_transformed and is_users(filename) and f"{os.sep}site-packages{os.sep}" in filename
    return is_users(filename) and bool(linecache.getlines(filename))


def _account(place: Place, caller: Account) -> Account:
    return (caller[0], place) if is_library_file(place[0]) else (place, None)


class _Charged:
    __slots__ = ("account", "step")

    def __init__(self, step: Callable[..., None], account: Account) -> None:
        self.step, self.account = step, account

    def __call__(self, cotangents: Any) -> None:
        self.step(cotangents)
