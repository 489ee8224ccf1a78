"""Makes generated statements read as a person would write them, and frees memory as early as a person would."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import gast

from pullback.syntax import build, folding
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed

_LONGEST_EXPRESSION = 24
_FARTHEST_MOVE = 12


def blocks(statements: list[Node]) -> Iterator[list[Node]]:
    """Every list of statements, innermost first."""
    for statement in statements:
        for field in ("body", "orelse"):
            if isinstance(inner := getattr(statement, field, None), list):
                yield from blocks(inner)
    yield statements


def _header(statement: Node) -> list[Node]:
    """The parts of a statement other than its blocks."""
    if isinstance(statement, gast.For):
        return [statement.iter, statement.target]
    return [statement.test] if isinstance(statement, gast.If | gast.While) else [statement]


def _mentions(nodes: list[Node]) -> tuple[list[str], list[str]]:
    """The names read and the names assigned."""
    reads: list[str] = []
    writes: list[str] = []
    for node in build.walk(nodes):
        if type(node) is gast.Name:
            (writes if type(node.ctx) is gast.Store else reads).append(node.id)
        elif type(node) is gast.AugAssign and type(node.target) is gast.Name:
            reads.append(node.target.id)
    return reads, writes


def _simple_target(statement: Node) -> str | None:
    is_simple = isinstance(statement, gast.Assign) and len(statement.targets) == 1
    return statement.targets[0].id if is_simple and isinstance(statement.targets[0], gast.Name) else None


def remove_dead(statements: list[Node], outside: set[str], is_pure: Callable[[Node], bool]) -> None:
    """Drop assignments that lead to nothing. What may raise or has an effect stays, as a bare expression."""
    definitions: dict[str, list[Node]] = defaultdict(list)
    pending = list(outside)
    for block in blocks(statements):
        for statement in block:
            name = _simple_target(statement) or getattr(getattr(statement, "target", None), "id", None)
            if name and isinstance(statement, gast.Assign | gast.AugAssign) and is_pure(statement):
                definitions[name].append(statement)
            else:
                pending += _mentions(_header(statement))[0]
    needed: set[str] = set()
    while pending:
        name = pending.pop()
        if name not in needed:
            needed.add(name)
            pending += _mentions(definitions.pop(name, []))[0]
    dead = {statement for unused in definitions.values() for statement in unused}
    removed_test = False
    for block in blocks(statements):
        kept = []
        for statement in block:
            is_empty = isinstance(statement, gast.If | gast.For) and not statement.body and not statement.orelse
            removed_test |= is_empty
            if statement not in dead and not is_empty:
                kept.append(_without_unused_targets(statement, needed))
        block[:] = kept
    if removed_test:
        remove_dead(statements, outside, is_pure)


def _without_unused_targets(statement: Node, needed: set[str]) -> Node:
    if not isinstance(statement, gast.Assign | gast.For):
        return statement
    targets = getattr(statement, "targets", None) or [statement.target]
    parts = list(build.walk(targets, stop=(gast.Subscript, gast.Attribute)))
    for part in parts:
        if isinstance(part, gast.Name) and part.id not in needed:
            part.id = "_"
    if isinstance(statement, gast.Assign) and all(
        getattr(part, "id", None) == "_" or isinstance(part, gast.Tuple) for part in parts
    ):
        return placed(gast.Expr(statement.value), statement)
    return statement


class _Interference:
    """Finds the pairs of names, among those that copies connect, that are in use at the same time."""

    def __init__(self, families: dict[str, set[str]]) -> None:
        self.families = families
        self.pairs: dict[str, set[str]] = defaultdict(set)
        self.exits: list[set[str]] = []

    def define(self, names: list[str], live: set[str], source: str | None = None) -> None:
        for name in names:
            for other in (self.families.get(name, set()) & live.union(names)) - {name, source}:
                self.pairs[name].add(other)
                self.pairs[other].add(name)
        live.difference_update(names)

    def run(self, block: list[Node], live: set[str]) -> set[str]:
        """From the names that are live after a block, those live before it."""
        for statement in reversed(block):
            reads, writes = (
                [name for name in names if name in self.families] for names in _mentions(_header(statement))
            )
            if isinstance(statement, gast.If):
                live = self.run(statement.body, set(live)) | self.run(statement.orelse, live)
            elif isinstance(statement, gast.For | gast.While):
                # A name that is live on entry to the body is so whatever follows the body.
                self.exits.append(set(live))
                live |= self.exposed(statement.body) - set(writes)
                live.update(reads if isinstance(statement, gast.While) else ())
                self.define(writes, self.run(statement.body, set(live)))
                self.exits.pop()
            elif isinstance(statement, gast.Break):
                live = set(self.exits[-1])
            else:
                self.define(writes, live, getattr(statement.value, "id", None) if _simple_target(statement) else None)
            live.update(reads)
        return live

    def exposed(self, block: list[Node]) -> set[str]:
        """The names that a block may read before it assigns them."""
        found: set[str] = set()
        assigned: set[str] = set()

        def scan(block: list[Node], assigned: set[str]) -> set[str]:
            for statement in block:
                reads, writes = _mentions(_header(statement))
                found.update(name for name in reads if name not in assigned and name in self.families)
                if isinstance(statement, gast.If):
                    assigned = scan(statement.body, set(assigned)) & scan(statement.orelse, assigned)
                elif isinstance(statement, gast.For | gast.While):
                    scan(statement.body, assigned.union(writes))
                else:
                    assigned.update(name for name in writes if name in self.families)
            return assigned

        scan(block, assigned)
        return found


def coalesce(
    statements: list[Node], params: list[str], outside: set[str], may_share: Callable[[str, str], bool]
) -> dict[str, str]:
    """Names that one name can stand for, so that `total_2 = total + x; total = total_2` becomes one statement."""
    copies = [
        (name, statement.value.id)
        for block in blocks(statements)
        for statement in block
        if (name := _simple_target(statement))
        and isinstance(statement.value, gast.Name)
        and is_local(statement.value.id)
    ]
    families: dict[str, set[str]] = {}
    for pair in copies:
        small, large = sorted((families.setdefault(name, {name}) for name in pair), key=len)
        large |= small
        families.update(dict.fromkeys(small, large))
    interference = _Interference(families)
    interference.define(params, interference.run(statements, outside & families.keys()))
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while name in leaders:
            name = leaders[name]
        return name

    for pair in copies:
        kept, dropped = sorted(map(leader, pair), key=lambda name: (name not in params, "~" in name))
        if kept != dropped and may_share(kept, dropped) and kept not in map(leader, interference.pairs[dropped]):
            leaders[dropped] = kept
            interference.pairs[kept] |= interference.pairs[dropped]
    return {name: leader(name) for name in leaders}


def is_local(name: str) -> bool:
    return "#" in name or "~" in name


def rename(nodes: list[Node], names: dict[str, str]) -> None:
    for node in build.walk(nodes):
        if type(node) is gast.Name:
            node.id = names.get(node.id, node.id)


def drop_self_copies(statements: list[Node]) -> None:
    for block in blocks(statements):
        block[:] = [
            each for each in block if not (name := _simple_target(each)) or name != getattr(each.value, "id", None)
        ]


def propagate_copies(statements: list[Node], outside: set[str]) -> None:
    """Where an unnamed variable is only ever a copy of one that never changes, use that one."""
    writes, originals = Counter(_mentions(statements)[1]), dict[str, str]()
    for statement in build.walk(statements, stop=(gast.Assign, gast.AugAssign, gast.Expr)):
        name, source = _simple_target(statement), getattr(getattr(statement, "value", None), "id", "")
        is_copy = name and "~" in name and name not in outside and is_local(source)
        if name and is_copy and writes[name] == 1 and writes[source] <= (source not in outside):
            originals[name] = originals.get(source, source)
    rename(statements, originals)
    drop_self_copies(statements)


def renest(statements: list[Node], outside: set[str], may_move: Callable[[Node], bool]) -> None:
    """Put each unnamed value that is read once where it is read. That also lets NumPy reuse its memory."""
    reads, writes = map(Counter, _mentions(statements))
    for block in blocks(statements):
        for at in reversed(range(len(block) - 1)):
            name = _simple_target(block[at])
            if name and "~" in name and reads[name] == writes[name] == 1 and name not in outside:
                reach = _FARTHEST_MOVE if may_move(block[at].value) else 1
                if _move_into_reader(block[at], block, at + 1, reach):
                    del block[at]


def _move_into_reader(definition: Node, block: list[Node], start: int, reach: int) -> bool:
    name, inputs = definition.targets[0].id, set(build.names_in(definition.value))
    for at in range(start, min(start + reach, len(block))):
        statement = block[at]
        header = _header(statement)
        reads, writes = _mentions(header)
        if name in reads:
            size = sum(isinstance(node, gast.expr) for node in build.walk([*header, definition.value]))
            trivial = isinstance(definition.value, gast.Name) or isinstance(
                getattr(statement, "value", None), gast.Name
            )
            if isinstance(statement, gast.While) or (size > _LONGEST_EXPRESSION and not trivial):
                return False
            _substitute(statement, name, definition.value)
            return True
        if header != [statement] or not inputs.isdisjoint(writes):
            return False
    return False


def _substitute(statement: Node, name: str, value: Node) -> None:
    def replace(node: Node) -> Node:
        if isinstance(node, list):
            return [replace(item) for item in node]
        if not isinstance(node, gast.AST):
            return node
        if isinstance(node, gast.Name):
            return build.copy_tree(value) if node.id == name else node
        made = build.map_children(node, replace)
        return (
            folding.negated(made.operand) if isinstance(made, gast.UnaryOp) and isinstance(made.op, gast.USub) else made
        )

    for field in statement._fields:
        if field not in ("body", "orelse"):
            setattr(statement, field, replace(getattr(statement, field, None)))


def tidy(statements: list[Node], is_scalar: Callable[[str], bool]) -> None:
    """Use `+=` and `-=` for scalars, set flags with `not`, and give no `if` an empty first arm."""
    for block in blocks(statements):
        for at, statement in enumerate(block):
            match statement:
                case gast.If(body=[]):
                    test = statement.test
                    is_negation = isinstance(test, gast.UnaryOp) and isinstance(test.op, gast.Not)
                    statement.test = test.operand if is_negation else gast.UnaryOp(gast.Not(), test)
                    statement.body, statement.orelse = statement.orelse or [gast.Pass()], []
                case gast.If(
                    body=[gast.Assign(value=gast.Constant(value=False)) as first],
                    orelse=[gast.Assign(value=gast.Constant(value=True)) as second],
                ) if (flag := _simple_target(first)) and flag == _simple_target(second):
                    negation = build.assign(flag, gast.UnaryOp(gast.Not(), statement.test))
                    block[at] = placed(negation, statement)
                case gast.While(body=[]) | gast.For(body=[]):
                    statement.body = [gast.Pass()]
                case gast.AugAssign(op=gast.Add() | gast.Sub()) if positive := folding.without_sign(statement.value):
                    statement.op, statement.value = (
                        gast.Sub() if isinstance(statement.op, gast.Add) else gast.Add(),
                        positive,
                    )
                case gast.Assign(value=gast.BinOp(left=gast.Name(id=name))) if name == _simple_target(
                    statement
                ) and is_scalar(name):
                    value = statement.value
                    block[at] = placed(gast.AugAssign(statement.targets[0], value.op, value.right), statement)


def drop_needless_copies(statements: list[Node], unwrapped: Callable[[Node], Node]) -> None:
    """Drop `x = x.copy()` where arithmetic in this block made the array, and no other name for it is used again.

    `unwrapped` strips from an expression the calls that give either their argument or a new array.
    """
    last = {name: at for at, statement in enumerate(statements) for name in build.names_in(statement)}
    # For each array that arithmetic made, the names that may refer to it.
    sharers: dict[str, set[str]] = {}
    kept = []
    for at, statement in enumerate(statements):
        name = _simple_target(statement)
        value = unwrapped(statement.value) if name else None
        match value:
            case gast.Call(func=gast.Attribute(value=gast.Name(id=copied), attr="copy"), args=[]) if copied == name:
                is_alone = name in sharers and all(last[other] < at for other in sharers[name] - {name})
                if is_alone and value is statement.value:
                    continue
                names: set[str] | None = set()
            case gast.BinOp() | gast.UnaryOp():
                names = set()
            case gast.Name():
                names = sharers.get(value.id)
            case _:
                # Any other statement may keep a reference to what it mentions.
                names = None
                for mentioned in build.names_in(statement):
                    for other in sharers.get(mentioned, ()):
                        del sharers[other]
        kept.append(statement)
        if name:
            sharers.pop(name, set()).discard(name)
            if names is not None:
                names.add(name)
                sharers[name] = names
    statements[:] = kept


def free_early(statements: list[Node], may_free: Callable[[str], bool]) -> None:
    """Add `del` after the last use of an array, if the function still has work to do by then."""
    assigned: set[str] = set()
    last: dict[str, int] = {}
    for at, statement in enumerate(statements):
        assigned.update(_mentions([statement])[1] if isinstance(statement, gast.Assign) else ())
        last.update(dict.fromkeys(build.names_in(statement), at))
    ending: dict[int, list[str]] = defaultdict(list)
    for name, at in last.items():
        if name in assigned and may_free(name) and at < len(statements) - 3:
            ending[at].append(name)
    pending: list[str] = []
    result = []
    for at, statement in enumerate(statements):
        result.append(statement)
        pending += ending[at]
        if pending and getattr(statement, "lineno", None) != getattr(
            statements[min(at + 1, len(statements) - 1)], "lineno", -1
        ):
            result.append(gast.Delete([gast.Name(name, gast.Del(), None, None) for name in pending]))
            pending = []
    statements[:] = result


def replace_names(statements: list[Node], values: dict[str, Node]) -> None:
    """Substitute in place, so that each statement stays the same object."""
    for block in blocks(statements):
        for statement in block:
            for name in values.keys() & build.names_in(_header(statement)):
                _substitute(statement, name, values[name])
