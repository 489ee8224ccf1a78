"""Moist thermodynamics and winds with MetPy."""

import metpy.calc as mpcalc
import numpy as np
from kit import case
from metpy.units import units

LEVELS = np.linspace(1000.0, 500.0, 11) * units.hPa


@case(25.0, 0.6)
def equivalent_temperature(t, humidity):
    temperature = units.Quantity(t, "degC")
    dewpoint = mpcalc.dewpoint_from_relative_humidity(temperature, humidity * units.dimensionless)
    return mpcalc.equivalent_potential_temperature(950.0 * units.hPa, temperature, dewpoint).m


@case(293.0)
def dry_ascent(t):
    profile = mpcalc.dry_lapse(LEVELS, t * units.kelvin)
    return mpcalc.density(LEVELS, profile, 0.005 * units("kg/kg")).m.sum()


@case(np.array([3.0, 5.0, 8.0]), np.array([1.0, -2.0, 4.0]))
def wind_chill(u, v):
    speed = mpcalc.wind_speed(u * units("m/s"), v * units("m/s"))
    return mpcalc.windchill(units.Quantity(-5.0, "degC"), speed).m.sum()
