"""Strings, tuples, floats and enums as keys and indices keep a program static, and keep Python's meaning."""

import enum
import functools
import itertools
import random
import sys
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs_kit import check, is_static
from scipy import optimize, signal, special

from pullback import DerivativeWarning, grad, pushforward, source, value_and_grad
from pullback.frontend import hopes

X = np.random.default_rng(0).uniform(0.1, 1, 20)
DRAWS = random.Random(0)
LINES = [f"{' '.join(DRAWS.choices(['A', 'cat', 'Sat', 'on', 'mats'], k=at % 4 + 1))} {at}" for at in range(20)]
READS = ["".join(DRAWS.choices("ACGT", k=5 + at % 3)) for at in range(20)]
GENOME = "".join(READS)
PAIRS = {a + b: at for at, (a, b) in enumerate(itertools.product("ACGT", repeat=2))}
COMPLEMENT = str.maketrans("ACGT", "TGCA")
CURVE = {0.25: 1.0, 0.5: 2.0, 2: 3.0}
LOADS = [complex(at, 1) for at in range(20)]
State = enum.IntEnum("State", "WELL SICK", start=0)


def words(x):
    counts = Counter(word for line in LINES for word in line.lower().split())
    return sum(x[len(word)] ** counts[word] for line in LINES for word in line.lower().split(" "))


def questions(x):
    total = 0.0
    for v, line in zip(x, LINES, strict=True):
        if line.startswith("A") or ("cat" in line and line < "on"):
            total += v * int(line[-1]) * line.count("a") + v**2 * float(line.split()[-1])
    return total


def letters(x):
    total = 0.0
    for read in READS:
        for at, base in enumerate(read.translate(COMPLEMENT)[::-1]):
            total += x["ACGT".index(base)] * x[at] * (base == read[-at])
        total += sum(x[ord(base) % 7] * at for at, base in enumerate(reversed(read)))
    return total


def windows(x):
    total = sum(x[PAIRS[GENOME[2 * at : 2 * at + 2]]] * v for at, v in enumerate(x))
    for read in READS:
        total += sum(x[PAIRS.get(read[at - 1 : at + 1], 17)] ** 2 for at in range(1, len(read) + 1))
        total += sum(x[ord(base) % 5] for base in read[len(read) // 2 :])
    return total


def tuples_of_any_length(x):
    seen = {(): x[0]}
    for at in range(len(x)):
        key = tuple(k % 2 for k in range(at % 4))
        seen[key] = seen.get(key, 1.0) * x[at]
    return seen[()] + seen[0, 1] ** 2 + seen.get((1, 1), 0.5) * seen[(0,)]


def names_beside_an_array(x):
    def model(a, b, c):
        return a * b**c

    y = x * 1.0
    for name, v in zip("ab", y, strict=False):
        y[1] += v * (name == "a")
    return model(**dict(zip(("a", "b", "c"), y, strict=False)))


def floats_as_keys(x):
    made = {0.5: x[0], 1.5: x[1]}
    total = sum(time * rate * x[2] for time, rate in CURVE.items()) + made[1.5] ** 2
    return total + sum(CURVE.get(at, 0.1) * x[at] for at in range(len(x)))


def indices_of_other_kinds(x):
    grid = np.outer(x[:3], x[3:6])
    grid.flat[::4] += x[7]
    grid.flat[-2] = x[8] ** 2
    total = grid[range(3), (2, 0, 1)].sum() + grid[State.SICK, State["WELL"]] + grid.mT.flat[1]
    return total + sum(grid[tuple(np.array([at % 3, at % 2]))] * x[at] for at in range(len(x)))


def tables_from_libraries(x):
    nodes, weights = np.polynomial.legendre.leggauss(len(x))
    nodes *= x
    rows, columns = np.mgrid[0:1:4j, :5]
    total = weights @ nodes**2 + special.roots_hermite(3)[1] @ x[:3] + signal.windows.hann(len(x)) @ x
    return total + np.sum((rows + columns).ravel() * x) + sys.float_info.dig * x[0]


def complex_data(x):
    return abs(sum(v * load for v, load in zip(x, LOADS, strict=True)))


def a_root_of_a_list(x):
    flows = [-1, *[v**2 for v in x[:3]]]
    flows.extend(x[3:])
    return optimize.brentq(lambda r: sum(v / (1 + r) ** at for at, v in enumerate(flows)), 0, 5, xtol=1e-15)


@pytest.mark.parametrize(
    "f",
    [
        *(words, questions, letters, windows, tuples_of_any_length, names_beside_an_array, floats_as_keys),
        *(indices_of_other_kinds, tables_from_libraries, complex_data, a_root_of_a_list),
    ],
)
def test_static_and_right(f):
    assert is_static(f, X)
    check(f, X)
    assert_allclose(pushforward(f, (X,), (X,))[1], grad(f)(X) @ X)


def by_length(x, lines):
    return sum(x[len(word)] * int(line[-1]) for line in lines for word in line.split())


def test_other_strings_get_other_tables():
    for lines in (LINES, [line.replace("cat", "horse") for line in LINES], LINES[::-1] * 2, LINES):
        value, slopes = value_and_grad(by_length)(X, lines)
        assert_allclose([value, slopes @ X], by_length(X, lines))
    with pytest.raises(ValueError, match="invalid literal"):
        grad(by_length)(X, [*LINES, "no digit"])
    assert "by_length" in source(grad(by_length), X, LINES)


def test_a_table_that_is_keyed_by_an_active_value_is_reported():
    with pytest.warns(DerivativeWarning, match="key of a cache"):
        grad(lambda time: time * CURVE[time])(0.5)


def a_string_from_a_later_line(x):
    word, total = LINES[0], 0.0
    for at, v in enumerate(x):
        total += v * len(word)
        word = LINES[at].replace("a", "aaa")
    return total


def a_window_from_the_end(x):
    return sum(x[PAIRS.get(GENOME[at - 3 : at - 1], 17)] * v for at, v in enumerate(x))


def too_few_values_for_the_names(x):
    return sum(v**2 for _, v in zip("abc", x[:2] * 1.0, strict=False))


def an_index_that_lacks_an_axis(x):
    return np.sum(np.outer(x, x)[tuple(np.argsort(x)[:1])])


def flat_repeats_its_values(x):
    grid = np.zeros((2, 2))
    grid.flat[:] = x[:3]
    return np.sum(grid**2)


def a_window_with_a_derivative(x):
    return signal.windows.gaussian(len(x), 3 * x[0]) @ x


@pytest.mark.parametrize(
    "f",
    [
        *(a_string_from_a_later_line, a_window_from_the_end, too_few_values_for_the_names),
        *(an_index_that_lacks_an_axis, flat_repeats_its_values, a_window_with_a_derivative),
    ],
)
def test_right_where_a_guess_fails(f):
    check(f, X)


def a_state_that_starts_as_integers(x, count):
    state = np.array([1, 0])
    for v in x[:count]:
        while state[0] < 2 * v:
            state = state + 0.5
        state[0] = state[0] + v
        state = state * v + 0.25
    return state @ x[:2]


@pytest.mark.parametrize("native", ["never", "always"])
def test_a_first_step_keeps_its_own_dtype_and_may_be_missing(native):
    hopes.vain.clear()
    for count in (20, 1, 0, 0, 20):
        f = functools.partial(a_state_that_starts_as_integers, count=count)
        value, slopes = value_and_grad(f, native=native)(X)
        assert_allclose([value, slopes @ X], [f(X), (f(X * (1 + 1e-8)) - f(X)) / 1e-8], 1e-6)


def payoffs(x):
    made, pair = np.array([max(0, v - 1) for v in x]), np.array([[max(0, x[0] - 1)], [max(0, x[1] - 1)]])
    path = [[0, 0]]
    for v in x:
        path.append([path[-1][1], max(0, v - 1)])
    table = np.array(path)
    made[0] = pair[0] = table[0, 0] = 2.5
    return made @ x + np.sum(pair * x[:2, None]) + table[:-1, 0] @ x


@pytest.mark.parametrize("native", ["never", "always"])
def test_an_array_of_integers_alone_stays_one_and_the_code_is_then_lowered_again(native):
    hopes.vain.clear()
    for x in (X + 1, X, X, X + 1):
        value, slopes = value_and_grad(payoffs, native=native)(x)
        assert_allclose([value, slopes @ x], [payoffs(x), (payoffs(x * (1 + 1e-8)) - payoffs(x)) / 1e-8], 1e-6)
    assert is_static(payoffs, X)


def stored(x, write):
    total = 0
    for v in x[x > 0.99]:
        total += v
    return np.sum(write(np.array([total, 1]), 3.5 * x[0]) * x[1])


def by_index(y, v):
    y[1] = v
    y[0] += v
    return y


@pytest.mark.parametrize("native", ["never", "always"])
@pytest.mark.parametrize(
    "write", [by_index, lambda y, v: np.insert(y, 0, v), np.full_like, lambda y, v: np.append(y, v)]
)
def test_a_float_loses_its_derivative_only_in_an_array_that_turns_out_to_be_of_integers(write, native):
    for x in (X, X, X + 1):
        slope = (stored(x * (1 + 1e-8), write) - stored(x, write)) / 1e-8
        assert_allclose(grad(stored, native=native)(x, write) @ x, slope, 1e-6)
