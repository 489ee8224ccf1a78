"""Reshapes. Splitting an axis makes a view, and joining axes makes a copy."""

from __future__ import annotations

import operator

from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var
from pullback.loops.affine import Affine
from pullback.loops.scalarise.arrays import TINY_LENGTH, Array, Arrays, Index, Shape, is_one
from pullback.loops.scalarise.scalars import ZERO


def quotient(code: Arrays, length: Atom, divisor: Atom) -> Atom:
    form = code.form(length)
    if isinstance(divisor, Const) and divisor.value and not any(by % divisor.value for _, by in form.terms):
        terms = frozenset((var, by // divisor.value) for var, by in form.terms)
        return code.value(Affine(terms, form.constant // divisor.value))
    return code.integer(operator.floordiv, length, divisor, nonnegative=True)


def _is_free(length: Atom) -> bool:
    return isinstance(length, Const) and length.value == -1


def _completed(code: Arrays, given: Shape, total: Atom) -> Shape:
    """Lengths whose product is `total`, with the one that is -1 filled in."""
    known = tuple(length for length in given if not _is_free(length))
    if len(known) < len(given) - 1:
        raise NotStatic("more than one length is -1")
    for length in known:
        code.require(code.form(length).shifted(-1))
    shape = tuple(quotient(code, total, code.size(known)) if _is_free(length) else length for length in given)
    code.require_equal(code.size(shape), total)
    return shape


def _split(code: Arrays, array: Array, axis: int, lengths: Shape) -> Array:
    def mapping(index: Index) -> Index:
        flat = code.offset(index[axis : axis + len(lengths)], lengths)
        return (*index[:axis], flat, *index[axis + len(lengths) :])

    return code.view(array, (*array.shape[:axis], *lengths, *array.shape[axis + 1 :]), mapping)


def _joined(code: Arrays, array: Array, axis: int, count: int) -> Array:
    if count == 1:
        return array
    old = array.shape
    target = code.allocate((*old[:axis], code.size(old[axis : axis + count]), *old[axis + count :]), array.dtype)
    code.fill(_split(code, target, axis, old[axis : axis + count]), array)
    return target


def _seem_equal(old: Atom, new: Atom) -> bool:
    """A guess, which is then checked. A length that is tiny would be a literal."""
    if isinstance(old, Var) and isinstance(new, Const) and new.value <= TINY_LENGTH:
        return False
    return not _is_free(new) and not (isinstance(old, Const) and isinstance(new, Const) and old.value != new.value)


def _staying(code: Arrays, old: Shape, given: Shape) -> tuple[int, int]:
    """How many axes at the start and at the end are taken to stay, while the first or last few are regrouped."""
    kept = min(len(given), len(old)) - 1
    if kept < 1 or len(given) == len(old) or not code.may_guess:
        return 0, 0
    if code.form(given[0]) != code.form(old[0]) and code.form(given[-1]) == code.form(old[-1]):
        return 0, kept * all(map(_seem_equal, old[-kept:], given[-kept:]))
    return kept * all(map(_seem_equal, old[:kept], given[:kept])), 0


def reshaped(code: Arrays, array: Array, given: Shape) -> Array:
    old = array.shape
    if code.is_tiny(old) and all(isinstance(length, Const) for length in given):
        return code.table(_completed(code, given, code.size(old)), array.dtype, code.elements(array))
    sources, axes = ([at for at, length in enumerate(each) if not is_one(length)] for each in (old, given))
    moves = dict(zip(sources, axes, strict=False))
    changed = [at for at in moves if code.form(old[at]) != code.form(given[moves[at]])]
    if len(sources) == len(axes) and len(changed) <= 1:
        shape = list(given)
        for source, at in moves.items():
            shape[at] = old[source] if _is_free(given[at]) else code.require_equal(old[source], given[at])
        return code.view(
            array, tuple(shape), lambda at: tuple(at[moves[k]] if k in moves else ZERO for k in range(len(old)))
        )
    if not old or not given:
        raise NotStatic("it reshapes to or from no axes")
    before, after = _staying(code, old, given)
    for at in (*range(before), *range(-after, 0)):
        with code.guessing():
            code.require_equal(old[at], given[at])
    flat = _joined(code, array, before, len(old) - before - after)
    lengths = _completed(code, given[before : len(given) - after], flat.shape[before])
    return flat if len(lengths) == 1 else _split(code, flat, before, lengths)
