"""Elementwise functions whose adjoints call helpers. A kernel gets each adjoint over scalars, with those inlined."""

from __future__ import annotations

import functools
import math
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np

from pullback import ir
from pullback.ad.pullbacks import NO_LINE
from pullback.errors import NotStatic, describe
from pullback.frontend.builder import Builder
from pullback.frontend.facts import Restart
from pullback.frontend.iteration import all_items
from pullback.frontend.numerics import as_atom
from pullback.frontend.statements import UPCALLS, formula_builder
from pullback.frontend.values import Value
from pullback.ir import Atom, Const, Var, number_of
from pullback.loops import cost, scalar_ops
from pullback.loops.adjoint_check import has_scalar_adjoint
from pullback.loops.scalarise.arrays import Array, Arrays
from pullback.loops.scalarise.expansions import EXPANSIONS, DType, Expansion, as_array, elementwise
from pullback.loops.scalarise.scalars import DOUBLE, FLOAT
from pullback.passes.dce import dce
from pullback.passes.decompose import parts_of
from pullback.primitives.adjoints import adjoint_of, parameter_names, pruned
from pullback.primitives.registry import Function, Rule, built_in
from pullback.support.errstate import restore_errstate
from pullback.syntax.source import is_rule
from pullback.util.context import setting

# For the compiler, to which one adjoint may add no more than this.
_SECONDS = 1.0
_GAMMAS = (math.gamma, math.lgamma)
# An adjoint needs only the values of the functions that it calls, which may include its own.
_in_adjoint: ContextVar[bool] = ContextVar("in_adjoint", default=False)


def _on_reals(code: Builder, function: Function, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A call of a primitive, where every value is one real number. The library's own helpers are inlined."""
    if function in (np.real, np.any, np.all, np.asarray) and len(args) == 1:
        return args[0]
    if function is np.imag:
        return Const(0.0)
    if function is np.clip and len(args) == 3:
        # A kernel's own would bail out at unusual bounds.
        return UPCALLS.apply(code, np.minimum, [UPCALLS.apply(code, np.maximum, args[:2], {}), args[2]], {})
    if isinstance(function, FunctionType) and is_rule(function.__code__):
        # A copy has no entry.
        return code.call(Const(FunctionType(function.__code__, function.__globals__)), args, kwargs)
    found = UPCALLS.apply(code, function, args, kwargs)
    return UPCALLS.apply(code, np.float64, [found], {}) if function is np.where else found


def _is_known(op: ir.Op) -> bool:
    if not isinstance(op, ir.Apply):
        return isinstance(op, ir.If | ir.Copy | ir.Loop)
    is_real = not any(scalar_ops.is_complex(each) or number_of(each).ndim for each in (*op.results, *op.args))
    return is_real and bool(op.function in EXPANSIONS or scalar_ops.scalar_function(op) or parts_of(op))


def _without_errstate(op: ir.Op) -> ir.Block:
    """A kernel gives no warnings."""
    return [] if isinstance(op, ir.Apply) and op.function in (np.seterr, restore_errstate) else [op]


def _cotangent(rule: Rule, name: str, count: int) -> ir.Function | None:
    """Of one operand, as a function of `dy`, `y` and all the operands. None if that takes more than arithmetic."""
    # Scalarising looks expansions up, so that module imports this one.
    from pullback.loops.scalarise.functions import scalarise

    code, params = formula_builder(NO_LINE, UPCALLS._replace(apply=_on_reals)), [Var(FLOAT) for _ in range(2 + count)]
    try:
        (found,) = all_items(code, code.call(Const(pruned(rule, (name,)).function), params, {}))
        lowered = ir.Function(name, params, [], [as_atom(code, found)], NO_LINE)
        lowered.body = ir.expanded(code.block, _without_errstate)
        if not all(map(_is_known, ir.walk(lowered.body))):
            return None
        made = scalarise(dce(lowered), (None,) * len(params), set(), _SECONDS).function
    except (NotStatic, Restart):
        return None
    for op in ir.walk(made.body):
        # A reverse kernel cannot bail out.
        if not _is_known(op) or not all(map(scalar_ops.is_scalar, op.defined())):
            return None
        if isinstance(op, ir.Apply | ir.Loop):
            op.safe = True
    return made


@functools.cache
def _expansion(function: Function, count: int) -> Expansion | None:
    rule = built_in(function)
    if not isinstance(rule, Rule) or not rule.elementwise or has_scalar_adjoint(function, count):
        return None
    names = parameter_names(rule, function, count, ())
    varying = (at for at, name in enumerate(names) if name in adjoint_of(rule).varying)
    with setting(_in_adjoint, True):
        cotangents = {at: _cotangent(rule, names[at], count) for at in varying}
    if not any(cotangents.values()):
        return None

    def expand(code: Arrays, result: DType, *operands: Any) -> Array:
        if result != DOUBLE or len(operands) != count:
            raise NotStatic("it is compiled only for doubles")
        for at in (at for at, each in cotangents.items() if each is None):
            if (
                at not in code.inactive_args
                and not isinstance(operands[at], Const)
                and as_array(code, operands[at]).dtype.kind == "f"
            ):
                raise NotStatic(f"kernels have no derivative of {describe(function)} in `{names[at]}`")
        if function in _GAMMAS and code.rounding is ir.Rounding.EXACT:
            raise NotStatic("its result is compared, and the C library rounds it otherwise than Python")

        def formula(*elements: Atom) -> Atom:
            args = [code.cast(each, DOUBLE) for each in elements]

            def gradients(y: Var, dy: Var) -> list[tuple[Atom, Atom]]:
                return [(args[at], _inlined(code, each, dy, y, *args)) for at, each in cotangents.items() if each]

            return code.with_gradient(code.call(function, *map(code.detached, args)), gradients)

        return elementwise(code, result, formula, operands, 2 * cost.LIGHT)

    return expand


def _inlined(code: Arrays, function: ir.Function, *args: Atom) -> Any:
    values: dict[Var, ir.Operand] = dict(zip(function.params, args, strict=True))
    for op in ir.cloned(function.body, values):
        code.emit(op)
    return ir.substituted(function.results[0], values.__getitem__)


def with_inlined_adjoint(function: Any) -> Expansion | None:
    """For a function whose value a kernel gets from a library, unless reverse mode can use its adjoint as it is."""
    if _in_adjoint.get():
        return None
    if function in _GAMMAS:
        return _expansion(function, 1)
    return _expansion(function, function.nin) if scalar_ops.is_external(function) else None
