"""Recognises the few kinds of statement that a kernel's text is made of."""

from __future__ import annotations

import gast

from pullback.syntax import build
from pullback.syntax.build import Node


def _called(statement: Node) -> str:
    function = getattr(getattr(statement, "value", None), "func", None)
    return getattr(function, "attr", "") or getattr(function, "id", "")


def allocator(statement: Node) -> str:
    """The function by which a statement makes an array, if it does."""
    name = _called(statement) if isinstance(statement, gast.Assign) else ""
    return name if name in ("empty", "zeros", "array_at") else ""


def is_product(statement: Node) -> bool:
    return isinstance(statement, gast.Expr) and _called(statement) == "gemm"


def index_of(element: Node) -> list[Node]:
    return getattr(element.slice, "elts", [element.slice])


def stored_names(statements: list[Node]) -> set[str]:
    """The arrays to whose elements some statements write."""
    nodes = build.walk(statements)
    return {each.value.id for each in nodes if isinstance(each, gast.Subscript) and isinstance(each.ctx, gast.Store)}
