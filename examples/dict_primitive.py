"""Makes an iterative solver that takes a dict into a primitive, and shows with `explain` what that saves."""

import numpy as np

from pullback import check_gradient, explain, grad, rrule


def solve_kepler(orbit):
    """The eccentric anomaly E, from E = M + e sin(E)."""
    anomaly = orbit["mean_anomaly"]
    for _ in range(60):
        anomaly = orbit["mean_anomaly"] + orbit["eccentricity"] * np.sin(anomaly)
    return anomaly


def kepler_rule(orbit):
    anomaly = solve_kepler(orbit)

    def back(dy):
        dmean = dy / (1 - orbit["eccentricity"] * np.cos(anomaly))
        return ({"mean_anomaly": dmean, "eccentricity": np.sum(dmean * np.sin(anomaly))},)

    return anomaly, back


def mean_distance(eccentricity, period, times):
    anomaly = solve_kepler({"mean_anomaly": 2 * np.pi * times / period, "eccentricity": eccentricity})
    return np.mean(1 - eccentricity * np.cos(anomaly))


def show(title, args):
    slope = grad(mean_distance, (0, 1))
    report = explain(slope, *args)
    print(f"{title}\n{report}\nGradient: {np.round(slope(*args), 8)}\n")
    return report.saved_bytes


def main(points=20_000):
    args = 0.4, 3.0, np.linspace(0.0, 10.0, points)
    before = show("Through the loop", args)
    rrule(solve_kepler)(kepler_rule)
    check_gradient(solve_kepler, {"mean_anomaly": np.array([0.3, 2.0]), "eccentricity": 0.4})
    after = show("With the rule", args)
    print(f"The rule keeps {before / after:.0f} times less.")


if __name__ == "__main__":
    main()
