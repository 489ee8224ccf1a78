"""`explain`, `cache_info` and `clear_cache`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback import tree
from pullback.api.derivatives import Derivative
from pullback.api.explain.observing import Explainer, WatchedInterpreter
from pullback.api.explain.report import Report
from pullback.api.forward import HessianProduct
from pullback.api.gradients import GradientFunction
from pullback.api.listings import prepared
from pullback.api.passes import Reverse, StaticReverse, run_static
from pullback.backend.llvm import disk
from pullback.dynamic import forms
from pullback.dynamic.trace import Trace
from pullback.errors import DifferentiationError, NotStatic
from pullback.jit import cache, workspaces
from pullback.settings import Statistics, statistics
from pullback.util.context import directly


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Run `f` once, and report for each line its rule, its form, its time and the bytes that it keeps.

    `f` may also be what `grad`, `value_and_grad` or `hvp` returned.
    """
    if isinstance(f, Derivative) and not isinstance(f, GradientFunction | HessianProduct):
        f = f.function
    function, args, request = prepared(f, args)
    specialised, values = cache.specialised_call(function, args, kwargs, request)
    explainer = Explainer((function, args, kwargs), specialised if isinstance(specialised, NotStatic) else None)
    if not isinstance(specialised, NotStatic):
        specialised = specialised.chosen(values)
        with explainer.clock.running():
            found = run_static(specialised, values, None)
        if found:
            explainer.ran_statically(specialised, found[1])
            return _with_reverse_pass(explainer, StaticReverse(specialised, found[0], found[1], function), found[0])
    if isinstance(f, HessianProduct):
        function, args, kwargs = f.slope(args[-1], kwargs), args[:-1], {}
    level = WatchedInterpreter(request.native, observer=explainer)
    with explainer.clock.running():
        trace = Trace(level, function, args, kwargs, request.positions, chosen=request.chosen)
    return _with_reverse_pass(explainer, trace, trace.result)


def _with_reverse_pass(explainer: Explainer, reverse: Reverse, result: Any) -> Report:
    """It runs only to be timed, so what it may refuse is left for a real call to say."""
    with contextlib.suppress(DifferentiationError, ArithmeticError, ValueError), np.errstate(all="ignore"):
        seeds = {path: np.ones_like(leaf)[()] for path, leaf in tree.flatten(result, "the result")[1].items()}
        with explainer.clock.running():
            reverse.gradients(seeds, False, directly)
    return explainer.finished()


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    kernels: int
    disk_hits: int
    directory: str | None


def cache_info() -> CacheInfo:
    """Calls that reused code, modules generated, kernels in use, those of them loaded from disk, and from where."""
    folder = disk.directory()
    return CacheInfo(**vars(statistics), directory=None if folder is None else str(folder))


def clear_cache() -> None:
    """Forget all generated code, in memory and on disk."""
    cache.forget_specialisations()
    forms.dynamic_codes.clear()
    workspaces.release()
    disk.clear()
    vars(statistics).update(vars(Statistics()))
