"""Assumptions that only make static code quicker. One that fails is not made again."""

from __future__ import annotations

from pullback.frontend.builder import Builder
from pullback.frontend.sites import noting
from pullback.frontend.values import NONE, Value
from pullback.ir import Const
from pullback.support.checks import VainHope

vain: set[str] = set()


def may_hope(code: Builder, against: str, for_kernels: bool = False) -> str:
    """If so, the name of that hope. Only the executor of a public call learns from a failure."""
    place = f"{against}, in line {code.line.number}: {code.line.text}"
    is_wanted = code.is_hopeful and not (for_kernels and noting.get())
    return place if is_wanted and code.facts.may_guess and place not in vain else ""


def hope(code: Builder, test: Value, place: str) -> None:
    def fail() -> Value:
        code.guess(place)
        code.throw(VainHope, Const(place))

    code.choose(test, lambda: NONE, fail)
