"""What one call's samples cannot show: aliasing, errors, ties and the stream of random numbers."""

import checks
import numpy as np
import pytest
from kit import Case, pos, rand

import pullback

PROGRAMS = []


def program(*args, raises=None, expect=None):
    def add(f):
        PROGRAMS.append(Case(f.__name__, f, args, {}, expect, raises, False, False, 1e-5))
        return f

    return add


@program(rand(2, 4))
def views_write_through(x):
    y = x * x
    np.flip(y, 1)[0, 0] *= x[1, 1]
    np.moveaxis(y, 0, 1)[1] += x[0, 0]
    np.hsplit(y, 2)[1][1] *= 2
    np.array_split(y, 3, axis=1)[2][0] *= x[1, 0]
    np.atleast_3d(y)[1, 0] *= y[0, 1]
    np.unstack(y)[0][2] = x[1, 2]
    np.rot90(np.squeeze(y[None], 0))[0] *= x[0, 2]
    return y


@program(rand(2, 3))
def copies_do_not(x):
    copies = [x.flatten(), np.tile(x, 1), np.roll(x, 0), np.pad(x, 0), np.repeat(x, 1), np.block([x])]
    copies += [np.r_[x], np.resize(x, x.shape), np.hstack([x]), np.delete(x, []), np.array(x)]
    for each in copies:
        each *= np.sin(each)
    return x, copies


@program(rand(3), 0.7)
def constant_buffers_turn_active(x, a):
    first, second, third = np.zeros((3, 3)), np.ones((2, 3)), np.full_like(x, 2.0)
    np.fill_diagonal(first, x)
    np.copyto(second, x, where=x > 0)
    np.place(second, second == 1, [a, 2 * a])
    third.put(-1, a)
    np.take(x, [2, 2, 0], out=first[0])
    np.concatenate([x[:1], [a, 1.0]], out=first[1])
    return first, second, third


@program(rand(4))
def constants_overwrite_active_elements(x):
    y = np.exp(x)
    np.put(y, [0], 1.0)
    np.putmask(y, np.arange(4) == 1, np.arange(4.0))
    np.copyto(y[3:], 0)
    return y * x


@program(rand(3), raises=IndexError)
def put_out_of_bounds(x):
    np.put(x, [3], x[0])


@program(rand(3), raises=TypeError)
def copyto_keeps_its_casting_rule(x):
    np.copyto(np.zeros(3, int), x)


@program(rand(3, 0), rand(2))
def empty_operands(x, v):
    joined = np.vstack([x, x]), np.column_stack([x, np.resize(v, 3)]), np.append(x, v)
    return joined, np.tile(x, 2), np.repeat(x, 2, 1), np.take(v, []), np.resize(x, 2), np.pad(x, 1)


@program(rand(3).astype(np.float32), 0.7)
def single_precision_stays(x, a):
    return np.r_[a, x], np.pad(x, 1, constant_values=a), np.insert(x, 1, a), np.full_like(x, a), x.tolist()


@program(rand(2, 3) + 1j * rand(2, 3) ** 2)
def complex_elements(z):
    return np.pad(z, 2, "reflect"), np.trace(z), np.repeat(z, 2, 0), z.item(1), np.vstack([z, z.real])


@program(np.array([1.0, 2.0, 1.0]), expect=(np.array([0.5, 1.0, 0.5]),))
def equal_elements_share(x):
    return np.unique(x)


@program(np.array([1.0, 2.0]), np.array([2.0, 3.0]), expect=(np.array([0.0, 0.5]), np.array([0.5, 0.0])))
def common_elements_share(x, y):
    return np.intersect1d(x, y)


@program(np.array([0.0, 1.0, 3.0, np.inf]), expect=(np.array([2.0, 0.5, 0.5, 0.0]),))
def interp_on_knots(x):
    return np.interp(x, [0, 1, 3], [0, 2, 3])


@program(0.2, 1.7)
def slices_with_active_ends(a, b):
    return np.r_[a:b:4j, a:b:0.4, b], np.mgrid[a:b:3j, 0:2], np.ogrid[a:b:0.4, 0:b:2j]


@program(rand(2, 3), rand(3))
def iterators(x, v):
    y, total = x * x, 0.0
    with np.nditer(y.T, op_flags=["readwrite"]) as elements:
        for element in elements:
            total = 0.5 * total + element
            element[...] = total
    cursor = np.nditer([x, v], flags=["multi_index"])
    while not cursor.finished:
        y[cursor.multi_index] += cursor[0] * cursor[1]
        cursor.iternext()
    squares = np.fromiter(map(lambda t: t * t, v), float)
    return y, squares, np.zeros(np.broadcast(x, v).shape) + v


@program(rand(3))
def inspecting_changes_nothing(x):
    with np.errstate(all="ignore"), np.printoptions(precision=2):
        np.testing.assert_allclose(x, x + 0)
        assert np.array2string(x) and np.finfo(x.dtype).eps and np.result_type(x, 1.0).kind == "f"
    return x[np.searchsorted(np.sort(x), x[0])] * x[np.where(x > 0)]


@program(rand(3), 0.7, np.random.default_rng(1))
@program(rand(3), 0.7, np.random.RandomState(1))
def draws_leave_the_stream_as_the_plain_call_does(x, s, rng):
    y = x * x
    rng.shuffle(y)
    drawn = [rng.normal(x, s), rng.normal(0, s), rng.uniform(-s, s, 2), rng.laplace(x, s), rng.gamma(2, s)]
    drawn += [rng.choice(x, 2, p=y / y.sum()), rng.permutation(x), rng.poisson(s) * s, rng.weibull(s)]
    return y, drawn, rng.random()


@program(rand(3), 0.7)
def module_functions_draw(x, s):
    np.random.seed(0)
    return np.random.normal(x, s) * np.random.rand(3), np.random.choice(x), np.random.randn() * s


@program(rand(3), pos(3, 3), "svd")
@program(rand(3), pos(3, 3), "eigh")
@program(rand(3), pos(3, 3), "cholesky")
def correlated_draws(mean, root, method):
    cov = root @ root.T + np.eye(3)
    ours = np.random.default_rng(0).multivariate_normal(mean, cov, 2, method=method)
    return ours, np.random.RandomState(0).multivariate_normal(mean, cov)


@program(rand(3, 4))
def permuted_along_an_axis_and_in_place(x):
    rng, y = np.random.default_rng(0), x * x
    rng.permuted(y, axis=1, out=y)
    return y, rng.permuted(x, axis=0)


@program(-0.7, raises=ValueError)
def negative_scale(s):
    return np.random.default_rng(0).normal(0, s)


@program(0.7, raises=pullback.DifferentiationError)
def rejection_sampler(a):
    return np.random.default_rng(0).gamma(a, 2.0)


@program(rand(3, 4), raises=pullback.DifferentiationError)
def copy_in_an_unknown_order(x):
    return x.T[::2].ravel("K")


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize("case", PROGRAMS, ids=lambda case: case.name)
def test_program(case, form, use_form):
    use_form(form)
    checks.reverse(pullback, case)
