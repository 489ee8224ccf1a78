"""Which axes have the same length, so that a cotangent needs no `unbroadcast`.

A length is an integer, an `Axis`, or a set of those that are broadcast together.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback import ir
from pullback.ir import Const, Operand, Var, number_of
from pullback.primitives.adjoints import adjoint_of
from pullback.primitives.effects import Effect
from pullback.primitives.registry import Rule


class Axis(NamedTuple):
    """The length of an array's axis, or without one an integer's value; less `trim`, but at least zero."""

    var: Var
    axis: int | None
    trim: int = 0


Length = int | Axis | frozenset["Length"]
Shape = tuple[Length, ...]


def _both(*names: str) -> set[object]:
    return {getattr(owner, name) for name in names for owner in (np, np.ndarray) if hasattr(owner, name)}


_KEEP_SHAPE = _both("copy", "astype", "cumsum", "cumprod", "tril", "triu", "sort", "argsort", "flip", "roll")
_KEEP_SHAPE |= {np.array, np.asarray, np.linalg.inv}
# Of SciPy's too, which is not imported for this.
_NAMES_THAT_KEEP_SHAPE = ("cholesky", "softmax", "log_softmax", "expm", "gaussian_filter", "uniform_filter")
_FILLED, _FILLED_LIKE = _both("zeros", "ones", "empty", "full"), _both("zeros_like", "ones_like", "empty_like")
_SIZED_DRAWS = (np.random.Generator.standard_normal, np.random.Generator.random)
_PRODUCTS = {operator.matmul, np.matmul}
_ON_ELEMENTS: set[object] = {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}
_ON_ELEMENTS |= {operator.and_, operator.or_, operator.invert}
_TRANSPOSES, _SWAPS, _RESHAPES = _both("transpose"), _both("swapaxes"), _both("reshape")


class Lengths:
    """With the `samples` of the inputs, two of their axes that meet and are as long there are assumed to agree."""

    def __init__(self, function: ir.Function, samples: Mapping[Var, Any], tables: Mapping[Var, object]) -> None:
        """`tables` has the list of the caller's that each column is of."""
        self.samples, self.tables = samples, tables
        self._rows = {op.result: op for op in ir.walk(function.body) if isinstance(op, ir.Load) and op.base in tables}
        # Each axis of an input that is taken to have another length. The listing checks these.
        self.assumed: dict[Axis, int | Axis] = {}
        # The same for the axes of two columns, row by row.
        self.paired: dict[tuple[Axis, Axis], None] = {}
        self._shapes: dict[Var, Shape] = {}
        self._counts: dict[Var, Length] = {}
        # The shape of the array that each finished list makes, if one statement in a loop has filled it.
        self._lists: dict[Var, list[Length | None]] = {}
        self._outermost, self._only_appends = set(function.body), _only_appends(function)
        self._block(function.body)

    def of(self, operand: Operand) -> Shape | None:
        ndim = None if isinstance(operand, ir.Aggregate) or ir.is_list(operand) else number_of(operand).ndim
        if ndim is None or not isinstance(operand, Var):
            return () if ndim == 0 else None
        return tuple(map(self._resolved, self._shapes.get(operand) or [Axis(operand, at) for at in range(ndim)]))

    def assumptions(self) -> dict[Axis, int | Axis]:
        found = {axis: self._resolved(axis) for axis in self.assumed if axis.var not in self._rows}
        return {axis: length for axis, length in found.items() if not isinstance(length, frozenset)}

    def _resolved(self, length: Length) -> Length:
        if isinstance(length, frozenset):
            parts = frozenset(map(self._resolved, length)) - {1}
            return parts if len(parts) > 1 else next(iter(parts), 1)
        if isinstance(length, Axis) and (known := self.assumed.get(length._replace(trim=0))) is not None:
            return self._resolved(_trimmed(known, length.trim))
        return length

    def _sample(self, length: Length) -> int | None:
        if isinstance(length, Axis) and length.var in self.samples:
            value = self.samples[length.var]
            return int(np.asarray(value) if length.axis is None else np.shape(value)[length.axis]) - length.trim
        return length if isinstance(length, int) else None

    def _agree(self, a: Length, b: Length) -> bool:
        a, b = self._resolved(a), self._resolved(b)
        if a != b and isinstance(a, Axis) and isinstance(b, Axis) and self._agree_in_each_row(a, b):
            self.assumed[b] = a
            return True
        if a == b or (sample := self._sample(a)) != self._sample(b) or (sample or 0) < 2:
            return a == b
        if not isinstance(b, Axis) or (isinstance(a, Axis) and b.trim > a.trim):
            a, b = b, a
        assert isinstance(b, Axis) and not isinstance(a, frozenset)
        self.assumed[b._replace(trim=0)] = _trimmed(a, -b.trim)
        return True

    def _agree_in_each_row(self, a: Axis, b: Axis) -> bool:
        first, second = self._rows.get(a.var), self._rows.get(b.var)
        if (
            not (first and second and first.base in self.samples)
            or a.axis is None
            or b.axis is None
            or a.trim
            or b.trim
        ):
            return False
        rows = [each.index.value if isinstance(each.index, Const) else each.index for each in (first, second)]
        if rows[0] != rows[1] or self.tables[first.base] is not self.tables[second.base]:
            return False
        pairs = zip(self.samples[first.base], self.samples[second.base], strict=True)
        if agree := all(x.shape[a.axis] == y.shape[b.axis] for x, y in pairs):
            self.paired[a._replace(var=first.base), b._replace(var=second.base)] = None
        return agree

    def _broadcast(self, shapes: Sequence[Shape | None]) -> Shape | None:
        known = [shape for shape in shapes if shape is not None]
        if len(known) < len(shapes) or not known:
            return None
        made: list[Length] = []
        for axis in range(-max(map(len, known)), 0):
            parts: list[Length] = []
            for length in (shape[axis] for shape in known if len(shape) >= -axis):
                for part in length if isinstance(length, frozenset) else [length]:
                    if part != 1 and not any(self._agree(other, part) for other in parts):
                        parts.append(part)
            made.append(self._resolved(frozenset(parts)))
        return tuple(made)

    def _set(self, var: Var, shape: Sequence[Length | None] | None) -> None:
        self._shapes.pop(var, None)
        if shape is not None and len(shape) == number_of(var).ndim and not ir.is_list(var):
            self._shapes[var] = tuple(Axis(var, at) if each is None else each for at, each in enumerate(shape))

    def _common(self, a: Sequence[Length | None] | None, b: Shape | None) -> list[Length | None] | None:
        if a is None or b is None or len(a) != len(b):
            return None
        return [x if x is not None and self._agree(x, y) else None for x, y in zip(a, b, strict=True)]

    def _block(self, block: ir.Block) -> None:
        for op in block:
            match op:
                case ir.Apply(results=[result], unpacks=False):
                    self._count(op, result)
                    self._set(result, self._applied(op) if number_of(result).ndim else None)
                case ir.Load():
                    self._set(op.result, self._indexed(op.base, op.index))
                case ir.Store() if not op.fits and not ir.is_list(op.base):
                    target, value = self._indexed(op.base, op.index), self.of(op.value)
                    op.fits = None not in (self._common(target, value) or [None])
                case ir.CustomVJP():
                    for result, copied in zip(op.results, op.values, strict=True):
                        self._set(result, self.of(copied))
                case ir.If():
                    self._branch(op)
                case ir.Loop():
                    self._loop(op)

    def _branch(self, op: ir.If) -> None:
        self._block(op.then)
        self._block(op.orelse)
        for var in op.merged():
            copies = (each for arm in op.blocks() for each in arm if isinstance(each, ir.Copy) and each.result is var)
            shapes = [self.of(each.source) for each in copies]
            self._set(var, self._common(shapes[0], shapes[-1]))

    def _loop(self, op: ir.Loop) -> None:
        """Each axis is taken to keep its first length, until a step shows that it may not."""
        kept = {carry: self._common(shape := self.of(carry.initial), shape) for carry in op.carried}
        # A sum that starts from a number has the shape of its terms, and what has no value yet that of its first.
        if sums := [
            x for x in op.carried if isinstance(x.initial, Const) and not x.initial.name and number_of(x.param).ndim
        ]:
            for carry, shape_now in kept.items():
                self._set(carry.param, (1,) * (number_of(carry.param).ndim or 0) if carry in sums else shape_now)
            self._block(op.body)
            kept |= {carry: self._lasting(op, carry.next) for carry in sums}
        while True:
            for carry, shape_now in kept.items():
                self._set(carry.param, shape_now)
                self._set(carry.result, shape_now)
            self._block(op.body)
            fewer = {carry: self._common(each, self.of(carry.next)) for carry, each in kept.items()}
            if fewer == kept:
                break
            kept = fewer
        for each in op.body if op.is_counted and len(op.bounds) == 1 else ():
            if isinstance(each, ir.Append) and self._only_appends.get(each.base) is each:
                item, count = self._lasting(op, each.value), self._length(op.bounds[0], may_be_inferred=True)
                is_outermost = op in self._outermost and item is not None
                self._lists.update({each.base: [count, *(item or ())]} if is_outermost else {})

    def _lasting(self, loop: ir.Loop, operand: Operand) -> list[Length | None] | None:
        """The lengths that are the same in each step."""
        own = ir.makers([loop]).keys() | {carry.param for carry in loop.carried}

        def lasts(length: Length) -> bool:
            if isinstance(length, frozenset):
                return all(map(lasts, length))
            return isinstance(length, int) or length.var not in own

        return None if (shape := self.of(operand)) is None else [x if lasts(x) else None for x in shape]

    def _count(self, op: ir.Apply, result: Var) -> None:
        self._counts.pop(result, None)
        match op.args:
            case (Var() as array,) if op.function is len and (shape := self.of(array)):
                self._counts[result] = shape[0]
            case (ir.ShapeOf(items=(array,)), Const(value=int(axis))) if op.function is operator.getitem:
                self._counts.update({result: shape[axis]} if (shape := self.of(array)) else {})

    def _length(self, operand: Operand, may_be_inferred: bool = False) -> Length | None:
        """In a reshape, an integer that is no known length may be -1."""
        if isinstance(operand, Const):
            return operand.value if type(operand.value) is int and operand.value >= 0 else None
        if not isinstance(operand, Var) or ir.is_list(operand) or number_of(operand).ndim != 0:
            return None
        return self._counts.get(operand, None if may_be_inferred else Axis(operand, None))

    def _given(self, operand: Operand, may_be_inferred: bool = False) -> Sequence[Length | None] | None:
        if isinstance(operand, ir.ShapeOf):
            return self.of(operand.items[0])
        return [self._length(part, may_be_inferred) for part in _parts(operand)]

    def _indexed(self, base: Var, index: Operand | None) -> Sequence[Length | None] | None:
        shape, parts = self.of(base), ir.index_parts(index)
        if shape is None or index is None:
            return shape and shape[::-1]
        if isinstance(index, Var) and number_of(index).only_dtypes("iu") and (chosen := self.of(index)) is not None:
            return (*chosen, *shape[1:])
        if all(isinstance(x, Var) and number_of(x).only_dtypes("iu") and number_of(x).is_array for x in parts):
            chosen = self._broadcast(list(map(self.of, parts)))
            return None if chosen is None else (*chosen, *shape[len(parts) :])
        made: list[Length | None] = []
        rest = list(shape)
        for at, part in enumerate(parts):
            if ir.is_literal(part, None):
                made.append(1)
            elif ir.is_literal(part, ...):
                count = len(rest) - sum(not ir.is_literal(each, None) for each in parts[at + 1 :])
                made, rest = [*made, *rest[:count]], rest[count:]
            elif isinstance(part, ir.Slice) and rest:
                made.append(_sliced(rest.pop(0), part))
            elif self.of(part) == () and number_of(part).only_dtypes("iu") and rest:
                rest.pop(0)
            else:
                return None
        return [*made, *rest]

    def _applied(self, op: ir.Apply) -> Sequence[Length | None] | None:
        function, args = op.function, op.args
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        if is_ufunc or function in _ON_ELEMENTS or (op.rule and op.rule.elementwise):
            return self._broadcast([self.of(each) for each in op.operands() if not ir.is_literal(each, None)])
        if not args:
            return None
        if op.effect & Effect.DRAW and function in _SIZED_DRAWS and len(op.operands()) == 2:
            return self._given(op.operands()[1])
        if op.effect & Effect.DRAW and "size" in op.kwargs and number_of(op.results[0]).ndim:
            return self._given(op.kwargs["size"])
        if function in _FILLED:
            return self._given(args[0])
        if function in (np.eye, np.identity, np.arange) and len(op.operands()) == 1:
            return [self._length(args[0], function is np.arange)] * (number_of(op.results[0]).ndim or 0)
        if function is np.array and isinstance(args[0], ir.Tuple | ir.List) and not op.kwargs:
            return [len(args[0].items)]
        if function in (np.array, np.asarray, np.stack) and len(op.operands()) == 1 and args[0] in self._lists:
            return self._lists[args[0]] if op in self._outermost and isinstance(args[0], Var) else None
        if function is np.einsum and (labels := einsum_labels(op)):
            found: dict[str, Length] = {}
            pairs = (
                pair
                for word, x in zip(labels, args[1:], strict=False)
                for pair in zip(word, self.of(x) or (), strict=False)
            )
            agrees = all(self._agree(found.setdefault(letter, length), length) for letter, length in pairs)
            return [found.get(letter) for letter in labels[-1]] if agrees else None
        first = self.of(args[0])
        return self._rearranged(op, first) if first else None

    def _rearranged(self, op: ir.Apply, first: Shape) -> Sequence[Length | None] | None:
        function, rest = op.function, op.args[1:]
        whole = rest[0] if len(rest) == 1 else ir.Tuple(rest)
        if function in _KEEP_SHAPE or (function in _FILLED_LIKE and len(op.operands()) == 1):
            return first
        if function in _PRODUCTS and (second := self.of(rest[0])):
            stack = self._broadcast([first[:-2], second[:-2]]) or ()
            return (*stack, *first[-2:-1], *(second[-1:] if second[1:] else ()))
        if getattr(function, "__name__", "") in ("solve", "solve_triangular") and op.rule and len(first) == 2 and rest:
            return self.of(rest[0]) if (number_of(rest[0]).ndim or 3) <= 2 or function is np.linalg.solve else None
        if getattr(function, "__name__", "") in _NAMES_THAT_KEEP_SHAPE and op.rule:
            return first
        if op.rule and _is_reduction(op.rule) and not any(ir.variables(op.operands()[1:])):
            return _reduced(first, dict(zip(op.parameters, op.operands(), strict=True)))
        if op.kwargs:
            return None
        if function in _RESHAPES:
            return self._given(whole, may_be_inferred=True)
        if function is np.diff and not rest:
            return [*first[:-1], None if isinstance(first[-1], frozenset) else _trimmed(first[-1], 1)]
        axes = _axes(whole, len(first))
        if function in _TRANSPOSES and axes is not None:
            return [first[axis] for axis in axes] or first[::-1]
        if function in _SWAPS and axes:
            swapped = dict(zip(axes, axes[::-1], strict=True))
            return [first[swapped.get(axis, axis)] for axis in range(len(first))]
        return None


def einsum_labels(op: ir.Apply) -> list[str]:
    """The letters of each operand and of the result, if it has only those, and no diagonal."""
    text = op.args[0].value if isinstance(op.args[0], Const) else None
    words = re.split(",|->", text.replace(" ", "")) if isinstance(text, str) and "->" in text else []
    is_plain = all(len(set(word)) == len(word) and "." not in word for word in words) and len(words) == len(op.args)
    fits = all(number_of(x).ndim == len(word) for word, x in zip(words, op.args[1:], strict=False))
    return words if is_plain and fits and op.kwargs.keys() <= {"optimize"} else []


def _only_appends(function: ir.Function) -> dict[Var, ir.Op]:
    """For each list that starts empty and that only one statement changes: that statement."""
    made = (op for op in function.body if isinstance(op, ir.Apply) and op.function is list)
    empty = [op.results[0] for op in made if not any(getattr(each, "items", True) for each in op.args)]
    ops = [
        op for op in ir.walk(function.body) if not isinstance(op, ir.Load | ir.Apply) or getattr(op, "effect", False)
    ]
    users = {var: [op for op in ops if var in ir.variables(op.operands())] for var in empty}
    return {var: found[0] for var, found in users.items() if len(found) == 1}


def _parts(operand: Operand) -> Sequence[Operand]:
    if isinstance(operand, Const) and type(operand.value) is tuple:
        return list(map(Const, operand.value))
    return operand.items if isinstance(operand, ir.Tuple | ir.List) else [operand]


def _axes(operand: Operand, ndim: int) -> list[int] | None:
    values = [part.value if isinstance(part, Const) else None for part in _parts(operand)]
    axes = [value % ndim for value in values if type(value) is int]
    return axes if len(axes) == len(values) else None


def _is_reduction(rule: Rule) -> bool:
    return {"axis", "keepdims"} <= adjoint_of(rule).signature.parameters.keys()


def _reduced(shape: Shape, given: Mapping[str, Operand]) -> Shape | None:
    axis = given.get("axis", Const(None))
    axes = range(len(shape)) if ir.is_literal(axis, None) else _axes(axis, len(shape))
    if axes is None or any(isinstance(each, ir.Aggregate) for name, each in given.items() if name != "axis"):
        return None
    keeps = ir.is_literal(given.get("keepdims"), True)
    return tuple(1 if at in axes else length for at, length in enumerate(shape) if keeps or at not in axes)


def _trimmed(length: int | Axis, trim: int) -> int | Axis:
    return max(length - trim, 0) if isinstance(length, int) else length._replace(trim=length.trim + trim)


def _sliced(length: Length, part: ir.Slice) -> Length | None:
    if not all(isinstance(each, Const) for each in part.items):
        return None
    start, stop, step = (each.value for each in part.items if isinstance(each, Const))
    if start is stop is None and step in (None, 1, -1):
        return length
    trims = (start or 0) >= 0 and (stop is None or stop < 0) and step is None
    return _trimmed(length, (start or 0) - (stop or 0)) if trims and not isinstance(length, frozenset) else None


def _has_only_numbers(op: ir.Op) -> bool:
    return all(
        isinstance(each, Var) or (isinstance(each, Const) and np.ndim(each.value) == 0) for each in op.operands()
    )


def link_shapes(function: ir.Function, shapes: Mapping[Var, tuple[Hashable, ...]]) -> None:
    """Make each array `like` the first of its function that has the same shape."""
    first: dict[Hashable, Var] = {}

    def visit(variables: Sequence[Var]) -> None:
        for var in variables:
            var.like = first.setdefault(shapes[var], var) if shapes.get(var) else var

    def block(ops: ir.Block) -> None:
        for op in ops:
            operands = [var for var in ir.variables(op.operands()) if not number_of(var).is_scalar]
            is_elementwise = isinstance(op, ir.Apply) and op.rule and op.rule.elementwise and not op.unpacks
            if (
                is_elementwise
                and len(operands) == 1
                and operands[0] in op.operands()
                and not shapes.get(op.defined()[0])
            ):
                # Its number of axes is not fixed, but it is that of its operand.
                op.defined()[0].like = operands[0].like if _has_only_numbers(op) else op.defined()[0]
                continue
            carried = op.carried if isinstance(op, ir.Loop) else []
            visit([carry.param for carry in carried])
            for inner in op.blocks():
                block(inner)
            visit([carry.result for carry in carried] if isinstance(op, ir.Loop) else op.defined())

    visit(function.params)
    block(function.body)
