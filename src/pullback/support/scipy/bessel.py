"""Derivatives of Bessel functions in their order.

Each function is a contour integral of `exp(g(w) - v * w)`, so that a derivative in `v` adds a factor `-w`. The contours
are straight pieces that run downhill from the saddle points, along which little cancels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from pullback.errors import DifferentiationError
from pullback.support.scipy.tanh_sinh import integrals, reach

Exponent = Callable[[Any, Any, Any], Any]

# The slope in the argument is these multiples of the orders `v - 1`, `v` and `v + 1`.
RECURRENCES = {
    **dict.fromkeys(["jv", "yv", "hankel1", "hankel2"], (0.5, 0.0, -0.5)),
    "iv": (0.5, 0.0, 0.5),
    "ive": (0.5, -1.0, 0.5),
    "kv": (-0.5, 0.0, -0.5),
    "kve": (-0.5, 1.0, -0.5),
}


def _half_turns(v: Any) -> Any:
    """`exp(1j * pi * v)`, exact at whole and half `v`."""
    degrees = 180 * np.fmod(v, 2)
    return special.cosdg(degrees) + 1j * special.sindg(degrees)


class _Contour:
    """Integrates `exp(exponent(w, v, x) + shift) * (origin - w) ** n`."""

    def __init__(self, exponent: Exponent, n: int, v: Any, x: Any, shift: Any = 0.0, origin: Any = 0.0) -> None:
        self.exponent, self.n, self.v, self.x, self.shift, self.origin = exponent, n, v, x, shift, origin

    def along(self, start: Any, direction: complex, length: Any = np.inf) -> Any:
        def relative(s: Any, start: Any, top: Any, v: Any, x: Any, origin: Any) -> Any:
            return self.exponent(start + direction * s, v, x) - top

        def integrands(s: Any, start: Any, top: Any, v: Any, x: Any, origin: Any) -> list[Any]:
            return [np.exp(relative(s, start, top, v, x, origin)) * (origin - start - direction * s) ** self.n]

        def height(s: Any, *parameters: Any) -> Any:
            return np.real(relative(np.minimum(s, length), *parameters))

        top = self.exponent(start, self.v, self.x)
        parameters = start, top, self.v, self.x, self.origin
        scale = np.exp(top + self.shift)
        used = np.where(scale == 0, 0.0, np.minimum(length, reach(height, *parameters)))
        return np.where(used == 0, 0.0, direction * integrals(integrands, used, *parameters)[0] * scale)


def _scaled_k(w: Any, v: Any, x: Any) -> Any:
    return -2 * x * np.sinh(w / 2) ** 2 - v * w


def _second_kind(n: int, v: Any, x: Any, shift: Any) -> Any:
    contour, saddle = _Contour(_scaled_k, n, v, x, shift), -np.arcsinh(v / x)
    return (contour.along(saddle, 1) - contour.along(saddle, -1)) / 2


def _first_kind(n: int, v: Any, x: Any, shift: Any) -> Any:
    """Up from the saddle point to the line `Im w = pi`, where the integrand is that of the second kind."""
    saddle = np.arcsinh(v / x)
    up = _Contour(lambda w, v, x: _scaled_k(w, v, -x), n, v, x, shift).along(saddle, 1j, math.pi)
    line, peak = _Contour(_scaled_k, n, v, x, shift - 2 * x, -1j * math.pi), np.abs(saddle)
    across = line.along(peak, 1) - line.along(peak, -1, peak - saddle)
    return np.imag(up + _half_turns(-v) * across) / math.pi


def _hankel(n: int, v: Any, x: Any, only_real: bool) -> Any:
    """From minus infinity to a saddle point, and on to `pi * 1j` plus infinity. A negative order is reflected."""
    order, origin = np.abs(v), np.where(v < 0, 1j * math.pi, 0)
    real, imaginary = np.arccosh(np.maximum(order / x, 1)), np.arccos(np.minimum(order / x, 1))
    saddle, rise = real + 1j * imaginary, math.pi - imaginary
    contour = _Contour(lambda w, v, x: x * np.sinh(w) - v * w, n, order, x, origin=origin)
    line = _Contour(lambda w, v, x: -x * np.sinh(w) - v * w, n, order, x, origin=origin - 1j * math.pi)

    total = contour.along(-real, 1, 2 * real) - contour.along(-real - imaginary, -1)
    # The real axis adds only to the imaginary part, which may overflow.
    total = np.where(only_real & (v >= 0), 0.0, total)
    total = total - contour.along(saddle, -1 - 1j, imaginary) + contour.along(saddle, 3**-0.5 + 1j, rise)
    total = total + _half_turns(-order) * line.along(real + rise * 3**-0.5, 1)
    return np.where(v < 0, (-1) ** n * _half_turns(order), 1) * total / (1j * math.pi)


def order_derivative(v: Any, x: Any, name: str, n: int) -> Any:
    """The `n`th derivative in `v` of the function of this name in `scipy.special`."""
    if np.iscomplexobj(x):
        raise DifferentiationError(
            f"scipy.special.{name} has no derivative in its order at a complex argument",
            "pass a real argument, or hold the order constant with stop_gradient",
        )
    v, x = np.broadcast_arrays(np.asarray(v, float), np.asarray(x, float))
    regular = name in ("jv", "iv", "ive")
    vanishes = ((x == 0) & (v > 0) & regular) | (np.isposinf(x) & (name != "iv"))
    x = np.where((x > 0) & (x < np.inf), x, np.nan)
    with np.errstate(all="ignore"):
        if name in ("iv", "ive"):
            found = _first_kind(n, v, x, x if name == "iv" else 0.0)
        elif name in ("kv", "kve"):
            found = _second_kind(n, v, x, -x if name == "kv" else 0.0)
        else:
            found = _hankel(n, v, x, name == "jv")
            found = {"jv": found.real, "yv": found.imag, "hankel1": found, "hankel2": found.conj()}[name]
    return np.where(vanishes, 0.0, found)[()]


def scaled_slope(v: Any, x: Any, near: Any, sign: int) -> Any:
    """The slope of `ive` (`sign` is -1) or `kve` (1). The recurrence gives `near`, which cancels at a large `x`."""
    if np.iscomplexobj(x):
        return near
    v = np.asarray(v, float)
    far = (np.abs(x) if sign < 0 else x) > 50 + v * v
    if not np.any(far):
        return near
    v, size = np.where(far, v, 0.0), np.where(far, np.abs(np.asarray(x, float)), 50.0)
    # Hankel's expansion, differentiated term by term.
    term = math.pi ** (sign / 2) / np.sqrt(2 * size)
    total = term / 2
    for k in range(1, 17):
        term = term * (sign * (4 * v * v - (2 * k - 1) ** 2) / (8 * k)) / size
        total = total + (k + 0.5) * term
    # For a negative argument the order is whole, and the slope is odd or even with it.
    parity = np.where(np.less(x, 0), np.where(v % 2 == 0, -1.0, np.where(v % 2 == 1, 1.0, np.nan)), 1.0)
    return np.where(far, -parity * total / size, near)
