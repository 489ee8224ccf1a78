"""A pass that hands each operation of a pullback to the other library."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from pullback import ir, tree
from pullback.errors import DifferentiationError, Location, describe
from pullback.foreign.arrays import Array, as_array, boxed, has_foreign, on_host, unboxed
from pullback.foreign.libraries import Function, Unsupported, current
from pullback.foreign.lifting import in_one_piece, lifted
from pullback.foreign.selections import Count, refuse_length
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.types import UNKNOWN
from pullback.primitives.effects import Effect
from pullback.support.checkpoints import store_early

_WRITE_BACKS = (tree.store_attribute, operator.setitem, store_early)


class Step:
    """One operation, which is refused by its name."""

    def __init__(self, op: ir.Apply, is_reverse: bool, owner: str) -> None:
        self.lifted, self.is_reverse, self.effect = lifted(op.function, is_reverse), is_reverse, op.effect
        self.__name__, self.line, self.owner = self.lifted.__name__, op.line, owner

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            found = self.lifted(*args, **kwargs)
            # This raises if a write inside a helper has not reached its result.
            has_foreign(found)
            return found
        except Exception as error:
            if not has_foreign((args, kwargs)) or not (self.is_reverse or isinstance(error, Unsupported)):
                raise
            if isinstance(error, DifferentiationError) and not isinstance(error, Unsupported):
                raise
            refusal = (
                error if isinstance(error, Unsupported) else Unsupported(f"fails in {current.get().name} ({error})")
            )
        if self.is_reverse and not self.effect and not current.get().has_views:
            try:
                return in_one_piece(self.lifted, args, kwargs)
            except Unsupported as error:
                refusal = error
        name = describe(self.lifted.function) if hasattr(self.lifted.function, "__name__") else f".{self.__name__}()"
        subject = f"the derivative of this line calls {name}, which" if self.is_reverse else name
        made = DifferentiationError(f"{subject} {refusal.reason}", refusal.remedy)
        made.calls = [Location(self.line.filename, self.line.number, self.owner)] if self.line.filename else []
        raise made


class Untouched:
    """A conversion of a constant, or output, which does just what it does in a plain call."""

    def __init__(self, function: Function) -> None:
        self.function, self.__name__ = function, getattr(function, "__name__", "call")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not has_foreign((args, kwargs)):
            return on_host(self.function, args, kwargs)
        args, kwargs = unboxed((args, kwargs))
        return boxed(self.function(*args, **kwargs))


def store(array: Array, index: Any, value: Any, sign: int) -> None:
    if sign:
        old = array if index is ... else array[index]
        value = old + value if sign > 0 else old - value
    array[index] = value


def chosen(test: Any, then: Any, orelse: Any) -> Any:
    return np.where(test, then, orelse) if has_foreign(test) else then if test else orelse


def taken(value: Any) -> Any:
    """An input. Dask's arrays are written by replacing their graph, so a copy keeps the present one."""
    if isinstance(value, list):
        return [taken(item) for item in value]
    library = current.get()
    is_foreign = isinstance(value, library.cls)
    made = boxed(value.copy() if is_foreign and not library.has_views else value)
    if isinstance(made, Array):
        made.origin, made.is_hosts_data = value, not is_foreign and value.dtype.kind in "fc" and value.ndim > 0
    return made


def cotangent(seed: Any) -> Any:
    """One of the caller's, conjugated as those in rules are."""
    if isinstance(seed, dict):
        return {at: cotangent(item) for at, item in seed.items()}
    made = boxed(seed.copy() if isinstance(seed, current.get().cls) else seed)
    return np.conjugate(made) if np.iscomplexobj(made) else made


def written_back(array: Array) -> None:
    if array.is_foreign and not current.get().has_views:
        array.origin[...] = array.dense


def given(value: Any) -> Any:
    """A result, in memory that can be written."""
    if isinstance(value, list):
        return [given(item) for item in value]
    if not isinstance(value, Array):
        return refuse_length() if isinstance(value, Count) else value
    if value.origin is not None:
        return value.origin
    return value.dense if value.held.shape == value.shape else value.dense.copy()


def gradient(value: Any, position: int) -> Any:
    """Like its argument, unless that is on the host and the gradient is not."""
    model = current.get().inputs[position]
    if not isinstance(model, current.get().cls):
        return given(value)
    return current.get().like(as_array(value, model.dtype).held, model)


def handed_over(
    pullbacks: Sequence[ir.Function],
    inputs: Sequence[Var],
    written: Collection[Var],
    active: Collection[Var],
    gradients: Operand,
) -> list[ir.Function]:
    """The first of `pullbacks` is the entry. It takes the library's own arrays for `inputs`, and gives such arrays."""
    made = {function: _function(function, False, active, function.name) for function in pullbacks}
    for op in (op for function in made.values() for op in ir.walk(function.body)):
        if isinstance(op, ir.Call):
            op.function = made[op.function]
    entry = made[pullbacks[0]]
    _take_inputs(entry, inputs)
    code = ir.Builder(entry.line)
    with code.nested(entry.body):
        for var in written:
            code.mutate(written_back, var)
        entry.results = [ir.substituted(each, lambda var: code.apply(given, UNKNOWN, var)) for each in entry.results]
    assert entry.back is not None

    def finished(found: Operand, model: Operand) -> Operand:
        if isinstance(found, ir.Aggregate) and isinstance(model, ir.Aggregate):
            return found.with_items(map(finished, found.items, model.items))
        is_float = isinstance(model, Var) and number_of(model).has_dtype("fc")
        return code.apply(gradient, UNKNOWN, found, inputs.index(model)) if is_float else found

    with code.nested(entry.back.body):
        entry.back.results = [finished(entry.back.results[0], gradients)]
    return list(made.values())


def _take_inputs(entry: ir.Function, inputs: Sequence[Var]) -> None:
    arrays = {var: var.fresh() for var in inputs if number_of(var).may_be_array}

    def taking(var: Var) -> ir.Op:
        return ir.Apply(entry.line, [var], taken, (arrays[var],), safe=True)

    body = [taking(var) for var in entry.params if var in arrays]
    for op in entry.body:
        if isinstance(op, ir.Apply) and op.results and (var := op.results[0]) in arrays:
            body += [ir.replaced(op, results=[arrays[var]]), taking(var)]
        else:
            body.append(op)
    entry.params, entry.body = [arrays.get(var, var) for var in entry.params], body


def _function(function: ir.Function, is_reverse: bool, active: Collection[Var], owner: str) -> ir.Function:
    def expand(op: ir.Op) -> ir.Block:
        if isinstance(op, ir.Store) and not ir.is_list(op.base):
            return [ir.Apply(op.line, [], store, (op.base, op.index, op.value, Const(op.sign)), effect=Effect.WRITE)]
        if isinstance(op, ir.If) and is_reverse and op.origin is None:
            return _without_branch(op)
        if not isinstance(op, ir.Apply):
            return [ir.replaced(op)]
        if op.function in _WRITE_BACKS:
            code = ir.Builder(op.line)
            value = ir.substituted(op.args[-1], lambda var: code.apply(given, UNKNOWN, var))
            return [*code.block, ir.replaced(op, args=(*op.args[:-1], value))]
        # The caller's containers are read as they are.
        is_access = not is_reverse and op.function in (getattr, operator.getitem)
        if is_access or not any(map(_may_hold_arrays, (*op.results, *ir.variables(op.operands())))):
            return [op]
        is_constant = not any(var in active for var in ir.variables(op.operands()))
        is_untouched = Effect.OUTPUT in op.effect or (is_constant and op.is_explicit)
        return [ir.replaced(op, function=Untouched(op.function) if is_untouched else Step(op, is_reverse, owner))]

    back = function.back and _function(function.back, True, active, owner)
    return ir.replaced(function, body=ir.expanded(function.body, expand), back=back)


def _may_hold_arrays(var: Var) -> bool:
    """Python's own integers are lengths and counters. A number of any other type may be an array without axes."""
    kinds = number_of(var).members
    return ir.is_list(var) or not kinds or any(kind.cls is not int for kind in kinds)


def _without_branch(op: ir.If) -> ir.Block:
    """An adjoint's choice between two numbers, made where they are."""
    values = [arm[-1] for arm in op.blocks() if arm and isinstance(arm[-1], ir.Copy)]
    work = [each for arm in op.blocks() for each in arm[:-1]]
    if len(values) != 2 or not all(
        isinstance(x, ir.Apply) and all(number_of(y).members for y in x.results) for x in work
    ):
        return [op]
    return [
        *work,
        ir.Apply(op.line, [values[0].result], chosen, (op.test, values[0].source, values[1].source), safe=True),
    ]
