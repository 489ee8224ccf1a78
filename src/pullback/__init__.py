"""Source-to-source automatic differentiation for plain Python and NumPy."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from pullback.api.checking import check_gradient, detect_nan
    from pullback.api.compiled import compile_gradient
    from pullback.api.decorator import differentiable
    from pullback.api.forward import hvp, pushforward
    from pullback.api.gradients import grad, gradient, pullback, value_and_grad
    from pullback.api.inspection import cache_info, clear_cache, explain, source
    from pullback.api.jacobians import elementwise_grad, hessian, jacobian
    from pullback.api.rules import frule, nondifferentiable, opt_out, rrule
    from pullback.api.trees import destructure, tree_map
    from pullback.checkpointing import checkpoint
    from pullback.controls import checkpointed, hook, stop_gradient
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

_MODULES = (
    "pullback.api.checking",
    "pullback.api.compiled",
    "pullback.api.decorator",
    "pullback.api.forward",
    "pullback.api.gradients",
    "pullback.api.inspection",
    "pullback.api.jacobians",
    "pullback.api.rules",
    "pullback.api.trees",
    "pullback.checkpointing",
    "pullback.controls",
    "pullback.errors",
    "pullback.implicit.fixed_points",
    "pullback.rules.custom",
)


def _load(name: str) -> object:
    """The first use of a public name binds them all, so that code under transformation sees a plain module."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pullback.locks import building_at_length

    with building_at_length():
        loaded = [_importlib.import_module(module) for module in _MODULES]
    for module in loaded:
        for key, value in vars(module).items():
            if key in __all__ and getattr(value, "__module__", None) == module.__name__:
                globals().setdefault(key, value)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A type checker that saw this would accept any name.
if not _typing.TYPE_CHECKING:
    __getattr__ = _load
