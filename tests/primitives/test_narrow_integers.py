"""A constant's integer dtype must not change a derivative, where it does not change the function's value."""

import numpy as np
import oracle
import pytest
from test_rules import EXHAUSTIVE, cases_for, for_entries, is_checked

import pullback
from pullback.jit import cache
from pullback.primitives.registry import Rule

pytestmark = pytest.mark.filterwarnings("ignore")


def whole_numbers(value):
    """Small ones, ones whose squares leave a byte, and zeros."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.ndarray):
        return
    if np.asarray(value).dtype.kind in "if":
        for scale in (1, 40, 0):
            yield np.minimum(np.rint(np.abs(np.nan_to_num(value)) * scale), 250).astype(np.int64)[()]


def with_constant(function, args, kwargs, place, constant):
    """A function of the other arguments, and those arguments."""
    if isinstance(place, str):
        others = {name: value for name, value in kwargs.items() if name != place}
        given = (args, others, {place: constant})
        return lambda args, others, fixed: function(*args, **others, **fixed), given
    given = (args[:place], constant, args[place + 1 :], kwargs)
    return lambda before, fixed, after, kwargs: function(*before, fixed, *after, **kwargs), given


def finite_result(f, args):
    try:
        result = f(*oracle.fresh(args))
    except Exception:
        return None
    floats = oracle.floats(result).values()
    return result if floats and all(np.all(np.isfinite(each)) for each in floats) else None


def derivatives(f, args, result):
    """The value, a gradient and a tangent, or None for a refusal."""
    cache.forget_specialisations()
    rng = np.random.default_rng(0)
    dy, along = oracle.noise_like(result, rng), oracle.noise_like(args, rng)
    try:
        y, back = pullback.pullback(f, *oracle.fresh(args))
        return y, back(dy), pullback.pushforward(f, oracle.fresh(args), along)[1]
    except pullback.DifferentiationError:
        return None


def pairs_for(function, case):
    """Calls that differ only in one constant's dtype, and give the same result."""
    args, kwargs = case.args
    for place, value in (*enumerate(args), *kwargs.items()):
        for wide in whole_numbers(value):
            calls = [with_constant(function, args, kwargs, place, each) for each in (wide, wide.astype(np.uint8))]
            results = [finite_result(*call) for call in calls]
            if any(result is None for result in results) or not oracle.floats(calls[0][1]):
                continue
            try:
                oracle.require_same(*results, "value")
            except oracle.Mismatch:
                continue
            yield f"argument {place} as {wide!r}", calls, results[0]


@pytest.mark.sweep
@for_entries(is_checked)
def test_bytes_act_as_wide_integers(function, entry, use_form):
    cases = cases_for(function, entry)
    has_static_form = isinstance(entry, Rule) and entry.typed
    for case in cases if EXHAUSTIVE else cases[:2]:
        forms = ["dynamic", "static"] if EXHAUSTIVE or (has_static_form and case is cases[0]) else ["dynamic"]
        for what, (wide, narrow), result in pairs_for(function, case):
            use_form("dynamic")
            expected = derivatives(*wide, result)
            for form in forms if expected else ():
                use_form(form)
                oracle.require_same(derivatives(*narrow, result), expected, f"{form}, {what}")


def powers_in_a_loop(x, exponents):
    total = 0.0
    for at in range(len(x)):
        total += x[at] ** exponents[at] + exponents[at] ** x[at]
    return total


@pytest.mark.parametrize("form", ["dynamic", "static", "compiled"])
@pytest.mark.parametrize("f", [powers_in_a_loop, lambda x, n: np.sum(x**n + n**x)])
def test_exponents_that_are_bytes(f, form, use_form):
    use_form(form)
    x, n = np.array([0.5, 1.5]), np.array([3, 200], np.uint8)
    expected = n * x ** (n - 1.0) + np.log(1.0 * n) * (1.0 * n) ** x
    np.testing.assert_allclose(pullback.grad(f)(x, n), expected, rtol=1e-13)


def test_a_bare_mask_is_not_copied_to_be_multiplied():
    assert "dy * mask," in pullback.source(lambda x, mask: x * mask, np.ones(3), np.ones(3, bool))
