"""Every program of the corpus, in every form, against the plain call and finite differences."""

import importlib.util
import re
import sys
from pathlib import Path

import checks
import kit
import pytest

import pullback

FOLDER = Path(__file__).parent / "corpus" / "cases"
# Compiling takes a while, so only the topics that are mostly loops run compiled.
COMPILED_TOPICS = {"loops_numeric", "control_flow", "solvers", "corners"}


def load(path):
    kit.reset()
    spec = importlib.util.spec_from_file_location(f"cases_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return list(kit.CASES)


RUNS = [
    pytest.param(path, case, form, id=f"{path.stem}-{case.name}-{form}")
    for path in sorted(FOLDER.glob("*.py"))
    for case in load(path)
    for form in ["dynamic", "static", *(["compiled"] if path.stem in COMPILED_TOPICS else [])]
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(("path", "case", "form"), RUNS)
def test_case(path, case, form, use_form):
    use_form(form)
    try:
        checks.reverse(pullback, case)
    except pullback.DifferentiationError as refusal:
        if not case.may_refuse:
            raise
        assert re.search(rf"{path.name}\D{{1,10}}\d+", str(refusal))
        assert refusal.remedy
