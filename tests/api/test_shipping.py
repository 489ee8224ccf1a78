"""Gradient functions and gradients in other processes."""

import copy
import json
import pickle
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes_kit import finish, start

from pullback import (
    DifferentiationError,
    cache_info,
    checkpoint,
    compile_gradient,
    destructure,
    differentiable,
    elementwise_grad,
    grad,
    gradient,
    hessian,
    hvp,
    jacobian,
    rrule,
    value_and_grad,
)
from pullback.syntax import source

X = np.array([1.0, 2.0])


def cubes(x):
    return np.sum(x**3)


@dataclass
class Layer:
    weight: np.ndarray
    name: str = "layer"

    @differentiable
    def loss(self, x):
        return np.sum(self.weight * x)

    def plain(self, x):
        return np.sum(self.weight * x)


@pytest.fixture(params=[pickle, cloudpickle, copy], ids=lambda module: module.__name__)
def clone(request):
    return copy.deepcopy if request.param is copy else lambda value: pickle.loads(request.param.dumps(value))


MAKERS = {
    "grad": grad,
    "value_and_grad": lambda f: value_and_grad(f, (0,)),
    "jacobian": jacobian,
    "hessian": hessian,
    "elementwise_grad": elementwise_grad,
    "hvp": hvp,
    "compile_gradient": lambda f: compile_gradient(f, X),
    "checkpoint": lambda f: grad(checkpoint(f)),
    "differentiable": lambda f: differentiable(f).gradient,
    "bound": lambda _: Layer(X).loss.gradient,
    "bound later": lambda _: differentiable(Layer(X).plain).gradient,
}


@pytest.mark.parametrize("name", MAKERS)
def test_a_function_that_has_been_used_pickles(name, clone):
    made, args = MAKERS[name](cubes), (X,) * (1 + (name == "hvp"))
    expected = [destructure(made(*args))[0] for _ in range(2)][-1]
    assert_array_equal(destructure(clone(made)(*args))[0], expected)


def test_gradients_and_rebuild_pickle(clone):
    model = {"layers": [Layer(X)], "steps": 3}
    (found,) = clone(gradient(lambda model: model["layers"][0].loss(X), model))
    assert (found["layers"][0].weight.tolist(), found["layers"][0].name, found["steps"]) == ([1.0, 2.0], None, None)
    rebuilt = clone(destructure(model)[1])(2 * X)
    assert (rebuilt["layers"][0].loss(X), rebuilt["steps"]) == (10.0, 3)


def test_a_copy_in_the_same_process_discards_no_code(clone):
    def ruled(x):
        return x

    rrule(ruled)(lambda x: (x, lambda dy: (dy,)))
    grad(cubes)(X)
    misses = cache_info().misses
    assert (clone(grad(cubes))(X).tolist(), cache_info().misses) == ([3.0, 12.0], misses)


@pytest.mark.parametrize("form", ["dynamic", "static"])
def test_a_rule_belongs_to_one_closure_or_object(form, use_form):
    use_form(form)

    class Double:
        def __call__(self, x):
            return 2 * x

    df = grad(lambda x, f: f(x))
    for plain, ruled in [[lambda x: 2 * x for _ in range(2)], [Double(), Double()]]:
        rrule(ruled)(lambda x: (2 * x, lambda dy: (7 * dy,)))
        assert [df(1.0, f) for f in (plain, ruled, plain)] == [2.0, 7.0, 2.0]
        sent, *copies = pickle.loads(cloudpickle.dumps((grad(lambda x, f=ruled: f(x)), plain, ruled)))
        assert [sent(1.0), *(df(1.0, f) for f in copies)] == [7.0, 2.0, 7.0]


def test_a_received_text_is_verified(monkeypatch):
    monkeypatch.setattr(source, "_received", {})
    text = "def f(x):\n    return 3.25 * x\n"

    def attempt(sent):
        source.receive(sent)
        exec(compile(text, "<elsewhere>", "exec"), namespace := {})
        return grad(namespace["f"])(1.0)

    with pytest.raises(DifferentiationError, match="source is not available"):
        attempt(text.replace("3.25", "4.25"))
    assert attempt(text) == 3.25


def test_received_texts_are_bounded(monkeypatch):
    monkeypatch.setattr(source, "_received", {})
    monkeypatch.setattr(source, "_MOST_RECEIVED", 2)
    for text in "abac":
        source.receive(text)
    assert list(source._received) == ["a", "c"]


# ---- To a process that has no such file or cell

LIBRARY = """
def quantise(x):
    return 2 * x

def uses_it(x):
    return 3 * quantise(x)
"""
CELLS = [
    """
import math, pickle, cloudpickle, numpy as np, library
from dataclasses import dataclass, field
from pullback import *
SCALE = 2.0
def helper(x):
    return SCALE * np.sum(x**3)
""",
    """
@dataclass
class Model:
    weight: float
    bias: float = 0.0
    extras: list = field(default_factory=list)
    @property
    def square(self):
        return self.weight**2
    def apply(self, x):
        return self.square * x + self.bias
    @differentiable
    def loss(self, x):
        return self.apply(x) * x
""",
    """
class OnlyAnArgument:
    def apply(self, x):
        return x * x * x
""",
    """
@differentiable
def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)
@checkpoint
def block(x):
    return x * x
def clipped(x):
    return x
@rrule(clipped)
def _(x):
    return x, lambda dy: (0.5 * dy,)
@nondifferentiable
def frozen(x):
    return x
rrule(library.quantise)(lambda x: (2 * x, lambda dy: (5 * dy,)))
rrule(np.floor)(lambda x: (np.floor(x), lambda dy: (dy,)))
def refused(x):
    return math.nextafter(*bytes(x))
""",
    """
x = np.array([1.0, 2.0])
flat, rebuild = destructure(Model(3.0))
calls = {
    "lambda": (grad(lambda x: helper(x)), x),
    "value": (value_and_grad(helper), x),
    "jacobian": (jacobian(helper), x),
    "hessian": (hessian(helper), x),
    "hvp": (hvp(helper), x, x),
    "recursive": (power.gradient, 2.0, 3),
    "checkpoint": (grad(block), 3.0),
    "method": (Model(3.0).loss.gradient, 2.0),
    "model": (Model.loss.gradient, Model(3.0), 2.0),
    "constructor": (grad(lambda w: Model(w).apply(2.0)), 3.0),
    "rebuild": (grad(lambda flat: rebuild(flat).apply(2.0)), flat),
    "argument": (grad(lambda x, thing: thing.apply(x)), 2.0, OnlyAnArgument()),
    "rules": (grad(lambda x: clipped(x) + frozen(x) + np.floor(x)), 2.5),
    "library rule": (grad(library.uses_it), 1.0),
    "refusal": (grad(refused), x),
}
sent = {name: [cloudpickle.dumps(part) for part in call] for name, call in calls.items()}
with open("sent.pickle", "wb") as file:
    pickle.dump(sent, file)
""",
]
EXPECTED = {
    "lambda": [6, 24],
    "value": [18, 6, 24],
    "jacobian": [6, 24],
    "hessian": [12, 0, 0, 24],
    "hvp": [12, 48],
    "recursive": [12],
    "checkpoint": [6],
    "method": [36],
    "model": [24, 2, 36],
    "constructor": [12],
    "rebuild": [12, 1],
    "argument": [12],
    "rules": [1.5],
    "library rule": [15],
}
NOTEBOOK = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
for cell in json.load(open("cells.json")):
    shell.run_cell(cell).raise_error()
"""
RECEIVER = """
import json, pickle, pullback
from pullback.settings import settings
settings.strict, found = True, {}
for name, parts in pickle.load(open("sent.pickle", "rb")).items():
    function, *args = map(pickle.loads, parts)
    try:
        found[name] = pullback.destructure(function(*args))[0].tolist()
    except pullback.DifferentiationError as error:
        found[name] = str(error)
print(json.dumps(found))
"""


@pytest.mark.parametrize("sender", ["script", "notebook"])
def test_source_and_rules_travel(sender, tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    written = tmp_path / ("script.py" if sender == "script" else "cells.json")
    written.write_text("".join(CELLS) if sender == "script" else json.dumps(CELLS))
    finish(start(*([written] if sender == "script" else ["-c", NOTEBOOK]), cwd=tmp_path, IPYTHONDIR=str(tmp_path)))
    written.unlink()
    found = json.loads(finish(start("-c", RECEIVER, cwd=tmp_path))[-1])
    assert "return math.nextafter(*bytes(x))" in found.pop("refusal")
    assert found == EXPECTED


POOLS = """
import multiprocessing, joblib, library
from pullback import DifferentiationError, differentiable, grad, rrule

@differentiable
def cube(x):
    return x**3

def halved(x):
    return x

def halving(x):
    return x, lambda dy: (dy / 2,)

def doubled(x):
    return x

rrule(doubled)(lambda x: (x, lambda dy: (2 * dy,)))

if __name__ == "__main__":
    rrule(halved)(halving)
    rrule(library.quantise)(lambda x: (2 * x, lambda dy: (5 * dy,)))
    functions = [grad(cube), grad(doubled), grad(halved), grad(library.uses_it)]
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print([pool.apply(f, [2.0]) for f in functions[:3]])
            assert pool.apply(cube.gradient, [2.0]) == (12.0,)
            try:
                print(pool.apply(functions[3], [2.0]))
            except DifferentiationError as error:
                print(error.reason)
    print(joblib.Parallel(2)(joblib.delayed(f)(2.0) for f in [*functions, grad(lambda x: x * cube(x))]))
"""


def test_multiprocessing_and_joblib(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    (tmp_path / "script.py").write_text(POOLS)
    forked, inherited, spawned, refusal, parallel = finish(start("script.py", cwd=tmp_path))
    assert forked == spawned == "[12.0, 2.0, 0.5]"
    assert inherited == "15.0"
    assert "library.quantise" in refusal and "could not be sent" in refusal
    assert parallel == "[12.0, 2.0, 0.5, 15.0, 32.0]"


# ---- Dask

CLUSTER = """
import os, runpy, signal, sys
import numpy as np, psutil
from pullback import destructure, value_and_grad

example = runpy.run_path(sys.argv[1], run_name="example")
model, data = example["make_problem"](6, 20)
slope = value_and_grad(example["squared_error"])
expected = destructure(slope(model, tuple(map(np.concatenate, zip(*data)))))[0]

def fatal(model, shard):
    if np.array_equal(shard[1], data[3][1]) and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return slope(model, shard)

with example["connect"]() as client:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    print(sorted({c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"}))
    with example["connect"](client.scheduler.address) as second:
        example["train"](second, steps=3, shards=2, rows=20)
    found = example["summed"](client, fatal, model, example["place"](client, data))
    np.testing.assert_allclose(destructure(found)[0], expected, rtol=1e-11)
    print(os.path.exists("killed"), found[1]["hidden"].weight.shape)
"""


def test_the_dask_example_equals_one_process_also_when_a_worker_is_killed(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "sharded_gradient.py"
    listening, difference, first, last, killed = finish(start("-c", CLUSTER, example, cwd=tmp_path))
    assert listening == "['127.0.0.1']"
    assert float(difference.split()[-1]) < 1e-10
    assert float(last.split()[-1]) < float(first.split()[-1])
    assert killed == "True (3, 16)"
