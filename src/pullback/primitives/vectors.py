"""The steps by which static code takes the vector of `destructure` apart."""

from __future__ import annotations

from typing import Any

import numpy as np


def require_length(flat: Any, length: int) -> None:
    if len(flat) != length:
        raise ValueError("the vector does not have one element for each float of the tree")


def as_piece(flat: Any, start: int, end: int, cls: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    if cls is not np.ndarray:
        return cls(flat[start])
    piece = flat[start:end] if len(shape) == 1 else flat[start:end].reshape(shape)
    return piece.copy() if flat.dtype.type is dtype else piece.astype(dtype)
