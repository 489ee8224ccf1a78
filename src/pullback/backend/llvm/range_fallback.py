"""Leaves the rare arguments that a formula does not cover to the C library, in a loop that is still vectorised.

A branch around the library's function would keep the loop scalar. So the branch is in a function of its own, and LLVM
is told of versions for whole vectors, which test all their lanes at once.
"""

from __future__ import annotations

from pullback.backend.llvm.assembly import DOUBLE, PURE, Module, Value

_LANES = (2, 4, 8)


def with_outliers(name: str, limit: float, x: Value, found: Value) -> Value:
    """`found` if `x` is within `limit` of zero, and otherwise what the library's function `name` gives for `x`."""
    module, title = x.code.module, f"wide_{name}"
    if title not in module.functions:
        for lanes in _LANES:
            _version(module, f"{title}_{lanes}", name, limit, lanes, "")
        variants = ",".join(f"_ZGV_LLVM_N{lanes}vv_{title}({title}_{lanes})" for lanes in _LANES)
        _version(module, title, name, limit, 1, f'"vector-function-abi-variant"="{variants}"')
    return x.code.call(module.functions[title], x, found)


def _version(module: Module, title: str, name: str, limit: float, lanes: int, attribute: str) -> None:
    """It is public, or LLVM would drop or change it before it vectorises."""
    type, suffix = (DOUBLE, "f64") if lanes == 1 else (f"<{lanes} x {DOUBLE}>", f"v{lanes}f64")
    code = module.function(title, type, [type, type], f"noinline {PURE} {attribute}", linkage="external")
    (x, found), bound = code.args, code.constant(limit, DOUBLE)
    bounds = bound.text if lanes == 1 else f"<{', '.join([str(bound)] * lanes)}>"
    size = code.external(f"llvm.fabs.{suffix}", type, x)
    is_outlier = code.emit("i1" if lanes == 1 else f"<{lanes} x i1>", f"fcmp ogt {size}, {bounds}")
    with code.when(code.emit("i1", f"icmp ne {is_outlier.cast('bitcast', f'i{lanes}')}, 0"), is_rare=True):
        code.give(code.emit(type, f"select {is_outlier}, {code.external(f'llvm.{name}.{suffix}', type, x)}, {found}"))
    code.give(found)
