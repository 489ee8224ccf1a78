"""Finds a flaw in a rod from noisy thermometers, by differentiating a heat solver that works in place.

The rod starts cold. Its left end is then held at temperature 1 and its right end at 0. The unknown is the diffusivity
between each pair of grid points, and one reverse pass gives the gradient in all of them.
"""

import argparse
import itertools

import numpy as np
from scipy.optimize import minimize

from pullback import value_and_grad

CELLS = 40
DX = 1 / CELLS
# Explicit steps are stable while diffusivity * DT / DX**2 <= 1/2, so the search is bounded.
LOWEST, HIGHEST = 0.05, 2.0
DT = 0.5 * DX**2 / HIGHEST
READINGS, STEPS_PER_READING = 40, 40
SENSORS = np.arange(4, CELLS, 4)
NOISE = 0.002
SMOOTHING = 30.0
MIDPOINTS = (np.arange(CELLS) + 0.5) * DX


def step(u, diffusivity):
    """Advance the temperatures `u` in place. The two ends stay as they are."""
    flux = diffusivity * (u[1:] - u[:-1])
    u[1:-1] += DT / DX**2 * (flux[1:] - flux[:-1])


def simulate(diffusivity):
    """What each sensor reads at each time."""
    u = np.zeros(CELLS + 1)
    u[0] = 1.0
    readings = np.empty((READINGS, len(SENSORS)))
    for reading in range(READINGS):
        for _ in range(STEPS_PER_READING):
            step(u, diffusivity)
        readings[reading] = u[SENSORS]
    return readings


def loss(log_diffusivity, measured):
    """There are fewer sensors than unknowns, so a penalty chooses a smooth profile among those that fit."""
    misfit = (simulate(np.exp(log_diffusivity)) - measured) / NOISE
    return 0.5 * np.sum(misfit**2) + SMOOTHING * np.sum(np.diff(log_diffusivity) ** 2)


def fit(measured, iterations):
    counter = itertools.count(1)

    # SciPy passes the whole state only to a parameter of this name.
    def report(intermediate_result):
        if (done := next(counter)) == 1 or done % 10 == 0:
            print(f"iteration {done:3d}: loss {intermediate_result.fun:.1f}", flush=True)

    result = minimize(
        value_and_grad(loss),
        np.zeros(CELLS),
        args=(measured,),
        jac=True,
        method="L-BFGS-B",
        bounds=[np.log([LOWEST, HIGHEST])] * CELLS,
        callback=report,
        options={"maxiter": iterations, "maxcor": 30},
    )
    return np.exp(result.x)


def plot(path, truth, found, measured):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(MIDPOINTS, truth, color="black", label="true")
    left.plot(MIDPOINTS, found, "o", markersize=4, color="tab:red", label="recovered")
    left.axhline(1.0, color="gray", linestyle=":", label="first guess")
    left.plot(SENSORS * DX, np.full(len(SENSORS), 0.03), "^", color="tab:blue", label="sensors")
    left.set(title="The rod", xlabel="position", ylabel="diffusivity", xlim=(0, 1), ylim=(0, None))
    left.legend(loc="center left")
    times = np.arange(1, READINGS + 1) * STEPS_PER_READING * DT
    dots = right.plot(times, measured, ".", markersize=4, color="tab:blue")
    lines = right.plot(times, simulate(found), linewidth=1, color="tab:red")
    right.set(title="The sensors, from left (top) to right", xlabel="time", ylabel="temperature", ylim=(None, 1.05))
    right.legend([dots[0], lines[0]], ["measured", "fitted"], loc="upper left", ncols=2)
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=100)
    parser.add_argument("--plot", metavar="FILE", help="draw the profile and the readings, as in heat.png")
    options = parser.parse_args(argv)
    truth = 1 - 0.6 * np.exp(-(((MIDPOINTS - 0.6) / 0.12) ** 2))
    measured = simulate(truth) + np.random.default_rng(0).normal(0, NOISE, (READINGS, len(SENSORS)))
    found = fit(measured, options.iterations)
    print(f"Misfit: {np.sqrt(np.mean((simulate(found) - measured) ** 2)) / NOISE:.2f} times the noise")
    print(f"Weakest point: {MIDPOINTS[found.argmin()]:.2f}, and truly 0.60")
    print(f"Error in the diffusivity: {np.linalg.norm(found - truth) / np.linalg.norm(truth):.1%}")
    if options.plot:
        plot(options.plot, truth, found, measured)


if __name__ == "__main__":
    main()
