"""Subclasses of `ndarray`, classes that take over NumPy's functions, and arrays of objects."""

import copy
import math

import numpy as np
import pytest
from slopes_kit import X, programs, require_refused, require_right

import pullback

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

MASK = np.array([False, True, False, False, True, False])
MASKED = np.ma.array([1.5, 0.4, 3.0, 0.7, 0.0, 2.0], mask=MASK)
MATRIX = np.array([[1.0, 2.0, 0.5], [0.3, -1.0, 4.0], [2.5, 0.7, 1.1]]).view(np.matrix)


class Named(np.ndarray):
    def __array_finalize__(self, parent):
        self.name = getattr(parent, "name", "signal")


class Summarised(np.ndarray):
    def __array_finalize__(self, parent):
        self.total = float(np.sum(np.asarray(self) ** 2))


class Tripled(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return np.asarray(array) * 3


class Scaled(np.ndarray):
    """Its numbers are in units of `scale`."""

    def __new__(cls, values, scale):
        made = np.asarray(values).view(cls)
        made.scale = scale
        return made

    def __array_finalize__(self, parent):
        self.scale = getattr(parent, "scale", 1.0)

    def __array_ufunc__(self, ufunc, method, *inputs, out=None, **kwargs):
        plain = [each.view(np.ndarray) * each.scale if isinstance(each, Scaled) else each for each in inputs]
        result = super().__array_ufunc__(ufunc, method, *plain, **kwargs)
        if out is None:
            return Scaled(result, 1.0)
        out[0].view(np.ndarray)[...] = result / getattr(out[0], "scale", 1.0)
        return out[0]

    def __pow__(self, other):
        return super().__pow__(other)

    def __float__(self):
        return float(self.view(np.ndarray) * self.scale)


class Duck(np.lib.mixins.NDArrayOperatorsMixin):
    """It holds half of what it stands for."""

    def __init__(self, half):
        self.half = half

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return Duck(getattr(ufunc, method)(*[2 * e.half if isinstance(e, Duck) else e for e in inputs], **kwargs) / 2)

    def __array_function__(self, function, types, args, kwargs):
        first = [each.half for each in args[0]] if function is np.concatenate else args[0].half
        return Duck(function(first, *args[1:], **kwargs))


def updated(made, x):
    made *= x
    made[1:3] = x[:2] ** 2
    made += made[::-1].copy()
    return made


def column_written(x):
    made = MATRIX.copy()
    made[:, 0] = np.matrix(x[:3]).T
    return (made * made).sum()


def plain_updated(x):
    total = x * x
    total += Scaled(x, 3.0)
    return np.sum(total**2)


@programs(
    {
        "label": lambda x: (
            np.sum(np.sin(x.view(Named)[[0, 2, 2]]).reshape(3, 1).T @ x[:3]) * len((x.view(Named) * 2).name)
        ),
        "methods": lambda x: float(copy.copy(x.view(Named)).cumsum().std() + sum(np.sort(x.view(Named))[:2])),
        "written": lambda x: float(updated(np.ones(6).view(Named), x).prod()),
        "computed_attribute": lambda x: x.view(Summarised).total + (x.view(Summarised)[1:] * 3).total,
        "units": lambda x: float(np.sum(Scaled(x, 3.0) ** 2 * x + 1)) + math.sin(Scaled(x, 2.0).mean()),
        "active_unit": lambda x: float(np.cumsum(Scaled(X, x[0])[::2]).max()),
        "active_unit_at_one": lambda x: float(np.sum(Scaled(X, 2 * x[0]).cumsum())),
        "units_written": lambda x: float(updated(Scaled(np.ones(6), 3.0), x).sum()),
        "plain_updated": plain_updated,
        "in_a_list": lambda x: np.sum(np.array([Scaled(x[0], 3.0), Scaled(x[1], 2.0)]) ** 2),
        "duck": lambda x: np.mean(np.concatenate([np.exp(Duck(x)), x * Duck(X)])).half + np.add.reduce(Duck(x)).half,
    }
)
def test_a_class_is_followed_through_its_own_methods(f):
    require_right(f)


@programs(
    {
        "operand": lambda x: np.sum(x * MASKED) + (MASKED / x).mean() + np.sum(np.maximum(x, MASKED)),
        "ignored_by_numpy": lambda x: np.dot(x, MASKED) + np.concatenate([x, MASKED]).sum(),
        "weights": lambda x: np.average(x * MASKED, weights=X**2) + np.ma.average(x, weights=MASKED),
        "moments": lambda x: np.ma.array(x, mask=MASK).std() + np.ma.median(np.ma.masked_less(x, 0)),
        "domain": lambda x: np.ma.log(x).sum() + np.sum(np.exp(np.ma.masked_invalid(x)).filled(2.0)),
        "written": lambda x: np.sum(updated(MASKED.copy(), x).compressed() ** 2),
        "integrand": lambda x: np.trapezoid(x * MASKED) + np.trapezoid(MASKED, x),
        "masked_zero": lambda x: np.diff(np.ma.array(x - X, mask=MASK)).sum(),
        "matrix": lambda x: (x[:3] * MATRIX**2 * np.matrix(x[3:]).T)[0, 0] + np.sum(MATRIX @ x[:3]),
        "column_written": column_written,
        "inverse": lambda x: (np.asmatrix(np.outer(x[:3], x[3:])) + MATRIX).I.sum(axis=0).A1[1],
        "solve": lambda x: np.linalg.solve(x[0] * MATRIX, np.matrix(x[:3]).T).trace()[0, 0],
        "blocks": lambda x: np.linalg.norm(np.bmat([[MATRIX, np.matrix(x.reshape(3, 2))]])[1]),
    }
)
def test_masked_arrays_and_matrices(f):
    require_right(f)


def cells(x):
    made = np.empty((2, 2), object)
    made[0, 0], made[0, 1], made[1] = x[:3] * 2, {"k": x[3]}, x[4:]
    return made


class Measured:
    def __init__(self, value):
        self.value = value

    def __mul__(self, other):
        return Measured(self.value * other) if isinstance(other, float) else NotImplemented

    __rmul__ = __mul__


def measured(x):
    scaled = np.vectorize(lambda each: each * 2.0, otypes=[object])(Measured(x[0]) * X)
    return np.vectorize(lambda each: each.value, otypes=[float])(scaled) @ x + (x * Measured(x[1]))[2].value


def doubled(x):
    made = np.array([x[0], x[1]], object)
    made *= 2
    return made[0] * made[1]


@programs(
    {
        "references": lambda x: np.sum(cells(x).T.copy()[0, 0] ** 2) * cells(x).ravel().tolist()[1]["k"],
        "converted": lambda x: np.prod(cells(x)[1].astype(float)) + np.sum(np.array(x, object).astype(float) ** 2),
        "ragged": lambda x: sum(np.sum(each**2) for each in np.array([x[:2], x[2:]], dtype=object)),
        "arithmetic": lambda x: (cells(x)[1] * x[:2] + 1).sum(),
        "in_place": doubled,
        "one_object": measured,
    }
)
def test_arrays_of_objects(f):
    require_right(f)


@programs(
    {
        "objects": lambda x: np.dot(cells(x)[1], X[:2]),
        "changed_unseen": lambda x: np.sum(np.add.accumulate((x - X).view(Tripled))),
        "memory": lambda x: np.frombuffer(x.view(Named).data).sum(),
        "bytes": lambda x: np.frombuffer(x.view(Named).tobytes()).sum(),
    }
)
def test_what_cannot_be_followed_is_refused(f):
    require_refused(f, "objects|otherwise|memory|bytes")


def test_the_gradient_of_a_subclass_is_a_plain_array():
    gradient = pullback.grad(lambda a: (a * a).sum())(MASKED)
    assert type(gradient) is np.ndarray
    np.testing.assert_allclose(gradient, 2 * MASKED.filled(0))
    np.testing.assert_allclose(pullback.grad(lambda a: float(np.sum(a * a)))(Scaled(X, 3.0)), 18 * X)
    np.testing.assert_allclose(
        pullback.grad(lambda a: (a * a).sum())(MATRIX)[0, 1], MATRIX[1].sum() + MATRIX[:, 0].sum()
    )
    np.testing.assert_allclose(pullback.grad(lambda a: np.sum(a * a).half)(Duck(X)).half, 4 * X)
