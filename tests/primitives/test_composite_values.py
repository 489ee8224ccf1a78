"""Each composite for NumPy and the standard library against its original, on valid variations of its samples."""

import contextlib
import copy
import importlib
import itertools
import statistics
import warnings
from collections.abc import Iterator

import numpy as np
import pytest

import pullback
from pullback.errors import DifferentiationError, describe
from pullback.primitives import registry, topics
from pullback.primitives.registry import Composite

for subject in topics.TOPICS:
    if not subject.startswith("scipy"):
        importlib.import_module(subject)


def with_first(x, value):
    x = np.array(x)
    x.flat[:1] = value
    return x[()]


VARIATIONS = {
    "integers": lambda x: np.rint(3 * np.real(x)).astype(int),
    "bytes": lambda x: np.rint(60 * np.abs(x)).astype(np.uint8),
    "booleans": lambda x: np.real(x) > 0.6,
    "float32": lambda x: x.astype(np.complex64 if np.iscomplexobj(x) else np.float32),
    "complex": lambda x: x + 1j * np.cos(x),
    "list": lambda x: x.tolist(),
    "stack": lambda x: np.stack([x, 0.7 * x]),
    "square stack": lambda x: np.stack([x * (1 + at) for at in range(len(x) if x.ndim else 1)]),
    "stack of one": lambda x: x[None],
    "one axis fewer": lambda x: x[0] if x.ndim else np.array(x),
    "no rows": lambda x: x[:0] if x.ndim else np.zeros(0),
    "no columns": lambda x: x[..., :0] if x.ndim else x,
    "one row": lambda x: x[:1] if x.ndim else x,
    "one column": lambda x: x[..., :1] if x.ndim else x,
    "transposed": lambda x: np.array(x.T, order="C").T if x.ndim else x,
    "equal": lambda x: x * 0 + 0.1,
    "zeros": lambda x: x * 0,
    "negative": lambda x: -np.abs(x),
    "a zero": lambda x: with_first(x, 0),
    "a NaN": lambda x: with_first(x, np.nan),
    "an infinity": lambda x: with_first(x, np.inf),
}


WHOLE = ("integers", "bytes", "booleans")
# Variations that the original happens to accept, by the name of the composite.
OUTSIDE_THE_DOMAIN = {
    # Without a float nothing is active, and the original runs.
    **dict.fromkeys(["mean", "variance", "pvariance"], WHOLE),
    # The original gives the integer 0, which could not carry the derivative.
    "harmonic_mean": (*WHOLE, "a zero"),
    # Numbers that `statistics.stdev` rejects.
    "mean_and_stdev": (*WHOLE, "a NaN", "an infinity"),
    # A complex length, bin edge or fill of a real array, or an order of complex numbers.
    **dict.fromkeys(["window", "kaiser", "full_like", "call_vectorised"], ("complex",)),
    "histogramdd": ("complex", "a NaN"),
    # Bin edges that are missing or NaN.
    "histogram": ("no rows", "no columns", "a NaN"),
    # The sample's strides would reach beyond the array.
    "strided": ("bytes", "booleans", "float32", "no ", "one "),
    # NumPy measures the first axis of a list, whichever is split.
    "array_split": ("list",),
    # No unknowns, and a matrix of constants of integration.
    "tensorsolve": ("no ",),
    "polyint": ("stack of one",),
}


def is_data(value):
    if type(value) is list:
        return bool(value) and all(type(item) in (int, float) for item in value) and float in map(type, value)
    return type(value) in (float, complex) or (type(value) is np.ndarray and value.dtype.kind in "fc")


def varied(value, change, chosen, counter):
    """`value` with `change` applied to the operand at position `chosen`, or to all."""
    if is_data(value):
        if chosen not in (None, next(counter)):
            return copy.copy(value)
        made = change(np.array(value)[()])
        return made.tolist() if type(value) is not np.ndarray and isinstance(made, np.ndarray | np.generic) else made
    if type(value) in (list, tuple):
        return type(value)(varied(item, change, chosen, counter) for item in value)
    if type(value) is dict:
        return {key: varied(item, change, chosen, counter) for key, item in value.items()}
    return value


def variations(sample):
    call, counter = (sample.args, sample.kwargs), itertools.count()
    varied(call, lambda x: x, None, counter)
    count = next(counter)
    for name, change in VARIATIONS.items():
        for chosen in (None, *range(count if count > 1 else 0)):
            with contextlib.suppress(IndexError, ValueError):
                yield (
                    f"{name} in {'all' if chosen is None else chosen}",
                    varied(call, change, chosen, itertools.count()),
                )


def outcome(function, call):
    """The result and the arguments afterwards, or the exception."""
    args, kwargs = copy.deepcopy(call)
    try:
        result = function(*args, **kwargs)
        return list(itertools.islice(result, 8)) if isinstance(result, Iterator) else result, args
    except Exception as error:
        return error


def difference(found, expected, rtol):
    if isinstance(expected, np.poly1d):
        return difference(found.coeffs, expected.coeffs, rtol)
    if isinstance(expected, list | tuple):
        if not isinstance(found, type(expected)) or len(found) != len(expected):
            return f"{found!r} for {expected!r}"
        return next(filter(None, (difference(*pair, rtol) for pair in zip(found, expected, strict=True))), None)
    if not isinstance(expected, np.ndarray | np.generic | int | float | complex):
        return None
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return f"{found.dtype}{found.shape} for {expected.dtype}{expected.shape}"
    # Two formulas for one function may turn an infinity into NaN at different steps.
    finite = np.isfinite(expected)
    scale = np.max(np.abs(expected[finite]), initial=1.0) if expected.dtype.kind in "fc" else 0
    if np.any(np.isfinite(found) != finite) or not np.allclose(found[finite], expected[finite], 0, rtol * scale):
        return f"{found.ravel()[:4]} for {expected.ravel()[:4]}"
    return None


def faults(function, entry):
    for at, sample in enumerate(entry.samples()):
        for name, call in variations(sample):
            if name.startswith(OUTSIDE_THE_DOMAIN.get(entry.body.__name__, ())):
                continue
            if isinstance(expected := outcome(function, call), Exception):
                continue
            found = outcome(entry.body, call)
            if isinstance(found, Exception):
                fault = None if isinstance(found, DifferentiationError) else f"raises {found!r}"
            else:
                fault = difference(found, expected, 1e-3 if name.startswith(("float32", "bytes", "booleans")) else 1e-9)
            if fault:
                yield f"sample {at}, {name}: {fault}"


COMPOSITES = [
    pytest.param(function, entry, id=describe(function).replace(" ", "-"))
    for function, entry in registry.entries().items()
    if isinstance(entry, Composite)
    and ".scipy." not in entry.body.__module__
    and ".implicit." not in entry.body.__module__
]


@pytest.mark.parametrize(("function", "entry"), COMPOSITES)
def test_a_composite_computes_what_its_original_does(function, entry):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        assert list(faults(function, entry)) == []


def test_a_zero_without_weight_stays_out_of_a_harmonic_mean():
    y, back = pullback.pullback(lambda x: statistics.harmonic_mean([0.0, x, 4.0], [0, 1, 1]), 4.0)
    assert (y, *back()) == pytest.approx((4.0, 0.5))


def test_a_histogram_of_nothing():
    assert pullback.grad(lambda x: np.sum(np.histogram(x)[1]))(np.zeros(0)).shape == (0,)


@pytest.mark.parametrize("function", [np.nanquantile, np.nanpercentile])
def test_quantiles_whose_axes_numpy_mixes_up_are_refused(function):
    levels = np.array([[0.1, 0.2], [0.6, 0.7]])
    with pytest.raises(DifferentiationError, match="levels as a vector"):
        pullback.pullback(lambda x: function(x, levels, (0, 2)), np.arange(24.0).reshape(2, 3, 4))
