"""What a call of each function can do, so that its callers need not look inside it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, assert_never

from pullback import ir
from pullback.ir import Operand, Var, number_of
from pullback.primitives.effects import Effect


class Summary(NamedTuple):
    """Parameters are given by position."""

    effects: Effect = Effect.NONE
    # The parameters whose memory it may write.
    writes: frozenset[int] = frozenset()
    # Those that a result may be, view or hold.
    returns: frozenset[int] = frozenset()
    # The lists that it puts arrays in, and the parameters that those arrays may be or view.
    links: frozenset[int] = frozenset()


Summaries = dict[ir.Function, Summary]


def summarise(entry: ir.Function) -> Summaries:
    """For `entry` and its callees. Summaries only grow, so those of recursive functions reach a fixed point."""
    found = dict.fromkeys(reversed(ir.functions_from(entry)), Summary())
    while True:
        before = dict(found)
        for function in found:
            found[function] = _summary(function, found)
        if found == before or not any(isinstance(op, ir.Call) for op in ir.walk(entry.body)):
            return found


def aliases(op: ir.Op, summaries: Summaries) -> Iterator[tuple[Var, Var]]:
    """Each variable that `op` makes share memory with another, after that other."""
    pairs: list[tuple[Operand, Var]] = []
    match op:
        case ir.Apply():
            pairs = [(operand, var) for operand in op.operands() for var in op.results] if op.may_view else []
        case ir.Load():
            pairs = [(op.base, op.result)] if op.is_view or ir.is_list(op.base) else []
        case ir.Store() | ir.Append():
            pairs = [(op.value, op.base)] if ir.is_list(op.base) else []
        case ir.Copy():
            pairs = [(op.source, op.result)]
        case ir.Loop():
            pairs = [(x, each.param) for each in op.carried for x in (each.initial, each.next)]
            pairs += [(each.param, each.result) for each in op.carried]
        case ir.Call():
            pairs = [(op.args[at], var) for at in sorted(summaries[op.function].returns) for var in op.results]
            linked = [*ir.variables(op.args[at] for at in sorted(summaries[op.function].links))]
            pairs += [(each, held) for held in filter(ir.is_list, linked) for each in (*linked, *op.results)]
        case ir.Invoke() | ir.Push() | ir.Pop():
            raise TypeError("the aliases of reverse code are not analysed")
        case ir.CustomVJP() | ir.Product() | ir.Discard() | ir.Raise() | ir.If():
            pass
        case _:
            assert_never(op)
    for operand, var in pairs:
        if number_of(var).may_be_array:
            yield from ((each, var) for each in ir.variables([operand], shapes=False) if number_of(each).may_be_array)


def _summary(function: ir.Function, summaries: Summaries) -> Summary:
    effects, written, filled, sources = Effect.NONE, list[Operand](), list[Operand](), []
    for op in ir.walk(function.body):
        sources += [(var, source) for source, var in aliases(op, summaries)]
        if isinstance(op, ir.Apply) and op.effect:
            effects |= op.effect
        elif isinstance(op, ir.Store | ir.Append):
            written.append(op.base)
            filled += filter(ir.is_list, [op.base])
        elif isinstance(op, ir.Call):
            effects |= summaries[op.function].effects
            written += (op.args[at] for at in summaries[op.function].writes)
            filled += (op.args[at] for at in summaries[op.function].links)

    def parameters_behind(operands: list[Operand]) -> frozenset[int]:
        found = ir.reachable(ir.variables(operands, shapes=False), sources)
        return frozenset(at for at, var in enumerate(function.params) if var in found and number_of(var).may_be_array)

    return Summary(effects, *map(parameters_behind, (written, function.results, filled)))
