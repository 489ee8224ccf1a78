"""Pieces of the example functions from which static code learns the types of results."""

from __future__ import annotations

from collections.abc import Callable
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


class OneOf(list[Any]):
    """The examples of a result whose type depends on values. Static code takes it for any of them."""


def real_or_complex(function: Callable[..., Any]) -> Callable[..., Any]:
    """The typing of a function whose results are real only where no value in them is complex."""

    def example(*args: Any, **kwargs: Any) -> Any:
        found = function(*args, **kwargs)
        widened = type(found)(*(each + 0j for each in found)) if isinstance(found, tuple) else found + 0j
        narrowed = type(found)(*(each.real for each in found)) if isinstance(found, tuple) else found.real
        return OneOf([widened] if any(map(np.iscomplexobj, (*args, *kwargs.values()))) else [widened, narrowed])

    return example


def _enlarged(a: Any) -> Any:
    if not isinstance(a, np.ndarray) or not a.ndim:
        return a
    return (np.ones((3,) * a.ndim) + (np.eye(3) if a.ndim > 1 else 0)).astype(a.dtype)


def on_larger(function: Callable[..., Any], *ignored: str) -> Callable[..., Any]:
    """The typing of a function that treats axes of length one apart. It gets positive definite matrices.

    The `ignored` keywords do not affect the type, and might not suit the examples.
    """

    def example(*args: Any, **kwargs: Any) -> Any:
        return function(*map(_enlarged, args), **{k: _enlarged(v) for k, v in kwargs.items() if k not in ignored})

    return example
