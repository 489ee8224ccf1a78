"""Reshapes that split or join neighbouring axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from pullback.errors import NotStatic
from pullback.ir.nodes import Atom, Const
from pullback.kernels.scalarising.arrays import Array, Arrays, Index, Shape


def _completed(code: Arrays, given: Sequence[Atom], total: Atom) -> Shape:
    """Lengths whose product is `total`, with the one that is -1 filled in."""
    known = tuple(length for length in given if getattr(length, "value", 0) != -1)
    for length in known:
        code.require(code.form(length).shifted(-1))
    if len(known) < len(given) - 1:
        raise NotStatic("more than one length is -1")
    size = code.size(known)
    if isinstance(total, Const) and isinstance(size, Const):
        free: Atom = Const(total.value // size.value)
    else:
        free = code.integer(operator.floordiv, total, size, nonnegative=True)
    shape = tuple(length if length in known else free for length in given)
    code.require_equal(code.size(shape), total)
    return shape


def _split(code: Arrays, array: Array, axis: int, lengths: Shape) -> Array:
    def mapping(index: Index) -> Index:
        flat = index[axis]
        for at, length in zip(index[axis + 1 :], lengths[1:], strict=False):
            flat = code.add(code.times(flat, length), at)
        return (*index[:axis], flat, *index[axis + len(lengths) :])

    return code.view(array, (*array.shape[:axis], *lengths, *array.shape[axis + 1 :]), mapping)


def regrouped(code: Arrays, array: Array, given: Sequence[Atom]) -> Array:
    """The first or last axis is split, or the first or last few are joined. The guess at which is checked."""
    old, extra = array.shape, len(given) - array.ndim
    if not extra or not given or not old:
        raise NotStatic("it moves elements between the axes of an array that is not tiny")
    kept = min(len(given), len(old)) - 1
    at_start = kept > 0 and code.form(given[0]) != code.form(old[0]) and code.form(given[-1]) == code.form(old[-1])
    axis, count = 0 if at_start else kept, abs(extra) + 1
    long, short = (given, old) if extra > 0 else (old, given)
    for pair in zip([*long[:axis], *long[axis + count :]], [*short[:axis], *short[axis + 1 :]], strict=True):
        if any(getattr(length, "value", 0) == -1 for length in pair):
            raise NotStatic("the length that is -1 belongs to an axis that seems to stay")
        code.require_equal(*pair)
    if extra > 0:
        return _split(code, array, axis, _completed(code, given[axis : axis + count], old[axis]))
    joined = old[axis : axis + count]
    (length,) = _completed(code, given[axis : axis + 1], code.size(joined))
    target = code.allocate((*old[:axis], length, *old[axis + count :]), array.dtype)
    code.fill(_split(code, target, axis, joined), array)
    return target
