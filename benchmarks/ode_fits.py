"""Fits an explicit and a stiff differential equation with `least_squares`, on derivatives from three sources.

All three solve to the same tolerances. The errors are relative to the largest entry of a reference, which integrates
sensitivity equations to 1e-12. The data have no noise, so a fit's error is its distance from the true parameters.
"""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize

import pullback

RTOL, ATOL = 1e-8, 1e-12


class Problem(NamedTuple):
    rates: Callable
    start: np.ndarray
    times: np.ndarray
    truth: np.ndarray
    method: str
    # The same order of method in diffrax.
    peer: str


def predators(t, z, p):
    return [p[0] * z[0] - p[1] * z[0] * z[1], p[3] * z[0] * z[1] - p[2] * z[1]]


def robertson(t, y, k):
    a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [c - a, a - b - c, b]


PROBLEMS = {
    "explicit": Problem(
        predators, np.array([10.0, 5.0]), np.linspace(0.5, 15, 30), np.array([1.1, 0.4, 0.4, 0.1]), "RK45", "Dopri5"
    ),
    "stiff": Problem(
        robertson, np.array([1.0, 0, 0]), np.geomspace(1e-3, 100, 30), np.array([0.04, 3e7, 1e4]), "BDF", "Kvaerno5"
    ),
}


def reference(problem, x):
    """The logarithms of the states, and their Jacobian. A complex step gives the sensitivities' rates exactly."""
    p, size = np.exp(x), len(problem.start)

    def rates(t, rows):
        state, *tangents = rows.reshape(-1, size)
        pairs = zip(tangents, np.diag(p), strict=True)
        moved = [problem.rates(t, state + 1e-30j * tangent, p + 1e-30j * step) for tangent, step in pairs]
        return np.append(problem.rates(t, state, p), 1e30 * np.imag(moved))

    start, times = np.append(problem.start, np.zeros(size * len(p))), np.append(0, problem.times)
    rows = integrate.odeint(rates, start, times, tfirst=True, rtol=1e-12, atol=1e-20, mxstep=10**6)[1:]
    rows = rows.reshape(len(rows), -1, size).transpose(2, 0, 1).reshape(-1, 1 + len(p))
    return np.log(rows[:, 0]), rows[:, 1:] / rows[:, :1]


def by_scipy(problem, data):
    rates, start, times, _, method, _ = problem

    def residuals(x):
        found = integrate.solve_ivp(
            rates, (0, times[-1]), start, method, times, args=(np.exp(x),), rtol=RTOL, atol=ATOL
        )
        return np.log(found.y).ravel() - data

    def loss(x):
        return 0.5 * np.sum(residuals(x) ** 2)

    return residuals, loss


def with_pullback(problem, data):
    residuals, loss = by_scipy(problem, data)
    return residuals, pullback.jacobian(residuals), pullback.grad(loss)


def with_differences(problem, data, step):
    residuals, loss = by_scipy(problem, data)

    def central(f):
        return lambda x: np.transpose([(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(len(x))])

    return residuals, central(residuals), central(loss)


def best_differences(problem, data, x, exact):
    """With the step that gives the least error, which a user would not know."""
    tools = [with_differences(problem, data, step) for step in (1e-3, 1e-4, 1e-5, 1e-6)]
    return min(tools, key=lambda tool: error(tool[1](x), exact))


def with_diffrax(problem, data):
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    term = diffrax.ODETerm(lambda t, y, p: jnp.stack(problem.rates(t, y, p)))
    options = {
        "saveat": diffrax.SaveAt(ts=problem.times),
        "stepsize_controller": diffrax.PIDController(rtol=RTOL, atol=ATOL),
    }

    def residuals(x, **adjoint):
        solver, end = getattr(diffrax, problem.peer)(), problem.times[-1]
        found = diffrax.diffeqsolve(term, solver, 0.0, end, None, problem.start, jnp.exp(x), **options, **adjoint)
        return jnp.log(found.ys.T).ravel() - data

    def compiled(f):
        f = jax.jit(f)
        return lambda x: np.array(f(x))

    slopes = jax.jacfwd(lambda x: residuals(x, adjoint=diffrax.ForwardMode()))
    return compiled(residuals), compiled(slopes), compiled(jax.grad(lambda x: 0.5 * jnp.sum(residuals(x) ** 2)))


def error(found, exact):
    return np.abs(found - exact).max() / np.abs(exact).max()


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def steady(call, warmup=0.0):
    """The median time of a call in milliseconds, after so many seconds of them."""
    while warmup > 0:
        warmup -= seconds(call)
    times = [seconds(call)]
    while sum(times) < 0.5:
        times.append(seconds(call))
    return 1e3 * statistics.median(times)


def measure(tool, x, truth, exact_jacobian, exact_gradient, warmup):
    residuals, jacobian, gradient = tool

    def fit():
        return optimize.least_squares(residuals, x, jacobian, xtol=1e-10, ftol=None, gtol=None, max_nfev=8).x

    first = seconds(lambda: (residuals(x), gradient(x), jacobian(x)))
    return (
        f"{first:9.2f}{steady(lambda: residuals(x)):10.2f}"
        f"{steady(lambda: gradient(x), warmup):13.2f}{error(gradient(x), exact_gradient):9.0e}"
        f"{steady(lambda: jacobian(x), warmup):13.2f}{error(jacobian(x), exact_jacobian):9.0e}"
        f"{steady(fit):10.1f}{np.abs(fit() - truth).max():9.0e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS), help=", ".join(PROBLEMS))
    parser.add_argument("--warmup", type=float, default=1.0, help="seconds of calls before each timing")
    options = parser.parse_args()
    print(
        f"{'':22}{'first s':>9}{'solve ms':>10}{'gradient ms':>13}{'error':>9}{'Jacobian ms':>13}{'error':>9}"
        f"{'fit ms':>10}{'error':>9}"
    )
    for name in options.problems:
        problem = PROBLEMS[name]
        truth = np.log(problem.truth)
        x = truth + 0.05 * np.cos(np.arange(len(truth)))
        data, (states, slopes) = reference(problem, truth)[0], reference(problem, x)
        tools = {
            "pullback": with_pullback(problem, data),
            "differences": best_differences(problem, data, x, slopes),
            "diffrax": with_diffrax(problem, data) if importlib.util.find_spec("diffrax") else None,
        }
        for label, tool in tools.items():
            warmup = options.warmup * (label != "differences")
            cells = measure(tool, x, truth, slopes, (states - data) @ slopes, warmup) if tool else f"{'-':>9}"
            print(f"{name:10}{label:12}{cells}", flush=True)


if __name__ == "__main__":
    main()
