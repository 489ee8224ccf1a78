"""`source`, `explain`, `cache_info` and `clear_cache`."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from pullback.api.derivatives import Derivative
from pullback.api.explain.observing import Explainer, WatchedInterpreter
from pullback.api.explain.report import Report
from pullback.api.forward import HessianProduct
from pullback.api.gradients import GradientFunction
from pullback.api.passes import request_for, run_static
from pullback.backend.llvm import disk
from pullback.dynamic import forms
from pullback.dynamic.rewrite import RUNTIME, dynamic_form
from pullback.dynamic.trace import Trace
from pullback.errors import ArgumentTypeError, DifferentiationError, NotStatic, describe, require_callable
from pullback.jit import cache, workspaces
from pullback.jit.specialisations import Request
from pullback.markers import unwrapped
from pullback.settings import Statistics, statistics
from pullback.syntax import build, printing
from pullback.syntax import source as sources
from pullback.syntax.depth import deep_stack
from pullback.syntax.signatures import signature


class Source(str):
    """Python text that a notebook shows highlighted."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        try:
            from pygments import highlight
            from pygments.formatters.html import HtmlFormatter
            from pygments.lexers.python import PythonLexer
        except ImportError:
            import html

            return f"<pre>{html.escape(self)}</pre>"
        formatter = HtmlFormatter(noclasses=True, nobackground=True, prestyles="font-family: monospace")
        return str(highlight(str(self), PythonLexer(), formatter))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def source(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """The code that differentiates `f` for arguments of these types. It does not run `f`.

    `f` may also be what `grad`, `value_and_grad` or `hvp` returned.
    """
    if isinstance(f, Derivative) and not isinstance(f, GradientFunction | HessianProduct):
        raise ArgumentTypeError(
            "this derivative runs the generated code several times, and has no code of its own",
            "pass the function itself, or its grad or hvp",
        )
    f, args, request = _prepared(f, args)
    specialised, values = cache.specialised_call(f, args, kwargs, request)
    if not isinstance(specialised, NotStatic):
        if request.native == "always":
            specialised.tier_up(values)
        return Source((specialised.compiled or specialised).source)
    function = cache.python_function(f)
    if function is None:
        raise DifferentiationError(f"{describe(f)} is not written in Python", "call it from a function of your own")
    if request.mode == "reverse" and function is unwrapped(f) and not hasattr(function, "__wrapped__"):
        try:
            signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(f"{describe(f)}: {error}", "give sample arguments: source(f, *args)") from None
    notes = [
        f"{function.__name__} runs in dynamic form: {specialised}"
        + (f" ({specialised.where})" if specialised.where else ""),
        f"Each operation goes through the runtime, {RUNTIME}. Its `static` runs a region as static code if it can.",
        "Those regions, and the callees that are known only at run time, are left out.",
    ]
    texts = [_dynamic_text(each) for each in _with_helpers(function)]
    return Source("\n\n".join([printing.to_source(list(map(printing.comment, notes))), *texts]))


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Run `f` once, and report for each line its rule, its form and the bytes that it keeps for the reverse pass.

    `f` may also be what `grad`, `value_and_grad` or `hvp` returned.
    """
    function, args, request = _prepared(f, args)
    specialised, values = cache.specialised_call(function, args, kwargs, request)
    explainer = Explainer((function, args, kwargs), specialised if isinstance(specialised, NotStatic) else None)
    if not isinstance(specialised, NotStatic) and (
        found := run_static(specialised := specialised.chosen(values), values, None)
    ):
        explainer.ran_statically(specialised, found[1])
        return explainer.report
    if isinstance(f, HessianProduct):
        function, args, kwargs = f.slope(args[-1], kwargs), args[:-1], {}
    level = WatchedInterpreter(request.native, observer=explainer)
    Trace(level, function, args, kwargs, request.positions)
    return explainer.report


def _prepared(f: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...], Request]:
    if isinstance(f, GradientFunction | HessianProduct):
        return f.function, *f.prepare(args)
    require_callable(f, "pass the function first, then its arguments")
    return f, args, request_for(f, range(len(args)), detached=False)


def _dynamic_text(function: FunctionType) -> str:
    definition = sources.definition(function.__code__, function.__globals__)
    with deep_stack():
        return printing.to_source([dynamic_form(definition, function.__code__.co_freevars).function])


def _with_helpers(function: FunctionType) -> list[FunctionType]:
    """A function, and the user's global functions that it names."""
    found = [function]
    for each in found:
        names = build.names_in(sources.definition(each.__code__, each.__globals__).node.body)
        for helper in (cache.python_function(each.__globals__.get(name)) for name in names):
            if helper and helper not in found and sources.has_user_source(helper):
                found.append(helper)
    return found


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
