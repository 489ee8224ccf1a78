"""Writes the general helpers of the rules as the expressions that they come to for known shapes."""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Hashable, Mapping

import numpy as np

from pullback import ir
from pullback.frontend.sites import literal
from pullback.ir import Const, Operand, Role, Var, number_of
from pullback.ir.types import UNKNOWN
from pullback.listing.lengths import einsum_labels
from pullback.primitives.adjoints import pruned
from pullback.support import unbroadcast
from pullback.support.checks import require_shape
from pullback.support.products import matmul_left, matmul_right
from pullback.support.rearranging import inverse_order, untranspose
from pullback.support.reducing import to_terms
from pullback.support.shapes import reduced_count, spread, unreduce

# By name, so that SciPy's solvers are not imported for this.
_SOLVERS = "pullback.support.scipy.solvers"
_ALL = ir.Slice((Const(None),) * 3)
_BROADCASTING = (operator.mul, operator.truediv, operator.neg, np.where)


def original(var: Var) -> Var:
    return var.subject if var.role is Role.RESIDUAL else var


def spell_out(function: ir.Function, back: ir.Function, shapes: Mapping[Var, tuple[Hashable, ...]]) -> None:
    speller = _Speller(function, back, shapes)
    back.body = ir.renamed(ir.expanded(back.body, speller.expand), speller.same)
    back.results = [ir.substituted(each, lambda var: speller.same.get(var, var)) for each in back.results]
    uses = ir.use_counts(back.body, back.results)
    for block in ir.blocks(back.body):
        _drop_new_axes(block, uses)


def _drop_new_axes(block: ir.Block, uses: Counter[Var]) -> None:
    """`dx[:, None] += d.sum(axis=1, keepdims=True)` is `dx += d.sum(axis=1)`, or an assignment if `dx` was zero."""
    for store in [op for op in block if isinstance(op, ir.Store) and op.sign == 1]:
        parts, total = ir.index_parts(store.index), next((x for x in block if store.value in x.defined()), None)
        added = tuple(at for at, part in enumerate(parts) if ir.is_literal(part, None))
        is_whole = all(
            isinstance(x, ir.Slice) and all(ir.is_literal(y, None) for y in x.items)
            for at, x in enumerate(parts)
            if at not in added
        )
        if not (isinstance(total, ir.Apply) and total.function is ir.method("sum") and uses[total.results[0]] == 1):
            continue
        axis = total.kwargs.get("axis")
        is_matched = isinstance(axis, Const) and axis.value in (added, *added[: len(added) == 1])
        if not (is_whole and is_matched and "keepdims" in total.kwargs and len(parts) == store.target.ndim):
            continue
        del total.kwargs["keepdims"]
        store.index, store.target = Const(...), number_of(store.base)
        total.results[0].type = store.target
        match [op for op in block[: block.index(store)] if store.base in (*op.defined(), *ir.free_variables([op]))]:
            case [ir.Apply() as zeros] if (
                zeros.function is np.zeros and not zeros.args[1:] and store.base in zeros.results
            ):
                total.results = [store.base]
                block[:] = [op for op in block if op is not zeros and op is not store]


def _is_integer(operand: Operand) -> bool:
    return isinstance(operand, Const) and type(operand.value) is int


def _solver_name(op: ir.Op | None) -> str:
    is_solver = isinstance(op, ir.Apply) and getattr(op.function, "__module__", None) == _SOLVERS
    return op.function.__name__ if is_solver and isinstance(op, ir.Apply) else ""


class _Speller:
    def __init__(self, function: ir.Function, back: ir.Function, shapes: Mapping[Var, tuple[Hashable, ...]]) -> None:
        self.primal, self.returned = list(ir.walk(function.body)), set(ir.variables(back.results))
        self.shapes, self.makers, self.ops = shapes, ir.makers(back.body), list(ir.walk(back.body))
        # The results that are their operands, and those that solve a system with one real matrix.
        self.same: dict[Var, Operand] = {}
        self.solved: set[Operand] = set()

    def expand(self, op: ir.Op) -> ir.Block:
        if not isinstance(op, ir.Apply) or op.kwargs:
            return [op]
        if any(isinstance(each, Const) and isinstance(each.value, np.ndarray) for each in op.args):
            return [op]
        code = ir.Builder(op.line)
        if isinstance(found := self._idle(op), Var):
            self.same[op.results[0]] = self.same.get(found, found)
            return []
        if op.unpacks and (contractions := self._einsum(op)):
            return contractions
        self._solver(code, op) if _solver_name(op) else self._general(code, op)
        match code.block:
            case [ir.Apply(args=(Var() as value,)) as only] if only.function is literal:
                self.same[op.results[0]] = self.same.get(value, value)
                return []
        return [*code.block[:-1], ir.replaced(code.block[-1], results=op.results)] if code.block else [op]

    def _idle(self, op: ir.Apply) -> Operand | None:
        """The operand that it gives as it is, or that broadcasts as its result does."""
        match op.args:
            case (dy, shape, Const(value=axis)) if op.function is unreduce:
                ndim = number_of(shape.items[0]).ndim if isinstance(shape, ir.ShapeOf) else None
                readers = [each for each in self.ops if op.results[0] in ir.variables(each.operands())]
                is_leading = axis == 0 and all(getattr(each, "function", None) is operator.mul for each in readers)
                return dy if axis is None or is_leading or (ndim and ndim == number_of(dy).ndim) else None
            case (dy, _) if op.function is unbroadcast and dy in self.solved:
                return dy
            case (dy, shape) if op.function is spread and self._is_repeated_anyway(op.results[0], shape):
                return dy
        return None

    def _shape(self, shape: Operand) -> tuple[Hashable, ...] | None:
        array = shape.items[0] if isinstance(shape, ir.ShapeOf) else None
        if isinstance(shape, Var) and original(shape).role is Role.SHAPE:
            array = original(shape).subject
        return self.shapes.get(original(array)) if isinstance(array, Var) else None

    def _is_scalar(self, operand: Operand) -> bool:
        """The type of a cotangent is that of its value, even where one number stands for all its elements."""
        maker = self.makers.get(operand) if isinstance(operand, Var) else None
        if isinstance(maker, ir.Apply) and maker.function in _BROADCASTING:
            return all(map(self._is_scalar, maker.args))
        return number_of(operand).ndim == 0 or (isinstance(maker, ir.Apply) and maker.function is reduced_count)

    def _is_repeated_anyway(self, var: Var, shape: Operand) -> bool:
        """Whether it only goes into arithmetic with arrays of that shape."""

        def broadcasts(op: ir.Op) -> bool:
            if not isinstance(op, ir.Apply) or op.function not in _BROADCASTING:
                return False
            others = [x for x in ir.variables(op.args, shapes=False) if x is not var]
            is_full = any(self.shapes.get(original(x)) == self._shape(shape) for x in others)
            return is_full or self._is_repeated_anyway(op.results[0], shape)

        readers = [op for op in self.ops if var in ir.variables(op.operands())]
        return bool(self._shape(shape)) and var not in self.returned and all(map(broadcasts, readers))

    def _einsum(self, op: ir.Apply) -> ir.Block:
        """The adjoint of a contraction is a contraction for each operand, if no letter is of one operand alone."""
        calls = [x for x in self.primal if isinstance(x, ir.Apply) and x.function is np.einsum and x.line == op.line]
        calls = [x for x in calls if op.args[2:] and repr(x.args[0]) == repr(op.args[2])]
        if not calls or not (rule := calls[0].rule) or not all(map(self._has_agreeing_letters, calls)):
            return []
        labels, names = einsum_labels(calls[0]), calls[0].parameters[1 : len(calls[0].args)]
        for chosen in (
            itertools.combinations(range(len(names)), len(op.results)) if len(set(names)) == len(names) else ()
        ):
            if pruned(rule, tuple(names[at] for at in chosen)).function is op.function:
                code = ir.Builder(op.line)
                for at, result in zip(chosen, op.results, strict=True):
                    words, others = [labels[-1], *labels[:at], *labels[at + 1 : -1]], op.args[3:]
                    if not set(labels[at]) <= set("".join(words)):
                        return []
                    args = (Const(f"{','.join(words)}->{labels[at]}"), op.args[0], *others[:at], *others[at + 1 :])
                    code.emit(ir.Apply(op.line, [result], np.einsum, args, safe=True))
                return code.block
        return []

    def _has_agreeing_letters(self, call: ir.Apply) -> bool:
        shapes = [self.shapes.get(x) if isinstance(x, Var) else None for x in call.args[1:]]
        if not (labels := einsum_labels(call)) or not all(shapes) or number_of(call.results[0]).has_dtype("c"):
            return False
        pairs = {pair for word, x in zip(labels, shapes, strict=False) for pair in zip(word, x or (), strict=True)}
        return len(pairs) == len(dict(pairs)) and len(shapes) > 1

    def _general(self, code: ir.Builder, op: ir.Apply) -> None:
        match op.args:
            case (ir.ShapeOf(items=(array,)), Const(value=None)) if op.function is reduced_count:
                code.apply(getattr, UNKNOWN, array, "size")
            case (shape, Const(value=int(axis))) if op.function is reduced_count:
                code.apply(operator.getitem, UNKNOWN, shape, axis)
            case (dy, ir.Tuple(items=axes)) if op.function is untranspose and all(map(_is_integer, axes)) and axes[1:]:
                order = [each.value for each in axes if isinstance(each, Const)]
                code.apply(ir.method("transpose"), UNKNOWN, dy, *inverse_order(order, len(order)))
            case (dy, Var() as other, ir.ShapeOf(items=(Var() as own,))) if op.function in (matmul_left, matmul_right):
                mine, theirs = self.shapes.get(original(own), ()), self.shapes.get(original(other), ())
                if min(len(mine), len(theirs)) >= 2 and (mine[:-2] == theirs[:-2] or len(theirs) == 2):
                    flipped = code.apply(getattr, UNKNOWN, other, "T" if len(theirs) == 2 else "mT")
                    code.apply(
                        operator.matmul, UNKNOWN, *((dy, flipped) if op.function is matmul_left else (flipped, dy))
                    )
            case (dy, Const(value=())) if op.function is unbroadcast:
                code.apply(np.sum, UNKNOWN, dy)
            case (Var() as terms,) if op.function is ir.method("sum"):
                match maker := self.makers.get(terms), maker and maker.operands():
                    case ir.Apply() as filling, [value, ir.ShapeOf(items=(array,))] if filling.function is spread:
                        if self._is_scalar(value):
                            code.apply(operator.mul, UNKNOWN, value, code.apply(getattr, UNKNOWN, array, "size"))
            case (dy, shape, Const(value=axis)) if op.function is to_terms and isinstance(dy, Var):
                maker, ndim = self.makers.get(dy), len(self._shape(shape) or ())
                if isinstance(maker, ir.Apply) and maker.function is spread and self._is_scalar(maker.args[0]):
                    if self._is_repeated_anyway(op.results[0], shape):
                        code.apply(literal, UNKNOWN, maker.args[0])
                    else:
                        code.apply(spread, UNKNOWN, maker.args[0], shape)
                elif type(axis) is int and self._is_repeated_anyway(op.results[0], shape):
                    if number_of(dy).ndim == ndim or (number_of(dy).ndim == ndim - 1 and not axis % ndim):
                        code.apply(literal, UNKNOWN, dy)
                    elif number_of(dy).ndim == ndim - 1:
                        code.apply(operator.getitem, UNKNOWN, dy, ir.Tuple((*[_ALL] * (axis % ndim), Const(None))))
            case (value, Const(value=0)) if op.function in (np.tril, np.triu):
                code.apply(op.function, UNKNOWN, value)
            case (gradient, shape, Const(), *rest) if op.function is require_shape:
                # The message names the rule's file, which is not where this text will run.
                code.apply(require_shape, UNKNOWN, gradient, shape, "the rule's gradient", *rest)

    def _solver(self, code: ir.Builder, op: ir.Apply) -> None:
        """A triangular system, in real numbers."""
        match _solver_name(op), op.args:
            case "triangular_transposed", (a, dy, Const(value=1 | 2), Const(value=trans), lower, Const(value=False)):
                if number_of(a).ndim == 2 and number_of(a).only_dtypes("f"):
                    from scipy.linalg import solve_triangular

                    options: dict[str, Operand] = {"trans": Const("T")} if trans in (0, "N") else {}
                    options |= {"lower": lower, "check_finite": Const(False)}
                    code.emit(ir.Apply(op.line, [], solve_triangular, (a, dy), options, safe=True))
                    self.solved.add(op.results[0])
                    op.results[0].hint = "solution"
            case "triangular_cotangent", (db, y, Const(value=n), _, Const(value=trans), Const(value=lower), _):
                if db in self.solved and number_of(y).only_dtypes("f"):
                    left, right = (db, y) if trans in (0, "N") else (y, db)
                    if n == 1:
                        column = code.apply(operator.getitem, UNKNOWN, left, ir.Tuple((_ALL, Const(None))))
                        product = code.apply(operator.mul, UNKNOWN, column, right)
                    else:
                        product = code.apply(operator.matmul, UNKNOWN, left, code.apply(getattr, UNKNOWN, right, "T"))
                    code.apply(operator.neg, UNKNOWN, code.apply(np.tril if lower else np.triu, UNKNOWN, product))
