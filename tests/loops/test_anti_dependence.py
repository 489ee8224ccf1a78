"""Elements of an array that is still being filled, which the reverse pass reads again in place of a tape."""

import random

import numpy as np
import pytest
from kernels_kit import kernel_of, normal
from numpy.testing import assert_allclose
from random_programs import indented, loaded

from pullback import explain, pullback


def factorised(a):
    low, n = a @ a.T + np.eye(len(a)), len(a)
    for j in range(n):
        low[j, j] = np.sqrt(low[j, j] - np.dot(low[j, :j], low[j, :j]))
        for i in range(j + 1, n):
            low[i, j] = (low[i, j] - np.dot(low[i, :j], low[j, :j])) / low[j, j]
    return np.sum(np.sin(low))


def eliminated(a):
    lu, n = a + len(a) * np.eye(len(a)), len(a)
    for k in range(n):
        for i in range(k + 1, n):
            factor = lu[i, k] / lu[k, k]
            for j in range(k + 1, n):
                lu[i, j] -= factor * lu[k, j]
    return np.sum(np.sin(lu))


def substituted_backwards(a):
    x, n = np.zeros_like(a), len(a)
    for i in range(n - 1, -1, -1):
        for column in range(n):
            x[i, column] = np.tanh(a[i, column] - np.dot(a[i, i + 1 :], x[i + 1 :, column]) / n)
    return np.sum(x * x)


def chained(a):
    belief, n = np.ones_like(a), len(a)
    for t in range(1, n):
        for j in range(n):
            total = 0.0
            for i in range(n):
                total += belief[t - 1, i] * a[i, j]
            belief[t, j] = np.tanh(total / n)
    return np.sum(belief * a)


@pytest.mark.parametrize("f", [factorised, eliminated, substituted_backwards, chained])
def test_cubic_work_on_finished_elements_keeps_a_quadratic_amount(f, use_form):
    kernel_of(f, [(12, 12)], [(7, 7)])
    use_form("compiled")
    assert explain(f, *normal((150, 150))).saved_bytes < 8 * 8 * 150**2


def beside_a_wandering_place(a):
    x = a.copy()
    for i in range(len(a)):
        place = (i * 5) % (len(a) - 1)
        x[place + 1] = x[place] ** 2
    return np.sum(x)


def ahead_of_the_first_steps(a):
    x = a.copy()
    for i in range(1, len(a)):
        x[i] = x[max(i - 1, 3)] ** 2 + a[i]
    return np.sum(np.tanh(x[:5]))


@pytest.mark.parametrize("f", [beside_a_wandering_place, ahead_of_the_first_steps])
def test_an_element_that_a_later_step_writes_is_kept(f):
    kernel_of(f, [(8,)])


def table_program(seed):
    """Nested loops that read and write one table near their counters, so that some reads are final and some are not."""
    rng = random.Random(seed)

    def position(counters):
        counter = rng.choice(counters)
        near = [counter, f"{counter} - 1", f"{counter} + 1"] * 3 + [f"n - {counter}", "3", f"({counter} * 3) % n"]
        return rng.choice([*near, f"min({counter}, 4)", f"max({counter} - 1, 2)", "lagging"])

    def element(counters):
        row, column = (position(counters[:1] * 4 + counters), position(counters[-1:] * 4 + counters))
        return f"table[{row}, {column}]"

    def block(counters):
        lines = []
        for _ in range(rng.choice([1, 1, 1, 2])):
            if not counters or (len(counters) < 3 and rng.random() < 0.6):
                counter, outer = "ijk"[len(counters)], rng.choice(counters or ["n"])
                spans = ["1, n", "n - 1, 0, -1", "1, n, 2", f"1, {outer}", f"{outer} - 1, 0, -1"]
                spans += [f"{outer} + 1, n", f"{outer}, n", f"1, {outer} + 1"] if counters else []
                lines += [f"for {counter} in range({rng.choice(spans)}):", *indented(block([*counters, counter]))]
                lines += [f"    lagging = {counter}"] * (rng.random() < 0.2)
                continue
            product = f"{element(counters)} * {element(counters)}"
            row = f"table[{position(counters)}, {rng.choice([':{}', '{}:n', '{} + 1 : n']).format(counters[-1])}]"
            value = rng.choice([product, product, f"np.sum({row} ** 2) / n"])
            own = f"table[{counters[0]}, {rng.choice(counters[-2:])}]"
            target = rng.choice([own, own, own, element(counters), "total"])
            statement = f"{target} {rng.choice(['=', '+='])} 0.5 * np.sin({value})"
            lines += [statement] if rng.random() < 0.8 else [f"if {counters[-1]} % 2:", f"    {statement}"]
        return lines

    start = [
        "table = given" if rng.random() < 0.3 else "table = given.copy()",
        "n, total, lagging = len(x) - 1, 0.0, 1",
    ]
    body = [*start, "table *= x", *block([]), "return total + np.sum(table * x)"]
    return "\n".join(["def program(x, given):", *indented(body), ""])


def check_table(seed, use_form):
    text, results = table_program(seed), []
    program = loaded(text, f"<random table {seed}>")["program"]
    for form in ("static", "compiled"):
        use_form(form)
        x, given = normal((9, 9), (9, 9))
        value, back = pullback(program, x, given)
        # The caller may overwrite its arrays before it calls `back`.
        x[...] = given[...] = np.nan
        results.append([value, *back(1.0)])
    for found, expected in zip(*results, strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-11, equal_nan=False, err_msg=text)


@pytest.mark.parametrize("seed", range(30))
def test_random_tables(seed, use_form):
    check_table(seed, use_form)
