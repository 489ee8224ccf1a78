"""What the corpus cannot say: which form a program takes, and how it treats the caller's own objects."""

import bisect
import copy
import functools
import logging

import numpy as np
import pytest
from test_corpus import FOLDER, load

import pullback

STATIC = [case for case in load(FOLDER / "corners.py") if case.name.startswith("static_")]


@pytest.mark.parametrize("case", STATIC, ids=lambda case: case.name)
def test_ordinary_code_is_static(case):
    assert "runs in dynamic form" not in pullback.source(case.f, *case.args, **case.kwargs)


def in_a_loop(table, items):
    total = 0.0
    for _ in range(3):
        total += table["w"]
    return total


READS = {
    "loop": in_a_loop,
    "comprehension": lambda table, items: sum(v * v for v in items),
    "primitive": lambda table, items: np.sum(items),
    "length": lambda table, items: 1.0 * len(items),
    "operator": lambda table, items: (items + items)[-1],
    "keywords": lambda table, items: (lambda w, **_: w)(**table),
    "membership": lambda table, items: 1.0 * ("new" in table),
    "copy": lambda table, items: copy.copy(table)["w"],
}


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_changed_argument_is_not_read_stale_by_another_name(read, form, use_form):
    use_form(form)
    items = [1.0, 2.0]
    table = {"w": 1.5, "items": items}

    def f(params):
        params["w"] = params["new"] = 2 * params["w"]
        params["items"].append(params["w"])
        return read(table, items)

    with pytest.raises(pullback.DifferentiationError, match="by another name"):
        pullback.gradient(f, table)


class Model:
    def __init__(self, w):
        self.w = w

    @functools.cached_property
    def norm(self):
        return np.sum(self.w**2)

    def __repr__(self):
        return f"Model({self.norm:.1f})"


def test_logging_an_object_keeps_the_derivative_of_what_it_caches(caplog):
    def loss(w):
        model = Model(w)
        logging.getLogger(__name__).warning("trying %s", model)
        return model.norm

    np.testing.assert_allclose(pullback.grad(loss)(np.array([1.0, 2.0])), [2.0, 4.0])
    assert [(record.message, record.funcName) for record in caplog.records] == [("trying Model(5.0)", "loss")]


class Ranked(Model):
    def __hash__(self):
        return hash(self.norm)

    def __lt__(self, other):
        return self.norm < other.norm

    def __index__(self):
        return int(self.norm)

    def __bool__(self):
        return bool(self.norm)


# Static code inlines the special methods of these.
INLINED = [lambda m: any([m]), lambda m: m or 1, lambda m: bisect.bisect([m], m)]


@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize("use", [lambda m: {m}, lambda m: range(m), *INLINED])
def test_a_cache_filled_from_c_code_is_right_or_refused(use, form, use_form):
    def loss(w):
        model, total = Ranked(w), 0.0
        use(model)
        for _ in range(3):
            total += model.norm
        return total

    use_form(form)
    if form == "static" and use in INLINED:
        np.testing.assert_allclose(pullback.grad(loss)(np.array([1.0, 2.0])), [6.0, 12.0])
        return
    with pytest.raises(pullback.DifferentiationError, match=r"`\.norm` may have been computed inside"):
        pullback.grad(loss)(np.array([1.0, 2.0]))


def test_a_constant_cache_that_was_filled_in_view_is_no_refusal():
    def loss(x):
        model = Ranked(np.array([1.0, 2.0]))
        model.scale = x
        return model.norm * model.scale * model.norm if model else 0.0

    assert pullback.grad(loss)(3.0) == 25.0
