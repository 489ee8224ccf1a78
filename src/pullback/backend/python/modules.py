"""Whole generated modules: their text, with the user's lines quoted, and the functions that it defines."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

import gast

from pullback import ir
from pullback.ad.strong_zero import strong_zero_pass
from pullback.backend.python import wrapping
from pullback.backend.python.definitions import back_definition, definition
from pullback.backend.python.expressions import ExpressionEmitter
from pullback.errors import cell_name
from pullback.ir import Line
from pullback.primitives.strong_zero import MAKER
from pullback.syntax import build, loading, printing
from pullback.syntax.build import Node
from pullback.syntax.depth import deep_stack
from pullback.util.locks import building

# Under this name a generated module has the user's line for each of its own.
LINES = "__lines__"
_INDENT = " " * 4


class Module:
    """`decorators` gives the name and the value of one for some functions. A kernel quotes all its lines."""

    def __init__(
        self,
        functions: Sequence[ir.Function],
        suffix: str = "",
        decorators: Mapping[ir.Function, tuple[str, object]] = {},
        is_kernel: bool = False,
    ) -> None:
        self.emitter = emitter = ExpressionEmitter()
        emitter.functions = {each: emitter.define(each.name + suffix) for each in functions}
        marks = {each: emitter.define(*decorator) for each, decorator in decorators.items()}
        self.definitions = {each: definition(each, emitter, is_kernel) for each in functions}
        rows: list[tuple[str, Line | None]] = []
        for function, made in self.definitions.items():
            rows += [("", None)] * 2 * bool(rows) + [(f"@{marks.get(function)}", None)] * (function in marks)
            rows += Layout(emitter, is_kernel).statement(made.node, "")
        # What runs, and the user's line for each of its line numbers.
        self.body = "".join(f"{text}\n" for text, _ in rows)
        self.lines = {number: line for number, (_, line) in enumerate(rows, 1) if line and line.filename}
        self._notes: dict[str, object] = {}
        self._masked: dict[str, FunctionType] = {}

    @functools.cached_property
    def preamble(self) -> str:
        statements = self.emitter.preamble(set(build.names_in([each.node for each in self.definitions.values()])))
        return printing.to_source(statements) if statements else ""

    def load(self, **notes: object) -> list[Callable[..., Any]]:
        """Its functions, in order. `notes` are further globals, for those who look at its frames."""
        self._notes = notes
        names = {**self.emitter.names, **notes, LINES: self.lines, MAKER: self._strong_zero_form}
        namespace = loading.load_module(next(iter(self.definitions)).name, self.body, names)
        return [namespace[name] for name in self.emitter.functions.values()]

    def function_of(self, code: CodeType) -> ir.Function:
        """The one that defines a `back` with this code."""
        owner = code.co_qualname.partition(".")[0]
        return next(function for function, name in self.emitter.functions.items() if name == owner)

    def _strong_zero_form(self, back: FunctionType) -> FunctionType:
        """It shares the cells of the closure that it mimics."""
        key = back.__code__.co_qualname
        if key not in self._masked:
            with building, deep_stack():
                self._masked[key] = self._masked_back(self.function_of(back.__code__))
        model, cells = self._masked[key], dict(zip(back.__code__.co_freevars, back.__closure__ or (), strict=True))
        closure = tuple(cells[name] for name in model.__code__.co_freevars)
        return FunctionType(model.__code__, model.__globals__, back.__name__, None, closure)

    def _masked_back(self, function: ir.Function) -> FunctionType:
        assert function.back is not None
        names, emitter = self.definitions[function].names, ExpressionEmitter(self.definitions[function].names.values())
        back = back_definition(strong_zero_pass(function.back), names, emitter)
        captured = list(dict.fromkeys(names[var] for var in ir.captures(function.back)))
        scope = build.function_def("scope", build.arguments(captured), [back, gast.Return(build.name("back"))])
        text = "".join(f"{row}\n" for row, _ in Layout(emitter, False).statement(scope, ""))
        made: FunctionType = loading.load_module(function.name, text, emitter.names | self._notes)["scope"](*captured)
        return made


class Layout:
    """Indents statements, and quotes a line of the user's before each run of them that comes from it.

    The primal pass mirrors the source, so as a rule only the reverse pass quotes it.
    """

    def __init__(self, emitter: ExpressionEmitter, quotes: bool, wraps: bool = False) -> None:
        self.lines, self.quotes, self.wraps = emitter.lines, quotes, wraps
        self.current: Line | None = None
        # The lines of the branches and loops around this point.
        self.open: list[Line | None] = []

    def block(self, statements: list[Node], indent: str) -> Iterator[tuple[str, Line | None]]:
        for statement in statements:
            line = self.lines[statement.lineno] if "lineno" in vars(statement) else None
            if line and line.filename and line != self.current and not (self.wraps and line in self.open):
                self.current = line
                yield from [(_quote(line, indent), line)] * self.quotes
            yield from self.statement(statement, indent)

    def statement(self, node: Node, indent: str) -> Iterator[tuple[str, Line | None]]:
        if isinstance(node, gast.FunctionDef):
            quotes, self.quotes, self.current = self.quotes, self.quotes or bool(indent), None
            yield from [("", None)] * bool(indent)
            if self.wraps:
                yield from ((f"{indent}@{wrapping.flat(each)}", None) for each in node.decorator_list)
                yield from ((row, None) for row in wrapping.wrapped(node, indent))
            else:
                yield f"{indent}def {node.name}({', '.join(arg.id for arg in node.args.args)}):", None
            yield from self.block(node.body, indent + _INDENT)
            yield from [("", None)] * bool(indent)
            self.quotes, self.current = quotes, None
        elif isinstance(node, gast.If | gast.For | gast.While):
            line = self.current
            rows = wrapping.wrapped(node, indent) if self.wraps else [indent + printing.heading(node)]
            yield from ((row, line) for row in rows)
            self.open.append(line)
            yield from self.block(node.body, indent + _INDENT)
            if node.orelse:
                yield f"{indent}else:", line
                self.current = line if self.current == line else None
                yield from self.block(node.orelse, indent + _INDENT)
            self.open.pop()
            self.current = line if self.current == line else None
        elif isinstance(node, gast.With):
            yield indent + printing.heading(node), self.current
            yield from self.block(node.body, indent + _INDENT)
        elif self.wraps:
            yield from ((row, self.current) for row in wrapping.wrapped(node, indent))
        else:
            yield from ((indent + row, self.current) for row in printing.to_source([node]).split("\n")[:-1])


def _quote(line: Line, indent: str) -> str:
    # A cell's number changes from run to run, and this text names entries of the disk cache.
    place = "cell" if cell_name(line.filename) else os.path.basename(line.filename)
    text = f"{indent}# " + printing.printable(f"{place}:{line.number}  {line.text}")
    return text if len(text) <= wrapping.WIDTH else text[: max(wrapping.WIDTH - 4, len(indent) + 1)] + " ..."
