"""Dask's arrays. Every method only adds to a graph."""

from __future__ import annotations

import functools
import math
import operator
import uuid
from collections.abc import Callable
from typing import Any, NoReturn

import dask
import dask.array as da
import numpy as np
from dask.graph_manipulation import bind
from dask.utils import parse_bytes

from pullback.foreign import chunks
from pullback.foreign.libraries import Function, Library, Unsupported, is_basic, leaves, mapped, portable, shape_after
from pullback.support.shapes import Shape

# Dask has these under other names.
_ALIASES = {"amax": "max", "amin": "min", "concat": "concatenate", "permute_dims": "transpose"}


def _pads_past_the_far_end(array: Any, pad_width: Any, mode: Any = "constant", **_: Any) -> bool:
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).max(1)
    return mode in ("wrap", "reflect", "symmetric") and any(widths + (mode == "reflect") > array.shape)


# The calls for which Dask's function of the same name is another function, and so has another derivative.
_UNLIKE_NUMPY: dict[Function, Callable[..., bool]] = {
    # It gives the upper factor.
    np.linalg.cholesky: lambda *_, **__: True,
    # For a vector it is an approximation.
    np.percentile: lambda a, *_, weights=None, **__: a.ndim == 1 or weights is not None,
    np.pad: _pads_past_the_far_end,
    # It takes rows where NumPy flattens.
    np.take: lambda a, *_, axis=None, **__: axis is None and np.ndim(a) > 1,
    # They ignore weights.
    **dict.fromkeys(
        (np.quantile, np.nanquantile, np.nanpercentile), lambda *_, weights=None, **__: weights is not None
    ),
    # It computes its bins at once.
    np.digitize: lambda x, bins, **_: isinstance(bins, da.Array),
}


class _Uncomputed(da.Array):  # type: ignore[misc]
    """An operand, for functions of Dask's that would compute one in silence."""

    __slots__ = ()

    def compute(self, **_: Any) -> NoReturn:
        raise Unsupported("would compute a Dask array", "give it a number or a NumPy array there")


def _as_class(value: Any, cls: type) -> Any:
    return cls(value.dask, value.name, value.chunks, meta=value) if isinstance(value, da.Array) else value


class Lazy(Library):
    name = "Dask"
    has_views = False
    # Whether the present operation has put the chunks of an operand together.
    has_gathered = False

    def __init__(self, sample: Any, inputs: list[Any]) -> None:
        super().__init__(sample, inputs)
        # What fits in one of Dask's own chunks can be held whole.
        self.small = parse_bytes(dask.config.get("array.chunk-size"))
        # By name, for the arrays that come from large ones: the reductions over chunks that each must wait for.
        self.waits: dict[str, dict[str, Any]] = {}
        self.again: dict[tuple[str, ...], Any] = {}

    def _is_large(self, array: Any) -> bool:
        return bool(array.nbytes > self.small)

    def perform(self, operation: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A large operand that would be held until a reduction is done is computed again after it."""
        operands = [each for each in leaves((args, kwargs)) if isinstance(each, da.Array)]
        waits = {name: array for each in operands for name, array in self.waits.get(each.name, {}).items()}
        if waits and self.is_reversing:
            # A scheduler would make every chunk at once, if it then had to wait for what they are to meet.
            small = [each for each in operands if self.waits.get(each.name) and not self._is_large(each)]
            args, kwargs = mapped((args, kwargs), functools.partial(self._after, waits, small))
        self.has_gathered = False
        found = operation(*args, **kwargs)
        followed = [each for each in operands if each.name in self.waits or self._is_large(each)]
        blocks = max((max(each.numblocks, default=1) for each in followed), default=0)
        for each in (each for each in leaves(found) if isinstance(each, da.Array)):
            if math.isnan(each.size):
                raise Unsupported("gives an array whose shape Dask does not know", "select with np.where")
            has_waited = max(each.numblocks, default=1) < blocks or (self.has_gathered and blocks > 1)
            if followed:
                is_barrier = has_waited and not self._is_large(each)
                self.waits.setdefault(each.name, waits | {each.name: each} if is_barrier else waits)
        return found

    def _after(self, waits: dict[str, Any], small: list[Any], value: Any) -> Any:
        if not (isinstance(value, da.Array) and self._is_large(value)) or len(self.waits.get(value.name, ())) == len(
            waits
        ):
            return value
        names, parents = tuple(sorted(waits)), [*waits.values(), *small]
        if (value.name, *names) not in self.again:
            self.again[value.name, *names] = bind(value, parents, omit=parents, seed=names)
        return self.again[value.name, *names]

    def placed(self, array: Any) -> Any:
        if array.size > 1 and 0 in array.strides:
            kept = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
            return self.broadcast(kept.copy(), array.shape)
        return da.from_array(np.array(array))

    def _all_placed(self, operands: Any) -> Any:
        return mapped(operands, lambda each: self.placed(each) if isinstance(each, np.ndarray) else each)

    def broadcast(self, value: Any, shape: Shape) -> Any:
        value = da.asarray(value)[(None,) * (len(shape) - np.ndim(value))]
        # An axis that repeats gets the chunks of an input's axis of its length, so that they meet without rechunking.
        known = {sum(parts): parts for each in self.inputs if isinstance(each, da.Array) for parts in each.chunks}
        wanted = [own if sum(own) == n else known.get(n, "auto") for own, n in zip(value.chunks, shape, strict=True)]
        if not math.prod(shape):
            return da.zeros(shape, dtype=value.dtype, chunks=-1)
        return da.broadcast_to(value, shape, da.core.normalize_chunks(tuple(wanted), shape, dtype=value.dtype))

    def like(self, value: Any, model: Any) -> Any:
        whole = (
            value if value.shape == model.shape and isinstance(value, da.Array) else self.broadcast(value, model.shape)
        )
        # A task of its own gives each chunk memory that can be written.
        return whole.rechunk(model.chunks).map_blocks(np.array, meta=np.empty((0,) * model.ndim, model.dtype))

    def call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        own: Any = da
        for name in (*str(getattr(function, "__module__", None)).split(".")[1:], function.__name__):
            own = getattr(own, _ALIASES.get(name, name), None)
        if own is None or own is function:
            raise Unsupported("is not in Dask")
        positional, named = mapped(portable(function, args, kwargs), self._operand)
        if function in _UNLIKE_NUMPY and _UNLIKE_NUMPY[function](*positional, **named):
            raise Unsupported("means something else in Dask than in NumPy")
        try:
            found = own(*positional, **named)
        except (TypeError, NotImplementedError, AttributeError) as error:
            raise Unsupported(f"is not in Dask in this form ({error})") from None
        return mapped(found, lambda each: _as_class(each, da.Array))

    def _operand(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            # A graph reads it later. Integers may be positions, which Dask needs now.
            return value.copy() if value.dtype.kind in "iu" and 0 not in value.strides else self.placed(value)
        return _as_class(value, _Uncomputed)

    def elementwise(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not (self.is_reversing or isinstance(function, functools.partial)) or getattr(function, "nout", 1) > 1:
            return function(*self._all_placed(args), **kwargs)
        return self._by_chunk(functools.partial(chunks.quietly, function=function, options=kwargs), args)

    def _by_chunk(self, task: Function, args: tuple[Any, ...]) -> Any:
        args = self._all_placed(args)
        ndim = max(each.ndim for each in args if isinstance(each, da.Array))
        example = np.asarray(task(*(np.ones(1, x.dtype) if isinstance(x, da.Array) else x for x in args)))
        axes = tuple(range(ndim))
        pairs = [part for x in args for part in (x, axes[ndim - x.ndim :] if isinstance(x, da.Array) else None)]
        return da.blockwise(task, axes, *pairs, meta=np.empty((0,) * ndim, example.dtype))

    def masked(self, function: Function, a: Any, b: Any) -> Any:
        if function is not np.matmul:
            return self._by_chunk(functools.partial(chunks.masked, function=function), (a, b))
        a, b = self._all_placed((a, b))
        if a.ndim == 1:
            return self.masked(function, a[None], b)[(..., 0, slice(None)) if b.ndim > 1 else 0]
        if b.ndim == 1:
            return self.masked(function, a, b[:, None])[..., 0]
        ndim, dtype = max(a.ndim, b.ndim), np.result_type(a.dtype, b.dtype)
        *stack, i, k, j = range(ndim + 1)
        left, right = (*stack[ndim - a.ndim :], i, k), (*stack[ndim - b.ndim :], k, j)
        meta = np.empty((0,) * (ndim + 1), dtype)
        terms = da.blockwise(
            chunks.masked_product, (*stack, i, k, j), a, left, b, right, adjust_chunks={k: 1}, meta=meta
        )
        return terms.sum(-2, dtype)

    def in_one_piece(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        def is_array(value: Any) -> bool:
            return isinstance(value, da.Array | np.ndarray)

        arrays = list(filter(is_array, leaves((args, kwargs))))
        if any(map(self._is_large, arrays)):
            raise Unsupported(
                "needs a whole array at once, and this one is larger than Dask's `array.chunk-size`",
                "write this step with reductions, products, slices and elementwise functions, or raise that setting",
            )
        self.has_gathered = True
        task = chunks.Whole(function, *mapped((args, kwargs), lambda each: chunks.Slot if is_array(each) else each))
        try:
            example = task.result(each if isinstance(each, np.ndarray) else _example(each) for each in arrays)
        except Exception as error:
            raise Unsupported(f"has a result whose shape is not known before it is computed ({error})") from None
        task.expected = [(np.shape(x), np.result_type(x)) for x in leaves(example) if chunks.is_number(x)]
        inputs = [each.copy() if isinstance(each, np.ndarray) else _in_one_chunk(each) for each in arrays]
        results = dask.delayed(task, name=f"{getattr(function, '__name__', 'call')}-{uuid.uuid4().hex}")(*inputs)
        made = (
            da.from_delayed(results[at], *spec, np.empty((0,) * len(spec[0]), spec[1]))
            for at, spec in enumerate(task.expected)
        )
        return mapped(example, lambda each: next(made) if chunks.is_number(each) else each)

    def item(self, array: Any, index: tuple[Any, ...]) -> Any:
        if any(isinstance(part, da.Array) and part.dtype == bool for part in index):
            raise Unsupported("selects by a lazy mask, so its shape is not known", "select with np.where")
        picks = [part for part in index if not (type(part) is slice or part is ...)]
        is_take = len(picks) == 1 and isinstance(picks[0], np.ndarray) and picks[0].ndim == 1
        if isinstance(array, da.Array) and (is_basic(index) or is_take) and 0 not in shape_after(array.shape, index):
            return array[index]
        if self._is_lookup(array, index):
            (ids,), rest = index, tuple(range(1, array.ndim))
            own = tuple(range(array.ndim, array.ndim + ids.ndim))
            table, meta = self._all_placed(array).rechunk(-1), np.empty((0,) * len(own + rest), array.dtype)
            return da.blockwise(operator.getitem, own + rest, table, (0, *rest), ids, own, concatenate=True, meta=meta)
        return self.in_one_piece(operator.getitem, array, index)

    def _is_lookup(self, table: Any, index: tuple[Any, ...]) -> bool:
        """Whether lazy positions, of which there may be any number, pick rows of a small table."""
        return len(index) == 1 and isinstance(index[0], da.Array) and index[0].ndim > 0 and not self._is_large(table)

    def stored(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        array = self._all_placed(array)
        if len(index) == 1 and getattr(index[0], "dtype", None) == bool and not np.ndim(value):  # noqa: E721
            mask = index[0][(..., *[None] * (array.ndim - index[0].ndim))]
            return self.elementwise(np.where, mask, value, array).astype(array.dtype)
        box = _box(array.shape, index) if array.npartitions > 1 else None
        if box is None:
            return self.in_one_piece(chunks.stored, array, index, value).rechunk(array.chunks)
        shape, value = shape_after(array.shape, index), da.asarray(self._all_placed(value)).astype(array.dtype)
        value = value[(0,) * (value.ndim - len(shape))]
        value = self.broadcast(value, shape)[tuple(slice(None) if is_kept else None for _, _, is_kept in box)]
        return _spliced(array, box, value, 0).rechunk(array.chunks)

    def added_at(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        array = self._all_placed(array)
        if self._is_lookup(array, index) and index[0].dtype != bool:
            (ids,), table = index, tuple(range(array.ndim))
            own = tuple(range(array.ndim, array.ndim + ids.ndim))
            rows = self.broadcast(self._all_placed(value), shape_after(array.shape, index))
            rows = rows.rechunk(dict.fromkeys(range(ids.ndim, rows.ndim), -1))
            parts = da.blockwise(
                functools.partial(chunks.table_of_sums, shape=array.shape),
                own + table,
                *(ids, own, rows, own + table[1:]),
                new_axes={0: len(array)},
                adjust_chunks=dict.fromkeys(own, 1),
                meta=np.empty((0,) * len(own + table), rows.dtype),
            )
            return (array + parts.sum(tuple(range(ids.ndim)))).astype(array.dtype)
        return self.in_one_piece(chunks.added_at, array, index, value).rechunk(array.chunks)


def _in_one_chunk(array: Any) -> Any:
    return array.rechunk(-1).to_delayed(optimize_graph=False).item()


def _example(array: Any) -> Any:
    """Unremarkable values: positions that are in range, and matrices that are positive definite."""
    if array.dtype.kind not in "fc":
        return np.zeros(array.shape, array.dtype)
    made = np.random.default_rng(0).uniform(0.25, 0.75, array.shape)
    if array.ndim > 1 and array.shape[-1] == array.shape[-2]:
        made = (made + made.mT) / 2 + array.shape[-1] * np.eye(array.shape[-1])
    return np.asarray(made, array.dtype)


def _box(shape: Shape, index: tuple[Any, ...]) -> list[tuple[int, int, bool]] | None:
    """For each axis, the ends of the block that an index selects, and whether the axis is kept."""
    if not is_basic(index) or None in index or not math.prod(shape_after(shape, index)):
        return None
    at = index.index(...) if ... in index else len(index)
    given = [part for part in index if part is not ...]
    parts = [*given[:at], *[slice(None)] * (len(shape) - len(given)), *given[at:]]
    spans = [range(length)[part] for length, part in zip(shape, parts, strict=True)]
    if any(isinstance(span, range) and span.step != 1 for span in spans):
        return None
    return [(span.start, span.stop, True) if isinstance(span, range) else (span, span + 1, False) for span in spans]


def _spliced(array: Any, box: list[tuple[int, int, bool]], value: Any, axis: int) -> Any:
    """Dask's own assignment copies the value's graph for each chunk."""
    if axis == array.ndim:
        return value
    (start, stop, _), before = box[axis], (slice(None),) * axis
    middle = _spliced(array[(*before, slice(start, stop))], box, value, axis + 1)
    parts = [array[(*before, slice(start))], middle, array[(*before, slice(stop, None))]]
    return da.concatenate([part for part in parts if part.shape[axis]], axis)
