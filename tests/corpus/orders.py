"""Forward mode and second derivatives of a case, in all of its floats at once."""

from __future__ import annotations

from typing import Any

import numpy as np
import oracle as o
from kit import Case

import pullback

_RTOL = 1e-4


def _paired(tree: Any, weights: dict[o.Path, Any]) -> Any:
    """`oracle.tree_dot`, in steps that can be differentiated."""
    total = 0.0
    for path, weight in weights.items():
        total = total + np.sum(np.real(o.at(tree, path) * np.conjugate(weight)))
    return total


class Point:
    """A case with a random cotangent `dy`, and two random directions `u` and `v` in its arguments."""

    def __init__(self, case: Case) -> None:
        rng = np.random.default_rng(4)
        self.f, self.args, self.y = case.f, case.args, o.plain(case, o.fresh(case.args))
        self.dy, self.u, self.v = (o.noise_like(tree, rng) for tree in (self.y, self.args, self.args))
        single = any(np.finfo(np.asarray(x).dtype).bits < 64 for x in o.floats((self.args, self.y)).values())
        self.rtol, self.step = (2e-2, 1e-2) if single else (_RTOL, 1e-6)
        self.size = o.tree_dot(self.dy, self.y)
        self.slope = o.slope(lambda a: o.tree_dot(self.dy, o.plain(case, a)), self.args, o.floats(self.v), self.step)

    def require_close(self, got: float, want: float, what: str) -> None:
        o.require_close(got, want, 10 * (abs(self.size) + abs(self.slope)), self.rtol, what)

    def curvature(self) -> float:
        along = o.floats(self.v)
        return o.slope(lambda a: _slope(self.f, a, self.dy, along), self.args, o.floats(self.u), self.step)


def _slope(f: Any, args: Any, dy: Any, along: dict[o.Path, Any]) -> Any:
    return _paired(pullback.pullback(f, *args)[1](dy), along)


def forward(p: Point) -> None:
    y, tangent = pullback.pushforward(p.f, o.fresh(p.args), o.fresh(p.v))
    o.require_same(y, p.y, "value")
    for path, x in o.floats(p.y).items():
        if np.shape(o.at(tangent, path)) != np.shape(x):
            raise o.Mismatch(f"tangent{o.show(path)} has another shape than its value")
    p.require_close(o.tree_dot(p.dy, tangent), p.slope, "tangent")


def _reverse_twice(p: Point, dy: Any) -> tuple[Any, Any]:
    f, along = p.f, o.floats(p.v)
    return pullback.gradient(lambda args, dy: _slope(f, args, dy, along), o.fresh(p.args), dy)


def reverse_twice(p: Point) -> None:
    dargs, ddy = _reverse_twice(p, o.fresh(p.dy))
    p.require_close(o.tree_dot(p.u, dargs), p.curvature(), "second derivative")
    p.require_close(o.tree_dot(p.dy, ddy), p.slope, "derivative in the cotangent")


def at_zero_cotangent(p: Point) -> None:
    """As for a sum of squares at a perfect fit."""
    dargs, ddy = _reverse_twice(p, o.remap(p.dy, lambda _, x: np.zeros_like(x)[()] if o.is_float(x) else None))
    p.require_close(o.tree_dot(p.u, dargs), 0.0, "second derivative at a zero cotangent")
    p.require_close(o.tree_dot(p.dy, ddy), p.slope, "derivative in a zero cotangent")


def hessian_product(p: Point) -> None:
    f, weights = p.f, o.floats(p.dy)
    dy = weights.get(())

    def loss(args: Any) -> Any:
        return _paired(f(*args), weights)

    def static_loss(args: Any) -> Any:
        return np.sum(f(*args) * dy)

    chosen = loss if dy is None or np.iscomplexobj(dy) else static_loss
    product = pullback.hvp(chosen)(o.fresh(p.args), o.fresh(p.v))
    p.require_close(o.tree_dot(p.u, product), p.curvature(), "Hessian-vector product")


SECOND = (reverse_twice, at_zero_cotangent, hessian_product)
