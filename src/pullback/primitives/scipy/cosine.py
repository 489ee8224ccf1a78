"""The cosine and sine transforms of `scipy.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import fft

from pullback.primitives.registry import Sample, sample
from pullback.primitives.samples import complex_, real
from pullback.primitives.scipy.common import limited
from pullback.support.scipy.cosine import transposed_transform


def _forms(x: Any, *lengths: Any) -> list[Sample]:
    options: list[dict[str, Any]] = [
        {},
        {"norm": "ortho"},
        {"norm": "forward", "orthogonalize": True},
        {"norm": "ortho", "orthogonalize": False},
    ]
    return [sample(x, kind, *lengths, **each) for kind in (1, 2, 3, 4) for each in options]


def _one_axis() -> list[Sample]:
    return [sample(complex_(2, 4)), *_forms(real(4, 2), 5, 0)]


def _several_axes() -> list[Sample]:
    return [sample(real(2, 4)), *_forms(real(4, 2, 3), (3, 4), (0, -1))]


def _example(x: Any, *_: Any, **__: Any) -> Any:
    return fft.dct(x)


def _add_rules(name: str) -> None:
    @limited(getattr(fft, name), samples=_one_axis, typed=_example)
    def one_axis(
        dy: Any,
        y: Any,
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        return transposed_transform(dy, np.shape(x), name, type, n, axis, norm, orthogonalize)

    @limited(getattr(fft, f"{name}n"), samples=_several_axes, typed=_example)
    def several_axes(
        dy: Any,
        y: Any,
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        return transposed_transform(dy, np.shape(x), name, type, s, axes, norm, orthogonalize)


for _name in ("dct", "idct", "dst", "idst"):
    _add_rules(_name)
