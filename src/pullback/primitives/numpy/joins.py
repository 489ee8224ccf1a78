"""Joining and splitting arrays."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.primitives.examples import example_array
from pullback.primitives.numpy.construction import points_in
from pullback.primitives.registry import LINEAR, Sample, composite, decomposition, rule, sample
from pullback.primitives.samples import real
from pullback.support.positions import positions, positions_of_each, send_back, send_back_to_each
from pullback.support.rearranging import split_stacked, unsplit
from pullback.support.shapes import shapes_of, split_like


@rule(
    np.concatenate,
    samples=lambda: [
        sample([real(2, 3), real(2, 1)], -1),
        sample((real(2), [0.5, 1]), None),
        sample(real(2, 3)),
    ],
    typed=True,
    sequences={"arrays"},
    linearity=LINEAR,
)
def concatenate(
    dy: Any,
    y: Any,
    arrays: Any,
    axis: Any = 0,
    out: None = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    return split_like(dy, shapes_of(arrays), axis)


@rule(
    np.stack,
    samples=lambda: [sample([real(3), real(3, seed=1)]), sample((real(2, 3), real(2, 3, seed=1)), axis=-1)],
    typed=True,
    sequences={"arrays"},
    linearity=LINEAR,
)
def stack(
    dy: Any,
    y: Any,
    arrays: Any,
    axis: int = 0,
    out: None = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if axis == 0:
        return dy
    return np.moveaxis(dy, axis, 0)


def _stackings(*mixed: Any) -> list[Sample]:
    """Samples that suit every way of stacking, and one with operands of different shapes."""
    return [
        sample([0.7, -1.2]),
        sample([real(2, 3, 2), real(2, 3, 2, seed=1)]),
        sample(real(2, 3)),
        sample(mixed),
    ]


@rule(np.hstack, samples=lambda: _stackings(0.7, real(3), [0.5, 1]), typed=True, sequences={"tup"}, linearity=LINEAR)
def hstack(dy: Any, y: Any, tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    if np.ndim(y) == 1:
        return split_like(dy, shapes_of(tup), None)
    return split_like(dy, shapes_of(tup), 1)


@decomposition(np.hstack)
def _hstack_in_parts(tup: Any) -> Any:
    parts = [np.asarray(each) if np.ndim(each) else np.array([each]) for each in tup]
    return np.concatenate(parts, int(parts[0].ndim > 1))


@rule(
    np.vstack,
    samples=lambda: _stackings(real(3), real(2, 3), np.zeros((0, 3))),
    typed=True,
    sequences={"tup"},
    linearity=LINEAR,
)
def vstack(dy: Any, y: Any, tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    return split_stacked(dy, shapes_of(tup), 0)


@decomposition(np.vstack)
def _vstack_in_parts(tup: Any) -> Any:
    if np.ndim(tup[0]) == 1 and np.ndim(tup[-1]) == 1:
        return np.stack(tup)
    return np.concatenate([each if np.ndim(each) > 1 else np.reshape(each, (1, -1)) for each in tup])


@rule(np.column_stack, samples=lambda: _stackings(real(3), real(3, 2)), typed=True, sequences={"tup"}, linearity=LINEAR)
def column_stack(dy: Any, y: Any, tup: Any) -> Any:
    return split_stacked(dy, shapes_of(tup), 1)


@decomposition(np.column_stack)
def _column_stack_in_parts(tup: Any) -> Any:
    return np.concatenate([each if np.ndim(each) > 1 else np.asarray(each)[:, None] for each in tup], 1)


@rule(
    np.dstack,
    samples=lambda: _stackings(real(2, 3), real(2, 3, 2)),
    typed=True,
    sequences={"tup"},
)
def dstack(dy: Any, y: Any, tup: Any) -> Any:
    return split_stacked(dy, shapes_of(tup), 2)


@rule(
    np.append,
    samples=lambda: [sample(real(2, 2), 0.7), sample(real(2, 2), [[0.5, 1]], axis=0), sample([], real(2))],
    typed=lambda arr, values, axis=None: np.append(example_array(arr), example_array(values), axis),
)
def append(dy: Any, y: Any, arr: Any, values: Any, axis: Any = None) -> Any:
    darr, dvalues = split_like(dy, [np.shape(arr), np.shape(values)], axis)
    return darr, dvalues


@decomposition(np.append)
def _append_in_parts(arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.concatenate([np.ravel(arr), np.ravel(values)])
    return np.concatenate([arr, values], axis)


def _edited_example(arr: Any, axis: Any) -> Any:
    return np.ravel(arr) if axis is None else example_array(arr)


@rule(
    np.insert,
    samples=lambda: [
        sample(real(2, 3), 1, 0.7),
        sample(real(2, 3), 1, real(2), axis=1),
        sample(real(2, 3), [0, 2, 0], real(3), 0),
        sample(real(4), slice(1, 3), [0.5, 1]),
    ],
    typed=lambda arr, obj, values, axis=None: _edited_example(arr, axis),
    linearity=LINEAR,
)
def insert(dy: Any, y: Any, arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    shapes = [np.shape(arr), np.shape(values)]
    old, new = positions_of_each(shapes)
    darr, dvalues = send_back_to_each(dy, np.insert(old, obj, new, axis), shapes)
    return darr, None, dvalues


@rule(
    np.delete,
    samples=lambda: [
        sample(real(2, 3), 1),
        sample(real(2, 3), [0, 2], 1),
        sample(real(5), np.s_[::2], axis=0),
    ],
    typed=lambda arr, obj, axis=None: _edited_example(arr, axis),
    linearity=LINEAR,
)
def delete(dy: Any, y: Any, arr: Any, obj: Any, axis: Any = None) -> Any:
    return send_back(dy, np.delete(positions(np.shape(arr)), obj, axis), np.shape(arr))


@decomposition(np.delete)
def _delete_in_parts(arr: Any, obj: Any, axis: Any = None) -> Any:
    length = np.size(arr) if axis is None else arr.shape[axis]
    if isinstance(obj, slice) or np.ndim(obj) > 0:
        is_kept = np.ones(length, bool)
        is_kept[obj] = False
        return np.take(arr, np.flatnonzero(is_kept), axis)
    if isinstance(obj, (bool, np.bool_)) or not -length <= obj < length:
        raise IndexError
    kept = np.arange(length - 1)
    return np.take(arr, np.where(kept < obj % length, kept, kept + 1), axis)


def _extent(arrays: Any) -> tuple[int, int]:
    """How deeply the lists are nested, and the most axes that a block in them has."""
    if isinstance(arrays, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    if not isinstance(arrays, list):
        return 0, np.ndim(arrays)
    extents = [_extent(each) for each in arrays]
    if not extents or any(depth != extents[0][0] for depth, _ in extents):
        raise ValueError("the lists are empty, or their depths are mismatched")
    return extents[0][0] + 1, max([ndim for _, ndim in extents])


def _assembled(arrays: Any, depth: int, ndim: int) -> Any:
    if depth == 0:
        return np.array(arrays, ndmin=ndim)
    return np.concatenate([_assembled(each, depth - 1, ndim) for each in arrays], -depth)


@composite(
    np.block,
    samples=lambda: [sample([[real(2, 2), real(2, 1)], [np.zeros((1, 2)), 0.7]]), sample([real(2), 0.7, 1])],
)
def block(arrays: Any) -> Any:
    depth, ndim = _extent(arrays)
    return _assembled(arrays, depth, max(depth, ndim))


def joined_by(items: Any, joiner: Any, directive: tuple[str, ...]) -> Any:
    return joiner[(*directive, *items)]


@rule(joined_by, samples=lambda: [sample([0.7, real(2)], np.r_, ())], typed=True, sequences={"items"})
def _joined_by(dy: Any, y: Any, items: Any, joiner: Any, directive: Any) -> Any:
    shapes = shapes_of(items)
    return send_back_to_each(dy, joined_by(positions_of_each(shapes), joiner, directive), shapes)


@composite(
    type(np.r_).__getitem__,
    samples=lambda: [
        sample(np.r_, (0.7, real(3), 0, [0.5, 1], np.s_[1:3])),
        sample(np.r_, ("0,2", real(3), real(2, 3))),
        sample(np.c_, (real(3), np.s_[0:1:3j], real(3, 2))),
        sample(np.c_, real(3)),
    ],
)
def join_subscripts(self: Any, key: Any) -> Any:
    key = key if isinstance(key, tuple) else (key,)
    directive = key[:1] if isinstance(key[0], str) else ()
    items = [points_in(item) if isinstance(item, slice) else item for item in key[len(directive) :]]
    return joined_by(items, self, directive)


def _split_example(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if type(indices_or_sections) is int:
        return [ary] * indices_or_sections
    if isinstance(indices_or_sections, np.ndarray):
        raise TypeError("the number of pieces depends on data")
    if len(indices_or_sections) > 1 and any(a > b for a, b in itertools.pairwise([0, *indices_or_sections])):
        raise TypeError("the pieces may overlap")
    return [ary] * (len(indices_or_sections) + 1)


def _splits_an_array(ary: Any, *_: Any, **__: Any) -> None:
    """The pieces of a list would be views of one new array, and a rule's results must not share a root."""
    if not isinstance(ary, np.ndarray):
        raise DifferentiationError("np.split is given a list of active values", "call np.asarray on it first")


def pieces(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return np.array_split(ary, indices_or_sections, axis)


def _splits() -> list[Sample]:
    return [
        sample(real(2, 4, 2), 2),
        sample(real(4, 5, 4), [1, 3]),
        sample(real(4, 4, 4), [3, 1]),
        sample(real(4), 2),
    ]


@rule(
    *(np.split, pieces),
    samples=lambda: [*_splits(), sample(real(2, 6), 3, axis=1), sample(real(2, 5), [-2], -1)],
    typed=_split_example,
    views=True,
    literals={"indices_or_sections"},
    check=_splits_an_array,
    linearity=LINEAR,
)
def split(dy: Any, y: Any, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections) == 0:
        return np.concatenate(dy, axis)
    return unsplit(dy, np.shape(ary), indices_or_sections, axis)


@composite(np.array_split, samples=lambda: [*_splits(), sample([0.5, 2, -1.2], 2), sample(real(2, 5), 3, axis=1)])
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return pieces(np.asarray(ary), indices_or_sections, axis)


@composite(np.hsplit, samples=_splits)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@composite(np.vsplit, samples=_splits)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return np.split(np.asarray(ary), indices_or_sections, 0)


@composite(np.dsplit, samples=_splits)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < 3:
        raise ValueError("dsplit only works on arrays of 3 or more dimensions")
    return np.split(np.asarray(ary), indices_or_sections, 2)


@composite(np.unstack, samples=lambda: [sample(real(3)), sample(real(2, 3), axis=1)])
def unstack(x: Any, /, *, axis: int = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))
