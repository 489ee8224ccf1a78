"""Prints gast trees as source text, with comments."""

from __future__ import annotations

import ast
import copy
import functools
import math
from typing import Any

import gast

from pullback.syntax.build import Node, constant
from pullback.syntax.conversion import ToAst
from pullback.syntax.depth import deep_stack
from pullback.util.locks import quietly

_MARK = "\0comment\0"


def comment(text: str) -> Node:
    """A statement that prints as a comment. Whatever `text` holds, it stays on one line."""
    return gast.Expr(constant(_MARK + printable(text)))


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def is_comment(node: Node) -> bool:
    value = getattr(getattr(node, "value", None), "value", None)
    return isinstance(node, gast.Expr | ast.Expr) and isinstance(value, str) and value.startswith(_MARK)


def _is_negative(number: float) -> bool:
    return number < 0 or (number == 0 and math.copysign(1, number) < 0)


def _literal(value: Any) -> ast.expr:
    """A computed constant as the parser would give it, so that its sign binds as an operator does."""
    if type(value) in (int, float) and _is_negative(value):
        return ast.UnaryOp(ast.USub(), _literal(-value))
    if type(value) is int and value.bit_length() > 2000:
        # Python may refuse to convert a longer integer to or from decimal.
        return ast.Name(hex(value), ast.Load())
    if type(value) is not complex:
        return ast.Constant(value)
    real, imag = value.real, value.imag
    if real == 0 and not math.isnan(imag) and _is_negative(real) == _is_negative(imag):
        return ast.UnaryOp(ast.USub(), ast.Constant(-value)) if _is_negative(imag) else ast.Constant(value)
    if math.isnan(imag) or any(part == 0 and _is_negative(part) for part in (real, imag)):
        # No sum of literals gives these parts, and the name `complex` may be the user's.
        return ast.Call(ast.Attribute(ast.Constant(0j), "__class__", ast.Load()), [_literal(real), _literal(imag)], [])
    return ast.BinOp(_literal(real), ast.Sub() if imag < 0 else ast.Add(), ast.Constant(complex(0, abs(imag))))


class _ToPrintable(ToAst):
    def visit_Constant(self, node: Node) -> ast.expr:
        return _literal(node.value) if isinstance(node.value, int | float | complex) else self.generic_visit(node)


@functools.cache
def _generator() -> Any:
    with quietly():
        import astor.code_gen

    class Generator(astor.code_gen.SourceGenerator):  # type: ignore[misc]
        """astor's printer. What it cannot print, or prints wrongly, goes to `ast.unparse`."""

        def visit_Expr(self, node: Node) -> None:
            if is_comment(node):
                self.statement(node, "# " + node.value.value.removeprefix(_MARK))
            else:
                super().visit_Expr(node)

        def visit_Constant(self, node: Node) -> None:
            text = ast.unparse(node)
            if isinstance(node.value, str) and text.startswith("'") and '"' not in text and "\\" not in text:
                text = f'"{text[1:-1]}"'
            self.write(text)

        def visit_Tuple(self, node: Node) -> None:
            if len(node.elts) == 1:
                astor.code_gen.set_precedence(astor.code_gen.Precedence.Comma, node.elts[0])
                self.write("(", node.elts[0], ",)")
            else:
                super().visit_Tuple(node)

        def visit_JoinedStr(self, node: Node) -> None:
            self.write(ast.unparse(node))

        visit_TemplateStr = visit_JoinedStr

        def visit_Attribute(self, node: Node) -> None:
            if isinstance(node.value, ast.Constant):
                self.write(ast.unparse(node))
            else:
                super().visit_Attribute(node)

        def visit_Subscript(self, node: Node) -> None:
            self.write(node.value, "[")
            parts = node.slice.elts if isinstance(node.slice, ast.Tuple) and node.slice.elts else [node.slice]
            for at, part in enumerate(parts):
                astor.code_gen.set_precedence(astor.code_gen.Precedence.Comma, part)
                self.write(", " if at else "", part)
            self.write("," if parts != [node.slice] and len(parts) == 1 else "", "]")

        def visit_Dict(self, node: Node) -> None:
            self.write("{")
            for at, (key, value) in enumerate(zip(node.keys, node.values, strict=True)):
                if key is not None:
                    astor.code_gen.set_precedence(astor.code_gen.Precedence.Comma, key, value)
                self.write(", " if at else "", *(["**"] if key is None else [key, ": "]), value)
            self.write("}")

        def unparsed(self, node: Node) -> None:
            self.statement(node, ast.unparse(node))

        visit_TypeAlias = visit_AnnAssign = visit_Delete = unparsed

        def definition(self, node: Node) -> None:
            header = copy.copy(node)
            header.body, header.decorator_list, header.lineno = [ast.Pass()], [], 1
            self.decorators(node, 1)
            self.statement(node, ast.unparse(header).rpartition("\n")[0])
            self.body(node.body)

        visit_ClassDef = definition

        def visit_FunctionDef(self, node: Node, is_async: bool = False) -> None:
            if getattr(node, "type_params", None):
                self.definition(node)
            else:
                super().visit_FunctionDef(node, is_async)

        def visit_Match(self, node: Node) -> None:
            self.statement(node, f"match {ast.unparse(node.subject)}:")
            self.body(node.cases)

        def visit_match_case(self, node: Node) -> None:
            guard = f" if {ast.unparse(node.guard)}" if node.guard else ""
            self.statement(node, f"case {ast.unparse(node.pattern)}{guard}:")
            self.body(node.body)

        def visit_TryStar(self, node: Node) -> None:
            self.statement(node, "try:")
            self.body(node.body)
            for handler in node.handlers:
                self.statement(handler, "except* ", handler.type, f" as {handler.name}:" if handler.name else ":")
                self.body(handler.body)
            self.else_body(node.orelse)
            if node.finalbody:
                self.statement(node, "finally:")
                self.body(node.finalbody)

    return Generator


def to_source(body: list[Node]) -> str:
    generator = _generator()(" " * 4)
    with deep_stack():
        generator.visit(_ToPrintable().visit(gast.Module(body, [])))
    return "".join(map(str, generator.result)).strip("\n") + "\n"


def heading(statement: Node) -> str:
    """The first line of a branch or a loop."""
    bare = copy.copy(statement)
    bare.body, bare.orelse = [gast.Pass()], []
    return to_source([bare]).rpartition(":")[0] + ":"
