"""Source-to-source automatic differentiation for plain Python and NumPy."""

from pullback.api.decorator import differentiable
from pullback.api.gradients import grad, gradient, pullback, value_and_grad
from pullback.api.inspection import cache_info, clear_cache, source
from pullback.errors import DifferentiationError

__all__ = [
    "DifferentiationError",
    "cache_info",
    "clear_cache",
    "differentiable",
    "grad",
    "gradient",
    "pullback",
    "source",
    "value_and_grad",
]
