"""The shortest way from a call to its derivative, for a pure specialisation that has settled into its final form.

A fast path gives None whenever anything is out of the ordinary. Nothing has changed then, and the general way runs.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Sequence
from itertools import compress
from math import isfinite
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback import ir
from pullback.ad.pullbacks import NO_LINE
from pullback.backend.python.modules import Module
from pullback.ir import Operand, Var, number_of
from pullback.ir.types import UNKNOWN
from pullback.jit.overflows import is_finite
from pullback.jit.specialisations import CallSpecialisation
from pullback.passes.dce import dce
from pullback.settings import epoch, native_mode, statistics
from pullback.support.buffers import has_nan
from pullback.util import numpy_errors
from pullback.util.context import detecting, enclosing
from pullback.util.locks import not_collecting

if TYPE_CHECKING:
    from pullback.jit.drivers import Driver

# From the function, its arguments and its keywords, and `out` or None: the value and the gradients.
FastPath = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], tuple[Any, tuple[Any, ...]] | None]


def _has_settled(specialised: CallSpecialisation) -> bool:
    is_final = specialised.compiled is specialised and not any(kernel.is_on_trial for kernel in specialised.kernels)
    return is_final and specialised.is_pure and not specialised.meets_nan


def forward_fast_path_for(
    specialised: CallSpecialisation, code: CodeType, count: int, positions: tuple[int, ...]
) -> Callable[..., Any] | None:
    """It stands in for `pushforward` of a plain function with `count` arguments and tangents at `positions`."""
    if not _has_settled(specialised) or positions != tuple(sorted(positions)):
        return None
    if specialised.fast_path is None:
        guard, run, born = specialised.guard.function(specialised.params), specialised.run, epoch.number
        moving = [at in positions for at in range(count)]

        def fast_path(function: Any, args: Any, tangents: Any) -> Any:
            is_usual = type(function) is FunctionType and function.__code__ is code
            if not (is_usual and type(args) is type(tangents) is tuple and moving == [x is not None for x in tangents]):
                return None
            values = guard(function, (*args, *compress(tangents, moving)), {})
            if values is None or epoch.number != born or enclosing.get() or native_mode(None) != specialised.native:
                return None
            if specialised.meets_nan or numpy_errors.are_raised():
                return None
            try:
                found = run(*values)
            except Exception:
                return None
            if has_nan(found[1]):
                specialised.meets_nan = True
                return None
            if not is_finite(found[0]):
                return None
            statistics.hits += 1
            return found

        specialised.fast_path = fast_path
    return specialised.fast_path


def fast_path_for(specialised: CallSpecialisation) -> FastPath | None:
    if not _has_settled(specialised):
        return None
    result = specialised.program.result
    is_loss = (
        specialised.seeds == [((), result)] and number_of(result).is_scalar and not number_of(result).has_dtype("c")
    )
    if is_loss and specialised.fast_path is None:
        kernels = specialised.kernels
        driver = (
            next(iter(kernels[0].drivers.values()), None) if len(kernels) == 1 and not kernels[0].is_dropped else None
        )
        specialised.fast_path = (driver and driver.has_whole and _in_one_kernel(specialised, driver)) or _in_two_passes(
            specialised
        )
    found: FastPath | None = specialised.fast_path
    return found


def _in_two_passes(specialised: CallSpecialisation) -> FastPath:
    guard, run, born = specialised.guard.function(specialised.params), specialised.run, epoch.number
    has_kernels = bool(specialised.kernels)

    def fast_path(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        values = guard(function, args, kwargs)
        if values is None or out is not None or epoch.number != born or enclosing.get() or detecting.get():
            return None
        if has_kernels and numpy_errors.are_raised():
            return None
        try:
            y, back = run(*values)
            gradients = numpy_errors.IGNORING.copy().run(back, 1.0)
        except Exception:
            return None
        statistics.hits += 1
        if has_nan(gradients):
            specialised.meets_nan = True
            return None
        return (y, gradients) if isfinite(y) else None

    callees = ir.functions_from(specialised.entry)[1:]
    may_recurse = any(isinstance(op, ir.Call) for callee in callees for op in ir.walk(callee.body))
    return _uncollected(fast_path) if may_recurse else fast_path


def _uncollected(fast_path: FastPath) -> FastPath:
    """Each step of a recursion leaves a closure that dies with the call. If they age, the whole heap is searched.

    Static code makes no cycles, so nothing waits for the collector, unless another thread is running.
    """

    def paused(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        if threading.active_count() > 1:
            return fast_path(function, args, kwargs, out)
        with not_collecting():
            return fast_path(function, args, kwargs, out)

    return paused


def _in_one_kernel(specialised: CallSpecialisation, driver: Driver) -> FastPath | None:
    """The kernel's two passes back to back, writing straight into the gradient's arrays."""
    part, calling, mirror = (
        driver.plan.function,
        driver.plan.calling,
        ir.Tuple(tuple(specialised.program.gradients or ())),
    )
    buffers, values = ([part.params[at] for at in each] for each in (calling.buffers, calling.values))
    is_packed = any(var.type == UNKNOWN for var in ir.variables([mirror]))
    if is_packed or {*buffers, *values} != {var for var in ir.variables([mirror]) if number_of(var).has_dtype("f")}:
        return None
    glue = [_allocation(part.params, buffers), _assembly(mirror, buffers, values), _disassembly(mirror, buffers)]
    allocate, assemble, take_apart = Module(glue).load()
    guard, whole, otherwise, born = (
        specialised.guard.function(part.params),
        driver.whole,
        _in_two_passes(specialised),
        epoch.number,
    )
    arrays = [at for at, var in enumerate(part.params) if number_of(var).is_array]

    def fast_path(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        given = guard(function, args, kwargs)
        if given is None or epoch.number != born or enclosing.get() or detecting.get() or numpy_errors.are_raised():
            return None
        if out is None:
            cotangents = allocate(*given)
        else:
            try:
                cotangents = take_apart(out)
            except (LookupError, TypeError):
                return None
            if not _may_hold(cotangents, [given[at] for at in calling.buffers], [given[at] for at in arrays]):
                return None
        found = whole(given, cotangents)
        if found is None:
            return otherwise(function, args, kwargs, out)
        if not isfinite(found[0]):
            return None
        statistics.hits += 1
        return found[0], (not values and out) or assemble(*cotangents, *found[1])

    return fast_path


def _may_hold(cotangents: Sequence[Any], models: list[Any], others: list[Any]) -> bool:
    """Whether they are like their models, and share memory with nothing."""
    for made, model in zip(cotangents, models, strict=True):
        if not (
            type(made) is np.ndarray and made.shape == model.shape and made.dtype is model.dtype and made.flags.carray
        ):
            return False
        for other in others:
            if not (made.base is other.base is None and made is not other) and np.may_share_memory(made, other):
                return False
        others.append(made)
    return True


def _allocation(params: list[Var], buffers: list[Var]) -> ir.Function:
    code = ir.Builder(NO_LINE)
    made = [code.apply(np.empty, x.type, ir.ShapeOf((x,)), number_of(x).cotangent_dtype.type) for x in buffers]
    return ir.Function("allocate", params, code.block, [ir.Tuple(tuple(made))], code.line)


def _assembly(mirror: Operand, buffers: list[Var], values: list[Var]) -> ir.Function:
    """From the cotangents of the inputs to the gradients."""
    code = ir.Builder(NO_LINE)
    leaves: dict[Var, Operand] = {
        var: code.apply(next(iter(number_of(var).members)).cls, var.type, var) for var in values
    }
    made = ir.substituted(mirror, lambda var: var if var in buffers else leaves.get(var, ir.Const(None)))
    return ir.Function("assemble", [*buffers, *values], code.block, [made], code.line)


def _disassembly(mirror: Operand, buffers: list[Var]) -> ir.Function:
    """From gradients to their arrays. A record of attributes is indexed by position."""
    code, gradients, found = ir.Builder(NO_LINE), Var(UNKNOWN, "out"), dict[Operand, Operand]()

    def visit(operand: Operand, value: Var) -> None:
        found[operand] = value
        is_record = isinstance(operand, ir.Struct) and operand.construction is ir.Construction.RECORD
        for at, (key, item) in enumerate(operand.children().items() if isinstance(operand, ir.Container) else ()):
            visit(item, code.apply(operator.getitem, UNKNOWN, value, ir.Const(at if is_record else key)))

    visit(mirror, gradients)
    return dce(
        ir.Function("take_apart", [gradients], code.block, [ir.Tuple(tuple(found[var] for var in buffers))], code.line)
    )
