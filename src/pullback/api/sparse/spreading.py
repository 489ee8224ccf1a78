"""The marks of a call's result, from those of its operands. No rule here reads the value of a float."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pullback.api.sparse.calls import Call, arrays_in, curved, curved_pairs, everything, for_each, is_elementwise
from pullback.api.sparse.graph import Marks
from pullback.primitives.adjoints import adjoint_of
from pullback.primitives.registry import Linearity, Rule
from pullback.primitives.tables import FunctionTable
from pullback.support.einsum import labels_of
from pullback.tree import is_float

# It gives None for a form of call that it does not cover.
Spreader = Callable[[Call], Marks | None]
_SPREADERS = FunctionTable[Spreader]()
_spreads = _SPREADERS.add
_OWN = "pullback.primitives."


def has_fixed_shape(function: object, rule: Rule | None) -> bool:
    """Whether the floats that it is differentiated in have no say in the shape of its result."""
    return is_elementwise(function, rule) or bool(rule and (rule.linearity or _SPREADERS.get(function)))


def spread(call: Call) -> Marks:
    """They mirror the result, and share memory with no others."""
    if is_elementwise(call.function, call.rule):
        for a, b in curved_pairs(call.function, call.rule, call.active) if call.graph.curved else ():
            call.graph.pairs(call.marks[a], call.marks[b])
        return for_each(call, *(call.marks[at] for at in call.active))
    spreader = _SPREADERS.get(call.function) or (_moved if call.rule.linearity is Linearity.LINEAR else None)
    found = spreader(call) if spreader else None
    if found is None:
        found = for_each(call, curved(call, everything(call, call.active)))
    return found


def _mapped(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    if isinstance(value, list | tuple):
        parts = ([None] * len(value) if other is None else other for other in others)
        return [_mapped(function, *items) for items in zip(value, *parts, strict=True)]
    return function(value, *others)


@_spreads(
    """append dstack joined_by flipud fliplr rot90 rollaxis matrix_transpose meshgrid resize sliding_window_view
    diagflat broadcast_arrays choose pad python_number python_numbers item tolist array_of_items require __array__""",
    "numpy:generic",
    "numpy.lib.stride_tricks",
    _OWN + "numpy.joins",
    _OWN + "numpy.conversions",
)
def _moved(call: Call) -> Marks | None:
    """A function that only moves elements moves their positions too. Random numbers show whether it is one."""
    if call.option("mode", "wrap") in ("maximum", "minimum", "median"):
        return None
    varying, table = adjoint_of(call.rule).varying, [np.zeros(1, np.int64)]
    size = 1

    def numbered(value: Any, marks: Marks | None) -> Any:
        nonlocal size
        if value is None or isinstance(value, str):
            return value
        places = np.zeros_like(value, float)
        if marks is not None:
            table.append(np.ravel(marks).astype(np.int64))
            places[...] = np.arange(size, size := size + places.size).reshape(places.shape)
        return places if isinstance(value, np.ndarray) else places[()]

    given = [
        _mapped(numbered, value, marks) if name in varying else np.dtype(float) if name == "dtype" else value
        for name, value, marks in zip(call.names, call.values, call.marks, strict=True)
    ]
    noise = _noise(size.bit_length())

    def noisy(places: Any) -> Any:
        if not is_float(places):
            return places
        made = np.empty_like(places)
        made[...] = noise[np.asarray(places, np.intp)]
        return made if isinstance(places, np.ndarray) else made[()]

    moved = call.again(given)
    if not all(np.isrealobj(each) and np.all((each >= 0) & (each < size)) for each in arrays_in(moved)):
        return None
    shaken = call.again(
        [_mapped(noisy, x) if name in varying else x for name, x in zip(call.names, given, strict=True)]
    )
    if not all(map(np.array_equal, arrays_in(shaken), arrays_in(_mapped(noisy, moved)))):
        return None
    marks = np.concatenate(table)
    return _mapped(lambda places: np.array(marks[np.asarray(places, np.intp)]), moved)


@functools.lru_cache(maxsize=4)
def _noise(bits: int) -> Any:
    made = np.random.default_rng(0).uniform(1, 2, 1 << bits)
    made[0] = 0
    return made


@_spreads("array asarray asanyarray ascontiguousarray asfortranarray copy __copy__ astype")
def _copied(call: Call) -> Marks:
    return call.marks_at(0).reshape(call.shape).copy()


def _axes(axis: Any) -> Any:
    return None if axis is None else np.ravel(axis).astype(int).tolist()


@_spreads(
    """sum mean prod max amax min amin var std median nansum nanmean nanprod nanmax nanmin nanvar nanstd nanmedian norm
    vector_norm average logsumexp _log_sum _length exact_sum""",
    "numpy.linalg",
    "scipy.linalg",
    "scipy.special",
    _OWN + "numpy.ufuncs",
    _OWN + "python.builtins",
)
def _reduced(call: Call) -> Marks | None:
    if isinstance(call.result, tuple) or call.names[0] not in ("a", "x", "items") or not np.ndim(call.values[0]):
        return None
    lanes = call.graph.across(call.marks_at(0), _axes(call.option("axis")))
    if lanes.size != math.prod(call.shape):
        return None
    others = [everything(call, rest)] if (rest := [at for at in call.active if at]) else []
    marks = call.graph.union(call.shape, lanes.reshape(call.shape), *others)
    return marks if call.function.__name__ == "average" and call.active == [0] else curved(call, marks)


@_spreads(
    "sort partition softmax log_softmax fft ifft rfft irfft dct idct dst idst unwrap cumprod cumulative_prod",
    "numpy.fft",
    "scipy.fft",
    "scipy.special",
)
def _mixed_along_an_axis(call: Call) -> Marks | None:
    if call.active != [0] or not np.ndim(call.values[0]):
        return None
    lanes = call.graph.across(call.marks_at(0), _axes(call.option("axis")))
    return for_each(call, curved(call, lanes.ravel() if lanes.size == 1 else lanes))


@_spreads("cumsum")
def _accumulated(call: Call) -> Marks:
    marks, axis = call.marks_at(0).reshape(call.shape), call.option("axis") or 0
    made = call.graph.count + np.arange(marks.size).reshape(marks.shape)
    before = np.roll(made, 1, axis)
    np.moveaxis(before, axis, 0)[:1] = 0
    return call.graph.union(call.shape, before, marks)


@_spreads("diff")
def _differenced(call: Call) -> Marks | None:
    marks, axis = call.marks_at(0), call.option("axis")
    rim = [1 if at == axis % marks.ndim else length for at, length in enumerate(marks.shape)]
    ends = {name: call.marks_at(at) for at, name in enumerate(call.names) if name in ("prepend", "append")}
    ends = {name: end if end.ndim else np.full(rim, end) for name, end in ends.items()}
    marks = np.concatenate(
        [each for each in (ends.get("prepend"), marks, ends.get("append")) if each is not None], axis
    )
    if not math.prod(call.shape):
        return None
    return call.graph.across(sliding_window_view(marks, call.option("n") + 1, axis), [-1])[..., 0].copy()


@_spreads("trace")
def _traced(call: Call) -> Marks:
    diagonal = np.diagonal(call.marks_at(0), *map(call.option, ("offset", "axis1", "axis2")))
    return for_each(call, call.graph.across(diagonal, [-1])[..., 0])


@_spreads("unbroadcast", "pullback.support.shapes")
def _unbroadcast(call: Call) -> Marks:
    marks = call.marks_at(0)
    shape = ((1,) * marks.ndim + call.shape)[len(call.shape) :]
    return for_each(call, call.graph.across(marks, [at for at, n in enumerate(shape) if n == 1]).reshape(call.shape))


@_spreads("added_at extreme_at log_sum_at", "pullback.support.scatter")
def _scattered_into(call: Call) -> Marks:
    size = math.prod(call.shape)
    targets = np.arange(size).reshape(call.shape)[call.option("indices")]
    sent = call.graph.scattered(size, targets, call.marks_at(1)).reshape(call.shape)
    return curved(call, call.graph.union(call.shape, call.marks_at(0), sent))


@_spreads("bincount summed_into", "pullback.support.scipy.sparse")
def _binned(call: Call) -> Marks:
    targets = np.asarray(call.option("x" if "x" in call.names else "slots"), np.intp)
    return call.graph.scattered(len(call.result), targets, call.marks_at(call.active[0]))


@_spreads("times", "pullback.support.scipy.sparse")
def _times_sparse(call: Call) -> Marks:
    rows, columns, width = call.option("rows"), call.option("columns"), math.prod(call.shape[1:])
    data, x = call.marks_at(0)[:, None], call.marks_at(1).reshape(len(call.values[1]), width)[columns]
    call.graph.pairs(data, x)
    terms = x if call.marks[0] is None else call.graph.union(x.shape, data, x)
    targets = rows.astype(np.intp)[:, None] * width + np.arange(width)
    return call.graph.scattered(math.prod(call.shape), targets, terms).reshape(call.shape)


@_spreads("interp polyval")
def _at_points(call: Call) -> Marks | None:
    """Each result depends on its own point, and on all of the table or the coefficients."""
    at = call.names.index("x")
    if call.marks_at(at).shape != call.shape:
        return None
    others = everything(call, [each for each in call.active if each != at])
    return curved(call, call.graph.union(call.shape, call.marks_at(at), others))


@_spreads("convolve fftconvolve oaconvolve correlate correlated_inside", "scipy.signal", _OWN + "scipy.images")
def _convolved(call: Call) -> Marks | None:
    """Whatever the mode, the result is the middle of the full one. Correlation rounds that middle the other way."""
    at = int(np.size(call.values[1]) > np.size(call.values[0]))
    signal, window = call.marks_at(at), np.shape(call.values[1 - at])
    is_reversed = at and call.function.__name__.startswith("correlate")
    if is_reversed or "axes" in call.names or not 0 < len(window) == signal.ndim == len(call.shape) or 0 in call.shape:
        return None
    windows = sliding_window_view(np.pad(signal, [(length - 1,) * 2 for length in window]), window)
    middle = tuple(slice((n - m) // 2, (n - m) // 2 + m) for n, m in zip(windows.shape, call.shape, strict=False))
    near = call.graph.across(windows[middle], range(signal.ndim, windows.ndim)).reshape(call.shape)
    weights = everything(call, [1 - at])
    call.graph.pairs(signal, weights)
    return call.graph.union(call.shape, near, weights)


@_spreads(
    "inv det slogdet cofactors cholesky solve eigh eigvalsh svdvals pinv expm",
    "numpy.linalg",
    "scipy.linalg",
    "pullback.support.matrices",
)
def _on_stacks(call: Call) -> Marks | None:
    """Each matrix of a stack is on its own."""
    stack = np.shape(call.values[0])[:-2]
    results = call.result if isinstance(call.result, tuple) else [call.result]
    shapes = [np.shape(call.values[at]) for at in call.active]
    if not stack or any(len(shape) != len(stack) + 2 or shape[:-2] != stack for shape in shapes):
        return None
    if any(np.ndim(value) > len(stack) + 2 for value in call.values) or any(
        np.shape(each)[: len(stack)] != stack for each in results
    ):
        return None
    lanes = (call.graph.across(call.marks_at(at), [-2, -1])[..., 0, 0] for at in call.active)
    marks = curved(call, call.graph.union(stack, *lanes))
    found = [
        call.graph.union(np.shape(each), marks.reshape(stack + (1,) * (np.ndim(each) - len(stack)))) for each in results
    ]
    return found if isinstance(call.result, tuple) else found[0]


@_spreads("cross space_cross plane_cross", "numpy.linalg", _OWN + "numpy.products")
def _crossed(call: Call) -> Marks | None:
    if any(call.option(name, -1) not in (-1, None) for name in ("axis", "axisa", "axisb", "axisc")):
        return None
    lanes = [call.graph.across(call.marks_at(at), [-1]) for at in (0, 1)]
    call.graph.pairs(*lanes)
    is_number = len(call.shape) < max(each.ndim for each in lanes)
    return for_each(call, *(each[..., 0] if is_number else each for each in lanes))


def _subscripts(call: Call) -> str | None:
    """A product as `einsum` writes it."""
    name, (a, b) = call.function.__name__, map(np.ndim, call.values[:2])
    if {"axes", "axis", "keepdims"} & set(call.names) and name != "tensordot":
        return None
    left, right = string.ascii_lowercase[:a], string.ascii_uppercase[:b]
    if name == "einsum":
        return call.values[0] if isinstance(call.values[0], str) else None
    if name == "matmul":
        rows, columns = "i" * (a > 1), "k" * (b > 1)
        return f"...{rows}j,...j{columns}->...{rows}{columns}"
    if name in ("vecdot", "matvec", "vecmat"):
        return {"vecdot": "...j,...j->...", "matvec": "...ij,...j->...i", "vecmat": "...j,...jk->...k"}[name]
    axes: Any
    if name == "vdot" or (name == "outer" and a == b == 1):
        return ("i,i->" if name == "vdot" else "i,j->ij") if a == b == 1 else None
    axes = call.option("axes") if name == "tensordot" else (-1, -2 if name == "dot" and b > 1 else -1) if a and b else 0
    axes = (range(-int(axes), 0), range(int(axes))) if isinstance(axes, int | np.integer) else map(_axes, axes)
    for mine, theirs in zip(*axes, strict=True):
        right = right.replace(right[theirs], left[mine])
    return (
        None
        if name == "outer"
        else f"{left},{right}->{''.join(x for x in left + right if (x in left) != (x in right))}"
    )


@_spreads("einsum matmul dot tensordot inner outer vdot vecdot matvec vecmat", "operator", "numpy.linalg")
def _contracted(call: Call) -> Marks | None:
    if (subscripts := _subscripts(call)) is None:
        return None
    first = int(call.function.__name__ == "einsum")
    positions = range(first, first + subscripts.count(",") + 1)
    terms, output = labels_of(subscripts, tuple(np.ndim(call.values[at]) for at in positions))
    labels = {at: term for at, term in zip(positions, terms, strict=True) if at in call.active}

    def along(at: int, kept: str) -> Marks:
        """An operand's marks with these axes, joined across its others."""
        own = "".join(dict.fromkeys(labels[at]))
        order = "".join(x for x in kept if x in own) + "".join(x for x in own if x not in kept)
        marks = np.asarray(np.einsum(f"{labels[at]}->{order}", call.marks_at(at)))
        joined = call.graph.across(marks, [axis for axis, x in enumerate(order) if x not in kept])
        return joined.reshape([joined.shape[order.index(x)] if x in own else 1 for x in kept])

    for a, b in itertools.combinations(labels, 2) if call.graph.curved else ():
        shared = "".join(x for x in dict.fromkeys(labels[a]) if x in labels[b])
        call.graph.pairs(along(a, shared), along(b, shared))
    return for_each(call, *(along(at, output) for at in labels))
