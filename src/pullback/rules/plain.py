"""Lets a composite ask the real function for something constant: an index, a dtype, or its own error."""

from __future__ import annotations

from typing import Any

from pullback.rules.registry import flat


def run_plain(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The caller vouches that the result does not vary with the arguments, or that it is only inspected."""
    return function(*args, **kwargs)


flat(run_plain)
