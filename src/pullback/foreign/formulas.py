"""What runs in place of the functions that do not dispatch, and of the helpers that look at values to save time."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pullback import tree
from pullback.foreign.arrays import FORMULAS, Array, as_array, dispatch, elementwise, has_foreign, on_host, performed
from pullback.foreign.libraries import Function, Unsupported, current
from pullback.foreign.selections import Count, count_in, refuse_length
from pullback.support import (
    checks,
    doubts,
    higher_order,
    indexing,
    keep,
    ordering,
    reducing,
    selection,
    shapes,
    strong_zero,
    structures,
)
from pullback.support.reducing import as_axes
from pullback.support.shapes import Shape, unreduce

F = TypeVar("F", bound=Function)
# These formulas run on the host's arrays too, since they write, or their results may be too large to hold.
ALWAYS: set[Function] = set()
# A new array up to this size has its own memory from the start, so that every view of it can be followed.
_SMALL = 1 << 16


def formula(*functions: Any, always: bool = False) -> Callable[[F], F]:
    def decorate(body: F) -> F:
        FORMULAS.update(dict.fromkeys(functions, body))
        ALWAYS.update(functions if always else ())
        return body

    return decorate


# Making and converting arrays


@formula(np.full, always=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    made = broadcast_to(fill_value, shape).astype(np.result_type(fill_value) if dtype is None else dtype)
    return made if made.is_foreign or made.size > _SMALL else Array(made.dense.copy(order))


formula(np.zeros, np.empty, always=True)(lambda shape, dtype=float, order="C": full(shape, 0, np.dtype(dtype), order))
formula(np.ones, always=True)(lambda shape, dtype=float, order="C": full(shape, 1, np.dtype(dtype), order))


@formula(np.full_like, always=True)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Any:
    a = as_array(a)
    return full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


formula(np.zeros_like, np.empty_like, always=True)(lambda a, *args, **kwargs: full_like(a, 0, *args, **kwargs))
formula(np.ones_like, always=True)(lambda a, *args, **kwargs: full_like(a, 1, *args, **kwargs))


@formula(np.broadcast_to, shapes.spread, always=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    array = as_array(array)
    if (count := count_in(shape)) is not None:
        count_in((count, array.shape))
        return Array(array.held if array.is_foreign else current.get().placed(array.held), shape).sharing(array)
    shape = tuple(map(int, shape if np.ndim(shape) else [shape]))
    if np.broadcast_shapes(array.shape, shape) != shape:
        raise ValueError(f"an array of shape {array.shape} cannot be broadcast to {shape}")
    return Array(array.held, shape).sharing(array)


@formula(np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, ndmin: int = 0) -> Any:
    made = as_array(a, dtype)
    made = made.copy() if copy else made
    return made[(None,) * (ndmin - made.ndim)] if ndmin > made.ndim else made


formula(np.array)(lambda a, dtype=None, *, copy=True, order=None, ndmin=0: asarray(a, dtype, copy=copy, ndmin=ndmin))
formula(np.copy)(lambda a, order="K", subok=False: as_array(a).copy(order))
formula(np.astype)(lambda x, dtype, copy=True: x.astype(dtype, copy=copy))
formula(complex)(lambda real=0.0, imag=0.0: real + 1j * imag)
formula(keep, always=True)(lambda value: value.copy("K") if isinstance(value, Array) else _kept(value))
formula(checks.real_power)(np.power)
formula(abs)(np.absolute)
for _cls in (float, np.float16, np.float32, np.float64, np.complex64, np.complex128, np.int32, np.int64):
    formula(_cls)(lambda x, dtype=_cls: as_array(x, dtype))
_RENAMED = {
    "pow": "power",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
}
for _name in (
    *_RENAMED,
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "exp",
    "expm1",
    "log1p",
    "log2",
    "log10",
    "sqrt",
    "fabs",
):
    formula(getattr(math, _name))(getattr(np, _RENAMED.get(_name, _name)))
formula(math.log)(lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base))


def _kept(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = map(FORMULAS[keep], value)
        return tuple.__new__(type(value), items) if isinstance(value, tuple) else list(items)
    return keep(value)


@formula(np.where)
def where(condition: Any, *values: Any) -> Any:
    return elementwise(np.where, condition, *values) if values else dispatch(np.where, (condition,), {})


@formula(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return elementwise(np.clip, a, a_min if min is None else min, a_max if max is None else max)


@formula(np.real)
def real(val: Array) -> Any:
    return dispatch(np.real, (val,), {}) if val.dtype.kind == "c" else val


@formula(np.copyto, always=True)
def copyto(dst: Any, src: Any, casting: Any = None, where: Any = True) -> None:
    dst[...] = src if where is True else np.where(where, src, dst)


@formula(np.fill_diagonal, always=True)
def fill_diagonal(a: Any, val: Any) -> None:
    a[(np.arange(min(a.shape)),) * a.ndim] = val


@formula(np.put_along_axis, always=True)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    arr[_along(arr.shape, indices, axis)] = values


@formula(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    return np.ravel(arr)[indices] if axis is None else as_array(arr)[_along(np.shape(arr), indices, axis)]


def _along(shape: Shape, indices: Any, axis: int) -> tuple[Any, ...]:
    grid: list[Any] = list(np.indices(shape, sparse=True))
    grid[axis] = indices
    return tuple(grid)


# Options that the libraries lack


def _reduction(function: Function, combine: Function, neutral: Any) -> None:
    signature = inspect.signature(function)

    @formula(function)
    def reduction(*args: Any, **kwargs: Any) -> Any:
        options = signature.bind(*args, **kwargs).arguments
        a, mask, initial = as_array(options.pop("a")), options.pop("where", True), options.pop("initial", None)
        if (count := a.count) is not None:
            if neutral is None or mask is not True or options.get("keepdims"):
                refuse_length()
            a, mask, options["axis"] = Array(a.held, count.mask.shape), Array(count.mask), None
        if not a.size and not has_foreign((mask, initial)):
            return on_host(function, (np.zeros(a.shape, a.dtype), *args[1:]), kwargs)
        if mask is not True:
            a = np.where(mask, a, np.asarray(neutral, a.dtype) if neutral is not None else initial)
        found = dispatch(function, (a,), options)
        return found if initial is None else as_array(combine(found, initial), found.dtype)


_reduction(np.sum, np.add, 0)
_reduction(np.prod, np.multiply, 1)
for _function, _combine in ((np.max, np.maximum), (np.amax, np.maximum), (np.min, np.minimum), (np.amin, np.minimum)):
    _reduction(_function, _combine, None)


@formula(np.mean)
def mean(a: Any, *args: Any, **kwargs: Any) -> Any:
    count = a.count if isinstance(a, Array) else None
    if count is None:
        return dispatch(np.mean, (a, *args), kwargs)
    total = np.sum(a, *args, **kwargs)
    return as_array(total / np.sum(Array(count.mask)), np.result_type(total, 1.0))


@formula(shapes.reduced_count)
def reduced_count(shape: tuple[Count], axis: Any) -> Any:
    return np.maximum(np.sum(Array(shape[0].mask)), 1)


@formula(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    shape = [1 if at == axis % np.ndim(a) else length for at, length in enumerate(np.shape(a))]
    parts = [x if np.ndim(x) else broadcast_to(x, shape) for x in (prepend, a, append) if x is not None]
    return dispatch(np.diff, (np.concatenate(parts, axis) if n and parts[1:] else a, n, axis), {})


def _split(function: Function, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """By slices, at the places where NumPy would cut."""
    before, places = (slice(None),) * (axis % ary.ndim), np.asarray(indices_or_sections)
    if not np.ndim(places):
        places = np.cumsum([len(part) for part in function(np.broadcast_to(0, ary.shape[axis]), places)])[:-1]
    return [ary[(*before, slice(*ends))] for ends in itertools.pairwise([0, *places, None])]


formula(np.split)(functools.partial(_split, np.split))
formula(np.array_split)(functools.partial(_split, np.array_split))


@formula(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = None) -> Any:
    parts = [np.ravel(as_array(each)) if axis is None else as_array(each) for each in arrays]
    return as_array(dispatch(np.concatenate, (parts,), {"axis": axis or 0}), dtype)


@formula(np.cumulative_prod)
def cumulative_prod(x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
    found = np.cumprod(x, axis, dtype)
    first = full([1 if at == (axis or 0) % found.ndim else n for at, n in enumerate(found.shape)], 1, found.dtype)
    return np.concatenate([first, found], axis or 0) if include_initial else found


# The strong zero


def _masked(function: Function, in_numpy: Function) -> Function:
    def masked(a: Any, b: Any) -> Any:
        if not isinstance(a, Array) and not isinstance(b, Array):
            return in_numpy(a, b)
        if np.result_type(a, b).kind not in "fc":
            return function(a, b)
        return elementwise(in_numpy, a, b, operation=lambda a, b: current.get().masked(function, a, b))

    return masked


times = formula(strong_zero.times, always=True)(_masked(np.multiply, strong_zero.times))
over = formula(strong_zero.over, always=True)(_masked(np.divide, strong_zero.over))


@formula(strong_zero.matmul)
def matmul(a: Any, b: Any) -> Any:
    return performed(current.get().masked, np.matmul, as_array(a), as_array(b))


def sum_of_products(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """With the strong zero: the plain result stands only where a term without a zero factor is not finite."""
    is_factor = [isinstance(each, Array | np.ndarray) and each.dtype.kind in "fc" for each in args]
    if sum(is_factor) < 2:
        return function(*args, **kwargs)

    def of(change: Function) -> Any:
        return function(*(change(x) if flag else x for x, flag in zip(args, is_factor, strict=True)), **kwargs)

    terms = of(lambda x: (x != 0).astype(float))
    finite_terms = of(lambda x: ((x != 0) & np.isfinite(x)).astype(float))
    return np.where(terms == finite_terms, of(lambda x: np.where(np.isfinite(x), x, 0)), function(*args, **kwargs))


# Helpers


formula(reducing.is_divisible)(lambda products: False)
formula(ordering.stable_order)(lambda rows: np.argsort(rows, 1, kind="stable"))
formula(ordering.columns_at)(lambda rows, ranks: take_along_axis(np.argsort(rows, 1, kind="stable"), ranks, 1))
formula(doubts.nan_at)(lambda where, doubt: np.where(where, np.float16(np.nan), np.float16(0)))
formula(shapes.summed)(lambda terms, axes: np.sum(terms, axes))
formula(structures.metadata)(lambda value: structures.metadata(_blanks(value)))


@formula(higher_order.may_hold)
def may_hold(mask: Array) -> bool:
    """Dask's answer is a refusal, after which the helper runs as a task that can look."""
    return current.get().has_views or bool(np.any(mask))


@formula(doubts.is_used)
def is_used(cotangent: Any, axis: Any, among: Any, name: str, result: Any) -> Any:
    """Without a probe, only a cotangent that nothing has been added to shows that a part is not used."""
    return among & bool(has_foreign(cotangent) or np.any(cotangent))


@formula(selection.share_of_larger)
def share_of_larger(a: Any, b: Any) -> Any:
    real = np.finfo(np.result_type(a, b, 0.5)).dtype.type
    return np.where(a == b, real(0.5), a > b)


def _blanks(value: Any) -> Any:
    if isinstance(value, Array):
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    return [_blanks(item) for item in value] if isinstance(value, list | tuple) else value


@formula(selection.to_extremes)
def to_extremes(cotangent: Any, a: Any, extreme: Any, axis: Any) -> Any:
    shape, axis = np.shape(a), as_axes(axis)
    chosen = a == _unreduced(extreme, shape, axis)
    share = _unreduced(cotangent, shape, axis)
    ties = np.maximum(np.sum(chosen, axis, keepdims=True), 1).astype(np.result_type(share, np.float32))
    return np.where(chosen, share / ties, 0.0)


@formula(unreduce, always=True)
def _unreduced(value: Any, shape: Shape, axis: Any) -> Any:
    """By indexing, which keeps Dask's chunks."""
    if axis is None or not shape:
        return value
    value, axes = as_array(value), [each % len(shape) for each in (axis if isinstance(axis, tuple) else (axis,))]
    if value.ndim == len(shape):
        return value
    return value[tuple(None if each in axes else slice(None) for each in range(len(shape)))]


@formula(indexing.scatter_add, always=True)
def scatter_add(buffer: Array, index: Any, cotangent: Any) -> None:
    buffer.add_at(index, cotangent)


@formula(indexing.take_overwritten, always=True)
def take_overwritten(buffer: Array, index: Any) -> Any:
    taken = buffer[index].copy()
    parts = index if isinstance(index, tuple) else (index,)
    if np.ndim(taken) and any(np.ndim(part) and as_array(part).dtype != bool for part in parts):
        order = np.arange(taken.size).reshape(taken.shape)
        survivor = full(buffer.shape, 0, np.intp)
        survivor[index] = order
        last = survivor[index] == order
        if current.get().has_views and (has_foreign(index) or not np.all(last)):
            raise Unsupported(
                "may write to one element twice, and a GPU keeps either value",
                "index with a mask or with distinct positions in a NumPy array, or use np.add.at",
            )
        taken = np.where(last, taken, 0)
    buffer[index] = 0
    return taken


@formula(tree.cast)
def cast(value: Any, cls: Any, shape: Shape, dtype: Any) -> Any:
    return as_array(value).astype(dtype)


@formula(structures.list_gradient)
def list_gradient(cotangents: dict[int, Any], shapes: list[Shape], cls: type, dtype: Any) -> list[Any]:
    found = (np.conjugate(cotangents[at]) if at in cotangents else full(shape, 0) for at, shape in enumerate(shapes))
    return [as_array(item, dtype) for item in found]
