"""Sequential losses from fields that the main suite does not cover."""

import numpy as np
from suite import Workload


def seir(params, contacts, people, cases):
    """Epidemiology: Poisson misfit of daily cases in an age-structured model."""
    infected = params["seed"] * people
    susceptible, exposed = people - infected, np.zeros(len(people))
    loss = 0.0
    for reported in cases:
        force = params["susceptibility"] * (contacts @ (infected / people))
        caught = susceptible * (1 - np.exp(-force))
        onset = params["incubation"] * exposed
        susceptible = susceptible - caught
        exposed = exposed + caught - onset
        infected = infected + onset - params["recovery"] * infected
        loss += np.sum(onset + 1 - reported * np.log(onset + 1))
    return loss


def hmm(model, symbols):
    """Genomics: the forward algorithm of a hidden Markov model, rescaled at each step."""
    transition = np.exp(model["transition"])
    transition /= transition.sum(axis=1, keepdims=True)
    emission = np.exp(model["emission"])
    emission /= emission.sum(axis=1, keepdims=True)
    belief = np.full(len(transition), 1 / len(transition))
    likelihood = 0.0
    for symbol in symbols:
        belief = (belief @ transition) * emission[:, symbol]
        scale = belief.sum()
        belief /= scale
        likelihood += np.log(scale)
    return -likelihood


def runoff(theta, rain, temperature, flow):
    """Hydrology: snow, soil and groundwater stores, fitted to a river's daily flow."""
    melting, capacity, shape, recession = theta
    snow, soil, ground, error = 0.0, 50.0, 10.0, 0.0
    for fall, warmth, seen in zip(rain, temperature, flow, strict=True):
        if warmth < 0:
            snow += fall
            water = 0.0
        else:
            melt = min(snow, melting * warmth)
            snow -= melt
            water = fall + melt
        recharge = water * (soil / capacity) ** shape
        soil += water - recharge - 0.2 * max(warmth, 0.0) * soil / capacity
        ground += recharge
        discharge = recession * ground
        ground -= discharge
        error += (discharge - seen) ** 2
    return error / len(flow)


def thin_film(thickness, index, wavelengths):
    """Optics: mean reflectance of a stack of coatings on glass, by Airy's recursion."""
    r = np.full(len(wavelengths), (index[-1] - 1.5) / (index[-1] + 1.5), complex)
    for layer in reversed(range(len(thickness))):
        above = index[layer - 1] if layer else 1.0
        face = (above - index[layer]) / (above + index[layer])
        echo = r * np.exp(4j * np.pi * index[layer] * thickness[layer] / wavelengths)
        r = (face + echo) / (1 + face * echo)
    return np.mean(np.abs(r) ** 2)


def _seir_args(rng):
    params = {"susceptibility": rng.uniform(0.02, 0.04, 16), "seed": 1e-3, "incubation": 0.3, "recovery": 0.2}
    return params, rng.uniform(0, 1.5, (16, 16)), rng.uniform(1e4, 5e4, 16), rng.poisson(50, (200, 16)) * 1.0


def _hmm_args(rng):
    return {"transition": rng.normal(size=(12, 12)), "emission": rng.normal(size=(12, 4))}, rng.integers(4, size=2000)


def _runoff_args(rng):
    temperature = 8 + 12 * np.sin(np.arange(3650) / 58.1) + rng.normal(0, 3, 3650)
    theta = np.array([3.0, 250.0, 2.0, 0.05]) * rng.uniform(0.9, 1.1, 4)
    return theta, rng.exponential(2.5, 3650), temperature, rng.exponential(1.5, 3650)


def _film_args(rng):
    return rng.uniform(0.05, 0.15, 40), np.tile([1.38, 2.3], 20), np.linspace(0.4, 0.8, 200)


WORKLOADS = [
    Workload(seir, _seir_args),
    Workload(hmm, _hmm_args),
    Workload(runoff, _runoff_args),
    Workload(thin_film, _film_args),
]
