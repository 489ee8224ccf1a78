"""Compares kernels with static code."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from pullback import source, value_and_grad


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def kernel_of(f, *calls):
    """The kernels' text, once their results for each list of shapes have been checked against static code."""
    positions = tuple(range(len(calls[0])))
    slope = value_and_grad(f, positions, native="always")
    for shapes in calls:
        args, expected_args = normal(*shapes), normal(*shapes)
        value, slopes = slope(*args)
        expected, expected_slopes = value_and_grad(f, positions, native="never")(*expected_args)
        for found, wanted in zip([value, *slopes, *args], [expected, *expected_slopes, *expected_args], strict=True):
            assert_allclose(found, wanted, rtol=1e-9, atol=1e-11 * np.max(np.abs(wanted), initial=0))
        for first, again in zip(slopes, slope(*normal(*shapes))[1], strict=True):
            assert_array_equal(first, again)
    text = source(slope, *normal(*calls[0]))
    return text[text.index("_kernel takes over") :]
