"""`check_gradient` and `detect_nan`."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pullback import tree
from pullback.api import passes
from pullback.api.forward import push
from pullback.api.gradients import pullback
from pullback.errors import describe
from pullback.markers import unwrapped
from pullback.primitives.registry import custom
from pullback.tree.copying import copied, remade
from pullback.tree.mirroring import Mirroring, mirrored
from pullback.util.context import detecting, directly, setting

Leaves = dict[tree.Path, Any]

# Whether each direction is scaled by the entries' sizes. One that is not shows errors in entries near zero.
_DIRECTIONS = (True, True, False)
_FIRST_STEP, _STEPS = 1e-5, [10.0**-power for power in range(1, 14)]
_BY_PATH = Mirroring("the derivative", "the value", "")


def detect_nan() -> contextlib.AbstractContextManager[None]:
    """In this block, a NaN or an infinity in a derivative raises, naming the user's line that made it."""
    return setting(detecting, True)


def _fresh(value: Any) -> Any:
    """The function may write to its arguments and draw from their generators."""
    with contextlib.suppress(TypeError, copy.Error):
        value = copy.deepcopy(value)
    return copied(value, "an argument", deep=False)


def _noise(like: Any, rng: np.random.Generator) -> Any:
    noise = rng.standard_normal(np.shape(like))
    return noise + 1j * rng.standard_normal(np.shape(like)) if np.iscomplexobj(like) else noise


def _dot(a: Leaves, b: Leaves) -> float:
    """Entries at which `a` is zero are left out, whatever `b` has there."""
    return sum(float(np.vdot(leaf, np.where(leaf == 0, 0, b[path])).real) for path, leaf in a.items())


def _magnitude(a: Leaves, b: Leaves) -> float:
    sizes = ({path: np.where(np.isfinite(each[path]), np.abs(each[path]), 0) for path in a} for each in (a, b))
    return _dot(*sizes)


def _eps(leaves: Leaves) -> float:
    return max((float(np.finfo(np.result_type(leaf)).eps) for leaf in leaves.values()), default=0.0)


class _Check:
    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.f, self.args, self.kwargs, self.rng = f, args, kwargs, np.random.default_rng(0)
        self.structure, self.leaves = tree.flatten(args, "an argument", strict=True)
        y, back = pullback(f, *_fresh(args), **_fresh(kwargs))
        self.result, results = tree.flatten(y, "the result")
        noise = (_noise(leaf, self.rng) * np.isfinite(leaf) for leaf in results.values())
        dy = mirrored(self.result, noise, directly)
        self.dy = _BY_PATH.items(self.result, dy)
        self.gradient = _BY_PATH.items(self.structure, back(_fresh(dy)))
        f(*_fresh(args), **_fresh(kwargs))
        again = pullback(f, *_fresh(args), **_fresh(kwargs))[1]
        # A function that remembers its last point has the right gradient only the first time.
        self.later = _BY_PATH.items(self.structure, again(_fresh(dy)))
        self.size, self.eps = _magnitude(self.dy, results), max(_eps(self.leaves), _eps(results))

    def loss(self, path: tree.Path, step: Any) -> float:
        """In double precision, whatever the arguments' own."""
        args = _fresh(self.args)
        moved = []
        for at, leaf in tree.flatten(args, "an argument")[1].items():
            wide = np.result_type(leaf, np.float64)
            cls = wide.type if isinstance(leaf, np.generic) else type(leaf)
            moved.append(tree.cast(np.asarray(leaf, wide) + (step if at == path else 0), cls, np.shape(leaf), wide))
        y = self.f(*remade(args, self.structure, iter(moved).__next__), **_fresh(self.kwargs))
        return _dot(self.dy, tree.flatten(y, "the result")[1])

    def forward_slope(self, path: tree.Path, direction: Any) -> float:
        tangents = mirrored(self.structure, (direction if at == path else None for at in self.leaves), directly)
        request = passes.request_for(self.f, range(len(self.args)), False, mode="forward")
        _, tangent = push(self.f, _fresh(self.args), _fresh(self.kwargs), tangents, request)
        return _dot(self.dy, _BY_PATH.items(self.result, tangent))

    def errors(self) -> Iterator[tuple[float, str]]:
        """Each error as a multiple of what rounding explains, with its description."""
        rules = custom(unwrapped(self.f))
        for (path, leaf), is_scaled in itertools.product(self.leaves.items(), _DIRECTIONS):
            direction = _noise(leaf, self.rng) * np.where(is_scaled & np.isfinite(leaf) & (leaf != 0), np.abs(leaf), 1)
            slopes = {"gradient": _dot({path: direction}, self.gradient)}
            if not np.array_equal(self.later[path], self.gradient[path], equal_nan=True):
                slopes["gradient after a plain call at the same point"] = _dot({path: direction}, self.later)
            if rules and rules.forward:
                slopes["tangent"] = self.forward_slope(path, direction)
            for what, slope in slopes.items():
                error, expected = self._compared(slope, path, direction)
                where = f"argument {path[0]}" + "".join(f"[{key!r}]" for key in path[1:])
                yield error, f"{what} in {where} is {slope:.9g}, and finite differences give {expected:.9g}"

    def _difference(self, path: tree.Path, direction: Any, step: float) -> float:
        """NaN if the step leaves the function's domain."""
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
            return (self.loss(path, step * direction) - self.loss(path, -step * direction)) / (2 * step)
        return np.nan

    def _compared(self, slope: float, path: tree.Path, direction: Any) -> tuple[float, float]:
        """A slope passes if any step confirms it, or if it is within the uncertainty of the most certain step."""
        gradient = {path: self.gradient[path]}
        allowed = max(1e-5, 1e4 * self.eps) * abs(slope) + 10 * self.eps * _magnitude({path: direction}, gradient)
        found = {}
        for step in dict.fromkeys((_FIRST_STEP, *_STEPS)):
            found[step] = self._difference(path, direction, step)
            # A step too short to change the result confirms nothing.
            if abs(slope - found[step]) <= allowed < np.inf and (found[step] or step == _FIRST_STEP):
                return 0.0, found[step]
        steps, differences = np.array(_STEPS), np.array([found[step] for step in _STEPS])
        with np.errstate(all="ignore"):
            changes = np.nan_to_num(np.abs(np.diff(differences)), nan=np.inf, posinf=np.inf)
            scatter = (changes * steps[1:])[steps[1:] < 1e-7]
            rounding = np.finfo(float).eps * (self.size + _magnitude({path: self.leaves[path]}, gradient))
            uncertainty = changes + max([rounding, *scatter[np.isfinite(scatter)]]) / steps[1:]
            best = np.argmin(uncertainty)
            if not differences[best + 1]:
                # Terms that cancel leave no trace of their size, and their slopes cancel only up to rounding.
                allowed += 100 * np.finfo(float).eps
            error = abs(slope - differences[best + 1]) / (allowed + 3 * uncertainty[best] + 1e-300)
        return error if np.isfinite(error) else np.inf, differences[best + 1]


def check_gradient(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Compare the derivatives of `f` with finite differences along random directions, on copies of the arguments.

    Raises AssertionError, naming the worst leaf. The gradient is taken twice, the second time after a plain call at the
    same point. If `f` has an `frule`, that is checked too.
    """
    passes.require_floats(args, tuple(range(len(args))))
    error, description = max(_Check(f, args, kwargs).errors())
    if error > 1:
        raise AssertionError(f"{describe(f)} fails its check: along a random direction, its {description}")
