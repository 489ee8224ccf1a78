"""Recognises the arrays of Dask and CuPy, without importing either."""

from __future__ import annotations

import sys
from types import ModuleType


def is_lazy(cls: type) -> bool:
    return cls is getattr(sys.modules.get("dask.array"), "Array", None)


def namespace_of(value: object) -> ModuleType | None:
    """The library of a lazy array, or of one in a GPU's memory that NumPy's functions dispatch to."""
    cls = type(value)
    if not hasattr(cls, "__array_function__"):
        return None
    if is_lazy(cls):
        return sys.modules["dask.array"]
    is_on_device = hasattr(cls, "__cuda_array_interface__") and hasattr(value, "dtype")
    return sys.modules.get(cls.__module__.partition(".")[0]) if is_on_device else None
