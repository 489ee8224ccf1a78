"""Source-to-source automatic differentiation for plain Python and NumPy."""

from pullback.api.checking import check_gradient, detect_nan
from pullback.api.compiled import compile_gradient
from pullback.api.decorator import differentiable
from pullback.api.forward import hvp, pushforward
from pullback.api.gradients import grad, gradient, pullback, value_and_grad
from pullback.api.inspection import cache_info, clear_cache, explain, source
from pullback.api.jacobians import elementwise_grad, hessian, jacobian
from pullback.api.rules import frule, nondifferentiable, opt_out, rrule
from pullback.api.trees import destructure, tree_map
from pullback.controls import checkpoint, checkpointed, hook, stop_gradient
from pullback.errors import DifferentiationError
from pullback.implicit.fixed_points import fixed_point
from pullback.rules.custom import Thunk

__all__ = [
    "DifferentiationError",
    "Thunk",
    "cache_info",
    "check_gradient",
    "checkpoint",
    "checkpointed",
    "clear_cache",
    "compile_gradient",
    "destructure",
    "detect_nan",
    "differentiable",
    "elementwise_grad",
    "explain",
    "fixed_point",
    "frule",
    "grad",
    "gradient",
    "hessian",
    "hook",
    "hvp",
    "jacobian",
    "nondifferentiable",
    "opt_out",
    "pullback",
    "pushforward",
    "rrule",
    "source",
    "stop_gradient",
    "tree_map",
    "value_and_grad",
]
