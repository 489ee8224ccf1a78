"""What lowering can assume of arrays, where the alternative is an error or the dynamic form. Each is checked."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import numpy as np

from pullback.frontend.values import variable
from pullback.ir import Const, Var, number_of
from pullback.ir.types import BOOL, INT, TypeUnion
from pullback.support.checks import BrokenAssumption

if TYPE_CHECKING:
    from pullback.frontend.builder import Builder


def after_loop(code: Builder, var: Var) -> Var:
    """A sum that starts from a number and adds arrays is an array, unless the loop has added nothing."""
    arrays = TypeUnion(frozenset(kind for kind in number_of(var).members if kind.ndim))
    if not arrays.is_array or number_of(var).is_array:
        return var
    code.facts.has_sums_from_numbers = True
    if not code.facts.sums_are_arrays:
        return var
    code.guess(reason := "a sum of arrays may still be the number that it starts from")
    code.require(code.simple(operator.gt, BOOL, code.simple(np.ndim, INT, var), Const(0)), BrokenAssumption, reason)
    found = variable(code.compute(np.asarray, var))
    found.type, found.hint, found.named = arrays, var.hint, var.named
    return found
