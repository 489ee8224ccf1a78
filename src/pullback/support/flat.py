"""What static code has in place of `ndarray.flat`."""

from __future__ import annotations

from typing import Any

import numpy as np


class FlatView:
    array: Any

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Static code cannot test the class of an object that has this."""
        return np.flatiter

    def __getitem__(self, index: Any) -> Any:
        return self.array[_positions(self.array, index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        if np.ndim(value) > 1:
            raise ValueError
        self.array[_positions(self.array, index)] = value

    def put_in_order(self, index: Any, values: Any) -> None:
        """As NumPy stores them, so that values that view the array are read while it changes."""
        positions = np.arange(self.array.size)[index]
        if np.ndim(values) != 1 or np.ndim(positions) != 1 or len(values) != len(positions):
            raise ValueError
        for k in range(len(positions)):
            self.array[_positions(self.array, positions[k])] = values[k]


def _positions(array: Any, index: Any) -> Any:
    if isinstance(index, (int, np.integer)):
        if not -array.size <= index < array.size:
            raise IndexError
        at = index % array.size
    else:
        at = np.arange(array.size)[index]
    found: tuple[Any, ...] = ()
    for length in array.shape[::-1]:
        at, found = at // length, (at % length, *found)
    return found
