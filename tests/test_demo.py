"""The demo reaches the known maximum-likelihood variances of the Nile's flow, with a compiled gradient."""

import re
import runpy
from pathlib import Path

from pullback import clear_cache


def test_the_nile_demo(capsys):
    clear_cache()
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "nile.py"), run_name="__main__")
    shown = capsys.readouterr().out
    assert shown.splitlines()[-2:] == ["Observation variance: 15099", "Level variance: 1469"]
    assert re.search(r"Compiled kernels in use: [1-9]", shown)
    assert "def back(" in shown and "gain = variance / spread" in shown
