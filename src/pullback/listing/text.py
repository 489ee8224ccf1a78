"""Puts a listing together: its imports, its constants, its functions, and the helpers that it copies."""

from __future__ import annotations

import itertools

import gast

from pullback.backend.python.modules import Layout
from pullback.backend.python.wrapping import wrapped
from pullback.listing.linking import Linker
from pullback.syntax import build, printing, scopes
from pullback.syntax.build import Node

_SCOPES = (gast.FunctionDef, gast.ClassDef)


def module_text(functions: list[Node], linker: Linker, heading: str = "") -> str:
    imports, definitions = linker.link(functions)
    top = [heading, "\n".join(row for each in imports for row in wrapped(each, ""))]
    own, linked = [[_text(each, linker) for each in nodes] for nodes in (functions, definitions)]
    # What names nothing but imports comes first, and the helpers last.
    defined = scopes.bound_names(definitions)
    early = [not isinstance(x, _SCOPES) and defined.isdisjoint(scopes.read_names([x])) for x in definitions]
    top.append("\n".join(itertools.compress(linked, early)))
    helpers = [text for text, is_early in zip(linked, early, strict=True) if not is_early]
    # Decorators and defaults must be defined before the functions that they are on.
    heads = [
        part for x in functions for part in (*x.decorator_list, *x.args.defaults, *filter(None, x.args.kw_defaults))
    ]
    rest = [*own, *helpers] if defined.isdisjoint(build.names_in(heads)) else [*helpers, *own]
    return "\n\n\n".join(filter(None, ["\n\n".join(filter(None, top)), *rest])) + "\n"


def _text(node: Node, linker: Linker) -> str:
    if isinstance(node, gast.ClassDef):
        return printing.to_source([node]).rstrip()
    return "\n".join(row for row, _ in Layout(linker.emitter, False, wraps=True).statement(node, "")).rstrip()
