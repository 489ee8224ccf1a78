"""How much a nest of loops over elements does, in terms of what is known before it starts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import gast

from pullback.ir import nodes as ir
from pullback.ir.nodes import Atom, Const, Pack, Var, number_of
from pullback.kernels.scalarising.functions import Scalarised
from pullback.syntax.build import Node

# An array of this many elements does not stay in the cache of one core.
LARGE = 1 << 17

# A sum of terms, each a product of counts.
Extent = list[tuple[Atom, ...]]


def is_steady(extent: Extent | None, loop: ir.Loop) -> bool:
    """Whether it is the same in all steps of a loop."""
    if not extent:
        return extent is not None
    inner = {var for op in ir.walk([loop]) for var in op.defined()}
    return inner.isdisjoint(var for term in extent for var in ir.variables(term))


def followed_by(start: Extent | None, counts: tuple[Atom, ...], step: Extent | None) -> Extent | None:
    """`start + counts * step`, if both are known."""
    return None if start is None or step is None else [*start, *((*counts, *term) for term in step)]


def spelled(extent: Extent, spell: Callable[[Atom], Node]) -> Node:
    def joined(op: type, nodes: Iterator[Node]) -> Node:
        return functools.reduce(lambda a, b: gast.BinOp(a, op(), b), nodes)

    terms = ([each for each in term if getattr(each, "value", None) != 1] or term[:1] for term in extent)
    return joined(gast.Add, (joined(gast.Mult, map(spell, term)) for term in terms))


def largeness_test(scalarised: Scalarised, positions: list[int]) -> str:
    """Whether the arguments at `positions`, called `a0`, `a1` and so on, make some nest large. Empty if none can.

    A count such as `n - 2` is taken for `n`, and one that no argument gives for one.
    """
    function = scalarised.function
    params = {function.params[at]: f"a{at}" for at in positions}
    texts = {var: f"int({name})" for var, name in params.items() if number_of(var).is_scalar}
    for op in function.body:
        match getattr(op, "args", ()):
            case (Pack(form="shape", items=(Var() as array,)), Const(value=axis)) if array in params:
                texts[op.defined()[0]] = f"{params[array]}.shape[{axis}]"

    def factors(count: Atom) -> list[str]:
        if isinstance(count, Const):
            return [str(count.value)]
        terms = scalarised.forms[count].terms if count in scalarised.forms else [(count, 1)]
        return sorted(texts[var] for var, by in terms if by > 0 and var in texts)[:1]

    def nests(block: ir.Block, outer: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        inner = [
            (each, (*outer, *factors(op.bounds[0])) if isinstance(op, ir.Loop) and op.is_map else outer)
            for op in block
            for each in op.blocks()
        ]
        yield from (nest for each in inner for nest in nests(*each))
        yield from [tuple(sorted(outer))] if not all(map(str.isdigit, outer)) else []

    found = set(nests(function.body, ()))
    widest = [nest for nest in found if not any(set(nest) <= set(other) and len(nest) < len(other) for other in found)]
    return " or ".join(f"{' * '.join(nest)} >= {LARGE}" for nest in sorted(widest))
