"""pandas with active values."""

import numpy as np
import pytest
from slopes_kit import X, programs, require_refused, require_right

import pullback

pd = pytest.importorskip("pandas")

DAYS = pd.to_datetime([f"2020-01-{day:02}" for day in (1, 2, 3, 7, 8, 16)])
DATA = pd.DataFrame(
    {"kind": list("pqpqrp"), "dose": [1.0, 2.5, 4.0, 0.25, 3.0, 1.5], "count": [3, 1, 2, 2, 5, 4]}, index=DAYS
)
GAPS = pd.Series([1.0, np.nan, 2.0, 0.5, np.nan, 3.0], DAYS)
RATES = pd.DataFrame({"kind": list("qpz"), "rate": [0.25, 1.25, 2.25]})


def series(x):
    return pd.Series(x, DAYS, name="y")


def frame(x):
    return DATA.assign(y=x, z=lambda made: made["y"] * made["dose"])


def score(result):
    """Weighs each number by its position, so that a misplaced derivative shows."""
    if isinstance(result, pd.DataFrame):
        result = result.select_dtypes("number")
    values = np.asarray(result, dtype=float).ravel()
    return np.nansum(np.sin(values) * np.arange(1, values.size + 1))


def written(x):
    made = DATA.copy()
    made["y"] = x
    made["y"] *= made["dose"]
    made.loc[made["kind"] == "p", "dose"] = x[0] * x[1]
    made.iloc[1, 3] = 7.0
    made.at[DAYS[3], "y"] = x[2] ** 2
    made[["u", "v"]] = np.outer(x, [1.0, 2.0])
    made.u = made.u + made.v
    made.insert(0, "w", made.pop("v"))
    made.loc[pd.Timestamp("2021-01-01")] = made.iloc[2]
    made.drop(columns="count", inplace=True)
    return made.drop(columns="kind").astype(float)


def recurrence(x):
    level = pd.Series(0.0, DAYS)
    for at in range(1, len(level)):
        level.iloc[at] = 0.5 * level.iloc[at - 1] + x[at]
    before = level.sum()
    level[:2] = 1.0
    level += before
    return level


def sorted_by(x, *keys):
    return frame(x).sort_values(list(keys))


STEPS = {
    "series": series,
    "from_numbers": lambda x: pd.Series({"a": x[0], "b": 0.25, "c": x[1] * x[2]}),
    "from_generator": lambda x: pd.Series(v * v for v in x),
    "from_records": lambda x: pd.DataFrame([{"a": x[0], "b": "k"}, {"a": x[1], "b": "l", "c": x[2]}]),
    "from_matrix": lambda x: pd.DataFrame(x.reshape(3, 2), columns=["a", "b"]).T,
    "from_series": lambda x: pd.DataFrame({"a": series(x), "b": (GAPS * x).iloc[::-2], "c": 1}),
    "written": written,
    "recurrence": recurrence,
    "selected": lambda x: frame(x).loc[lambda made: made.y > 0, ["z", "dose"]].iloc[::-1],
    "mixed_row": lambda x: frame(x).iloc[2]["z"] * frame(x).loc[DAYS[1], "y"],
    "rows": lambda x: [row.y * row.z for row in frame(x).itertuples()] + [r["z"] for _, r in frame(x).iterrows()],
    "items": lambda x: [v for _, v in series(x).items()] + series(x).tolist() + list(series(x).to_dict().values()),
    "aligned": lambda x: series(x).iloc[1:] * series(x).iloc[::-1] / GAPS,
    "filled_operand": lambda x: series(x).iloc[:4].add(series(x).iloc[2:] ** 2, fill_value=x[0]),
    "down_the_rows": lambda x: frame(x)[["y", "count"]].mul(series(x).iloc[::-1], axis=0) - pd.Series({"y": x[1]}),
    "ufuncs": lambda x: np.hypot(series(x), series(x).iloc[::-1].shift()) + np.exp(-abs(series(x))),
    "missing": lambda x: [(GAPS * x).sum(), (GAPS * x).std(), np.mean(GAPS * x), (GAPS * x).median(), (GAPS * x).max()],
    "fills": lambda x: (GAPS * x).fillna(x[0]) + (GAPS * x).ffill() + (GAPS * x).dropna().cumsum(),
    "interpolated": lambda x: (GAPS * x).interpolate() * (GAPS * x).interpolate("time"),
    "across": lambda x: frame(x).mean(axis=1, numeric_only=True) + frame(x)[["y", "z"]].var().sum(),
    "clip": lambda x: series(x).clip(lower=0) + series(x).clip(x[5] + 0.1, GAPS + 0.1),
    "where": lambda x: series(x).where(GAPS > 1, x[0] ** 2).mask(lambda made: made > 1, 0.25),
    "differences": lambda x: series(x).diff() * series(x).shift(-1, fill_value=x[0]) + series(x).pct_change(),
    "scans": lambda x: series(x).cumprod() + series(x).cummax() + series(x).quantile(0.3),
    "sorted": lambda x: [*sorted_by(x, "kind", "y").z, *series(x).nlargest(2)],
    "rolling": lambda x: series(x).rolling(3, min_periods=1).mean() + (GAPS * x).rolling("3D").sum(),
    "rolling_others": lambda x: frame(x)[["y", "z"]].rolling(3, center=True).agg(["std", "max", "median"]),
    "expanding": lambda x: series(x).expanding(2).var(),
    "rolling_apply": lambda x: series(x).rolling(2).apply(np.prod, raw=True),
    "ewm": lambda x: (GAPS * x).ewm(span=3).mean() + series(x).ewm(alpha=x[0] / 2, adjust=False).mean(),
    "ewm_of_data": lambda x: GAPS.ewm(halflife=x[2], ignore_na=True).mean(),
    "resample": lambda x: series(x).resample("3D").sum() + (GAPS * x).resample("3D").mean(),
    "resample_frame": lambda x: frame(x).resample("W")[["y", "z"]].last(),
    "upsample": lambda x: series(x).resample("2D").ffill(),
    "groups": lambda x: frame(x).groupby("kind").sum() + frame(x).groupby("kind", sort=False).mean(),
    "groups_as_columns": lambda x: frame(x).groupby(["count", "kind"], as_index=False)["z"].max(),
    "groups_by_a_column": lambda x: (made := frame(x)).z.groupby(made["dose"] > 1).agg(["sum", "max"]),
    "float_keys": lambda x: frame(x).groupby("dose", as_index=False).y.sum(),
    "members": lambda x: frame(x).groupby("kind").z.nth(0) * frame(x).groupby("kind").y.head(1),
    "groups_of_time": lambda x: frame(x).groupby(pd.Grouper(freq="4D")).y.sum(),
    "categories": lambda x: series(x).groupby(pd.Categorical(DATA.kind, list("zrqp")), observed=False).sum(),
    "missing_keys": lambda x: series(x).groupby(GAPS > 1).std() + series(x).groupby(GAPS).sum().iloc[1],
    "aggregates": lambda x: frame(x).groupby("kind").agg(a=("y", "mean"), b=("z", "first"), n=("z", "count")),
    "aggregates_by_column": lambda x: frame(x).groupby("kind").agg({"y": ["sum", "min"], "dose": "sum", "z": "var"}),
    "transform": lambda x: series(x) / frame(x).groupby("kind")["z"].transform("sum"),
    "within_groups": lambda x: frame(x).groupby("kind").z.cumsum() + frame(x).groupby("kind").y.diff().fillna(0),
    "group_apply": lambda x: frame(x).groupby("kind")[["y", "z"]].apply(lambda part: (part.y * part.z).sum()),
    "group_transform": lambda x: frame(x).groupby("kind").z.transform(lambda part: part - part.mean() * x[0]),
    "group_loop": lambda x: [part.z.prod() for _, part in frame(x).groupby("kind")],
    "merge": lambda x: frame(x).merge(RATES.assign(rate=RATES.rate * x[:3]), on="kind", how="outer"),
    "concat": lambda x: pd.concat([pd.concat([series(x), GAPS], axis=1), frame(x)[["y"]]]),
    "reshaped": lambda x: frame(x).pivot(columns="kind", values="z").melt(),
    "pivot_table": lambda x: frame(x).pivot_table("z", "kind", "count", aggfunc="sum"),
    "apply": lambda x: DATA.dose.apply(lambda v, power: (v + x[2]) ** power, args=(2,)) + series(x).map(np.tanh),
    "apply_to_rows": lambda x: frame(x).apply(lambda row: row.y * row["z"] if row.kind == "p" else 0.0, axis=1),
    "looked_up": lambda x: DATA.kind.map({"p": x[0], "q": x[1] ** 2}),
    "products": lambda x: frame(x)[["y", "z"]].T @ series(x).iloc[::-1],
    "pipe": lambda x: series(x).pipe(np.square).to_frame().reset_index().rename(columns=str.upper),
    "by_position": lambda x: np.interp(series(x), pd.Series([-9.0, 0.1, 9.0]), pd.Series(x[:3] ** 2, list("abc"))),
    "covariance": lambda x: [series(x).corr(GAPS * x**2), series(x).cov(DATA.dose)],
}


@programs(STEPS)
def test_a_step_has_its_derivative(f):
    require_right(lambda x: score(f(x)), second=f in (written, STEPS["groups"], STEPS["ewm"], STEPS["aligned"]))


@programs({name: STEPS[name] for name in ("written", "aligned", "rolling", "groups", "merge", "apply_to_rows")})
def test_the_result_is_that_of_pandas(f):
    seen = []
    pullback.grad(lambda x: seen.append(f(x)) or score(seen[0]))(X.copy())
    assert seen[0].equals(f(X.copy()))


@programs({name: STEPS[name] for name in ("aligned", "resample", "groups", "merge", "concat", "from_series")})
@pytest.mark.parametrize("value", [0.25, 1.25])
def test_equal_values_are_not_mixed_up(f, value):
    require_right(lambda x: score(f(x)), np.full(6, value), second=False)


def test_long_windows():
    require_right(lambda x: score(pd.Series(np.resize(x, 900)).rolling(300).mean()), second=False)


@programs(
    {
        "as_labels": lambda x: frame(x).set_index("y").reset_index().y.sum(),
        "as_an_index": lambda x: pd.Series(1.0, index=x).reset_index().sum().sum(),
        "as_keys": lambda x: frame(x).groupby("y", as_index=False).z.sum().y.sum(),
        "as_text": lambda x: series(x).astype(str).astype(float).sum(),
        "nullable": lambda x: series(x).astype("Float64").sum(),
        "group_skew": lambda x: (groups := frame(x).groupby("kind")).sum().z.sum() + groups.skew().z.sum(),
        "unsorted": lambda x: series(x).iloc[::-1].resample("W").sum().iloc[0],
        "windows_in_groups": lambda x: frame(x).groupby("kind").y.rolling(2).sum().sum(),
        "cubic": lambda x: (GAPS * x).interpolate("cubic").sum(),
    }
)
def test_what_cannot_be_followed_is_refused(f):
    require_refused(f, "pandas")


def of_a_frame(made):
    made["y"] = made["y"] * made["dose"]
    return score(made.groupby("kind").y.sum())


def test_a_frame_gets_a_frame_as_its_gradient():
    given = frame(X)
    gradient = pullback.grad(of_a_frame)(given)
    assert list(gradient.columns) == ["dose", "y", "z"] and gradient.index.equals(DAYS)
    np.testing.assert_allclose(gradient["y"], pullback.grad(lambda x: of_a_frame(frame(x)))(X))
    np.testing.assert_allclose(gradient["dose"], gradient["y"] * X / DATA["dose"])
    assert given["y"].equals(given["z"])
    stepped = pullback.tree_map(lambda p, g: p - g, given, gradient)
    pd.testing.assert_frame_equal(stepped, given.assign(y=given.y - gradient.y, dose=given.dose - gradient.dose))
    assert pullback.grad(of_a_frame, only="dose")(frame(X)).equals(gradient[["dose"]])


def test_a_series_as_argument_result_and_tangent():
    result, back = pullback.pullback(lambda s: (s * s).iloc[::-1], series(X))
    pd.testing.assert_series_equal(back(result * 0 + 1)[0], 2 * series(X))
    pd.testing.assert_series_equal(pullback.pushforward(np.sin, (series(X),), (series(X),))[1], np.cos(X) * series(X))
    np.testing.assert_allclose(pullback.jacobian(lambda x: series(x).cumsum())(X), np.tri(6))


def doubled(s):
    return s * 2


pullback.rrule(doubled)(lambda s: (s * 2, lambda dy: (dy * 2,)))


@programs(
    {
        "nested": lambda x: score(pullback.grad(lambda made: (made.y**3 * made.z).sum())(frame(x))),
        "rule": lambda x: score(doubled(series(x))),
        "hook": lambda x: score(pullback.hook(lambda dy: dy, frame(x))),
        "checkpoint": lambda x: score(pullback.checkpoint(written)(x)),
    }
)
def test_tables_pass_through_the_public_functions(f):
    require_right(f, second=False)
