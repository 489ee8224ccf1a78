"""Numba's functions, and the compiled parts of SciPy's classes."""

import numpy as np
import pytest
from slopes_kit import X, programs, require_refused, require_right

spatial, stats = pytest.importorskip("scipy.spatial"), pytest.importorskip("scipy.stats")
Rotation, Slerp = spatial.transform.Rotation, spatial.transform.Slerp

POINTS = np.random.default_rng(0).standard_normal((7, 3))
WEIGHTS = np.array([1.0, -2.0, 0.5])


def two(x):
    return Rotation.from_rotvec(x.reshape(2, 3) / 2)


@pytest.mark.skipif(
    not hasattr(spatial.transform, "_rotation_xp"), reason="before SciPy 1.17, Rotation is all compiled"
)
@programs(
    {
        "apply": lambda x: np.sum(Rotation.from_rotvec(x[:3]).inv().apply(POINTS) @ WEIGHTS),
        "at_zero": lambda x: np.sum(Rotation.from_rotvec(x[:3] - X[:3]).apply(POINTS) ** 3),
        "euler": lambda x: (Rotation.from_euler("zyx", x[:3]) * two(x)[1]).as_euler("XYZ") @ WEIGHTS,
        "quaternion": lambda x: Rotation.from_quat(x[:4]).as_rotvec() @ WEIGHTS + two(x).magnitude().sum(),
        "matrix": lambda x: Rotation.from_matrix(two(X)[0].as_matrix() + np.outer((x - X)[:3], WEIGHTS)).as_mrp()[0],
        "power": lambda x: (two(x)[0] ** (2 * x[0])).as_matrix()[0, 1],
        "mean": lambda x: two(x).mean().as_matrix()[0, 1],
        "aligned": lambda x: Rotation.align_vectors(POINTS * x[:3], POINTS + x[3:])[0].as_matrix()[0, 1],
        "slerp": lambda x: np.sum(Slerp([0, x[2]], two(x))([0.3, x[3]]).as_rotvec() @ WEIGHTS),
    }
)
def test_rotations(f):
    require_right(f, second=False)


def pairs(x):
    points = POINTS * x[:3]
    i, j = spatial.KDTree(points).query_pairs(2.5, output_type="ndarray").T
    return np.sum((points[i] - points[j]) ** 2)


@programs(
    {
        "pairs": pairs,
        "nearest": lambda x: np.sum(spatial.cKDTree(POINTS * x[:3]).query(POINTS[:2] + x[3:], k=2)[0] ** 3),
        "one_point": lambda x: spatial.KDTree(POINTS).query(x[:3], p=1)[0] ** 2,
        "periodic": lambda x: spatial.KDTree(POINTS % 2, boxsize=2).query(x.reshape(2, 3) + 0.01)[0].sum(),
        "density": lambda x: stats.gaussian_kde(x, weights=x**2)([0.1, x[0]]).sum(),
        "log_density": lambda x: stats.gaussian_kde(POINTS.T * x[3:, None], bw_method=x[0]).logpdf(x[:3]).sum(),
    }
)
def test_neighbours_and_densities(f):
    require_right(f)


@programs(
    {
        "bounds": lambda x: spatial.KDTree(POINTS * x[0]).maxes.sum(),
        "matrix": lambda x: (made := spatial.KDTree(POINTS * x[0])).sparse_distance_matrix(made, 2.0).sum(),
    }
)
def test_other_numbers_from_a_tree_are_refused(f):
    require_refused(f, "no derivative is known")


@pytest.fixture(scope="module")
def numba():
    return pytest.importorskip("numba")


def test_jitted_functions_call_each_other_and_write_to_their_arguments(numba):
    @numba.njit
    def rate(y, k):
        return -k * y * y

    @numba.njit
    def fill(out, x):
        for i in numba.prange(len(x)):
            out[i] += rate(x[i], x[0])

    def loss(x):
        out = np.ones(len(x))
        fill(out, x)
        return np.sum(out**2)

    require_right(loss)


def test_vectorised_functions(numba):
    @numba.vectorize(["float64(float64, float64)"])
    def bent(a, b):
        return a * b if a > 0 else np.sin(b)

    @numba.guvectorize(["(float64[:], float64, float64[:], float64[:])"], "(n),()->(n),()")
    def running(row, decay, out, last):
        total = 0.0
        for i in range(len(row)):
            out[i] = total = decay * total + row[i]
        last[0] = total * total

    require_right(lambda x: np.sum(bent(x[:, None], x[:2]) ** 2) + bent(x[0], 2))
    require_right(lambda x: np.sum(np.sin(running(x.reshape(2, 3), x[0])[0])) + running(x, 0.5)[1])


def test_a_value_that_numba_froze_is_not_taken_from_the_source(numba):
    scale = 2.0
    scaled = numba.njit(lambda x: scale * x)
    scaled(1.0)
    scale = 3.0
    require_refused(lambda x: scaled(x[0]), "another result")
    require_refused(lambda x: numba.njit(lambda v: v * np.random.rand())(x[0]), "random generator")
