"""Finds the orientation and the cooling of a solar array from its metered output, through pvlib as it is published."""

import numpy as np
import pandas as pd
import pvlib
from scipy.optimize import minimize

from pullback import value_and_grad

TIMES = pd.date_range("2021-06-01", periods=24 * 14, freq="h", tz="Etc/GMT+7")
SITE = pvlib.location.Location(35.0, -106.6, altitude=1600)
SUN, SKY = SITE.get_solarposition(TIMES), SITE.get_clearsky(TIMES)
RNG = np.random.default_rng(0)
WEATHER = SKY.assign(air=RNG.uniform(15, 35, len(TIMES)), wind=RNG.uniform(0.5, 6, len(TIMES)))

NAMES = ("tilt", "azimuth", "heat loss")
TRUTH = np.array([32.0, 165.0, 22.0])


def power(parameters):
    """In watts, for each hour."""
    tilt, azimuth, heat_loss = parameters
    light = pvlib.irradiance.get_total_irradiance(
        tilt, azimuth, SUN["apparent_zenith"], SUN["azimuth"], WEATHER["dni"], WEATHER["ghi"], WEATHER["dhi"]
    )["poa_global"]
    cell = pvlib.temperature.faiman(light, WEATHER["air"], WEATHER["wind"], u0=heat_loss)
    return pvlib.pvsystem.pvwatts_dc(light, cell, 5000.0, -0.004)


# The meter is read every three hours, and a tenth of its readings are lost.
METER = power(TRUTH).resample("3h").mean()
METER = (METER + RNG.normal(0, 5, len(METER))).sample(frac=0.9, random_state=0)


def misfit(parameters):
    return ((power(parameters).resample("3h").mean() - METER) ** 2).mean()


def main():
    fit = minimize(value_and_grad(misfit), [20.0, 180.0, 30.0], jac=True, method="L-BFGS-B")
    print(pd.DataFrame({"fitted": fit.x, "true": TRUTH}, NAMES).round(1))
    print(f"{fit.nfev} gradients; the readings are off by {np.sqrt(fit.fun):.1f} W")
    return fit.x


if __name__ == "__main__":
    main()
