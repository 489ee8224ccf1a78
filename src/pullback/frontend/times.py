"""Lowers dates, times without a zone, and the spans between them. Each is one integer."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from typing import Any

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder, Diverges
from pullback.frontend.handlers import handles
from pullback.frontend.numerics import constant_of
from pullback.frontend.pools import integer
from pullback.frontend.values import NONE, Partial, Time, Value, atom, same
from pullback.ir import Const
from pullback.support import times

_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_ARITHMETIC: dict[Any, Any] = {operator.add: times.add, operator.sub: times.sub, operator.mul: times.mul}
_OF_SPANS = (operator.truediv, operator.floordiv, operator.mod, operator.neg, abs)


def _inlined(body: Callable[..., Any], code: Builder, /, *args: Value, **kwargs: Value) -> Value:
    """Where `body` raises, Python may raise something else or have a result, so the call starts again."""
    code.guess("a date may be out of range, in code that has effects")
    with code.catching_by(None):
        try:
            return code.call(Const(body), args, kwargs)
        except Diverges:
            raise NotStatic("static code does not have this operation on dates and times") from None


handles(times.microseconds)(lambda code, time: time.microseconds)
handles(times.from_microseconds)(lambda code, cls, count: Time(constant_of(code, cls), atom(count)))
handles(date)(functools.partial(_inlined, times.new_date))
handles(datetime)(functools.partial(_inlined, times.new_datetime))


@handles(timedelta)
def _timedelta(code: Builder, /, *args: Value, **kwargs: Value) -> Value:
    known: list[Any] = [each.value if isinstance(each, Const) else None for each in (*args, *kwargs.values())]
    if all(type(each) in (int, float) for each in known):
        try:
            span = timedelta(*known[: len(args)], **dict(zip(kwargs, known[len(args) :], strict=True)))
        except (TypeError, ValueError, OverflowError) as error:
            raise NotStatic(str(error)) from None
        return Time(timedelta, Const(times.microseconds(span)))
    return _inlined(times.new_timedelta, code, *args, **kwargs)


def time_member(code: Builder, time: Time, name: str) -> Value:
    if (body := times.MEMBERS[time.cls].get(name)) is None:
        raise NotStatic(f"static code cannot read `{name}` of a {time.cls.__name__}")
    if callable(getattr(time.cls, name)):
        return Partial(Const(times.call_method), (Const(body), time))
    return _inlined(body, code, time)


handles(times.call_method)(lambda code, body, /, *args, **kwargs: _inlined(body.value, code, *args, **kwargs))


def operate_on_times(code: Builder, function: Callable[..., Any], operands: Sequence[Value]) -> Value:
    left, right = operands[0], operands[-1]
    is_equality = function in (operator.eq, operator.ne)
    if (is_equality or function in _ORDERS) and isinstance(left, Time) and isinstance(right, Time):
        if left.cls is right.cls:
            return integer(code, function, left.microseconds, right.microseconds)
    elif is_equality and (same(left, NONE) or same(right, NONE)):
        return Const(function is operator.ne)
    elif function in _ARITHMETIC:
        return _inlined(_ARITHMETIC[function], code, *operands)
    elif function in _OF_SPANS:
        return _inlined(times.of_spans, code, Const(function), *operands)
    raise NotStatic("static code does not have this operation on dates and times")
