"""Emits scalar operations, and reasons about the integers among them."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import BOOL, INT, TypeUnion, number
from pullback.loops.affine import Affine, Forms
from pullback.loops.intrinsics import BailOut, WrongGuess
from pullback.primitives.adjoints import parameter_names
from pullback.primitives.registry import Rule, built_in

T = TypeVar("T")
DOUBLE = np.dtype(float)
FLOAT = number(np.float64(0))
ZERO, ONE = Const(0), Const(1)


class TooLarge(NotStatic):
    """Writing out the tiny arrays has made too much code."""


def application(line: ir.Line, result: Var, function: Any, args: tuple[ir.Operand, ...]) -> ir.Apply:
    """A call that cannot raise, with its rule if it gives a float."""
    op = ir.Apply(line, [result], function, args, safe=True)
    if number_of(result).has_dtype("f") and isinstance(rule := built_in(function), Rule):
        op.rule, op.parameters = rule, parameter_names(rule, function, len(args), ())
    return op


@dataclass
class Scope:
    """A block being written. For a loop's body, `counter` runs from `low` to `high`."""

    block: ir.Block
    known: dict[Any, Any]
    counter: Var | None = None
    low: Affine = field(default_factory=Affine)
    high: Affine = field(default_factory=Affine)
    # Whether the counter takes each of those values, so that a check may be made once, before the loop.
    is_complete: bool = False
    # The buffers from outside that the block writes to, if it is a loop of the user's.
    changing: set[Var] = field(default_factory=set)


class Scalars:
    def __init__(self, line: ir.Line, most_operations: int) -> None:
        self.line, self.scopes, self.left = line, [Scope([], {})], most_operations
        self.forms = Forms()
        self.depths: dict[Var, int] = {}
        self.makers: dict[Var, ir.Op] = {}
        self.nonnegative: set[Var] = set()
        # Integers that are about as small as an array's length, and so need no check for overflow.
        self.small: set[Var] = set()
        # Lengths that come from data, or change from step to step. Nothing is taken for granted about them.
        self.varying: set[Var] = set()
        # Whether it may take shapes to be as they usually are, and check that.
        self.may_guess, self._failure = True, BailOut
        # That of the operation being rewritten.
        self.rounding = ir.Rounding.CLOSE
        # The original's variables that need no cotangent, and the places of those among that operation's arguments.
        self.inactive, self.inactive_args = set[Var](), set[int]()

    def emit(self, op: ir.Op) -> None:
        self.left -= 1
        if self.left < 0:
            raise TooLarge("it is too large to compile")
        self.scopes[-1].block.append(op)
        for var in op.defined():
            self.depths[var], self.makers[var] = len(self.scopes), op

    @contextlib.contextmanager
    def nested(self, scope: Scope | None = None) -> Iterator[ir.Block]:
        self.scopes.append(scope or Scope([], {}))
        try:
            yield self.scopes[-1].block
        finally:
            self.scopes.pop()

    @contextlib.contextmanager
    def outside(self, depth: int) -> Iterator[None]:
        """Write to an outer block, ahead of the branch or loop that is being written."""
        self.scopes, inner = self.scopes[:depth], self.scopes[depth:]
        try:
            yield
        finally:
            self.scopes += inner

    def cse(self, key: Any, make: Callable[[], T]) -> T:
        """Common subexpression elimination: what `make` gave for this key earlier in this block or in one around it."""
        for scope in reversed(self.scopes):
            if key in scope.known:
                found: T = scope.known[key]
                return found
        made = self.scopes[-1].known[key] = make()
        return made

    def call(self, function: Any, *args: Any, type: TypeUnion = FLOAT) -> Var:
        """Numbers among `args` are constants."""
        atoms = tuple(arg if isinstance(arg, Var | Const | ir.Aggregate) else Const(arg) for arg in args)
        self.emit(op := application(self.line, Var(type), function, atoms))
        return op.results[0]

    def test(self, function: Any, *args: Any) -> Var:
        return self.call(function, *args, type=BOOL)

    def cast(self, atom: Atom, dtype: np.dtype[Any]) -> Atom:
        """A value as an element of an array. A float32 is held as the double that equals it."""
        found = number_of(atom)
        if isinstance(atom, Const):
            return Const(dtype.type(atom.value).item())
        if all(kind.dtype == dtype for kind in found.members) or (dtype.kind == "i" and found.only_dtypes("iu")):
            return atom
        return self.call({"f": dtype.type, "b": bool}.get(dtype.kind, int), atom, type=number(dtype.type(0)))

    def choose(self, test: Atom, first: Atom, second: Atom, dtype: np.dtype[Any] = DOUBLE) -> Atom:
        if isinstance(test, Const):
            return first if test.value else second
        return self.call(np.where, test, first, second, type=number(dtype.type(0)))

    def with_gradient(self, value: Atom, gradients: Callable[[Var, Var], list[tuple[Atom, Atom]]] | None) -> Atom:
        """`value`, with the gradients that a function gives for it and its cotangent, or with none."""
        if not isinstance(value, Var):
            return value
        op = ir.CustomVJP(self.line, [Var(value.type)], [value], False)
        if gradients:
            op.seeds = [Var(FLOAT, "dy")]
            with self.nested() as op.backward:
                op.gradients = [(var, each) for var, each in gradients(value, op.seeds[0]) if isinstance(var, Var)]
        self.emit(op)
        return op.results[0]

    def detached(self, value: Atom) -> Atom:
        return self.with_gradient(value, None) if number_of(value).has_dtype("f") else value

    def bail_out_if(self, failure: Atom) -> None:
        """Leaves the whole kernel's work to its Python form."""
        if isinstance(failure, Var):
            self.emit(ir.If(self.line, failure, [ir.Raise(self.line, self._failure)], []))
        elif failure.value:
            raise NotStatic("an index or a shape does not fit")

    @contextlib.contextmanager
    def guessing(self) -> Iterator[None]:
        """For checks that valid code may fail."""
        outer, self._failure = self._failure, WrongGuess
        try:
            yield
        finally:
            self._failure = outer

    # Integers

    def form(self, atom: Atom) -> Affine:
        return self.forms.of(atom)

    def is_small(self, form: Affine) -> bool:
        return abs(form.constant) < 2**31 and all(var in self.small and abs(by) < 2**10 for var, by in form.terms)

    def integer(self, function: Any, *args: Any, nonnegative: bool = False) -> Var:
        """Arithmetic on lengths and positions."""
        made = self.call(function, *args, type=INT)
        self.small.add(made)
        self.nonnegative.update([made] if nonnegative else [])
        return made

    def vary(self, length: Var) -> None:
        for known in (self.varying, self.small, self.nonnegative):
            known.add(length)

    def is_steady(self, var: Var, depth: int) -> bool:
        """Whether it is only computed from what is outside the block of this depth."""
        if self.depths.get(var, 0) < depth:
            return True
        op = self.makers.get(var)
        return isinstance(op, ir.Apply) and all(self.is_steady(each, depth) for each in ir.variables(op.args))

    def varies(self, length: Atom) -> bool:
        return any(var in self.varying for var, _ in self.form(length).terms)

    def value(self, form: Affine) -> Atom:
        if not form.terms:
            return Const(form.constant)

        def make() -> Atom:
            (first, factor), *others = sorted(form.terms, key=lambda term: (term[1] < 0, term[0].serial))
            total = first if factor == 1 else self.integer(operator.mul, factor, first)
            constant = [(Const(abs(form.constant)), 1 if form.constant > 0 else -1)] if form.constant else []
            terms: list[tuple[Atom, int]] = [*others, *constant]
            for var, by in terms:
                term = var if abs(by) == 1 else self.integer(operator.mul, abs(by), var)
                total = self.integer(operator.add if by > 0 else operator.sub, total, term)
            if total is not first:
                self.forms[total] = form
            return total

        return self.cse(form, make)

    def add(self, a: Atom, b: Atom | int, times: int = 1) -> Atom:
        return self.value(self.form(a).plus(self.form(Const(b) if isinstance(b, int) else b), times))

    def times(self, a: Atom, b: Atom) -> Atom:
        if isinstance(a, Const) or isinstance(b, Const):
            factor, other = (a, b) if isinstance(a, Const) else (b, a)
            return self.add(ZERO, other, factor.value)  # type: ignore[union-attr]
        forms = self.form(a), self.form(b)
        is_nonnegative = all(map(self.proves, forms))
        # Lengths that a program chooses may be so large that their product overflows.
        if all(map(self.is_small, forms)):
            return self.cse(("times", *forms), lambda: self.integer(operator.mul, a, b, nonnegative=is_nonnegative))
        return self.call(operator.mul, a, b, type=INT)

    def proves(self, form: Affine) -> bool:
        """Whether an integer is known not to be negative."""
        for scope in reversed(self.scopes):
            if any(form.constant >= each.known.get(("least", form.terms), np.inf) for each in self.scopes):
                return True
            if scope.counter is not None:
                form = form.at_least(scope.counter, scope.low, scope.high)
        return form.constant >= 0 and all(by > 0 and var in self.nonnegative for var, by in form.terms)

    def is_known_outside(self, form: Affine) -> bool:
        """Whether an integer depends on nothing from this block but its counter."""
        counter = self.scopes[-1].counter
        return all(var is counter or self.depths.get(var, 0) < len(self.scopes) for var, _ in form.terms)

    def require(self, form: Affine) -> None:
        """Bail out unless an integer is at least zero. Where it can, that is checked once for a whole loop."""
        if self.proves(form):
            return
        scope = self.scopes[-1]
        if scope.counter is not None and scope.is_complete and self.is_known_outside(form):
            form = form.at_least(scope.counter, scope.low, scope.high)
            with self.outside(-1):
                runs = self.test(operator.ge, self.value(scope.high.plus(scope.low, -1)), 0)
                self.bail_out_if(self.test(operator.and_, runs, self.test(operator.lt, self.value(form), 0)))
        elif form.terms or len(self.scopes) > 1:
            self.bail_out_if(self.test(operator.lt, self.value(form), 0))
        else:
            self.bail_out_if(Const(True))
        scope.known["least", form.terms] = min(form.constant, scope.known.get(("least", form.terms), form.constant))

    def require_equal(self, a: Atom, b: Atom) -> Atom:
        """The better known of two lengths."""
        difference = self.form(a).plus(self.form(b), -1)
        if difference != Affine():
            unequal = self.test(operator.ne, a, b) if difference.terms else Const(True)
            self.cse(("equal", difference), lambda: self.bail_out_if(unequal))
        return b if isinstance(b, Const) else a

    def wrapped(self, index: Atom, length: Atom) -> Atom:
        """An index counted from the start."""
        if isinstance(index, Const):
            return self.add(length, index) if index.value < 0 else Const(int(index.value))
        if self.proves(self.form(index)):
            return index
        key = ("wrapped", self.form(index), self.form(length))
        return self.cse(
            key, lambda: self.integer(np.where, self.test(operator.lt, index, 0), self.add(index, length), index)
        )

    def position(self, index: Atom, length: Atom) -> Atom:
        at = self.wrapped(index, length)
        self.require(self.form(at))
        self.require(self.form(length).plus(self.form(at), -1).shifted(-1))
        return at

    def least(self, a: Atom, b: Atom, sign: int = 1) -> Atom:
        """The smaller, or with a sign of -1 the larger."""
        for chosen, other in ((a, b), (b, a)):
            if self.proves(Affine().plus(self.form(other).plus(self.form(chosen), -1), sign)):
                return chosen
        is_nonnegative = (all if sign > 0 else any)(self.proves(self.form(each)) for each in (a, b))
        key = (sign, self.form(a), self.form(b))
        function = min if sign > 0 else max
        return self.cse(key, lambda: self.integer(function, a, b, nonnegative=is_nonnegative))

    # Loops

    def counting(self, counter: Var, low: Affine, high: Affine, is_complete: bool) -> Scope:
        self.depths[counter] = len(self.scopes) + 1
        self.small.update([counter] if self.is_small(low) and self.is_small(high) else [])
        return Scope([], {}, counter, low, high, is_complete)

    def loop(
        self, count: Atom, start: list[Atom], step: Callable[[Atom, list[Atom]], list[Atom]], is_map: bool
    ) -> list[Atom]:
        """`step(i, values)` for each `i` below `count`. In a map, the steps may be reversed in any order."""
        counter = Var(INT, "ijkl"[min(3, sum(scope.counter is not None for scope in self.scopes))])
        types = [FLOAT if number_of(atom).has_dtype("f") else number_of(atom) for atom in start]
        insides, afters = ([Var(type, "total") for type in types] for _ in range(2))
        with self.nested(self.counting(counter, Affine(), self.form(count).shifted(-1), True)) as body:
            self.depths.update(dict.fromkeys(insides, len(self.scopes)))
            followings = step(counter, list(insides))
        carried = [ir.Carry(*each) for each in zip(insides, start, followings, afters, strict=True)]
        depth = self.depths[counter]
        self.emit(ir.Loop(self.line, counter, (count,), None, carried, body, is_map=is_map, safe=True))
        self.depths[counter] = depth
        return list(afters)
