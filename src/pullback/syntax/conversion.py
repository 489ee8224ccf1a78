"""Between Python's trees and gast's. gast converts the nodes that differ; the others take a shorter way here."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import gast

Node: TypeAlias = gast.AST
_Made = TypeVar("_Made", bound=ast.AST)
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")


def placed(made: _Made, original: ast.AST) -> _Made:
    """`made`, with whatever position `original` has."""
    held = original.__dict__
    if "lineno" in held:
        own = made.__dict__
        for field in _POSITION:
            own[field] = held.get(field)
    return made


class _Converter:
    module: Any

    @classmethod
    @functools.cache
    def _method(cls, kind: type) -> Callable[[Any, Any], Any] | None:
        return getattr(cls, f"visit_{kind.__name__}", cls._alike) if issubclass(kind, ast.AST) else None

    def visit(self, node: Any) -> Any:
        if type(node) is list:
            return [self.visit(each) for each in node]
        method = self._method(node.__class__)
        return method(self, node) if method else node

    _visit = visit

    def _alike(self, node: ast.AST) -> Any:
        held, fields = node.__dict__, {}
        for field in node._fields:
            if field in held:
                fields[field] = self.visit(held[field])
        return placed(getattr(self.module, type(node).__name__)(**fields), node)


class _ToGast(_Converter, gast.ast3.Ast3ToGAst):  # type: ignore[misc]
    module = gast

    def visit_Name(self, node: ast.Name) -> Node:
        return placed(gast.Name(node.id, getattr(gast, type(node.ctx).__name__)(), None, None), node)


class ToAst(_Converter, gast.ast3.GAstToAst3):  # type: ignore[misc]
    module = ast

    def visit_Name(self, node: gast.Name) -> ast.Name:
        return placed(ast.Name(node.id, getattr(ast, type(node.ctx).__name__)()), node)


# Each takes a node or a list of nodes.
to_gast: Callable[[Any], Any] = _ToGast().visit
to_ast: Callable[[Any], Any] = ToAst().visit
