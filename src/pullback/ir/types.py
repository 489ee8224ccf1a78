"""What static code knows about a value: its class, dtype and number of axes, never its size."""

from __future__ import annotations

import random
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from pullback.util.namespaces import namespace_of


class ArrayType(NamedTuple):
    cls: type
    dtype: np.dtype[Any]
    ndim: int
    # The library of an input. One that is not NumPy stands in for it, so the rest of the type is NumPy's.
    namespace: ModuleType = np

    def example(self, fill: float = 1) -> Any:
        value = fill if self.dtype.kind in "fc" else int(fill > 0)
        return np.full((1,) * self.ndim, value, self.dtype) if self.cls is np.ndarray else self.cls(value)


def array_type_of(value: Any) -> ArrayType | None:
    """The type of a plain number or numeric array."""
    cls = type(value)
    if cls in (float, int, bool, complex):
        return ArrayType(cls, np.dtype(cls), 0)
    is_numpy = cls is np.ndarray or (isinstance(value, np.generic) and cls is value.dtype.type)
    return ArrayType(cls, value.dtype, value.ndim) if is_numpy and value.dtype.kind in "biufc" else None


@dataclass(frozen=True)
class TypeUnion:
    """A number or an array of one of these types. `total = 0` followed by `total += x[i]` has two."""

    members: frozenset[ArrayType]

    def __or__(self, other: TypeUnion) -> TypeUnion:
        return TypeUnion(self.members | other.members)

    def has_dtype(self, codes: str) -> bool:
        return any(kind.dtype.kind in codes for kind in self.members)

    def only_dtypes(self, codes: str) -> bool:
        return all(kind.dtype.kind in codes for kind in self.members)

    @property
    def ndim(self) -> int | None:
        ndims = {kind.ndim for kind in self.members}
        return ndims.pop() if len(ndims) == 1 else None

    @property
    def is_array(self) -> bool:
        """Always an array, with a fixed number of axes that is not zero."""
        return bool(self.ndim)

    @property
    def is_scalar(self) -> bool:
        return not self.may_be_array

    @property
    def may_be_array(self) -> bool:
        return any(kind.cls is np.ndarray for kind in self.members)

    @property
    def namespace(self) -> ModuleType:
        return next((kind.namespace for kind in self.members if kind.namespace is not np), np)

    @property
    def cotangent_dtype(self) -> np.dtype[Any]:
        return np.result_type(*[kind.dtype for kind in self.members if kind.dtype.kind in "fc"] or [np.dtype(float)])


@dataclass(frozen=True)
class ListOf:
    """A list whose length is known only at run time."""

    item: TypeUnion


@dataclass(frozen=True)
class Opaque:
    """A constant that is only passed along, such as a random generator. `Opaque(tuple)` is a tree of integers."""

    cls: type


@dataclass(frozen=True)
class Record:
    """A fixed set of fields, each with its key and type."""

    fields: tuple[tuple[object, Type], ...]


@dataclass(frozen=True)
class Stack:
    """Residuals. The primal pass pushes them, and each run of the reverse pass pops them from the full stack."""


Type = TypeUnion | ListOf | Opaque | Record | Stack


def number(*examples: Any) -> TypeUnion:
    return TypeUnion(frozenset(filter(None, map(array_type_of, examples))))


def foreign_type_of(value: Any) -> TypeUnion | None:
    """The type of a numeric array of Dask or CuPy."""
    namespace = namespace_of(value)
    if namespace is None or value.dtype.kind not in "biufc":
        return None
    return TypeUnion(frozenset({ArrayType(np.ndarray, value.dtype, value.ndim, namespace)}))


NOTHING = number()
INT = number(0)
BOOL = number(False)
TREE = Opaque(tuple)
FLOAT = number(np.float64(0))
UNKNOWN = Opaque(object)


def is_opaque(value: object) -> bool:
    """Whether static code may pass a value along without looking inside it."""
    if type(value) is random.Random:
        return True
    logging = sys.modules.get("logging")
    return bool(logging and isinstance(value, logging.Logger)) or str(type(value).__module__).startswith("numpy.random")
