"""The examples of structured gradients and of a custom rule, in short form."""

import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_both_families_recover_the_posterior_mean(capsys):
    runpy.run_path(str(EXAMPLES / "variational_inference.py"))["main"](steps=150)
    shown = capsys.readouterr().out
    exact, diagonal, full = re.findall(r"mean: (.*)", shown)
    assert exact == diagonal == full
    assert "{'mean': (3,), 'log_scale': (3,)}" in shown and "'lower': (3, 3)" in shown
    assert [float(each) < 1e-10 for each in re.findall(r"flat gradient: (.*)", shown)] == [True, True]


def test_the_primitive_keeps_the_gradient_and_saves_memory(capsys):
    runpy.run_path(str(EXAMPLES / "dict_primitive.py"))["main"](points=500)
    shown = capsys.readouterr().out
    before, after = re.findall(r"Gradient: (.*)", shown)
    assert before == after
    assert re.search(r"custom.*anomaly = solve_kepler", shown)
    assert int(re.search(r"keeps (\d+) times less", shown)[1]) >= 10
