"""Source-to-source automatic differentiation for plain Python and NumPy."""

import typing as _typing

from pullback import interop as interop
from pullback.api.rules import frule, nondifferentiable, opt_out, rrule
from pullback.dynamic.checkpoint import checkpoint
from pullback.errors import DerivativeWarning, DifferentiationError
from pullback.markers import checkpointed, hook, stop_gradient
from pullback.primitives.custom import Thunk
from pullback.settings import VERSION as __version__  # noqa: F401
from pullback.util.locks import imported as _imported

if _typing.TYPE_CHECKING:
    from pullback.api.batching import vmap
    from pullback.api.checking import check_gradient, detect_nan
    from pullback.api.compiled import compile_gradient
    from pullback.api.decorator import differentiable
    from pullback.api.forward import hvp, pushforward
    from pullback.api.gradients import grad, gradient, pullback, value_and_grad
    from pullback.api.inspection import cache_info, clear_cache, explain
    from pullback.api.jacobians import elementwise_grad, hessian, jacobian
    from pullback.api.listings import export, source
    from pullback.api.trees import destructure, tree_map
    from pullback.implicit.fixed_points import fixed_point


__all__ = [
    "DerivativeWarning",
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
    "export",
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
    "vmap",
]

# These need the transform, which loads when one of them is first used.
_DEFERRED = {
    "api.batching": ("vmap",),
    "api.checking": ("check_gradient", "detect_nan"),
    "api.compiled": ("compile_gradient",),
    "api.decorator": ("differentiable",),
    "api.forward": ("hvp", "pushforward"),
    "api.gradients": ("grad", "gradient", "pullback", "value_and_grad"),
    "api.inspection": ("cache_info", "clear_cache", "explain"),
    "api.jacobians": ("elementwise_grad", "hessian", "jacobian"),
    "api.listings": ("export", "source"),
    "api.trees": ("destructure", "tree_map"),
    "implicit.fixed_points": ("fixed_point",),
}


def _load(name: str) -> object:
    for module, names in _DEFERRED.items():
        if name in names:
            return globals().setdefault(name, getattr(_imported(f"pullback.{module}"), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A type checker that saw this would accept any name.
if not _typing.TYPE_CHECKING:
    __getattr__ = _load
