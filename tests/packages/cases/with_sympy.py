"""Formulas that SymPy turns into functions."""
import numpy as np
import sympy as sp
from kit import case, pos

a, b, t = sp.symbols("a b t")
DECAY = sp.lambdify((a, b, t), sp.diff(a * sp.exp(-b * t) * sp.sin(t), t))
ARM = sp.lambdify([(a, b)], sp.Matrix([sp.cos(a) + sp.cos(a + b), sp.sin(a) + sp.sin(a + b)]).jacobian([a, b]), cse=True)
PIECES = sp.lambdify((a, t), sp.Piecewise((a * t**2, t < 1), (sp.erf(a * t) + sp.besselj(1, a), True)))
SCALAR = sp.lambdify((a, b), sp.sqrt(a**2 + b**2) * sp.gamma(b), "math")
TIMES = 2 * pos(20) - 1


@case(1.2, 0.4)
def derived_rate(amplitude, rate):
    return np.sum(DECAY(amplitude, rate, TIMES) ** 2)


@case(np.array([0.3, 0.9]))
def manipulability(angles):
    return np.linalg.det(ARM(angles)) + ARM(angles)[0, 0]


@case(0.8)
def piecewise(gain):
    return np.sum(PIECES(gain, TIMES))


@case(0.8, 1.7)
def with_math(x, y):
    return SCALAR(x, y)
