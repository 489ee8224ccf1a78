"""A rule for one object reaches a worker, or the worker says that it may not have."""

import json

import pytest
from processes_kit import finish, start

LIBRARY = """
class Layer:
    def forward(self, x):
        return x * x
RULED, PLAIN = Layer(), Layer()
def imported(x):
    return RULED.forward(x) + 10 * PLAIN.forward(x)
def method(x, model):
    return model.forward(x)
def called(x, model):
    return model(x)
def both(x, first, second):
    return first.forward(x) + 10 * second.forward(x)
def rule(x):
    return x * x, lambda dy: (dy,)
"""
CLASSES = """
class Model:
    def __init__(self, size):
        self.size = size
    def forward(self, x):
        return x * x
    def __call__(self, x):
        return x * x
"""
SENDER = """
import functools, pickle, {pickler} as pickler
from library import *
from pullback import grad, rrule
{classes}
model, bent = Model(1), functools.partial(method, model=Layer())
for target in (model.forward, model, RULED.forward, bent):
    rrule(target)(rule)
calls = dict(
    imported=[grad(imported)],
    held=[grad(functools.partial(both, first=model, second=Model(1)))],
    method=[grad(method), model],
    called=[grad(called), model],
    partial=[grad(called), bent],
    other=[grad(method), Model(2)],
)
with open("sent.pickle", "wb") as file:
    pickle.dump([(name, list(map(pickler.dumps, parts))) for name, parts in calls.items()], file)
"""
RECEIVER = """
import json, pickle, warnings, pullback
warnings.simplefilter("error", pullback.DerivativeWarning)
found = {}
for name, parts in pickle.load(open("sent.pickle", "rb")):
    function, *args = map(pickle.loads, parts)
    try:
        found[name] = function(3.0, *args)
    except pullback.DerivativeWarning:
        found[name] = "warned"
    except pullback.DifferentiationError:
        found[name] = "refused"
print(json.dumps(found))
"""


@pytest.mark.parametrize("pickler", ["pickle", "cloudpickle"])
def test_a_rule_for_one_object(pickler, tmp_path):
    in_script = pickler == "cloudpickle"
    (tmp_path / "library.py").write_text(LIBRARY + ("" if in_script else CLASSES))
    (tmp_path / "script.py").write_text(SENDER.format(pickler=pickler, classes=CLASSES if in_script else ""))
    finish(start("script.py", cwd=tmp_path))
    found = json.loads(finish(start("-c", RECEIVER, cwd=tmp_path))[0])
    refused = dict.fromkeys(["method", "called", "partial"], "refused")
    assert found == {"imported": 61, "held": 61, "other": "warned", **refused}
