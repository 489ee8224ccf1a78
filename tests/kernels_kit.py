"""Compares kernels with static code."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from pullback import explain, source, value_and_grad


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def assert_compiled_as_plain(f, x, *rest, in_python=()):
    """Kernels run each line that holds none of `in_python`, and agree with the plain call and its differences."""
    slope = value_and_grad(f, native="always")
    value, found = slope(x, *rest)
    assert_allclose(value, f(x, *rest), rtol=1e-10)
    assert_allclose(slope(x, *rest)[1], found, rtol=1e-13)
    (along,), like = normal(np.shape(x)), np.ndarray.tolist if isinstance(x, list) else np.asarray
    along = along[::-1]
    ahead, behind = (f(like(x + step * along), *rest) for step in (1e-6, -1e-6))
    assert_allclose(np.vdot(found, along), (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)
    wanted = value_and_grad(f, native="never")(x, *rest)[1]
    assert_allclose(found, wanted, rtol=1e-8, atol=1e-11 * np.max(np.abs(wanted)))
    slower = [row for row in explain(slope, x, *rest).rows if row.form not in ("compiled", "")]
    unexpected = {row.source: row.reason for row in slower if not any(text in row.source for text in in_python)}
    assert not unexpected, unexpected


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
    text = "\n\n".join(source(slope, *normal(*calls[0])).kernels)
    return text[text.index("_kernel takes over") :]
