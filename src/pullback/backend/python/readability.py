"""Makes statements read as a person would write them, and frees memory as early as a person would."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

import gast

from pullback.backend.python.scanning import blocks, header, mentions, simple_target, variable_of, variables_in
from pullback.ir import Var
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed

_LONGEST_EXPRESSION = 24
_FARTHEST_MOVE = 12


def is_short(parts: list[Node]) -> bool:
    return sum(isinstance(node, gast.expr) for node in build.walk(parts)) <= _LONGEST_EXPRESSION


def inline_temporaries(
    statements: list[Node],
    outside: Collection[Var],
    may_move: Callable[[Node], bool],
    fits: Callable[[list[Node]], bool] = is_short,
    may_pass: Callable[[Var, Node, Node], bool] | None = None,
) -> None:
    """Put each temporary that is read once where it is read. That also lets NumPy reuse its memory.

    A value that may not move freely may still go among the statements that `may_pass` allows.
    """
    reads, writes = map(Counter, mentions(statements))
    for block in blocks(statements):
        for at in reversed(range(len(block))):
            if isinstance(block[at], gast.If) and (choice := _as_conditional(block[at])):
                block[at] = choice
                writes[choice.targets[0].id] -= 1
            var = simple_target(block[at])
            if var and not var.named and reads[var] == writes[var] == 1 and var not in outside:
                reach = _FARTHEST_MOVE if may_move(block[at].value) else 1
                if may_pass and reach == 1:
                    # The reader too may have an effect before it gets to the value.
                    near = block[at + 1 : at + 1 + _FARTHEST_MOVE]
                    reach = [*(may_pass(var, block[at].value, each) for each in near), False].index(False) or 1
                if _move_into_reader(var, block[at].value, block, at + 1, reach, fits):
                    del block[at]


def _as_conditional(branch: Node) -> Node | None:
    """For a branch that only chooses a temporary, or sets a flag to the opposite of its test."""
    if not (len(branch.body) == len(branch.orelse) == 1 and (var := simple_target(branch.body[0]))):
        return None
    if var is not simple_target(branch.orelse[0]):
        return None
    match branch.body[0].value, branch.orelse[0].value:
        case gast.Constant(value=False), gast.Constant(value=True):
            value: Node = gast.UnaryOp(gast.Not(), branch.test)
        case first, second if not var.named:
            value = gast.IfExp(branch.test, first, second)
        case _:
            return None
    return placed(build.assign(branch.body[0].targets[0], value), branch)


def _move_into_reader(
    var: Var, value: Node, block: list[Node], start: int, reach: int, fits: Callable[[list[Node]], bool]
) -> bool:
    inputs = set(variables_in(value))
    for statement in block[start : start + reach]:
        parts = header(statement)
        reads, writes = mentions(parts)
        if var in reads:
            is_trivial = (
                isinstance(value, gast.Name)
                or isinstance(statement, gast.Assert)
                or (
                    isinstance(statement, gast.Assign | gast.AugAssign | gast.Return)
                    and isinstance(statement.value, gast.Name)
                )
            )
            if isinstance(statement, gast.While) or not (is_trivial or fits([*parts, value])):
                return False
            _substitute(parts, statement, var, value)
            return True
        if parts != [statement] or not inputs.isdisjoint(writes):
            return False
    return False


def _substitute(parts: list[Node], statement: Node, var: Var, value: Node) -> None:
    for node in [statement, *build.walk(parts)]:
        for field in node._fields:
            child = getattr(node, field, None)
            if type(child) is list:
                child[:] = [value if variable_of(each) is var else each for each in child]
            elif variable_of(child) is var:
                setattr(node, field, value)


def without_sign(node: Node) -> Node | None:
    """`x` if `node` is `-x`, also where the sign is on the first factor of a product."""
    if isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.USub):
        return node.operand
    if isinstance(node, gast.BinOp) and isinstance(node.op, gast.Mult | gast.Div | gast.MatMult):
        left = without_sign(node.left)
        return left and gast.BinOp(left, node.op, node.right)
    return None


def fold_signs(statements: list[Node]) -> None:
    """`a + -b * c` becomes `a - b * c`. That holds for floats, as all cotangents are."""
    for node in build.walk(statements):
        if isinstance(node, gast.BinOp | gast.AugAssign) and isinstance(node.op, gast.Add | gast.Sub):
            field = "right" if isinstance(node, gast.BinOp) else "value"
            while positive := without_sign(getattr(node, field)):
                node.op = gast.Sub() if isinstance(node.op, gast.Add) else gast.Add()
                setattr(node, field, positive)


def tidy(statements: list[Node], may_update: Callable[[Var], bool]) -> None:
    """Use `+=` and its like for scalars, and leave no block empty."""
    for block in blocks(statements):
        for at, statement in enumerate(block):
            match statement:
                case gast.If(body=[]):
                    test = statement.test
                    is_negation = isinstance(test, gast.UnaryOp) and isinstance(test.op, gast.Not)
                    statement.test = test.operand if is_negation else gast.UnaryOp(gast.Not(), test)
                    statement.body, statement.orelse = statement.orelse or [gast.Pass()], []
                case gast.While(body=[]) | gast.For(body=[]):
                    statement.body = [gast.Pass()]
                case gast.Assign(value=gast.BinOp() as value) if var := simple_target(statement):
                    if var is variable_of(value.left) and may_update(var):
                        block[at] = placed(gast.AugAssign(statement.targets[0], value.op, value.right), statement)


def free_early(statements: list[Node], may_free: Callable[[Var], bool]) -> None:
    """Add `del` after the last use of an array, if the function still has work to do by then."""
    assigned: set[Var] = set()
    last: dict[Var, int] = {}
    for at, statement in enumerate(statements):
        assigned.update(mentions([statement])[1] if isinstance(statement, gast.Assign) else ())
        last.update(dict.fromkeys(variables_in(statement), at))
    ending: dict[int, list[Var]] = defaultdict(list)
    for var, at in last.items():
        if var in assigned and may_free(var) and at < len(statements) - 3:
            ending[at].append(var)
    pending: list[Var] = []
    result = []
    for at, statement in enumerate(statements):
        result.append(statement)
        pending += ending[at]
        if pending and vars(statement).get("lineno") != vars(statements[min(at + 1, len(statements) - 1)]).get(
            "lineno", -1
        ):
            result.append(gast.Delete([gast.Name(var, gast.Del(), None, None) for var in pending]))
            pending = []
    statements[:] = result
