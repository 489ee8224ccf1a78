"""Moves containers and objects to the heap between attempts, and finishes the code that uses it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from types import FunctionType

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.facts import Restart
from pullback.frontend.guards import is_namedtuple
from pullback.frontend.merging import placeholder
from pullback.frontend.packed import Packed
from pullback.frontend.values import (
    MAPPINGS,
    External,
    GuardedPath,
    Items,
    Maybe,
    NeedsHeap,
    Record,
    Ref,
    Row,
    Top,
    Value,
    is_list,
    is_mapping,
)
from pullback.ir import Var
from pullback.ir.program import WriteBack
from pullback.ir.types import INT


def allow_packing(code: Builder, differentiated: list[GuardedPath]) -> None:
    def pack(source: GuardedPath, hint: str) -> Value:
        above: GuardedPath | None = source
        while above is not None and above not in differentiated:
            above = above.parent
        return Packed(code, source, hint, is_tree=above is not None).value

    code.guards.pack = pack


def promote(code: Builder, error: NeedsHeap) -> bool:
    """Whether another attempt would differ."""
    layout, pending = code.facts.heap, list(error.values)
    sites, packed, functions = dict(layout.sites), set(layout.packed), set(layout.functions)
    # Two values that did not merge. A tuple among them goes as a whole, since its length is what differs.
    tuples = [each for each in pending if isinstance(each, Items) and each.site] if len(pending) == 2 else []
    if all(isinstance(each, Items | Record | Ref) or is_list(each) for each in pending):
        layout.sites |= {each.site: 1 for each in tuples}
    while pending:
        value = pending.pop()
        if isinstance(value, Items | Top):
            pending += value.items if isinstance(value, Items) else value.culprits
        elif isinstance(value, Maybe):
            pending.append(value.value)
        elif isinstance(value, Record):
            pending += [each for each in value.origins if each is not value and isinstance(each, External)]
            # A dict that is still being filled on its second request has keys that vary.
            again = int(is_mapping(value) and error.values == (value,))
            for site in (each.site for each in value.origins if isinstance(each, Record) and each.site):
                layout.sites[site] = max(layout.sites.get(site, 1), min(2, sites.get(site, 0) + again))
        elif isinstance(value, Row) and value.cls in MAPPINGS and error.values == (value,):
            # Its keys are not fixed after all.
            layout.sites |= dict.fromkeys(value.pool.sites, 2)
        elif is_list(value) and value in code.list_sites:
            layout.sites[code.list_sites[value]] = 1
        elif isinstance(value, External) and value.cls is FunctionType:
            layout.functions.add(id(value.source.value))
        elif isinstance(value, External) or (is_list(value) and value in code.guards.sources):
            _pack(code, value.source if isinstance(value, External) else code.guards.sources[value], error.alone)
    return (sites, packed, functions) != (layout.sites, layout.packed, layout.functions)


def _pack(code: Builder, source: GuardedPath, alone: bool) -> None:
    while not alone and source.parent and isinstance(source.parent.opened, External):
        if type(source.parent.value) not in (list, tuple, deque):
            break
        source = source.parent
    if code.guards.pack and not is_namedtuple(type(source.value)) and not callable(source.value):
        code.facts.heap.packed.add(id(source.value))


def finish_heap(code: Builder, function: ir.Function) -> None:
    """Each column is made just before its first use, which lets one kernel hold both."""
    if code.facts.heap.has_widened:
        raise Restart
    missing, body = set(code.columns.values()), list[ir.Op]()
    rules = (op for op in ir.all_ops(function) if isinstance(op, ir.CustomVJP)) if missing else ()
    if any(not missing.isdisjoint(op.residuals()) for op in rules):
        raise NotStatic("the `back` of a rule uses a container of any length")

    def make(variables: Iterable[Var], line: ir.Line) -> None:
        for var in (each for each in variables if each in missing):
            missing.remove(var)
            body.append(ir.Apply(line, [var], list, (), safe=True))
            if count := code.prefilled.get(var):
                filling = ir.Append(line, var, placeholder(Var(ir.number_of(var))))
                body.append(ir.Loop(line, Var(INT, "row"), (count,), None, [], [filling]))

    for op in function.body:
        make(ir.free_variables([op]) if missing else (), op.line)
        body.append(op)
    make(ir.variables(function.results), function.line)
    function.body[:] = body


def packed_write_backs(code: Builder) -> list[WriteBack]:
    changed = [pool for packed in code.packed for pool in packed.pools if pool.changed]
    if changed and code.facts.stores_early:
        raise NotStatic("many of the caller's objects are changed, in code that has effects")
    return [each for pool in changed for each in pool.write_backs(code)]


def require_fresh_packings(code: Builder, function: ir.Function) -> None:
    """A packing is a copy from before the call, so nothing in it may change."""
    if not code.packed:
        return
    written = ir.written_roots(function.body)
    if any(each.arrays() for each in code.packed) and not written.isdisjoint(function.params):
        raise NotStatic("an array of the caller's is written, and may be among the many that a container holds")
    for packed in code.packed:
        for owner in (each for each in code.guards.externals if each.written):
            if code.guards.observe("{}.holds({})", packed.sample.holds(owner.source.value), packed.path, owner.source):
                raise NotStatic("an object that is changed is also among the many that a container holds")
