"""The last touches to the statements of a listing, before its variables get their names."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import field

import gast

from pullback.backend.python import readability
from pullback.backend.python.scanning import blocks, mentions, simple_target, variable_of, variables_in
from pullback.ir import Role, Var, number_of
from pullback.listing import algebra
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.util.structs import struct

# In nodes of the tree.
_LONGEST_EXPRESSION, _LONGEST_GROUP = 40, 30
# In characters.
_WIDEST = 116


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
    # What some `back` reads of its forward pass.
    captured: set[Var] = field(default_factory=set)
    # The results in a `back` that share memory with no operand.
    new: set[Var] = field(default_factory=set)

    def fits(self, parts: list[Node]) -> bool:
        if isinstance(parts[-1], gast.Attribute) and variable_of(parts[-1].value):
            return True
        return (
            _width(parts) <= _WIDEST and sum(isinstance(x, gast.expr) for x in build.walk(parts)) <= _LONGEST_EXPRESSION
        )

    def finish(self, body: list[Node], held: Collection[Var], is_reverse: bool) -> None:
        _write_out(body, self.stable.difference(held))
        for block in blocks(body):
            _short_circuits(block)
        may_move = _is_length if is_reverse else self._is_fixed
        readability.inline_temporaries(body, held, may_move, self.fits)
        if is_reverse:
            for block in blocks(body):
                _simplify(block)
                self._join_sums(block)
                _join_updates(block)
                self._gather_terms(block)
                _simplify(block)
            _return_directly(body, self.fits)
        reads = Counter(mentions(body)[0])
        for block in blocks(body):
            _join_asserts(block)
            _fill_lists(block)
            _unpack_directly(block, reads + Counter(self.captured))
            for statement in block:
                if isinstance(statement, gast.For):
                    _iterate_directly(statement, reads)
            block[:] = _grouped(block, is_reverse)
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

    def _join_sums(self, block: list[Node]) -> None:
        """`dx = a` and then `dx += b` is `dx = a + b`, if they come from one line and nothing between them matters."""
        for first in list(block):
            if first not in block or not (var := simple_target(first)) or isinstance(first.value, gast.Name):
                continue
            # What is added to a view goes to its base.
            if var.role is not Role.COTANGENT or isinstance(first.value, gast.Attribute | gast.Subscript):
                continue
            at, inputs = block.index(first), set(variables_in(first.value))
            for later in block[at + 1 :]:
                if (term := _term_added(later, var)) and vars(later).get("lineno") == vars(first).get("lineno"):
                    if var not in variables_in(term[1]) and _width([first, later]) <= _WIDEST:
                        total = build.assign(first.targets[0], gast.BinOp(first.value, *term))
                        block[block.index(later)] = placed(total, later)
                        block.remove(first)
                    break
                target = simple_target(later) or (
                    variable_of(later.target) if isinstance(later, gast.AugAssign) else None
                )
                # An update in place could be seen through an input that is the same array.
                is_plain = simple_target(later) or (target and number_of(target).is_scalar)
                if (
                    _may_write(first)
                    or not is_plain
                    or target in inputs
                    or var in variables_in(later)
                    or _may_write(later)
                ):
                    break

    def _gather_terms(self, block: list[Node]) -> None:
        """What several calls of `back` give for one variable is added in one statement."""
        for first in list(block):
            var = variable_of(first.target) if isinstance(first, gast.AugAssign) else None
            if not var or not isinstance(first.op, gast.Add) or not (terms := _summands(first.value)) <= self.scalars:
                continue
            for later in block[block.index(first) + 1 :] if var.role is Role.COTANGENT else ():
                is_update = isinstance(later, gast.AugAssign) and isinstance(later.op, gast.Add)
                if is_update and variable_of(later.target) is var and _summands(later.value) <= self.scalars:
                    if _width([first, later.value]) <= _WIDEST:
                        later.value = gast.BinOp(first.value, gast.Add(), later.value)
                        block.remove(first)
                    break
                # Only a variable without a role or a name can be a view.
                named = variables_in(later)
                is_view = any(
                    x.role is Role.VALUE and not x.named and number_of(x).is_array and x not in self.scalars
                    for x in named
                )
                is_plain = isinstance(later, gast.Assign) or (is_update and variable_of(later.target))
                if (
                    not is_plain
                    or var in named
                    or (is_view and number_of(var).may_be_array)
                    or not terms.isdisjoint(_changed(later))
                ):
                    break

    def _is_fixed(self, value: Node) -> bool:
        """Whether it reads only what nothing writes to. An operation with an effect always keeps its statement."""
        return _is_length(value) or (not self.errstates and self.unwritten.issuperset(variables_in(value)))


def _simplify(block: list[Node]) -> None:
    for statement in block:
        if getattr(statement, "value", None):
            statement.value = algebra.simplified(statement.value)
            readability.fold_signs([statement])


def _join_asserts(block: list[Node]) -> None:
    for at in reversed(range(len(block) - 1)):
        pair = block[at : at + 2]
        if all(isinstance(each, gast.Assert) for each in pair) and _width(pair) <= _WIDEST - 20:
            is_chain = [isinstance(x.test, gast.BoolOp) and isinstance(x.test.op, gast.And) for x in pair]
            tests = [
                test for x, chain in zip(pair, is_chain, strict=True) for test in (x.test.values if chain else [x.test])
            ]
            block[at : at + 2] = [placed(gast.Assert(gast.BoolOp(gast.And(), tests), None), pair[0])]


def _summands(node: Node) -> set[Var | None]:
    is_sum = isinstance(node, gast.BinOp) and isinstance(node.op, gast.Add)
    return _summands(node.left) | _summands(node.right) if is_sum else {variable_of(node)}


def _changed(statement: Node) -> list[Var]:
    """The variables that it may assign, write to, or give another name."""
    is_arithmetic = isinstance(statement.value, gast.BinOp) or isinstance(statement, gast.AugAssign)
    is_arithmetic = is_arithmetic and not _may_write(statement)
    return variables_in(getattr(statement, "targets", None) or statement.target if is_arithmetic else statement)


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


def _term_added(statement: Node, var: Var) -> tuple[Node, Node] | None:
    """The operator and the term, if it adds to `var` or takes from it."""
    match statement:
        case gast.AugAssign(op=gast.Add() | gast.Sub()) if variable_of(statement.target) is var:
            return statement.op, statement.value
        case gast.Assign(value=gast.BinOp(op=gast.Add() | gast.Sub()) as value) if simple_target(statement) is var:
            return (value.op, value.right) if variable_of(value.left) is var else None
    return None


def _join_updates(block: list[Node]) -> None:
    """`dx += a` and then `dx += b`, for one line, is `dx += a + b`."""
    for at in reversed(range(len(block) - 1)):
        first, second = block[at : at + 2]
        var = (
            variable_of(first.target) if isinstance(first, gast.AugAssign) and isinstance(first.op, gast.Add) else None
        )
        if (
            var
            and var.role is Role.COTANGENT
            and (term := _term_added(second, var))
            and vars(first).get("lineno") == vars(second).get("lineno")
        ):
            # Only a variable without a role or a name can be a view of `dx`.
            is_apart = var not in variables_in(term[1])
            is_view = any(x.role is Role.VALUE and not x.named and number_of(x).is_array for x in variables_in(term[1]))
            if is_apart and not is_view and isinstance(second, gast.AugAssign) and _width([first, term[1]]) <= _WIDEST:
                first.value = gast.BinOp(first.value, *term)
                del block[at + 1]


def _may_write(statement: Node) -> bool:
    return any(isinstance(node, gast.Call) for node in build.walk(statement))


def _short_circuits(block: list[Node]) -> None:
    """`a and b` and `a or b`, which lowering has made branches of."""
    for at in reversed(range(len(block) - 1)):
        match block[at : at + 2]:
            case [first, gast.If(test=test, body=[second], orelse=[])] if (
                var := simple_target(first)
            ) and not var.named:
                is_negated = isinstance(test, gast.UnaryOp) and isinstance(test.op, gast.Not)
                is_own = variable_of(test.operand if is_negated else test) is var and simple_target(second) is var
                if is_own and var not in variables_in(second.value):
                    first.value = gast.BoolOp(gast.Or() if is_negated else gast.And(), [first.value, second.value])
                    del block[at + 1]


def _return_directly(body: list[Node], fits: Callable[[list[Node]], bool]) -> None:
    """What is computed only to be returned, unless its name is all that tells it from other results."""
    while len(body) > 1 and isinstance(last := body[-1], gast.Return) and (var := simple_target(body[-2])):
        value, parts = body[-2].value, build.walk(last)
        calls, own = (
            [x for x in build.walk(each) if isinstance(x, gast.Call) and getattr(x.func, "id", None) != "float"]
            for each in (last, value)
        )
        # A call may write to what the rest of the result is computed from, or the other way round.
        is_computed = any(isinstance(x, gast.BinOp | gast.UnaryOp | gast.Subscript) for x in parts)
        if (own and (calls or is_computed)) or (
            calls and not variable_of(next(iter(getattr(value, "args", ())), None))
        ):
            return
        is_operand = any(isinstance(x, gast.BinOp | gast.UnaryOp) and var in variables_in(x) for x in parts)
        has_key = any(isinstance(x, gast.Dict) and var in variables_in(x) for x in parts)
        is_plain = (has_key or len(variables_in(last)) == 1) and not calls and fits([last, value])
        is_conversion = isinstance(value, gast.Call) and getattr(value.func, "id", None) == "float"
        if (
            is_operand
            or variables_in(last).count(var) != 1
            or not (is_conversion or is_plain or variable_of(last.value))
        ):
            return
        made = gast.Return(build.rewrite(last.value, lambda x: value if variable_of(x) is var else None))  # noqa: B023
        body[-2:] = [made if is_conversion else placed(made, body[-2])]


def _fill_lists(block: list[Node]) -> None:
    """A list display, which lowering has made an empty list and appends of."""
    for first in [each for each in block if isinstance(each, gast.Assign) and isinstance(each.value, gast.List)]:
        at, var = block.index(first) + 1, simple_target(first)
        while (
            var and block[at:] and isinstance(block[at], gast.Expr) and isinstance(call := block[at].value, gast.Call)
        ):
            is_append = getattr(call.func, "attr", "") == "append" and variable_of(call.func.value) is var
            if not is_append or var in variables_in(call.args):
                break
            first.value.elts += call.args
            del block[at]


def _unpack_directly(block: list[Node], reads: Counter[Var]) -> None:
    for at in reversed(range(len(block) - 1)):
        first, second = block[at : at + 2]
        is_passing = (var := simple_target(first)) and not var.named and reads[var] == 1
        if is_passing and isinstance(second, gast.Assign) and variable_of(second.value) is var:
            block[at : at + 2] = [placed(gast.Assign(second.targets, first.value, None), first)]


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


def _kind(statement: Node, is_reverse: bool) -> object:
    """Equal for neighbouring assignments that a person would put on one line."""
    if not simple_target(statement):
        return statement
    if not is_reverse and (isinstance(statement.value, gast.Constant) or getattr(statement.value, "elts", None) == []):
        return gast.Constant
    is_zero = isinstance(statement.value, gast.Constant) and statement.value.value == 0
    return is_zero and repr(statement.value.value), vars(statement).get("lineno")


def _grouped(block: list[Node], is_reverse: bool) -> list[Node]:
    made: list[Node] = []
    for _, run in itertools.groupby(block, lambda statement: _kind(statement, is_reverse)):
        groups: list[list[Node]] = []
        for statement in run:
            last = groups[-1] if groups else []
            is_apart = {*map(simple_target, last)}.isdisjoint(variables_in(statement))
            size = len(build.walk([each.value for each in (*last, statement)])) if last else 0
            if last and is_apart and size <= _LONGEST_GROUP and _width([*last, statement]) <= _WIDEST:
                last.append(statement)
            else:
                groups.append([statement])
        made += map(_joined, groups)
    return made


def _width(statements: list[Node]) -> int:
    """An estimate, since the variables have no names yet."""
    width = 0
    for node in build.walk(statements):
        if var := variable_of(node):
            width += len(var.subject.hint or "value") + 3 + (var.role is Role.COTANGENT)
        elif isinstance(node, gast.Name | gast.Attribute | gast.Constant | gast.keyword):
            text = getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None) or node.value
            width += len(str(text)) + 2
    return width


def _joined(group: list[Node]) -> Node:
    if len(group) == 1:
        return group[0]
    targets = [each.targets[0] for each in group]
    if all(isinstance(each.value, gast.Constant) for each in group) and len({repr(x.value.value) for x in group}) == 1:
        made: Node = gast.Assign(targets, group[0].value, None)
    else:
        made = build.assign(build.tuple_of(targets), build.tuple_of(each.value for each in group))
    return placed(made, group[0])
