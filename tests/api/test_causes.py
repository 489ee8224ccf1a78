"""Each reason for a slower form is of the kind whose way out fits it."""

import numpy as np
import pytest

from pullback import explain, grad
from pullback.api.explain.causes import cause_of


def aliased(x):
    a = x * 2
    b = a if x[0] > 0 else x * 3
    b[0] = 1.0
    return a @ b


def counting(x):
    calls = [0]

    def inner(a):
        calls[0] += 1
        return a @ a

    return grad(inner)(x) @ x * calls[0]


def looped(x):
    total = 0.0
    for each in x:
        total += each * each
    return total


@pytest.mark.parametrize(
    ("f", "code"), [(aliased, "shared-memory"), (counting, "inner-derivative"), (looped, "not-hot")]
)
def test_the_code_of_a_reason(f, code):
    assert code in {cause_of(row.form, row.reason).code for row in explain(f, np.ones(3)).rows if row.reason}


def test_quoted_source_does_not_decide_the_code():
    assert cause_of("dynamic", "it is unheard of, in `y = recursive(x)` (a.py:1)").code == "construct"
