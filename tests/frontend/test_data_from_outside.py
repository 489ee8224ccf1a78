"""Loops stay static when they read the columns of a table, or add to a list that dynamic code made."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from programs_kit import check, is_static

from pullback import DifferentiationError, explain, export, grad, hvp, pushforward, value_and_grad

DRAWS = np.random.default_rng(0)
X = DRAWS.uniform(0.1, 1, 3)
WEATHER = pd.DataFrame({"rain": DRAWS.uniform(0, 2, 12), "days": np.arange(12), "site": list("abc") * 4})


def by_arrays(x, frame=WEATHER):
    rain, days, total = frame["rain"].to_numpy(), frame.days.values, 0.0
    for at in range(len(frame)):
        total = total * x[0] + math.sin(x[1] * rain[at]) * days[at] + np.asarray(frame.rain)[at] * x[2]
    return total


def by_items(x, frame=WEATHER):
    pairs = zip(frame.rain, frame["days"].tolist(), strict=True)
    return sum(x[days % 3] ** rain * (type(rain) is float) for rain, days in pairs)


def by_rows(x, frame=WEATHER):
    first = sum(x[row.days % 3] * row.rain**2 for row in frame.itertuples())
    return first * sum(x[0] ** rain for rain, _, _ in frame.itertuples(index=False))


def by_labels(x, frame=WEATHER):
    return sum(x[at % 3] ** 2 * frame["rain"][at] * frame.rain.iloc[-at] for at in range(frame.rain.shape[0]))


READERS = [by_arrays, by_items, by_rows, by_labels]


@pytest.mark.parametrize("f", READERS)
def test_a_table_is_read_by_static_code(f, use_form):
    assert is_static(f, X)
    for form in ("static", "compiled"):
        use_form(form)
        check(f, X)


@pytest.mark.parametrize("f", READERS)
def test_another_table_gives_its_own_values(f):
    changed = WEATHER.copy()
    others = [
        WEATHER[::-1],
        WEATHER.head(5),
        WEATHER.astype({"rain": "Float64"}),
        WEATHER.assign(rain=3),
        changed,
        changed,
    ]
    for frame in others:
        changed.loc[2, "rain"] += 1
        assert_allclose(value_and_grad(f)(X, frame)[0], f(X, frame))


def test_a_missing_label_or_column_is_an_error_as_in_pandas():
    with pytest.raises(KeyError):
        grad(lambda x: sum(v * WEATHER.rain[at - 1] for at, v in enumerate(x)))(X)
    with pytest.raises(IndexError, match="positional indexer"):
        grad(lambda x: sum(v * WEATHER.rain.iloc[at + 10] for at, v in enumerate(x)))(X)
    with pytest.raises(AttributeError, match="snow"):
        grad(lambda x: sum(x[0] * v for v in WEATHER.snow))(X)


@pytest.mark.parametrize("f", READERS)
def test_columns_that_are_active_keep_their_derivatives(f):
    def scaled(x):
        return f(x, WEATHER.assign(rain=WEATHER.rain * x[0] + x[1]))

    check(scaled, X)
    assert_allclose(pushforward(scaled, (X,), (X,))[1], grad(scaled)(X) @ X)
    step = 1e-6 * X
    assert_allclose(hvp(scaled)(X, X), (grad(scaled)(X + step) - grad(scaled)(X - step)) / 2e-6, 1e-6)
    by_frame = grad(f, 1)(X, WEATHER)["rain"] @ WEATHER["rain"]
    assert_allclose(by_frame, (f(X, WEATHER.assign(rain=WEATHER.rain * (1 + 1e-7))) - f(X, WEATHER)) / 1e-7, 1e-5)


@pytest.mark.parametrize("given", [{}, {"frame": WEATHER}])
def test_an_export_reads_a_table(given):
    exec(export(by_arrays, X, **given), names := {})
    value, back = names["by_arrays_pullback"](X, **given)
    assert_allclose([value, *back(1.0)[0]], [by_arrays(X), *grad(by_arrays)(X)])


def dynamic(value):
    return pd.Series(value).sum()


def from_empty(x):
    flows = []
    for at in range(9):
        flows.append(math.sin(x[at % 3] * at))
    return dynamic(flows)


def from_a_start(x):
    log = SimpleNamespace(levels=[dynamic(x), x[0]], states=[x])
    for at in range(9):
        log.levels.append(log.levels[-2] * x[at % 3])
        log.states.append(np.sin(log.states[-1]))
    return dynamic(log.levels) + np.sum(log.states) * (log.states[0] is x)


def entered_again_and_again(x):
    flows, total = [], 0.0
    for _ in range(4):
        total += dynamic([1.0, *flows])
        for at in range(100):
            flows.append(x[at % 3] * len(flows) / 100)
    return total


@pytest.mark.parametrize("f", [from_empty, from_a_start])
def test_a_region_adds_to_a_list(f):
    assert any("append" in line and " static " in line for line in str(explain(f, X)).splitlines())
    check(f, X)
    assert_allclose(pushforward(f, (X,), (X,))[1], grad(f)(X) @ X)


def under_two_names(x):
    flows = other = [dynamic(x)]
    for at in range(5):
        flows.append(other[-1] * x[at % 3])
    return dynamic(other)


def given_another_name(x):
    flows, holder = [dynamic(x)], SimpleNamespace(kept=None)
    for at in range(5):
        flows.append(x[at % 3])
        other = holder.kept = flows
    flows.append(x[0] ** 2)
    return dynamic(other) * dynamic(holder.kept)


def read_by_a_closure(x):
    def last():
        return flows[-1]

    flows = [dynamic(x)]
    for at in range(5):
        flows.append(last() * x[at % 3])
    return dynamic(flows)


def rebound_in_the_loop(x):
    flows = first = [dynamic(x)]
    for at in range(5):
        flows.append(x[at % 3])
        flows = [*flows]
    return dynamic(flows) * dynamic(first)


def read_through_many_objects(x):
    prices = [dynamic(x)]
    traders = [SimpleNamespace(prices=prices, share=0.01 * at) for at in range(20)]
    for trader in traders:
        prices.append(trader.prices[-1] * (1 + trader.share * x[0]))
    return dynamic(prices)


def cut_short(x):
    flows = [dynamic(x)]
    try:
        for at in range(5):
            flows.append(x[at] ** 2)
    except IndexError:
        flows.append(x[0])
    return dynamic(flows)


@pytest.mark.parametrize(
    "f",
    [
        under_two_names,
        given_another_name,
        read_by_a_closure,
        read_through_many_objects,
        rebound_in_the_loop,
        cut_short,
        entered_again_and_again,
    ],
)
def test_a_list_stays_one_list(f):
    check(f, X)


def test_a_region_does_not_read_the_original_of_what_has_changed():
    body, frame = SimpleNamespace(mass=2.0), WEATHER[["rain"]]

    def by_object(given):
        total = dynamic([1.0])
        for _ in range(5):
            given.mass *= 1.1
            total += body.mass * given.mass
        return total

    def by_table(given):
        given["rain"], total = given["rain"] * 2, 0.0
        for at in range(5):
            total += frame["rain"].iloc[at]
        return total

    for f, original in ((by_object, body), (by_table, frame)):
        with pytest.raises(DifferentiationError, match="by another name"):
            grad(f)(original)


@pytest.mark.filterwarnings("error")
def test_a_write_by_label_gives_no_warning():
    def f(x):
        frame = pd.DataFrame({"a": x})
        frame.loc[0, "a"] = x[1]
        return frame["a"].sum()

    assert_allclose(grad(f)(X), [0, 2, 1])
