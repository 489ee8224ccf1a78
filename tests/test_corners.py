"""What the corpus cannot say: which form a program takes, and how it treats the caller's own objects."""

import pytest
from test_corpus import FOLDER, load

import pullback

STATIC = [case for case in load(FOLDER / "corners.py") if case.name.startswith("static_")]


@pytest.mark.parametrize("case", STATIC, ids=lambda case: case.name)
def test_ordinary_code_is_static(case):
    assert "runs in dynamic form" not in pullback.source(case.f, *case.args, **case.kwargs)
