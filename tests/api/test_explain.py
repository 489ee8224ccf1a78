"""`explain`: its rows, its bytes and its two displays."""

import html
import importlib
import re
import sys

import numpy as np
import pytest

from pullback import (
    DifferentiationError,
    checkpointed,
    differentiable,
    explain,
    grad,
    hvp,
    rrule,
    stop_gradient,
)

X = np.linspace(0.1, 1.0, 10_000)


@pytest.fixture(params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)
    return request.param


def row(report, text):
    (found,) = (each for each in report.rows if text in each.source)
    return found


def helper(x):
    return np.sin(x)


def primitive(x):
    return np.exp(np.exp(np.exp(x)))


@rrule(primitive)
def primitive_rule(x):
    y = primitive(x)
    return y, lambda dy: (dy * y * np.log(y) * np.log(np.log(y)),)


def loss(x):
    scale = np.arange(3.0)[2]
    a = np.tanh(x)
    b = helper(a)
    c = primitive(b)
    d = stop_gradient(c)
    return np.sum(c + d) * scale


def test_rules_and_forms(form):
    report = explain(loss, X)
    assert row(report, "scale = ").rule == row(report, "d = ").rule == "constant"
    assert row(report, "a = ").rule == row(report, "return np.sin").rule == "built-in"
    assert row(report, "b = ").rule == "transformed"
    assert row(report, "c = ").rule == "custom"
    assert row(report, "a = ").form == form
    assert not any("np.exp" in each.source and each.rule != "constant" for each in report.rows)


def test_bytes_are_those_of_the_arrays_kept(form):
    def chain(x):
        for _ in range(10):
            x = np.tanh(x)
        return np.sum(x)

    report = explain(chain, X)
    assert report.saved_bytes == pytest.approx(10 * X.nbytes, rel=0.11)
    assert row(report, "np.tanh").saved_bytes == pytest.approx(report.saved_bytes, rel=0.11)
    assert sum(each.saved_bytes for each in report.rows) == report.saved_bytes
    assert explain(lambda x: np.sum(x + x), X).saved_bytes < 1000


def test_a_rule_keeps_what_its_back_holds(form):
    report = explain(lambda x: np.sum(primitive(x)), X)
    assert report.saved_bytes == pytest.approx(X.nbytes, rel=0.01)


def test_a_checkpointed_loop_shows_its_lines_and_its_saved_states(form):
    def chain(x):
        for _ in checkpointed(range(100)):
            x = np.tanh(x)
        return np.sum(x)

    report = explain(chain, X)
    assert 9 * X.nbytes <= report.saved_bytes <= 22 * X.nbytes
    assert row(report, "for _").saved_bytes >= 9 * X.nbytes
    assert row(report, "np.tanh").rule == "built-in"


def test_a_compiled_loop(use_form):
    use_form("compiled")

    def chain(x, steps):
        for _ in range(steps):
            x = np.sin(x)
        return x

    short, long = explain(chain, 1.0, 10_000), explain(chain, 1.0, 100_000)
    assert (row(long, "np.sin").form, row(long, "np.sin").reason) == ("compiled", "")
    assert long.saved_bytes >= 8 * 100_000 and long.saved_bytes > 3 * short.saved_bytes


def guarded(x):
    try:
        y = np.sum(x * x)
    finally:
        print("<b>ran</b> \x1b[0m")
    return y * ("<script>" < "&")


def test_it_runs_once_and_gives_a_reason_for_dynamic_code(capsys):
    report = explain(guarded, X)
    assert capsys.readouterr().out.count("ran") == 1
    assert row(report, "print").form == "dynamic"
    assert row(report, "print").reason in repr(report) and row(report, "print").reason


def test_the_table():
    report = explain(loss, X)
    lines = str(report).splitlines()
    assert lines[0].split() == ["line", "rule", "time", "kept", "form", "source"]
    assert len({line.index(" B ") if " B " in line else line.index("kB ") for line in lines[1:3]}) == 1
    assert re.search(r"test_explain.py:\d+ +built-in +[\d.]+ .?s +80 kB +static.* a = np.tanh\(x\)", str(report))
    assert lines[len(report.rows) + 1].startswith("Kept for the reverse pass: ")


def test_html_escapes_the_users_text():
    report = explain(guarded, X)
    page = report._repr_html_()
    assert "<script>" not in page and "<b>" not in page and html.escape('"<script>" < "&"') in page
    assert page.count("<tr>") == len(report.rows) + 1


def test_what_grad_and_hvp_return_and_methods():
    class Model:
        @differentiable
        def product(self, a, b):
            return np.sum(np.tanh(a) + np.tanh(b))

    product = Model().product
    assert product.explain(X, X + 1).saved_bytes == pytest.approx(2 * X.nbytes, rel=0.01)
    assert explain(grad(product, 1), X, X + 1).saved_bytes == pytest.approx(X.nbytes, rel=0.01)
    assert row(explain(hvp(helper_sum), X, X), "np.sum").rule != "constant"


def helper_sum(x):
    return np.sum(x**3)


def test_a_function_without_lines_and_a_refusal(form):
    assert explain(np.tanh, X).saved_bytes == X.nbytes
    with pytest.raises(DifferentiationError, match="tobytes"):
        explain(lambda x: x.tobytes(), X)


def test_every_line_that_computes_has_seconds_and_the_report_ends_with_advice(form):
    def chain(x):
        for _ in range(50):
            x = np.tanh(x)
        return np.sum(x)

    report = explain(chain, X)
    assert row(report, "np.tanh").seconds > 0 and row(report, "np.sum").seconds > 0
    assert report.seconds == pytest.approx(sum(each.seconds for each in report.rows))
    assert 1 <= len(report.advice) <= 2 and str(report).endswith(report.advice[-1])


def test_a_reason_quotes_its_line_and_has_a_way_out():
    def keyed(x):
        table = {x: 2.0 * x}
        return table[x] * x

    found = row(explain(keyed, 1.0), "return")
    assert "`table = {x: 2.0 * x}`" in found.reason and found.remedy


PACKAGE = """
def smoothed(x):
    for step in range(200):
        x = {x: x * 0.5}[x] + step
    return x
"""


def test_the_lines_of_an_installed_package_have_rows(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "smoothing.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.delitem(sys.modules, "smoothing", raising=False)
    smoothed = importlib.import_module("smoothing").smoothed

    def loss(x):
        return smoothed(x) ** 2

    report = explain(loss, 1.0)
    found = row(report, "x * 0.5")
    assert found.place == "smoothing.py:4" and found.form == "dynamic" and found.seconds > 0
    assert "smoothing.py:4" in report.advice[0] and "use integers or strings as keys" in found.remedy
