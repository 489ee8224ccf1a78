"""Every rule and composite against finite differences, at the samples registered beside it."""

import contextlib
import copyreg
import dataclasses
import importlib
import itertools
import os
import sys
from collections.abc import Iterator

import checks
import numpy as np
import oracle
import orders
import pytest
from kit import Case

import pullback
from pullback.api import passes
from pullback.api.gradients import request_for
from pullback.errors import NotStatic, describe
from pullback.jit import cache
from pullback.primitives import registry, topics
from pullback.primitives.registry import Composite, Rule

for subject in topics.TOPICS:
    with contextlib.suppress(ImportError):
        importlib.import_module(subject)

if "scipy.sparse.linalg" in sys.modules:
    # The oracle copies every argument. A factorisation cannot be copied, and never changes.
    copyreg.pickle(sys.modules["scipy.sparse.linalg"].SuperLU, lambda factors: (lambda: factors, ()))

pytestmark = pytest.mark.filterwarnings(
    "ignore::numpy.exceptions.ComplexWarning",
    "ignore::RuntimeWarning",
    "ignore:Arrays of 2-dimensional vectors:DeprecationWarning",
)
NARROWING_CASTS = (np.float32, np.float16, np.complex64)

# Typed rules with some samples that static code declines. Any other must run all of its samples as static code.
PARTLY_STATIC = {
    # The result depends on an array's layout, or on whether it is copied.
    *("reshape", "ravel", "meshgrid"),
    # The number of axes or of results depends on lengths, or on the values in a list.
    *("squeeze", "transpose", "tile", "split", "pieces", "einsum", "tensordot"),
    # An operand is a list that mixes lists and arrays, or a `poly1d`.
    *("array", "flip", "rot90", "diagonal", "trace", "polyval"),
}

# Forward mode and second derivatives take one sample of each adjoint, unless this asks for all of every function.
EXHAUSTIVE = bool(os.environ.get("PULLBACK_TEST_ALL_SAMPLES"))


def as_case(function, sample, plain_result):
    def call(args, kwargs):
        return function(*args, **kwargs)

    def call_for_effect(args, kwargs):
        function(*args, **kwargs)
        return (*args,)

    def call_and_drain(args, kwargs):
        return list(itertools.islice(function(*args, **kwargs), 8))

    wrapper = (
        call_for_effect if plain_result is None else call_and_drain if isinstance(plain_result, Iterator) else call
    )
    return Case("sample", wrapper, (sample.args, sample.kwargs), {}, None, None, False, False, 1e-5)


def cases_for(function, entry):
    found = []
    for sample in entry.samples():
        # One adjoint serves `np.sin`, `math.sin` and `cmath.sin`, and each takes only some of its samples.
        try:
            result = function(*oracle.fresh(sample.args), **oracle.fresh(sample.kwargs))
        except (TypeError, ValueError, AttributeError):
            continue
        case = as_case(function, sample, result)
        if function in NARROWING_CASTS:
            # Rounding hides a small step from finite differences. A cast's derivative is exactly one.
            case = dataclasses.replace(case, expect=(tuple(np.ones(np.shape(arg)) for arg in sample.args), {}))
        found.append(case)
    assert found, "no sample suits this function"
    return found


def for_entries(condition):
    chosen = [
        pytest.param(function, entry, id=describe(function).removeprefix("a ").replace(" ", "-"))
        for function, entry in registry.entries().items()
        if condition(function, entry)
    ]
    return pytest.mark.parametrize(("function", "entry"), chosen)


def why_dynamic(case):
    """The reason that `pullback` has no static code for this case, or None."""
    # The samples share one wrapper, and a function gets static code for only so many patterns of types.
    cache.forget_specialisations()
    request = request_for(case.f, range(len(case.args)), detached=True)
    variant, _ = cache.specialised_call(case.f, oracle.fresh(case.args), {}, request)
    return str(variant) if isinstance(variant, NotStatic) else None


@for_entries(lambda _, entry: isinstance(entry, Rule | Composite))
def test_dynamic(function, entry, use_form):
    use_form("dynamic")
    for case in cases_for(function, entry):
        checks.reverse(pullback, case)


def check_static(case, monkeypatch):
    with monkeypatch.context() as patch:
        # Static code that raises is run again in dynamic form, which would hide its fault.
        patch.setattr(passes, "run_dynamic", lambda *_: pytest.fail("the call ran in dynamic form"))
        checks.reverse(pullback, case)


@for_entries(lambda _, entry: isinstance(entry, Rule) and entry.typed)
def test_static_rule(function, entry, monkeypatch):
    cases, reasons = cases_for(function, entry), []
    for case in cases:
        if reason := why_dynamic(case):
            reasons.append(reason)
        else:
            check_static(case, monkeypatch)
    assert len(reasons) < len(cases), reasons
    assert not reasons or function.__name__ in PARTLY_STATIC, reasons


@for_entries(lambda _, entry: isinstance(entry, Composite))
def test_static_composite(function, entry, monkeypatch):
    for at, case in enumerate(cases_for(function, entry)):
        if not why_dynamic(case):
            check_static(case, monkeypatch)
        elif EXHAUSTIVE or at == 0:
            # Regions of the body still run as static code.
            checks.reverse(pullback, case)


def formula_of(entry):
    return entry.adjoint if isinstance(entry, Rule) else entry.body


def result_of(case):
    return oracle.plain(case, oracle.fresh(case.args))


def points_for(function, entry, count):
    cases = cases_for(function, entry)
    varied = [case for case in cases if oracle.floats(case.args) and oracle.floats(result_of(case))]
    # The second sample is usually the first with arrays, and the last has the rarest options.
    chosen = varied if EXHAUSTIVE or len(varied) <= count else [varied[1], varied[-1]][:count]
    return [orders.Point(case) for case in chosen or cases[:1]]


FIRST_WITH_FORMULA = {}
for _function, _entry in registry.entries().items():
    if isinstance(_entry, Rule | Composite):
        FIRST_WITH_FORMULA.setdefault(formula_of(_entry), _function)


def is_checked(function, entry):
    """Samples of sparse matrices, splines and equations hold no floats. `test_rule_orders.py` has programs instead."""
    if not isinstance(entry, Rule | Composite) or not (EXHAUSTIVE or FIRST_WITH_FORMULA[formula_of(entry)] is function):
        return False
    return any(oracle.floats((sample.args, sample.kwargs)) for sample in entry.samples())


def has_own_tangent(function, entry):
    return isinstance(entry, Rule) and entry.tangent_rule not in (None, entry)


@for_entries(is_checked)
def test_forward_and_second_order(function, entry, use_form):
    use_form("dynamic")
    for point in points_for(function, entry, 1):
        for check in (orders.forward, *orders.SECOND):
            check(point)


@for_entries(has_own_tangent)
def test_own_tangent(function, entry, use_form):
    use_form("dynamic")
    for case in cases_for(function, entry):
        orders.forward(orders.Point(case))


@for_entries(lambda function, entry: has_own_tangent(function, entry) or (EXHAUSTIVE and is_checked(function, entry)))
def test_static_forward(function, entry, monkeypatch):
    for point in points_for(function, entry, 2):
        cache.forget_specialisations()
        request = passes.request_for(point.f, (0, 1), False, mode="forward")
        variant, _ = cache.specialised_call(point.f, point.args + point.v, {}, request)
        with monkeypatch.context() as patch:
            if not isinstance(variant, NotStatic):
                patch.setattr(passes, "run_dynamic", lambda *_: pytest.fail("the call ran in dynamic form"))
            orders.forward(point)
        orders.hessian_product(point)
