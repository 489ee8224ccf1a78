"""Finds the runs of statements in a dynamic function that are static, without running it.

Examples stand for the variables. One that a dynamic statement sets has no example, and is tried as floats.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import field
from types import FunctionType
from typing import Any, NamedTuple

import gast
import numpy as np

from pullback import ir, tree
from pullback.errors import DifferentiationError, NotStatic
from pullback.frontend.programs import lower_call
from pullback.frontend.sites import Notes, Site, noting
from pullback.ir import Const, Var
from pullback.ir.types import ListOf, TypeUnion
from pullback.jit.attempts import or_refusal
from pullback.syntax import build, loading, scopes, source
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.syntax.exits import escapes
from pullback.util.context import setting
from pullback.util.structs import struct

_COMPUTING = (
    gast.Assign,
    gast.AugAssign,
    gast.AnnAssign,
    gast.Return,
    gast.Expr,
    gast.For,
    gast.While,
    gast.If,
    gast.With,
)
_OPERATIONS = (gast.BinOp, gast.AugAssign, gast.Call)
_GUESSES = (np.ones(1), 1.0, np.ones((1, 1)))


class Part(NamedTuple):
    """Some statements as a function of the variables that they read."""

    statements: list[Node]
    function: Callable[..., Any]
    examples: dict[str, Any]
    # The parameters that carry a derivative, and those whose examples are guesses.
    active: set[str]
    guessed: set[str]


@struct
class _Run:
    statements: list[Node] = field(default_factory=list)
    examples: dict[str, Any] = field(default_factory=dict)
    active: set[str] = field(default_factory=set)
    guessed: set[str] = field(default_factory=set)
    # The variables that it has certainly set.
    own: set[str] = field(default_factory=set)


def example_of(operand: ir.Operand) -> Any:
    match operand:
        case Const():
            return operand.value
        case Var(type=ListOf()) if ir.number_of(operand).members:
            return [example_of(Var(ir.number_of(operand)))]
        case Var(type=TypeUnion(members=kinds)) if kinds:
            return max(kinds, key=lambda kind: (kind.ndim, kind.dtype.num, kind.cls.__name__)).example()
        case ir.Tuple() | ir.List():
            return (tuple if isinstance(operand, ir.Tuple) else list)(map(example_of, operand.items))
        case ir.Dict() if not isinstance(operand, ir.Struct):
            return dict(zip(operand.keys, map(example_of, operand.items), strict=True))
    raise NotStatic("there is no example of a value")


def has_floats(value: Any) -> bool:
    with contextlib.suppress(DifferentiationError):
        return tree.has_floats(value, "an argument")
    return False


class Splitter:
    """`obstacles` has the reason for each line that is dynamic, and `sites` the calls of helpers that were met."""

    def __init__(self, function: FunctionType, examples: dict[str, Any], active: set[str], cut: int) -> None:
        """`cut` is a line that is dynamic in the whole function, though it may be static by itself."""
        self.cut = cut
        self.function, self.definition = function, source.definition(function.__code__, function.__globals__)
        self.examples, self.active, self.guessed = dict(examples), set(active), set[str]()
        self.seen = set(build.names_in(self.definition.node.args))
        self.parts: list[Part] = []
        self.obstacles: dict[int, NotStatic] = {}
        self.sites: list[Site] = []
        body = self.definition.node.body
        if not scopes.is_generator(self.definition.node) and not scopes.declared_names(
            body, (gast.Global, gast.Nonlocal)
        ):
            self._block(body, set())

    def _block(self, statements: list[Node], later: set[str]) -> None:
        """`later` has what may be read after them."""
        run = _Run()
        for at, statement in enumerate(statements):
            reads = sorted(scopes.read_names(statement) & self.seen)
            before = dict(self.examples), set(self.active), set(self.guessed)
            unknown = set(reads) - self.examples.keys()
            is_cut = statement.lineno <= self.cut <= (statement.end_lineno or 0)
            is_static = not (is_cut and hasattr(statement, "body")) and self._is_static(statement, reads, before[0])
            if is_static and not is_cut:
                for name in (each for each in reads if each not in run.own and each not in run.examples):
                    run.examples[name] = before[0][name]
                    run.active |= {name} & before[1]
                    run.guessed |= {name} & (before[2] | unknown)
                run.statements.append(statement)
                run.own |= scopes.bound_names(statement)
            else:
                following = later | scopes.read_names(statements[at:])
                self._close(run, following)
                if not is_static:
                    self._pass_over(statement, following)
                run = _Run()
        self._close(run, later)

    def _is_static(self, statement: Node, reads: list[str], given: dict[str, Any]) -> bool:
        """If so, its variables get their examples, and the guesses that it took are added to `given`."""
        if not isinstance(statement, _COMPUTING) or (escapes([statement]) and not isinstance(statement, gast.Return)):
            return False
        unknown = [name for name in reads if name not in given]
        bound = [] if isinstance(statement, gast.Return) else sorted(scopes.bound_names(statement))
        has_arrays = any(isinstance(each, np.ndarray) for each in given.values())
        guesses = _GUESSES if has_arrays else (_GUESSES[1], *_GUESSES[::2])
        for guess in guesses if unknown else guesses[:1]:
            tried = {name: given.get(name, guess) for name in reads}
            if not isinstance(found := self._results([statement], tried, bound), NotStatic):
                is_guessed = bool(unknown) or not self.guessed.isdisjoint(reads)
                given |= tried
                self.examples |= tried | found
                self.guessed = self.guessed.union(unknown, bound) if is_guessed else self.guessed.difference(bound)
                self._note_flow(statement)
                return True
        is_simple = not hasattr(statement, "body") and not self.active.isdisjoint(reads)
        is_known = not unknown and self.guessed.isdisjoint(reads)
        if is_simple and is_known and isinstance(reason := self._results([statement], tried, []), NotStatic):
            self.obstacles[statement.lineno] = reason
        return False

    def _results(self, statements: list[Node], given: dict[str, Any], outputs: list[str]) -> dict[str, Any] | NotStatic:
        def lower() -> dict[str, Any]:
            part = self._function(statements, list(given), outputs, always_tuple=True)
            with setting(noting, notes):
                _, program = lower_call(part.__name__, part, tuple(given.values()), {}, (), 0)
            if isinstance(program, NotStatic):
                raise program
            return dict(zip(outputs, example_of(program.result), strict=True)) if outputs else {}

        notes = Notes(keeps_parameters=False)
        found = or_refusal(lower)
        self.sites += notes.sites
        return found

    def _note_flow(self, statement: Node) -> None:
        bound = scopes.bound_names(statement)
        self.seen |= bound
        if not self.active.isdisjoint(scopes.read_names(statement)):
            self.active |= bound | set(_changed(statement))
        elif isinstance(statement, gast.Assign):
            self.active -= bound

    def _pass_over(self, statement: Node, later: set[str]) -> None:
        """What a dynamic statement sets or changes has no example. The blocks in it may have parts."""
        is_definition = isinstance(statement, scopes.DEFINITIONS)
        blocks = [] if is_definition else [getattr(statement, x, []) for x in ("body", "orelse", "finalbody")]
        if isinstance(statement, gast.For):
            targets, reads = sorted(scopes.bound_names(statement.target)), scopes.read_names(statement.iter) & self.seen
            first = placed(
                build.assign(statement.target, build.expression("next(iter(x))", x=statement.iter)), statement
            )
            self.examples = {name: each for name, each in self.examples.items() if name not in targets}
            if not self._is_static(first, sorted(reads), dict(self.examples)):
                self._note_flow(first)
            # What a step makes active is so in the next one.
            self.active |= scopes.bound_names(statement.body) if self.active & scopes.read_names(statement) else set()
        for block in filter(None, blocks):
            self._block(block, later)
        if not any(blocks):
            arrays = {name for name, each in self.examples.items() if isinstance(each, np.ndarray)}
            lost = scopes.bound_names(statement) | (set(_changed(statement)) - arrays)
            if isinstance(statement, gast.AugAssign):
                # As a rule a sum keeps its type.
                self.guessed, lost = self.guessed | lost, set()
            self.examples = {name: each for name, each in self.examples.items() if name not in lost}
        self._note_flow(statement)

    def _close(self, run: _Run, later: set[str]) -> None:
        active = {name for name in run.active if has_floats(run.examples[name])}
        has_work = any(isinstance(node, _OPERATIONS) for node in build.walk(run.statements))
        outputs = sorted((run.own | set(_changed(run.statements)).intersection(run.examples)) & later)
        if active and has_work and (outputs or isinstance(run.statements[-1], gast.Return)):
            function = self._function(run.statements, list(run.examples), outputs, always_tuple=False)
            self.parts.append(Part(run.statements, function, run.examples, active, run.guessed))

    def _function(
        self, statements: list[Node], inputs: list[str], outputs: list[str], always_tuple: bool
    ) -> FunctionType:
        first, last = statements[0].lineno, statements[-1].end_lineno or statements[-1].lineno
        own = self.definition.node.name if self.definition.node.name.isidentifier() else "anonymous"
        name = f"{own}_line_{first}" if first == last else f"{own}_lines_{first}_to_{last}"
        result = (build.tuple_of if always_tuple or not outputs else build.one_or_tuple)(list(map(build.name, outputs)))
        ending = [] if isinstance(statements[-1], gast.Return) else [placed(gast.Return(result), statements[-1])]
        node = placed(build.function_def(name, build.arguments(inputs), [*statements, *ending]), statements[0])
        code = loading.recompile(self.function.__code__, self.definition, node).replace(co_name=name)
        source.declare(code, source.Definition(node, self.definition.file))
        made = loading.rebuild(self.function, code)
        made.__name__, made.__defaults__, made.__kwdefaults__ = name, None, None
        return made


def _changed(nodes: Node | list[Node]) -> Iterator[str]:
    """The variables whose contents it may change, as by `x[i] = ...` or `x.append(...)`."""
    for node in build.walk(nodes):
        is_stored = isinstance(node, gast.Subscript | gast.Attribute) and isinstance(node.ctx, gast.Store)
        is_method = isinstance(node, gast.Expr) and isinstance(getattr(node.value, "func", None), gast.Attribute)
        owner = node if is_stored else node.value.func if is_method else None
        while isinstance(owner, gast.Subscript | gast.Attribute):
            owner = owner.value
        yield from [owner.id] if isinstance(owner, gast.Name) else []
