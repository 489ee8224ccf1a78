"""Dates, the algebra of sets and ordered dicts keep a program static, and keep Python's meaning."""

import dataclasses
import itertools
import math
import operator
import random
from collections import OrderedDict, defaultdict
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs_kit import check, is_static

from pullback import export, grad, pushforward, source, value_and_grad
from pullback.support import times

X = np.random.default_rng(0).uniform(0.1, 1, 20)
DRAWS = random.Random(0)
START = date(2023, 12, 20)
DAYS = [START + timedelta(DRAWS.randrange(900)) for _ in range(30)]
READINGS = {datetime(2024, 2, 28, 7, 30) + timedelta(hours=5 * at): 0.1 * at for at in range(30)}
NEIGHBOURS = [set(DRAWS.sample(range(20), 6)) for _ in range(20)]


def moments(count):
    draws = random.Random(1)
    return [datetime.min + timedelta(draws.randrange(3_652_059), draws.randrange(86_400), 7) for _ in range(count)]


def test_the_calendar_is_pythons():
    edges = [datetime(year, 3, 1) - timedelta(back) for year in (1, 1900, 2000, 2023, 2024) for back in (0, 1, 59)]
    for moment in [*moments(2000), *edges, datetime.max]:
        assert times.new_datetime(*moment.timetuple()[:6], moment.microsecond) == moment
        for time in (moment, moment.date(), datetime(2000, 1, 1) - moment):
            assert times.from_microseconds(type(time), times.microseconds(time)) == time
            for name, member in times.MEMBERS[type(time)].items():
                expected = getattr(time, name)
                assert member(time) == (expected() if callable(expected) else expected)


def test_the_arithmetic_is_pythons():
    for a, b in zip(moments(200), moments(201)[1:], strict=True):
        span = (b - a) / 7
        for name, *operands in (("add", a, span), ("add", span, a.date()), ("sub", a.date(), -span), ("sub", a, b)):
            assert getattr(times, name)(*operands) == getattr(operator, name)(*operands)


@pytest.mark.parametrize(
    "fields", [(2023, 2, 29), (2024, 13, 1), (2024, 0, 1), (2024, 4, 0), (0, 12, 31), (10_000, 1, 1)]
)
def test_a_date_that_does_not_exist_is_an_error(fields):
    with pytest.raises((ValueError, OverflowError)):
        times.new_date(*fields)
    with pytest.raises(ValueError, match=r"must be in|out of range"):
        grad(lambda x: sum(v * date(*fields).day for v in x))(X)


def discounted(x, start=START):
    return sum(math.exp(-x[day.month] * (day - start).days / 365) for day in DAYS if day > start)


def day_by_day(x):
    day, total, last = date(2024, 1, 1), 0.0, None
    while day.month < 4:
        if day.weekday() < 5 and day != last:
            total += x[day.day % 20] ** 2 * (1 if last is None else (day - last) / timedelta(weeks=1))
            last = day
        day += timedelta(days=1 + day.day % 2)
    return total


@dataclasses.dataclass(order=True)
class Payment:
    due: date
    amount: float


def kept_in_containers(x):
    by_month = defaultdict(float)
    for payment in sorted(
        Payment(day + 2 * timedelta(at), v) for at, (day, v) in enumerate(zip(DAYS, x, strict=False))
    ):
        by_month[payment.due.replace(day=1)] += payment.amount * len(by_month)
    return sum(v * v * month.toordinal() / 1e6 for month, v in by_month.items()) * (max(DAYS) - min(DAYS)).days


def hourly(x):
    total, step = 0.0, timedelta(hours=2.5)
    for moment, reading in READINGS.items():
        later = READINGS.get(moment + 2 * step, 1.0)
        elapsed = abs(datetime(2024, 3, 1) - moment).total_seconds() / 3600
        total += np.sin(x[moment.hour % 20] * reading + later) * elapsed * isinstance(moment.date(), date)
    return total


def overlaps(x):
    total, seen = 0.0, set()
    for at, (a, b) in enumerate(itertools.pairwise(NEIGHBOURS)):
        total += x[at] ** 2 * (len(a & b) / len(a | b) + len(a - seen) + len(a ^ b) + (a <= seen) + a.isdisjoint(b))
        seen |= b
        seen -= {at, at + 1}
        total += sum(x[k] * rank for rank, k in enumerate(sorted(seen.intersection(range(9))))) + (seen == a)
    return total


def a_set_meets_itself(x):
    total = 0.0
    for at in range(5):
        a, b, c, d = (set(range(at, 2 * at + k)) for k in range(4))
        a -= a
        b ^= b
        c |= c
        d &= d
        d.symmetric_difference_update([at, at, 19])
        total += x[len(a) + len(b)] * x[len(c)] * x[len(d.union([1], (2, 3)))]
    return total


def recently_used(x):
    kept, total = OrderedDict(), 0.0
    for at in range(60):
        if (key := at * at % 7) in kept:
            kept.move_to_end(key)
        kept[key] = kept.get(key, 1.0) * x[at % 20]
        while len(kept) > at % 4:
            oldest, value = kept.popitem(last=False)
            total += oldest * value
    return total


@pytest.mark.parametrize("form", ["static", "compiled"])
@pytest.mark.parametrize(
    "f", [discounted, day_by_day, kept_in_containers, hourly, overlaps, a_set_meets_itself, recently_used]
)
def test_static_and_right(f, form, use_form):
    use_form(form)
    assert is_static(f, X)
    check(f, X)
    if form == "static":
        assert_allclose(pushforward(f, (X,), (X,))[1], grad(f)(X) @ X)


def since(x, moments):
    return sum(v * v * (moment - moments[0]).seconds for v, moment in zip(x, moments, strict=False))


def test_other_dates_and_other_kinds_of_them_give_their_own_values():
    for start in (START, date(2025, 1, 1)):
        assert_allclose(value_and_grad(discounted)(X, start)[0], discounted(X, start))
    naive = list(READINGS)
    aware = [each.replace(tzinfo=UTC) for each in naive]
    for given in (naive, DAYS, aware, naive[:3], aware[:3]):
        check(since, X, given)
    with pytest.raises(TypeError, match="offset-naive"):
        grad(since)(X, [*naive[:9], *aware])


def moved_in_its_own_loop(x):
    table, total = OrderedDict((at, v) for at, v in enumerate(x)), 0.0
    for at in table:
        total += table[at] ** 2
        table.move_to_end(len(x) - 1)
    return total


@pytest.mark.parametrize(
    "f",
    [
        moved_in_its_own_loop,
        lambda x: sum(v * (START + timedelta(at / 3)).day for at, v in enumerate(x)),
        lambda x: sum(v * (timedelta(at) * 1.5).days * (datetime(2023, 12, 20) == START) + v for at, v in enumerate(x)),
        lambda x: sum(v * timedelta(999_999_999 - at).days / 1e9 for at, v in enumerate(x)),
        lambda x: x[next(iter(set(range(19, 3, -1)) - {4}))],
    ],
)
def test_right_where_static_code_stops(f):
    check(f, X)


def test_a_date_leaves_as_a_date():
    assert grad(lambda x: (x @ x, START + timedelta(len(x))), has_aux=True)(X)[1] == date(2024, 1, 9)


@pytest.mark.parametrize("f", [discounted, hourly])
def test_an_export_reads_dates(f):
    args = (X, date(2024, 5, 1))[: f.__code__.co_argcount]
    assert "dynamic" not in source(f, *args)
    exec(export(f, *args), names := {})
    value, back = names[f"{f.__name__}_pullback"](*args)
    assert_allclose([value, *back(1.0)[0]], [f(*args), *grad(f)(*args)])
