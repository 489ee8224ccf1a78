"""Operators on doubles and integers, at regular points. There, these partials are what the rules give."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable

import numpy as np

from pullback.ad.sameness import WIDEST_TOLERANCE
from pullback.backend.llvm.assembly import C_INT, DOUBLE, INT, POINTER, VOID, Number, Value
from pullback.backend.llvm.cpython import item, release, type_of
from pullback.dynamic.direct import LEAST_PARTIAL, MOST_PARTIAL
from pullback.dynamic.recorder.methods import Body, Methods
from pullback.dynamic.recorder.table import DOUBLES, INTEGERS, Floats, value_of
from pullback.util.numpy_errors import IGNORING

# From the operands, and whether the second is active, to the result and its partials.
Formula = Callable[[Value, Value, Value], tuple[Value, Number, Number]]
# In the order of `Py_LT` to `Py_GE`.
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_OWN_TRUTH = (bool, type(None), int, str, list, tuple, dict, set, np.bool_, np.ndarray)


def _power(x: Value, p: Value, is_varied: Value) -> tuple[Value, Number, Number]:
    code = x.code
    y, dx, dp = (code.variable(DOUBLE, 0.0) for _ in range(3))
    for is_square in code.arms(p.equals(2.0)):
        y.set(x * x if is_square else code.external("pow", DOUBLE, x, p))
        dx.set(2.0 * x if is_square else p * code.external("pow", DOUBLE, x, p - 1.0))
    with code.when(is_varied):
        dp.set(y.get() * code.external("log", DOUBLE, x))
    return y.get(), dx.get(), dp.get()


# Each operator, its name in the C API, and its formula if it has a derivative.
_BINARY: list[tuple[Callable[..., object], str, Formula | None]] = [
    (operator.add, "Add", lambda a, b, _: (a + b, 1.0, 1.0)),
    (operator.sub, "Subtract", lambda a, b, _: (a - b, 1.0, -1.0)),
    (operator.mul, "Multiply", lambda a, b, _: (a * b, b, a)),
    (operator.truediv, "TrueDivide", lambda a, b, _: (a / b, 1.0 / b, -(a / b) / b)),
    (operator.pow, "Power", _power),
    (operator.floordiv, "FloorDivide", None),
    (operator.mod, "Remainder", None),
]


def operand(body: Body, floats: Floats, number: Value) -> tuple[Value, Value]:
    """The value of a double or an integer, and its entry."""
    code = body.code
    value, entry = code.variable(DOUBLE), code.variable(INT)
    for is_double in code.arms(body.has_class(number, *DOUBLES)):
        entry.set(floats.entry(body, number) if is_double else 0)
        value.set(value_of(number) if is_double else body.python("PyFloat_AsDouble", number, result=DOUBLE))
        if not is_double:
            body.require_no_error(value.get().equals(-1.0))
    return value.get(), entry.get()


def _is_finite(value: Value) -> Value:
    return abs(value) < float("inf")


def _is_ordinary(value: Value) -> Value:
    return (abs(value) > LEAST_PARTIAL) & (abs(value) < MOST_PARTIAL)


def _write_binary(body: Body, floats: Floats, name: str, formula: Formula | None) -> None:
    code, (a, b) = body.code, body.args

    def by_python() -> Value:
        return body.python(f"PyNumber_{name}", a, b, *[body.constant(None)] * (name == "Power"))

    with code.when(body.has_class(a, *INTEGERS) & body.has_class(b, *INTEGERS)):
        code.give(by_python())
    if formula is None:
        return
    body.require(body.has_class(a, *DOUBLES, *INTEGERS) & body.has_class(b, *DOUBLES, *INTEGERS))
    body.require(body.is_empty(body.doubts("stale")))
    (x, i), (z, j) = operand(body, floats, a), operand(body, floats, b)
    with code.when((i | j).equals(0)):
        code.give(by_python())
    y, da, db = formula(x, z, j.differs(0))
    da, db = (code.select(entry.equals(0), 0.0, partial) for entry, partial in ((i, da), (j, db)))
    body.require(_is_finite(y))
    for partial, entry in ((da, i), (db, j)) if name in ("TrueDivide", "Power") else ():
        is_exactly_zero = entry.equals(0) | (partial.equals(0.0) & x.equals(0.0))
        body.require(_is_ordinary(partial) | is_exactly_zero)
    # A shift by a constant has the derivative of its operand.
    (made := code.variable(INT)).set(i | j)
    with code.when(~((i.equals(0) | j.equals(0)) & (da + db).equals(1.0))):
        made.set(floats.appended(body, i, da, j, db))
    if name != "Power":
        with code.when(body.has_class(a, float) & body.has_class(b, float, int)):
            floats.give_bound(body, body.checked(body.python("PyFloat_FromDouble", y)), made.get())
    floats.give_bound(body, body.checked(by_python()), made.get())


def _write_negation(body: Body, floats: Floats) -> None:
    code, (a,) = body.code, body.args
    body.require(body.has_class(a, int, *DOUBLES) & body.is_empty(body.doubts("stale")))
    with code.when(~body.has_class(a, int)), code.when((i := floats.entry(body, a)).differs(0)):
        body.require(_is_finite(value_of(a)))
        entry = floats.appended(body, i, -1.0, 0, 0.0)
        floats.give_bound(body, body.checked(body.python("PyNumber_Negative", a)), entry)
    code.give(body.python("PyNumber_Negative", a))


def _write_elementwise(body: Body, floats: Floats) -> None:
    code, (function, adjoint, x) = body.code, body.args
    body.require(body.has_class(x, *DOUBLES) & body.is_empty(body.doubts("stale")))
    with code.when((i := floats.entry(body, x)).equals(0)):
        code.give(body.call(function, x))
    # The general way calls it again, for its warnings and exceptions, unless all turns out regular.
    context, y, partial = (
        body.checked(body.python("PyContext_Copy", body.constant(IGNORING))),
        code.variable(POINTER),
        code.variable(DOUBLE),
    )
    partial.set(float("nan"))
    body.python("PyContext_Enter", context, result=C_INT)
    y.set(body.call(function, x))
    with code.when(y.get().differs(0)), code.when(body.has_class(y.get(), *DOUBLES) & y.get().differs(x)):
        found = body.call(adjoint, body.constant(1.0), y.get(), x)
        with code.when(found.differs(0)):
            with code.when(body.has_class(item(found, 0), *DOUBLES) & _is_ordinary(value_of(y.get()))):
                partial.set(value_of(item(found, 0)))
            release(found)
    body.python("PyContext_Exit", context, result=C_INT)
    release(context)
    (entry := code.variable(INT)).set(0)
    with code.when(_is_ordinary(partial.get())):
        entry.set(code.call(floats.append, body.level, i, partial.get(), 0, 0.0))
    with code.when(entry.get() > 0):
        floats.give_bound(body, y.get(), entry.get())
    release(y.get())
    with code.when(body.python("PyErr_Occurred").differs(0)):
        is_ordinary = body.python("PyErr_ExceptionMatches", body.constant(Exception), result=C_INT)
        with code.when(is_ordinary.equals(0)):
            code.give(0)
        body.python("PyErr_Clear", result=VOID)


def _write_comparison(body: Body, floats: Floats) -> None:
    """`coincidences` looks into a tie, and into a value within a small tolerance."""
    code, (name, a, b) = body.code, body.args
    which: Value = code.constant(-1, INT)
    for at, each in enumerate(_COMPARISONS):
        which = code.select(name.equals(body.constant(sys.intern(each))), at, which)
    body.require(which >= 0)
    with code.when(~body.is_empty(body.doubts("digests"))):
        body.require(body.is_plain_name(a) & body.is_plain_name(b))
    for are_numbers in code.arms(body.has_class(a, *DOUBLES, *INTEGERS) & body.has_class(b, *DOUBLES, *INTEGERS)):
        if not are_numbers:
            body.require(body.is_plain_name(a) & body.is_plain_name(b))
            continue
        with code.when(body.is_one_of(type_of(a), DOUBLES) | body.is_one_of(type_of(b), DOUBLES)):
            (x, i), (y, j) = operand(body, floats, a), operand(body, floats, b)
            is_small = (y <= WIDEST_TOLERANCE) & (abs(x) <= y) & i.differs(0)
            is_small |= (x <= WIDEST_TOLERANCE) & (abs(y) <= x) & j.differs(0)
            body.require(~(is_small | (x.equals(y) & (i | j).differs(0))))
    code.give(body.python("PyObject_RichCompare", a, b, which.cast("trunc", C_INT)))


def write(methods: Methods, floats: Floats) -> None:
    for function, name, formula in _BINARY:
        # Numbers have no operators in place, so the two differ only in their general way.
        with methods.helper(name, POINTER, POINTER, POINTER) as body:
            shared = body.code
            _write_binary(body, floats, name, formula)
            shared.jump(body.general, body.general)
            shared.give(body.constant(NotImplemented))
        for prefix in ("", "i"):
            with methods.method(prefix + function.__name__, 2) as body:
                found = body.code.call(shared, body.level, *body.args)
                body.require(found.differs(body.constant(NotImplemented)))
                body.code.give(found)
    with methods.method("neg", 1) as body:
        _write_negation(body, floats)
    with methods.method("elementwise", 3) as body:
        _write_elementwise(body, floats)
    with methods.method("compare", 3) as body:
        _write_comparison(body, floats)
    with methods.method("truth", 1) as body:
        (value,) = body.args
        with body.code.when(~body.has_class(value, *_OWN_TRUTH)):
            body.require(body.has_class(value, *DOUBLES))
            body.require(value_of(value).differs(0.0))
        body.give(value)
