"""Wind power, the standard atmosphere and steam with windpowerlib, ambiance and iapws."""

import numpy as np
import pandas as pd
from ambiance import Atmosphere
from iapws import IAPWS97
from kit import case, unif
from windpowerlib import power_curves, power_output, wind_speed

WIND = pd.Series(unif(3.0, 9.0, 48), index=pd.date_range("2020-01-01", periods=48, freq="h"))
SPEEDS = pd.Series(np.arange(0.0, 26.0))
POWERS = pd.Series(np.minimum(SPEEDS**3, 12.0**3) / 1000)


@case(100.0, 0.15)
def wind_yield(height, roughness):
    at_hub = wind_speed.logarithmic_profile(WIND, 10.0, height, roughness)
    return power_output.power_curve(at_hub, SPEEDS, POWERS).mean()


@case(0.12)
def smoothed_power_curve(turbulence):
    curve = power_curves.smooth_power_curve(SPEEDS, POWERS, turbulence_intensity=turbulence)
    return curve["value"].sum()


@case(np.array([1.0, 8.0, 15.0, 25.0]))
def cruise_drag(kilometres):
    air = Atmosphere(1000 * kilometres)
    return np.sum(air.density * (0.8 * air.speed_of_sound) ** 2) / 1e5


@case(8.0, 750.0)
def turbine_work(p, t):
    inlet = IAPWS97(P=p, T=t)
    return (inlet.h - IAPWS97(P=2.0, s=inlet.s).h) / 100
