"""FITPACK's splines through their data, which are those of `make_interp_spline`. Smoothing is refused."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import interpolate

from pullback.primitives.registry import Function, composite, refused, sample
from pullback.primitives.samples import real, uniform
from pullback.primitives.scipy.agreement import agreed, checked
from pullback.primitives.scipy.common import constant, refuse, untracked
from pullback.primitives.scipy.splines import basis_at, steepness

Curve, Through = interpolate.UnivariateSpline, interpolate.InterpolatedUnivariateSpline
Surface = interpolate.RectBivariateSpline
_X, _Y = [0, 1, 3, 4, 6, 7], [1, 0, 2, 1, 3, 2]

refused(
    interpolate.splprep,
    reason="FITPACK chooses its knots in compiled code",
    remedy="use make_interp_spline or CubicSpline",
)


def _require_interpolation(name: str, s: Any, *ends: Any) -> None:
    if s != 0 or any(end is not None for end in ends):
        refuse(f"{name} with smoothing, or with ends of its own,", "pass s=0 alone, or use make_smoothing_spline")


def _fitted(x: Any, y: Any, t: Any, c: Any, k: int) -> Any:
    """FITPACK's knots and coefficients with their derivatives. It leaves spare room after the coefficients."""
    spline = interpolate.make_interp_spline(x, y, k)
    return agreed((spline.t, np.concatenate([spline.c, c[len(spline.c) :]])), (t, c), "FITPACK's spline", y)


@composite(interpolate.splrep, samples=lambda: [sample(np.add(_X, 0.0), real(6), k=k) for k in (1, 2, 3)])
def splrep(x: Any, y: Any, w: Any = None, *, k: int = 3, s: Any = None) -> Any:
    t, c, k = untracked(interpolate.splrep, x, y, w, k=k, s=s)
    _require_interpolation("splrep", w is not None if s is None else s)
    return *_fitted(x, y, t, c, k), k


def _register_curve(make: Function, **options: Any) -> None:
    names = list(inspect.signature(make).parameters)[3:]

    @composite(make, samples=lambda: [sample(Through(_X, _Y), _X, _Y, **options)])
    def make_curve(self: Any, x: Any, y: Any, *args: Any, **kwargs: Any) -> None:
        make(self, *constant((x, y, *args)), **constant(kwargs))
        given, data = dict(zip(names, args, strict=False), **kwargs), self._data
        _require_interpolation("UnivariateSpline", given.get("s") if "s" in names else 0, *given.get("bbox", ()))
        t, c = _fitted(x, y, *self._eval_args)
        w = data[2] if given.get("w") is None else given["w"]
        self._eval_args, self._data = (t, c, data[5]), (x, y, w, t[0], t[-1], *data[5:8], t, c, *data[10:])


_register_curve(Curve.__init__, s=0)
_register_curve(Through.__init__)


@composite(Surface.__init__, samples=lambda: [sample(Surface(_X, _X, np.eye(6)), _X, _X, real(6, 6), ky=2)])
def make_surface(
    self: Any, x: Any, y: Any, z: Any, bbox: Any = (None,) * 4, kx: int = 3, ky: int = 3, s: Any = 0
) -> None:
    Surface.__init__(self, *constant((x, y, z, bbox, kx, ky, s)))
    _require_interpolation("RectBivariateSpline", s, *bbox)
    across = interpolate.make_interp_spline(np.ravel(y), np.transpose(z), ky)
    down = interpolate.make_interp_spline(np.ravel(x), across.c.T, kx)
    self.tck = agreed((down.t, across.t, down.c.ravel()), self.tck, "RectBivariateSpline", z)


def _gain(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    return steepness(self.tck[0], dx) * steepness(self.tck[1], dy) * np.max(np.abs(self.tck[2]))


def _surface() -> Any:
    """Its knots are integers, since repeated ones cannot be varied one by one."""
    made = Surface(_X, _X, real(6, 6))
    made.tck = (made.tck[0].astype(int), made.tck[1].astype(int), made.tck[2])
    return made


@checked(
    Surface.__call__,
    samples=lambda: [sample(_surface(), [0.5, 2.5], 8.0), sample(_surface(), uniform(-1, 8, 3), 2.5, 1, 2, False)],
    gain=_gain,
)
def evaluate_surface(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    """Beyond its ends a surface keeps the values that it has there."""
    (tx, ty, c), (kx, ky) = self.tck[:3], self.degrees
    x, y = (np.reshape(x, (-1, 1)), np.ravel(y)) if grid else (x, y)
    row, down = basis_at(tx, kx, np.clip(x, tx[kx], tx[-kx - 1]), dx)
    column, across = basis_at(ty, ky, np.clip(y, ty[ky], ty[-ky - 1]), dy)
    width = len(ty) - ky - 1
    lines = [sum([c[(row + i) * width + column + j] * b for j, b in enumerate(across)]) for i in range(kx + 1)]
    return sum([a * line for a, line in zip(down, lines, strict=True)])
