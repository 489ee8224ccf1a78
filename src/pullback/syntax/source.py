"""Finds the source of a code object, and proves that it is the source that was compiled."""

from __future__ import annotations
import __future__

import ast
import bisect
import contextlib
import dis
import functools
import importlib.util
import inspect
import itertools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from pullback.errors import LOADED_AT, DifferentiationError, remember_lines
from pullback.syntax.codemap import CodeMap, nested_codes
from pullback.syntax.conversion import to_gast
from pullback.syntax.depth import deep_stack
from pullback.syntax.normalise import normalise
from pullback.util.locks import building, quietly
from pullback.util.structs import struct

PACKAGE_ROOT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARY_ROOTS = (
    PACKAGE_ROOT,
    "<frozen ",
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib", "purelib", "platlib")),
)
# These keep no user's floats in their globals, so their functions and classes need no search.
STATELESS_PACKAGES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "matplotlib", "pullback"}
_SOLVERS = PACKAGE_ROOT + "implicit"
_BOOKKEEPING = {"RESUME", "RETURN_VALUE", "MAKE_CELL", "COPY_FREE_VARS", "RETURN_GENERATOR", "POP_TOP"}
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
# IPython compiles the code of these magics under these names, and keeps no lines for it.
_TIMEIT = "<magic-timeit>"
_MAGICS = {"<timed exec>": "time", "<timed eval>": "time", _TIMEIT: "timeit", "<string>": "prun"}
_CHANGED = "its source has changed since it was imported"
_NOT_IN_FILE = "its source is not available, as it was not compiled from the text that this file has now"


class NoSource(DifferentiationError):
    """A function's source is missing, is not what was compiled, or is too deep to read."""


@struct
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
        with quietly():
            self.tree = ast.parse(text, filename)
        self._compiled: dict[tuple[Any, ...], list[CodeType]] = {}

    def _functions(self, name: str, line: int) -> list[tuple[Any, str]]:
        """Those of this name that start on this line, each with the name of the class around it."""
        found = []
        pending: list[tuple[Any, str]] = [(self.tree, "")]
        while pending:
            node, owner = pending.pop()
            if isinstance(node, ast.stmt | ast.Lambda):
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
                if not first <= line <= (node.end_lineno or line):
                    continue
                is_function = isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef)
                if is_function and (getattr(node, "name", "<lambda>"), first) == (name, line):
                    found.append((node, owner))
            owner = node.name if isinstance(node, ast.ClassDef) else owner
            pending.extend((child, owner) for child in ast.iter_child_nodes(node))
        return found

    def twin_of(self, code: CodeType, loader: object) -> CodeType | None:
        """The code compiled from this text that has the instructions of `code`, which `loader` imported."""
        flags = code.co_flags & __future__.annotations.compiler_flag
        asserts = any(name == "@pytest_ar" for inner in nested_codes(code) for name in inner.co_names)
        config = getattr(loader, "config", None) if asserts else None
        scope = code.co_freevars if self.filename == _TIMEIT else None
        wanted = _fingerprint(code)
        # Shells compile each top-level statement alone, which changes how calls into modules are compiled.
        line, body = code.co_firstlineno, self.tree.body
        later = [at for at, top in enumerate(body) if (top.end_lineno or 0) >= line]
        for statement in (None, *(at for at in later if at == later[0] or body[at].lineno <= line)):
            named = [c for c in self._codes(statement, flags, asserts, config, scope) if c.co_name == code.co_name]
            twins = [candidate for candidate in named if _fingerprint(candidate) == wanted]
            if twins:
                return min(twins, key=lambda twin: list(twin.co_positions()) != list(code.co_positions()))
        return None

    def _codes(
        self, statement: int | None, flags: int, asserts: bool, config: object, scope: tuple[str, ...] | None
    ) -> list[CodeType]:
        """With `asserts`, as pytest rewrites them under `config`. With `scope`, in a function with these locals."""
        key = (statement, flags, asserts, config, scope)
        if key not in self._compiled:
            with quietly():
                # Python compiles deeper nesting from text than from a tree.
                program: Any = self.text
                if statement is not None or asserts or scope is not None:
                    program = ast.parse(self.text) if asserts else self.tree
                    if statement is not None:
                        program = ast.Module([program.body[statement]], [])
                if asserts and (rewrite := sys.modules.get("_pytest.assertion.rewrite")):
                    rewrite.rewrite_asserts(program, self.text.encode(), self.filename, config)
                if scope is not None:
                    body, program = program.body, ast.parse(f"def _scope_({', '.join(scope)}): pass")
                    program.body[0].body = body or program.body[0].body
                flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
                module = compile(program, self.filename, "exec", flags, dont_inherit=True)
            self._compiled[key] = list(nested_codes(module))
        return self._compiled[key]

    def definition_at(self, code: CodeType) -> Definition | None:
        """The function at the position of `code`, which must have been compiled from this text."""
        candidates = self._functions(code.co_name, code.co_firstlineno)
        if len(candidates) > 1:
            steps = [step.positions for step in dis.get_instructions(code) if step.opname not in _BOOKKEEPING]
            spans = [span for span in steps if span and span.end_col_offset]
            if spans:
                candidates = [max(candidates, key=lambda candidate: _fit(candidate[0].body, spans))]
            else:
                # Python 3.12 gives no position to the body of a lambda that returns a constant.
                candidates = [candidate for candidate in candidates if _compiles_to(candidate[0], code)]
        if not candidates:
            return None
        node, owner = candidates[0]
        return Definition(normalise(to_gast(node), owner), self)


def _compiles_to(node: ast.AST, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return False
    with quietly():
        alone = compile(ast.Expression(node), code.co_filename, "eval", dont_inherit=True)
    # Lambdas among its defaults come first.
    own = [constant for constant in alone.co_consts if isinstance(constant, CodeType)][-1]
    return _fingerprint(own) == _fingerprint(code)


def _fit(body: ast.expr, spans: list[dis.Positions]) -> tuple[int, tuple[int, int]]:
    """Ranks the lambdas of one line: most instructions inside the body, then the innermost."""
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    inside = sum(start <= (s.lineno, s.col_offset) and (s.end_lineno, s.end_col_offset) <= end for s in spans)
    return inside, start


def _fingerprint(code: CodeType) -> tuple[Any, ...]:
    signature = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _STARS)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    return code.co_code, code.co_exceptiontable, _constant_key(code.co_consts), names, signature


def _constant_key(constant: object) -> object:
    """Tells 1 from 1.0 and 0.0 from -0.0, and makes NaN equal to itself."""
    if isinstance(constant, CodeType):
        return _fingerprint(constant)
    if isinstance(constant, tuple | frozenset):
        return type(constant)(map(_constant_key, constant))
    return type(constant), constant if isinstance(constant, int) else ascii(constant)


_parse = functools.lru_cache(maxsize=256)(SourceFile)
_definitions: CodeMap[Definition | str] = CodeMap()
_trusted: CodeMap[SourceFile] = CodeMap()
# Texts from other processes, oldest first. They have no file names, since cloudpickle may not keep those of code.
_received: dict[str, None] = {}
_MOST_RECEIVED = 1024


def receive(text: str) -> None:
    with building:
        _received[text] = _received.pop(text, None)
        if len(_received) > _MOST_RECEIVED:
            del _received[next(iter(_received))]


def trust(code: CodeType, file: SourceFile) -> None:
    """Declare that the functions nested in `code` were compiled from `file`, at their own positions."""
    for inner in nested_codes(code):
        _trusted[inner] = file


def declare(code: CodeType, source: Definition) -> None:
    """Give generated code its source."""
    _definitions[code] = source


def is_library(code: CodeType) -> bool:
    """Whether code is part of Python, of an installed package or of pullback itself."""
    return is_library_file(code.co_filename)


def is_library_file(filename: str) -> bool:
    return filename.startswith(_LIBRARY_ROOTS) or f"{os.sep}site-packages{os.sep}" in filename


def is_rule(code: CodeType) -> bool:
    return code.co_filename.startswith(
        (PACKAGE_ROOT + "primitives", PACKAGE_ROOT + "support", PACKAGE_ROOT + "implicit")
    )


def is_public(code: CodeType) -> bool:
    """Whether code belongs to a public function, which routes its own work through the level that calls it."""
    return code.co_filename.startswith((PACKAGE_ROOT + "api", PACKAGE_ROOT + "interop"))


def package_of(thing: Any) -> str:
    module = thing.__globals__.get("__name__") if isinstance(thing, FunctionType) else thing.__module__
    return str(module).partition(".")[0]


def is_stateless_library(function: FunctionType) -> bool:
    """The solvers' adapters around a user's callback are read as the callback is."""
    code = function.__code__
    return package_of(function) in STATELESS_PACKAGES and is_library(code) and not code.co_filename.startswith(_SOLVERS)


def definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """The source of `code`, whose globals are `namespace`. Raises `NoSource`."""
    found = _definitions.get(code)
    if found is None:
        try:
            with building, deep_stack():
                found = _definitions[code] = _definitions.get(code) or _search(code, namespace)
        except (RecursionError, MemoryError):
            # Not remembered: a call with more stack left may succeed.
            raise NoSource(
                f"{_title(code)} is nested too deeply to transform",
                "split it into smaller functions or statements, or raise the limit with sys.setrecursionlimit",
            ) from None
    if isinstance(found, Definition):
        return found
    raise NoSource(
        f"cannot differentiate {_title(code)}: {found}",
        "define it in a file or a notebook cell, and reload the module or restart Python after editing it",
    )


def _title(code: CodeType) -> str:
    return f"{code.co_qualname} ({code.co_filename}, line {code.co_firstlineno})"


def has_user_source(function: FunctionType) -> bool:
    try:
        return not is_library(function.__code__) and bool(definition(function.__code__, function.__globals__))
    except NoSource:
        return False


def _search(code: CodeType, namespace: dict[str, Any]) -> Definition | str:
    if (file := _trusted.get(code)) and (found := file.definition_at(code)):
        return found
    problem = "its source is not available"
    received = _received_texts(code)
    for text in itertools.chain(_texts(code, namespace), received):
        if not code.co_filename.startswith("<") and not any(text is each for each in received):
            problem = _CHANGED if _has_changed(code.co_filename, namespace) else _NOT_IN_FILE
        try:
            decoded = importlib.util.decode_source(text) if isinstance(text, bytes) else text.removeprefix("\ufeff")
            file = _parse(code.co_filename, decoded)
            twin = file.twin_of(code, namespace.get("__loader__"))
        except (SyntaxError, ValueError, LookupError):
            continue
        if twin and (found := file.definition_at(twin)):
            first, last = twin.co_firstlineno, found.node.end_lineno
            remember_lines(code.co_filename, code.co_name, first, file.lines[first - 1 : last])
            return found
    return problem


def _has_changed(filename: str, namespace: dict[str, Any]) -> bool:
    """Whether a module's own file was written after pullback was loaded. Code made by `exec` may name any file."""
    try:
        return namespace.get("__file__") == filename and os.stat(filename).st_ctime > LOADED_AT
    except OSError:
        return False


def _texts(code: CodeType, namespace: dict[str, Any]) -> Iterator[str | bytes]:
    """Every text that may be the source of `code`, likeliest first."""
    filename = code.co_filename
    if not filename.startswith("<") or filename.startswith("<frozen "):
        # linecache keeps a stale file whose size and time are unchanged, and misreads files in archives.
        read = getattr(namespace.get("__loader__"), "get_data", lambda path: Path(path).read_bytes())
        for path in dict.fromkeys([filename, namespace.get("__file__")]):
            is_namesake = isinstance(path, str) and os.path.basename(path) == os.path.basename(filename)
            if is_namesake or (path and filename.startswith("<")):
                with contextlib.suppress(OSError, ImportError, ValueError):
                    text = read(path)
                    if is_rule(code):
                        yield _excerpt(text, code.co_firstlineno)
                    yield text
    with contextlib.suppress(SyntaxError, ValueError):
        if lines := linecache.getlines(filename, namespace):
            yield "".join(lines)
    if (from_prompt := getattr(linecache, "_getlines_from_code", None)) and (lines := from_prompt(code)):
        yield "".join(lines)
    if filename == "<string>":
        # The program may have changed `sys.argv`, so any argument may be the one that followed -c.
        yield from (re.sub(r"\A-[A-Za-z]*?c", "", argument) for argument in sys.orig_argv[1:])
    ipython = sys.modules.get("IPython")
    if filename in _MAGICS and ipython and (shell := ipython.get_ipython()) and shell.history_manager:
        for cell in reversed(shell.history_manager.input_hist_parsed):
            yield from _magic_texts(cell, _MAGICS[filename], shell)


def _excerpt(text: bytes, line: int) -> bytes:
    """The top-level definition at a line, still at that line. Parsing whole files of rules would slow a first call."""
    parts = text.split(b"\n\n\n")
    starts = list(itertools.accumulate((part.count(b"\n") + 3 for part in parts), initial=1))
    at = min(bisect.bisect(starts, line), len(parts)) - 1
    # A call into a module is compiled differently if the module is imported in the same text.
    imports = b";".join(re.findall(rb"(?m)^import [\w. ]+$", parts[0])) if at else b""
    return imports + b"\n" * (starts[at] - 1) + parts[at]


def _received_texts(code: CodeType) -> list[str]:
    """Newest first, those with a function of this name at or below the first line of `code`."""
    name = code.co_name.strip("<>")
    return [text for text in reversed(_received) if name in text.split("\n", code.co_firstlineno - 1)[-1]]


def _magic_texts(cell: str, magic: str, shell: Any) -> Iterator[str]:
    """The code that a cell, already turned into Python, may have handed to a magic."""
    try:
        nodes = ast.walk(_parse("<cell>", cell).tree) if magic in cell else ()
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        match node:
            case ast.Call(
                func=ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
                args=[ast.Constant(name), ast.Constant(str(line)), *rest],
            ):
                bodies = [part.value for part in rest if isinstance(part, ast.Constant) and isinstance(part.value, str)]
                # Options come first on the line, and the code may start at any word.
                tails = [line[word.start() :] for word in re.finditer(r"\S+", line)] if name == magic else []
                for text in map(shell.transform_cell, [*bodies, *tails]):
                    if name == magic:
                        yield text
                    yield from _magic_texts(text, magic, shell)
