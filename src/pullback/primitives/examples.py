"""Pieces of the example functions from which static code learns the types of results."""

from __future__ import annotations

from typing import Any

import numpy as np


def example_shape(shape: Any) -> tuple[int, ...]:
    """A shape of ones with as many axes as `shape`. An array's length is not known from its type."""
    if isinstance(shape, np.ndarray):
        raise TypeError("the number of axes depends on data")
    return (1,) * (len(shape) if isinstance(shape, tuple | list) else 1)


def example_indices(indices: Any) -> Any:
    """Indices with as many axes as these, and valid for an axis of length one."""
    return np.zeros((1,) * np.ndim(indices), np.intp)


def example_array(a: Any) -> Any:
    """An operand with every axis of length one, even if it was written out as a list."""
    return np.ones((1,) * np.ndim(a), np.asarray(a).dtype)
