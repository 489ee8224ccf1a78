"""Text made from active values is harmless in a log, and a lost derivative if it is parsed back."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from pullback.dynamic.level import Level
from pullback.errors import DifferentiationError

_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def note_printed(level: Level, text: str) -> None:
    """Remember the numbers in text that was made from active values."""
    level.printed_numbers.update(map(float, _NUMBER.findall(text)))


def has_number(text: str) -> bool:
    return _NUMBER.search(text) is not None


def may_parse(args: Iterable[Any]) -> bool:
    for arg in args:
        first = arg[0] if isinstance(arg, list | tuple) and arg else arg
        if isinstance(first, str | bytes | io.IOBase | os.PathLike):
            return True
        if isinstance(first, np.ndarray) and first.dtype.kind in "SU":
            return True
    return False


def require_not_parsed(level: Level, results: Iterable[Any]) -> None:
    for result in results:
        numbers = np.asarray(result)
        if numbers.dtype.kind not in "fc":
            continue
        printed = np.array(list(level.printed_numbers)).astype(numbers.real.dtype)
        if np.isin(np.abs(numbers.real), printed).any():
            raise DifferentiationError(
                "this parses text that was made from an active value, which would lose its derivative",
                "use the value itself; for a rounded constant, call round(x, digits)",
            )
