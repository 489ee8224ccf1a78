"""Labelled fields with xarray."""
import numpy as np
import pandas as pd
import xarray as xr
from kit import case, pos, rand

COORDS = {"time": pd.date_range("2020-01-20", periods=30), "lat": [10.0, 30.0, 50.0]}
AIR = xr.DataArray(15 + 5 * rand(30, 3), COORDS, ("time", "lat"), name="air")
SEEN = AIR.copy(data=pos(30, 3))


@case(1.2, 2.0)
def respiration(base, q10):
    return float(((base * q10 ** ((AIR - 10) / 10) - SEEN) ** 2).mean())


@case(pos(3))
def weighted_profile(gain):
    scaled = AIR * xr.DataArray(gain, {"lat": AIR.lat}, "lat")
    return scaled.weighted(np.cos(np.deg2rad(AIR.lat))).mean("lat").std("time").item()


@case(0.3)
def monthly_anomaly(k):
    growth = np.exp(k * AIR / 10).where(SEEN > 0.7)
    return float(((growth.groupby("time.month") - growth.groupby("time.month").mean()) ** 2).sum())


@case(12.0)
def degree_days(base):
    data = xr.Dataset({"air": AIR, "seen": SEEN})
    data["excess"] = (data.air - base).clip(min=0)
    return float((data.excess.rolling(time=3).mean().sel(lat=30.0) * data.seen.isel(lat=0)).sum())
