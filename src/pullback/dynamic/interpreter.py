"""The object that dynamic code calls, by the names that `dynamic.rewrite` writes."""

from __future__ import annotations

import sys
import warnings
from typing import Any

import numpy as np

from pullback.dynamic import attributes, callbacks, calls, forms, iteration, operators, replay, subscripts, text
from pullback.dynamic.direct import Heat
from pullback.dynamic.level import Function, Level, Observer
from pullback.dynamic.operands import special_method
from pullback.dynamic.reach import shows_active
from pullback.errors import DifferentiationError
from pullback.util.locks import imported

_CONVERSIONS: dict[int, Function] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
# About as many operations as Python records in the time that loading the compiled recorder takes.
_HOT = 30_000
_NEVER_SWALLOW = (np.errstate, warnings.catch_warnings)


class _Catching:
    """Around a block whose exceptions may be caught. A refusal counts even if the user's code swallows it."""

    def __init__(self, level: Level) -> None:
        self.level = level

    def __enter__(self) -> Any:
        self.level.open_handlers += 1

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> Any:
        self.level.open_handlers -= 1
        if isinstance(error, DifferentiationError) and self.level.failure is None:
            self.level.failure = error


class _Context(_Catching):
    def __init__(self, level: Level, manager: Any, pattern: Any) -> None:
        self.level, self.manager, self.pattern = level, manager, pattern

    def _call(self, name: str, *args: Any) -> Any:
        return self.level.callee(special_method(type(self.manager), name))(self.manager, *args)

    def __enter__(self) -> Any:
        value = self._call("__enter__")
        super().__enter__()
        return iteration.unpack(self.level, value, self.pattern)

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> Any:
        super().__exit__(kind, error, trace)
        return self._call("__exit__", kind, error, trace)


class _Items:
    """Stands for the owner of an item that is deleted, or that is one of several targets."""

    def __init__(self, level: Level, owner: Any) -> None:
        self.level, self.owner = level, owner

    def __setitem__(self, index: Any, value: Any) -> None:
        subscripts.setitem(self.level, self.owner, index, value)

    def __delitem__(self, index: Any) -> None:
        subscripts.delitem(self.level, self.owner, index)


class _Attributes:
    """Stands for the owner of an attribute that is deleted, or that is one of several targets."""

    def __init__(self, level: Level, owner: Any) -> None:
        object.__setattr__(self, "pair", (level, owner))

    def __setattr__(self, name: str, value: Any) -> None:
        level, owner = object.__getattribute__(self, "pair")
        attributes.put(level, owner, name, value)

    def __delattr__(self, name: str) -> None:
        level, owner = object.__getattribute__(self, "pair")
        attributes.delete(level, owner, name)


class Interpreter(Level):
    index = np.s_

    callee = calls.resolve
    getitem = subscripts.getitem
    getattr = attributes.get
    subject = attributes.subject
    iterate = iteration.iterate
    unpack = iteration.unpack
    unpack_each = iteration.iterate
    mapping = iteration.mapping
    comparable = operators.chained
    compare = operators.compare
    truth = operators.truth
    segments = replay.run_segments
    searched = callbacks.searched

    updated = subscripts.updated

    @classmethod
    def make(
        cls, native: str, outer: Level | None = None, pushes: bool = False, observer: Observer | None = None
    ) -> Level:
        if cls in (Interpreter, _compiled) and outer is None and observer is None and _is_compiled(native):
            return _compiled(native, None, pushes)  # type: ignore[misc]
        return (Interpreter if cls is _compiled else cls)(native, outer, pushes, observer)

    def method(self, owner: Any, name: str) -> Function:
        return self.callee(self.getattr(owner, name))

    def set_item(self, value: Any, owner: Any, index: Any) -> None:
        subscripts.setitem(self, owner, index, value)

    def set_attribute(self, value: Any, owner: Any, name: str) -> None:
        attributes.put(self, owner, name, value)

    def items(self, owner: Any) -> _Items:
        return _Items(self, owner)

    def attributes(self, owner: Any) -> _Attributes:
        return _Attributes(self, owner)

    def catching(self) -> _Catching:
        return _Catching(self)

    def context(self, manager: Any, pattern: Any) -> Any:
        is_manager = hasattr(type(manager), "__enter__") and hasattr(type(manager), "__exit__")
        return _Context(self, manager, pattern) if is_manager and type(manager) not in _NEVER_SWALLOW else manager

    def format(self, value: Any, conversion: int, spec: str) -> str:
        dispatched = callbacks.shown(self, value)
        shown = format(_CONVERSIONS[conversion](dispatched) if conversion in _CONVERSIONS else dispatched, spec)
        if text.has_number(shown) and shows_active(self, value):
            text.note_printed(self, shown)
        return shown

    def mod(self, left: Any, right: Any) -> Any:
        if type(left) is not str or (dispatched := callbacks.shown(self, right)) is right:
            return operators.binary(self, "mod", left, right)
        return operators.builtin_binary(self, "mod", left, dispatched)

    def static(self, number: int) -> dict[str, Any] | None:
        """Run a region of the calling code as static code. Gives the variables that it set, or None."""
        frame = sys._getframe(1)
        offers = forms.offers_of.get(frame.f_code)
        return offers.attempt(self, number, frame) if offers else None


_compiled: type[Interpreter] | None = None
_has_tried = False


def _is_compiled(native: str) -> bool:
    """Whether levels are to use the compiled recorder, which is loaded once that is likely to repay itself."""
    global _compiled, _has_tried
    if native == "never":
        return False
    if not _has_tried and (native == "always" or Heat.count > _HOT):
        _has_tried = True
        _compiled = imported("pullback.dynamic.recorder").compiled_class(Interpreter)
    return _compiled is not None


def _add_operators(name: str) -> None:
    if name not in vars(Interpreter):
        setattr(Interpreter, name, operators.method_for(name))
    setattr(Interpreter, f"i{name}", lambda level, left, right: operators.in_place(level, name, left, right))


for _name in operators.BINARY:
    _add_operators(_name)
for _name in operators.UNARY:
    setattr(Interpreter, _name, lambda level, value, name=_name: operators.unary(level, name, value))
