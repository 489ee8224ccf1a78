"""The digit classifier, the inverse problem and the notebook, in short form."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from matplotlib import image, pyplot
from traitlets.config import Config

from pullback import check_gradient

EXAMPLES = Path(__file__).parents[2] / "examples"


def figure(pattern, text):
    return float(re.search(pattern, text)[1])


def test_the_network_reads_held_out_digits(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "digits.py"))["main"](["--epochs", "20", "--plot", str(tmp_path / "digits.png")])
    shown = capsys.readouterr().out
    assert len(re.findall(r"epoch +\d+/20", shown)) == 20
    assert figure(r"held-out images: (\S+)%", shown) >= 95
    assert image.imread(tmp_path / "digits.png").std() > 0


def test_the_flaw_in_the_rod_is_found(tmp_path, capsys, use_form):
    use_form("compiled")
    heat = runpy.run_path(str(EXAMPLES / "inverse_heat.py"))
    heat["main"](["--iterations", "30", "--plot", str(tmp_path / "heat.png")])
    shown = capsys.readouterr().out
    assert "iteration  30" in shown
    assert figure(r"Misfit: (\S+)", shown) < 1.1
    assert figure(r"Weakest point: (\S+),", shown) == pytest.approx(0.6, abs=0.03)
    assert figure(r"diffusivity: (\S+)%", shown) < 5
    assert image.imread(tmp_path / "heat.png").std() > 0
    measured = heat["simulate"](np.full(heat["CELLS"], 0.8))
    check_gradient(lambda x: heat["loss"](x, measured), np.linspace(-0.5, 0.2, heat["CELLS"]))


def test_newtons_method_solves_the_bratu_equation(capsys):
    found = runpy.run_path(str(EXAMPLES / "bratu.py"))["solve"](6.0, (39, 29))
    assert found.max() == pytest.approx(0.797, abs=0.002)
    assert capsys.readouterr().out.count("step") <= 6


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(pyplot, "show", lambda: pyplot.savefig(tmp_path / "shown.png"))
    pyplot.switch_backend("agg")
    made = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    yield made
    pyplot.close("all")
    InteractiveShell.clear_instance()


def test_the_tour_runs_and_prints_what_it_shows(shell, tmp_path, capsys):
    cells = json.loads((EXAMPLES / "tour.ipynb").read_text("utf-8"))["cells"]
    results = []
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        outcome = shell.run_cell("".join(cell["source"]), store_history=True)
        outcome.raise_error()
        printed = capsys.readouterr().out
        if outcome.result is None:
            assert printed == "".join("".join(output.get("text", "")) for output in cell["outputs"])
        else:
            results.append(outcome.result)
    dparams, code, whole, in_segments = results
    assert dparams.keys() == {"w", "b"}
    assert "dhidden = " in code and "# cell:7  return np.sum(hidden**2)" in code and "def dense_pullback(" in code
    assert "monospace" in code._repr_html_()
    assert "In[6]:3" in whole._repr_html_()
    assert in_segments.saved_bytes < whole.saved_bytes / 10
    assert shell.user_ns["bounciness"] == pytest.approx(0.8, abs=1e-3)
    assert image.imread(tmp_path / "shown.png").std() > 0


def test_the_index_lists_every_example():
    index = (EXAMPLES / "README.md").read_text("utf-8")
    names = [path.name for path in EXAMPLES.iterdir() if path.suffix in (".py", ".ipynb")]
    assert names and [name for name in names if f"({name})" not in index] == []
