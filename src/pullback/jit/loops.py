"""Compiles the library's own loops as it does the user's."""

from __future__ import annotations

import functools
from collections.abc import Callable

from pullback.frontend.programs import lower_formula
from pullback.ir import Var
from pullback.ir.program import Program
from pullback.ir.types import TypeUnion, number
from pullback.jit.specialisations import ReverseRegion, analyse
from pullback.settings import native_mode
from pullback.syntax.depth import deep_stack
from pullback.util.locks import building

# About as many steps as Python takes in the time of one compilation.
_WORTH_COMPILING = 300_000
_steps: dict[Callable[..., int], float] = {}


@functools.cache
def _specialised(function: Callable[..., int], types: tuple[TypeUnion, ...]) -> ReverseRegion:
    with building, deep_stack():
        lowered = lower_formula(function, list(map(Var, types)), {})
        program = Program(lowered, lowered.results[0], [], [], {}, [], None)
        return ReverseRegion(program, analyse(lowered), [], "always")


def run_loops(function: Callable[..., int], *args: object, steps: float) -> int:
    """Call a function of `support` on integers and their arrays. `steps` is about how many its loops will take."""
    _steps[function] = so_far = _steps.get(function, 0) + steps
    if so_far < _WORTH_COMPILING or native_mode(None) == "never":
        return int(function(*args))
    return int(_specialised(function, tuple(map(number, args))).chosen(args).run(*args)[0])
