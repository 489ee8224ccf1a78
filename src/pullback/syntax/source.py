"""Finds the source of a code object, and proves that it is the source that was compiled."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import gast

from pullback.errors import DifferentiationError
from pullback.syntax.codemap import CodeMap, nested_codes
from pullback.syntax.normalise import normalise

PACKAGE_ROOT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARY_ROOTS = (
    PACKAGE_ROOT,
    "<frozen ",
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib", "purelib", "platlib")),
)
# These keep no user's floats in their globals, so their functions and classes need no search.
STATELESS_PACKAGES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "matplotlib", "pullback"}
_BOOKKEEPING = {"RESUME", "RETURN_VALUE", "MAKE_CELL", "COPY_FREE_VARS", "RETURN_GENERATOR", "POP_TOP"}


class NoSource(DifferentiationError):
    """A function's source is missing, or is not what was compiled."""


@dataclass(frozen=True, eq=False)
class Definition:
    """A function as a normalised `gast.FunctionDef`, which is shared and must not be changed."""

    node: Any
    file: SourceFile


class SourceFile:
    """One version of one file, cell or prompt entry."""

    def __init__(self, filename: str, text: str) -> None:
        self.filename = filename
        self.text = text
        self.lines = text.split("\n")
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text, filename)
        self._functions: dict[tuple[str, int], list[tuple[Any, str]]] = {}
        self._compiled: dict[tuple[Any, ...], list[CodeType]] = {}
        pending: list[tuple[ast.AST, str]] = [(self.tree, "")]
        while pending:
            node, owner = pending.pop()
            if isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef):
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
                self._functions.setdefault((getattr(node, "name", "<lambda>"), first), []).append((node, owner))
            owner = node.name if isinstance(node, ast.ClassDef) else owner
            pending.extend((child, owner) for child in ast.iter_child_nodes(node))

    def twin_of(self, code: CodeType) -> CodeType | None:
        """The code compiled from this text that has the instructions of `code`."""
        flags = code.co_flags & __future__.annotations.compiler_flag
        asserts = any(name == "@pytest_ar" for inner in nested_codes(code) for name in inner.co_names)
        wanted = _fingerprint(code)
        # Shells compile each top-level statement alone, which changes how calls into modules are compiled.
        alone = [at for at, top in enumerate(self.tree.body) if (top.end_lineno or 0) >= code.co_firstlineno]
        for statement in (None, *alone[:1]):
            named = [c for c in self._codes(statement, flags, asserts) if c.co_name == code.co_name]
            twins = [candidate for candidate in named if _fingerprint(candidate) == wanted]
            if twins:
                return min(twins, key=lambda twin: list(twin.co_positions()) != list(code.co_positions()))
        return None

    def _codes(self, statement: int | None, flags: int, asserts: bool) -> list[CodeType]:
        key = (statement, flags, asserts)
        if key not in self._compiled:
            tree = self.tree if statement is None else ast.Module([self.tree.body[statement]], [])
            if asserts and (rewrite := sys.modules.get("_pytest.assertion.rewrite")):
                tree = copy.deepcopy(tree)
                rewrite.rewrite_asserts(tree, self.text.encode(), self.filename)
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            with warnings.catch_warnings(action="ignore"):
                module = compile(tree, self.filename, "exec", flags, dont_inherit=True)
            self._compiled[key] = list(nested_codes(module))
        return self._compiled[key]

    def definition_at(self, code: CodeType) -> Definition | None:
        """The function at the position of `code`, which must have been compiled from this text."""
        candidates = self._functions.get((code.co_name, code.co_firstlineno), [])
        if len(candidates) > 1:
            steps = [step.positions for step in dis.get_instructions(code) if step.opname not in _BOOKKEEPING]
            spans = [span for span in steps if span and span.col_offset is not None]
            if not spans:
                return None
            candidates = [max(candidates, key=lambda candidate: _fit(candidate[0].body, spans))]
        if not candidates:
            return None
        node, owner = candidates[0]
        return Definition(normalise(gast.ast_to_gast(node), owner), self)


def _fit(body: ast.expr, spans: list[dis.Positions]) -> tuple[int, tuple[int, int]]:
    """Ranks the lambdas of one line: most instructions inside the body, then the innermost."""
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    inside = sum(start <= (s.lineno, s.col_offset) and (s.end_lineno, s.end_col_offset) <= end for s in spans)
    return inside, start


def _fingerprint(code: CodeType) -> tuple[Any, ...]:
    constants = [_fingerprint(c) if isinstance(c, CodeType) else _constant_key(c) for c in code.co_consts]
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    return code.co_code, constants, code.co_names, code.co_varnames, code.co_freevars, counts


def _constant_key(constant: object) -> object:
    return constant if isinstance(constant, frozenset) else (type(constant), ascii(constant))


_parse = functools.lru_cache(maxsize=256)(SourceFile)
_definitions: CodeMap[Definition | str] = CodeMap()
_trusted: CodeMap[SourceFile] = CodeMap()


def trust(code: CodeType, file: SourceFile) -> None:
    """Declare that the functions nested in `code` were compiled from `file`, at their own positions."""
    for inner in nested_codes(code):
        _trusted[inner] = file


def declare(code: CodeType, source: Definition) -> None:
    """Give generated code its source."""
    _definitions[code] = source


def is_library(code: CodeType) -> bool:
    """Whether code is part of Python, of an installed package or of pullback itself."""
    return code.co_filename.startswith(_LIBRARY_ROOTS) or f"{os.sep}site-packages{os.sep}" in code.co_filename


def is_rule(code: CodeType) -> bool:
    return code.co_filename.startswith((PACKAGE_ROOT + "rules", PACKAGE_ROOT + "ops", PACKAGE_ROOT + "implicit"))


def is_public(code: CodeType) -> bool:
    """Whether code belongs to a public function, which routes its own work through the level that calls it."""
    return code.co_filename.startswith(PACKAGE_ROOT + "api")


def package_of(thing: Any) -> str:
    module = thing.__globals__.get("__name__") if isinstance(thing, FunctionType) else thing.__module__
    return str(module).partition(".")[0]


def is_stateless_library(function: FunctionType) -> bool:
    return package_of(function) in STATELESS_PACKAGES and is_library(function.__code__)


def definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """The source of `code`, whose globals are `namespace`. Raises `NoSource`."""
    found = _definitions.get(code)
    if found is None:
        found = _definitions[code] = _search(code, namespace)
    if isinstance(found, Definition):
        return found
    raise NoSource(
        f"cannot differentiate {code.co_qualname} ({code.co_filename}, line {code.co_firstlineno}): {found}",
        "define it in a file or a notebook cell, and reload the module or restart Python after editing it",
    )


def has_user_source(function: FunctionType) -> bool:
    try:
        return not is_library(function.__code__) and bool(definition(function.__code__, function.__globals__))
    except NoSource:
        return False


def _search(code: CodeType, namespace: dict[str, Any]) -> Definition | str:
    if (file := _trusted.get(code)) and (found := file.definition_at(code)):
        return found
    problem = "its source is not available"
    for text in filter(None, _texts(code, namespace)):
        if not code.co_filename.startswith("<"):
            problem = "its source has changed since it was imported"
        try:
            file = _parse(code.co_filename, text.removeprefix("\ufeff"))
            twin = file.twin_of(code)
        except (SyntaxError, ValueError):
            continue
        if twin and (found := file.definition_at(twin)):
            return found
    return problem


def _texts(code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    """Every text that may be the source of `code`, likeliest first."""
    filename = code.co_filename
    if filename.startswith("<frozen "):
        filename = namespace.get("__file__") or filename
    yield "".join(linecache.getlines(filename, namespace))
    linecache.checkcache(filename)
    yield "".join(linecache.getlines(filename, namespace))
    if from_prompt := getattr(linecache, "_getlines_from_code", None):
        yield "".join(from_prompt(code))
    if filename == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)].removeprefix("-c")
