"""Every program of the corpus, in every form, against the plain call and finite differences."""

import contextlib
import importlib.util
import re
import sys
import warnings
from pathlib import Path

import checks
import kit
import pytest

import pullback

FOLDER = Path(__file__).parent / "corpus" / "cases"
# Compiling takes a while, so only the topics that are mostly loops run compiled.
COMPILED_TOPICS = {"loops_numeric", "control_flow", "solvers", "corners", "kernels", "kernels_complex"}


def load(path):
    kit.reset()
    spec = importlib.util.spec_from_file_location(f"cases_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return list(kit.CASES)


def require_right_or_refused(check, path, case):
    try:
        check(pullback, case)
    except pullback.DifferentiationError as refusal:
        if not case.may_refuse:
            raise
        assert re.search(rf"{path.name}\D{{1,10}}\d+", str(refusal))
        assert refusal.remedy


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
    require_right_or_refused(checks.reverse, path, case)


# The topics about the language and whole programs. Rules have their own tests in these modes.
HIGHER_TOPICS = {
    **dict.fromkeys(["containers", "control_flow", "corners", "functions", "loops_numeric"], "static"),
    **dict.fromkeys(["mutation", "objects", "refusals", "simulations", "solvers"], "static"),
    "programs": "dynamic",
}


def applies(check, case):
    """Each check raises NotApplicable before it first uses the library."""
    try:
        with contextlib.redirect_stdout(None), warnings.catch_warnings(action="ignore"):
            check(None, case)
    except checks.NotApplicable:
        return False
    except AttributeError:
        return True


HIGHER_RUNS = [
    pytest.param(path, case, form, check, id=f"{run.id}-{check.__name__}")
    for run in RUNS
    for path, case, form in [run.values]
    for check in (checks.forward, checks.second)
    if HIGHER_TOPICS.get(path.stem) == form and applies(check, case)
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(("path", "case", "form", "check"), HIGHER_RUNS)
def test_case_forward_and_at_second_order(path, case, form, check, use_form):
    use_form(form)
    require_right_or_refused(check, path, case)
