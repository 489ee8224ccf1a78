"""The same losses as a JAX user would write them."""

import arrays
import jax
import jax.numpy as jnp
from jax import lax
from suite import rebind

_arrays = rebind(arrays, np=jnp)
ratings, sinkhorn = _arrays.ratings, _arrays.sinkhorn


def seir(params, contacts, people, cases):
    def day(state, _):
        susceptible, exposed, infected = state
        force = params["susceptibility"] * (contacts @ (infected / people))
        caught = susceptible * (1 - jnp.exp(-force))
        onset = params["incubation"] * exposed
        return (susceptible - caught, exposed + caught - onset, infected + onset - params["recovery"] * infected), onset

    infected = params["seed"] * people
    _, onsets = lax.scan(day, (people - infected, jnp.zeros(len(people)), infected), length=len(cases))
    return jnp.sum(onsets + 1 - cases * jnp.log(onsets + 1))


def hmm(model, symbols):
    transition, emission = (jax.nn.softmax(model[name], axis=1) for name in ("transition", "emission"))

    def step(belief, evidence):
        belief = (belief @ transition) * evidence
        return belief / belief.sum(), belief.sum()

    _, scales = lax.scan(step, jnp.full(len(transition), 1 / len(transition)), emission.T[symbols])
    return -jnp.sum(jnp.log(scales))


def runoff(theta, rain, temperature, flow):
    melting, capacity, shape, recession = theta

    def day(state, weather):
        (snow, soil, ground), (fall, warmth) = state, weather
        melt = jnp.minimum(snow, melting * warmth)
        snow = jnp.where(warmth < 0, snow + fall, snow - melt)
        water = jnp.where(warmth < 0, 0.0, fall + melt)
        recharge = water * (soil / capacity) ** shape
        soil += water - recharge - 0.2 * jnp.maximum(warmth, 0.0) * soil / capacity
        discharge = recession * (ground + recharge)
        return (snow, soil, ground + recharge - discharge), discharge

    _, discharges = lax.scan(day, (0.0, 50.0, 10.0), (rain, temperature))
    return jnp.mean((discharges - flow) ** 2)


def thin_film(thickness, index, wavelengths):
    above = jnp.concatenate([jnp.ones(1), index[:-1]])
    phases = jnp.exp(4j * jnp.pi * (index * thickness)[:, None] / wavelengths)

    def layer(r, coating):
        face, phase = coating
        return (face + r * phase) / (1 + face * r * phase), None

    r = jnp.full(len(wavelengths), (index[-1] - 1.5) / (index[-1] + 1.5), complex)
    r, _ = lax.scan(layer, r, ((above - index) / (above + index), phases), reverse=True)
    return jnp.mean(jnp.abs(r) ** 2)
