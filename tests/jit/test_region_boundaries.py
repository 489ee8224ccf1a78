"""What crosses into a region or a kernel, and out of it, keeps its derivative and its identity."""

import heapq
import json
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs_kit import check

from pullback import DifferentiationError, explain, grad, pushforward, value_and_grad

X = np.array([2.0, 0.5, 3.0])
ROWS = [{"rain": 0.1 * at, "site": "ab"[at % 2]} for at in range(300)]


def dynamic():
    return json.loads("1.0")


@dataclass
class Cell:
    level: float
    state: np.ndarray
    spare: float | None = None


def constant_records(x):
    total = dynamic()
    for row in ROWS:
        total += np.sin(x[0] * row["rain"]) * (row["site"] == "a")
    return total


def active_records(x):
    cells = [Cell(x[at % 3] * dynamic(), np.sin(x * at)[: 1 + at % 3], x[0] if at % 2 else None) for at in range(20)]
    total = 0.0
    for cell in cells:
        total += np.sum(cell.state) * cell.level + (cell.spare or 0.0)
        cell.level *= x[1]
    dynamic()
    return total * cells[7].level


@pytest.mark.parametrize("f", [constant_records, active_records])
def test_a_region_packs_long_data(f, use_form):
    assert any("total +=" in line and " dynamic " not in line for line in str(explain(f, X)).splitlines())
    assert_allclose(pushforward(f, (X,), (X,))[1], grad(f)(X) @ X)
    for form in ("static", "compiled"):
        use_form(form)
        check(f, X)


def active_keys(x):
    chances, total = {2 * each: 0.25 for each in x}, 0.0
    for value, chance in chances.items():
        total += chance * value**2
    return total


def active_keys_of_an_inner_function(x):
    chances = {2 * each: 0.25 for each in x}
    return grad(lambda scale: sum(scale**2 * value * chance for value, chance in chances.items()))(1.0)


def two_names(x):
    a = x * dynamic()
    for _ in range(3):
        b = c = np.sin(a)
        a = b + 1
    b *= x[0] * dynamic()
    return np.sum(c)


def best_row(x, count=3):
    rows = [np.sin(x * x[at % 3] * at) * dynamic() for at in range(count)]
    best = rows[0]
    for row in rows:
        if np.sum(row * row) > np.sum(best * best):
            best = row
    best *= x[0] * dynamic()
    return np.sum(rows)


def best_of_many_rows(x):
    return best_row(x, 70)


def numbers_from_text(x):
    least, total = np.float64("inf"), 0.0
    for each in x:
        least = min(least, each * each)
        total += each * np.float32("2.5") * np.array("1.5", float)
    return least * total


def single_precision_draws(x):
    draws = np.random.default_rng(0)
    return sum(each * draws.standard_normal(dtype=np.float32) * draws.random(dtype="f") for each in x)


class Job:
    def __init__(self, rank, cost):
        self.rank, self.cost = rank, cost

    def __lt__(self, other):
        return self.rank < other.rank


def objects_that_tie(x):
    first = heapq.nlargest(2, [Job(1, each) for each in x])[0]
    return first.cost**2 + sorted([Job(rank, x[at % 3]) for at, rank in enumerate(np.array([3, 2, np.nan, 1]))])[0].cost


@pytest.mark.parametrize("form", ["static", "compiled"])
@pytest.mark.parametrize(
    "f",
    [
        *(active_keys, active_keys_of_an_inner_function, two_names, best_row, best_of_many_rows),
        *(numbers_from_text, single_precision_draws, objects_that_tie),
    ],
)
def test_each_form_agrees_with_the_plain_call(f, form, use_form):
    use_form(form)
    check(f, X)


def test_a_region_does_not_parse_an_active_value():
    def f(x):
        text, total = str(x[0]), 0.0
        for each in x:
            total += float(text) * each
        return total

    with pytest.raises(DifferentiationError, match="parses text"):
        grad(f)(X)


def test_equal_values_of_another_type_or_identity_get_their_own_code():
    by_key = value_and_grad(lambda x, table: sum(x * (1 + isinstance(key[0], float)) for key in table))
    assert [by_key(1.0, {(first, 2): 0})[0] for first in (1, 1.0)] == [1.0, 2.0]
    by_identity, a, b = grad(lambda x, a, b: x * (1 + (a is b))), "ab ab", " ".join(["ab"] * 2)
    assert [by_identity(1.0, a, b), by_identity(1.0, a, a)] == [1.0, 2.0]
