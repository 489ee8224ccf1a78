"""Ways through the IR that many passes take."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from pullback.ir.operands import Operand, Var, variables
from pullback.ir.operations import Append, Block, Call, Function, If, Load, Op, Raise, Store, free_variables, walk


def functions_from(entry: Function) -> list[Function]:
    """`entry`, and every function that it calls."""
    found = [entry]
    for function in found:
        for op in walk(function.body):
            if isinstance(op, Call) and op.function not in found:
                found.append(op.function)
    return found


def all_ops(entry: Function) -> list[Op]:
    return [op for function in functions_from(entry) for op in walk(function.body)]


def walk_with_callees(block: Block) -> list[Op]:
    """The operations of a block, and of every function that it calls."""
    ops, seen = list(walk(block)), set()
    for op in ops:
        if isinstance(op, Call) and op.function not in seen:
            seen.add(op.function)
            ops += walk(op.function.body)
    return ops


def is_recursive(function: Function) -> bool:
    return any(isinstance(op, Call) and op.function is function for op in all_ops(function))


def blocks(block: Block) -> Iterator[Block]:
    """A block and all those in it, innermost first."""
    for op in block:
        for inner in op.blocks():
            yield from blocks(inner)
    yield block


def makers(block: Block) -> dict[Var, Op]:
    return {var: op for op in walk(block) for var in op.defined()}


def use_counts(block: Block, results: Iterable[Operand] = ()) -> Counter[Var]:
    return Counter(variables([*(operand for op in walk(block) for operand in op.operands()), *results]))


def captures(back: Function) -> list[Var]:
    return [var for var in free_variables(back.body, back.results) if var not in back.params]


def diverges(block: Block) -> bool:
    """Whether every path through it raises."""
    last = block[-1] if block else None
    return isinstance(last, Raise) or (isinstance(last, If) and all(map(diverges, last.blocks())))


def reachable(start: Iterable[Var], edges: Iterable[tuple[Var, Var]]) -> set[Var]:
    following = defaultdict(list)
    for source, target in edges:
        following[source].append(target)
    found = set(start)
    pending = list(found)
    while pending:
        for var in following[pending.pop()]:
            if var not in found:
                found.add(var)
                pending.append(var)
    return found


class Views:
    """A view shares the memory, the activity and the cotangent of its root."""

    def __init__(self, ops: Iterable[Op]) -> None:
        self.loads = {op.result: op for op in ops if isinstance(op, Load) and op.is_view}

    def root(self, var: Var) -> Var:
        while var in self.loads:
            var = self.loads[var].base
        return var


def written_roots(block: Block) -> set[Var]:
    """The arrays and lists that a block or its callees write to, with the arguments that are passed for them."""
    views = Views(ops := walk_with_callees(block))
    passed = (pair for op in ops if isinstance(op, Call) for pair in zip(op.function.params, op.args, strict=False))
    edges = ((views.root(param), views.root(arg)) for param, arg in passed if isinstance(arg, Var))
    return reachable((views.root(op.base) for op in ops if isinstance(op, Store | Append)), edges)


def written_arguments(entry: Function) -> Iterator[tuple[Var, Var]]:
    """Each parameter of a callee that is written to, with an argument that is passed for it."""
    calls = [op for op in all_ops(entry) if isinstance(op, Call)]
    stored = written_roots(entry.body) if calls else set()
    for op in calls:
        pairs = zip(op.function.params, op.args, strict=True)
        yield from ((param, arg) for param, arg in pairs if param in stored and isinstance(arg, Var))
