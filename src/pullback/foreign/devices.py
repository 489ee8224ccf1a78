"""CuPy's arrays. They are reached only through NumPy's protocols, and no element is read on the host."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from pullback.foreign.libraries import Function, Library, Unsupported, mapped, portable
from pullback.support.shapes import Shape


class Device(Library):
    has_views = True

    def __init__(self, sample: Any, inputs: list[Any]) -> None:
        super().__init__(sample, inputs)
        self.sample, self.name = sample, self.cls.__module__.partition(".")[0]

    def entered(self) -> contextlib.AbstractContextManager[Any]:
        """New arrays are made on the current device."""
        device = getattr(self.sample, "device", None)
        return device if isinstance(device, contextlib.AbstractContextManager) else contextlib.nullcontext()

    def placed(self, array: Any) -> Any:
        return np.array(array, like=self.sample)

    def _all_placed(self, operands: Any) -> Any:
        return mapped(operands, lambda each: self.placed(each) if isinstance(each, np.ndarray) else each)

    def broadcast(self, value: Any, shape: Shape) -> Any:
        return np.broadcast_to(self._all_placed(value), shape)

    def like(self, value: Any, model: Any) -> Any:
        made = np.empty_like(model)
        made[...] = self._all_placed(value)
        return made

    def call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        positional, named = self._all_placed(portable(function, args, kwargs))
        try:
            return function(*positional, **named)
        except (TypeError, NotImplementedError) as error:
            raise Unsupported(f"is not in {self.name}, or not in this form ({error})") from None

    def elementwise(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*self._all_placed(args), **kwargs)
        except (TypeError, NotImplementedError) as error:
            raise Unsupported(f"is not in {self.name}, or not in this form ({error})") from None

    def masked(self, function: Function, a: Any, b: Any) -> Any:
        if function is np.matmul:
            return _masked_matmul(*self._all_placed((a, b)))
        is_tame = any(np.isscalar(each) and each != 0 and np.isfinite(each) for each in (a, b))
        a, b = self._all_placed((a, b))
        plain = function(a, b)
        return plain if is_tame else np.where((a == 0) | (np.isinf(b) if function is np.divide else b == 0), 0, plain)

    def item(self, array: Any, index: tuple[Any, ...]) -> Any:
        found = self._all_placed(array)[self._all_placed(index)]
        # CuPy gives a view of an element, where NumPy gives a number.
        return found if found.ndim else found.copy()

    def stored(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        array[self._all_placed(index)] = self._all_placed(value)
        return array

    def added_at(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        index, value = self._all_placed((index, value))
        if array.dtype.kind != "c":
            np.add.at(array, index, value)
        else:
            # A GPU has no atomic sum of complex numbers.
            np.add.at(array.real, index, np.real(value))
            np.add.at(array.imag, index, np.imag(value))
        return array


def _masked_matmul(a: Any, b: Any) -> Any:
    """Leaves out the terms of each row or column that is all zeros. Masking each term would take four products."""
    if a.ndim == 1:
        return _masked_matmul(a[None], b)[(..., 0, slice(None)) if b.ndim > 1 else 0]
    if b.ndim == 1:
        return _masked_matmul(a, b[:, None])[..., 0]
    left, right = a != 0, b != 0
    a = np.where(np.swapaxes(right.any(axis=-1, keepdims=True), -1, -2), a, 0)
    b = np.where(np.swapaxes(left.any(axis=-2, keepdims=True), -1, -2), b, 0)
    return np.where(left.any(axis=-1, keepdims=True) & right.any(axis=-2, keepdims=True), a @ b, 0)
