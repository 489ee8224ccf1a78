"""Where Python's own arithmetic raises, as tests that come before it and so can lead to a handler."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from pullback.frontend.builder import Builder
from pullback.frontend.values import FALSE, Value, is_number, number_of
from pullback.ir import Const

# For each function: comparisons of its last operand that hold together where it raises, and what it raises.
_Test = tuple[Callable[[Any, Any], Any], float]
_RAISES: dict[Any, list[tuple[list[_Test], type[Exception]]]] = {
    **{function: [([(operator.le, 0)], ValueError)] for function in (math.log, math.log2, math.log10)},
    **{f: [([(operator.gt, 1)], ValueError), ([(operator.lt, -1)], ValueError)] for f in (math.asin, math.acos)},
    math.log1p: [([(operator.le, -1)], ValueError)],
    math.sqrt: [([(operator.lt, 0)], ValueError)],
    math.exp: [([(operator.gt, math.log(sys.float_info.max)), (operator.lt, math.inf)], OverflowError)],
    **{f: [([(operator.eq, 0)], ZeroDivisionError)] for f in (operator.truediv, operator.floordiv, operator.mod)},
}


def check_domain(code: Builder, function: Callable[..., Any], args: list[Value]) -> None:
    if not (code.catching and code.catching.is_open and function in _RAISES and all(map(is_number, args))):
        return
    classes = {kind.cls for each in args for kind in number_of(each).members}
    is_real = all(number_of(each).is_scalar and number_of(each).only_dtypes("if") for each in args)
    # NumPy's scalars divide by zero without raising.
    if not is_real or (len(args) != 1 if function.__module__ == "math" else not classes <= {int, float}):
        return

    def all_hold(tests: list[_Test]) -> Value:
        holds = code.compute(tests[0][0], args[-1], Const(tests[0][1]))
        return code.choose(holds, lambda: all_hold(tests[1:]), lambda: FALSE) if tests[1:] else holds

    for tests, exception in _RAISES[function]:
        code.choose(all_hold(tests), lambda: code.throw(exception, is_exact=True), lambda: None)  # noqa: B023
