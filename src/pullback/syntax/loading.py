"""Turns trees and generated text into functions."""

from __future__ import annotations
import __future__

import ast
import itertools
import linecache
import weakref
from collections.abc import Iterable, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

import gast

from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed, to_ast
from pullback.syntax.source import Definition, trust
from pullback.util.locks import quietly

GENERATED_PREFIX = "<pullback "
_serial = itertools.count(1)
_INNER = "<rewritten>"


def recompile(code: CodeType, source: Definition, function: Node, hidden: Iterable[str] = ()) -> CodeType:
    """Compile a rewritten `function` in place of `code`. `hidden` names are extra free variables.

    It keeps the file and positions of the original, so tracebacks, warnings and debuggers show the user's lines.
    """
    inner = placed(build.function_def(_INNER, function.args, function.body), function)
    outer = build.function_def("<scope>", build.arguments([*code.co_freevars, *hidden]), [inner])
    module = to_ast(gast.Module([placed(outer, function)], []))
    _fill_positions(module)
    flags = code.co_flags & __future__.annotations.compiler_flag
    with quietly():
        compiled: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2):
        compiled = next(constant for constant in compiled.co_consts if isinstance(constant, CodeType))
    renamed = _requalified(compiled, compiled.co_qualname, code.co_qualname).replace(co_name=code.co_name)
    trust(renamed, source.file)
    return renamed


def _fill_positions(module: ast.Module) -> None:
    """Give each new node the position of its parent."""
    pending: list[tuple[Any, Any]] = [(statement, statement) for statement in module.body]
    while pending:
        node, anchor = pending.pop()
        if getattr(node, "lineno", None) is not None:
            anchor = node
        elif "lineno" in node._attributes:
            placed(node, anchor)
        for field in node._fields:
            part = getattr(node, field, None)
            for child in part if type(part) is list else (part,):
                if getattr(child, "_fields", None) or isinstance(child, ast.stmt):
                    pending.append((child, anchor))


def _requalified(code: CodeType, old: str, new: str) -> CodeType:
    def constant(value: object) -> object:
        if isinstance(value, CodeType):
            return _requalified(value, old, new)
        return new + value.removeprefix(old) if isinstance(value, str) and value.startswith(old) else value

    constants = tuple(map(constant, code.co_consts))
    return code.replace(co_qualname=code.co_qualname.replace(old, new, 1), co_consts=constants)


def rebuild(function: FunctionType, code: CodeType, hidden: Mapping[str, CellType] = {}) -> FunctionType:
    """`function` with other code: the same globals, defaults and cells, and `hidden` ones for new free variables."""
    if function.__closure__ is not None:
        hidden = {**hidden, **dict(zip(function.__code__.co_freevars, function.__closure__))}  # noqa: B905
    closure = tuple(map(hidden.__getitem__, code.co_freevars))
    made = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


class _Lifetime:
    """Lives as long as the namespace that holds it."""


def load_module(title: str, text: str, names: dict[str, Any]) -> dict[str, Any]:
    """Run generated text and return its namespace. Debuggers and tracebacks can show its lines."""
    filename = f"{GENERATED_PREFIX}{title} #{next(_serial)}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    lifetime = _Lifetime()
    weakref.finalize(lifetime, linecache.cache.pop, filename, None)
    namespace = {**names, "__name__": "pullback.generated", "__lifetime__": lifetime}
    exec(compile(text, filename, "exec", dont_inherit=True), namespace)
    return namespace
