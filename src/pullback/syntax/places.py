"""The places in the user's source that an error points at."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from types import FrameType, TracebackType
from typing import Any

from pullback.errors import Location
from pullback.syntax import loading, source
from pullback.syntax.codemap import CodeMap

_MOST_CALLS_SHOWN = 12
# A frame, with the offset and the line of the instruction that it had come to.
Step = tuple[FrameType, int, int]
_locations: CodeMap[dict[tuple[int, int], Location]] = CodeMap()


def is_users(filename: str) -> bool:
    return not filename.startswith((source.PACKAGE_ROOT, loading.GENERATED_PREFIX))


def location_at(code: Any, offset: int, line: int) -> Location:
    if (known := _locations.get(code)) is None:
        known = _locations[code] = {}
    if (offset, line) not in known:
        first, last, start, end = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
        columns = None if start is None else (start, end if first == last else None)
        known[offset, line] = Location(code.co_filename, first or line, code.co_name, columns)
    return known[offset, line]


def steps_of(trace: TracebackType | None) -> list[Step]:
    found = []
    while trace is not None:
        found.append((trace.tb_frame, trace.tb_lasti, trace.tb_lineno))
        trace = trace.tb_next
    return found


def shown(steps: list[Step]) -> list[Location]:
    """The user's own calls, and the last step if that is in a package."""
    steps = [step for step in steps if is_users(step[0].f_code.co_filename)]
    kept = [step for at, step in enumerate(steps) if at in (0, len(steps) - 1) or not source.is_library(step[0].f_code)]
    del kept[_MOST_CALLS_SHOWN // 2 : -_MOST_CALLS_SHOWN // 2]
    return [location_at(frame.f_code, offset, line) for frame, offset, line in kept]


def user_calls(trace: TracebackType | None) -> list[Location]:
    return shown(steps_of(trace))


def from_outside(remedy: str, steps: list[Step]) -> str:
    """A way out that needs no change to the package, if the last of these steps is in one."""
    frames = [frame for frame, _, _ in reversed(steps) if is_users(frame.f_code.co_filename)]
    inside = list(itertools.takewhile(lambda frame: source.is_library(frame.f_code), frames))
    for frame in reversed(inside):
        module, path = str(frame.f_globals.get("__name__")), frame.f_code.co_qualname.removesuffix(".__init__")
        package, (first, *rest) = module.partition(".")[0], path.split(".")
        found = frame.f_globals.get(first)
        for name in rest:
            found = inspect.getattr_static(found, name, None)
        if found is None or package in sys.stdlib_module_names:
            continue
        path += ".fget" * isinstance(found, property) + ".func" * isinstance(found, functools.cached_property)
        return (
            f"{remedy}. Or "
            * (package in source.STATELESS_PACKAGES and bool(remedy))
            + f"give {path} a rule in your own code (see docs/custom-rules.md), which needs no change to {package}:\n"
            f"    from {module} import {first}\n"
            f"    pullback.rrule({path})(rule)  # rule(*args, **kwargs) gives (result, back)\n"
            "  or, if no derivative is wanted through it:\n"
            f"    pullback.nondifferentiable({path})"
        )
    return remedy


def definition_site(function: Any) -> list[Location]:
    code = getattr(function, "__code__", None)
    return [Location(code.co_filename, code.co_firstlineno, code.co_name)] if code else []
