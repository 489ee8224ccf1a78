"""The switches of any callback: a level that notes those which its active values meet, and takes no derivative."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from pullback.dynamic import forms, operators, routes
from pullback.dynamic.cotangents import Step
from pullback.dynamic.interpreter import Interpreter
from pullback.dynamic.level import Function, Level, Observer
from pullback.errors import DifferentiationError
from pullback.implicit.switching.readings import Notes, note, note_outcome
from pullback.markers import Inert
from pullback.primitives.registry import NonDifferentiable, Rule, built_in, custom
from pullback.primitives.switches import KINK, STEADY, switches_of

# Only these may give integers that count: the library's own checks have no say in a result.
_PACKAGES = ("numpy", "math", "builtins", "_operator")


class _StepByStep(Inert):
    """As an observer, it keeps every operation dynamic."""

    allows_static = False

    def computed(self, function: object, operands: Sequence[Any], result: Any) -> None:
        pass

    def recorded(self, step: Step, cause: Any) -> Step:
        return step

    def stayed_dynamic(self, region: Any, reason: Any) -> None:
        pass

    def for_checkpoint(self) -> Observer:
        return self


class _Chained(operators.Comparable):
    """A float in a chain of comparisons, which Python would otherwise make unseen."""


def _link(name: str) -> Function:
    def compare(self: Any, other: Any) -> Any:
        return self.level.compare(name, self.value, other.value if isinstance(other, operators.Comparable) else other)

    return compare


class Watching(Interpreter):
    notes: Notes
    counts_kinks: bool

    def sibling(self, outer: Level | None, pushes: bool = False, observer: Observer | None = None) -> Level:
        made = Interpreter.make(self.native, outer, pushes, observer)
        made.doubts = self.doubts
        return made

    def _is_steered(self, values: Sequence[Any]) -> bool:
        return any(self._is_steered(x) if type(x) in (list, tuple) else self.ref(x) is not None for x in values)

    def meet(self, function: Any, *args: Any, **kwargs: Any) -> None:
        for each in switches_of(function):
            read = (*args, *kwargs.values()) if each.reads is None or kwargs else [args[at] for at in each.reads]
            if (self.counts_kinks or each.kind is not KINK) and self._is_steered(read):
                note(each, self.notes, *args, **kwargs)

    def callee(self, function: Any) -> Function:
        resolved, plain, first = super().callee(function), function, tuple[Any, ...]()
        if type(function) is functools.partial:
            return functools.partial(self.callee(function.func), *function.args, **function.keywords)
        if type(function) is FunctionType and custom(function):
            return functools.partial(self._with_own_rule, function, resolved)
        if type(function) is BuiltinFunctionType and (descriptor := routes.unbound(function)):
            first = (function.__self__,)
            plain = getattr(np.ndarray, function.__name__, None) if isinstance(first[0], np.generic) else descriptor
        if switches_of(plain):
            return functools.partial(self._declared, plain, resolved, first)
        if isinstance(built_in(plain), Rule | NonDifferentiable) and plain not in STEADY:  # noqa: SIM102
            if (getattr(plain, "__module__", None) or "numpy").partition(".")[0] in _PACKAGES:
                return functools.partial(self._undeclared, resolved, first)
        return resolved

    def _declared(self, plain: Any, resolved: Function, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        if callable(key := kwargs.get("key")) and plain in (sorted, list.sort):
            keys: list[Any] = []
            result = resolved(*args, **kwargs | {"key": functools.partial(_collected, self.callee(key), keys)})
            self.meet(plain, keys)
            return result
        self.meet(plain, *first, *args, **kwargs)
        return resolved(*args, **kwargs)

    def _undeclared(self, resolved: Function, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = resolved(*args, **kwargs)
        if self._is_steered((*first, *args)):
            note_outcome(self.notes, result)
        return result

    def _with_own_rule(self, function: FunctionType, resolved: Function, /, *args: Any, **kwargs: Any) -> Any:
        """A rule says nothing of jumps, so the body is read as far as it can be."""
        if self._is_steered((*args, *kwargs.values())):
            with contextlib.suppress(DifferentiationError):
                return forms.transformed(self, function)(*args, **kwargs)
        return resolved(*args, **kwargs)

    def compare(self, name: str, left: Any, right: Any) -> Any:
        if type(left) in (list, tuple) and type(right) is type(left):
            for pair in zip(left, right, strict=False):
                self.meet(operator.lt, *pair)
        else:
            self.meet(operator.lt, left, right)
        return operators.compare(self, name, left, right)

    def comparable(self, value: Any) -> Any:
        return _Chained(self, value) if self.ref(value) is not None else operators.comparable(self, value)

    def truth(self, value: Any) -> Any:
        if isinstance(value, float):
            self.meet(bool, value)
        return operators.truth(self, value)


def _collected(key: Function, keys: list[Any], item: Any) -> Any:
    keys.append(key(item))
    return keys[-1]


def _operator(function: Function, method: Function) -> Function:
    def watched(level: Watching, left: Any, right: Any) -> Any:
        level.meet(function, left, right)
        return method(level, left, right)

    return watched


for _name in operators.COMPARISONS:
    setattr(_Chained, f"__{_name}__", _link(_name))
for _name, _function in operators.BINARY.items():
    for _method in (_name, f"i{_name}") if switches_of(_function) else ():
        setattr(Watching, _method, _operator(_function, getattr(Interpreter, _method)))


def read(callback: Any, order: int, has_time: bool, held: Sequence[Any], notes: Notes, t: float, *state: Any) -> None:
    """Active are the state, what is `held`, and the time if it `has_time`."""
    level = Watching("never", None, False, _StepByStep())
    level.notes, level.counts_kinks = notes, order > 1
    try:
        for value in (*state, *held, *[t] * has_time):
            if level.ref(value) is None:
                level.activate(value)
        level.callee(callback)(t, *state)
    finally:
        level.close()
