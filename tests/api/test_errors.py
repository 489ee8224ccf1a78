"""What a refusal says, what becomes of the user's exceptions, and the limits."""

import contextlib
import itertools
import linecache
import pickle
import struct
import sys
import traceback

import numpy as np
import pytest

from pullback import DifferentiationError, grad, gradient, pullback, source, tree
from pullback.settings import settings
from pullback.syntax import depth as stack

_serial = itertools.count()


@pytest.fixture(autouse=True, params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)


@pytest.fixture
def define(monkeypatch):
    """Gives a function that runs text as a notebook cell does, and returns its `f`."""

    def define(text):
        filename = f"<cell {next(_serial)}>"
        monkeypatch.setitem(linecache.cache, filename, (len(text), None, text.splitlines(True), filename))
        exec(compile(text, filename, "exec"), namespace := {"__name__": "__main__", "np": np, "struct": struct})
        return namespace["f"]

    return define


def refusal(f, *args):
    with pytest.raises(DifferentiationError) as caught:
        grad(f)(*args)
    return caught.value


# ---- Messages

CHAIN = """\
def inner(x):
    größe = len("é") + len(struct.pack("d", x))
    return größe * x

def middle(x):
    return 1 + inner(2 * x)

def f(x):
    return middle(x) * x
"""


def test_the_layout_of_a_refusal(define):
    f = define(CHAIN)
    error, file = refusal(f, 1.0), f.__code__.co_filename
    assert "struct.pack" in error.reason and error.remedy
    assert str(error).splitlines() == [
        error.reason,
        f'  File "{file}", line 9, in f',
        "    return middle(x) * x",
        "           ^^^^^^^^^",
        f'  File "{file}", line 6, in middle',
        "    return 1 + inner(2 * x)",
        "               ^^^^^^^^^^^^",
        f'  File "{file}", line 2, in inner',
        '    größe = len("é") + len(struct.pack("d", x))',
        "                           ^^^^^^^^^^^^^^^^^^^",
        f"What to do: {error.remedy}",
    ]


def test_an_expression_over_several_lines_is_marked_to_the_end_of_the_first(define):
    f = define("def f(x):\n\treturn x * len(struct.pack('d',\n\t\tx))\n")
    assert "    return x * len(struct.pack('d',\n                   ^^^^^^^^^^^^^^^^\n" in str(refusal(f, 1.0))


def test_a_long_chain_keeps_its_two_ends(define):
    f = define(CHAIN + "def down(x, n):\n    return down(x, n - 1) if n else inner(x)\nf = lambda x: down(x, 100)\n")
    calls = [line for line in str(refusal(f, 1.0)).splitlines() if line.startswith("  File")]
    assert len(calls) < 20
    assert calls[0].endswith("in <lambda>") and calls[-1].endswith("in inner")


def test_a_refusal_pickles_with_its_message(define):
    error = refusal(define(CHAIN), 1.0)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_bad_arguments_are_also_the_usual_exceptions():
    with pytest.raises(TypeError, match="real scalar"):
        grad(np.sin)(np.ones(2))
    with pytest.raises(ValueError, match="out of range"):
        grad(np.sin, 1)(1.0)


# ---- What is not refused


def test_an_untaken_branch_and_a_constant_call_refuse_nothing():
    def f(x):
        if x < 0:
            return struct.unpack("d", struct.pack("d", x))[0]
        return x * len(struct.pack("d", 1.0))

    assert grad(f)(1.0) == 8.0
    assert "struct.pack" in refusal(f, -1.0).reason
    assert grad(f)(1.0) == 8.0


def test_the_users_handler_cannot_turn_a_refusal_into_a_zero():
    def f(x):
        try:
            return struct.unpack("d", struct.pack("d", x))[0]
        except Exception:
            return 0.0

    assert "struct.pack" in refusal(f, 1.0).reason


# ---- The user's exceptions


class Diverged(Exception):
    pass


def diverges(x):
    if x[0] > 0:
        raise Diverged("step", 3) from KeyError("cause")
    return x[0]


def interrupted(x):
    if x[0] > 0:
        raise KeyboardInterrupt
    return x[0]


FAILING = {
    "own class": diverges,
    "interrupt": interrupted,
    "index": lambda x: x[7],
    "key": lambda x: {"a": x}["b"],
    "shapes": lambda x: np.sum(x + np.ones(5)),
    "attribute": lambda x: x.missing,
    "name": lambda x: x[0] * undefined,  # noqa: F821
    "division": lambda x: float(x[0]) / 0,
    "singular": lambda x: np.linalg.inv(np.outer(x, x))[0, 0],
    "arguments": lambda x: diverges(x, x),
}


@pytest.mark.parametrize("name", FAILING)
def test_exceptions_are_those_of_the_plain_call(name):
    seen = []
    for call in (FAILING[name], grad(FAILING[name])):
        with pytest.raises((Exception, KeyboardInterrupt)) as caught:
            call(np.ones(2))
        lines = [frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
        seen.append((caught.type, caught.value.args, repr(caught.value.__cause__), lines))
    assert seen[0] == seen[1]


def test_effects_before_an_exception_happen_once(capsys):
    def f(x):
        print("started")
        x *= 2
        return x[7]

    x = np.ones(2)
    with pytest.raises(IndexError) as caught:
        pullback(f, x)
    assert (x.tolist(), capsys.readouterr().out) == ([2.0, 2.0], "started\n")
    assert "return x[7]" in "".join(traceback.format_exception(caught.value))


def test_endless_recursion_is_a_recursion_error():
    def f(x):
        return 2 * f(x)

    with pytest.raises(RecursionError):
        grad(f)(1.0)


# ---- Limits


def long_sum(terms):
    return "def f(x):\n    return x" + " + x" * (terms - 1)


def elif_chain(branches):
    cases = "".join(f"    elif x < -{at}: y = {at} * x\n" for at in range(1, branches))
    return f"def f(x):\n    if x < -1e9: y = x\n{cases}    else: y = x * x\n    return y"


def nested(depth, opening):
    blocks = "".join(" " * at + opening + "\n" for at in range(1, depth + 1))
    return f"def f(x):\n{blocks}{' ' * (depth + 1)}x = x * x\n return x"


WITHIN_LIMITS = {
    "terms": (long_sum(2000), 2000.0),
    "chains in chains": ("def f(x):\n    return x" + " + x" * 400 + " - (x" + " + x" * 200 + ")", 200.0),
    "terms in a comprehension": ("def f(x):\n    return [t for t in [x" + " + x" * 499 + "]][0]", 500.0),
    "calls": ("def f(x):\n    return " + "abs(" * 150 + "x" + ")" * 150, 1.0),
    "elifs": (elif_chain(500), 2.0),
    "ifs": (nested(90, "if x > 0:"), 2.0),
    "loops": (nested(18, "for _ in range(int(x > 0)):"), 2.0),
    "recursion": ("def f(x, n=700):\n    return x + f(x, n - 1) if n else x", 701.0),
    "lines": ("def f(x):\n    y = x\n" + "    y = y + x\n" * 2000 + "    return y", 2001.0),
}


@pytest.mark.parametrize("name", WITHIN_LIMITS)
def test_code_within_the_documented_limits(define, name):
    text, expected = WITHIN_LIMITS[name]
    limit = sys.getrecursionlimit()
    assert grad(define(text))(1.0) == expected
    assert sys.getrecursionlimit() == limit


@pytest.fixture
def small_stack(monkeypatch):
    """How deep a function Python itself compiles depends on its version, so the transform gets less room instead."""
    monkeypatch.setattr(stack, "_LIMIT", 1000)


@pytest.mark.parametrize("text", [long_sum(600), elif_chain(400)], ids=["terms", "elifs"])
def test_code_that_is_too_deep_is_refused(define, small_stack, text):
    f = define(text)
    error = refusal(f, 1.0)
    assert "nested too deeply" in error.reason and f.__code__.co_filename in error.reason
    assert "split" in error.remedy


def test_a_higher_recursion_limit_admits_deeper_code(define, small_stack):
    f, limit = define(long_sum(600)), sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    try:
        assert grad(f)(1.0) == 600.0
        assert sys.getrecursionlimit() == 5000
    finally:
        sys.setrecursionlimit(limit)


def test_deep_code_on_constants_runs_untouched(define, small_stack):
    deep = define(long_sum(600))
    assert grad(lambda x: x * deep(1.0))(1.0) == 600.0


def wrapped(value, depth):
    for _ in range(depth):
        value = [value]
    return value


def innermost_squared(value):
    while isinstance(value, list):
        value = value[0]
    return value * value


def test_the_depth_of_arguments_and_results():
    assert grad(innermost_squared)(wrapped(3.0, 200)) == wrapped(6.0, 200)
    for depth in (201, 20_000):
        assert "argument 0 is nested over 200 deep" in refusal(innermost_squared, wrapped(3.0, depth)).reason
    with pytest.raises(DifferentiationError, match="the result is nested over 200 deep"):
        pullback(wrapped, 3.0, 201)


@contextlib.contextmanager
def at_most(calls):
    """Bounds work by Python calls, which do not depend on the machine's load as time does."""
    count, profiler = itertools.count(), sys.getprofile()

    def profile(frame, event, _):
        if event == "call" and next(count) > calls:
            pytest.fail(f"over {calls} calls", pytrace=False)

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(profiler)


@pytest.mark.parametrize("depth", [7, 15])
def test_the_work_for_nested_loops_is_not_exponential(define, depth):
    """The total changes type, and the inner variables start unbound, so each loop needs a second round."""
    loops = "".join(" " * at + f"for i{at} in range(n if {at % 5 == 0} else n - 1):\n" for at in range(1, depth + 1))
    body = " " * (depth + 1) + f"t = x * i{depth - depth % 5}; total = total + t * x"
    f = define(f"def f(x, n):\n total = 0\n{loops}{body}\n return total + t")
    grad(define(long_sum(2)))(1.0)
    with at_most(3_000_000):
        assert grad(f)(3.0, 2) == 6.0 * 2 ** (depth // 5 - 1) + 1
    assert ("dynamic form" not in source(f, 3.0, 2)) == settings.static


def test_an_argument_with_too_many_paths_is_refused_quickly():
    calls = []
    nodes = [{"weight": 1.0} for _ in range(30)]
    for node in nodes:
        node["neighbours"] = list(nodes)
    with pytest.raises(DifferentiationError, match="too many cycles"), at_most(1_000_000):
        gradient(lambda graph: calls.append(1) or graph[0]["weight"], nodes)
    assert not calls
    assert grad(lambda x, graph: x * graph[0]["weight"])(2.0, nodes) == 1.0


def test_too_many_paths_are_refused_when_the_function_itself_is_static(monkeypatch):
    flatten, walks = tree.flatten, itertools.count()

    def counted(*args, **kwargs):
        if next(walks) > 10:
            pytest.fail("the graph is walked again for each of its parts")
        return flatten(*args, **kwargs)

    monkeypatch.setattr(tree, "flatten", counted)
    monkeypatch.setattr(tree, "MAX_REPEATED_CONTAINERS", 1000)
    nodes = [{"weight": 1.0} for _ in range(30)]
    for node in nodes:
        node["neighbours"] = list(nodes)
    with pytest.raises(DifferentiationError, match="too many cycles"):
        gradient(lambda graph: graph[0]["weight"], nodes)


def test_large_containers_are_not_refused():
    table = {str(at): float(at) for at in range(2000)}
    assert grad(lambda p: sum(v * v for v in p.values()))(table) == {key: 2 * v for key, v in table.items()}
