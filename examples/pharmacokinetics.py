"""Fits a model of a drug in the blood to noisy samples, with `least_squares` and the Jacobian of `solve_ivp`.

A dose is absorbed from the gut, and an enzyme that saturates removes it, so there is no formula for the concentration.
The same derivatives give standard errors: of the parameters, of the curve, and of the time at which the drug wears off.
The samples are simulated, so the truth is known.
"""

import argparse

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from pullback import jacobian, value_and_grad

NAMES = ("absorption (1/h)", "volume (L)", "top rate (mg/h)", "half saturation (mg/L)")
TRUTH, GUESS = np.array([1.2, 30.0, 25.0, 4.0]), np.array([0.5, 50.0, 10.0, 1.0])
DOSE = 400.0
HOURS = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 10, 12, 15, 18, 21, 24, 28, 32, 36])
NOISE = 0.05
# Below this concentration the drug has no effect.
EFFECTIVE = 2.0


def solve(log_parameters, **options):
    absorption, volume, top_rate, half_saturation = np.exp(log_parameters)

    def rates(t, state):
        gut, concentration = state
        removed = top_rate * concentration / (half_saturation + concentration)
        return [-absorption * gut, (absorption * gut - removed) / volume]

    return solve_ivp(rates, (0, 72), [DOSE, 0.0], rtol=1e-8, atol=1e-10, **options)


def log_concentrations(log_parameters, hours):
    return np.log(solve(log_parameters, t_eval=hours).y[1])


def residuals(log_parameters, measured):
    return log_concentrations(log_parameters, HOURS) - np.log(measured)


def wears_off(t, state):
    return state[1] - EFFECTIVE


wears_off.terminal, wears_off.direction = True, -1


def duration(log_parameters):
    return solve(log_parameters, events=wears_off).t_events[0][0]


def fit(measured):
    """The logarithms of the parameters, and their covariance."""
    found = least_squares(residuals, np.log(GUESS), jacobian(residuals), args=(measured,))
    variance = 2 * found.cost / (len(measured) - len(GUESS))
    return found.x, variance * np.linalg.inv(found.jac.T @ found.jac)


def plot(path, found, covariance, measured):
    from matplotlib.figure import Figure

    hours = np.linspace(0.05, HOURS[-1], 300)
    curve, slopes = log_concentrations(found, hours), jacobian(log_concentrations)(found, hours)
    spread = 2 * np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(hours, np.exp(curve - spread), np.exp(curve + spread), alpha=0.3, label="two standard errors")
    axes.plot(hours, np.exp(curve), label="fitted")
    axes.plot(HOURS, measured, "o", markersize=4, color="black", label="measured")
    axes.axhline(EFFECTIVE, color="gray", linestyle=":", label="least effective")
    axes.set(title=f"One dose of {DOSE:.0f} mg", xlabel="hours", ylabel="concentration (mg/L)", ylim=(0, None))
    axes.legend()
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="draw the samples and the fitted curve")
    options = parser.parse_args(argv)
    noise = np.random.default_rng(0).normal(0, NOISE, len(HOURS))
    measured = np.exp(log_concentrations(np.log(TRUTH), HOURS) + noise)
    found, covariance = fit(measured)
    errors = np.exp(found) * np.sqrt(np.diag(covariance))
    for name, value, error, truth in zip(NAMES, np.exp(found), errors, TRUTH, strict=True):
        print(f"{name:24}{value:6.2f} +- {error:.2f}, and truly {truth:.2f}")
    hours, slope = value_and_grad(duration)(found)
    error = np.sqrt(slope @ covariance @ slope)
    print(f"{'wears off after (h)':24}{hours:6.2f} +- {error:.2f}, and truly {duration(np.log(TRUTH)):.2f}")
    if options.plot:
        plot(options.plot, found, covariance, measured)


if __name__ == "__main__":
    main()
