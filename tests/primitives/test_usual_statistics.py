"""SciPy's distributions and special functions in static code and kernels, against SciPy and the dynamic form."""

import math

import numpy as np
import pytest
from kernels_kit import assert_compiled_as_plain
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from scipy.spatial.distance import cdist

from pullback import explain, grad, pushforward, value_and_grad
from pullback.api import passes
from pullback.jit.cache import forget_specialisations
from pullback.primitives.scipy.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
# Some lie outside most supports.
POINTS, COUNTS = np.array([-0.7, 0.25, 0.6, 1.1, 3.0]), np.array([-1, 0, 1, 1.5, 4])
DISTRIBUTIONS = [getattr(stats, cls.__name__.removesuffix("_gen")) for cls in FAMILIES]
SHAPES = {"binom": (6, 0.3), "betabinom": (6, 1.2, 0.8), "nbinom": (2.5, 0.4), "geom": (0.4,), "bernoulli": (0.3,)}
SHAPES |= {"genextreme": (0.6,), "genpareto": (-0.6,), "truncnorm": (0.2, 1.7)}


@pytest.fixture
def compare(use_form, monkeypatch):
    """Static code gives SciPy's value and the dynamic form's derivative, and by default needs no help from it."""

    def check(f, x, stays_static=True):
        # The cases share their code, which gets only so many specialisations.
        forget_specialisations()
        use_form("dynamic")
        wanted = grad(f)(x)
        use_form("static")
        with monkeypatch.context() as patch:
            if stays_static:
                patch.setattr(passes, "run_dynamic", lambda *_: pytest.fail("the call ran in dynamic form"))
            value, found = value_and_grad(f)(x)
        assert type(value) is type(f(x))
        assert_allclose(value, f(x), rtol=1e-12)
        assert_allclose(found, wanted, rtol=1e-9, atol=1e-13)

    return check


def total(values):
    return np.sum(np.exp(values) * np.arange(1, 6))


@pytest.mark.parametrize("dist", DISTRIBUTIONS, ids=lambda dist: dist.name)
def test_each_family(dist, compare):
    given, family = SHAPES.get(dist.name, (1.7, 2.6)[: dist.numargs]), FAMILIES[type(dist)]
    count = dist.numargs

    def shapes(p):
        return [given[at] if isinstance(given[at], int) else p[2 + at] for at in range(count)]

    def of_counts(p):
        frozen = dist(*shapes(p), loc=1)
        found = total(dist.logpmf(COUNTS, *shapes(p))) + total(frozen.pmf(COUNTS))
        if has_tail:
            found += total(frozen.cdf(2 * COUNTS) - frozen.sf(COUNTS) / 3) + total(frozen.logsf(COUNTS)) / 7
        return found

    def of_points(p):
        frozen = dist(*shapes(p), p[0], scale=p[1])
        found = total(dist.logpdf(POINTS, *shapes(p), loc=p[0], scale=p[1])) + total(frozen.pdf(POINTS))
        if has_tail:
            found += total(frozen.cdf(POINTS) - frozen.sf(POINTS) / 3) + total(frozen.logcdf(POINTS))
            found += total(frozen.logsf(POINTS)) / 7
        return found + frozen.ppf(p[0]) - frozen.isf(0.3) / 3 if has_quantile else found

    # Strings, since static code takes their truth as known.
    has_tail, has_quantile = ("yes" if each else "" for each in (family.tail, family.quantile))
    compare(of_counts if isinstance(dist, stats.rv_discrete) else of_points, np.array([0.1, 1.2, *given], float))
    if family.moments:
        compare(lambda p: dist(*shapes(p), p[0]).mean() * dist.std(*shapes(p)), np.array([0.1, 1.2, *given], float))


PRIOR, CLOUD = stats.norm(0.5, scale=2), stats.multivariate_normal([0.0, 1.0], [[2.0, 0.3], [0.3, 1.0]])
SHIFTED = type(stats.expon)(a=0.5, name="shifted")
PLANE, CUTS = RNG.normal(size=(9, 2)), np.array([-np.inf, 0.0, np.inf])
ENDS = np.linspace(0, 1, 4)


class Tilted(stats.rv_continuous):
    def _pdf(self, x, c):
        return c * np.exp(-c * x)


TILTED = Tilted(a=0.0)


def covariance(p):
    return np.outer(p, p) + np.eye(2)


USUAL = {
    "a frozen global": lambda p: PRIOR.logpdf(p).sum() + PRIOR.cdf(p[0]),
    "lists and integers": lambda p: stats.norm.logpdf([1, 2], [p[0], 3], 2).sum(),
    "singles as data": lambda p: stats.norm.pdf(np.float32(0.3), p[0], p[1]),
    "infinite limits": lambda p: stats.norm.cdf(CUTS - p[0]) @ POINTS[:3],
    "a far tail": lambda p: stats.norm.logsf(60 * p[0]),
    "the ends of a closed support": lambda p: stats.expon.logpdf(0.0, scale=p[0]) + stats.uniform.pdf(0, 0, p[1]),
    "a rate of zero": lambda p: stats.poisson.logpmf(0, p[0] - 0.7) + stats.bernoulli.logpmf(1, p[0] / 0.7),
    "slopes at a rate of zero": lambda p: (
        stats.poisson.pmf(COUNTS, p[0] - 0.7) @ POINTS + stats.poisson.sf(0, p[0] - 0.7)
    ),
    "rates of zero and one": lambda p: np.sum(POINTS @ stats.binom.pmf(COUNTS[:, None], 5, p - [0.7, 0.3])),
    "many trials at a rate of zero": lambda p: stats.binom.pmf([1, 1500], 3000, p[0] - 0.7).sum(),
    "too many successes": lambda p: stats.binom.pmf([2, 9], 5, p[0]).sum(),
    "a grid from zero": lambda p: np.sum(stats.gamma.pdf(ENDS, p[1], scale=p[0]) + stats.lognorm.pdf(ENDS, p[0])),
    "a slope at an end": lambda p: stats.gamma.pdf(0.7, 2, p[0]) + stats.weibull_min.pdf(0, 1, scale=p[1]),
    "both ends": lambda p: stats.beta.pdf(ENDS, p[1], 3 * p[0]).sum() + stats.beta.pdf(p[0] / 0.7, 3, 2),
    "a special shape": lambda p: stats.genextreme.logpdf(0.3, p[0] - 0.7) + stats.genpareto.sf(0.3, p[0] - 0.7),
    "half a line": lambda p: stats.truncnorm.logpdf(0.3, -p[0] / p[1], np.inf, p[0], p[1]),
    "moments": lambda p: stats.gamma.mean(p[0], 1, p[1]) + stats.norm.var(p, p[0]) @ p,
    "a multinomial mass": lambda p: stats.multinomial.pmf([1, 2], 3, p / p.sum()),
    "a share of zero": lambda p: stats.multinomial.pmf([[1, 2], [0, 3]], 3, [p[0] - 0.7, 1.7 - p[0]]) @ p,
    "multinomial": lambda p: stats.multinomial.logpmf([[1, 2], [3, 0]], 3, p / p.sum()).sum(),
    "from SciPy's source": lambda p: stats.gompertz.logpdf(POINTS[1:], p[0], scale=p[1]).sum(),
    "a subclass": lambda p: TILTED.logpdf(POINTS[1:], p[0]).sum() + TILTED.pdf(p[1], 1.5),
    "seeded draws": lambda p: stats.t.rvs(4, p, p[1], random_state=0) @ stats.gamma(2, 0, p[0]).rvs(2, random_state=1),
    "one draw": lambda p: stats.norm.rvs(p[0], p[1], random_state=np.random.default_rng(0)),
    "a normal": lambda p: stats.multivariate_normal.logpdf(PLANE, p, covariance(p)).sum(),
    "a frozen normal": lambda p: stats.multivariate_normal(p, p[0]).pdf(PLANE).sum() + CLOUD.logpdf(p),
    "Student's": lambda p: stats.multivariate_t.logpdf(PLANE, p, covariance(p), df=3 * p[1]).sum(),
    "Dirichlet's": lambda p: stats.dirichlet.logpdf(special.softmax(p), 2 * p),
    "a factor": lambda p: p @ linalg.cho_solve(c := linalg.cho_factor(covariance(p)), p) + c[0].sum(),
}
UNUSUAL = {
    "a negative scale": lambda p: np.nansum(stats.norm.logpdf(0.3, 0, p - 1)),
    "a negative shape": lambda p: np.nansum(stats.gamma.logpdf(0.3, p - 1)),
    "a logarithm at an end": lambda p: np.exp(stats.gamma.logpdf([0.0, 1.0], 2.5, scale=p[0])).sum(),
    "a large shape": lambda p: stats.t.logpdf(0.3, 1e9 * p[0], p[1]),
    "a far tail": lambda p: stats.gamma.logsf(300 * p[0], 2.0),
    "a missing point": lambda p: np.nansum(stats.poisson.logpmf([np.nan, 1.0], p[0])),
    "another support": lambda p: SHIFTED.pdf([0.2, 0.9], scale=p[0]).sum(),
    "one point": lambda p: stats.multivariate_normal.logpdf(PLANE[:1], p, covariance(p)),
    "one dimension": lambda p: stats.multivariate_normal.logpdf(POINTS, p[:1], p[1]).sum(),
}


@pytest.mark.parametrize("name", USUAL)
def test_usual_calls_are_static(name, compare):
    compare(USUAL[name], np.array([0.7, 1.3]))


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_arguments_go_to_the_dynamic_form(name, compare):
    compare(UNUSUAL[name], np.array([0.7, 1.3]), stays_static=False)


@pytest.mark.parametrize("name", ["a frozen global", "a normal", "a factor"])
def test_forward_mode_is_static(name, use_form, monkeypatch):
    use_form("static")
    x, along = np.array([0.7, 1.3]), np.array([1.0, -0.4])
    monkeypatch.setattr(passes, "run_dynamic", lambda *_: pytest.fail("the call ran in dynamic form"))
    assert_allclose(pushforward(USUAL[name], (x,), (along,))[1], grad(USUAL[name])(x) @ along, rtol=1e-10)


@pytest.mark.parametrize("call", [lambda p: stats.gamma.pdf(p), lambda p: stats.norm(p, 1, 2), lambda p: PRIOR.pdf()])
def test_a_wrong_call_raises_as_it_does_plainly(call):
    with pytest.raises(TypeError):
        grad(call)(0.5)


def test_a_frozen_distribution_that_is_returned_is_whole():
    _, frozen = grad(lambda x: (stats.norm(x).pdf(0.2), stats.norm(x)), has_aux=True)(0.5)
    assert frozen.mean() == 0.5 and frozen.dist.name == "norm"


def test_code_that_prints_runs_once(capsys):
    def f(scale):
        print("once")
        return np.nansum(stats.norm.logpdf(0.3, 0, scale))

    assert grad(f)(-1.0) == 0 and capsys.readouterr().out == "once\n"
    assert any("logpdf" in row.reason for row in explain(f, -1.0).rows)


def test_a_model_is_compiled():
    def f(p, x, counts):
        mean, r = x @ p[:2], np.exp(p[2])
        found = stats.t.logpdf(x[:, 0], 2 + r, mean).sum() + stats.halfcauchy.logpdf(r) + PRIOR.logcdf(mean).sum()
        found += stats.nbinom.logpmf(counts, r, special.expit(mean)).sum() + stats.beta(r, 2).logpdf(0.3)
        found += special.logsumexp(special.log_softmax(x * r, axis=1), axis=1, b=special.softmax(p[:2])).sum()
        return found + cdist(x * p[:2], x).sum() + cdist(x, x * r, "sqeuclidean").sum()

    assert_compiled_as_plain(f, RNG.normal(size=3), PLANE, RNG.poisson(3, 9))


def test_special_functions_whose_adjoints_have_helpers_are_compiled():
    def f(x):
        found = 0.0
        for each in x:
            found += math.lgamma(each) + special.digamma(each) + special.erfcx(each) + special.exprel(-abs(each))
            found += special.betaln(abs(each), 0.5) + special.boxcox(2.0, each / 99) + special.softplus(each)
        return found

    assert_compiled_as_plain(f, np.array([-2.4, -0.3, 0.2, 1.7, 25.0, 80.0, 300.0]))
