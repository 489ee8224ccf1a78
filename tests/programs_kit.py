"""Checks short programs against finite differences, for the call forms that a rule's samples cannot hold.

Every float in a sample is active, and its result must be made of arrays. These programs have constant floats,
and pass through objects and factors that have no derivative by themselves.
"""

import checks
from kit import Case

import pullback
from pullback.errors import NotStatic
from pullback.jit.cache import specialised_call
from pullback.jit.specialisations import Request


def check(function, *args, expect=None):
    checks.reverse(pullback, Case("program", function, args, {}, expect, None, False, False, 1e-5))


def gradient(function, x):
    return pullback.pullback(function, x)[1](1.0)[0]


def is_static(function, *args):
    """Whether it has static code. That then runs, and raises if it would start again in dynamic form."""
    code, values = specialised_call(function, args, {}, Request((0,), False, False, "never"))
    return not isinstance(code, NotStatic) and bool(code.run(*values))
