"""Breaks statements that are too long for one line, inside brackets."""

from __future__ import annotations

from collections.abc import Sequence

import gast

from pullback.syntax import build, printing
from pullback.syntax.build import Node

WIDTH = 120
INDENT = " " * 4
_LEVELS = ({gast.Add: "+", gast.Sub: "-"}, {gast.Mult: "*", gast.Div: "/", gast.MatMult: "@"})
_PRIMARIES = (gast.Name, gast.Call, gast.Attribute, gast.Subscript, gast.List, gast.Dict, gast.Constant)
_HOLE = build.name("_")
# An expression, with the text before it.
Item = tuple[str, Node]


def flat(node: Node) -> str:
    """An expression as it stands among others in brackets."""
    return printing.to_source([gast.Expr(gast.List([node], gast.Load()))]).rstrip()[1:-1]


def wrapped(statement: Node, indent: str) -> list[str]:
    """The rows of a simple statement, or of the heading of a branch, a loop or a function."""
    is_compound = isinstance(statement, gast.If | gast.For | gast.While | gast.FunctionDef)
    text = _heading(statement) if is_compound else printing.to_source([statement]).rstrip("\n")
    if len(indent + text) <= WIDTH or "\n" in text:
        return [indent + row for row in text.split("\n")]
    match statement:
        case gast.Assign(targets=[_, _, *_] as targets, value=gast.Constant() as value):
            halves = targets[: len(targets) // 2], targets[len(targets) // 2 :]
            return [row for half in halves for row in wrapped(gast.Assign(half, value, None), indent)]
        case gast.Assign(targets=[gast.Tuple() as target]) if len(flat(target)) > WIDTH // 2:
            *rows, last = _rows(indent, "", target, " = ")
            return [*rows, *_rows(indent, last.lstrip(), statement.value, "")]
        case gast.Assign() | gast.AnnAssign() | gast.AugAssign() | gast.Return() | gast.Expr() if statement.value:
            bare = build.map_children(statement, lambda part: _HOLE if part is statement.value else part)
            return _rows(indent, printing.to_source([bare]).rstrip()[:-1], statement.value, "")
        case gast.Raise(cause=None) if statement.exc:
            return _rows(indent, "raise ", statement.exc, "")
        case gast.Assert(msg=None, test=gast.Compare(ops=[_, _, *_] as ops) as chain):
            half, terms = len(ops) // 2, chain.comparators
            tests = (
                gast.Compare(chain.left, ops[:half], terms[:half]),
                gast.Compare(terms[half - 1], ops[half:], terms[half:]),
            )
            return [row for test in tests for row in wrapped(gast.Assert(test, None), indent)]
        case gast.Assert(msg=None):
            return _rows(indent, "assert ", statement.test, "")
        case gast.If() | gast.While():
            return _rows(indent, "if " if isinstance(statement, gast.If) else "while ", statement.test, ":")
        case gast.For():
            return _rows(indent, "for ", statement.target, f" in {flat(statement.iter)}:")
        case gast.FunctionDef():
            return _bracketed(indent, f"def {statement.name}(", _parameters(statement.args), "):")
        case gast.ImportFrom():
            names = [("", build.name(x.name + (f" as {x.asname}" if x.asname else ""))) for x in statement.names]
            return _bracketed(indent, f"from {statement.module} import (", names, ")")
    return [indent + text]


def _heading(statement: Node) -> str:
    if isinstance(statement, gast.FunctionDef):
        return f"def {statement.name}({', '.join(name + flat(value) for name, value in _parameters(statement.args))}):"
    return printing.heading(statement)


def _parameters(spec: Node) -> list[Item]:
    def item(name: str, default: Node | None) -> Item:
        return (f"{name}=", default) if default else ("", build.name(name))

    ordered = [*spec.posonlyargs, *spec.args]
    defaults = [None] * (len(ordered) - len(spec.defaults)) + spec.defaults
    items = [item(each.id, default) for each, default in zip(ordered, defaults, strict=True)]
    items[len(spec.posonlyargs) : len(spec.posonlyargs)] = [item("/", None)] * bool(spec.posonlyargs)
    items += [item("*" + (spec.vararg.id if spec.vararg else ""), None)] * bool(spec.vararg or spec.kwonlyargs)
    items += [item(each.id, default) for each, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)]
    return items + ([item(f"**{spec.kwarg.id}", None)] if spec.kwarg else [])


def _rows(indent: str, before: str, node: Node, after: str) -> list[str]:
    row = indent + before + flat(node) + after
    if len(row) <= WIDTH:
        return [row]
    match node:
        case gast.Call(func=gast.Name() | gast.Attribute() | gast.Call()) if len(flat(node.func)) < WIDTH // 2:
            items = [("", arg) for arg in node.args] + [
                (f"{x.arg}=" if x.arg else "**", x.value) for x in node.keywords
            ]
            return _bracketed(indent, f"{before}{flat(node.func)}(", items, ")" + after)
        case gast.Call(func=gast.Attribute(value=owner) as method):
            rest = flat(gast.Call(build.attribute(_HOLE, method.attr), node.args, node.keywords))[1:]
            return _operand(indent, before, owner, rest + after, isinstance(owner, _PRIMARIES))
        case gast.Attribute() | gast.Subscript():
            rest = flat(build.map_children(node, lambda part: _HOLE if part is node.value else part))[1:]
            return _operand(indent, before, node.value, rest + after, isinstance(node.value, _PRIMARIES))
        case gast.Tuple(elts=[item]) if isinstance(item, gast.Dict | gast.List):
            return _rows(indent, before + "(", item, ",)" + after)
        case gast.Tuple() | gast.List():
            start, end = "()" if isinstance(node, gast.Tuple) else "[]"
            return _bracketed(indent, before + start, [("", item) for item in node.elts], end + after)
        case gast.Dict() if all(node.keys):
            entries = [(f"{flat(key)}: ", value) for key, value in zip(node.keys, node.values, strict=True) if key]
            return _bracketed(indent, before + "{", entries, "}" + after)
        case gast.ListComp(generators=[clause]) | gast.GeneratorExp(generators=[clause]):
            start, end = "[]" if isinstance(node, gast.ListComp) else "()"
            loop = flat(gast.ListComp(_HOLE, [clause]))[3:-1]
            rows = [*_rows(indent + INDENT, "", node.elt, ""), indent + INDENT + loop]
            return [indent + before + start, *rows, indent + end + after]
        case gast.Constant(value=str(text)) if len(text) > 1:
            size = max(WIDTH - len(indent) - 20, 20)
            parts = [flat(build.constant(text[at : at + size])) for at in range(0, len(text), size)]
            return [f"{indent}{before}(", *(indent + INDENT + part for part in parts), f"{indent}){after}"]
    return [f"{indent}{before}(", *_terms(indent + INDENT, node), f"{indent}){after}"]


def _operand(indent: str, before: str, node: Node, after: str, is_bare: bool) -> list[str]:
    if is_bare:
        return _rows(indent, before, node, after)
    row = f"{indent}{before}({flat(node)}){after}"
    return [row] if len(row) <= WIDTH else [f"{indent}{before}(", *_terms(indent + INDENT, node), f"{indent}){after}"]


def _terms(indent: str, node: Node) -> list[str]:
    """An expression that is in brackets already, broken before its outermost operators."""
    if len(row := indent + flat(node)) <= WIDTH:
        return [row]
    if isinstance(node, gast.IfExp):
        parts = zip(("", "if ", "else "), (node.body, node.test, node.orelse), strict=True)
        return [row for word, x in parts for row in _operand(indent, word, x, "", not isinstance(x, gast.IfExp))]
    if isinstance(node, gast.BoolOp):
        word = "and " if isinstance(node.op, gast.And) else "or "
        parts = zip(["", *[word] * len(node.values)], node.values, strict=False)
        return [
            row
            for word, x in parts
            for row in _operand(indent, word, x, "", isinstance(x, (*_PRIMARIES, gast.Compare)))
        ]
    if isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.USub):
        return _operand(indent, "-", node.operand, "", isinstance(node.operand, _PRIMARIES))
    level = next((each for each in _LEVELS if isinstance(node, gast.BinOp) and type(node.op) in each), None)
    if level is None:
        return [row]
    terms: list[Item] = []
    while isinstance(node, gast.BinOp) and type(node.op) in level:
        terms, node = [(f"{level[type(node.op)]} ", node.right), *terms], node.left

    def is_bare(term: Node) -> bool:
        binds_tighter = isinstance(term, gast.BinOp) and level is _LEVELS[0] and type(term.op) in _LEVELS[1]
        return binds_tighter or isinstance(term, _PRIMARIES)

    return [row for sign, term in [("", node), *terms] for row in _operand(indent, sign, term, "", is_bare(term))]


def _bracketed(indent: str, opening: str, items: Sequence[Item], closing: str) -> list[str]:
    """As many items to a row as fit."""
    rows: list[str] = []
    is_open = False
    for before, node in items:
        own = _rows(indent + INDENT, before, node, ",")
        if is_open and len(own) == 1 and len(joined := f"{rows[-1]} {own[0].lstrip()}") <= WIDTH:
            rows[-1] = joined
        else:
            rows += own
        is_open = len(own) == 1
    return [indent + opening, *rows, indent + closing]
