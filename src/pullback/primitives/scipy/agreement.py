"""The value from SciPy and the derivative from a formula, which must agree with that value."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError, describe
from pullback.primitives.registry import F, Function, Samples, composite, non_differentiable, rule, sample
from pullback.primitives.scipy.common import untracked


def _numbers(value: Any) -> list[Any]:
    """The arrays and floats in an argument, or in its attributes."""
    if isinstance(value, np.ndarray | float | complex | np.inexact):
        return [np.asarray(value)] if np.asarray(value).dtype.kind in "iufc" else []
    if isinstance(value, list | tuple):
        return [number for item in value for number in _numbers(item)]
    stored = getattr(value, "__dict__", {}).values()
    return [number for item in stored if isinstance(item, np.ndarray) for number in _numbers(item)]


def _size(numbers: list[Any]) -> float:
    return max([float(np.max(np.abs(each), where=np.isfinite(each), initial=0)) for each in numbers], default=0.0)


def _validity(found: Any, value: Any, name: str, /, *operands: Any) -> Any:
    """One, or NaN where only the formula is finite. Any other difference is refused, unless rounding explains it.

    A result may be nothing but rounding, so the sizes of the operands count as well as its own.
    """
    found, value = np.asarray(found), np.asarray(value)
    if found.shape == value.shape:
        finite = np.isfinite(value)
        with np.errstate(all="ignore"):
            gap = np.max(np.abs(found - value), where=finite, initial=0)
        size = _size([value])
        if gap <= 1e-9 * size or gap <= _tolerance(size, [found, value], list(map(_numbers, operands))):
            undefined = np.isfinite(found) & ~finite
            return np.where(undefined, np.nan, _ones(found)) if undefined.any() else _ones(found)
    raise DifferentiationError(
        f"the rule for {name} does not reproduce SciPy's value for these arguments, so its derivative is unknown",
        "remove any NaN, infinite or repeated points, or write this step with simpler functions",
    )


def _tolerance(size: float, results: list[Any], operands: list[list[Any]]) -> float:
    floats = [each for numbers in (results, *operands) for each in numbers if each.dtype.kind in "fc"]
    eps = max(float(np.finfo(each.dtype).eps) for each in floats)
    with np.errstate(over="ignore"):
        reach = np.prod([max(_size(numbers), 1.0) for numbers in operands])
    return float(min(eps ** (1 / 3) * size + eps ** (1 / 2) * reach, np.finfo(float).max))


def _ones(found: Any, *_: Any) -> Any:
    return np.ones((1,) * np.ndim(found), np.result_type(np.real(found), 1.0))


non_differentiable(_validity, typed=_ones)


def with_value(found: Any, value: Any, factor: Any) -> Any:
    """The constant `value`, with the derivative of `found` times the constant `factor`."""
    return value.copy("K") if isinstance(value, np.ndarray) else value * 1


@rule(with_value, samples=lambda: [sample(np.arange(2), np.arange(2), 1)], typed=True)
def passed_on(dy: Any, y: Any, found: Any, value: Any, factor: Any) -> Any:
    return dy * factor


def agreed(found: Any, value: Any, name: str, /, *operands: Any) -> Any:
    """`value`, which SciPy computed from `operands`, with the derivative of the formula that gave `found`."""
    if isinstance(value, (tuple, list)):  # Static code cannot read a union.
        items = [agreed(ours, theirs, name, *operands) for ours, theirs in zip(found, value, strict=True)]
        return tuple(items) if isinstance(value, tuple) else items
    return with_value(found, value, _validity(found, value, name, *operands))


def checked(
    function: Function, *, samples: Samples, typed: bool = False, gain: Function | None = None
) -> Callable[[F], F]:
    """`composite`, for a formula that only supplies the derivative. `function` must not write to its arguments.

    `typed` is as for a rule, and lets static code inline the formula. `gain` takes the same arguments, and says how
    much the function may magnify rounding.
    """
    name = describe(function)

    def library(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def example(*args: Any, **kwargs: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return function(*args, **kwargs)

    def decorate(formula: F) -> F:
        def body(*args: Any, **kwargs: Any) -> Any:
            value = library(*args, **kwargs)
            if not typed and isinstance(value, np.ndarray) and not value.size:
                return value
            size = 1.0 if gain is None else untracked(gain, *args, **kwargs)
            return agreed(formula(*args, **kwargs), value, name, size, *args, *kwargs.values())

        body.__wrapped__ = formula  # type: ignore[attr-defined]
        non_differentiable(library, typed=typed and example)
        composite(function, samples=samples)(body)
        return formula

    return decorate
