"""The fit of a differential equation."""

import re
import runpy
from pathlib import Path

import numpy as np
from matplotlib import image

from pullback import check_gradient

EXAMPLE = Path(__file__).parents[2] / "examples" / "pharmacokinetics.py"


def test_the_truth_lies_within_four_standard_errors(tmp_path, capsys):
    example = runpy.run_path(str(EXAMPLE))
    example["main"](["--plot", str(tmp_path / "drug.png")])
    found, errors, truth = np.array(re.findall(r"(\S+) \+- (\S+), and truly (\S+)", capsys.readouterr().out), float).T
    assert len(found) == 5
    assert np.all(np.abs(found - truth) < 4 * errors) and np.all(errors < 0.2 * truth)
    assert image.imread(tmp_path / "drug.png").std() > 0
    check_gradient(example["duration"], np.log(example["TRUTH"]))
