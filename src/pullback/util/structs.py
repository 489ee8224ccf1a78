"""Dataclasses that are quick to define, since the first call in a process waits for some sixty of them."""

from __future__ import annotations

import dataclasses
import reprlib
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@reprlib.recursive_repr()
def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in dataclasses.fields(self) if each.repr)
    return f"{type(self).__name__}({', '.join(shown)})"


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def struct(cls: type[T]) -> type[T]:
    """A dataclass that is compared by identity. Only its `__init__` is generated."""
    # Without a docstring, `dataclass` makes one by inspecting the signature.
    cls.__doc__ = cls.__doc__ or cls.__name__
    cls.__repr__ = _repr  # type: ignore[method-assign]
    return dataclasses.dataclass(eq=False, repr=False)(cls)
