"""Lowers the body of a loop over items again, as operations on all items at once. The batch is the first axis."""

from __future__ import annotations

import operator
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.frontend.arrays import load, shape_of, store, transposed
from pullback.frontend.builder import Builder
from pullback.frontend.numerics import as_operand, constant_of
from pullback.frontend.values import NONE, Items, Record, Value, atom, tuple_of, variable, wrapped
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.primitives.adjoints import adjoint_of
from pullback.primitives.tables import FunctionTable
from pullback.support import checks, unbroadcast
from pullback.support.einsum import labels_of

ALL = Items(slice, (NONE, NONE, NONE))
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_LOGICAL = (operator.and_, operator.or_, operator.xor)
# On Python's floats these neither raise nor round otherwise than on arrays.
_TAME = (operator.add, operator.sub, operator.mul, operator.neg, abs)

BatchingRule = Callable[["Vectoriser", ir.Apply], Value]
_RULES = FunctionTable[BatchingRule]()
_batches = _RULES.add


def ndim_of(operand: Operand) -> int:
    if (ndim := number_of(operand).ndim) is None or ir.is_list(operand):
        raise NotStatic("a batched value has no fixed number of axes")
    return ndim


def dtype_of(operand: Operand) -> np.dtype[Any]:
    first, *others = {kind.dtype for kind in number_of(operand).members}
    if others:
        raise NotStatic("a batched value has no fixed dtype")
    return first


def _lengths(code: Builder, value: Atom) -> tuple[Value, ...]:
    return shape_of(code, variable(value)).items if ndim_of(value) else ()


def broadcast(code: Builder, value: Atom, count: Atom) -> Var:
    """A new array that has this value for every item."""
    made = variable(code.compute(np.empty, tuple_of(count, *_lengths(code, value)), Const(dtype_of(value))))
    store(code, made, Const(...), value)
    return made


class Vectoriser:
    """`batches` has the array of all items for each variable that differs between them. Raises `NotStatic`."""

    def __init__(self, code: Builder, count: Atom, batches: dict[Var, Var]) -> None:
        self.code, self.count, self.batches = code, count, batches
        # The other variables that have been lowered again.
        self.shared: dict[Var, Operand] = {}
        self.has_writes = False
        # The arrays that are batches from the start, because of what is written to them.
        self.written: set[Var] = set()

    def run(self, body: ir.Block, results: list[Atom]) -> list[Var]:
        code, line, start = self.code, self.code.line, len(self.code.block)
        self.has_writes, self.written = bool(ir.written_roots(body)), self.to_batch(body)
        self.block(body)
        code.line = line
        new = {var for op in code.block[start:] if isinstance(op, ir.Apply) and not op.may_view for var in op.results}
        made: list[Var] = []
        for result in results:
            found = self.whole(result)
            is_own = result not in self.batches or (found in new and found not in made)
            made.append(found if is_own else variable(code.compute(np.copy, found)))
        return made

    def to_batch(self, body: ir.Block) -> set[Var]:
        return ir.written_roots(body)

    def block(self, block: ir.Block) -> None:
        for op in block:
            self.code.line = op.line
            if not (isinstance(op, ir.Load) and op.result in self.batches):
                self.step(op)
            for var in self.written.intersection(op.defined()):
                self.batches[var] = self.batches[var] if var in self.batches else self.whole(var)

    def varies(self, *operands: Operand | None) -> bool:
        return any(var in self.batches for var in ir.variables(operands, shapes=False))

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Var):
            return self.batches.get(operand) or self.shared.get(operand, operand)
        if isinstance(operand, Const):
            return operand if operand.name else wrapped(operand.value)
        if isinstance(operand, ir.ShapeOf):
            return tuple_of(*self.lengths(operand.items[0]))
        if not isinstance(operand, ir.Tuple | ir.List | ir.Slice):
            raise NotStatic(f"a batch makes a {type(operand).__name__}")
        items = tuple(map(self.value, operand.items))
        if isinstance(operand, ir.List):
            return self.code.env.record(list, dict(enumerate(items)))
        return Items(slice if isinstance(operand, ir.Slice) else tuple, items)

    def constant(self, operand: Operand) -> Value:
        if self.varies(operand):
            raise NotStatic("an option of a call differs between items")
        return self.value(operand)

    def lengths(self, operand: Operand) -> tuple[Value, ...]:
        """Those of one item."""
        return _lengths(self.code, atom(self.value(operand)))[self.varies(operand) :]

    def whole(self, operand: Operand) -> Var:
        if isinstance(operand, ir.Tuple | ir.List):
            return self.applied(np.stack, tuple_of(*map(self.whole, operand.items)), Const(1))
        if isinstance(operand, ir.Aggregate):
            raise NotStatic("a shape is used as an array")
        found = atom(self.value(operand))
        return variable(found) if self.varies(operand) else broadcast(self.code, found, self.count)

    def aligned(self, operand: Operand, ndim: int) -> Value:
        """So that it broadcasts against a batch of items with this many axes."""
        if not self.varies(operand):
            return self.value(operand)
        found = self.whole(operand)
        return self.part(found, ALL, *[NONE] * missing) if (missing := ndim + 1 - ndim_of(found)) > 0 else found

    def part(self, array: Value, *index: Value) -> Var:
        return load(self.code, variable(array), tuple_of(*index), safe=True)

    def applied(self, function: Callable[..., Any], *args: Value, **kwargs: Value) -> Var:
        return variable(self.code.apply(function, args, kwargs))

    def step(self, op: ir.Op) -> None:
        is_shape_check = isinstance(op, ir.Apply) and op.function is checks.require_shape and not op.results
        if isinstance(op, ir.Discard):
            return
        if isinstance(op, ir.If):
            self._check(op)
        elif isinstance(op, ir.Store):
            if self.varies(op.index) or not _keeps_batch_first(op) or ndim_of(op.value) > (op.target.ndim or 0):
                raise NotStatic("a batch is written at indices")
            index = tuple_of(ALL, *map(self.value, ir.index_parts(op.index)))
            store(self.code, self.batches[op.base], index, self.aligned(op.value, op.target.ndim or 0), op.sign)
        elif not isinstance(op, ir.Apply | ir.Load):
            raise NotStatic("a batch has a loop, a list or a rule of the user's")
        elif not self.varies(*op.operands()):
            self._once(op)
        elif isinstance(op, ir.Load):
            found = self._loaded(op)
            # An element is a copy, where the same element of every item is a view.
            is_copied = op.basic and not op.is_view and self.has_writes
            self.define(op.result, self.applied(np.copy, found) if is_copied else found)
        elif op.function in (len, np.size) and len(op.operands()) == 1:
            size, *others = self.lengths(op.args[0])[: 1 if op.function is len else None] or [Const(1)]
            for length in others:
                size = self.code.compute(operator.mul, size, length)
            self.shared[op.results[0]] = atom(size)
        elif is_shape_check:
            shape = as_operand(self.code, tuple_of(self.count, *_items(self.constant(op.args[1]))))
            self.code.emit(ir.replaced(op, args=(self.whole(op.args[0]), shape, *op.args[2:])))
        elif len(op.results) == 1 and not op.unpacks:
            self.define(op.results[0], _rule_for(op)(self, op))
        else:
            raise NotStatic(f"{describe(op.function)} has no batching rule")

    def define(self, var: Var, found: Value) -> None:
        if ndim_of(batch := variable(found)) != ndim_of(var) + 1 or dtype_of(batch) != dtype_of(var):
            raise NotStatic("a batch would not have the type of its items")
        if not batch.hint:
            batch.hint, batch.named = var.hint, var.named
        self.batches[var] = batch

    def _once(self, op: ir.Apply | ir.Load) -> None:
        """It reads no more of a batch than its shape."""
        if isinstance(op, ir.Apply) and op.function is operator.getitem and isinstance(op.args[0], ir.ShapeOf):
            self.shared[op.results[0]] = atom(self.lengths(op.args[0].items[0])[constant_of(self.code, op.args[1])])
            return

        def operand(each: Any) -> Any:
            if isinstance(each, ir.ShapeOf) and self.varies(each.items[0]):
                return as_operand(self.code, self.value(each))
            if isinstance(each, ir.Aggregate):
                return each.with_items(map(operand, each.items))
            return self.shared.get(each, each)

        self.shared |= {var: var.fresh() for var in op.defined()}
        if isinstance(op, ir.Load):
            made: ir.Op = ir.replaced(op, result=operand(op.result), base=operand(op.base), index=operand(op.index))
        else:
            args, kwargs = tuple(map(operand, op.args)), {name: operand(each) for name, each in op.kwargs.items()}
            made = ir.replaced(op, results=list(map(operand, op.results)), args=args, kwargs=kwargs)
        self.code.emit(made)

    def _check(self, op: ir.If) -> None:
        """A branch that only raises does so if it would for any item."""
        raising = [*op.then, *op.orelse]
        if len(raising) != 1 or not isinstance(raising[0], ir.Raise) or any(ir.variables(raising[0].args)):
            raise NotStatic("a batch has a branch")
        test = self.value(op.test)
        if self.varies(op.test):
            test = self.applied(np.any if op.then else np.all, test)
        self.code.emit(ir.If(op.line, variable(test), list(op.then), list(op.orelse)))

    def _loaded(self, op: ir.Load) -> Value:
        ndim, parts = ndim_of(op.base), ir.index_parts(op.index)
        if op.index is None:
            return self.applied(np.transpose, self.whole(op.base), wrapped((0, *range(ndim, 0, -1))))
        if not self.varies(op.index):
            if not _keeps_batch_first(op):
                raise NotStatic("a batch is indexed by arrays and slices")
            return load(self.code, self.whole(op.base), tuple_of(ALL, *map(self.value, parts)))
        if not all(map(_is_position, parts)) or (self.has_writes and op.is_view):
            raise NotStatic("a batch has a mask or a slice that differs between items")
        depth = max(map(ndim_of, parts))
        index = [self.aligned(part, depth) for part in parts]
        if self.varies(op.base):
            index.insert(0, self.part(self.applied(np.arange, self.count), ALL, *[NONE] * depth))
        return load(self.code, variable(self.value(op.base)), tuple_of(*index))


def _is_position(part: Operand) -> bool:
    return bool(number_of(part).members) and number_of(part).only_dtypes("iu")


def _keeps_batch_first(op: ir.Load | ir.Store) -> bool:
    """Index arrays that lie apart would put their axes before the batch."""
    parts = ir.index_parts(op.index)
    return op.basic or all(map(_is_position, parts)) or sum(bool(number_of(part).members) for part in parts) == 1


def _items(value: Value) -> tuple[Value, ...]:
    if isinstance(value, Record):
        raise NotStatic("a shape is given as a list")
    return value.items if isinstance(value, Items) else (value,)


def _rule_for(op: ir.Apply) -> BatchingRule:
    function = op.function
    if function in (float, np.float64):
        return lambda batch, op: batch.applied(np.multiply, batch.whole(op.args[0]), Const(np.float64(1)))
    is_numpy = all(issubclass(kind.cls, np.ndarray | np.generic) for kind in number_of(op.results[0]).members)
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    is_elementwise = is_ufunc or function in (*_COMPARISONS, *_LOGICAL) or (op.rule and op.rule.elementwise)
    is_float = all(number_of(each).only_dtypes("f") for each in op.results)
    if (
        is_elementwise
        and not isinstance(function, type)
        and (is_numpy or function in _COMPARISONS or (is_float and function in _TAME))
    ):
        return _elementwise
    if found := _RULES.get(function):
        return found
    raise NotStatic(f"{describe(function)} has no batching rule")


def _elementwise(batch: Vectoriser, op: ir.Apply) -> Value:
    ndim = ndim_of(op.results[0])
    args, kwargs = [batch.aligned(x, ndim) for x in op.args], {k: batch.aligned(x, ndim) for k, x in op.kwargs.items()}
    return batch.applied(op.function, *args, **kwargs)


def _options(batch: Vectoriser, op: ir.Apply, *allowed: str) -> dict[str, Value]:
    """What follows the first operand, by name."""
    names = op.parameters[1:] if op.rule else (*allowed[: len(op.args) - 1], *op.kwargs)
    if not set(names) <= set(allowed) or len(names) != len(op.operands()) - 1:
        raise NotStatic(f"this form of {describe(op.function)} has no batching rule")
    return dict(zip(names, map(batch.constant, op.operands()[1:]), strict=True))


def _shifted(batch: Vectoriser, axis: Value, ndim: int) -> Value:
    """Where the axes of an item lie in a batch. None stands for all."""
    found = constant_of(batch.code, axis)
    axes = [each % ndim + 1 for each in (range(ndim) if found is None else np.atleast_1d(found).tolist())]
    return wrapped(axes[0] if len(axes) == 1 else tuple(axes))


@_batches("sum mean prod max min amax amin var std logsumexp softmax log_softmax any all", "scipy.special")
def _reduced(batch: Vectoriser, op: ir.Apply) -> Value:
    options, whole = _options(batch, op, "axis", "keepdims", "ddof"), batch.whole(op.args[0])
    if ndim_of(whole) == 1:
        raise NotStatic("a number is reduced")
    return batch.applied(
        op.function, whole, **options | {"axis": _shifted(batch, options.get("axis", NONE), ndim_of(whole) - 1)}
    )


@_batches("cumsum cumprod diff roll flip sort norm argmax argmin", "numpy.linalg")
def _along_one_axis(batch: Vectoriser, op: ir.Apply) -> Value:
    options, whole = _options(batch, op, "axis", "n", "shift", "ord", "keepdims"), batch.whole(op.args[0])
    default = adjoint_of(op.rule).signature.parameters["axis"].default if op.rule else None
    axis = options.get("axis", Const(default))
    if ndim_of(whole) == 1 or (constant_of(batch.code, axis) is None and ndim_of(whole) > 2):
        raise NotStatic("an item is flattened")
    return batch.applied(op.function, whole, **options | {"axis": _shifted(batch, axis, ndim_of(whole) - 1)})


@_batches("array asarray copy zeros_like ones_like empty_like")
def _alike(batch: Vectoriser, op: ir.Apply) -> Value:
    options, whole = _options(batch, op, "dtype"), batch.whole(op.args[0])
    is_new = isinstance(op.args[0], ir.Aggregate) and op.rule and not options
    return whole if is_new else batch.applied(op.function, whole, **options)


@_batches("reshape ravel")
def _reshaped(batch: Vectoriser, op: ir.Apply) -> Value:
    if op.kwargs or (op.function in (np.ravel, np.ndarray.ravel) and len(op.args) > 1):
        raise NotStatic("an item is reshaped in an order")
    shape = [each for arg in op.args[1:] for each in _items(batch.constant(arg))] if op.args[1:] else [Const(-1)]
    return batch.applied(np.reshape, batch.whole(op.args[0]), tuple_of(batch.count, *shape))


@_batches("spread broadcast_to", "pullback.support.shapes")
def _spread(batch: Vectoriser, op: ir.Apply) -> Value:
    shape = _items(_options(batch, op, "shape")["shape"])
    return batch.applied(op.function, batch.aligned(op.args[0], len(shape)), tuple_of(batch.count, *shape))


@_batches("unbroadcast", "pullback.support.shapes")
def _unbroadcast(batch: Vectoriser, op: ir.Apply) -> Value:
    shape = _items(_options(batch, op, "shape")["shape"])
    whole, extra = variable(batch.aligned(op.args[0], len(shape))), ndim_of(op.args[0]) - len(shape)
    if extra > 0:
        whole = batch.applied(np.sum, whole, wrapped(tuple(range(1, extra + 1))))
    return batch.applied(unbroadcast, whole, tuple_of(batch.count, *shape))


@_batches("stack concatenate")
def _joined(batch: Vectoriser, op: ir.Apply) -> Value:
    parts, axis = op.args[0], _options(batch, op, "axis").get("axis", Const(0))
    if not isinstance(parts, ir.Tuple | ir.List) or constant_of(batch.code, axis) is None:
        raise NotStatic("an item is flattened")
    return batch.applied(
        op.function, tuple_of(*map(batch.whole, parts.items)), _shifted(batch, axis, ndim_of(op.results[0]))
    )


@_batches("outer", "numpy.linalg")
def _outer(batch: Vectoriser, op: ir.Apply) -> Value:
    if len(op.operands()) != 2 or list(map(ndim_of, op.args)) != [1, 1]:
        raise NotStatic("an item is flattened")
    column = batch.part(batch.value(op.args[0]), Const(...), NONE)
    return batch.applied(operator.mul, column, batch.aligned(op.args[1], 2))


@_batches("matmul dot", "operator", "numpy.linalg")
def _product(batch: Vectoriser, op: ir.Apply) -> Value:
    """Vectors that meet a shared matrix make one product of matrices."""
    if len(op.operands()) != 2 or not {*map(ndim_of, op.args)} <= {1, 2}:
        raise NotStatic("items that are stacks or numbers are multiplied")
    (a, b), (left, right), rest = op.args, map(batch.value, op.args), Const(...)
    if not batch.varies(b):
        return batch.applied(operator.matmul, left, right)
    if ndim_of(b) == 1 and not batch.varies(a):
        return batch.applied(operator.matmul, right, transposed(batch.code, variable(left)))
    if ndim_of(a) == ndim_of(b) == 1:
        fits = batch.code.compute(operator.eq, batch.lengths(a)[0], batch.lengths(b)[0])
        batch.code.require(fits, ValueError, "the vectors of a product have different lengths")
        return batch.applied(np.sum, batch.applied(operator.mul, left, right), Const(1))
    if ndim_of(b) == 1:
        return batch.part(batch.applied(operator.matmul, left, batch.part(right, rest, NONE)), rest, Const(0))
    if ndim_of(a) == 1 and batch.varies(a):
        return batch.part(batch.applied(operator.matmul, batch.aligned(a, 2), right), ALL, Const(0))
    return batch.applied(operator.matmul, left, right)


def is_product(op: ir.Apply) -> bool:
    return _RULES.get(op.function) is _product


@_batches("einsum")
def _einsum(batch: Vectoriser, op: ir.Apply) -> Value:
    subscripts, operands = constant_of(batch.code, op.args[0]), op.args[1:]
    if not isinstance(subscripts, str) or op.kwargs:
        raise NotStatic("this form of einsum has no batching rule")
    terms, output = labels_of(subscripts, tuple(map(ndim_of, operands)))
    own = next(letter for letter in string.ascii_letters if letter not in "".join(terms))
    terms = tuple(own * batch.varies(each) + term for each, term in zip(operands, terms, strict=True))
    return batch.applied(np.einsum, Const(f"{','.join(terms)}->{own}{output}"), *map(batch.value, operands))
