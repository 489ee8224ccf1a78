"""What the reverse code of an inner derivative calls, in terms of elements."""

from __future__ import annotations

from typing import Any

from pullback.errors import NotStatic
from pullback.ir import Const
from pullback.loops.scalarise.arrays import Array, Arrays, is_one
from pullback.loops.scalarise.expansions import DType, as_array, expands
from pullback.loops.scalarise.indexing import subscripted
from pullback.loops.scalarise.reductions import total
from pullback.loops.scalarise.scalars import ZERO
from pullback.support import spread, unbroadcast
from pullback.support.scatter import added_at


@expands(spread)
def _spread(code: Arrays, result: DType, value: Array, shape: Any) -> Array:
    code.require_fit(code.uniform(ZERO, tuple(shape), result), value)
    return code.broadcast(value, tuple(shape))


@expands(unbroadcast, is_order_dependent=True)
def _unbroadcast(code: Arrays, result: DType, cotangent: Array, shape: Any) -> Array:
    extra, lengths = cotangent.ndim - len(shape), (ZERO,) * (cotangent.ndim - len(shape)) + tuple(shape)
    if extra < 0:
        raise NotStatic("an assignment drops axes of its value")
    axes = [at for at, length in enumerate(lengths) if at < extra or is_one(length)]
    for at, pair in enumerate(zip(cotangent.shape, lengths, strict=True)):
        if at not in axes:
            code.require_equal(*pair)
    if summed := tuple(Const(at) for at in axes if not is_one(cotangent.shape[at])):
        cotangent = total(code, result, cotangent, summed, keepdims=True)
    return code.view(cotangent, tuple(shape), lambda index: (ZERO,) * extra + index)


@expands(added_at)
def _added_at(code: Arrays, result: DType, a: Array, b: Array, indices: Any) -> Array:
    parts = [
        as_array(code, x) if isinstance(x, tuple) else x for x in (indices if type(indices) is tuple else [indices])
    ]
    target = subscripted(code, found := code.stored(a), parts)
    code.require_fit(target, b)
    b = code.broadcast(b, target.shape)
    code.each(target.shape, lambda index: code.store(target, index, code.element(b, index), 1), is_map=False)
    return found
