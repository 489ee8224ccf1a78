"""NumPy functions inside PyTorch and JAX. Neither library is imported until its function here is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback.errors import require_callable

__all__ = ["to_jax", "to_torch"]


def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a function of CPU tensors, or trees of them, that PyTorch differentiates through `pullback`."""
    require_callable(f, "pass the function itself")
    from pullback.interop.in_torch import wrapped

    return wrapped(f)


def to_jax(f: Callable[..., Any], /, *args: Any) -> Callable[..., Any]:
    """`f` as a function of JAX's arrays, or trees of them, that JAX differentiates through `pullback`.

    `args` are examples. `f` is called on copies of them, to learn the shapes of its result.
    """
    require_callable(f, "pass the function first, then examples of its arguments")
    from pullback.interop.in_jax import wrapped

    return wrapped(f, args)
