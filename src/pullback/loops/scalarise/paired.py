"""The functions of complex arrays that mix their parts, by the routines that NumPy calls: systems, and transforms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var
from pullback.loops import external, intrinsics
from pullback.loops.scalarise import lapack
from pullback.loops.scalarise.arrays import Array, Arrays, Index, Shape
from pullback.loops.scalarise.expansions import DType, E, Expansion, as_array, expands, literal, one_axis
from pullback.loops.scalarise.lapack import INDEX, Factors, constant, flipped
from pullback.loops.scalarise.reductions import summed
from pullback.loops.scalarise.scalars import DOUBLE, ONE, ZERO
from pullback.loops.scalarise.solving import stacked
from pullback.primitives.effects import Effect

# A real part and an imaginary one.
Pair = list[Array]
# For each function, an expansion that also stands for it in the IR, and how many of its arguments are pairs.
PAIRED: dict[Any, tuple[Expansion, int]] = {}
_ZERO = Const(0.0)


def _pairs(function: Any, count: int = 1) -> Callable[[E], E]:
    def register(expansion: E) -> E:
        PAIRED[function] = expansion, count
        return expands(expansion, is_order_dependent=True)(expansion)

    return register


def _interleaved(code: Arrays, shape: Shape, parts: Callable[[Index], list[Atom]]) -> Array:
    """New memory, with a last axis of two."""
    found = code.allocate((*shape, Const(2)), DOUBLE)

    def put(index: Index) -> None:
        for at, part in enumerate(parts(index)):
            code.store(found, (*index, Const(at)), part, is_first=True)

    code.each(shape, put)
    return found


def _parts(code: Arrays, both: Array, shape: Shape, mapping: Callable[[Index], Index]) -> Pair:
    return [
        code.view(both, shape, lambda at: (*mapping(at), ZERO)),
        code.view(both, shape, lambda at: (*mapping(at), ONE)),
    ]


# Linear systems


def _by_columns(code: Arrays, z: Pair) -> Array:
    for length in z[0].shape:
        code.require(code.form(length).shifted(-1))
    return _interleaved(code, z[0].shape[::-1], lambda at: [code.element(part, at[::-1]) for part in z])


def _factors(code: Arrays, a: Pair) -> Factors:
    triangles = _by_columns(code, a)
    n = code.require_equal(*triangles.shape[:2])
    lapack.run(code, "zgetrf", n, n, triangles, n, pivots := code.stored(code.uniform(ZERO, (n,), INDEX)))
    return Factors(n, triangles, pivots)


def _solved(code: Arrays, factors: Factors, b: Pair) -> Pair:
    sides = _by_columns(code, b)
    n, count = code.require_equal(sides.shape[-2], factors.size), sides.shape[0] if sides.ndim > 2 else ONE
    lapack.substitute(code, "zgetrs", ["N", n, count, factors.triangles, n, factors.pivots, sides, n], 3)
    return _parts(code, sides, sides.shape[-2::-1], lambda at: at[::-1])


def _inverted(code: Arrays, factors: Factors) -> Pair:
    identity = lapack.identity(code, factors.size)
    return _solved(code, factors, [identity, code.uniform(_ZERO, identity.shape, DOUBLE)])


def _times(code: Arrays, a: list[Atom], b: list[Atom]) -> list[Atom]:
    mul = functools.partial(code.call, operator.mul)
    return [
        code.call(operator.sub, mul(a[0], b[0]), mul(a[1], b[1])),
        code.call(operator.add, mul(a[0], b[1]), mul(a[1], b[0])),
    ]


def _for_each(code: Arrays, one: Callable[..., Any], rank: int, *pairs: Any) -> Pair:
    """`one` takes a pair for a matrix, and maybe one for right sides."""
    parts = [as_array(code, part) for pair in pairs for part in pair]
    return stacked(code, lambda *each: one(*(each[at : at + 2] for at in range(0, len(each), 2))), [rank] * 2, *parts)


@_pairs(np.linalg.solve, 2)
def _solve(code: Arrays, result: DType, a: Any, b: Any, /) -> Pair:
    return _for_each(code, lambda a, b: _solved(code, _factors(code, a), b), 2, a, b)


@_pairs(np.linalg.inv)
def _inverse(code: Arrays, result: DType, a: Any, /) -> Pair:
    return _for_each(code, lambda a: _inverted(code, _factors(code, a)), 2, a)


@_pairs(np.linalg.det)
def _det(code: Arrays, result: DType, a: Any, /) -> Pair:
    return _for_each(code, functools.partial(_determinant, code), 0, a)


def _determinant(code: Arrays, a: Pair) -> list[Atom]:
    factors = _factors(code, [constant(code, part) for part in a])

    def step(index: Index, before: list[Atom]) -> list[Atom]:
        pivot = [code.element(factors.triangles, (*index, *index, part)) for part in (ZERO, ONE)]
        stays = code.test(operator.eq, factors.pivot(code, *index), code.add(index[0], 1))
        found = [code.choose(stays, x, code.call(operator.neg, x)) for x in _times(code, before, pivot)]
        # The slope may be in range where a product is not.
        size = code.call(operator.add, *(code.call(abs, x) for x in found))
        is_in_range = code.test(
            operator.and_, code.test(operator.gt, size, 1e-280), code.test(operator.lt, size, 1e280)
        )
        code.bail_out_if(code.test(operator.not_, is_in_range))
        return found

    value = code.fold((factors.size,), [Const(1.0), _ZERO], step, is_map=False)
    slopes = [flipped(code, part) for part in _inverted(code, factors)]

    def term(part: int, index: Index) -> Atom:
        return _times(code, *([code.element(x, index) for x in z] for z in (slopes, a)))[part]

    linear = [summed(code, slopes[0].shape, functools.partial(term, part), DOUBLE) for part in range(2)]
    return [lapack.with_slope_of(code, *each) for each in zip(value, _times(code, value, linear), strict=True)]


# Fourier transforms


def _adjoint(op: ir.Apply, cotangents: dict[int, Var]) -> ir.Block:
    return [ir.replaced(op, args=(cotangents[0], Const(not literal(op.args[1])), op.args[2]), in_place=None)]


def _transform(is_inverse: bool, is_real: bool) -> Expansion:
    """A real signal goes through the complex transform too."""
    from_half, to_half = is_real and is_inverse, is_real and not is_inverse

    def expansion(code: Arrays, result: DType, a: Any, /, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        z = [as_array(code, part) for part in a]
        if external.fourier_loop(is_inverse) is None or literal(norm) not in (None, "backward", "ortho", "forward"):
            raise NotStatic("kernels cannot call this transform")
        if is_real and code.rounding is ir.Rounding.EXACT:
            raise NotStatic("its result is compared, and only rounding tells a transform's symmetric values apart")
        along = one_axis(axis, z[0].ndim)
        given, others = z[0].shape[along], (*z[0].shape[:along], *z[0].shape[along + 1 :])
        size = n if n is not None else code.add(Const(-2), given, 2) if from_half else given
        for length in (size, *z[0].shape):
            code.require(code.form(length).shifted(-1))

        def signal(index: Index) -> list[Atom]:
            at = code.least(index[-1], code.add(size, index[-1], -1)) if from_half else index[-1]
            inside = at if n is None and not from_half else code.least(at, code.add(given, -1))
            found = [code.element(part, (*index[:along], inside, *index[along:-1])) for part in z]
            if from_half:
                # The imaginary parts at the two ends are not read.
                lean = code.add(size, index[-1], -2)
                below = code.choose(code.test(operator.lt, lean, 0), code.call(operator.neg, found[1]), _ZERO)
                is_above = code.test(operator.and_, code.test(operator.gt, lean, 0), code.test(operator.gt, at, 0))
                found[1] = code.choose(is_above, found[1], below)
            return found if inside is at else [code.choose(code.test(operator.eq, inside, at), x, _ZERO) for x in found]

        both, count = _interleaved(code, (*others, size), signal), code.cast(size, DOUBLE)
        scale: Atom = Const(1.0)
        if literal(norm) == "ortho" or is_inverse != (literal(norm) == "forward"):
            scale = code.call(operator.truediv, 1.0, code.call(np.sqrt, count) if literal(norm) == "ortho" else count)
        op = ir.Apply(code.line, [], intrinsics.fourier, (*both.reads, Const(is_inverse), scale), effect=Effect.WRITE)
        op.in_place = ir.InPlace(0, (), _adjoint)
        code.emit(op)
        code.touch(both.reads)
        # Each way of computing it spreads a NaN differently.
        lapack.require_finite(code, both)
        kept = size
        if to_half:
            half = Const(size.value // 2) if isinstance(size, Const) else None
            kept = code.add(half or code.integer(operator.floordiv, size, 2, nonnegative=True), 1)
        shape = (*others[:along], kept, *others[along:])
        re, im = _parts(code, both, shape, lambda at: (*at[:along], *at[along + 1 :], at[along]))

        def imaginary(index: Index) -> Atom:
            """At the two ends it is exactly zero, and so has no sign to turn an angle."""
            twice = code.add(index[along], index[along])
            is_end = code.test(operator.or_, code.test(operator.eq, twice, 0), code.test(operator.eq, twice, size))
            return code.choose(is_end, _ZERO, code.element(im, index))

        return re if from_half else [re, code.derived(shape, DOUBLE, imaginary, im) if to_half else im]

    return expansion


_pairs(np.fft.fft)(_transform(False, False))
_pairs(np.fft.ifft)(_transform(True, False))
_pairs(np.fft.rfft)(_transform(False, True))
_pairs(np.fft.irfft)(_transform(True, True))
