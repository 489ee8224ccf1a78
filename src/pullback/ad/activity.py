"""Which variables need a cotangent: those that depend on an active input and lead to a result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import assert_never

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Operand, Var, number_of
from pullback.primitives.adjoints import adjoint_of


def flows(op: ir.Op) -> Iterator[tuple[Operand, Var]]:
    """Each pair of an operand and a variable that its derivative flows into."""
    match op:
        case ir.Apply(rule=rule) if rule is not None:
            varying = adjoint_of(rule).varying
            for name, operand in zip(op.parameters, op.operands(), strict=True):
                yield from ((operand, result) for result in op.results if name in varying)
        case ir.Apply(in_place=ir.InPlace(target, sources)):
            yield from ((op.args[at], var) for at in sources for var in ir.variables([op.args[target]]))
        case ir.Load():
            yield op.base, op.result
        case ir.Store() | ir.Append():
            yield op.value, op.base
        case ir.Product():
            yield from ((op.left, op.result), (op.right, op.result))
        case ir.Copy():
            yield op.source, op.result
        case ir.CustomVJP():
            yield from ((var, result) for var, _ in op.gradients for result in op.results)
        case ir.Loop():
            for carry in op.carried:
                yield from (
                    (carry.initial, carry.param),
                    (carry.next, carry.param),
                    (carry.param, carry.result),
                )
        case ir.Call():
            yield from zip(op.args, op.function.params, strict=True)
            yield from zip(op.function.results, op.results, strict=True)
        case ir.Apply() | ir.Discard() | ir.Raise() | ir.If():
            pass
        case ir.Invoke() | ir.Push() | ir.Pop():
            raise TypeError("reverse code has no rules, so it cannot be differentiated as IR")
        case _:
            assert_never(op)


def active_variables(entry: ir.Function, inputs: Iterable[Var], outputs: Iterable[Var]) -> set[Var]:
    if entry.is_pullback:
        raise TypeError("reverse code has no rules, so it cannot be differentiated as IR")
    ops = ir.all_ops(entry)
    views = ir.Views(ops)
    edges = [(views.root(param), views.root(arg)) for param, arg in ir.written_arguments(entry)]
    for op in ops:
        for operand, result in flows(op):
            for source in ir.variables([operand], shapes=False) if number_of(result).has_dtype("fc") else ():
                edges.append((views.root(source), views.root(result)))
    varied = ir.reachable(inputs, edges)
    for op in ops:
        if isinstance(op, ir.CustomVJP) and any(views.root(var) in varied for var in op.constants):
            raise NotStatic("a rule captures an active value")
        if isinstance(op, ir.Apply) and op.rule is not None:
            adjoint = adjoint_of(op.rule)
            for name, operand in zip(op.parameters, op.operands(), strict=True):
                is_varied = any(views.root(var) in varied for var in ir.variables([operand], shapes=False))
                if is_varied and name not in adjoint.varying and name not in adjoint.flat:
                    raise NotStatic(f"a rule has no derivative in `{name}`")
    active = varied & ir.reachable(map(views.root, outputs), ((target, source) for source, target in edges))
    return active | {view for view in views.loads if views.root(view) in active}
