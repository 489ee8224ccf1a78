"""Which variables need a cotangent: those that depend on an active input and lead to a result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pullback.errors import NotStatic
from pullback.ir import nodes as ir
from pullback.ir.nodes import Operand, Var, number_of
from pullback.rules.adjoints import adjoint_of


class Views:
    """A view shares the activity and the cotangent of its root."""

    def __init__(self, ops: Iterable[ir.Op]) -> None:
        self.loads = {op.result: op for op in ops if isinstance(op, ir.Load) and op.is_view}

    def root(self, var: Var) -> Var:
        while var in self.loads:
            var = self.loads[var].base
        return var


def all_ops(entry: ir.Function) -> list[ir.Op]:
    return [op for function in ir.functions_from(entry) for op in ir.walk(function.body)]


def flows(op: ir.Op) -> Iterator[tuple[Operand, Var]]:
    """Each pair of an operand and a variable that its derivative flows into."""
    match op:
        case ir.Apply(rule=rule) if rule is not None:
            varying = adjoint_of(rule).varying
            for name, operand in zip(op.parameters, op.operands(), strict=True):
                yield from ((operand, result) for result in op.results if name in varying)
        case ir.Load():
            yield op.base, op.result
        case ir.Store() | ir.Append():
            yield op.value, op.base
        case ir.Product():
            yield from ((op.left, op.result), (op.right, op.result))
        case ir.Copy():
            yield op.source, op.result
        case ir.Override():
            yield from ((var, result) for var, _ in op.gradients for result in op.results)
        case ir.Loop():
            for carry in op.carried:
                yield from (
                    (carry.initial, carry.inside),
                    (carry.following, carry.inside),
                    (carry.inside, carry.after),
                )
        case ir.Call():
            yield from zip(op.args, op.function.params, strict=True)
            yield from zip(op.function.results, op.results, strict=True)


def closure(start: Iterable[Var], edges: dict[Var, list[Var]]) -> set[Var]:
    found = set(start)
    pending = list(found)
    while pending:
        for var in edges[pending.pop()]:
            if var not in found:
                found.add(var)
                pending.append(var)
    return found


def active_variables(entry: ir.Function, inputs: Iterable[Var], outputs: Iterable[Var]) -> set[Var]:
    ops = all_ops(entry)
    views = Views(ops)
    forward: dict[Var, list[Var]] = defaultdict(list)
    backward: dict[Var, list[Var]] = defaultdict(list)
    for op in ops:
        for operand, result in flows(op):
            for source in ir.variables([operand], shapes=False) if number_of(result).has_dtype("fc") else ():
                forward[views.root(source)].append(views.root(result))
                backward[views.root(result)].append(views.root(source))
    varied = closure(inputs, forward)
    for op in ops:
        if isinstance(op, ir.Override) and any(views.root(var) in varied for var in op.constants):
            raise NotStatic("a rule captures an active value")
        if isinstance(op, ir.Apply) and op.rule is not None:
            adjoint = adjoint_of(op.rule)
            for name, operand in zip(op.parameters, op.operands(), strict=True):
                is_varied = any(views.root(var) in varied for var in ir.variables([operand], shapes=False))
                if is_varied and name not in adjoint.varying and name not in adjoint.flat:
                    raise NotStatic(f"a rule has no derivative in `{name}`")
    active = varied & closure(map(views.root, outputs), backward)
    return active | {view for view in views.loads if views.root(view) in active}
