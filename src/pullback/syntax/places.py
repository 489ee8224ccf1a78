"""The places in the user's source that an error points at."""

from __future__ import annotations

import itertools
from types import TracebackType
from typing import Any

from pullback.errors import Location
from pullback.syntax import loading, source

_MOST_CALLS_SHOWN = 12


def is_users(filename: str) -> bool:
    return not filename.startswith((source.PACKAGE_ROOT, loading.GENERATED_PREFIX))


def location_at(code: Any, offset: int, line: int) -> Location:
    first, last, start, end = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
    columns = None if start is None else (start, end if first == last else None)
    return Location(code.co_filename, first or line, code.co_name, columns)


def user_calls(trace: TracebackType | None) -> list[Location]:
    """The user's calls that led to a refusal, and the first step into a library."""
    found: list[Location] = []
    while trace is not None:
        if is_users(trace.tb_frame.f_code.co_filename):
            found.append(location_at(trace.tb_frame.f_code, trace.tb_lasti, trace.tb_lineno))
        trace = trace.tb_next
    half = _MOST_CALLS_SHOWN // 2
    return found if len(found) <= _MOST_CALLS_SHOWN else found[:half] + found[-half:]


def definition_site(function: Any) -> list[Location]:
    code = getattr(function, "__code__", None)
    return [Location(code.co_filename, code.co_firstlineno, code.co_name)] if code else []
