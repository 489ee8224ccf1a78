"""The examples reach their known answers."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from pullback import clear_cache

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_nile_demo(capsys):
    clear_cache()
    nile = runpy.run_path(str(EXAMPLES / "nile.py"), run_name="__main__")
    shown = capsys.readouterr().out
    assert shown.splitlines()[-2:] == ["Observation variance: 15099", "Level variance: 1469"]
    assert re.search(r"Compiled kernels in use: [1-9]", shown)
    assert "def back(" in shown and "gain = variance / spread" in shown

    rows = (EXAMPLES / "nile.csv").read_text().splitlines()
    flow = np.array([float(row.split(",")[1]) for row in rows if row[0].isdigit()])

    def loss(step):
        return nile["negative_log_likelihood"](nile["LogVariances"](*np.log(np.add([15099, 1469], step))), flow)

    steps = np.eye(2)
    information = [[(loss(a + b) - loss(a - b) - loss(b - a) + loss(-a - b)) / 4 for a in steps] for b in steps]
    errors = re.search(r"Standard errors: (\d+) \(observation\), (\d+) \(level\)", shown).groups()
    assert list(map(float, errors)) == pytest.approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=2e-3)


def test_the_network_learns_to_solve_its_equation(capsys):
    runpy.run_path(str(EXAMPLES / "pinn.py"))["main"](["--steps", "150"])
    shown = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", shown)]
    assert len(losses) > 2 and losses[-1] < losses[0] / 100
    assert float(shown.split()[-1]) < 0.05
