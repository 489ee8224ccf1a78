"""Arrays as a shape and a way to get each element."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var
from pullback.ir.types import INT, ArrayType, TypeUnion, number
from pullback.loops.cost import LIGHT
from pullback.loops.scalarise.scalars import DOUBLE, FLOAT, ONE, ZERO, Scalars, Scope
from pullback.util.structs import struct

Index = tuple[Atom, ...]
Shape = tuple[Atom, ...]
# An axis this short is taken to keep its length from call to call.
TINY_LENGTH = 6


@struct
class Array:
    shape: Shape
    dtype: np.dtype[Any]
    # A formula gives an element. An array in memory has a `place` instead: its buffer and the position there.
    formula: Callable[[Index], Atom] | None = None
    place: Callable[[Index], tuple[Var, Index]] | None = None
    # What an element costs, and the buffers that it is read from.
    weight: int = 0
    reads: frozenset[Var] = field(default_factory=frozenset)
    hint: str = ""
    # Whether more than one operation reads its elements.
    is_shared: bool = False
    # For one in memory: the formula that filled it, and the versions of the buffers that it read then.
    recipe: tuple[Callable[[Index], Atom], dict[Var, int]] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def become(self, other: Array) -> None:
        """Formulas that refer to this array then use the other's elements."""
        self.formula, self.place, self.weight, self.reads = other.formula, other.place, other.weight, other.reads


def fixed(shape: Shape) -> tuple[int, ...] | None:
    lengths = [length.value for length in shape if isinstance(length, Const)]
    return tuple(lengths) if len(lengths) == len(shape) else None


def is_one(length: Atom) -> bool:
    return isinstance(length, Const) and length.value == 1


def broadcast_index(shape: Shape, index: Index) -> Index:
    """The element of an array of this shape that broadcasting brings to `index`."""
    pairs = zip(shape[::-1], itertools.chain(index[::-1], itertools.repeat(ZERO)), strict=False)
    return tuple(ZERO if is_one(length) else at for length, at in pairs)[::-1]


def indices(lengths: Iterable[int]) -> list[Index]:
    return list(itertools.product(*([Const(at) for at in range(length)] for length in lengths)))


class Arrays(Scalars):
    """`tiny` is the most elements that an array can have and be written out as variables."""

    def __init__(self, line: ir.Line, most_operations: int, tiny: int) -> None:
        super().__init__(line, most_operations)
        self.tiny = tiny
        # The buffers that the kernel allocates or returns, and how often each buffer has been written to so far.
        self.shapes: dict[Var, Shape] = {}
        self.versions: dict[Var, int] = {}
        # The buffers of doubles in C order that never change once they are filled.
        self.constants: dict[Var, Shape] = {}
        # Those of them that a loop makes in each step, and that the reverse pass may keep whole.
        self.kept: set[Var] = set()
        # The buffers in which no element is written again once it has been filled.
        self.final: set[Var] = set()
        # For some arrays of positions, a length that all of them are known to lie within.
        self.limits: dict[Array, Atom] = {}
        self._is_anew = False

    def is_tiny(self, shape: Shape) -> bool:
        lengths = fixed(shape)
        return lengths is not None and math.prod(lengths) <= self.tiny

    def size(self, shape: Shape) -> Atom:
        start: Atom = ONE
        return functools.reduce(self.times, shape, start)

    def offset(self, index: Index, shape: Shape) -> Atom:
        """The position of an element in C order."""
        total: Atom = ZERO
        for at, length in zip(index, shape, strict=True):
            total = self.add(self.times(total, length), at)
        return total

    # Making arrays

    def memory(self, buffer: Var, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return Array(shape, dtype, place=lambda index: (buffer, index), reads=frozenset([buffer]))

    def allocate(self, shape: Shape, dtype: np.dtype[Any], hint: str = "") -> Array:
        held = np.dtype(float if dtype.kind == "f" else int)
        buffer = Var(TypeUnion(frozenset([ArrayType(np.ndarray, held, len(shape))])), hint or "buffer")
        args: tuple[ir.Operand, ...] = (ir.Tuple(shape), *([] if dtype.kind == "f" else [Const(np.int64)]))
        self.emit(ir.Apply(self.line, [buffer], np.empty, args, safe=True))
        self.shapes[buffer] = shape
        return self.memory(buffer, shape, dtype)

    def derived(
        self, shape: Shape, dtype: np.dtype[Any], formula: Callable[[Index], Atom], *sources: Array, cost: int = 1
    ) -> Array:
        weight = cost + sum(source.weight for source in dict.fromkeys(sources))
        return Array(shape, dtype, formula, None, weight, frozenset().union(*(source.reads for source in sources)))

    def table(self, shape: Shape, dtype: np.dtype[Any], elements: Sequence[Atom]) -> Array:
        """A tiny array. It is put in memory only where it is indexed by a variable."""
        found = dict(zip(np.ndindex(*fixed(shape) or ()), elements, strict=True))

        def formula(index: Index) -> Atom:
            at = fixed(index)
            if at is not None:
                # An index that is out of range follows a check that always bails out.
                return found.get(at) or self.cast(ZERO, dtype)
            return self.element(self.cse(("spilled", made), lambda: self.stored(made)), index)

        made = Array(shape, dtype, formula)
        return made

    def view(self, array: Array, shape: Shape, mapping: Callable[[Index], Index]) -> Array:
        place = array.place
        if place is not None:
            return Array(shape, array.dtype, place=lambda index: place(mapping(index)), reads=array.reads)
        return self.derived(shape, array.dtype, lambda index: self.element(array, mapping(index)), array, cost=0)

    def uniform(self, value: Atom, shape: Shape, dtype: np.dtype[Any]) -> Array:
        element = self.cast(value, dtype)
        return Array(shape, dtype, lambda _: element)

    # Reading

    def element_anew(self, array: Array, index: Index) -> Atom:
        """Computed from what a reduction in it was computed from, so that its cotangent bypasses all the others."""
        outer, self._is_anew = self._is_anew, True
        try:
            return self.element(array, index)
        finally:
            self._is_anew = outer

    def element(self, array: Array, index: Index) -> Atom:
        if self._is_anew and array.recipe and all(self.versions.get(x, 0) == v for x, v in array.recipe[1].items()):
            self._is_anew = False
            found = array.recipe[0](index)
            self._is_anew = True
            return found
        if array.place is not None:
            return self._read(array, *array.place(index))
        key = (array, self._is_anew, *map(self.form, index), *(self.versions.get(buffer, 0) for buffer in array.reads))
        assert array.formula is not None
        found = self.cse(key, functools.partial(array.formula, index))
        if isinstance(found, Var) and array.hint and not found.hint:
            found.hint = array.hint
        return found

    def _read(self, array: Array, buffer: Var, index: Index) -> Atom:
        def load() -> Var:
            result = Var(number(array.dtype.type(0)))
            self.emit(ir.Load(self.line, result, buffer, ir.as_index(index), safe=True))
            return result

        return self.cse((buffer, self.versions.get(buffer, 0), *map(self.form, index)), load)

    def elements(self, array: Array) -> list[Atom]:
        lengths = fixed(array.shape)
        if lengths is None or not self.is_tiny(array.shape):
            raise NotStatic("it is compiled only for tiny arrays")
        return [self.element(array, index) for index in indices(lengths)]

    def broadcast_shape(self, shapes: Iterable[Shape]) -> Shape:
        """A length that is not known to be one is taken not to be, and checked."""
        found: list[Atom] = []
        for lengths in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=ONE):
            length, *others = [each for each in lengths if not is_one(each)] or [ONE]
            for other in others:
                length = self.require_equal(length, other)
            found.append(length)
        return tuple(found[::-1])

    def broadcast(self, array: Array, shape: Shape) -> Array:
        """`shape` must be known to fit."""
        spread = [is_one(mine) and not is_one(its) for mine, its in zip(array.shape[::-1], shape[::-1], strict=False)]
        if array.ndim == len(shape) and not any(spread):
            return array
        if array.weight > LIGHT and not self.is_tiny(shape):
            self.materialise(array)
        copies = itertools.compress(shape[::-1], itertools.chain(spread, itertools.repeat(True)))
        array = array if self.is_tiny(tuple(copies)) else self.reread(array)
        return self.view(array, shape, functools.partial(broadcast_index, array.shape))

    def reread(self, array: Array) -> Array:
        """For elements that are each read many times. If a loop changes them, the tape then has them once per step."""
        local = {buffer for buffer in array.reads if self.depths.get(buffer, 0) > 1}
        changing = {buffer for scope in self.scopes for buffer in scope.changing & array.reads}
        if changing or not local <= self.constants.keys():
            array = self.evaluated(array)
            local = set(array.reads)
        self.kept |= local
        return array

    # Loops over elements

    def fold(
        self,
        shape: Shape,
        start: list[Atom],
        step: Callable[[Index, list[Atom]], list[Atom]],
        is_map: bool = True,
        unrolls: bool = True,
    ) -> list[Atom]:
        """Run `step` at each index, in C order."""
        lengths = fixed(shape)
        if not shape or (unrolls and self.is_tiny(shape)):
            for index in indices(lengths or ()):
                start = step(index, start)
            return start

        def outer(at: Atom, values: list[Atom]) -> list[Atom]:
            return self.fold(shape[1:], values, lambda index, inner: step((at, *index), inner), is_map, unrolls)

        return outer(ZERO, start) if is_one(shape[0]) else self.loop(shape[0], start, outer, is_map)

    def each(self, shape: Shape, body: Callable[[Index], object], is_map: bool = True) -> None:
        def step(index: Index, _: list[Atom]) -> list[Atom]:
            body(index)
            return []

        self.fold(shape, [], step, is_map)

    # Writing

    def store(self, target: Array, index: Index, value: Atom, sign: int = 0, is_first: bool = False) -> None:
        if target.place is None:
            raise NotStatic("it writes to an array that is not in memory")
        is_float = target.dtype.kind == "f"
        if not is_float and not self._holds(target, value):
            raise NotStatic("it casts a value to a narrower integer")
        if sign and target.dtype != DOUBLE:
            function = operator.add if sign > 0 else operator.sub
            value, sign = self.call(function, self.element(target, index), value, type=FLOAT if is_float else INT), 0
        value = value if target.dtype == DOUBLE else self.cast(value, target.dtype)
        buffer, at = target.place(index)
        self.emit(ir.Store(self.line, buffer, ir.as_index(at), value, number(0.0), True, sign, True, is_first))
        self.touch([buffer])

    def _holds(self, target: Array, value: Atom) -> bool:
        """Whether an array of integers can take it. A kernel's own buffers have 64 bits whatever they stand for."""
        if target.dtype in (int, bool):
            return not ir.number_of(value).has_dtype("f")
        held = {kind.dtype for buffer in target.reads for kind in ir.number_of(buffer).members}
        return held == {np.dtype(int)} and {kind.dtype for kind in ir.number_of(value).members} == {target.dtype}

    def touch(self, buffers: Iterable[Var]) -> None:
        for buffer in buffers:
            self.versions[buffer] = self.versions.get(buffer, 0) + 1

    def fill(self, target: Array, value: Array) -> Array:
        """The first write to new memory."""
        self.each(target.shape, lambda index: self.store(target, index, self.element(value, index), is_first=True))
        return target

    def stored(self, array: Array) -> Array:
        return self.fill(self.allocate(array.shape, array.dtype, array.hint), array)

    def evaluated(self, array: Array) -> Array:
        """The elements as they are now, whatever is written later."""
        if self.is_tiny(array.shape):
            return self.table(array.shape, array.dtype, self.elements(array))
        found = self.stored(array)
        self.constants |= dict.fromkeys(found.reads, array.shape)
        return found

    def materialise(self, array: Array) -> Array:
        """Evaluate a formula once and for all. One from an outer block is evaluated there, before this block."""
        if array.place is not None or not (array.weight or array.reads):
            return array
        depth = next(
            (at for at, scope in enumerate(self.scopes, 1) if ("made", array) in scope.known), len(self.scopes)
        )
        with self.outside(depth):
            array.become(self.evaluated(array))
        return array

    def require_fit(self, target: Array, value: Array) -> None:
        for length in value.shape[: max(0, value.ndim - target.ndim)]:
            self.require_equal(length, ONE)
        for mine, its in zip(value.shape[::-1], target.shape[::-1], strict=False):
            if not is_one(mine):
                self.require_equal(mine, its)

    def assign(self, target: Array, value: Array, sign: int = 0) -> None:
        """`target[...] = value`. As in NumPy, all of the value is read before any of the target is written."""
        self.require_fit(target, value)
        if not value.reads.isdisjoint(target.reads) and (
            self.is_tiny(value.shape) or not self._is_in_step(target, value)
        ):
            value = self.evaluated(value)
        value = self.broadcast(value, target.shape)
        self.touch(target.reads)
        self.each(target.shape, lambda index: self.store(target, index, self.element(value, index), sign))

    def _is_in_step(self, target: Array, value: Array) -> bool:
        """Whether each element of the value reads no element of the target but the one that it replaces."""
        assert target.place is not None
        if value.ndim != target.ndim or any(map(is_one, value.shape)):
            return False
        index = tuple(Var(INT) for _ in target.shape)
        with self.nested(Scope([], {})) as probe:
            buffer, written = target.place(index)
            self.touch([buffer])
            self.element(value, index)
        moving = [at for at, part in enumerate(written) if any(var in index for var, _ in self.form(part).terms)]
        loads = [op for op in ir.walk(probe) if isinstance(op, ir.Load) and op.base is buffer]
        return all(
            self.forms.of(ir.index_parts(op.index)[at]) == self.form(written[at]) for op in loads for at in moving
        )
