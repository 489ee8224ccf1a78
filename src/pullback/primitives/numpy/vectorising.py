"""Wrappers that call a user's function on each element or slice of arrays."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pullback.primitives.plain import plain_array, run_plain
from pullback.primitives.registry import Sample, composite, non_differentiable, refused, sample, usual
from pullback.primitives.samples import complex_, positive, real
from pullback.primitives.staging import assume, pinned
from pullback.support.wrappers import memory_order

Shape = tuple[int, ...]
_PYTHON_TYPES = {"f": float, "c": complex}


refused(np.frompyfunc, reason="its results are arrays of objects", remedy="use np.vectorize")


def _positions(own: Shape, shape: Shape) -> Any:
    """For each element of a broadcast result, in order, the flat position of the operand's element."""
    return np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape).ravel().tolist()


non_differentiable(memory_order)


def _python_items(a: Any) -> Any:
    convert = _PYTHON_TYPES.get(a.dtype.kind)
    return np.ravel(a).tolist() if convert is None else [convert(item) for item in np.ravel(a)]


def map_doubles(function: Any, columns: tuple[Any, ...]) -> Any:
    """Written so that static code can take in `function`, and a kernel all of the loop."""
    results = np.empty(len(columns[0]))
    for at in range(len(results)):
        results[at] = function(*[float(column[at]) for column in columns])
    return results


def _map_elements(function: Any, operands: list[Any], otypes: Any, cache: bool) -> Any:
    arrays = [plain_array(operand) for operand in operands]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    if len(shape) > 1 and (axes := memory_order(*arrays)) != sorted(axes):
        # NumPy goes through the elements, and lays out its results, as the operands lie in memory.
        turned = [np.transpose(np.broadcast_to(a, shape), axes).copy() for a in arrays]
        found, back = _map_elements(function, turned, otypes, cache), np.argsort(axes).tolist()
        return tuple([each.transpose(back) for each in found]) if isinstance(found, tuple) else found.transpose(back)
    results = []
    if otypes is None:
        if 0 in shape:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        # As in NumPy, an extra call decides the types, and it alone gets NumPy's scalars.
        first = function(*[a[(0,) * a.ndim] for a in arrays])
        otypes = [np.asarray(part).dtype.char for part in (first if isinstance(first, tuple) else (first,))]
        results = [first] if cache else []
    if otypes in (["d"], "d") and not results and all(a.dtype == np.float64 for a in arrays):
        flat = tuple([np.broadcast_to(a, shape).flatten() for a in arrays])
        return np.reshape(map_doubles(function, flat), shape)
    columns = []
    for a in arrays:
        items = _python_items(a)
        columns.append([items[at] for at in _positions(a.shape, shape)[len(results) :]])
    for row in zip(*columns, strict=True):
        results.append(function(*row))
    if len(otypes) == 1:
        return np.reshape(np.array(results, otypes[0]), shape)
    return tuple(
        [np.reshape(np.array([each[at] for each in results], otype), shape) for at, otype in enumerate(otypes)]
    )


def _core_dimensions(side: str) -> list[list[str]]:
    return [re.findall(r"\w+", group) for group in re.findall(r"\((.*?)\)", side)]


def _core_shape(shape: Shape, names: list[str], sizes: dict[str, int]) -> Shape:
    """The trailing axes that `names` stand for, which must agree with what `sizes` has seen."""
    core = shape[len(shape) - len(names) :]
    if len(shape) < len(names) or any(sizes.setdefault(name, n) != n for name, n in zip(names, core, strict=True)):
        raise ValueError(f"the shape {shape} does not fit the core dimensions {tuple(names)}")
    return core


def _map_cores(function: Any, operands: list[Any], otypes: Any, signature: str) -> Any:
    inputs, outputs = [_core_dimensions(side) for side in signature.split("->")]
    if len(operands) != len(inputs):
        raise TypeError(f"wrong number of positional arguments: expected {len(inputs)}, got {len(operands)}")
    arrays, sizes = [plain_array(operand) for operand in operands], dict[str, int]()
    cores = [_core_shape(a.shape, names, sizes) for a, names in zip(arrays, inputs, strict=True)]
    shape = np.broadcast_shapes(*[a.shape[: a.ndim - len(core)] for a, core in zip(arrays, cores, strict=True)])
    if 0 in shape:
        return run_plain(np.vectorize(function, otypes, signature=signature), *arrays)
    arrays = [np.broadcast_to(a, shape + core) for a, core in zip(arrays, cores, strict=True)]
    results: list[Any] = []
    for index in np.ndindex(shape):
        parts = function(*[a[index] for a in arrays])
        parts = parts if isinstance(parts, tuple) else (parts,)
        if len(parts) != len(outputs):
            raise ValueError(f"wrong number of outputs from pyfunc: expected {len(outputs)}, got {len(parts)}")
        for at, part in enumerate(parts):
            if at == len(results):
                dtype = np.asarray(part).dtype if otypes is None else otypes[at]
                results.append(np.zeros(shape + _core_shape(np.shape(part), outputs[at], sizes), dtype))
            results[at][index] = part
    return results[0] if len(results) == 1 else tuple(results)


def _huber(r: Any, delta: Any = 1.0) -> Any:
    return 0.5 * r * r if abs(r) <= delta else delta * (abs(r) - 0.5 * delta)


def _scaled_and_total(v: Any, scale: Any = 2.0) -> Any:
    return scale * v, np.sum(v * v)


def _vectorised() -> list[Sample]:
    x = real(2, 3)
    return [
        *(sample(np.vectorize(_huber), x, positive(3)), sample(np.vectorize(_huber, cache=True), 0.7)),
        sample(np.vectorize(_huber, otypes=[complex]), list(x[0]), delta=positive(2, 1)),
        sample(np.vectorize(_huber, otypes=[float]), x[:0]),
        *(sample(np.vectorize(_scaled_and_total), complex_(3)), sample(np.vectorize(_huber), [1, 2], 1.5)),
        sample(np.vectorize(np.dot, excluded={0}, signature="(n)->(m)"), x, real(4, 3)),
        sample(np.vectorize(_scaled_and_total, signature="(n),()->(n),()"), x, real(4, 1)),
    ]


@composite(np.vectorize.__call__, samples=_vectorised)
def call_vectorised(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not callable(self.pyfunc):
        # This is the second call of `@np.vectorize(otypes=...)`, which only stores the function.
        return run_plain(self, *args, **kwargs)
    given: dict[Any, Any] = dict(enumerate(args))
    given.update(kwargs)
    mapped = [key for key in given if key not in self.excluded]

    def call(*values: Any) -> Any:
        merged = {**given, **dict(zip(mapped, values, strict=True))}
        return self.pyfunc(*[merged[at] for at in range(len(args))], **{name: merged[name] for name in kwargs})

    function = call if kwargs or self.excluded else self.pyfunc
    operands = [given[key] for key in mapped]
    if self.signature is not None:
        return _map_cores(function, operands, self.otypes, self.signature)
    return _map_elements(function, operands, self.otypes, self.cache) if operands else function()


def _slices() -> list[Sample]:
    x = real(2, 3, 4)
    return [
        *(sample(np.prod, 1, x), sample(np.multiply, 0, x, 0.7), sample(np.diag, -2, x, k=1)),
        sample(np.sum, 0, [0.5, 1.5]),
    ]


@composite(np.apply_along_axis, samples=_slices)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    a = plain_array(arr)
    axis = normalize_axis_index(axis, a.ndim)
    outer = a.shape[:axis] + a.shape[axis + 1 :]
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    result = None
    for index in np.ndindex(outer):
        where = (*index[:axis], ..., *index[axis:])
        part = plain_array(func1d(a[where], *args, **kwargs))
        if result is None:
            result = np.zeros(outer[:axis] + part.shape + outer[axis:], part.dtype)
        result[where] = part
    return result


@usual(np.apply_along_axis)
def _usual_apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    a, along = np.asarray(arr), pinned(axis)
    assume(a.ndim == 2 and along in (0, 1, -1, -2))
    rows = a if along % 2 else a.T
    first = np.asarray(func1d(rows[0], *args, **kwargs))
    result = np.zeros((len(rows), *first.shape), first.dtype)
    result[0] = first
    for at in range(1, len(rows)):
        result[at] = func1d(rows[at], *args, **kwargs)
    return result if along % 2 or not first.ndim else np.moveaxis(result, 0, -1)


@composite(
    np.apply_over_axes,
    samples=lambda: [sample(np.sum, real(2, 3, 4), [0, -1]), sample(np.cumsum, real(3), 0)],
)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    value = plain_array(a)
    for each in np.ravel(axes).tolist():
        axis = each + value.ndim if each < 0 else each
        reduced = func(value, axis)
        if reduced.ndim == value.ndim - 1:
            reduced = np.reshape(reduced, (*reduced.shape[:axis], 1, *reduced.shape[axis:]))
        elif reduced.ndim != value.ndim:
            raise ValueError("function is not returning an array of the correct shape")
        value = reduced
    return value
