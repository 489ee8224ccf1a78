"""`check_gradient` and `detect_nan`."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pullback import tree
from pullback.api import passes
from pullback.api.forward import push
from pullback.api.gradients import pullback
from pullback.context import detecting, setting
from pullback.errors import describe
from pullback.rules.registry import custom
from pullback.runtime.detaching import mirrored
from pullback.runtime.slots import directly
from pullback.wrappers import unwrapped

Leaves = dict[tree.Path, Any]

_DIRECTIONS = 3
_STEPS = (1e-5, 1e-7, 1e-3)


def detect_nan() -> contextlib.AbstractContextManager[None]:
    """In this block, the first reverse step that makes a NaN or an infinity raises, naming the user's line."""
    return setting(detecting, True)


def _fresh(value: Any) -> Any:
    """The function may write to its arguments and draw from their generators."""
    with contextlib.suppress(TypeError, copy.Error):
        value = copy.deepcopy(value)
    return tree.copied(value, "an argument")


def _noise(like: Any, rng: np.random.Generator) -> Any:
    noise = rng.standard_normal(np.shape(like))
    return noise + 1j * rng.standard_normal(np.shape(like)) if np.iscomplexobj(like) else noise


def _dot(a: Leaves, b: Leaves) -> float:
    return sum(float(np.vdot(leaf, b[path]).real) for path, leaf in a.items())


class _Check:
    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.f, self.args, self.kwargs, self.rng = f, args, kwargs, np.random.default_rng(0)
        self.structure, self.leaves = tree.flatten(args, "an argument", strict=True)
        y, back = pullback(f, *_fresh(args), **_fresh(kwargs))
        structure, results = tree.flatten(y, "the result")
        dy = mirrored(structure, (_noise(leaf, self.rng) for leaf in results.values()), directly)
        self.dy, self.gradient = tree.flatten(dy, "dy")[1], tree.flatten(back(dy), "the gradient")[1]
        self.size = _dot(*({path: np.abs(leaf) for path, leaf in each.items()} for each in (self.dy, results)))
        self.eps = max(float(np.finfo(np.result_type(x)).eps) for x in (*self.leaves.values(), *results.values()))

    def loss(self, path: tree.Path, step: Any) -> float:
        """In double precision, whatever the arguments' own."""
        args = _fresh(self.args)
        moved = []
        for at, leaf in tree.flatten(args, "an argument")[1].items():
            wide = np.result_type(leaf, np.float64)
            cls = wide.type if isinstance(leaf, np.generic) else type(leaf)
            moved.append(tree.cast(np.asarray(leaf, wide) + (step if at == path else 0), cls, np.shape(leaf), wide))
        y = self.f(*tree.rebuilt(args, self.structure, iter(moved).__next__), **_fresh(self.kwargs))
        return _dot(self.dy, tree.flatten(y, "the result")[1])

    def forward_slope(self, path: tree.Path, direction: Any) -> float:
        tangents = mirrored(self.structure, (direction if at == path else None for at in self.leaves), directly)
        request = passes.request_for(self.f, range(len(self.args)), False, mode="forward")
        _, tangent = push(self.f, _fresh(self.args), _fresh(self.kwargs), tangents, request)
        return _dot(self.dy, tree.flatten(tangent, "the tangent")[1])

    def errors(self) -> Iterator[tuple[float, str]]:
        """Each error as a multiple of what rounding explains, with its description."""
        rules = custom(unwrapped(self.f))
        for path, leaf in [item for item in self.leaves.items() for _ in range(_DIRECTIONS)]:
            direction = _noise(leaf, self.rng) * np.where(np.isfinite(leaf) & (leaf != 0), np.abs(leaf), 1.0)
            slopes = {"gradient": _dot({path: direction}, self.gradient)}
            if rules and rules.forward:
                slopes["tangent"] = self.forward_slope(path, direction)
            for what, slope in slopes.items():
                error, expected = min(self._compared(slope, path, direction))
                where = f"argument {path[0]}" + "".join(f"[{key!r}]" for key in path[1:])
                yield error, f"{what} in {where} is {slope:.9g}, and finite differences give {expected:.9g}"

    def _compared(self, slope: float, path: tree.Path, direction: Any) -> Iterator[tuple[float, float]]:
        for step in _STEPS:
            expected = (self.loss(path, step * direction) - self.loss(path, -step * direction)) / (2 * step)
            allowed = max(1e-5, 1e4 * self.eps) * abs(expected) + max(1e-9, 10 * self.eps) * self.size + 1e-300
            error = abs(slope - expected) / allowed
            yield error if np.isfinite(error) else np.inf, expected
            if error <= 1:
                return


def check_gradient(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Compare the derivatives of `f` with finite differences along random directions, on copies of the arguments.

    Raises AssertionError, naming the worst leaf. If `f` has an `frule`, that is checked too.
    """
    passes.require_floats(args, tuple(range(len(args))))
    error, description = max(_Check(f, args, kwargs).errors())
    if error > 1:
        raise AssertionError(f"{describe(f)} fails its check: along a random direction, its {description}")
