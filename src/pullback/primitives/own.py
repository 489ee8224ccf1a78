"""The library's own helpers, as a level sees them when it differentiates another level's work."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback import markers, tree
from pullback.primitives.custom import Thunk
from pullback.primitives.registry import LINEAR, composite, elementwise, non_differentiable, pass_through, rule, sample
from pullback.primitives.samples import real
from pullback.support import higher_order, indexing, keep, spread, structures, unbroadcast
from pullback.support.checkpoints import store_early
from pullback.support.doubts import is_used, nan_at, no_derivative
from pullback.support.shapes import shapes_of
from pullback.support.strong_zero import corrected, no_slope

pass_through(markers.stop_gradient, markers.hook, markers.checkpointed, Thunk)
pass_through(tree.record, tree.store_attribute, store_early, structures.instance, structures.metadata)
non_differentiable(
    shapes_of, indexing.is_basic_index, higher_order.order, higher_order.varies, higher_order.may_hold, is_used, nan_at
)


@composite(keep, samples=lambda: [sample(real(3)), sample((real(2), [0.5, 1]))])
def _keep(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [keep(item) for item in value])
    return [keep(item) for item in value] if isinstance(value, list) else value


def _of_shape(value: Any, shape: Any) -> Any:
    if not shape:
        raise TypeError("the result may or may not be an array")
    return np.ones((1,) * len(shape), np.result_type(value))


@rule(
    spread, typed=_of_shape, samples=lambda: [sample(real(3), (2, 3)), sample(0.7, (2,))], views=True, linearity=LINEAR
)
def _spread(dy: Any, y: Any, value: Any, shape: Any) -> Any:
    return unbroadcast(dy, np.shape(value))


@rule(
    unbroadcast,
    samples=lambda: [sample(real(2, 3), (1, 3)), sample(real(3), (1, 3))],
    typed=_of_shape,
    views=True,
    linearity=LINEAR,
)
def _unbroadcast(dy: Any, y: Any, cotangent: Any, shape: Any) -> Any:
    if np.ndim(dy) > np.ndim(cotangent):
        return spread(np.reshape(dy, shape[len(shape) - np.ndim(cotangent) :]), np.shape(cotangent))
    return spread(dy, np.shape(cotangent))


@elementwise(no_slope, samples=lambda: [sample(real(3), False)], typed=False)
def _no_slope(dy: Any, y: Any, x: Any, where: Any) -> Any:
    return np.where(where, dy * np.nan, 0.0), None


@elementwise(no_derivative, samples=lambda: [sample(real(3), False, None)], typed=False, doubts=True)
def _no_derivative(dy: Any, y: Any, x: Any, where: Any, doubt: Any) -> Any:
    return no_derivative(dy, where, doubt) + nan_at(where & (dy != 0), doubt), None


@elementwise(corrected, samples=lambda: [sample(real(3), False)], typed=False)
def _corrected(dy: Any, y: Any, plain: Any, sign: Any) -> Any:
    return dy, None
