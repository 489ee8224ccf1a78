"""NumPy's functions that make, rearrange, search and reduce arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.markers import stop_gradient
from pullback.primitives.formulas import formula
from pullback.primitives.formulas.common import is_double, require, require_finite
from pullback.primitives.numpy.moments import beyond_one
from pullback.primitives.numpy.ufuncs import _log_sum

# New arrays


@formula(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    columns = N if M is None else M
    require(N >= 0 and columns >= 0)
    return (np.arange(N)[:, None] + k >= np.arange(columns)).astype(dtype)


@formula(np.indices)
def _indices(dimensions: Any, dtype: Any = int) -> Any:
    for length in dimensions:
        require(length >= 0)
    return np.stack(np.meshgrid(*[np.arange(length) for length in dimensions], indexing="ij")).astype(dtype)


@formula(np.vander)
def _vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1 or not is_double(x):
        return NotImplemented
    count = len(x) if N is None else N
    found = np.ones((len(x), count))
    for row in range(len(x)):
        power = np.float64(1.0)
        for column in range(1, count):
            power = power * x[row]
            found[row, column if increasing else count - 1 - column] = power
    return found


@formula(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    return NotImplemented if np.ndim(base) else np.power(base, np.linspace(start, stop, num, endpoint))


@formula(np.geomspace)
def _geomspace(start: Any, stop: Any, num: Any = 50) -> Any:
    require(start > 0 and stop > 0 and num > 1)
    found = np.logspace(np.log10(np.float64(start)), np.log10(np.float64(stop)), num)
    found[0], found[-1] = start, stop
    return found


@formula(np.diagflat)
def _diagflat(v: Any, k: Any = 0) -> Any:
    return np.diag(np.ravel(v), k)


# Rearranging


@formula(np.matrix_transpose)
def _matrix_transpose(x: Any, /) -> Any:
    return np.swapaxes(x, -1, -2)


@formula(np.rot90)
def _rot90(m: Any, k: Any = 1) -> Any:
    if k % 4 == 0:
        return m[:]
    if k % 4 == 2:
        return m[::-1, ::-1]
    return np.swapaxes(m[:, ::-1] if k % 4 == 1 else m[::-1], 0, 1)


@formula(np.atleast_3d)
def _atleast_3d(a: Any, /) -> Any:
    return a if np.ndim(a) > 2 else np.atleast_2d(a)[:, :, None]


@formula(np.dstack)
def _dstack(tup: Any) -> Any:
    return np.concatenate([_atleast_3d(each) for each in tup], 2)


@formula(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Any:
    shape = np.shape(sum([np.zeros(np.shape(each)) for each in args]))
    return tuple([np.broadcast_to(each, shape) for each in args])


@formula(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    flat, like = np.ravel(a), np.empty(new_shape)
    return np.reshape(flat[np.arange(like.size) % len(flat)], like.shape)


# Picking and searching


@formula(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    return np.take(a, np.flatnonzero(condition), axis) if np.ndim(condition) == 1 else NotImplemented


@formula(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return np.take(arr, np.flatnonzero(condition))


@formula(np.choose)
def _choose(a: Any, choices: Any) -> Any:
    require(np.all((a >= 0) & (a < len(choices))))
    found = np.where(a == 0, choices[0], choices[0])
    for at, choice in enumerate(choices):
        found = np.where(a == at, choice, found)
    return found


@formula(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins = np.asarray(bins)
    require(np.all(bins[:-1] <= bins[1:]))
    return np.searchsorted(bins, x, "left") if right else np.searchsorted(bins, x, "right")


@formula(np.isin)
def _isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    element, among = np.asarray(element), np.ravel(np.asarray(test_elements))
    if element.dtype != among.dtype or assume_unique is not False:
        return NotImplemented
    among = np.sort(among)
    return (among[np.minimum(np.searchsorted(among, element), len(among) - 1)] == element) != bool(invert)


@formula(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = np.asarray(a1), np.asarray(a2)
    if a1.ndim != a2.ndim:
        return NotImplemented
    # The comparison must fit whatever the shapes are.
    count = min(a1.size, a2.size)
    return bool(np.all(np.ravel(a1)[:count] == np.ravel(a2)[:count])) if a1.shape == a2.shape else False


@formula(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    rest, found = np.int64(indices), []
    for length in shape[::-1]:
        require(length > 0)
        found.append(rest % length)
        rest = rest // length
    require(np.all(rest == 0))
    return tuple(found[::-1])


# Reductions


def _without_nan(a: Any, axis: Any, stand_in: float) -> Any:
    """NumPy warns where all is NaN. A stand-in must not tie with an element."""
    require(np.all(np.any((a == a) & (a != stand_in), axis)))
    return np.where(a == a, a, stand_in)


@formula(np.nanmax)
def _nanmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(_without_nan(np.asarray(a), axis, -np.inf), axis, keepdims=keepdims)


@formula(np.nanmin)
def _nanmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.min(_without_nan(np.asarray(a), axis, np.inf), axis, keepdims=keepdims)


@formula(np.nanargmax)
def _nanargmax(a: Any, axis: Any = None) -> Any:
    return np.argmax(_without_nan(np.asarray(a), axis, -np.inf), axis) if is_double(a) else NotImplemented


@formula(np.nanargmin)
def _nanargmin(a: Any, axis: Any = None) -> Any:
    return np.argmin(_without_nan(np.asarray(a), axis, np.inf), axis) if is_double(a) else NotImplemented


@formula(np.nanvar)
def _nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    deviations = np.where(a == a, a - np.nanmean(a, axis, keepdims=True), 0.0)
    degrees = np.sum(a == a, axis, keepdims=keepdims) - ddof
    require(np.all(degrees > 0))
    return np.sum(deviations * deviations, axis, keepdims=keepdims) / degrees


@formula(np.nanstd)
def _nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(np.nanvar(a, axis, ddof=ddof, keepdims=keepdims))


@formula(np.nanmedian)
def _nanmedian(a: Any) -> Any:
    flat = np.ravel(a)
    return np.median(flat[flat == flat])


@formula(_log_sum)
def _log_of_sum(a: Any, ufunc: Any, axis: Any, keepdims: Any) -> Any:
    if ufunc is not np.logaddexp or not is_double(a):
        return NotImplemented
    require_finite(shift := np.max(stop_gradient(a), axis, keepdims=True))
    # Beside the largest, the others may be too small to change a sum, and yet be all of its logarithm.
    powers, is_largest = np.exp(a - shift), a == shift
    rest = np.sum(np.where(is_largest, powers - 1.0, powers), axis, keepdims=keepdims)
    rest = rest + (np.sum(is_largest, axis, keepdims=keepdims) - 1)
    return np.sum(shift, axis, keepdims=keepdims) + np.log1p(rest)


@formula(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Any, b: Any, /, *, axis: Any = -1) -> Any:
    if np.ndim(a) != np.ndim(b) and axis != -1:
        return NotImplemented
    require(np.shape(a)[axis] == np.shape(b)[axis])
    return np.sum(np.conjugate(a) * b, axis)


@formula(beyond_one)
def _beyond_one(ratios: Any) -> Any:
    return (at := stop_gradient(ratios)) - np.clip(at, -1.0, 1.0)


@formula(np.unwrap)
def _unwrap(p: Any) -> Any:
    if np.ndim(p) != 1 or not is_double(p):
        return NotImplemented
    steps = np.diff(stop_gradient(np.asarray(p)))
    wrapped = np.mod(steps + np.pi, 2 * np.pi) - np.pi
    wrapped = np.where((wrapped == -np.pi) & (steps > 0), np.pi, wrapped)
    found = np.array(p)
    found[1:] += np.cumsum(np.where(np.abs(steps) < np.pi, 0.0, wrapped - steps))
    return found
