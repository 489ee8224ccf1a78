"""Leaves the rare arguments that a formula does not cover to the C library, in a loop that is still vectorised.

A branch around the library's function would keep the loop scalar. So the branch is in a function of its own, and LLVM
is told of versions for whole vectors, which test all their lanes at once.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils

_DOUBLE = llvm.DoubleType()
_LANES = (2, 4, 8)


def with_outliers(builder: Any, name: str, limit: float, x: Any, found: Any) -> Any:
    """`found` if `x` is within `limit` of zero, and otherwise what the library's function `name` gives for `x`."""
    # These functions are public, or LLVM would drop or change them before it vectorises. So their names are unique.
    module, title = builder.module, f"{builder.module.name}_{name}"
    if title not in module.globals:
        scalar = _version(module, title, name, limit, 1)
        vectors = {lanes: _version(module, f"{title}_{lanes}", name, limit, lanes) for lanes in _LANES}
        variants = ",".join(f"_ZGV_LLVM_N{lanes}vv_{title}({each.name})" for lanes, each in vectors.items())
        # llvmlite checks attributes against a list that lacks this one.
        set.add(scalar.attributes, f'"vector-function-abi-variant"="{variants}"')
    return builder.call(module.globals[title], [x, found])


def _version(module: Any, title: str, name: str, limit: float, lanes: int) -> Any:
    kind, suffix = (_DOUBLE, "f64") if lanes == 1 else (llvm.VectorType(_DOUBLE, lanes), f"v{lanes}f64")
    function = llvm.Function(module, llvm.FunctionType(kind, [kind, kind]), title)
    for attribute in ("noinline", "nounwind", "readnone", "willreturn"):
        set.add(function.attributes, attribute)
    builder, (x, found) = llvm.IRBuilder(function.append_basic_block()), function.args

    def library(intrinsic: str) -> Any:
        callee = cgutils.get_or_insert_function(module, llvm.FunctionType(kind, [kind]), f"llvm.{intrinsic}.{suffix}")
        return builder.call(callee, [x])

    is_outlier = builder.fcmp_ordered(">", library("fabs"), kind(limit))
    mask = builder.bitcast(is_outlier, llvm.IntType(lanes))
    with builder.if_then(builder.icmp_unsigned("!=", mask, mask.type(0)), likely=False):
        builder.ret(builder.select(is_outlier, library(name), found))
    builder.ret(found)
    return function
