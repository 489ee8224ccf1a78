"""The operators, methods and conversions of `np.ndarray`, for a class that has NumPy's functions."""

from __future__ import annotations

import abc
import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pullback.support.shapes import Shape

_IN_PLACE = ("sort", "partition", "put", "resize", "flat")


class Methods(NDArrayOperatorsMixin, abc.ABC):
    shape: Shape

    @abc.abstractmethod
    def on_host(self) -> Any:
        """Its elements as a NumPy array, if they are on the host."""

    @abc.abstractmethod
    def writable(self) -> Any:
        """Likewise, in memory that can be written."""

    @abc.abstractmethod
    def __getitem__(self, index: Any) -> Any: ...

    @abc.abstractmethod
    def __setitem__(self, index: Any, value: Any) -> None: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.on_host(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.on_host())

    def __float__(self) -> float:
        return float(self.on_host())

    def __complex__(self) -> complex:
        return complex(self.on_host())

    def __int__(self) -> int:
        return int(self.on_host())

    def __index__(self) -> int:
        return operator.index(self.on_host())

    def __getattr__(self, name: str) -> Any:
        """NumPy's methods, as the functions of their names."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name in ("real", "imag"):
            return getattr(np, name)(self)
        if name in _IN_PLACE or not callable(getattr(np, name, None)):
            return getattr(self.writable() if name in _IN_PLACE else self.on_host(), name)
        return functools.partial(getattr(np, name), self)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def compress(self, condition: Any, axis: Any = None) -> Any:
        return np.compress(condition, self, axis)

    def fill(self, value: Any) -> None:
        self[...] = value
