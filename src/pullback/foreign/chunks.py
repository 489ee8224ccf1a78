"""The tasks that run on the chunks of Dask's arrays. A chunk is NumPy's, so a task may look at its values."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.foreign.libraries import Function, leaves, mapped
from pullback.support import strong_zero
from pullback.support.doubts import Inquiry, inquiry
from pullback.util.context import setting

_MASKED = {np.multiply: strong_zero.times, np.divide: strong_zero.over, np.matmul: strong_zero.matmul}


def quietly(*args: Any, function: Function, options: dict[str, Any]) -> Any:
    with np.errstate(all="ignore"):
        return function(*args, **options)


def masked(a: Any, b: Any, function: Any) -> Any:
    with np.errstate(all="ignore"):
        plain = function(a, b)
        return _MASKED[function](a, b) if np.isnan(plain).any() else plain


def masked_product(a: Any, b: Any) -> Any:
    """With an axis for the sum over chunks."""
    return masked(a, b, np.matmul)[..., None, :]


def stored(array: Any, index: Any, value: Any) -> Any:
    array = np.array(array)
    array[index] = value
    return array


def added_at(array: Any, index: Any, value: Any) -> Any:
    array = np.array(array)
    np.add.at(array, index, value)
    return array


def table_of_sums(ids: Any, rows: Any, shape: tuple[int, ...]) -> Any:
    """With axes for the sum over chunks."""
    return added_at(np.zeros(shape, rows.dtype), ids, rows)[(None,) * ids.ndim]


class Slot:
    """Where an array goes among the arguments of a `Whole`."""


class Whole:
    """A function of whole arrays, whose results must have the shapes that the graph was built for."""

    def __init__(self, function: Function, args: Any, kwargs: Any) -> None:
        self.function, self.operands = function, (args, kwargs)
        self.expected: list[tuple[tuple[int, ...], np.dtype[Any]]] = []

    def result(self, arrays: Any) -> Any:
        supply = iter(arrays)
        args, kwargs = mapped(self.operands, lambda each: np.asarray(next(supply)) if each is Slot else each)
        with np.errstate(all="ignore"):
            return self.function(*args, **kwargs)

    def __call__(self, *arrays: Any) -> list[Any]:
        with setting(inquiry, notes := Inquiry()):
            found = [np.asarray(each) for each in leaves(self.result(arrays)) if is_number(each)]
        if notes.noted or notes.asked:
            doubt = notes.noted[0][0] if notes.noted else None
            raise DifferentiationError(
                doubt.reason if doubt else "a derivative at a tie depends on how its result is used",
                doubt.remedy if doubt else "differentiate this function on NumPy's arrays",
            )
        if [each.shape for each in found] != [shape for shape, _ in self.expected]:
            raise DifferentiationError("a step's shapes depend on its values", "differentiate it on NumPy's arrays")
        return [each.astype(dtype, casting="same_kind") for each, (_, dtype) in zip(found, self.expected, strict=True)]


def is_number(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | float | complex)
