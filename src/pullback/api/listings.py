"""`source` and `export`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pullback.api.derivatives import Derivative
from pullback.api.forward import HessianProduct, pushforward
from pullback.api.gradients import GradientFunction, pullback
from pullback.api.jacobians import Hessian
from pullback.api.passes import request_for
from pullback.errors import (
    ArgumentTypeError,
    DifferentiationError,
    Location,
    NotStatic,
    describe,
    require_callable,
)
from pullback.jit import cache
from pullback.jit.attempts import or_refusal
from pullback.jit.specialisations import CallSpecialisation, Request
from pullback.listing.dynamic import dynamic_text, place_of
from pullback.listing.emitter import Emitter
from pullback.listing.linking import Linker
from pullback.listing.static import Call, static_definitions
from pullback.listing.text import module_text
from pullback.markers import unwrapped
from pullback.syntax import build
from pullback.syntax import source as sources
from pullback.syntax.build import Node
from pullback.syntax.depth import deep_stack
from pullback.syntax.signatures import signature


class Source(str):
    """Python text that a notebook shows highlighted. `kernels` has the text of each part that is compiled."""

    kernels: list[Source]

    def __new__(cls, text: str, kernels: list[str] | None = None) -> Source:
        made = super().__new__(cls, text)
        made.kernels = [Source(each) for each in kernels or ()]
        return made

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


def source(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Source:
    """Python that differentiates `f` for arguments of these types, and that runs as it is. It does not run `f`.

    `f` may also be what `grad`, `hvp`, `jacobian` or their like returned.
    """
    call = _call(f, args, kwargs)
    specialised, values = _specialised(call)
    is_static = not isinstance(specialised, NotStatic)
    text = specialised if isinstance(specialised, NotStatic) else _static_text(call, is_exported=False)
    if isinstance(text, NotStatic):
        with deep_stack():
            text = dynamic_text(call, text, is_static)
    # So that the library can differentiate its functions, where it is run without a file.
    sources.receive(text)
    if isinstance(specialised, NotStatic):
        return Source(text)
    if call.request.native == "always":
        specialised.tier_up(values)
    return Source(text, list(map(str, (specialised.compiled or specialised).kernels)))


def export(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Source:
    """What `source` gives, as a module that needs only NumPy, and SciPy if `f` does.

    Its functions take arguments of the same types and structure as these, with any lengths.
    """
    call = _call(f, args, kwargs)
    specialised, _ = _specialised(call)
    found = specialised if isinstance(specialised, NotStatic) else _static_text(call, is_exported=True)
    if not isinstance(found, NotStatic):
        return Source(found)
    error = DifferentiationError(
        f"{call.name} cannot be exported: {found}",
        "rewrite that line, or move it out of the function and pass in its result; `explain` lists every dynamic line",
    )
    filename, line = place_of(found)
    code = getattr(cache.python_function(call.function), "__code__", None)
    if line or code:
        error.calls = [Location(filename or code.co_filename, line or code.co_firstlineno, call.name)]  # type: ignore[union-attr]
    raise error


def prepared(f: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...], Request]:
    """The function that `f` differentiates, the arguments of its generated code, and what that code computes."""
    if isinstance(f, GradientFunction | HessianProduct):
        return f.function, *f.prepare(args)
    if isinstance(f, Derivative):
        args, positions = f.select(args)
        if isinstance(f, Hessian):
            request = request_for(f.function, positions, False, mode="reverse_over_forward")
            return f.function, (*args, *(args[at] for at in positions)), f.narrowed(request, args)
        return f.function, args, f.narrowed(request_for(f.function, positions, detached=False), args)
    require_callable(f, "pass the function first, then its arguments")
    return f, args, request_for(f, range(len(args)), detached=False)


def _call(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    f, args, request = prepared(f, args)
    function = cache.python_function(f)
    if function is None:
        raise DifferentiationError(f"{describe(f)} is not written in Python", "call it from a function of your own")
    if request.mode == "reverse" and function is unwrapped(f) and not hasattr(function, "__wrapped__"):
        try:
            signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(f"{describe(f)}: {error}", "give sample arguments: source(f, *args)") from None
    names = (getattr(f, "__name__", None), function.__code__.co_name, "anonymous")
    name = next(each for each in names if isinstance(each, str) and each.isidentifier() and each.isascii())
    return Call(name, f, args, kwargs, request, pullback, pushforward)


def _specialised(call: Call) -> tuple[CallSpecialisation | NotStatic, Any]:
    found, values = cache.specialised_call(call.function, call.args, call.kwargs, call.request)
    if isinstance(found, NotStatic) and found.library:
        raise DifferentiationError(
            f"there is no source for arrays of {found.library}", "give NumPy's arrays: the steps are the same"
        )
    if not isinstance(found, NotStatic) and found.written and not found.accepts(values):
        return NotStatic("an array that it writes to shares memory with another"), values
    return found, values


def _static_text(call: Call, is_exported: bool) -> str | NotStatic:
    """Data that the library packs reads better item by item, unless that takes much more text."""

    def listed(may_pack: bool) -> tuple[list[Node], Linker] | NotStatic:
        linker = Linker(Emitter(is_exported))
        return or_refusal(lambda: (static_definitions(call, linker.emitter, may_pack), linker))

    def size(tried: tuple[list[Node], Linker] | NotStatic) -> float:
        return math.inf if isinstance(tried, NotStatic) else len(build.walk(tried[0]))

    found = listed(may_pack=True)
    if isinstance(found, NotStatic) or (
        (packed := found[1].emitter.packed) and all(x.may_be_read_plainly for x in packed)
    ):
        found = plain if size(plain := listed(may_pack=False)) < 2 * size(found) else found
    return found if isinstance(found, NotStatic) else or_refusal(lambda: module_text(*found))
