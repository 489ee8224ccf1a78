"""The transposes of discrete cosine and sine transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import fft

from pullback.support.fourier import OPPOSITE_NORM, resized, transformed_axes
from pullback.support.shapes import Shape

_PARTNER = {1: 1, 2: 3, 3: 2, 4: 4}


def _ends_scaled(x: Any, axes: list[int], ends: list[int], factor: float) -> Any:
    for axis in axes if ends else ():
        weights = np.ones(x.shape[axis], x.real.dtype)
        weights[ends] = factor
        x = x * weights.reshape(-1, *[1] * (x.ndim - 1 - axis))
    return x


def transposed_transform(
    dy: Any, shape: Shape, name: str, kind: int, s: Any, axes: Any, norm: Any, orthogonalize: Any
) -> Any:
    """`name` is dct, dst, idct or idst.

    Unless it is orthogonalised, a transform differs from its partner's transpose by counting some ends twice.
    """
    axes = transformed_axes(len(shape), s, axes)
    if name.startswith("i"):
        kind, norm = _PARTNER[kind], OPPOSITE_NORM[norm]
    orthogonalize = norm == "ortho" if orthogonalize is None else orthogonalize
    cosine = name.endswith("dct")
    ends = {1: [0, -1], 2: [0], 3: [0]} if cosine else {2: [-1], 3: [-1]}
    uneven = [] if orthogonalize else ends.get(kind, [])
    dy = _ends_scaled(dy, axes, [] if kind == 3 else uneven, 2.0)
    found = (fft.dctn if cosine else fft.dstn)(dy, _PARTNER[kind], None, axes, norm, orthogonalize=orthogonalize)
    return resized(_ends_scaled(found, axes, [] if kind == 2 else uneven, 0.5), shape)
