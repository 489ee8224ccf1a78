"""The error function, the normal integral, and the elementary functions of `scipy.special`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from pullback.primitives.registry import decomposition, elementwise, non_differentiable, sample
from pullback.primitives.samples import points, positive
from pullback.support.scipy.special import (
    boxcox_slope,
    dawsn_slope,
    erfcx_slope,
    exprel_slope,
    inverse_mills,
    inverse_mills_slope,
    log1p_over,
    voigt_slopes,
)

ANY = (-2.0, 2.0)
POSITIVE = (0.5, 2.0)
FRACTION = (0.1, 0.9)
ERF_SLOPE = 2 / math.sqrt(math.pi)
ROOT_TAU = math.sqrt(math.tau)


@elementwise(special.erf, samples=points(ANY, holomorphic=True))
def erf(dy: Any, y: Any, x: Any) -> Any:
    return dy * ERF_SLOPE * np.exp(-x * x)


@elementwise(special.erfc, samples=points(ANY, holomorphic=True))
def erfc(dy: Any, y: Any, x: Any) -> Any:
    return -dy * ERF_SLOPE * np.exp(-x * x)


@elementwise(special.erfi, samples=points(ANY, holomorphic=True))
def erfi(dy: Any, y: Any, x: Any) -> Any:
    return dy * ERF_SLOPE * np.exp(x * x)


@elementwise(special.erfcx, samples=points(ANY, holomorphic=True))
def erfcx(dy: Any, y: Any, x: Any) -> Any:
    return dy * erfcx_slope(x, y)


@elementwise(special.wofz, samples=points(ANY, holomorphic=True))
def wofz(dy: Any, y: Any, x: Any) -> Any:
    return -1j * dy * erfcx_slope(-1j * x, y)


@elementwise(special.dawsn, samples=points(ANY, holomorphic=True))
def dawsn(dy: Any, y: Any, x: Any) -> Any:
    return dy * dawsn_slope(x, y)


@elementwise(special.erfinv, samples=points(FRACTION))
def erfinv(dy: Any, y: Any, x: Any) -> Any:
    return dy * np.exp(y * y) / ERF_SLOPE


@elementwise(special.erfcinv, samples=points(FRACTION))
def erfcinv(dy: Any, y: Any, x: Any) -> Any:
    return -dy * np.exp(y * y) / ERF_SLOPE


@elementwise(special.voigt_profile, samples=points(ANY, POSITIVE, POSITIVE))
def voigt_profile(dy: Any, y: Any, x: Any, sigma: Any, gamma: Any) -> Any:
    slopes = voigt_slopes(x, sigma, gamma)
    return dy * np.real(slopes[0]), dy * slopes[1], -dy * np.imag(slopes[0])


@elementwise(special.ndtr, samples=points(ANY, holomorphic=True))
def ndtr(dy: Any, y: Any, x: Any) -> Any:
    return dy * np.exp(-0.5 * x * x) / ROOT_TAU


@elementwise(special.log_ndtr, samples=points(ANY, holomorphic=True))
def log_ndtr(dy: Any, y: Any, x: Any) -> Any:
    return dy * inverse_mills(x)


@elementwise(inverse_mills, samples=points(ANY, holomorphic=True))
def _inverse_mills(dy: Any, y: Any, x: Any) -> Any:
    return dy * inverse_mills_slope(x, y)


@elementwise(special.ndtri, samples=points(FRACTION))
def ndtri(dy: Any, y: Any, x: Any) -> Any:
    return dy * ROOT_TAU * np.exp(0.5 * y * y)


@elementwise(special.ndtri_exp, samples=points((-3, -0.2)))
def ndtri_exp(dy: Any, y: Any, x: Any) -> Any:
    return dy / inverse_mills(y)


@elementwise(special.owens_t, samples=points(ANY, ANY))
def owens_t(dy: Any, y: Any, h: Any, a: Any) -> Any:
    dh = -dy * np.exp(-0.5 * h * h) * special.erf(a * h / math.sqrt(2)) / (2 * ROOT_TAU)
    return dh, dy * np.exp(-0.5 * h * h * (1 + a * a)) / (math.tau * (1 + a * a))


@elementwise(special.expit, samples=points(ANY))
def expit(dy: Any, y: Any, x: Any) -> Any:
    return dy * (y * (1 - y))


@elementwise(special.log_expit, samples=points(ANY))
def log_expit(dy: Any, y: Any, x: Any) -> Any:
    return -dy * np.expm1(y)


@elementwise(special.logit, samples=points(FRACTION))
def logit(dy: Any, y: Any, x: Any) -> Any:
    return dy / (x * (1 - x))


@elementwise(special.xlogy, samples=points(ANY, POSITIVE))
def xlogy(dy: Any, y: Any, a: Any, b: Any) -> Any:
    return dy * np.log(b), dy * a / b


@elementwise(special.xlog1py, samples=points(ANY, POSITIVE))
def xlog1py(dy: Any, y: Any, a: Any, b: Any) -> Any:
    return dy * np.log1p(b), dy * a / (1 + b)


@elementwise(special.entr, samples=points(POSITIVE))
def entr(dy: Any, y: Any, x: Any) -> Any:
    return -dy * (1 + np.log(x))


@elementwise(special.rel_entr, samples=points(POSITIVE, POSITIVE))
def rel_entr(dy: Any, y: Any, a: Any, b: Any) -> Any:
    # The ratio may overflow or underflow where its logarithm does not.
    return dy * (1 + (np.log(a) - np.log(b))), -dy * a / b


@elementwise(special.kl_div, samples=points(POSITIVE, POSITIVE))
def kl_div(dy: Any, y: Any, a: Any, b: Any) -> Any:
    return dy * (np.log(a) - np.log(b)), dy - dy * a / b


@elementwise(special.huber, samples=points(POSITIVE, ANY))
def huber(dy: Any, y: Any, delta: Any, r: Any) -> Any:
    return dy * np.maximum(np.abs(r) - delta, 0), dy * np.clip(r, -delta, delta)


@elementwise(special.pseudo_huber, samples=points(POSITIVE, ANY))
def pseudo_huber(dy: Any, y: Any, delta: Any, r: Any) -> Any:
    radius = np.hypot(delta, r)
    return dy * (r * r / (radius + delta)) ** 2 / radius, dy * delta * r / radius


@elementwise(special.exprel, samples=points(ANY))
def exprel(dy: Any, y: Any, x: Any) -> Any:
    return dy * exprel_slope(x)


@elementwise(special.boxcox, samples=points(POSITIVE, ANY))
def boxcox(dy: Any, y: Any, x: Any, power: Any) -> Any:
    log = np.log(x)
    return dy * x ** (power - 1), dy * boxcox_slope(log, power)


@elementwise(special.boxcox1p, samples=points(POSITIVE, ANY))
def boxcox1p(dy: Any, y: Any, x: Any, power: Any) -> Any:
    log = np.log1p(x)
    return dy * (1 + x) ** (power - 1), dy * boxcox_slope(log, power)


@elementwise(special.inv_boxcox, special.inv_boxcox1p, samples=points(FRACTION, FRACTION))
def inv_boxcox(dy: Any, y: Any, x: Any, power: Any) -> Any:
    log = log1p_over(power, x)
    dx = dy * np.exp((1 - power) * log)
    return dx, -dx * boxcox_slope(log, power)


@elementwise(special.powm1, samples=points(POSITIVE, ANY))
def powm1(dy: Any, y: Any, x: Any, power: Any) -> Any:
    return dy * power * x ** (power - 1), dy * x**power * np.log(x)


@elementwise(special.expm1, samples=points(ANY, holomorphic=True))
def expm1(dy: Any, y: Any, x: Any) -> Any:
    return dy * np.exp(x)


@elementwise(special.log1p, samples=points(POSITIVE, holomorphic=True))
def log1p(dy: Any, y: Any, x: Any) -> Any:
    return dy / (1 + x)


@elementwise(special.cosm1, samples=points(ANY))
def cosm1(dy: Any, y: Any, x: Any) -> Any:
    return -dy * np.sin(x)


@elementwise(special.exp2, samples=points(ANY))
def exp2(dy: Any, y: Any, x: Any) -> Any:
    return dy * y * math.log(2)


@elementwise(special.exp10, samples=points(ANY))
def exp10(dy: Any, y: Any, x: Any) -> Any:
    return dy * y * math.log(10)


@elementwise(special.cbrt, samples=points(POSITIVE))
def cbrt(dy: Any, y: Any, x: Any) -> Any:
    return dy / (3 * y * y)


@elementwise(special.sindg, samples=points(ANY))
def sindg(dy: Any, y: Any, x: Any) -> Any:
    return dy * special.cosdg(x) * (math.pi / 180)


@elementwise(special.cosdg, samples=points(ANY))
def cosdg(dy: Any, y: Any, x: Any) -> Any:
    return -dy * special.sindg(x) * (math.pi / 180)


@elementwise(special.tandg, samples=points(ANY))
def tandg(dy: Any, y: Any, x: Any) -> Any:
    return dy * (1 + y * y) * (math.pi / 180)


@elementwise(special.wrightomega, samples=points(ANY, holomorphic=True))
def wrightomega(dy: Any, y: Any, x: Any) -> Any:
    return dy * y / (1 + y)


@elementwise(special.softplus, samples=points(ANY))
def softplus(dy: Any, y: Any, x: Any) -> Any:
    return -dy * np.expm1(-y)


@decomposition(special.softplus)
def _softplus_in_parts(x: Any) -> Any:
    return np.logaddexp(0, x)


@elementwise(special.lambertw, samples=lambda: [sample(positive(3)), sample(-0.2 + 0.1j, -1), sample(0.0)])
def lambertw(dy: Any, y: Any, z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    return dy * np.exp(-y) / (1 + y)


non_differentiable(special.round, special.gammasgn, typed=True)
