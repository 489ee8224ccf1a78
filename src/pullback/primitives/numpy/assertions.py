"""The assertions of `numpy.testing` that compare values."""

from __future__ import annotations

from numpy import testing

from pullback.primitives.effects import Effect
from pullback.primitives.registry import non_differentiable

non_differentiable(
    *(testing.assert_, testing.assert_allclose, testing.assert_equal, testing.assert_array_equal),
    *(testing.assert_almost_equal, testing.assert_approx_equal, testing.assert_array_almost_equal),
    *(testing.assert_array_less, testing.assert_array_almost_equal_nulp, testing.assert_array_max_ulp),
    effect=Effect.OUTPUT,
)
