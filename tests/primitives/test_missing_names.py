"""A library that lacks a name loses only the rules that need it."""

from importlib import metadata

import pytest
from test_package import python

import pullback

PROGRAM = """
import pullback
from scipy import linalg, special

del special.erfc, linalg.det
def f(x):
    return linalg.solve([[x]], [1.0])[0] + linalg.cholesky([[x]])[0, 0] + special.erf(0 * x) + special.expit(0 * x)
print(round(pullback.grad(f)(1.0), 9), hasattr(special, "erfc"), hasattr(linalg, "det"))
"""

BROKEN_TOPIC = """
import sys, warnings
import pullback
from scipy import linalg, special

sys.modules["pullback.primitives.scipy.special"] = None
with warnings.catch_warnings(record=True) as caught:
    print(pullback.grad(lambda x: linalg.solve([[x]], [1.0])[0])(1.0), "do not fit" in str(caught[0].message))
try:
    pullback.grad(lambda x: special.dawsn(x))(1.0)
except pullback.DifferentiationError:
    print("refused")
"""


def test_missing_functions():
    pytest.importorskip("scipy")
    assert python("-W", "error", "-c", PROGRAM) == ["-0.5 False False"]


def test_a_module_of_rules_that_cannot_be_imported():
    pytest.importorskip("scipy")
    assert python("-c", BROKEN_TOPIC) == ["-1.0 True", "refused"]


def test_the_version_is_the_distributions():
    assert pullback.__version__ == metadata.version("pullback")
