"""Factorisations of tiny matrices, written out. One that fails bails out, so that NumPy raises its own error."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var
from pullback.loops.scalarise.arrays import Array, Arrays, fixed
from pullback.loops.scalarise.expansions import DType, as_array

Rows = list[list[Atom]]
_LEAST_PIVOT = 1e-12


def _rows(code: Arrays, a: Array) -> Rows:
    elements, count = [code.cast(each, np.dtype(float)) for each in code.elements(a)], (fixed(a.shape) or (0,))[0]
    if not elements:
        raise NotStatic("it factorises an empty matrix")
    width = len(elements) // count
    return [elements[at * width : (at + 1) * width] for at in range(count)]


def _square(code: Arrays, a: Any) -> Rows:
    rows = _rows(code, as_array(code, a))
    code.bail_out_if(Const(len(rows) != len(rows[0])))
    return rows


def _table(code: Arrays, shape: Any, dtype: DType, rows: Rows) -> Array:
    return code.table(shape, dtype, [code.cast(each, dtype) for row in rows for each in row])


def _minus_product(code: Arrays, value: Atom, a: Atom, b: Atom) -> Atom:
    return code.call(operator.sub, value, code.call(operator.mul, a, b))


def _exchange(code: Arrays, test: Var, rows: Rows, i: int, j: int, start: int = 0) -> None:
    for at in range(start, len(rows[i])):
        first, second = rows[i][at], rows[j][at]
        rows[i][at], rows[j][at] = code.call(np.where, test, second, first), code.call(np.where, test, first, second)


def _require_significant(code: Arrays, pivot: Atom, cancelled: list[Atom]) -> None:
    """If a pivot may be only rounding, LAPACK must say whether the matrix is singular."""
    noise: Atom = Const(1e-290)
    for size in cancelled:
        noise = code.call(operator.add, noise, code.call(operator.mul, size, _LEAST_PIVOT))
    code.bail_out_if(code.test(operator.not_, code.test(operator.gt, pivot, noise)))


@dataclass
class _Elimination:
    """For each column: whether each lower row changed places with the pivot's, and then its multiplier."""

    upper: Rows
    exchanges: list[list[Var]]
    multipliers: Rows
    reciprocals: list[Atom]


def _eliminated(code: Arrays, a: Any) -> _Elimination:
    rows = _square(code, a)

    def eliminate() -> _Elimination:
        made = _Elimination(rows, [], [], [])
        for k in range(len(rows)):
            made.exchanges.append([])
            for i in range(k + 1, len(rows)):
                made.exchanges[k].append(code.test(operator.gt, code.call(abs, rows[i][k]), code.call(abs, rows[k][k])))
                _exchange(code, made.exchanges[k][-1], rows, k, i, k)
            # No multiplier exceeds one, so the entries above a pivot bound what has been taken from it.
            _require_significant(code, code.call(abs, rows[k][k]), [code.call(abs, row[k]) for row in rows[:k]])
            made.reciprocals.append(code.call(operator.truediv, 1.0, rows[k][k]))
            made.multipliers.append([code.call(operator.mul, row[k], made.reciprocals[k]) for row in rows[k + 1 :]])
            for row, multiplier in zip(rows[k + 1 :], made.multipliers[k], strict=True):
                row[k + 1 :] = [_minus_product(code, row[j], multiplier, rows[k][j]) for j in range(k + 1, len(rows))]
        return made

    return code.cse(("eliminated", *(each for row in rows for each in row)), eliminate)


def _solved(code: Arrays, made: _Elimination, rows: Rows) -> Rows:
    code.bail_out_if(Const(len(rows) != len(made.upper)))
    for k in range(len(rows)):
        for i, test in enumerate(made.exchanges[k], k + 1):
            _exchange(code, test, rows, k, i)
        for i, multiplier in enumerate(made.multipliers[k], k + 1):
            rows[i] = [_minus_product(code, x, multiplier, y) for x, y in zip(rows[i], rows[k], strict=True)]
    for k in reversed(range(len(rows))):
        for j in range(k + 1, len(rows)):
            rows[k] = [_minus_product(code, x, made.upper[k][j], y) for x, y in zip(rows[k], rows[j], strict=True)]
        rows[k] = [code.call(operator.mul, x, made.reciprocals[k]) for x in rows[k]]
    return rows


def solve_triangular(code: Arrays, a: Array, b: Array, is_lower: bool) -> Array:
    matrix, rows = _square(code, a), _rows(code, b)
    code.bail_out_if(Const(len(rows) != len(matrix)))
    order = list(range(len(rows)))[:: 1 if is_lower else -1]
    for done, k in enumerate(order):
        for j in order[:done]:
            rows[k] = [_minus_product(code, x, matrix[k][j], y) for x, y in zip(rows[k], rows[j], strict=True)]
        _require_significant(code, code.call(abs, matrix[k][k]), [])
        rows[k] = [code.call(operator.truediv, x, matrix[k][k]) for x in rows[k]]
    return _table(code, b.shape, np.dtype(float), rows)


def solve(code: Arrays, result: DType, a: Array, b: Array) -> Array:
    return _table(code, b.shape, result, _solved(code, _eliminated(code, a), _rows(code, b)))


def inverse(code: Arrays, result: DType, a: Array) -> Array:
    made = _eliminated(code, a)
    size = range(len(made.upper))
    return _table(code, a.shape, result, _solved(code, made, [[Const(float(i == j)) for j in size] for i in size]))


def _determinant(code: Arrays, made: _Elimination, factor: Any) -> Atom:
    signs = [code.call(np.where, test, -1.0, 1.0) for tests in made.exchanges for test in tests]
    pivots = [code.call(factor, row[k]) for k, row in enumerate(made.upper)]
    return functools.reduce(functools.partial(code.call, operator.mul), [*pivots, *signs])


def det(code: Arrays, a: Array) -> Atom:
    return _determinant(code, _eliminated(code, a), operator.pos)


def slogdet(code: Arrays, a: Array) -> list[Atom]:
    made = _eliminated(code, a)
    logs = [code.call(np.log, code.call(abs, row[k])) for k, row in enumerate(made.upper)]
    return [_determinant(code, made, np.sign), functools.reduce(functools.partial(code.call, operator.add), logs)]


def cholesky(code: Arrays, result: DType, a: Array) -> Array:
    rows = _square(code, a)
    for i, row in enumerate(rows):
        diagonal = row[i]
        for j in range(i + 1):
            for k in range(j):
                row[j] = _minus_product(code, row[j], row[k], rows[j][k])
            if i == j:
                _require_significant(code, row[j], [diagonal] * bool(i))
            row[j] = code.call(np.sqrt, row[j]) if i == j else code.call(operator.truediv, row[j], rows[j][j])
        row[i + 1 :] = [Const(0.0)] * (len(rows) - i - 1)
    return _table(code, a.shape, result, rows)
