"""Decompositions that only kernels use. Unlike a primitive's own, they need be right only to first order.

A formula returns NotImplemented for the types that it does not cover, and raises at the values that it does not.
"""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from pullback.primitives.registry import F, Function, find
from pullback.util.locks import imported

# The modules of formulas, and what each one is about. SciPy is never imported: a program that calls it has done so.
_SUBJECTS = {"scalars": "math", "arrays": "numpy", "matrices": "numpy", "fourier": "numpy.fft"}
_SUBJECTS |= {f"scipy_{name}": f"scipy.{name}" for name in ("fft", "linalg", "signal", "special")}
_formulas: dict[Any, list[Function]] = defaultdict(list)
_load = functools.cache(imported)


def formula(*functions: Any) -> Callable[[F], F]:
    """Of several for one function, the first that covers a call is used."""

    def register(body: F) -> F:
        for function in functions:
            _formulas[function].append(body)
        return body

    return register


def formulas_for(function: object) -> list[Function]:
    for name, subject in _SUBJECTS.items():
        if subject in sys.modules:
            _load(f"{__name__}.{name}")
    return find(_formulas, function) or []
