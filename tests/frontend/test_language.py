"""Iterators, closures, caches and outer variables keep a program static, and keep Python's meaning."""

import copy
import dataclasses
import functools
import heapq
import itertools
import math
import random
import sys
import time
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs_kit import check, is_static

from pullback import (
    DerivativeWarning,
    DifferentiationError,
    checkpointed,
    destructure,
    grad,
    pushforward,
    value_and_grad,
)

X = np.random.default_rng(0).uniform(0.1, 1, 20)
ROWS = [("ab"[at // 7 % 2], at / 10) for at in range(20)]
NEIGHBOURS = {at: {at * 7 % 20, (at + 1) % 20} for at in range(20)}


class Sum:
    def __init__(self, value, later=None):
        self.value, self.later = value, later

    def __add__(self, other):
        return Sum(self.value + (other.value if isinstance(other, Sum) else other))

    __radd__ = __add__


def objects_that_are_summed(x):
    return sum(Sum(v * v) for v in x).value ** 2


def a_field_that_a_later_line_sets(x):
    items = [Sum(v) for v in x]
    for at, item in enumerate(items):
        item.later = max((items[k].later for k in range(at // 2)), default=0) * 0.5 + item.value**2
    return items[-1].later


def new_arrays_that_are_written(x):
    grid, steps = np.diag(x[:3], -1), np.diff(x)
    grid[0], steps[0] = x[3:7], x[9] ** 2
    slope, _ = np.polyfit(x[1:], steps, 1)
    return np.sum(grid @ grid) + slope + x @ x


class Fork:
    weight = 0.5

    def __init__(self, depth):
        if depth:
            self.left, self.right, self.weight = Fork(depth - 1), Fork(depth - 1), 0.1 * depth
        else:
            self.value = 0.7

    def of(self, v):
        return self.weight * (self.value**2 * v if hasattr(self, "value") else self.left.of(v) * self.right.of(v + 1))


TREE = Fork(5)


def a_tree_of_unlike_nodes(x):
    return np.log(TREE.of(x[0] + 2))


def of_a_tree(tree):
    return np.log(tree.of(2.0))


def test_the_gradient_of_unlike_nodes_has_the_fields_of_each():
    assert is_static(of_a_tree, TREE)
    check(of_a_tree, TREE)
    found = grad(of_a_tree)(TREE)
    assert (found._fields, found.left.left.left.left.right._fields) == (("left", "right", "weight"), ("value",))
    assert_allclose(pushforward(of_a_tree, (TREE,), (found,))[1], np.sum(destructure(found)[0] ** 2))


def one_item_at_a_time(x):
    items = iter(x)
    total = next(items) ** 2
    for v in items:
        total += v * next(items, 1.5)
    return total


def counters(x):
    tickets, signs, heap = itertools.count(), itertools.cycle([1.0, -2.0, 3.0]), []
    for v in x:
        heapq.heappush(heap, (v * next(signs), next(tickets)))
    return heap[0][0] * heap[0][1]


def walk(x, step):
    level = 0.0
    for at, v in enumerate(x):
        if at % 3 == 1:
            continue
        level += step * v
        yield level
        if level > 4:
            break
    else:
        yield from range(3)
    yield level**2


def generators_in_step(x):
    first, total = walk(x, x[0]), 0.0
    for a, v, b in zip(first, x, walk(x[:9], 0.1), strict=False):
        total += a * b * v
    return total + next(first, 0.0)


def an_expression_in_parts(x):
    squares = (v * v for v in x if v > 0.3)
    return next(squares) * next(squares) + sum(squares)


def a_generator_that_sees_later_writes(x):
    y = x.copy()
    items, total = (v * v for v in y), 0.0
    for at in range(10):
        total += next(items)
        y[at + 1] *= total
    return total


def groups(x):
    total = 0.0
    for name, rows in itertools.groupby(ROWS, key=lambda row: row[0]):
        total = total * x[0] + (next(rows)[1] * x[1] if name == "a" else sum(x[2] * v for _, v in rows))  # noqa: B031
    return total + sum(flag * sum(run) ** 2 for flag, run in itertools.groupby(x, lambda v: v > 0.5))


def spring(k):
    return lambda v: k * v * v


def closures_in_lists(x):
    springs, bound = [spring(k) for k in x], [functools.partial(math.hypot, k) for k in x]
    late, early = [lambda: k for k in x], [lambda k=k: k for k in x]  # noqa: B023
    return sum(f(g(h() * e())) for f, g, h, e in zip(springs, bound, late, early, strict=True))


def a_local_cache(x):
    @functools.cache
    def paths(i, j):
        return 1.0 if i == 0 or j == 0 else x[i] * paths(i - 1, j) + x[j] * paths(i, j - 1)

    return paths(15, 15)


@functools.lru_cache
def binomial(n, k):
    return math.comb(n, k)


def a_cache_of_the_callers(x):
    return sum(binomial(19, k) * v**k for k, v in enumerate(x))


tax = np.vectorize(lambda income, rate: 0.0 if income < 0.5 else rate * income**2)


def vectorised(x):
    return np.sum(tax(x[:, None], x[:3])) + np.sum(np.vectorize(lambda v: 0 if v > 0.5 else v, otypes=[float])(x))


def sets_and_sorted_keys(x):
    seen, total = set(), 0.0
    for i in range(20):
        for j in NEIGHBOURS[i]:
            if (edge := tuple(sorted((i, j)))) not in seen:
                seen.add(edge)
                total = 0.9 * total + x[edge[0]] * x[edge[1]] ** 2
    return total


@dataclass
class Cell:
    level: float = 0.0
    rate: float = 0.0


def deep_copies(x):
    cells = [Cell(*row) for row in x.reshape(10, 2)]
    for _ in range(2):
        for cell, old in zip(cells, copy.deepcopy(cells)[::-1], strict=True):
            cell.level += old.level * cell.rate
    return sum(cell.level for cell in cells)


def into_buffers(x):
    buffer, total = np.empty(20), 0.0
    for v in x:
        np.add(np.sin(x, buffer)[::-1], v, out=buffer)
        total += np.matmul(np.outer(x, x), buffer, out=buffer)[0]
    return total


def timed_and_quiet(x, verbose=False):
    start, total = time.perf_counter(), 0.0
    for v in x:
        try:
            total += math.log(v)
        except OverflowError:
            total = 0.0
    if verbose:
        print(time.perf_counter() - start)
    return total + np.cov(x.reshape(2, 10))[0, 1] + np.cov(x)


def fields_by_name(x):
    cell, total = Cell(x[0], x[1]), 0.0
    for v in x:
        cell = Cell(**{each.name: v * getattr(cell, each.name) + 1 for each in dataclasses.fields(cell)})
        total += dataclasses.astuple(cell)[1] * dataclasses.asdict(cell)["level"] + sum(vars(cell).values())
    return total


class Tank:
    def __init__(self, level):
        self.level = level


def objects_as_keys(x):
    tanks = [Tank(v) for v in x]
    flows = {tank: tank.level**2 for tank in tanks}
    return sum(flows[a] * b.level for a, b in itertools.pairwise(tanks)) + flows.get(Tank(x[0]), 0.5)


def a_list_that_becomes_an_array(x):
    state, other = [1, x[0]], (x[1], 1.0)
    for v in x:
        state = state + v * np.sin(state)[::-1]
    while other[0] < 3:
        other = np.array(other) * (1 + x[2])
    return state @ other


def weighted_choices(x):
    rng = random.Random(0)
    return sum(rng.choices(x, weights=x)[0] * sum(rng.choices(x, k=2)) for _ in range(20))


def a_long_dict_from_short_loops(x):
    table = {(i, j): x[i] * x[j] for i in range(7) for j in range(7)}
    return sum(table[key] * table.get((key[1], key[0] + 1), 1.0) for key in table)


PROGRAMS = [
    *(fields_by_name, objects_as_keys, a_list_that_becomes_an_array, weighted_choices, a_long_dict_from_short_loops),
    *(one_item_at_a_time, counters, generators_in_step, an_expression_in_parts, a_generator_that_sees_later_writes),
    *(groups, closures_in_lists, a_local_cache, a_cache_of_the_callers, vectorised, sets_and_sorted_keys),
    *(deep_copies, into_buffers, timed_and_quiet),
    *(objects_that_are_summed, a_field_that_a_later_line_sets, new_arrays_that_are_written, a_tree_of_unlike_nodes),
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_static_and_right(f):
    f(X)
    assert is_static(f, X)
    check(f, X)


def a_list_that_grows_under_an_iterator(x):
    items = list(x)
    waiting = iter(items)
    total = next(waiting)
    items.append(total * total)
    return sum(waiting)


def a_closure_that_counts(x):
    def counter(k):
        def step():
            nonlocal k
            k = k * k
            return k

        return step

    return sum(f() + f() for f in [counter(v) for v in x])


def closures_from_many_calls(x):
    def late(v):
        return [lambda: k * v for k in x[: 1 + int(5 * v)]]  # noqa: B023

    return sum(f() for each in [late(v) for v in x] for f in each)


def a_cache_that_overflows(x):
    calls = []

    @functools.lru_cache(maxsize=2)
    def item(at):
        calls.append(at)
        return x[at] * len(calls)

    return sum(item(at % 3) for at in range(20))


def an_integer_first(x):
    return np.sum(np.vectorize(lambda v: 0 if v == X[0] else 9 * v)(X) * x)


def a_copy_that_shares(x):
    cells = [Cell(v) for v in x]
    cells.append(cells[0])
    copies = copy.deepcopy(cells)
    copies[0].level *= x[1]
    return copies[-1].level


def an_iterator_that_runs_out(x):
    items, total = iter(x), 0.0
    try:
        while True:
            total += next(items) * next(items) * next(items)
    except StopIteration:
        return total


def attributes_that_change_under_their_dict(x):
    cell = Cell(x[0])
    attributes = vars(cell)
    cell.level = x[1]
    attributes["rate"] = x[2]
    return attributes["level"] * cell.rate


def a_list_that_stays_one(x):
    state = [x[0], x[1]]
    for v in x[x > 2]:
        state = v * np.array(state)
    return len(state * 2) * state[0]


def a_copy_of_an_array_inside_and_outside(x):
    cells = [Cell(x * v) for v in x]
    cells, first = copy.deepcopy([cells, cells[0].level])
    first[0] = 5.0
    return cells[0].level @ x


def a_group_of_what_is_written(x):
    y, total = x.copy(), 0.0
    for _, group in itertools.groupby(y, lambda v: v > 0.5):
        y *= 1.1
        total += next(group)
    return total


def equal_keys_of_two_classes(x):
    @functools.cache
    def item(at):
        return x[0] if type(at) is int else x[1]

    return item(1) + 2 * item(np.int64(1))


def a_variable_that_an_expression_assigns(x):
    def pair():
        k = x[0]
        items = ((k := v) for v in x)
        return (lambda: k), items

    get, items = pair()
    getters = [get for _ in x]
    return sum(items) * sum(f() for f in getters)


def a_range_of_ones_own(x):
    starts = [0]

    def range(count):
        starts[0] += 1
        return x[starts[0] : count]

    def items():
        for v in range(9):
            yield v * v

    return next(pulled := items()) + 2 * next(pulled)


def a_callback_that_writes_its_input(x):
    y = x.copy()

    def step(v):
        y[-1] *= 1.1
        return v * v

    return np.sum(np.vectorize(step, otypes=[float])(y))


def a_transpose_that_is_vectorised(x):
    return tax(x.reshape(4, 5).T, x[0]).ravel("K") @ x


def a_copy_of_objects_as_keys(x):
    tanks = [Tank(v) for v in x]
    for tank in copy.deepcopy({tank: 1.0 for tank in tanks}):
        tank.level *= 2
    return sum(tank.level**2 for tank in tanks) * isinstance(dataclasses.fields(Cell)[0], dataclasses.Field)


@pytest.mark.parametrize(
    "f",
    [
        *(a_transpose_that_is_vectorised, a_copy_of_objects_as_keys),
        *(a_copy_of_an_array_inside_and_outside, a_group_of_what_is_written, equal_keys_of_two_classes),
        *(a_variable_that_an_expression_assigns, a_range_of_ones_own, a_callback_that_writes_its_input),
        *(attributes_that_change_under_their_dict, a_list_that_stays_one),
        *(a_list_that_grows_under_an_iterator, a_closure_that_counts, closures_from_many_calls),
        *(a_cache_that_overflows, an_integer_first, a_copy_that_shares, an_iterator_that_runs_out),
    ],
)
def test_right_in_some_form(f):
    check(f, X)


CALLS, LAST, SCALE = 0, None, 2.0


def scaled(v):
    return SCALE * v


def counted(x):
    global CALLS, SCALE
    CALLS += 1
    SCALE = x[0]
    return scaled(x[1]) * sys.modules[__name__].SCALE


def test_globals_are_set_and_read_back(monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    for _ in range(3):
        assert_allclose(grad(counted)(X[:2]), [2 * X[0] * X[1], X[0] ** 2])
    assert (3, X[0]) == (CALLS, SCALE)
    assert is_static(counted, X)


def test_closures_share_a_cell_or_do_not():
    def pair():
        held = 0.0

        def put(v):
            nonlocal held
            held = v

        return put, lambda: held

    def f(x, put, get):
        put(x * x)
        return x * get()

    (put, get), (_, other) = pair(), pair()
    assert [grad(f)(2.0, put, each) for each in (get, other, get)] == [12.0, 0.0, 12.0]
    assert get() == 4.0
    assert is_static(f, 2.0, put, get)


def remembering(v):
    global LAST, SCALE
    if v != LAST:
        LAST, SCALE = v, v * v
    return SCALE


def test_a_cache_in_globals_is_reported(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 9.0)
    monkeypatch.setitem(globals(), "LAST", 3.0)
    with pytest.warns(DerivativeWarning, match="unchanged"):
        grad(remembering)(3.0)


def test_the_callers_cache_gives_what_it_holds_and_is_filled_on_a_miss():
    table = {"factor": 2.0}

    @functools.cache
    def weight(at):
        return table["factor"] * at

    def f(x, count):
        return sum(weight(at) * x for at in range(count))

    assert value_and_grad(f)(1.0, 3) == value_and_grad(f)(1.0, 3) == (6.0, 6.0)
    table["factor"] = 10.0
    assert value_and_grad(f)(1.0, 4) == value_and_grad(f)(1.0, 4) == (36.0, 36.0)


def test_a_flag_that_is_turned_on_prints(capsys):
    for verbose in (False, True, False):
        grad(timed_and_quiet)(X, verbose)
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_a_clock_in_a_checkpointed_loop_is_refused():
    def f(x):
        total = 0.0
        for _ in checkpointed(range(5)):
            total += x * (time.perf_counter() * 1e6 % 7)
        return total

    with pytest.raises(DifferentiationError):
        grad(f)(1.0)
