"""The exceptions that users see, and how they point at source text."""

from __future__ import annotations

import linecache
import sys
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

# Less the tick by which the times of files lag.
LOADED_AT = time.time() - 0.02
# By file, function and line. linecache has none for some shells, and the wrong ones for an edited file.
_verified_lines: dict[tuple[str, str, int], str] = {}


def remember_lines(filename: str, function: str, first: int, lines: list[str]) -> None:
    """Have errors quote these lines, which are known to be the source of a function."""
    _verified_lines.update(((filename, function, number), text) for number, text in enumerate(lines, first))


def cell_name(filename: str) -> str | None:
    """`In[3]`, if this is the name that IPython made up for that cell."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    label = getattr(getattr(shell, "compile", None), "format_code_name", lambda _: None)(filename)
    return label[1] if label else None


@dataclass(frozen=True)
class Location:
    """A place in the user's source. Columns count UTF-8 bytes, as in code objects."""

    filename: str
    line: int
    function: str
    columns: tuple[int, int | None] | None = None
    text: str = field(init=False)

    def __post_init__(self) -> None:
        try:
            known = _verified_lines.get((self.filename, self.function, self.line))
            text = known or linecache.getline(self.filename, self.line)
        except (SyntaxError, ValueError):
            text = ""
        object.__setattr__(self, "text", text.rstrip())

    def render(self) -> str:
        place = f"Cell {cell}" if (cell := cell_name(self.filename)) else f'File "{self.filename}"'
        heading = f"  {place}, line {self.line}, in {self.function}"
        text = self.text
        if not text:
            return heading
        lines = [heading, f"    {text.lstrip()}"]
        if self.columns:
            indent = len(text) - len(text.lstrip())
            start, end = (len(text.encode()[:column].decode(errors="ignore")) for column in self.columns)
            lines.append("    " + " " * (start - indent) + "^" * max(1, end - start))
        return "\n".join(lines)


class _Report(Exception):
    """What the user is told: the reason, where it arose, and a way out."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.reason = reason
        self.remedy = remedy
        self.calls: list[Location] = []

    def __str__(self) -> str:
        parts = [self.reason, *(call.render() for call in self.calls)]
        if self.remedy:
            parts.append(f"What to do: {self.remedy}")
        return "\n".join(parts)


class DifferentiationError(_Report):
    """A derivative that cannot be computed: the reason, where it arose, and a way out."""


class DerivativeWarning(_Report, UserWarning):
    """The derivative is that of the steps that ran, and may not be the function's."""


# Lets the default filter show each warning once, however many steps an optimiser takes.
_warned: dict[Any, Any] = {}


def warn(reason: str, remedy: str, calls: list[Location]) -> None:
    """Give a `DerivativeWarning` at the first of `calls`."""
    warning = DerivativeWarning(reason, remedy)
    warning.calls = calls
    filename, line = (calls[0].filename, calls[0].line) if calls else ("<unknown>", 0)
    warnings.warn_explicit(warning, DerivativeWarning, filename, line, registry=_warned)


class ArgumentTypeError(DifferentiationError, TypeError):
    """A public function was given, or got back from the user's function, the wrong kind of value."""


class ArgumentValueError(DifferentiationError, ValueError):
    """A public function was given a value of the wrong shape, structure or range."""


class NotStatic(Exception):
    """Static code cannot be proved right here. Never shown to users: the dynamic form runs instead."""

    where = ""
    # The library, other than NumPy, whose arrays the code reads.
    library = ""


def require_callable(function: object, remedy: str) -> None:
    if not callable(function):
        raise ArgumentTypeError(f"a {type(function).__name__} cannot be called", remedy)


def describe(thing: object) -> str:
    """The name by which users know a function or class."""
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    if not isinstance(name, str):
        return f"a {describe(type(thing))} object"
    module = getattr(thing, "__module__", None)
    return name if module in (None, "builtins", "__main__") else f"{module}.{name}"


class NotFinite(DifferentiationError, FloatingPointError):
    def __init__(self, reason: str = "", remedy: str = "") -> None:
        super().__init__(
            reason or "the reverse pass makes a NaN or an infinity here, or multiplies zero by infinity",
            remedy or "keep the operand away from the singular point, as in sqrt(x + eps), before this step",
        )
