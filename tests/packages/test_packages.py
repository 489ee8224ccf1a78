"""Losses written from the documentation of published packages. `make test-packages` installs those and runs this."""

import re
import runpy
from pathlib import Path

import checks
import numpy as np
import pytest
from forms import load

import pullback
from pullback.settings import Settings, settings

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CASES = {f"{path.stem}-{case.name}": (path, case) for path in sorted(HERE.glob("cases/*.py")) for case in load(path)}
# The manual lists these, with the reason for each.
STOPPED = re.findall(
    r"^\| `(\w+)` \|.*\|.*\|$", (ROOT / "docs/packages.md").read_text().split("## What stops")[1], re.M
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(("path", "case"), CASES.values(), ids=CASES.keys())
def test_case(path, case, monkeypatch):
    monkeypatch.setattr(settings, "repeats", Settings().repeats)
    if case.name not in STOPPED:
        checks.reverse(pullback, case)
        return
    with pytest.raises((pullback.DifferentiationError, pullback.DerivativeWarning)) as caught:
        checks.reverse(pullback, case)
    assert str(path) in [call.filename for call in caught.value.calls]
    assert caught.value.remedy


def test_the_manual_lists_the_versions_that_are_tried():
    page = (ROOT / "docs/packages.md").read_text().lower()
    for line in (HERE / "requirements.txt").read_text().lower().split():
        assert line.replace("==", " ") in page


def test_the_solar_plant_is_calibrated():
    example = runpy.run_path(str(ROOT / "examples/solar_plant.py"))
    np.testing.assert_allclose(example["main"](), example["TRUTH"], rtol=0.02)
