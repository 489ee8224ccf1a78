"""Functions without source that only hand values on, and refusals inside packages."""

import importlib
import sys

import numpy as np
import pytest
from slopes_kit import X, require_refused, require_right

import pullback


def inner(x, power=2, *rest, scale=1.0, **named):
    return scale * np.sum(x**power) + sum(rest) + sum(named.values())


def made(text, filename="<string>"):
    scope = {"inner": inner, "np": np}
    exec(compile(text, filename, "exec"), scope)
    return scope["f"]


@pytest.mark.parametrize(
    "text",
    [
        "def f(x, k): return inner(x, 3, scale=k)",
        "def f(*args, **kwargs): return inner(*args, **kwargs)",
        "def f(x, /, *rest, scale=2.0, **named): return inner(x, 3, *rest, scale=scale, extra=scale, **named)",
        "def f(x, k):\n    x = np.sin(x)\n    y = x.cumsum()\n    inner(y)\n    return inner(y, other=k)",
        "def outer(g):\n    return lambda x, k: g(np.array([k, k]), 3)\nf = outer(inner)",
        "f = eval('lambda x, k: inner(-x / k**2 - (1 - x[0])) + (-2.0) ** 2 * (k + 1).real')",
    ],
)
def test_a_wrapper_is_followed(text):
    f = made(text)
    require_right(lambda x: f(x * x, x[0]))


def test_a_special_method_may_be_a_property():
    class Cell:
        __setitem__ = property(lambda self: self.array.__setitem__)

    def loss(x):
        cell = Cell()
        cell.array = np.ones(6)
        cell[1:] = x[:5]
        return np.prod(cell.array)

    require_right(loss)


def test_a_method_may_be_bound_by_hand():
    class Cell:
        pass

    def loss(x):
        cell = Cell()
        cell.first = x[0]
        object.__setattr__.__get__(cell)("second", x[1] ** 2)
        return cell.first * cell.second + inner.__get__(x)(3) + np.ndarray.sum.__get__(x * x)()

    require_right(loss)


def test_the_bases_of_a_class_that_holds_active_values_can_be_listed():
    class Holder:
        pass

    def loss(x):
        Holder.value = x * x
        return np.sum(Holder.mro()[0].value) + len(Holder.__subclasses__())

    require_right(loss)


def test_a_file_that_has_not_changed_is_not_said_to_have():
    require_refused(made("def f(x): return inner(x) * 2", __file__), "not compiled from the text that this file has")


PACKAGE = """
import struct

class Model:
    def run(self, x):
        return _prepare(x)

def _prepare(x):
    return _step(x)

def _step(x):
    return struct.unpack("d", struct.pack("d", x))[0]
"""


def test_a_refusal_in_a_package_has_a_way_out_that_works_from_outside(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "published.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    model = importlib.import_module("published").Model()

    def loss(x):
        return model.run(x[0]) ** 2

    with pytest.raises(pullback.DifferentiationError) as caught:
        pullback.grad(loss)(X)
    assert [call.function for call in caught.value.calls] == ["loss", "_step"]
    lines = [line.strip() for line in caught.value.remedy.splitlines()[1:3]]
    exec("\n".join(lines), {"pullback": pullback, "rule": lambda self, x: (self.run(x), lambda dy: (None, dy))})
    del sys.modules["published"]
    require_right(loss, second=False)
