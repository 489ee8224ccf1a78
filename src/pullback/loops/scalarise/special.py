"""SciPy's functions in terms of elements, and the lookup of every expansion."""

from __future__ import annotations

import math
import operator
import sys
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom
from pullback.loops.cost import LIGHT
from pullback.loops.scalar_ops import is_external
from pullback.loops.scalarise import (
    arranging,  # noqa: F401
    composites,  # noqa: F401
    contractions,  # noqa: F401
    positions,  # noqa: F401
    products,  # noqa: F401
    sorting,  # noqa: F401
    sums,  # noqa: F401
)
from pullback.loops.scalarise.arrays import Array, Arrays
from pullback.loops.scalarise.expansions import EXPANSIONS, ORDER_DEPENDENT, DType, Expansion, elementwise
from pullback.loops.scalarise.extremes import largest
from pullback.loops.scalarise.factorising import solve_bands
from pullback.loops.scalarise.reductions import mapped, total
from pullback.loops.scalarise.scalars import DOUBLE
from pullback.loops.scalarise.slopes import with_inlined_adjoint
from pullback.loops.scalarise.solving import SCIPY


def _expit(code: Arrays, result: DType, x: Any, /) -> Array:
    def formula(x: Atom) -> Atom:
        # The chain rule would multiply zero by infinity where the exponential overflows.
        def gradients(y: Atom, dy: Atom) -> list[tuple[Atom, Atom]]:
            return [(x, code.call(operator.mul, dy, code.call(operator.mul, y, code.call(operator.sub, 1.0, y))))]

        power = code.call(np.exp, code.call(operator.neg, code.cast(code.detached(x), DOUBLE)))
        value = code.call(operator.truediv, 1.0, code.call(operator.add, 1.0, power))
        return code.cast(code.with_gradient(value, gradients), result)

    return elementwise(code, result, formula, [x], 2 * LIGHT)


def _erf(code: Arrays, result: DType, x: Any, /) -> Array:
    def formula(x: Atom) -> Atom:
        return code.cast(code.call(math.erf, code.cast(x, DOUBLE)), result)

    return elementwise(code, result, formula, [x], 2 * LIGHT)


def _logsumexp(code: Arrays, result: DType, a: Array, /, axis: Any = None, *, keepdims: Any = False) -> Array:
    if a.dtype != DOUBLE or not a.ndim:
        raise NotStatic("it is compiled only for arrays of doubles")
    shift = largest(code, code.materialise(a) if a.weight > LIGHT else a, axis)
    powers = mapped(code, result, np.exp, mapped(code, result, operator.sub, a, shift))
    logs = mapped(code, result, np.log, total(code, result, powers, axis, keepdims=keepdims), cost=2 * LIGHT)
    return mapped(code, result, operator.add, logs, total(code, result, shift, axis, keepdims=keepdims))


def _zeta(code: Arrays, result: DType, x: Any, q: Any) -> Array:
    """SciPy's function only chooses between two ufuncs."""
    hurwitz = getattr(sys.modules.get("scipy.special._ufuncs"), "_zeta", None)
    if result != DOUBLE or q is None or not is_external(hurwitz):
        raise NotStatic("kernels have only Hurwitz's zeta function, of doubles")

    def formula(x: Atom, q: Atom) -> Atom:
        def gradients(y: Atom, dy: Atom) -> list[tuple[Atom, Atom]]:
            following = code.call(hurwitz, code.call(operator.add, x, 1.0), q)
            return [(q, code.call(operator.mul, code.call(operator.mul, code.call(operator.neg, dy), x), following))]

        # The rule refuses an order that varies.
        x, q = code.cast(x, DOUBLE), code.cast(q, DOUBLE)
        return code.with_gradient(code.call(hurwitz, code.detached(x), code.detached(q)), gradients)

    return elementwise(code, result, formula, [x, q], 2 * LIGHT)


_BY_NAME: dict[str, Expansion] = {"erf": _erf, "expit": _expit, "logsumexp": _logsumexp, "zeta": _zeta}
ORDER_DEPENDENT.update(_BY_NAME.values())


def expansion_of(function: Any) -> Expansion | None:
    """SciPy is never imported: a program that calls it has done so."""
    name = getattr(function, "__name__", "")
    if name in _BY_NAME and function is getattr(sys.modules.get("scipy.special"), name, None):
        return _BY_NAME[name]
    if name in SCIPY and function is getattr(sys.modules.get("scipy.linalg"), name, None):
        return SCIPY[name]
    if name == "_solve_bands" and function is getattr(sys.modules.get("pullback.primitives.scipy.solvers"), name, None):
        return solve_bands
    return EXPANSIONS.get(function) or with_inlined_adjoint(function)
