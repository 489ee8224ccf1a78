"""What classes cost: the gradient of one model written with objects, against the same model in plain functions.

The model is a cascade of storm-driven reservoirs, fitted to a gauge.
`Catchment.loss` has a `with` and a `try`, so the ratio shows what those cost too.
"""

import argparse
import math
import statistics
from dataclasses import dataclass

import numpy as np
from measure import steady_time, warm_up

import pullback


@dataclass
class Soil:
    log_capacity: float
    evaporation: float
    moisture: float = 0.0

    @property
    def capacity(self):
        return math.exp(self.log_capacity)

    def runoff(self, rain):
        """The wetter the soil, the more of the rain runs off."""
        excess = np.zeros(len(rain))
        for t in range(len(rain)):
            wetness = math.tanh(self.moisture / self.capacity)
            excess[t] = rain[t] * wetness
            self.moisture += rain[t] - excess[t] - self.evaporation * wetness
        return excess


@dataclass
class Reservoir:
    log_residence: float
    curvature: float
    storage: float = 0.0

    @property
    def rate(self):
        return math.exp(-self.log_residence)

    def route(self, inflow):
        outflow = np.zeros(len(inflow))
        for t in range(len(inflow)):
            self.storage += inflow[t]
            outflow[t] = self.rate * self.storage * (1 + self.curvature * math.tanh(self.storage))
            self.storage -= outflow[t]
        return outflow


class Catchment:
    def __init__(self, soil, reservoirs):
        self.soil = soil
        self.reservoirs = reservoirs

    def reset(self):
        self.soil.moisture = 0.5 * self.soil.capacity
        for reservoir in self.reservoirs:
            reservoir.storage = 0.0

    def loss(self, rain, gauge):
        self.reset()
        try:
            with np.errstate(under="ignore"):
                flow = self.soil.runoff(rain)
                for reservoir in self.reservoirs:
                    flow = reservoir.route(flow)
        except OverflowError:
            return math.inf
        return np.mean((flow - gauge) ** 2)


def runoff(log_capacity, evaporation, rain):
    capacity = math.exp(log_capacity)
    moisture = 0.5 * capacity
    excess = np.zeros(len(rain))
    for t in range(len(rain)):
        wetness = math.tanh(moisture / capacity)
        excess[t] = rain[t] * wetness
        moisture += rain[t] - excess[t] - evaporation * wetness
    return excess


def route(log_residence, curvature, inflow):
    rate, storage = math.exp(-log_residence), 0.0
    outflow = np.zeros(len(inflow))
    for t in range(len(inflow)):
        storage += inflow[t]
        outflow[t] = rate * storage * (1 + curvature * math.tanh(storage))
        storage -= outflow[t]
    return outflow


def plain_loss(params, rain, gauge):
    flow = runoff(*params["soil"], rain)
    for log_residence, curvature in params["reservoirs"]:
        flow = route(log_residence, curvature, flow)
    return np.mean((flow - gauge) ** 2)


def check(objects, plain):
    """Each is a value and a gradient."""
    (value, model), (expected, params) = objects, plain
    found = [(model.soil.log_capacity, model.soil.evaporation)]
    found += [(reservoir.log_residence, reservoir.curvature) for reservoir in model.reservoirs]
    np.testing.assert_allclose(value, expected, rtol=1e-10)
    np.testing.assert_allclose(found, [params["soil"], *params["reservoirs"]], rtol=1e-8)
    assert np.all(np.isfinite(found)) and np.all(found), "a parameter has no effect"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=24 * 365, help="hours of rain (default: a year)")
    parser.add_argument("--warmup", type=float, default=5.0, help="seconds of calls before timing")
    parser.add_argument("--rounds", type=int, default=5, help="timings of each version, taken in turn")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    rain = rng.exponential(2.0, options.steps) * (rng.random(options.steps) < 0.2)
    gauge = rng.gamma(2.0, 0.15, options.steps)
    params = {"soil": (4.0, 0.2), "reservoirs": [(1.5, 0.3), (2.0, 0.2), (3.0, 0.1)]}
    model = Catchment(Soil(*params["soil"]), [Reservoir(*each) for each in params["reservoirs"]])
    versions = {
        "objects": (pullback.value_and_grad(Catchment.loss), (model, rain, gauge)),
        "functions": (pullback.value_and_grad(plain_loss), (params, rain, gauge)),
    }
    check(*(call(*args) for call, args in versions.values()))
    for call, args in versions.values():
        warm_up(call, [args], options.warmup)
    check(*(call(*args) for call, args in versions.values()))
    print(f"The gradients agree. Compiled kernels in use: {pullback.cache_info().kernels}")

    rounds = [[steady_time(call, [args])[0] for call, args in versions.values()] for _ in range(options.rounds)]
    objects, functions = map(statistics.median, zip(*rounds, strict=True))
    print(f"objects {1e3 * objects:.3f} ms, functions {1e3 * functions:.3f} ms, ratio {objects / functions:.2f}")


if __name__ == "__main__":
    main()
