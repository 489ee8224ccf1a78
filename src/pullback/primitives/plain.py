"""What composites share: asking the real function for something constant, and taking in operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.errors import DifferentiationError, describe
from pullback.primitives.registry import non_differentiable


def run_plain(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The caller vouches that the result does not vary with the arguments, or that it is only inspected."""
    return function(*args, **kwargs)


non_differentiable(run_plain)


def plain_array(operand: Any) -> Any:
    """Stands for `np.asanyarray`. NumPy would honour a subclass, so it must not be converted in silence."""
    if isinstance(operand, np.ndarray) and type(operand) not in (np.ndarray, np.memmap):
        raise DifferentiationError(
            f"a {run_plain(describe, type(operand))} is used with active values, and its operations have no rules",
            "convert it with np.asarray first, and apply any mask with np.where or boolean indexing",
        )
    return np.asarray(operand)


def require_complex_kept(*operands: Any, dtype: Any = None, **_: Any) -> None:
    """For a function whose adjoint does not know at which step a real `dtype` drops the imaginary parts."""
    if dtype is not None and np.dtype(dtype).kind != "c" and any(map(np.iscomplexobj, operands)):
        raise DifferentiationError(
            "a real `dtype` drops the imaginary part of an operand", "take np.real of it first, or leave out `dtype`"
        )


def on_axis(axis: int, part: Any) -> tuple[Any, ...]:
    """The index that applies `part` to one axis."""
    return (slice(None),) * axis + (part,)
