"""`exp`, `log` and their kin without branches or calls, so that a loop over them can be vectorised.

Each emits its instructions in place, and is within 2 ulp.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from pullback.backend.llvm.assembly import DOUBLE, INT, Number, Value
from pullback.backend.llvm.range_fallback import with_outliers

# Adding this rounds a small number to an integer, which then sits in the low bits.
SHIFTER = 6755399441055744.0
# The two add up to log(2), and the first has so few bits that its product with an exponent is exact.
LOG2_HEAD = 0.693147180369123816490
LOG2_TAIL = 1.90821492927058770002e-10
# The four add up to pi / 2. The first three have 33 bits, so their products with a count below 2**20 are exact.
QUARTER_1, QUARTER_2, QUARTER_3 = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21
QUARTER_4 = 8.4784276603689e-32
# The sine and the cosine hold only so far from zero.
_WIDEST_ANGLE = 1.6e6


def bits(x: Value) -> Value:
    return x.cast("bitcast", INT)


def from_bits(i: Value) -> Value:
    return i.cast("bitcast", DOUBLE)


def fma(a: Value, b: Number, c: Number) -> Value:
    return a.code.intrinsic("fmuladd", a, b, c)


def copysign(a: Value, b: Value) -> Value:
    return a.code.intrinsic("copysign", a, b)


def select(test: Value, a: Number, b: Number) -> Value:
    return test.code.select(test, a, b)


def polynomial(x: Value, *coefficients: Number) -> Value:
    """The constant term comes first. Terms are taken in pairs, which halves the chain of steps that wait."""
    pairs = [coefficients[at : at + 2] for at in range(0, len(coefficients), 2)]
    terms = [fma(x, high[0], low) if high else x.code.convert(low, DOUBLE) for low, *high in pairs]
    square = x * x
    return functools.reduce(lambda high, low: fma(square, high, low), reversed(terms))


def _exp_series(r: Value) -> Value:
    """(exp(r) - 1 - r) / r**2 within log(2) / 2 of zero: a minimax fit, with an error of 2e-17 of exp(r) - 1."""
    s = r * r
    even = fma(s, fma(s, 2.762587270460161e-07, 2.4801505645968105e-05), 0.001388888893136472)
    even = fma(s, fma(s, even, 0.04166666666657633), 0.5000000000000006)
    odd = fma(s, fma(s, 2.506368812631766e-08, 2.755737048087705e-06), 0.00019841269769283238)
    return fma(r, fma(s, fma(s, odd, 0.008333333333360468), 0.1666666666666665), even)


def _scaled_exp(x: Value, power: float) -> Value:
    """exp(x) * 2**power, which may be finite where exp(x) is not."""
    x = select(x < -750.0, -750.0, x)
    x = select(x > 750.0, 750.0, x)
    # The low bits of this hold k + power plus twice the bias of an exponent.
    shifted = fma(x, 1.4426950408889634, SHIFTER + 2046.0 + power)
    k = shifted - (SHIFTER + 2046.0 + power)
    r = fma(k, -LOG2_TAIL, fma(k, -LOG2_HEAD, x))
    # In two factors, each a normal number, the scaling overflows and underflows as it should.
    half = bits(shifted) >> 1
    return (1.0 + fma(r * r, _exp_series(r), r)) * from_bits(half << 52) * from_bits((bits(shifted) - half) << 52)


def exp(x: Value) -> Value:
    return x.code.intrinsic("exp", x) if x.code.module.uses_libm else _scaled_exp(x, 0.0)


def expm1(x: Value) -> Value:
    """Half of it is computed first, since 2**k may overflow where the result does not."""
    a = select(x < -40.0, -40.0, select(x > 710.0, 710.0, x))
    shifted = fma(a, 1.4426950408889634, SHIFTER + 1022.0)
    k = shifted - (SHIFTER + 1022.0)
    head = fma(k, -LOG2_HEAD, a)
    scale = from_bits(bits(shifted) << 52)
    r = fma(k, -LOG2_TAIL, head)
    half = fma(scale, fma(k, -LOG2_TAIL, r * r * _exp_series(r)), fma(scale, head, scale - 0.5))
    return select(abs(x) < 1e-17, x, 2.0 * half)


def cosh(x: Value) -> Value:
    half = _scaled_exp(abs(x), -1.0)
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    """Near zero the two exponentials would cancel, so Taylor's series is used."""
    a = abs(x)
    z = x * x
    high = polynomial(z, 1 / 6227020800, 1 / 1307674368000, 1 / 355687428096000, 1 / 121645100408832000)
    series = polynomial(z, 1 / 6, 1 / 120, 1 / 5040, 1 / 362880, 1 / 39916800, high)
    half = _scaled_exp(a, -1.0)
    return copysign(select(a < 1.25, fma(a * z, series, a), half - 0.25 / half), x)


def tanh(x: Value) -> Value:
    """As e / (e + 2), where e = exp(2 |x|) - 1 is carried in two parts."""
    a = select(abs(x) > 20.0, 40.0, 2.0 * abs(x))
    shifted = fma(a, 1.4426950408889634, SHIFTER + 1023.0)
    k = shifted - (SHIFTER + 1023.0)
    head = fma(k, -LOG2_HEAD, a)
    scale = from_bits(bits(shifted) << 52)
    rough = fma(scale, head, scale - 1.0)
    r = fma(k, -LOG2_TAIL, head)
    fine = scale * fma(k, -LOG2_TAIL, r * r * _exp_series(r))
    e = rough + fine
    q = e / (e + 2.0)
    # A step of Newton's method makes up for the last two roundings. It takes 1 / (e + 2) from q, so not near one.
    refined = fma(fma(q, -2.0, fma(-q, e, e)), fma(q, -0.5, 0.5), q)
    return copysign(select(q < 0.75, refined, q), x)


def log_parts(x: Value) -> tuple[Value, Value]:
    """k and f, where x = 2**k (1 + f), and 1 + f is between the square roots of a half and of two."""
    is_subnormal = x < 2.2250738585072014e-308
    raw = bits(select(is_subnormal, x * 1.8014398509481984e16, x))
    # The offset moves the point at which the exponent steps from 1 to the square root of a half.
    exponent = ((raw + 0x95F619980C433) >> 52) & 2047
    f = from_bits(raw + ((1023 - exponent) << 52)) - 1.0
    k = from_bits(bits(x.code.constant(SHIFTER, DOUBLE)) + exponent) - (SHIFTER + select(is_subnormal, 1077.0, 1023.0))
    return k, f


def log_series(z: Value) -> Value:
    """(2 artanh(s) - 2 s) / s**3, where z is the square of s."""
    w = z * z
    low = fma(w, fma(z, 2 / 9, 2 / 7), fma(z, 2 / 5, 2 / 3))
    high = fma(w, fma(w, fma(z, 2 / 21, 2 / 19), fma(z, 2 / 17, 2 / 15)), fma(z, 2 / 13, 2 / 11))
    return fma(w * w, high, low)


def log(x: Value) -> Value:
    if x.code.module.uses_libm:
        return x.code.intrinsic("log", x)
    k, f = log_parts(x)
    # log(1 + f) is 2 artanh(s), and 2 s is f - s f.
    s = f / (2.0 + f)
    z = s * s
    found = fma(k, LOG2_HEAD, f - fma(s, f - z * log_series(z), k * -LOG2_TAIL))
    found = select(x < math.inf, found, x)
    return select(x > 0.0, found, select(x.equals(0.0), -math.inf, math.nan))


def log1p(x: Value) -> Value:
    """The second term makes up for the rounding of 1 + x."""
    u = 1.0 + x
    found = log(u)
    return select(x.equals(0.0), x, select(abs(found) < 40.0, found + (x - (u - 1.0)) / u, found))


def logaddexp(a: Value, b: Value) -> Value:
    """Two infinities may be equal, and have no difference."""
    return select(a > b, a, b) + log1p(exp(select(a.equals(b), 0.0, -abs(a - b))))


def erf(x: Value) -> Value:
    """By least-squares fits, good to 1e-17: of erf(a) / a - 1 below one, and of erfc(a) exp(a**2) above."""
    a = select(abs(x) > 6.0, 6.0, abs(x))
    z = a * a
    near = polynomial(z, -1.6208829856810202e-07, 1.3721520406351094e-08, -7.798543850549947e-10)
    near = polynomial(z, -1.4924740785377576e-05, 1.6447471190594618e-06, near)
    near = polynomial(z, 0.005223977607269946, -0.0008548325982543225, 0.00012055295112667001, near)
    near = polynomial(z, 0.12837916709551256, -0.37612638903183543, 0.1128379167094513, -0.026866170643256995, near)
    t = (a - 2.0) / (a + 2.0)
    far = polynomial(t, 0.0001742894944016065, 2.7620748614635044e-05, -2.662225791386146e-05, -1.2654548712935404e-05)
    far = polynomial(t, -0.0008471426068158058, -0.000981976436379377, 4.3536700199434754e-05, far)
    far = polynomial(t, -0.07897858101638289, 0.0037328923985390358, 0.006997461782528629, far)
    far = polynomial(t, 0.25539567631050575, -0.4271858474139569, 0.24165819424247034, far)
    return copysign(select(a < 1.0, fma(a, near, a), fma(-exp(-z), far, 1.0)), x)


def _turned_sine(x: Value, quarters: float) -> Value:
    """sin(x + quarters * pi / 2). Once inlined, the sine and the cosine of one angle share all but the last steps."""
    shifted = fma(x, 0.6366197723675814, SHIFTER)
    k = shifted - SHIFTER
    # What is left after k quarter turns is r + tail. The tail holds what two of the subtractions round off.
    first = fma(k, -QUARTER_1, x)
    second = fma(k, -QUARTER_2, first)
    r = fma(k, -QUARTER_3, second)
    tail = fma(k, -QUARTER_4, fma(k, -QUARTER_2, first - second) + fma(k, -QUARTER_3, second - r))
    z = r * r
    odd = polynomial(z, 1 / 6227020800, -1 / 1307674368000, 1 / 355687428096000)
    odd = polynomial(z, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880, -1 / 39916800, odd)
    even = polynomial(z, 1 / 479001600, -1 / 87178291200, 1 / 20922789888000)
    even = polynomial(z, 1 / 24, -1 / 720, 1 / 40320, -1 / 3628800, even)
    sine = r + fma(r * z, odd, tail)
    cosine = 1.0 + fma(z, -0.5, fma(z * z, even, -r * tail))
    turns = bits(shifted + quarters)
    return from_bits(bits(select(turns & 1, cosine, sine)) ^ turns >> 1 << 63)


def sin(x: Value) -> Value:
    return with_outliers("sin", _WIDEST_ANGLE, x, select(x.equals(0.0), x, _turned_sine(x, 0.0)))


def cos(x: Value) -> Value:
    return with_outliers("cos", _WIDEST_ANGLE, x, _turned_sine(x, 1.0))


FORMULAS: dict[str, Callable[..., Value]] = {
    each.__name__: each for each in (exp, expm1, log, log1p, logaddexp, sin, cos, sinh, cosh, tanh, erf)
}
