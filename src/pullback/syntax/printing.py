"""Prints gast trees as source text, with comments."""

from __future__ import annotations

import ast
import functools
import warnings
from typing import Any

import gast

from pullback.syntax.build import Node, constant

_MARK = "\0comment\0"


def comment(text: str) -> Node:
    """A statement that prints as a comment. Whatever `text` holds, it stays on one line."""
    return gast.Expr(constant(_MARK + "".join(c if c.isprintable() else " " for c in text)))


def is_comment(node: Node) -> bool:
    value = getattr(getattr(node, "value", None), "value", None)
    return isinstance(node, gast.Expr | ast.Expr) and isinstance(value, str) and value.startswith(_MARK)


@functools.cache
def _generator() -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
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

        def unparsed(self, node: Node) -> None:
            for line in ast.unparse(ast.fix_missing_locations(node)).split("\n"):
                self.statement(node, line)

        visit_Match = visit_TryStar = visit_TypeAlias = visit_ClassDef = unparsed

        def visit_FunctionDef(self, node: Node, is_async: bool = False) -> None:
            if getattr(node, "type_params", None):
                self.unparsed(node)
            else:
                super().visit_FunctionDef(node, is_async)

    return Generator


def to_source(body: list[Node]) -> str:
    generator = _generator()(" " * 4)
    generator.visit(gast.gast_to_ast(gast.Module(body, [])))
    return "".join(map(str, generator.result)).strip("\n") + "\n"
