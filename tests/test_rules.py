"""Every rule and composite against finite differences, at the samples registered beside it."""

import contextlib
import copyreg
import dataclasses
import importlib
import itertools
import sys
from collections.abc import Iterator

import checks
import numpy as np
import oracle
import pytest
from kit import Case

import pullback
from pullback.errors import describe
from pullback.rules import registry, topics

for subject in topics.TOPICS:
    with contextlib.suppress(ImportError):
        importlib.import_module(subject)

if "scipy.sparse.linalg" in sys.modules:
    # The oracle copies every argument. A factorisation cannot be copied, and never changes.
    copyreg.pickle(sys.modules["scipy.sparse.linalg"].SuperLU, lambda factors: (lambda: factors, ()))

DIFFERENTIABLE = [(f, entry) for f, entry in registry.entries().items() if hasattr(entry, "samples")]
NAMES = [describe(f).removeprefix("a ").replace(" ", "-") for f, _ in DIFFERENTIABLE]


def as_case(function, sample, plain_result):
    keywords = list(sample.kwargs)

    def call(args, values):
        return function(*args, **dict(zip(keywords, values, strict=True)))

    def call_for_effect(args, values):
        function(*args, **dict(zip(keywords, values, strict=True)))
        return args

    def call_and_drain(args, values):
        return list(itertools.islice(call(args, values), 8))

    wrapper = (
        call_for_effect
        if plain_result is None
        else call_and_drain
        if isinstance(plain_result, Iterator)
        else call
    )
    return Case(
        "sample", wrapper, (sample.args, tuple(sample.kwargs.values())), {}, None, None, False, False, 1e-5
    )


NARROWING_CASTS = (np.float32, np.float16, np.complex64)


def as_cast_case(function, sample):
    """Rounding hides a small step from finite differences. A cast's derivative is exactly one."""
    case = as_case(function, sample, function(*sample.args))
    return dataclasses.replace(case, expect=(tuple(np.ones(np.shape(arg)) for arg in sample.args), ()))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize(("function", "entry"), DIFFERENTIABLE, ids=NAMES)
def test_rule(function, entry, form, use_form):
    use_form(form)
    checked = 0
    for sample in entry.samples():
        # One adjoint serves `np.sin`, `math.sin` and `cmath.sin`, and each takes only some of its samples.
        try:
            result = function(*oracle.fresh(sample.args), **oracle.fresh(sample.kwargs))
        except (TypeError, ValueError, AttributeError):
            continue
        narrows = function in NARROWING_CASTS
        checks.reverse(
            pullback, as_cast_case(function, sample) if narrows else as_case(function, sample, result)
        )
        checked += 1
    assert checked, "no sample suits this function"
