"""The value alone of one of the library's public functions, by static code that has the user's function inside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pullback.api.passes import request_for, run_static
from pullback.errors import NotStatic
from pullback.jit.cache import specialised_call
from pullback.jit.specialisations import CallSpecialisation
from pullback.util.context import detecting, enclosing, setting


def static_code(
    f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], subject: Any
) -> tuple[CallSpecialisation | NotStatic, Any]:
    """And its arguments. `subject` is the user's function, or what `vmap`, `grad` and their like have made of it."""
    native = None
    while type(subject).__module__.startswith("pullback.api.") and hasattr(subject, "function"):
        subject, native = subject.function, native or getattr(subject, "native", None)
    return specialised_call(f, args, kwargs, request_for(subject, (), False, native=native), subject)


def value_by(code: CallSpecialisation | NotStatic, values: Sequence[Any]) -> tuple[Any] | None:
    """None if there is no static code, or if that has given up and changed nothing."""
    if isinstance(code, NotStatic) or detecting.get():
        return None
    outer = enclosing.get()
    with setting(enclosing, None):
        found = run_static(code.chosen(values), values, outer)
    return (found[0],) if found else None
