"""Source is found wherever a function was written, and is trusted only if it is what was compiled."""

import ast
import doctest
import importlib
import io
import itertools
import linecache
import os
import pdb
import py_compile
import re
import subprocess
import sys
import textwrap
import traceback
import zipfile
from dataclasses import InitVar, dataclass, field
from functools import wraps
from pathlib import Path

import gast
import numpy as np
import pytest

import pullback
from pullback import DifferentiationError, grad
from pullback.syntax import build, printing

CORPUS = sorted((Path(__file__).parents[1] / "corpus" / "cases").glob("*.py"))
_serial = itertools.count()


@pytest.fixture(params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives a function that saves text or bytes as a module, and imports it."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def load(content, zipped=False):
        content = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        names.append(name := f"saved_module_{next(_serial)}")
        if zipped:
            with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
                archive.writestr(f"{name}.py", content)
        else:
            (tmp_path / f"{name}.py").write_bytes(content)
        monkeypatch.syspath_prepend(tmp_path / f"{name}.zip" if zipped else tmp_path)
        return importlib.import_module(name)

    yield load
    for name in names:
        sys.modules.pop(name, None)


def python(*arguments, stdin=None):
    path = os.pathsep.join([str(Path(pullback.__file__).parents[1]), *sys.path])
    done = subprocess.run(
        [sys.executable, *arguments],
        input=stdin,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def assert_right(f, x=0.7):
    value, slope = pullback.value_and_grad(f)(x)
    assert value == pytest.approx(f(x), rel=1e-12)
    assert slope == pytest.approx((f(x + 1e-6) - f(x - 1e-6)) / 2e-6, rel=1e-6)


# ---- Files as people save them

MODEL = '''\
import numpy as np

def build():
    def f(x):
        label = """größe
flush left
"""
# a flush-left comment
        größe = np.sin(x) * \\
len(label)
        square, cube = ("é", lambda t: t * t)[1], ("é", lambda t: t**3)[1]
        return square(größe) + 2 * cube(x)
    return f

f = build()
'''
SAVED = {
    "utf-8": MODEL.encode(),
    "crlf": MODEL.replace("\n", "\r\n").encode(),
    "cr": MODEL.replace("\n", "\r").encode(),
    "mixed line ends": MODEL.replace("\n", "\r\n", 5).encode(),
    "bom": MODEL.encode("utf-8-sig"),
    "bom and crlf": MODEL.replace("\n", "\r\n").encode("utf-8-sig"),
    "latin-1": f"# -*- coding: latin-1 -*-\n{MODEL}".encode("latin-1"),
    "cp1252 on line 2": f"#!/usr/bin/python\n# coding=cp1252\n# 5 €\n{MODEL}".encode("cp1252"),
    "tabs": MODEL.replace("    ", "\t").encode(),
    "form feeds": MODEL.replace("\n\n", "\n\f\n").replace("    return f", "\f    return f").encode(),
    "separators in text": MODEL.replace("flush", "fl\f\x1c\x85\u2028ush").encode(),
    "no final newline": MODEL.rstrip().encode(),
    "names that normalise": MODEL.replace("größe", "\N{MICRO SIGN}\N{LATIN SMALL LIGATURE FI}").encode(),
}


@pytest.mark.parametrize("zipped", [False, True], ids=["file", "zip"])
@pytest.mark.parametrize("saved", SAVED)
def test_files_as_people_save_them(load, form, saved, zipped):
    assert_right(load(SAVED[saved], zipped).f)


@pytest.mark.parametrize("zipped", [False, True], ids=["file", "zip"])
@pytest.mark.parametrize("saved", SAVED)
def test_the_users_exception_has_its_own_line(load, form, saved, zipped):
    module = load(SAVED[saved].replace(b"2 * cube(x)", b"cube(x) / float(x - x)"), zipped)
    lines = []
    for f in (module.f, grad(module.f)):
        with pytest.raises(ZeroDivisionError) as caught, np.errstate(divide="ignore"):
            f(0.7)
        lines.append([entry.lineno for entry in caught.traceback if module.__name__ in str(entry.path)][-1])
    assert lines[0] == lines[1]


def test_a_file_found_by_a_relative_path(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8")
    namespace = {"__file__": str(tmp_path / "model.py")}
    exec(compile(MODEL, "elsewhere/model.py", "exec"), namespace)
    assert_right(namespace["f"])


# ---- Where in a file

FUNCTIONS = {
    "lambdas on a line": "fs = [lambda x: x * x, lambda x: 3 * x, lambda x: x * x, lambda x: x]",
    "constant lambdas": "a, b = lambda: 2.0, lambda: 3.0; fs = [lambda x: a() * x + b(), lambda x: 1.0]",
    "curried": "g = lambda a: lambda b: lambda x: a * x**b; fs = [g(2.0)(3), lambda x: g(x)(2)(x)]",
    "lambda as a default": "fs = [lambda x, g=lambda x: x**3: g(x) * x]; fs += fs[0].__defaults__",
    "lambdas in a comprehension": "fs = [g for k in (2, 3) for g in (lambda x, k=k: x**k, lambda x: k * x)]",
    "lambdas made in the call": "fs = [lambda x: (lambda t: t * x)(x) + (lambda t: t / x)(2.0)]",
    "lambdas over lines": "fs = [lambda x: x * x, lambda x: (\n  x\n  ** 3), lambda x:\n  5 * x]",
    "lambdas in an f-string": "fs = []\nf'{fs.append(lambda x: x * x)} {fs.append(lambda x: x**3)}'",
    "lambda in a decorator": """
        fs = []
        def keep(g):
            fs.append(g)
            return lambda f: fs.append(f)
        @keep(lambda x: x**3)
        def f(x): return x * x
    """,
    "one name twice": """
        def f(x): return x * x
        fs = [f]
        def f(x): return x * x * x
        fs.append(f)
    """,
    "under statements": """
        try:
            import no_such_module
        except ImportError:
            if True:
                def f(x, /, k: "Undefined" = 3, *rest, scale=2.0, **options) -> float:
                    return scale * x**k
        fs = [f]
    """,
    "postponed annotations": """
        from __future__ import annotations
        def f(x: Undefined) -> Undefined:
            def g(t: Undefined):
                y: Undefined = t * t
                return y
            return g(x) * x
        fs = [f]
    """,
    "private names": """
        class _Model:
            __scale = 3.0
            def f(self, __x):
                import math as __math
                from math import cos as __cos
                def __helper(t):
                    return t * self.__scale
                class __Local:
                    __scale = 5.0
                    def __twice(this, t):
                        return this.__scale * t
                    def apply(this, t):
                        return this.__twice(t)
                match {"a": __x, "b": __x * __x}:
                    case {"a": __a, **__rest}:
                        total = __helper(__a) + __Local().apply(__rest["b"])
                return total * __math.sin(__x) * __cos(__x) * len(__helper.__name__ + __Local.__name__)
        fs = [_Model().f]
    """,
    "private base and decorator": """
        class Outer:
            def f(self, x):
                __base, __same = dict, lambda cls: cls
                @__same
                class Inner(__base):
                    def twice(this):
                        return 2 * super().__getitem__("x")
                return Inner(x=x * x).twice()
        fs = [Outer().f]
    """,
    "super": """
        class Base:
            def f(self, x): return x * x
        class Derived(Base):
            def f(self, x): return super().f(x) * x
            g = lambda self, x: super().f(x) + x
        fs = [Derived().f, Derived().g]
    """,
    "odd constants": f"""
        def f(x):
            big = 0x{"f" * 4000}
            return x * x * (big > 0) if 1 not in {{1e999 - 1e999, 2.0}} else x
        fs = [f]
    """,
}
if sys.version_info >= (3, 12):
    FUNCTIONS["type parameters"] = """
        def f[T: float](x: T) -> T:
            type Pair = tuple[T, T]
            def g[U](t: U) -> U: return t * x
            return g(x)
        class Box[T]:
            def f(self, x: T): return x * x * len(T.__name__)
        fs = [f, Box().f]
    """


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_anywhere_in_a_file(load, form, name):
    for f in load(FUNCTIONS[name]).fs:
        assert_right(f)


def test_decorated_and_nested_functions(form):
    def scaled(factor):
        def decorate(f):
            @wraps(f)
            def wrapper(*args, **kwargs):
                return factor * f(*args, **kwargs)

            return wrapper

        return decorate

    @scaled(2.0)
    @pullback.differentiable
    @scaled(
        3.0,
    )
    def f(x):
        @scaled(x)
        def inner(t):
            return t * x

        return inner(x)

    assert grad(f)(2.0) == 72.0


def test_generated_initialisers(form):
    @dataclass(slots=True)
    class Base:
        self: float
        gain: InitVar[float] = 2.0
        fixed: float = field(init=False, default=5.0)
        seen: list = field(default_factory=list)

        def __post_init__(this, gain):
            this.seen.append(gain * this.self)

    @dataclass(kw_only=True)
    class Derived(Base):
        größe: float = 1.0

    assert_right(lambda x: (d := Derived(x, x, größe=x)).seen[0] * d.größe + Base(x).fixed * x)


# ---- Rewritten by pytest


def test_a_function_whose_asserts_pytest_rewrote(form):
    def f(x):
        def checked(t):
            assert (y := t * x) > 0  # noqa: RUF018
            return y

        assert x > 0 and np.isfinite(x), "x must be positive"
        return checked(x) * x

    assert "@pytest_ar" in f.__code__.co_names
    assert grad(f)(2.0) == 12.0
    with pytest.raises(AssertionError, match="x must be positive"):
        grad(f)(-2.0)


def test_pytest_reporting_the_asserts_that_pass(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "from pullback import grad\n"
        "def f(x):\n    assert x > 0\n    return x * x\n"
        "def test_it():\n    assert grad(f)(2.0) == 4.0\n"
    )
    options = ["--disable-plugin-autoload", "-o", "enable_assertion_pass_hook=true"]
    assert "1 passed" in python("-m", "pytest", *options, str(tmp_path))


# ---- Shells


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """Gives a function that runs an IPython cell and returns its value."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))

    def run(text):
        outcome = shell.run_cell(textwrap.dedent(text), store_history=True)
        outcome.raise_error()
        return outcome.result

    run("from pullback import grad")
    yield run
    InteractiveShell.clear_instance()


def test_cells(cell, form):
    cell("import numpy as np\n%precision 3\ndef f(x):\n    return np.exp(x) * helper(x)")
    cell("def helper(x): return x")
    assert cell("grad(f)(0.0)") == 1.0
    assert cell("import math; a = 2; grad(lambda x: a * math.sin(x))(0.0)") == 2.0
    assert cell("import asyncio\nawait asyncio.sleep(0)\ngrad(lambda x: x * x)(3.0)") == 6.0
    assert cell(">>> def g(x):\n...     return 4 * x\n>>> grad(g)(1.0)") == 4.0


def test_redefined_cells(cell, form):
    cell("def helper(x): return 2 * x")
    cell("def f(x): return helper(x) * x\nold, df = helper, grad(f)")
    assert cell("df(1.0)") == 4.0
    cell("def helper(x): return 3 * x")
    assert cell("df(1.0), grad(old)(1.0)") == (6.0, 2.0)
    cell("def f(x): return helper(x) + x")
    assert cell("df(1.0), grad(f)(1.0)") == (6.0, 4.0)


def test_timed_cells(cell, form):
    cell("%%time\nimport math\n%precision 3\ndef f(x):\n    return 2 * math.sin(x)")
    cell("%%time\ndef g(x):\n    return 3 * x")
    assert cell("grad(f)(0.0), grad(g)(0.0)") == (2.0, 3.0)
    assert cell("%time grad(lambda x: x * x)(3.0)") == 6.0
    cell("seen = []\n%timeit -n 1 -r1 -q seen.append(grad(lambda x: x**3)(1.0))")
    cell("%%timeit -n1 -r1\ndef h(x):\n    return 7 * x\nseen.append(grad(h)(1.0))")
    cell("%%capture\nseen.append(grad(lambda x: 9 * x)(1.0))")
    cell("%prun -q seen.append(grad(lambda x: 11 * x)(1.0))")
    cell("%%timeit -n1 -r1 k = 13\nseen.append(grad(lambda x: k * x)(1.0))")
    cell("%%capture\n%time seen.append(grad(lambda x: 15 * x)(1.0))")
    assert cell("seen") == [3.0, 7.0, 9.0, 11.0, 13.0, 15.0]


def test_doctests(form):
    text = """
    >>> import numpy as np
    >>> def f(x):
    ...     return np.sin(x) * 2
    >>> float(grad(f)(0.0)), float(grad(lambda x: f(x) + x)(0.0))
    (2.0, 3.0)
    >>> import math; float(grad(lambda x: math.exp(x))(0.0))
    1.0
    """
    test = doctest.DocTestParser().get_doctest(text, {"grad": grad}, "example", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 4)


COMMAND = "import sys, pullback\ndef f(x):\n    return x**3\n{}\nprint('slope', pullback.grad(f)(2.0))"


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", COMMAND.format("")],
        ["-Bc" + COMMAND.format("sys.argv[:] = ['renamed']"), "-c", "an argument"],
    ],
    ids=["alone", "among arguments"],
)
def test_python_dash_c(arguments):
    assert "slope 12.0" in python(*arguments)


def test_asserts_stay_off_when_optimised():
    program = "import pullback\ndef f(x):\n    assert x < 0\n    return x**3\nprint(pullback.grad(f)(2.0))"
    assert python("-O", "-c", program).strip() == "12.0"


def test_the_prompt():
    typed = "import pullback\ndef f(x):\n    return x**3\n\nprint('slope', pullback.grad(f)(2.0))\n"
    shown = python("-i", stdin=typed)
    assert ("slope 12.0" if sys.version_info >= (3, 13) else "its source is not available") in shown


# ---- Edited since import

IMPORTED = "def f(x):\n    return 2 * x * x\n"
EDITS = {
    "a constant": (IMPORTED, IMPORTED.replace("2", "3")),
    "an operator": (IMPORTED, IMPORTED.replace("x * x", "x + x")),
    "a syntax error": (IMPORTED, IMPORTED + "def ("),
    "a null byte": (IMPORTED, IMPORTED + "\0"),
    "an unknown encoding": (IMPORTED, "# coding: nonsense\n" + IMPORTED.replace("2", "3")),
    "emptied": (IMPORTED, ""),
    "the sign of zero": (
        "import math\ndef f(x):\n    return x * math.copysign(1, 0.0)\n",
        "import math\ndef f(x):\n    return x * math.copysign(1, -0.0)\n",
    ),
    "an inner function": ("f = lambda x: (lambda t: 2 * t)(x)", "f = lambda x: (lambda t: 3 * t)(x)"),
    "a star": ("def f(x, *r):\n    return x * (r == ())", "def f(x, **r):\n    return x * (r == ())"),
    "an inner star": (
        "f = lambda x: (lambda *r: x * (r == ()))()",
        "f = lambda x: (lambda **r: x * (r == ()))()",
    ),
    "a member of a set": (
        "def f(x):\n    for k in {1}:\n        return x * isinstance(k, int)",
        "def f(x):\n    for k in {1.0}:\n        return x * isinstance(k, int)",
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_function_is_refused(load, form, edit):
    before, after = EDITS[edit]
    module = load(before)
    Path(module.__file__).write_text(after)
    with pytest.raises(DifferentiationError, match="has changed since it was imported") as caught:
        grad(module.f)(1.0)
    assert module.__file__ in str(caught.value)
    assert "reload" in caught.value.remedy


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (IMPORTED, "# A comment\n\n" + IMPORTED),
        (IMPORTED, IMPORTED.replace("2", "3") + IMPORTED),
        ("def f(x, k=2):\n    return k * x", "def f(x, k=3):\n    return k * x"),
        ("f, g = lambda x: 2 * x, lambda x: 3 * x", "f, g = lambda x: 3 * x, lambda x: 2 * x"),
    ],
    ids=["moved", "displaced", "a default", "swapped"],
)
def test_an_edit_that_leaves_the_code_alone(load, form, before, after):
    module = load(before)
    Path(module.__file__).write_text(after)
    assert_right(module.f)


def test_an_edit_after_first_use_and_a_reload(load, form):
    module = load(IMPORTED)
    old = module.f
    assert grad(old)(1.0) == 4.0
    Path(module.__file__).write_text(IMPORTED.replace("2", "30"))
    linecache.clearcache()
    assert grad(old)(np.float32(1)) == 4.0
    assert grad(importlib.reload(module).f)(1.0) == 60.0
    assert grad(old)(1.0) == 4.0


def test_a_reload_after_an_edit_that_keeps_size_and_time(load, form):
    module = load(IMPORTED)
    assert grad(module.f)(1.0) == 4.0
    before = os.stat(module.__file__)
    Path(module.__file__).write_text(IMPORTED.replace("2", "3"))
    os.utime(module.__file__, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert grad(importlib.reload(module).f)(1.0) == 6.0


def test_code_replaced_in_place_as_autoreload_does(load, form):
    module = load(IMPORTED)
    old, df = module.f, grad(module.f)
    assert df(1.0) == 4.0
    Path(module.__file__).write_text(IMPORTED.replace("2", "30"))
    old.__code__ = importlib.reload(module).f.__code__
    assert df(1.0) == 60.0


def test_an_error_quotes_the_line_that_was_compiled(load, form):
    module = load("def f(x):\n    return x if x > 0 else x.as_integer_ratio()[0]\n")
    assert grad(module.f)(1.0) == 1.0
    Path(module.__file__).write_text("# A comment\n# and another\n")
    linecache.checkcache(module.__file__)
    with pytest.raises(DifferentiationError, match=r"line 2, in f\n    return x if x > 0"):
        grad(module.f)(-1.0)


def test_a_function_beside_one_that_is_too_deep(load, form):
    assert_right(load(IMPORTED + "def deep(x):\n    return x" + " + x" * 1500).f)


# ---- Tracebacks and debuggers


def test_a_traceback_shows_the_users_lines(load, form):
    module = load("def helper(x):\n    return x / (x - x)\ndef f(x):\n    return 2 * helper(x)\n")
    with pytest.raises(ZeroDivisionError) as caught:
        grad(module.f)(1.0)
    frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == module.__file__]
    assert [(frame.name, frame.line) for frame in frames] == [
        ("f", "return 2 * helper(x)"),
        ("helper", "return x / (x - x)"),
    ]


@pytest.mark.parametrize("saved", SAVED)
def test_a_refusal_in_an_archive_quotes_its_line(load, saved):
    module = load(SAVED[saved].replace(b"2 * cube(x)", b"x.as_integer_ratio()[0]"), zipped=True)
    with pytest.raises(DifferentiationError, match=r"in f\n    return square\(.*as_integer_ratio.*\n +\^+\n"):
        grad(module.f)(0.7)


def stepped_through(function, *args):
    """The file and text of each line that pdb shows, stepping through a call."""
    shown = io.StringIO()
    debugger = pdb.Pdb(stdin=io.StringIO("step\n" * 3000 + "continue\n"), stdout=shown, nosigint=True, readrc=False)
    tracer = sys.gettrace()
    try:
        debugger.runcall(function, *args)
    finally:
        sys.settrace(tracer)
    return re.findall(r"> (.*?)\(\d+\).*\n-> (.*)", shown.getvalue())


def test_pdb_steps_through_generated_code(load, use_form):
    use_form("static")
    df = grad(load("import math\ndef f(x):\n    y = math.sin(x)\n    return y * x\n").f)
    df(1.0)
    lines = [text for file, text in stepped_through(df, 1.0) if file.startswith("<pullback ")]
    assert any("sin(x)" in line for line in lines)
    assert any("cos(x)" in line for line in lines)
    assert "def back(dy):" in lines


def test_pdb_shows_the_users_lines_in_dynamic_form(load, use_form):
    use_form("dynamic")
    module = load("def f(x):\n    y = x * x\n    return y * x\n")
    grad(module.f)(1.0)
    lines = {text for file, text in stepped_through(grad(module.f), 1.0) if file == module.__file__}
    assert lines >= {"y = x * x", "return y * x"}


# ---- No source


def assert_no_source(f):
    with pytest.raises(DifferentiationError, match="its source is not available") as caught:
        grad(f)(1.0)
    assert "in a file" in caught.value.remedy
    return str(caught.value)


def test_no_source_for_eval(form):
    made = eval("lambda unseen: unseen * unseen if unseen > 0 else 0.0")
    assert_no_source(made)
    assert "made(x) + 1" in assert_no_source(lambda x: made(x) + 1)
    assert grad(lambda x: made(3.0) * x)(1.0) == 9.0


def test_no_source_for_a_deleted_file(load, form):
    module = load(IMPORTED)
    os.remove(module.__file__)
    assert_no_source(module.f)


def test_no_source_for_bytecode_alone(tmp_path, monkeypatch, form):
    (tmp_path / "original.py").write_text(IMPORTED)
    py_compile.compile(str(tmp_path / "original.py"), str(tmp_path / "shipped.pyc"))
    (tmp_path / "original.py").unlink()
    spec = importlib.util.spec_from_file_location("shipped", tmp_path / "shipped.pyc")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert_no_source(module.f)


# ---- Printing

AWKWARD = '''
def f(x, table):
    """One line,
    and another."""
    class Local:
        """One line,
        and another."""
    key = (0,)
    match x.shape:
        case (n, *_) if n > -1:
            for _ in range(2):
                x = x * (-2) ** 2 + (-1.5).real - -x
        case _:
            pass
    try:
        print(f"{x[0]!r:>{n}} {{}} {'a'}\\n", f'"{n}"', 1e999, -1j, ...)
    except* ValueError as group:
        table[*key, 1:] = group
    return x[*key] + table[*key, 0] + x[(n := 0)] + (-1) ** n
'''
SNIPPETS = [
    AWKWARD,
    "x = {**(a or b), 1: (yield)}; f(*(a or b), **(c or d)); [*(a if b else c)]",
    "x[a:b, ::c, (d, e), (yield), (f := 1)]; x[()]; x[a,]; x[(lambda: 1):(g := 2)]",
    "lambda a, /, b=(c := 1), *, d, e=(1, 2): (a, b); (lambda: 1)(); (a if b else c)[0]",
    "(-a) ** -b; -(a**b); (a**b) ** c; a - (b - c); (a < b) < c; not (a and b); (a or b) or c",
    "with (a, b): pass\nwith (a, b) as c, (d := e): pass\nwith (yield): pass",
    "[a for a in (b if c else d) if (e := a) if (lambda: 1)]; f((a for a in b), c); {(a := 1): (b := 2)}",
    "(a): int = 1; b: (c, d) = (yield); del (a, b), [c]; assert (a, b), (c, d); raise (a, b) from (c, d)",
    "async def f(a, /, *b: c, d: e = 1, **g) -> (h, i):\n  await (a + b); (await a) ** 2; -(await a)",
    "for a in (yield), *b: pass\nelse:\n  if a: pass\n  else:\n    if b: pass\n    c",
    "@(a := b)\n@(c, d)\ndef f(): return (yield from (a, b))",
    "u'a'; b'\\n'; '\\ud800'; '\\''; 1 .real; 1e999j; from .. import a; from .b import c as d",
    "match a:\n  case 1:\n    def f():\n      'a\\n b'\n    x = f'''{a}\n b'''",
]


def assert_prints_as_itself(statements):
    printed = printing.to_source([gast.ast_to_gast(statement) for statement in statements])
    assert list(map(ast.dump, ast.parse(printed).body)) == list(map(ast.dump, statements)), printed


@pytest.mark.parametrize("path", CORPUS, ids=lambda path: path.stem)
def test_the_corpus_prints_as_itself(path):
    for statement in ast.parse(path.read_bytes()).body:
        for part in [statement, *(statement.body if isinstance(statement, ast.ClassDef) else [])]:
            assert_prints_as_itself([part])


@pytest.mark.parametrize("text", SNIPPETS, ids=range(len(SNIPPETS)))
def test_awkward_syntax_prints_as_itself(text):
    assert_prints_as_itself(ast.parse(text).body)


@pytest.mark.parametrize("value", [-2, -0.0, -1.5, -2j, 1 - 2j, complex(1, -0.0), float("-inf"), float("nan")])
@pytest.mark.parametrize("template", ["c ** 2", "2 ** c", "c.real", "-c", "3 * c", "3 - c", "f'{c ** 2}'"])
def test_a_computed_constant_prints_as_one_operand(template, value):
    class Substitute(gast.NodeTransformer):
        def visit_Name(self, node):
            return gast.Constant(value, None)

    printed = printing.to_source(Substitute().visit(gast.parse(template)).body)
    results = []
    for text in (printed, template):
        try:
            results.append(repr(eval(text, {"c": value})))
        except ArithmeticError as error:
            results.append(type(error))
    assert results[0] == results[1], printed


def test_a_huge_integer_prints():
    assert eval(printing.to_source([gast.Expr(gast.Constant(-(16**4000), None))])) == -(16**4000)


@pytest.mark.parametrize("text", ["match a:\n  case 1: b", "try: b\nexcept* E: c", "class A: b", "if a: b"])
def test_comments_print_in_any_block(text):
    tree = gast.parse(text)
    block = getattr(tree.body[0], "cases", tree.body)[0].body
    block[:0] = [printing.comment("one\ntwo"), build.assign(build.name("d"), build.constant(1))]
    assert "    # one two\n" in printing.to_source(tree.body)


def test_the_source_of_a_dynamic_function_compiles(load):
    text = pullback.source(load(AWKWARD).f, np.ones(2), np.ones((2, 2)))
    assert "dynamic form" in text
    compile(text, "<printed>", "exec")
