"""No iteration of SciPy's is differentiated through its steps by accident."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import differentiate, integrate, linalg, optimize, sparse
from scipy.optimize import elementwise
from scipy.sparse import linalg as iterative

from pullback import grad
from pullback.primitives.registry import built_in

# These do not iterate to a tolerance: they hold data, or are formulas that are differentiated as written.
NO_SOLVERS = """
Bounds LinearConstraint NonlinearConstraint OptimizeResult RootResults DenseOutput OdeSolution BFGS SR1
HessianUpdateStrategy LbfgsInvHessProduct BroydenFirst InverseJacobian KrylovJacobian approx_fprime check_grad rosen
rosen_der rosen_hess rosen_hess_prod show_options linprog_verbose_callback fixed_quad qmc_quad romb newton_cotes
lebedev_rule LaplacianNd LinearOperator SuperLU aslinearoperator expm inv is_sptriangular matrix_power norm onenormest
spbandwidth use_solver
"""


@pytest.mark.parametrize(
    "module", [optimize, elementwise, integrate, iterative, differentiate], ids=lambda x: x.__name__
)
def test_every_solver_has_a_rule_or_is_refused(module):
    members = {name: getattr(module, name) for name in set(module.__all__) - set(NO_SOLVERS.split())}
    solvers = {name: each for name, each in members.items() if callable(each) and not hasattr(each, "with_traceback")}
    assert solvers and [name for name, solver in solvers.items() if built_in(solver) is None] == []


RNG = np.random.default_rng(0)
NOISE, B = RNG.normal(size=(12, 12)), RNG.normal(size=12)


def matrix(a):
    return NOISE @ NOISE.T / 12 + np.diag(1 + a * np.arange(12))


def lowest(a):
    values, vectors = np.linalg.eigh(matrix(a))
    return values[:1], vectors[:, :1]


def eigen(values, vectors):
    return values[0] + vectors[0, 0] ** 2


WARM = np.linalg.solve(matrix(0.3), B)
PAIRS = {
    "qmr": (lambda a: iterative.qmr(matrix(a), B, WARM)[0], lambda a: np.linalg.solve(matrix(a), B)),
    "lsqr": (
        lambda a: iterative.lsqr(sparse.csr_array(matrix(a)), B, x0=WARM)[0],
        lambda a: np.linalg.solve(matrix(a), B),
    ),
    "wide": (
        lambda a: iterative.lsmr(matrix(a)[:3], B[:3], a)[0],
        lambda a: np.linalg.solve(matrix(a)[:3].T @ matrix(a)[:3] + a * a * np.eye(12), B[:3] @ matrix(a)[:3]),
    ),
    "one step": (
        lambda a: iterative.lsqr(matrix(a), B, iter_lim=1)[0],
        lambda a: (v := matrix(a) @ B) * (v @ v) / np.sum((matrix(a) @ v) ** 2),
    ),
    "lobpcg": (
        lambda a: eigen(*iterative.lobpcg(matrix(a), lowest(0.3)[1], largest=False)),
        lambda a: eigen(*lowest(a)),
    ),
    "at zero": (lambda a: iterative.expm_multiply((a - 0.3) * NOISE, B), lambda a: (a - 0.3) * NOISE @ B),
    "times": (
        lambda a: iterative.expm_multiply(-matrix(a), B, a, 2, 3, False)[2],
        lambda a: linalg.expm(-matrix(a) * (a + 2 * (2 - a) / 3)) @ B,
    ),
}


@pytest.mark.parametrize(("found", "exact"), PAIRS.values(), ids=PAIRS)
def test_sparse_iterations_also_from_their_answers(found, exact):
    assert_allclose(grad(lambda a: np.sum(found(a)))(0.3), grad(lambda a: np.sum(exact(a)))(0.3), rtol=1e-6)


def operator(a):
    return iterative.LinearOperator((12, 12), matrix(a).__matmul__, matrix(a).__rmatmul__, dtype=float)


def wave(a):
    return lambda x: x[0] * x[1] + (a - 0.3) * np.sin(40 * x[0])


POINT = np.array([0.7, 0.2])
STEPS = {
    "an operator": (lambda a: iterative.tfqmr(operator(a), B, WARM)[0], lambda a: np.linalg.solve(matrix(a), B)),
    "a callback": (lambda a: iterative.cg(matrix(a), B, callback=len)[0], lambda a: np.linalg.solve(matrix(a), B)),
    "a function": (
        lambda a: iterative.funm_multiply_krylov(linalg.expm, -matrix(a), B),
        lambda a: linalg.expm(-matrix(a)) @ B,
    ),
    "derivative": (
        lambda a: differentiate.derivative(lambda x, c: x + c * np.sin(40 * x), a, args=(a - 0.3,)).df,
        lambda a: 40 * (a - 0.3) * np.cos(40 * a),
    ),
    "jacobian": (lambda a: differentiate.jacobian(wave(a), POINT).df, lambda a: 40 * a * np.cos(28)),
    "hessian": (lambda a: differentiate.hessian(wave(a), POINT).ddf, lambda a: -1600 * a * np.sin(28)),
    "a coarse difference": (
        lambda a: differentiate.derivative(np.exp, a, maxiter=1, order=2).df,
        lambda a: np.exp(a + 0.5) - np.exp(a - 0.5),
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_steps_that_suit_the_value_are_not_taken_for_its_derivative(name):
    if name == "a function" and not hasattr(iterative, "funm_multiply_krylov"):
        pytest.skip("this SciPy has no funm_multiply_krylov")
    found, exact = STEPS[name]
    assert_allclose(grad(lambda a: np.sum(found(a)))(0.3), grad(lambda a: np.sum(exact(a)))(0.3), rtol=1e-6)
