"""Tells an infinity that comes from overflow from one that is meant, or that lies at a pole.

Past an overflow, slopes such as that of `log` are zero, so a finite derivative may be far from the function's.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback import ir, tree
from pullback.errors import Location, warn
from pullback.ir import Const, Operand

if TYPE_CHECKING:
    from pullback.jit.specialisations import Specialisation


def is_finite(value: Any) -> bool:
    """Of a number, an array or a tree of them."""
    cls = type(value)
    if cls is np.float64 or cls is float:
        return math.isfinite(value)
    if cls is tuple or cls is list:
        return all(map(is_finite, value))
    if tree.is_float(value):
        return bool(np.isfinite(value).all())
    return all(map(is_finite, (tree.children(value) or {}).values()))


def _has_infinity(value: Any) -> bool:
    if tree.is_float(value):
        return bool(np.isinf(value).any())
    return any(map(_has_infinity, (tree.children(value) or {}).values()))


def warn_of_overflow(calls: list[Location]) -> None:
    warn(
        "the result is not finite because a step overflowed, so its derivative may be far from the function's",
        "use a form that stays in range, as np.logaddexp(0, x) does for log(1 + exp(x)), or scale the inputs",
        calls,
    )


def _signals(function: Callable[..., Any], args: Iterable[Any]) -> tuple[FloatingPointError | None, bool]:
    """Call again, for the error at the first overflow and for whether a pole was met. Python's floats tell neither."""
    poles: list[Any] = []
    special = sys.modules.get("scipy.special")
    with np.errstate(all="ignore", over="raise", divide="call", call=lambda *signal: poles.append(signal)):
        try:
            with special.errstate(singular="raise", domain="raise") if special else contextlib.nullcontext():
                function(*(np.float64(arg) if type(arg) is float else arg for arg in args))
        except FloatingPointError as error:
            return error, False
        except Exception:
            return None, True
    return None, bool(poles)


def step_overflowed(function: Callable[..., Any], args: Sequence[Any], operands: Any, result: Any) -> bool:
    """For a pure function of numbers, whose result is not finite."""
    error, met_pole = _signals(function, args)
    return error is not None or (not met_pole and _has_infinity(result) and is_finite(operands))


def _constants(operands: Iterable[Operand]) -> Iterator[Any]:
    for operand in operands:
        if isinstance(operand, Const):
            yield operand.value
        elif isinstance(operand, ir.Aggregate):
            yield from _constants(operand.items)


def static_overflow(specialised: Specialisation, values: Sequence[Any], result: Any) -> list[Location] | None:
    """Where static code overflowed on its way to a result that is not finite. None if it did not."""
    specialised = specialised.uncompiled
    if specialised.is_pure:
        # A region in forward mode also takes tangents, for which any will do.
        error, met_pole = _signals(
            specialised.untimed, [*values, *(values[at] for at in getattr(specialised, "takes", ()))]
        )
        if error is not None or met_pole:
            return None if error is None else specialised.locate(error) or _end(specialised)
    written = {id(array) for array in specialised.written_arrays(values)}
    operands = [*(each for op in ir.all_ops(specialised.entry) for each in op.operands()), specialised.program.result]
    given = [
        *_constants([*operands, *specialised.entry.results]),
        *(each for each in values if id(each) not in written),
    ]
    return _end(specialised) if _has_infinity(result) and is_finite(given) else None


def _end(specialised: Specialisation) -> list[Location]:
    """The last line, for want of a better one."""
    lines = [op.line for op in specialised.entry.body if op.line.filename]
    return [Location(line.filename, line.number, specialised.entry.name) for line in lines[-1:]]
