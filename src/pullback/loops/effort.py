"""How long a kernel takes to make, by a fit to the size of its function over scalars."""

from __future__ import annotations

import operator
from typing import NamedTuple

from pullback import ir
from pullback.ir import number_of

# Seconds for a kernel, for an operation on floats, and for a loop: in our own passes, and in LLVM's, full or hasty.
_OWN, _OPTIMISING, _HASTY = (0.05, 1.0e-3, 5e-3), (0.05, 0.8e-3, 18e-3), (0.02, 0.5e-3, 8e-3)
# An operation on integers has no adjoint. A loop over a large array is also compiled for threads.
_INTEGER_SHARE, _LARGE_LOOP = 0.4, 2.5
MOST_OPERATIONS = 12_000


class Effort(NamedTuple):
    """Seconds with all of LLVM's optimiser, and with a part. Hasty code takes up to twice as long to run."""

    optimised: float
    hasty: float

    @staticmethod
    def of(function: ir.Function, is_large: bool = False) -> Effort:
        ops = list(ir.walk(function.body))
        floats = sum(any(number_of(var).has_dtype("f") for var in op.defined()) for op in ops)
        loops = sum(isinstance(op, ir.Loop) for op in ops) * (_LARGE_LOOP if is_large else 1)
        counts = 1, floats + _INTEGER_SHARE * (len(ops) - floats), loops
        own, full, hasty = (sum(map(operator.mul, counts, each)) for each in (_OWN, _OPTIMISING, _HASTY))
        # Without vectors, a loop over a large array is no match for NumPy.
        return Effort(own + full, own + (full if is_large else hasty))


def most_operations(seconds: float) -> int:
    """No function with more can be made in this time."""
    return int(min(MOST_OPERATIONS, seconds / ((_OWN[1] + _HASTY[1]) * _INTEGER_SHARE)))


# That of a function which is too large even to be measured.
UNBOUNDED = Effort(MOST_OPERATIONS * (_OWN[1] + _OPTIMISING[1]), MOST_OPERATIONS * (_OWN[1] + _HASTY[1]))
