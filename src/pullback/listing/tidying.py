"""The last touches to the statements of a listing, before its variables get their names."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import field

import gast

from pullback.backend.python import readability
from pullback.backend.python.scanning import blocks, mentions, simple_target, variable_of, variables_in
from pullback.ir import Var, number_of
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.util.structs import struct

# In nodes of the tree.
_LONGEST_EXPRESSION, _LONGEST_GROUP = 32, 20


@struct
class Tidier:
    # The inputs that can be read from their container wherever they are needed.
    stable: set[Var] = field(default_factory=set)
    # The results of `np.seterr`.
    errstates: set[Var] = field(default_factory=set)
    # The numbers, and the arrays that never change.
    unwritten: set[Var] = field(default_factory=set)
    # The results of a `back` that are never arrays.
    scalars: set[Var] = field(default_factory=set)

    def finish(self, body: list[Node], held: Collection[Var], is_reverse: bool) -> None:
        _write_out(body, self.stable.difference(held))
        may_move = _is_length if is_reverse else self._is_fixed
        readability.inline_temporaries(body, held, may_move, _LONGEST_EXPRESSION)
        if is_reverse:
            _without_transposes(body)
            readability.fold_signs(body)
            _return_directly(body)
        reads = Counter(mentions(body)[0])
        for block in blocks(body):
            for statement in block:
                if isinstance(statement, gast.For):
                    _iterate_directly(statement, reads)
            block[:] = _grouped(block)
        for block in list(blocks(body)):
            self._with_errstates(block)

    def _with_errstates(self, block: list[Node]) -> None:
        """A `with`, so that the state is restored after an exception too. The innermost comes first."""
        for start in reversed(range(len(block))):
            if (saved := simple_target(block[start])) in self.errstates:
                ends = [at for at in range(start + 1, len(block)) if saved in variables_in(block[at])]
                if len(ends) == 1 and isinstance(block[ends[0]], gast.Expr):
                    call = block[start].value
                    call.func.attr = "errstate"
                    inside = block[start + 1 : ends[0]] or [gast.Pass()]
                    block[start : ends[0] + 1] = [gast.With([gast.withitem(call, None)], inside, None)]

    def _is_fixed(self, value: Node) -> bool:
        """Whether it is arithmetic on what nothing writes to."""
        is_plain = not any(isinstance(node, gast.Call) for node in build.walk(value))
        return _is_length(value) or (is_plain and self.unwritten.issuperset(variables_in(value)))


def _is_length(value: Node) -> bool:
    """Of an array, which nothing changes."""
    match value:
        case gast.Call(func=gast.Name(id="len"), args=[gast.Name(id=Var() as array)]):
            return number_of(array).is_array and array.type == number_of(array)
    return False


def _write_out(body: list[Node], inputs: set[Var]) -> None:
    """`p["w"]` stays as the user wrote it, unless `back` needs a name for it."""
    writes = Counter(mentions(body)[1])
    values = {var: each.value for each in body if (var := simple_target(each)) in inputs and var and writes[var] == 1}

    def replace(node: Node) -> Node | None:
        var = variable_of(node)
        return build.rewrite(values[var], replace) if var and var in values else None

    body[:] = [build.rewrite(each, replace) for each in body if simple_target(each) not in values]


def _without_transposes(body: list[Node]) -> None:
    """`a.T.T` is `a`, and `(a.T @ b).T` is `b.T @ a`."""

    def is_matrix(node: Node) -> bool:
        return bool((var := variable_of(node)) and number_of(var).ndim == 2)

    def replace(node: Node) -> Node | None:
        match node.value if isinstance(node, gast.Attribute) and node.attr == "T" else None:
            case gast.Attribute(attr="T", value=whole):
                return build.rewrite(whole, replace)
            case gast.BinOp(left=gast.Attribute(attr="T", value=a), op=gast.MatMult() as op, right=b):
                return gast.BinOp(build.attribute(b, "T"), op, a) if is_matrix(a) and is_matrix(b) else None
        return None

    body[:] = build.rewrite(body, replace)


def _return_directly(body: list[Node]) -> None:
    match body[-2:]:
        case [last, gast.Return(value=value)] if (var := simple_target(last)) and var is variable_of(value):
            body[-2:] = [placed(gast.Return(last.value), last)]


def _iterate_directly(loop: Node, reads: Counter[Var]) -> None:
    index = variable_of(loop.target)
    if index and not reads[index]:
        loop.target = build.target("_")
    match loop.iter, loop.body:
        case gast.Call(func=gast.Name(id="range"), args=[length]), [gast.Assign(value=gast.Subscript() as item), _, *_]:
            var, array = simple_target(loop.body[0]), variable_of(item.value)
            fits = _is_length(length) and variable_of(length.args[0]) is array and variable_of(item.slice) is index
            if not (var and index and fits) or array in mentions(loop.body)[1]:
                return
            element = loop.body.pop(0).targets[0]
            if reads[index] == 1:
                loop.target, loop.iter = element, item.value
            else:
                loop.target = build.as_target(build.tuple_of([loop.target, element]))
                loop.iter = build.call(build.name("enumerate"), item.value)


def _kind(statement: Node) -> object:
    """Equal for neighbouring assignments that a person would put on one line."""
    match statement.value if simple_target(statement) else None:
        case gast.Constant(value=float(number)):
            kind: object = repr(number)
        case gast.Subscript(slice=gast.Constant()) | gast.Attribute():
            kind = gast.Attribute
        case gast.Call(func=gast.Attribute(attr="zeros" | "copy" as name)):
            kind = name
        case gast.Name():
            kind = gast.Name
        case _:
            return statement
    return kind, vars(statement).get("lineno")


def _grouped(block: list[Node]) -> list[Node]:
    made: list[Node] = []
    for _, run in itertools.groupby(block, _kind):
        groups: list[list[Node]] = []
        for statement in run:
            last = groups[-1] if groups else []
            is_apart = {*map(simple_target, last)}.isdisjoint(variables_in(statement))
            size = len(build.walk([each.value for each in (*last, statement)])) if last else 0
            if last and is_apart and size <= _LONGEST_GROUP:
                last.append(statement)
            else:
                groups.append([statement])
        made += map(_joined, groups)
    return made


def _joined(group: list[Node]) -> Node:
    if len(group) == 1:
        return group[0]
    targets = [each.targets[0] for each in group]
    if isinstance(group[0].value, gast.Constant):
        made: Node = gast.Assign(targets, group[0].value, None)
    else:
        made = build.assign(build.tuple_of(targets), build.tuple_of(each.value for each in group))
    return placed(made, group[0])
