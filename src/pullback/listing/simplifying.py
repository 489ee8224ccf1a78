"""Rewrites that make the IR of a listing shorter to read."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator

import numpy as np

from pullback import ir
from pullback.frontend.sites import sites_of
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.types import INT, TypeUnion
from pullback.listing.signs import never_negative
from pullback.passes.aliases import Hazards
from pullback.primitives.adjoints import parameter_names
from pullback.primitives.registry import Rule, built_in
from pullback.support.arguments import assume
from pullback.support.checks import BrokenAssumption

_CHEAP = {operator.add, operator.sub, operator.mul, operator.neg, len, operator.lt, operator.le, operator.gt}
_CHEAP |= {operator.truediv, operator.ge, operator.eq, operator.ne}
_COSTLY = (operator.matmul, np.matmul, np.linalg.solve)
_JOINS = (np.stack, np.concatenate, np.vstack, np.hstack)
_MOST_RECOMPUTED = 3


def simplify_primal(function: ir.Function, hazards: Hazards, may_assert: bool) -> bool:
    """A transpose of what is never written gets a cotangent of its own, and not a view of its base's.

    `python -O` skips an `assert`, so only `may_assert` makes checks into those. It gives whether the code
    may rest on a guess that a reader should be told of.
    """
    rule = built_in(np.transpose)
    assert isinstance(rule, Rule)

    def expand(op: ir.Op) -> ir.Block:
        if isinstance(op, ir.Load) and op.index is None and not hazards.is_written(op.base):
            names = parameter_names(rule, np.transpose, 1, ())
            return [ir.Apply(op.line, [op.result], np.transpose, (op.base,), rule=rule, parameters=names, safe=True)]
        if isinstance(op, ir.Apply) and (term := _unchanged(op)) and op.results[0] not in function.results:
            same[op.results[0]] = same.get(term, term)
            return []
        if isinstance(op, ir.If) and may_assert and not op.then and op.orelse and op.orelse[0] in guesses:
            return [ir.Apply(op.line, [], assume, (op.test,))]
        if isinstance(op, ir.Raise) and issubclass(op.exception, BrokenAssumption):
            # A listing has no slower form to start again in.
            guesses.append(ir.Raise(op.line, ValueError, op.args[:1]))
            return guesses[-1:]
        return [] if isinstance(op, ir.Discard) else [op]

    same: dict[Var, Operand] = {}
    guesses: ir.Block = []
    dropped = _drop_needless_checks(function)
    _settle_tests(function, hazards)
    _drop_settled_flags(function)
    function.body = ir.renamed(ir.expanded(function.body, expand), same)
    _share_repeats(function, hazards)
    if may_assert:
        _sums_of_arrays(function)
    return bool(guesses) or not dropped


def _drop_needless_checks(function: ir.Function) -> bool:
    """NumPy itself refuses to join no arrays."""
    found = False
    for block in ir.blocks(function.body):
        for length, check, join in zip(list(block), block[1:], block[2:], strict=False):
            is_length = isinstance(length, ir.Apply) and length.function is len and isinstance(join, ir.Apply)
            if is_length and isinstance(check, ir.If) and not check.then and ir.diverges(check.orelse):
                assert isinstance(join, ir.Apply)
                if (
                    join.function in _JOINS
                    and [check.test] == length.defined()
                    and length.operands() == [*join.args[:1]]
                ):
                    block.remove(check)
                    found = True
    return found


def _drop_settled_flags(function: ir.Function) -> None:
    """A variable that each step of a loop sets has a value after it, if the loop is known to take a step."""
    known: set[Var] = set()
    for op in (op for op in ir.walk(function.body) if isinstance(op, ir.Loop) and op.is_counted):
        bounds = [each.value for each in op.bounds if isinstance(each, Const)]
        if len(bounds) == len(op.bounds) and bounds[2:] != [0] and range(*bounds):
            known.update(carry.result for carry in op.carried if ir.is_literal(carry.next, True))
    function.body = ir.expanded(
        function.body,
        lambda op: (
            [] if isinstance(op, ir.If) and op.test in known and not op.then and ir.diverges(op.orelse) else [op]
        ),
    )


def _settle_tests(function: ir.Function, hazards: Hazards) -> None:
    """`np.where(x < 0, a, b)` is `b` for a number that is never negative, as an exponential is."""
    signs, makers = never_negative(function), ir.makers(function.body)
    same: dict[Var, Operand] = {}

    def expand(op: ir.Op) -> ir.Block:
        match op, op.operands():
            case ir.Apply(function=np.where, results=[result]), [Var() as test, Const(), Var() as value]:
                below = makers.get(test)
                is_never = isinstance(below, ir.Apply) and below.function is operator.lt and below.args[0] in signs
                is_double = (
                    number_of(value).ndim == number_of(test).ndim == 0
                    and number_of(value).cotangent_dtype == np.float64
                )
                is_free = not hazards.is_written(result) and result not in function.results and not result.named
                if is_never and is_double and is_free and below and ir.is_literal(below.operands()[1], 0.0):
                    same[result] = same.get(value, value)
                    below.safe = True  # type: ignore[union-attr]
                    return []
        return [op]

    function.body = ir.renamed(ir.expanded(function.body, expand), same)


def _share_repeats(function: ir.Function, hazards: Hazards) -> None:
    """An array that the user's statements compute twice is computed, and differentiated, once."""
    same: dict[Var, Operand] = {}
    ops = list(ir.walk(function.body))
    computing = [op for op in ops if isinstance(op, ir.Apply) and op.rule and not op.effect and len(op.results) == 1]
    # What is only computed from is never seen to be one array.
    readers = [op for op in computing if op.function in _COSTLY or (op.rule and op.rule.elementwise)]
    others = ir.use_counts(function.body, function.results) - ir.use_counts(list(readers))
    for block in ir.blocks(function.body):
        seen: dict[object, Var] = {}
        for op in (op for op in block if op in readers and not op.kwargs):
            assert isinstance(op, ir.Apply)
            result, variables = op.results[0], list(ir.variables(op.args))
            is_fixed = not any(map(hazards.is_written, [result, *variables])) and not any(map(ir.is_list, variables))
            if (
                is_fixed
                and not result.named
                and not others[result]
                and all(isinstance(x, Var | Const) for x in op.args)
            ):
                args = (same.get(x, x) if isinstance(x, Var) else (x.name, repr(x.value)) for x in op.args)  # type: ignore[union-attr]
                first = seen.setdefault((op.function, sites_of(op), *args), result)
                same.update({result: first} if first is not result else {})
    # Cheap arithmetic reads better written out, unless it only leads to what is shared.
    makers = ir.makers(function.body)
    chosen = [
        var
        for var in same
        if isinstance(maker := makers[var], ir.Apply)
        and number_of(var).is_array
        and (maker.function in _COSTLY or isinstance(maker.function, np.ufunc))
    ]
    uses = ir.use_counts(function.body)
    for var in chosen:
        chosen += [x for x in ir.variables(makers[var].operands()) if x in same and uses[x] == 1 and x not in chosen]
    function.body = ir.renamed(
        ir.expanded(function.body, lambda op: [op] * set(chosen).isdisjoint(op.defined())), {x: same[x] for x in chosen}
    )


def _sums_of_arrays(function: ir.Function) -> None:
    """A sum that starts from a number, and to which each step adds an array, is an array if there is a step."""

    def narrow(var: Var) -> None:
        var.type = TypeUnion(frozenset(kind for kind in number_of(var).members if kind.ndim))

    def is_mixed(var: Var) -> bool:
        return (
            isinstance(var.type, TypeUnion)
            and var.type.ndim is None
            and len({x.ndim for x in var.type.members} - {0}) == 1
        )

    def expand(op: ir.Op) -> ir.Block:
        made = [op]
        for carry in op.carried if isinstance(op, ir.Loop) and op.is_counted else ():
            adding = next((x for x in op.blocks()[0] if carry.next in x.defined()), None)
            is_sum = (
                isinstance(adding, ir.Apply)
                and adding.function in (operator.add, operator.sub)
                and carry.param in adding.args
            )
            is_alone = ir.use_counts([op])[carry.param] == 1 and isinstance(carry.initial, Const)
            if is_sum and is_alone and is_mixed(carry.param) and (number_of(carry.next).ndim or 0) > 0:
                carry.param.type = carry.result.type = number_of(carry.next)
                made.append(ir.Apply(op.line, [ndim := Var(INT)], np.ndim, (carry.result,), safe=True))
                made.append(ir.Apply(op.line, [], assume, (ndim, Const(number_of(carry.next).ndim))))
        is_elementwise = isinstance(op, ir.Apply) and op.rule and op.rule.elementwise
        if is_elementwise and is_mixed(op.defined()[0]) and any(number_of(each).ndim for each in op.operands()):
            narrow(op.defined()[0])
        return made

    function.body = ir.expanded(function.body, expand)


def _unchanged(op: ir.Apply) -> Var | None:
    """The number that an unnamed `0 + x`, `x - 0.0` or `np.float64(x)` comes to."""
    match op.args:
        case (Const(value=0), Var() as term) if op.function is operator.add:
            pass
        case (Var() as term, Const(value=0)) if op.function is operator.sub:
            pass
        case (Var() as term,) if op.function is np.float64:
            pass
        case _:
            return None
    (result,) = op.results
    return (
        term if term.type == result.type == number_of(term) and number_of(term).is_scalar and not result.named else None
    )


def cheap_values(function: ir.Function, hazards: Hazards) -> Iterator[Var]:
    """The temporaries that a person would write out again: views, and a little arithmetic on numbers."""
    costs: dict[Var, int] = {}
    for op in ir.walk(function.body):
        operands = list(ir.variables(op.operands()))
        if not isinstance(op, ir.Apply | ir.Load) or len(op.defined()) != 1 or (result := op.defined()[0]).named:
            continue
        if any(ir.is_list(var) or (number_of(var).may_be_array and hazards.is_written(var)) for var in operands):
            continue
        if isinstance(op, ir.Load):
            is_cheap = op.basic
        else:
            is_square = op.function is operator.pow and ir.is_literal(op.args[1], 2)
            is_shift = (
                op.function in _CHEAP and len(operands) == 1 and op.function not in (operator.mul, operator.truediv)
            )
            is_small = number_of(result).is_scalar and (op.function in _CHEAP or is_square)
            is_cheap = op.function is np.transpose or is_small or (is_shift and operands[0].named)
        cost = 1 + sum(costs.get(var, 0) for var in operands)
        is_named = all(var.named or var in costs or number_of(var).only_dtypes("i") for var in operands)
        if is_cheap and is_named and cost <= _MOST_RECOMPUTED:
            costs[result] = cost
            yield result


def updated_in_place(function: ir.Function, written: Collection[int]) -> Iterator[Var]:
    """The parameters whose cotangents `back` must be given: it would be wrong, or slow, to return new ones."""
    ops = list(ir.walk(function.body))
    views = ir.Views(ops)
    picked = {views.root(op.base) for op in ops if isinstance(op, ir.Load) and any(ir.variables([op.index]))}
    is_recursive = any(isinstance(op, ir.Call) and op.function is function for op in ir.all_ops(function))
    for at, var in enumerate(function.params):
        if ir.is_list(var) or var in picked or is_recursive or at in written:
            yield var
