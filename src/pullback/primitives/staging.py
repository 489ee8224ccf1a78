"""What a `usual` formula may ask of the front end. Only static code runs such a formula, so these are only lowered."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.primitives.effects import Effect
from pullback.primitives.registry import Function, decomposition, non_differentiable
from pullback.support import streams
from pullback.support.checks import holds_integers, is_between, is_fractional, is_of_type


def assume(holds: Any) -> None:
    """If this is false, the call starts again in dynamic form."""


def at_once(function: Function, /, *args: Any) -> Any:
    """The result of a pure function, called during lowering on classes, strings, integers and tuples of them."""


def pinned(value: Any) -> Any:
    """One of the caller's numbers as a literal. The guard then requires that value."""


def part_of(owner: Any, name: str) -> Any:
    """An attribute of one of SciPy's objects, however this version stores it, or of one that is partly built."""


def structure_of(function: Function, owner: Any) -> Any:
    """The integers that a pure function finds in one of SciPy's objects. The guard calls it, once for each call."""


def as_doubles(value: Any, may_be_single: bool = False) -> Any:
    """A real number, array or list as a double or an array of them."""


def is_partly_built(value: Any) -> Any:
    """Whether it comes from `partly_built`."""


def partly_built(cls: type, /, **attributes: Any) -> Any:
    """An instance that has only these attributes, and so cannot leave static code."""


non_differentiable(holds_integers, is_between, is_fractional, is_of_type, typed=True)
non_differentiable(streams.write, streams.flush, effect=Effect.OUTPUT)


@decomposition(is_between)
def _is_between_in_parts(x: Any, low: Any, high: Any) -> Any:
    return bool(np.all((x > low) & (x < high)) if np.ndim(x) else low < x < high)


def assume_finite(x: Any) -> None:
    assume(is_between(x, -math.inf, math.inf))


def assume_positive(*values: Any) -> None:
    for x in values:
        assume(is_between(x, 0.0, math.inf))
