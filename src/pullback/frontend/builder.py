"""Emits operations and tracks variables through branches and loops."""

from __future__ import annotations

import collections
import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.environment import Environment
from pullback.frontend.facts import Facts, Restart
from pullback.frontend.guards import Guards
from pullback.frontend.guesses import after_loop
from pullback.frontend.merging import Key, Merger
from pullback.frontend.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    External,
    Frame,
    GuardedPath,
    Maybe,
    Owner,
    Top,
    Value,
    atom,
    clock,
    has_class,
    is_list,
    is_number,
    is_sequence,
    same,
    variable,
)
from pullback.ir import Atom, Const, Operand, Var
from pullback.ir.types import BOOL, INT, NOTHING, Type
from pullback.support.checks import BrokenAssumption
from pullback.support.sequences import steps_between
from pullback.syntax.build import Node
from pullback.syntax.source import SourceFile

if TYPE_CHECKING:
    from pullback.frontend.functions import Parts
    from pullback.frontend.packed import Packed
    from pullback.frontend.pools import Column, Pool, Slot
    from pullback.frontend.recursion import Outline

MOST_STEPS = 400_000
# For a region, and for writing out every item. So much code seldom repays the wait.
_MOST_OPTIONAL_STEPS = 80_000
# Python does not compile more levels of indentation.
MOST_LEVELS = 100
# A loop inside this many others starts from what it carried when it was last lowered. That may be wider than it needs,
# but to start afresh takes two rounds, and so doubles the work with each level.
_FRESH_LOOPS = 4
_FINISHED = (Owner(), "finished")
_NO_FILE = SourceFile("<pullback>", "")


class Diverges(Exception):
    """Control does not get past this point."""


@dataclass
class Catching:
    """The innermost `try`: where its layers begin, and the state at each `Raise` that Python raises just so."""

    depth: int
    sites: dict[ir.Op, dict[Key, Value]] = field(default_factory=dict)
    is_open: bool = True


class Upcalls(NamedTuple):
    """The three places where lowering recurses into the modules above it."""

    apply: Callable[[Builder, Callable[..., Any], list[Value], dict[str, Value]], Value]
    call: Callable[[Builder, Value, list[Value], dict[str, Value]], Value]
    run_function: Callable[[Builder, list[Node], bool], Value]


class Builder:
    """The state of one attempt at lowering, which every handler is given."""

    def __init__(self, upcalls: Upcalls, guards: Guards, facts: Facts, line: ir.Line) -> None:
        self.upcalls, self.guards, self.facts, self.env = upcalls, guards, facts, Environment(guards, self)
        guards.layout = facts.heap
        self.line = self.last_line = line
        self.frame = Frame(set(), _NO_FILE, None, lambda _: UNBOUND)
        self.has_guessed = self.is_hopeful = False
        self.catching: Catching | None = None
        # The variables that are true in the arm being lowered.
        self.holding: list[Operand | None] = []
        self.block: ir.Block = []
        # The inlined calls that lead here; with a node, they identify one place in the program.
        self.call_path: tuple[Node, ...] = ()
        self.writes = 0
        self.open_loops = 0
        # When the innermost code began that may run more than once.
        self.repeating_since = -1
        self.last_carried: dict[Any, dict[str, Value]] = {}
        # Whether a rule of the user's is being inlined, and whether any function with one has been called.
        self.in_rule = self.has_custom_rules = self.has_users_rules = False
        # The place where each local run-time list was made, those whose item type has been relied on, and when each
        # was last appended to.
        self.list_sites: dict[Var, Any] = {}
        self.read_lists: set[Var] = set()
        self.grown: dict[Var, int] = {}
        # Those whose items are taken one at a time, each with the time from which it must not grow.
        self.waiting: list[tuple[Var, int]] = []
        # The heap: its lists, how often a pool's lists have changed length, the fields that hold one known object,
        # the caller's data that is packed, and which of that each pool reads.
        self.columns: dict[Column, Var] = {}
        # Those that start with an item for each row of the caller's, and how many that is.
        self.prefilled: dict[Var, Var] = {}
        self.factories: dict[Pool, Value] = {}
        self.allocated: set[Pool] = set()
        self.resizes = collections.Counter[Any]()
        self.fixed_fields: dict[Slot, Value] = {}
        self.functions: dict[Slot, Parts] = {}
        self.packed: list[Packed] = []
        self.bindings: dict[Pool, Packed | None] = {}
        # Where each enclosing loop is that could be unrolled.
        self.counters: list[Any] = []
        # While the rows of a nested list become arrays: the variable that tells whether any has held a float.
        self.rows: Key | None = None
        # The loops that have been peeled.
        self.peeled: list[Any] = []
        # The variables that no unrolling makes constant.
        self.from_data: set[Var] = set()
        # The functions that are being inlined or outlined, and the lines that have called a helper.
        self.inlining: list[Node] = []
        # The frames of the calls that have returned, and the names that any inner function may assign.
        self.finished_frames: set[Frame] = set()
        self.nonlocals: set[str] = set()
        self.outlining: list[Outline] = []
        self.inlined: set[ir.Line] = set()
        # The free variables that inlined closures of the caller's read once, at entry.
        self.cells_read: set[str] = set()
        # The caller's flags that have been tested, and the owners of the caller's variables that are assigned.
        self.flags: set[Var] = set()
        self.holders: dict[int, External] = {}
        # What the guard finds in each memoised function, and in SciPy's objects.
        self.cached: dict[int, GuardedPath] = {}
        self.structures: dict[Any, GuardedPath] = {}
        # The columns of each function of strings.
        self.tables: dict[Any, list[Var]] = {}
        self.argument_names: dict[GuardedPath, str] = {}
        # When a region is lowered: its frame, and the caller's variables.
        self.region: tuple[Frame, GuardedPath] | None = None

    def apply(self, function: Callable[..., Any], args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        """A call of a primitive."""
        return self.upcalls.apply(self, function, list(args), dict(kwargs))

    def compute(self, function: Callable[..., Any], *args: Value) -> Atom:
        """A call of a primitive that gives one number or array."""
        return atom(self.apply(function, args, {}))

    def call(self, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        return self.upcalls.call(self, function, list(args), dict(kwargs))

    def simple(self, function: Callable[..., Any], type: Type, *args: Operand, safe: bool = True) -> Var:
        """A call with a known type that carries no derivative."""
        result = Var(type)
        self.emit(ir.Apply(self.line, [result], function, args, safe=safe))
        return result

    def here(self, purpose: str) -> Any:
        """Stands for the node of a list or a loop that the source does not spell out."""
        return (self.line, purpose)

    def local_frame(self, names: set[str]) -> Frame:
        return self.opened_frame(Frame(names, self.frame.file, self.frame))

    def opened_frame(self, frame: Frame) -> Frame:
        frame.is_unique = len(self.env.layers) == 1
        return frame

    @contextlib.contextmanager
    def within(self, frame: Frame, call_path: tuple[Node, ...] | None = None) -> Iterator[None]:
        outer = self.frame, self.line, self.call_path
        self.frame, self.call_path = frame, self.call_path if call_path is None else call_path
        try:
            yield
        finally:
            self.frame, self.line, self.call_path = outer

    @contextlib.contextmanager
    def calling(self, node: Any) -> Iterator[None]:
        outer, self.call_path = self.call_path, (*self.call_path, node)
        try:
            yield
        finally:
            self.call_path = outer

    def emit(self, op: ir.Op) -> None:
        self.count_step()
        self.block.append(op)
        if isinstance(op, ir.Load) or (
            isinstance(op, ir.Apply) and not self.from_data.isdisjoint(ir.variables(op.args))
        ):
            self.from_data.update(op.defined())

    def may_become_constant(self, var: Var) -> bool:
        """If the loops around it are unrolled."""
        return bool(self.counters) and var not in self.from_data

    def count_step(self, count: int = 1) -> None:
        self.facts.steps += count
        is_optional = self.region is not None or not self.facts.heap.prefers_loops
        if self.facts.steps > (_MOST_OPTIONAL_STEPS if is_optional else MOST_STEPS):
            raise NotStatic("the function is too large once its helpers are inlined")

    def throw(self, exception: type[BaseException], *args: Operand, is_exact: bool = False) -> NoReturn:
        """Only an exception that `is_exact` may go to a handler. Any other makes the call start again."""
        self.emit(ir.Raise(self.line, exception, args))
        if is_exact and self.catching and self.catching.is_open:
            layers = self.env.layers[self.catching.depth :]
            self.catching.sites[self.block[-1]] = {key: value for layer in layers for key, value in layer.items()}
        raise Diverges

    def require(self, flag: Value, exception: type[BaseException], message: str, is_exact: bool = False) -> None:
        self.choose(flag, lambda: NONE, lambda: self.throw(exception, Const(message), is_exact=is_exact))

    @contextlib.contextmanager
    def catching_by(self, catching: Catching | None) -> Iterator[None]:
        outer, self.catching = self.catching, catching
        try:
            yield
        finally:
            self.catching = outer

    def guess(self, reason: str) -> None:
        """What is emitted next may raise where Python does not, so the call must be able to start again."""
        if not self.facts.may_guess:
            raise NotStatic(reason)
        self.has_guessed = True

    def present(self, value: Value) -> Value:
        """A value that may be None, where it is used as if it were not."""
        if isinstance(value, Maybe):
            self.require(value.flag, TypeError, "a value that is None is used as a number or a container")
            value = value.value
        if isinstance(value, Top):
            raise value.error()
        return value

    @contextlib.contextmanager
    def nested(
        self, start: dict[Key, Value] | None = None, repeats: bool = True
    ) -> Iterator[tuple[ir.Block, dict[Key, Value]]]:
        if len(self.env.layers) > MOST_LEVELS:
            raise NotStatic(f"branches and loops are nested over {MOST_LEVELS} deep")
        outer = self.block, self.line, self.frame, self.call_path, self.open_loops, self.holding
        self.block, born = [], self.repeating_since
        self.repeating_since = next(clock) if repeats else born
        try:
            with self.env.layer(dict(start or {})) as layer:
                yield self.block, layer
        finally:
            self.block, self.line, self.frame, self.call_path, self.open_loops, self.holding = outer
            self.repeating_since = born

    def merger(self, join: Callable[[Atom, Atom, Any], Value], left: Any, right: Any, born: int) -> Merger:
        def reader(layer: dict[Key, Value]) -> Callable[[Value], dict[Any, Value] | None]:
            def read(value: Value) -> dict[Any, Value] | None:
                with self.env.layer(layer):
                    found = self.env.opened_contents(value)
                self.count_step(len(found or ()))
                return found

            return read

        return Merger(join, reader(left), reader(right), born, self.list_changes_length, self.facts.heap.number)

    def list_changes_length(self, site: Any) -> NoReturn:
        self.facts.runtime_lists.setdefault(site, NOTHING)
        raise Restart

    # Control flow

    def _implied(self, test: Operand) -> tuple[Operand | None, Operand | None]:
        """What is true in each arm of a branch, behind the negations that have just been emitted."""
        is_negated = False
        for op in reversed(self.block[-3:]):
            if isinstance(op, ir.Apply) and op.function is operator.not_ and test in op.results:
                test, is_negated = op.args[0], not is_negated
        return (None, test) if is_negated else (test, None)

    def choose(
        self,
        test: Value,
        then: Callable[[], Value | None],
        orelse: Callable[[], Value | None],
        *,
        since: int | None = None,
    ) -> Value:
        """Lower both arms of a branch, and merge their values and the variables that they assign.

        What has been made `since` belongs to one arm.
        """
        if isinstance(test, Const):
            return (then() if test.value else orelse()) or NONE
        flag = variable(test)
        born, result = next(clock) if since is None else since, (Owner(), "")
        blocks, layers = [], []
        for arm, holding in zip((then, orelse), self._implied(flag), strict=True):
            with self.nested(repeats=False) as (block, layer), contextlib.suppress(Diverges):
                self.holding = [*self.holding, holding]
                blocks.append(block)
                layer[result] = arm() or NONE
                layers.append(layer)
        self.emit(ir.If(self.line, flag, *blocks))
        if not layers:
            raise Diverges
        if len(layers) == 1:
            self._continue_with_one_arm(*blocks)
            self.env.layers[-1].update(layers[0])
            return self.env.layers[-1].pop(result)

        def join(a: Atom, b: Atom, place: Any) -> Value:
            if same(a, TRUE) and same(b, FALSE) and flag.type == BOOL:
                return test
            var = Var(ir.number_of(a) | ir.number_of(b), _hint(place))
            self.from_data.update([] if self.from_data.isdisjoint(ir.variables([a, b, flag])) else [var])
            for block, source in zip(blocks, (a, b), strict=True):
                block.append(ir.Copy(self.line, var, source))
            return var

        merger = self.merger(join, layers[0], layers[1], born)
        keys = [key for key in dict.fromkeys([*layers[0], *layers[1]]) if key[0].born < born or key is result]
        merged = {key: merger.merge(self._seen(layers[0], key), self._seen(layers[1], key), key) for key in keys}
        self.env.layers[-1].update(merger.records | merged)
        return self.env.layers[-1].pop(result)

    def _seen(self, layer: dict[Key, Value], key: Key) -> Value:
        return self.env.opened(layer[key] if key in layer else self.env.get(key), _hint(key))

    def _continue_with_one_arm(self, *blocks: ir.Block) -> None:
        """When one arm raises, the other follows the `if`, so that its variables are defined on every path."""
        for block in blocks:
            if not ir.diverges(block):
                self.block.extend(block)
                block.clear()

    def loop(
        self, site: Hashable, bounds: tuple[Atom, ...] | None, body: Callable[[Var], None], flag: Key | None, *own: Key
    ) -> None:
        """A `for` over `range(*bounds)` that ends once `flag` is true, or without bounds a `while flag`.

        The body is lowered again until the variables that it carries, and their types, stop changing. Naming those
        numbers as `own` saves a round.
        """
        born, line = next(clock), self.line
        start: dict[Key, Value] = {}
        carried: dict[Var, ir.Carry] = {}
        own_records: set[Owner] = set()
        changed = True

        def join(a: Atom, b: Atom, place: Any) -> Value:
            nonlocal changed
            known = (site, self.call_path, _place_name(place))
            wanted = ir.number_of(a) | ir.number_of(b)
            if not isinstance(a, Var) or a not in carried:
                hinted = self.facts.carried_types.get(known, NOTHING)
                fits = wanted.members <= hinted.members and wanted.is_scalar and hinted.is_scalar
                var = Var(hinted if fits else wanted, _hint(place))
                carried[var], a, changed = ir.Carry(var, a, b, Var(NOTHING)), var, True
            elif wanted != a.type:
                a.type, changed = wanted, True
            carried[a].next = b
            self.from_data.update([a] if self.from_data.intersection(ir.variables([carried[a].initial, b])) else [])
            self.facts.carried_types[known] = ir.number_of(a)
            return a

        for key in own if flag is None else (flag, *own):
            start[key] = join(first := atom(self.env.get(key)), first, key)
        if self.open_loops >= _FRESH_LOOPS:
            merger = self.merger(join, {}, {}, born)
            for name, last in self.last_carried.get((site, self.call_path), {}).items():
                key = (self.frame, name)
                if (now := self._seen(start, key)) is UNBOUND or _is_bound_to_number(now):
                    start[key] = merger.merge(now, last, key)
        while changed:
            changed, index = False, Var(INT)
            for carry in carried.values():
                carry.next = carry.param
            with self.nested(start) as (block, layer):
                self.open_loops += 1
                with contextlib.suppress(Diverges):
                    body(index)
                    layer[_FINISHED] = TRUE
            if layer.pop(_FINISHED, None) is None:
                self._require_no_steps(bounds, flag)
                return
            merger = self.merger(join, start, layer, born)
            merger.own_records = own_records
            keys = [key for key in layer if key[0].born < born]
            merged = {key: merger.merge(self._seen(start, key), self._seen(layer, key), key) for key in keys}
            for place, value in merged.items():
                if isinstance(value, Top) and _changes_kind(*value.culprits):
                    merged[place] = Top(value.reason, value.culprits, value.loop or (site, self.call_path))
            changed = changed or merger.reshaped
            start = start | merger.records | merged
        self.last_carried[site, self.call_path] = {
            name: value for (owner, name), value in start.items() if owner is self.frame and _is_bound_to_number(value)
        }
        for carry in carried.values():
            carry.result = Var(carry.param.type, carry.param.hint)
        self.emit(
            ir.Loop(
                line,
                index if bounds else None,
                bounds or (),
                flag and variable(start[flag]),
                [*carried.values()],
                block,
            )
        )
        index.hint = index.hint or "i"
        afters = {carry.param: after_loop(self, carry.result) for carry in carried.values()}
        self.env.layers[-1].update({key: Merger.renamed(value, afters) for key, value in start.items()})

    def _require_no_steps(self, bounds: tuple[Atom, ...] | None, flag: Key | None) -> None:
        """For a loop whose body always raises, as one over a list that nothing has been added to yet."""
        if any(outline.is_probing for outline in self.outlining):
            self.facts.has_sums_from_numbers = True
            if self.facts.sums_are_arrays:
                # What a loop without steps would leave is taken not to be among the results.
                self.throw(RecursionError)
            return
        reason = "a loop's body always raises"
        self.guess(reason)
        limits = [Const(0), *bounds, Const(1)][len(bounds) > 1 :][:3] if bounds else []
        steps = self.call(Const(steps_between), limits, {}) if bounds else self.env.get(flag or _FINISHED)
        self.choose(steps, lambda: self.throw(BrokenAssumption, Const(reason)), lambda: NONE)

    def is_bound(self, value: Value) -> Atom:
        if isinstance(value, Maybe) and value.absent is UNBOUND:
            return value.flag
        return Const(value is not UNBOUND)


def _changes_kind(*values: Value) -> bool:
    """As a state does that starts as a list, and a sum of objects that starts from 0."""
    if len(values) != 2:
        return False
    first, later = values
    return (is_number(later) and (is_sequence(first) or is_list(first))) or (is_number(first) and has_class(later))


def _is_bound_to_number(value: Value) -> bool:
    """Wherever it is bound at all."""
    return is_number(value.value if isinstance(value, Maybe) and value.absent is UNBOUND else value)


def _place_name(place: Any) -> Any:
    return tuple(part for part in place if not isinstance(part, Owner))


def _hint(place: Any) -> str:
    """A variable's name from its place: a key of the state, then the keys that lead into its value."""
    names = [part.strip("<>").split(" ")[0] for part in place if isinstance(part, str) and part]
    if names[-1:] == ["is_set"]:
        return "_".join(names[-2:])
    return names[-1] if names and names[-1].isidentifier() else ""
