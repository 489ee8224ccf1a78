"""Scalar operations as LLVM instructions. Every float is held as a double, and every integer in 64 bits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.backend.llvm import inverses, ufuncs
from pullback.backend.llvm.assembly import BIT, DOUBLE, INT, PURE, SINGLE, Code, Value
from pullback.ir import Const, Operand, number_of
from pullback.loops import intrinsics, scalar_ops
from pullback.loops.external import inner_loop
from pullback.support import strong_zero


def held_as(operand: Operand) -> str:
    found = number_of(operand)
    return DOUBLE if found.has_dtype("f") else BIT if found.only_dtypes("b") else INT


def _real(x: Value) -> Value:
    return x.code.convert(x, DOUBLE)


def _sign(x: Value) -> Value:
    return x.code.select(x.is_nan(), x, (x > 0) - (x < 0))


def _extreme(wins: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.code.select(wins(a, b) | a.is_nan(), a, b)


def _libm(name: str, *args: Value) -> Value:
    """LLVM may not put another formula in its place."""
    return args[0].code.external(name, DOUBLE, *map(_real, args), attributes=f"nobuiltin {PURE}")


def _truncated(a: Value, b: Value) -> tuple[Value, Value]:
    """C's quotient and remainder of integers. As in NumPy, a divisor of zero gives zeros, and nothing traps."""
    code, traps = a.code, (b >= -1) & (b <= 0)
    a, b = code.select(traps, a * b, a), code.select(traps, 1, b)
    return code.binary("sdiv", INT, a, b), code.binary("srem", INT, a, b)


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's quotient and remainder."""
    code = a.code
    if DOUBLE not in (a.type, b.type):
        quotient, rest = _truncated(a, b)
        is_above = rest.differs(0) & ((rest ^ b) < 0)
        return quotient - is_above, rest + b * is_above
    rest = _libm("fmod", a, b)
    is_above = rest.differs(0) & (b < 0).differs(rest < 0)
    exact = (a - rest) / b - is_above
    floor = code.intrinsic("floor", exact)
    quotient = code.select(exact, floor + (exact - floor > 0.5), code.intrinsic("copysign", 0.0, a / b))
    rest = code.select(rest, code.select(is_above, rest + b, rest), code.intrinsic("copysign", 0.0, b))
    return code.select(b, quotient, a / b), rest


def _fmod(a: Value, b: Value) -> Value:
    return _libm("fmod", a, b) if DOUBLE in (a.type, b.type) else _truncated(a, b)[1]


def _masked(found: Value, *factors: Value) -> Value:
    """Zero where a factor is, even if the other is NaN or infinite."""
    return found.code.select((factors[0].equals(0) | factors[1].equals(0)) & found.is_nan(), 0, found)


def _rounded(name: str) -> Callable[[Value], Value]:
    return lambda x: x.code.intrinsic(name, x) if x.type == DOUBLE else x


_NAMED: dict[str, Callable[..., Value]] = {
    **{name: _rounded(name) for name in ("floor", "ceil", "trunc", "rint")},
    "sqrt": lambda x: x.code.intrinsic("sqrt", x),
    "fabs": lambda x: abs(_real(x)),
    "copysign": lambda a, b: a.code.intrinsic("copysign", a, b),
    "isnan": Value.is_nan,
    "isinf": lambda x: abs(_real(x)).equals(math.inf),
    "isfinite": lambda x: abs(_real(x)) < math.inf,
    "fmod": _fmod,
}
_INSTRUCTIONS: dict[Any, Callable[..., Value]] = {
    **{getattr(module, name): emit for name, emit in _NAMED.items() for module in (math, np) if hasattr(module, name)},
    **{each: each for each in (operator.add, operator.sub, operator.mul, operator.neg, operator.truediv, abs)},
    **{each: each for each in (operator.lt, operator.le, operator.gt, operator.ge)},
    **{each: each for each in (operator.and_, operator.or_, operator.xor)},
    **dict.fromkeys((operator.pos, float, np.float64, np.int64, bool, operator.truth), lambda x: x),
    **dict.fromkeys((min, np.minimum), _extreme(operator.le)),
    **dict.fromkeys((max, np.maximum), _extreme(operator.ge)),
    operator.eq: Value.equals,
    operator.ne: Value.differs,
    operator.not_: operator.invert,
    operator.floordiv: lambda a, b: _divmod(a, b)[0],
    operator.mod: lambda a, b: _divmod(a, b)[1],
    # A count that is out of range has no meaning to LLVM.
    operator.lshift: lambda a, b: a.code.binary("shl", INT, a, a.code.convert(b, INT) & 63),
    operator.rshift: lambda a, b: a.code.binary("ashr", INT, a, a.code.select(b > 63, 63, a.code.convert(b, INT) & 63)),
    int: lambda x: x.code.convert(x, INT),
    round: _rounded("rint"),
    np.float32: lambda x: _real(x).cast("fptrunc", SINGLE).cast("fpext", DOUBLE),
    np.absolute: abs,
    np.square: lambda x: x * x,
    np.sign: _sign,
    np.where: lambda test, a, b: test.code.select(test, a, b),
    # Only reductions use these two, and they look for NaN by themselves.
    np.fmax: lambda a, b: a.code.intrinsic("maxnum", a, b, flags="nnan nsz "),
    np.fmin: lambda a, b: a.code.intrinsic("minnum", a, b, flags="nnan nsz "),
    intrinsics.bits: lambda x: x.cast("bitcast", INT),
    intrinsics.from_bits: lambda i: i.code.convert(i, INT).cast("bitcast", DOUBLE),
    strong_zero.times: lambda a, b: _masked(a * b, a, b),
    strong_zero.over: lambda a, b: _masked(a / b, a, 1.0 / b),
}
# Where the result is a float, these first convert their operands.
_WIDENING = scalar_ops.ARITHMETIC | {np.square, strong_zero.times}


def _as_operator(function: Any, args: list[Value]) -> Any:
    """An adjoint may name an operator by its ufunc. Only NumPy's power rounds otherwise than Python's."""
    if function in scalar_ops.ON_BOOLEANS and all(arg.type == BIT for arg in args):
        return scalar_ops.ON_BOOLEANS[function]
    return function if function is np.power else scalar_ops.OPERATORS.get(function, function)


def scalar(code: Code, op: ir.Apply, args: list[Value]) -> Value:
    function, is_exact = _as_operator(op.function, args), op.rounding is ir.Rounding.EXACT
    if function in _WIDENING and held_as(op.results[0]) == DOUBLE:
        args = list(map(_real, args))
    if function in _INSTRUCTIONS and (function not in (np.fmax, np.fmin) or op.rounding is not ir.Rounding.EXACT):
        return _INSTRUCTIONS[function](*args)
    if function in scalar_ops.POWERS or function is strong_zero.power:
        found = _power(args[0], args[1], op.args[1], is_exact)
        return code.intrinsic("rint", found) if held_as(op.results[0]) == INT else found
    if isinstance(function, np.ufunc) and (is_exact or function not in scalar_ops.FUNCTIONS):
        kinds = {kind.cls for arg in op.args for kind in number_of(arg).members}
        is_single = np.float32 in kinds and kinds <= {np.float32, float, int} and inner_loop(function, "f") is not None
        return ufuncs.on_scalars(code, function, args, is_single)
    name = function.__name__.replace("arc", "a")
    if function in scalar_ops.FORMULAS and not is_exact:
        return inverses.FORMULAS[name](*map(_real, args))
    if function in scalar_ops.FUNCTIONS:
        return _libm("tgamma" if function is math.gamma else name, *args)
    raise NotImplementedError(f"a kernel cannot hold {function!r}")


def _power(base: Value, power: Value, exponent: Operand, is_exact: bool) -> Value:
    code, base = base.code, _real(base)
    if not isinstance(exponent, Const) or not scalar_ops.is_whole_power(exponent.value):
        if is_exact:
            return _libm("pow", base, power)
        if isinstance(exponent, Const) and abs(exponent.value) in scalar_ops.HALF_POWERS:
            found = inverses.half_power(base, abs(exponent.value))
            return 1.0 / found if exponent.value < 0 else found
        return code.intrinsic("pow", base, power) if code.module.uses_libm else inverses.power(base, _real(power))
    if is_exact and exponent.value not in (0, 1):
        return _exact_square(base) if exponent.value == 2 else _libm("pow", base, power)
    found = code.constant(1, DOUBLE)
    for at, bit in enumerate(f"{abs(int(exponent.value)):b}"):
        found = found * found if at else found
        found = found * base if bit == "1" else found
    return 1.0 / found if exponent.value < 0 else found


def _exact_square(x: Value) -> Value:
    """The C library's power is not always rounded correctly. It can differ from the product only close to a tie."""
    code, square = x.code, x * x
    (found := code.variable(DOUBLE)).set(square)
    with code.when((square + code.intrinsic("fma", x, x, -square) * 1.05).differs(square), is_rare=True):
        found.set(_libm("pow", x, code.constant(2, DOUBLE)))
    return found.get()
