"""Units and error propagation with unyt and uncertainties."""

import numpy as np
import unyt
from kit import case
from uncertainties import ufloat, umath, unumpy

TIMES = np.linspace(0.1, 2.0, 20)


@case(2.0, 30.0)
def kinetic_energy(mass, speed):
    energy = 0.5 * (mass * unyt.kg) * (speed * unyt.km / unyt.hr) ** 2
    return float(energy.to("J").value)


@case(np.array([1.0, 2.0, 3.5]), 9.0)
def fall_times(heights, g):
    times = np.sqrt(2 * unyt.unyt_array(heights, "ft") / unyt.unyt_quantity(g, "m/s**2"))
    return np.sum(times.in_units("ms").d) / 1000


@case(1.2, 0.02)
def pendulum_error(length, error):
    period = 2 * np.pi * umath.sqrt(ufloat(length, error) / ufloat(9.81, 0.01))
    return period.nominal_value + 10 * period.std_dev


@case(0.7, 0.05)
def decay_error(rate, error):
    curve = unumpy.exp(-ufloat(rate, error) * TIMES)
    return np.sum(unumpy.std_devs(curve) ** 2) + unumpy.nominal_values(curve).mean()
