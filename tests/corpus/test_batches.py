"""On the corpus and the samples of the rules, `vmap` agrees with a loop, and sparse derivatives with dense ones."""

import contextlib
import functools
import os

import numpy as np
import oracle
import pytest
import scipy.ndimage
import scipy.signal
import scipy.special  # noqa: F401  Importing these loads their rules.
from forms import FOLDER, load
from kit import Case

import pullback
from pullback import tree
from pullback.api.derivatives import differentiated
from pullback.api.directions import Flat, Single
from pullback.api.passes import request_for
from pullback.api.sparse import spreading
from pullback.api.sparse.dynamic import record_of
from pullback.api.sparse.graph import pattern_of
from pullback.primitives import registry

EXHAUSTIVE = bool(os.environ.get("PULLBACK_TEST_ALL_SAMPLES"))
MOST_FLOATS = 150

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::PendingDeprecationWarning", "ignore::DeprecationWarning"
)


def is_small_and_real(case):
    """And repeatable, with a derivative."""
    if case.raises or case.may_refuse:
        return False
    with contextlib.suppress(Exception), contextlib.redirect_stdout(None), np.errstate(all="ignore"):
        ends = [case.args, *(case.f(*oracle.fresh(case.args), **oracle.fresh(case.kwargs)) for _ in range(2))]
        given, first, second = (pullback.destructure(each)[0] for each in ends)
        is_small = all(0 < len(each) <= MOST_FLOATS and each.dtype.kind == "f" for each in (given, first))
        return is_small and np.array_equal(first, second)
    return False


@functools.cache
def corpus(share):
    found = [(f"{path.stem}-{case.name}", case) for path in sorted(FOLDER.glob("*.py")) for case in load(path)]
    return [pytest.param(case, id=name) for name, case in found[:: 1 if EXHAUSTIVE else share] if is_small_and_real(case)]


def samples():
    """Those of the functions whose patterns are not simply dense or elementwise."""
    registry.lookup(scipy.signal.convolve), registry.lookup(object())
    seen = set()
    for function, entry in list(registry._entries.items()):
        if isinstance(entry, registry.Rule) and not entry.elementwise and spreading.has_fixed_shape(function, entry):
            for at, sample in enumerate(entry.samples()):

                def call(args, kwargs, function=function):
                    return function(*args, **kwargs)

                case = Case("sample", call, (sample.args, sample.kwargs), {}, None, None, False, False, 1e-5)
                way = spreading._SPREADERS.get(function.__name__), at
                if (EXHAUSTIVE or way not in seen) and is_small_and_real(case):
                    seen.add(way)
                    yield pytest.param(case, id=f"{function.__name__}-{at}")


def is_scalar(case):
    with contextlib.redirect_stdout(None), np.errstate(all="ignore"):
        return isinstance(case.f(*oracle.fresh(case.args), **oracle.fresh(case.kwargs)), float)


def positions(case):
    return tuple(at for at, arg in enumerate(case.args) if tree.flatten(arg, "an argument")[0])


def dense(f, case):
    args, request = oracle.fresh(case.args), request_for(f, positions(case), False)
    return Single(f, args, oracle.fresh(case.kwargs), request, Flat(differentiated(args, request))).matrix()


def require_close(found, expected, case):
    """In the lowest precision that the case has."""
    leaves = [expected, *tree.flatten(case.args, "the arguments")[1].values()]
    eps = max(np.finfo(np.asarray(each).dtype).eps for each in leaves)
    scale = np.max(np.abs(expected), initial=1, where=np.isfinite(expected))
    np.testing.assert_allclose(found, expected, rtol=0, atol=eps**0.7 * scale)


def require_same_jacobians(case):
    function = pullback.jacobian(case.f, positions(case), sparse=True)
    require_close(function(*oracle.fresh(case.args), **oracle.fresh(case.kwargs)).toarray(), dense(case.f, case), case)


@pytest.mark.parametrize("case", corpus(100))
def test_a_sparse_jacobian_is_the_dense_one(case):
    require_same_jacobians(case)


@pytest.mark.parametrize("case", [each for each in corpus(100) if is_scalar(each.values[0])])
def test_a_sparse_hessian_is_the_dense_one(case):
    try:
        expected = dense(pullback.grad(case.f, positions(case)), case)
    except pullback.DifferentiationError:
        pytest.skip("it has no second derivative")
    function = pullback.hessian(case.f, positions(case), sparse=True)
    require_close(function(*oracle.fresh(case.args), **oracle.fresh(case.kwargs)).toarray(), expected, case)


@pytest.mark.parametrize("case", list(samples()))
def test_the_pattern_of_a_rule_has_all_its_entries(case):
    flat, rebuild = pullback.destructure(case.args)

    def whole(vectors):
        return [pullback.destructure(case.f(*rebuild(vectors[0])))[0]]

    found = pattern_of(record_of(whole, [flat.astype(float)])).toarray()
    np.testing.assert_allclose(pullback.jacobian(lambda vector: whole([vector])[0])(flat)[~found], 0, atol=1e-14)


def is_mapped(arg):
    return type(arg) in (float, np.ndarray) and np.asarray(arg).dtype == float


@pytest.mark.parametrize("case", [each for each in corpus(100) if any(map(is_mapped, each.values[0].args))])
def test_vmap_is_a_loop(case):
    def batch():
        args = oracle.fresh(case.args)
        return [np.stack([arg, arg * (1 + 1e-4)]) if is_mapped(arg) else arg for arg in args], functools.partial(case.f, **oracle.fresh(case.kwargs))

    (args, f), axes = batch(), tuple(0 if is_mapped(arg) else None for arg in case.args)
    items = ([arg if axis is None else arg[at] for arg, axis in zip(args, axes, strict=True)] for at in range(2))
    try:
        expected = [oracle.fresh(f(*item)) for item in items]
        np.stack([pullback.destructure(each)[0] for each in expected])
    except Exception:
        pytest.skip("the function has no result of the same shape at a point nearby")
    args, f = batch()
    found = tree.flatten(pullback.vmap(f, axes)(*args), "the result")[1]
    for at, each in enumerate(expected):
        for path, leaf in tree.flatten(each, "the result")[1].items():
            require_close(found[path][at], np.asarray(leaf), case)
