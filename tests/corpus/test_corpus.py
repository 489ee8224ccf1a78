"""Every program of the corpus, in every form, against the plain call and finite differences."""

import contextlib
import re
import warnings

import checks
import exports
import forms
import pytest
from forms import FOLDER, load

import pullback

# Compiling takes a while, so only the topics that are mostly loops run compiled.
COMPILED_TOPICS = {"loops_numeric", "control_flow", "solvers", "corners", "kernels", "kernels_complex", "any_length", "seldom_paths"}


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
    for form in ["dynamic", "recorded", "static", *(["compiled"] if path.stem in COMPILED_TOPICS else [])]
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(("path", "case", "form"), RUNS)
def test_case(path, case, form, use_form):
    use_form(form)
    require_right_or_refused(checks.reverse, path, case)


RECORDED = forms.recorded()


def quickest(path):
    return "compiled" if path.stem in COMPILED_TOPICS else "static"


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("path", "case", "form"), [run for run in RUNS if run.values[2] == quickest(run.values[0]) and forms.has_gradient(run.values[1])]
)
def test_case_keeps_its_form(path, case, form, use_form):
    use_form(form)
    recorded = RECORDED[f"{path.stem}-{case.name}"]
    if form == "compiled" or not forms.is_static_reverse(case):
        dynamic_lines, compiled_lines = forms.lines_by_form(case)
        assert dynamic_lines <= recorded.dynamic_lines
        assert form != "compiled" or compiled_lines >= recorded.compiled_lines
    if recorded.static_forward:
        use_form("static")
        assert forms.is_static_forward(path, case)


# The topics about the language and whole programs. Rules have their own tests in these modes.
HIGHER_TOPICS = {
    **dict.fromkeys(["containers", "control_flow", "corners", "functions", "loops_numeric"], "static"),
    **dict.fromkeys(["mutation", "objects", "refusals", "simulations", "solvers"], "static"),
    **dict.fromkeys(["any_length", "loop_idioms", "seldom_paths"], "static"),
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
@pytest.mark.sweep
@pytest.mark.parametrize(("path", "case", "form", "check"), HIGHER_RUNS)
def test_case_forward_and_at_second_order(path, case, form, check, use_form):
    use_form(form)
    require_right_or_refused(check, path, case)


# `exports.py` checks them all.
EXPORTED = [run.values[:2] for run in RUNS if run.values[2] == "static" and exports.is_static(*run.values[:2])][::25]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(("path", "case"), [pytest.param(*x, id=f"{x[0].stem}-{x[1].name}") for x in EXPORTED])
def test_case_as_an_exported_module(path, case, use_form):
    use_form("static")
    text = exports.exported(case)
    if text is None:
        with pytest.raises(pullback.DifferentiationError, match="needs the library"):
            pullback.export(case.f, *case.args, **case.kwargs)
    else:
        exports.comparison(case, text)()
