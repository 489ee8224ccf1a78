"""State that outlives a call, special cases and overflow: right, refused or warned of. Sound programs are silent."""

import ctypes
import functools
import hashlib
import math
import warnings
from collections import OrderedDict, defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

from pullback import (
    DerivativeWarning,
    DifferentiationError,
    check_gradient,
    checkpoint,
    compile_gradient,
    grad,
    hessian,
    hvp,
    jacobian,
    pullback,
    pushforward,
    stop_gradient,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

POINT = np.array([0.3, -1.2, 0.7])
MODES = {
    "reverse": lambda f: grad(f),
    "forward": lambda f: lambda x: pushforward(f, (x,), (x * 0 + np.linspace(1, 2, np.size(x)).reshape(np.shape(x)),)),
}
in_each_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture(params=["dynamic", "static"])
def form(request, use_form):
    use_form(request.param)


def energy(x):
    return np.sum(x**4)


def assert_warns_on_every_call(derivative, x, match):
    for _ in range(3):
        with pytest.warns(DerivativeWarning, match=match) as caught:
            derivative(x)
        text = str(caught.pop(DerivativeWarning).message)
        assert "test_warnings.py" in text and "What to do" in text


@dataclass(frozen=True)
class Point:
    first: float
    second: float


class Hashed:
    def __init__(self, values):
        self.values = values

    def __hash__(self):
        return hash(self.values.tobytes())


def forwarded(method):
    return lambda *args: method(*args)


def digest(holder):
    return hash(holder.values.tobytes())


class Decorated:
    __hash__ = forwarded(lambda self: hash(self.other.tobytes()))

    def __init__(self, values):
        self.other = values


class Helped:
    __init__ = Hashed.__init__

    def __hash__(self):
        return digest(self)


class Iterated:
    __init__ = Hashed.__init__

    def __iter__(self):
        return iter(self.values)

    def __hash__(self):
        return hash(tuple(self))


def rounded_first(x):
    return round(x[0] * 2.0, 9)


KEYS = {
    "value": lambda x: x[0],
    "tuple": lambda x: (tuple(x), "name"),
    "list": lambda x: tuple(x.tolist()),
    "object": lambda x: Point(x[0], x[1]),
    "hash": lambda x: hash(tuple(x)),
    "hash of an object": lambda x: hash((Hashed(2 * x), "name")),
    "decorated hash": lambda x: hash(Decorated(2 * x)),
    "hash by a helper": lambda x: hash(Helped(2 * x)),
    "hash of the items": lambda x: hash(Iterated(2 * x)),
    "text": lambda x: f"{x[0]:.12g}",
    "whole text": lambda x: f"{x[0] * 10:g}",
    "repr": lambda x: "at " + repr(x),
    "checksum": lambda x: hashlib.sha256(str(x).encode()).hexdigest(),
    "rounded": rounded_first,
    "rounded array": lambda x: tuple(np.round(x, decimals=8)),
    "rounded bytes": lambda x: x.round(8).tobytes(),
    "detached": lambda x: stop_gradient(x).tobytes(),
    "scaled": lambda x: int(x[0] * 1e9),
}


def keyed(key):
    memo = {}

    def cached(x):
        at = key(x)
        if at not in memo:
            memo[at] = energy(x)
        return memo[at] + x @ x

    return cached


@in_each_mode
@pytest.mark.parametrize("key", KEYS)
def test_a_cache_keyed_by_an_active_value(key, mode, form):
    f = keyed(KEYS[key])
    np.testing.assert_allclose(grad(f)(POINT), 4 * POINT**3 + 2 * POINT)
    assert_warns_on_every_call(MODES[mode](f), POINT, "key of a cache")


def by_get(memo, x):
    found = memo.get(x)
    if found is None:
        found = memo[x] = math.sin(x)
    return found


def by_setdefault(memo, x):
    return memo.setdefault(x, math.sin(x))


def by_exception(memo, x):
    try:
        return memo[x]
    except Exception:
        memo[x] = math.sin(x)
        return memo[x]


@pytest.mark.parametrize("table", [dict, OrderedDict])
@pytest.mark.parametrize("lookup", [by_get, by_setdefault, by_exception])
def test_each_way_to_look_a_key_up(lookup, table):
    f = functools.partial(lookup, table())
    f(1.0)
    with pytest.raises(DerivativeWarning):
        grad(f)(1.0)


def test_a_dict_of_positions_in_a_list_of_results():
    positions, results = {}, []

    def f(x):
        if x not in positions:
            positions[x] = len(results)
            results.append(x**3)
        return results[positions[x]]

    assert grad(f)(2.0) == 12
    assert_warns_on_every_call(grad(f), 2.0, "key of a cache")


def summed_by_memo(x):
    memo = {}
    for value in (x[0], x[1], x[0]):
        if value not in memo:
            memo[value] = np.sin(value)
        yield memo[value]


@in_each_mode
def test_equal_values_that_share_an_entry_within_one_call(mode):
    derivative = MODES[mode](lambda x: sum(summed_by_memo(x)))
    derivative(POINT)
    assert_warns_on_every_call(derivative, np.ones(3), "share one entry")


def differs(a, b):
    return np.abs(a - b).max() > 1e-12


MOVED = {
    "array_equal": lambda x, at: not np.array_equal(x, at),
    "allclose": lambda x, at: not np.allclose(at, x, rtol=0, atol=1e-14),
    "all": lambda x, at: not (x == at).all(),
    "any": lambda x, at: np.any(x != at),
    "norm": lambda x, at: np.linalg.norm(x - at) > 1e-10,
    "nonzero norm": lambda x, at: np.linalg.norm(x - at) != 0,
    "elementwise": lambda x, at: np.any(np.abs(x - at) > 1e-10),
    "difference": lambda x, at: (x - at).any(),
    "chain": lambda x, at: not -1e-12 < x[0] - at[0] < 1e-12,
    "functions": lambda x, at: not np.all(np.less(np.abs(x - at), 1e-9)),
    "builtin any": lambda x, at: any(x - at),
    "helper": lambda x, at: differs(at, x),
    "lists": lambda x, at: x.tolist() != at.tolist(),
    "elements": lambda x, at: any(x[i] != at[i] for i in range(3)),
    "copy": lambda x, at: not np.array_equal(x, at.copy()),
}


class Calculator:
    def __init__(self, moved):
        self.moved, self.at, self.energy = moved, np.full(3, 9.0), 0.0

    def __call__(self, x):
        if self.moved(x, self.at):
            self.at, self.energy = x.copy(), energy(x)
        return self.energy + x @ x


@in_each_mode
@pytest.mark.parametrize("moved", MOVED)
def test_recomputing_only_after_a_change(moved, mode, form):
    f = Calculator(MOVED[moved])
    for x in (POINT, np.zeros(3)):
        np.testing.assert_allclose(grad(f)(x), 4 * x**3 + 2 * x)
        assert_warns_on_every_call(MODES[mode](f), x, "unchanged")


class InPlace:
    def __init__(self):
        self.at, self.forces = np.zeros(3), np.zeros(3)

    def __call__(self, x):
        if not np.array_equal(x, self.at):
            self.at[:] = x
            self.forces[:] = x**3
        return np.sum(self.forces)


class Layered:
    """The test, the store and the read are in three methods."""

    def __init__(self):
        self.at, self.results = None, {}

    def changes(self, x):
        return ["all"] if self.at is None else ["positions"] if differs(self.at, x) else []

    def calculate(self, x):
        self.at = x.copy()
        self.results["energy"] = energy(x)

    def __call__(self, x):
        if self.changes(x):
            self.results = {}
        if "energy" not in self.results:
            self.calculate(x)
        return self.results["energy"]


class EarlyReturn:
    __slots__ = ("__key", "__value")

    def __init__(self):
        self.__key = self.__value = math.nan

    def __call__(self, x):
        if x[0] == self.__key:
            return self.__value
        self.__key, self.__value = x[0], energy(x)
        return self.__value


class ByHash:
    key = None

    def __call__(self, x):
        if (key := hash(tuple(x))) != self.key:
            self.key, self.value = key, energy(x)
        return self.value


class Listed:
    def __init__(self):
        self.seen, self.values = [], []

    def __call__(self, x):
        if tuple(x) not in self.seen:
            self.seen.append(tuple(x))
            self.values.append(energy(x))
        return self.values[self.seen.index(tuple(x))]


class Flagged:
    at = None

    def move(self, x):
        self.is_dirty, self.at = x[0] != self.at, x[0]

    @property
    def value(self):
        if self.is_dirty:
            setattr(self, "stored", np.exp(self.at))  # noqa: B010
        return self.stored

    def __call__(self, x):
        self.move(x)
        return self.value


class Advancing:
    time, value = 0.0, 1.0

    def __call__(self, x):
        if (time := x[0]) > self.time:
            self.time, self.value = time, np.exp(time)
        return self.value


class Scaled:
    at = None

    def __call__(self, x):
        if self.at is None or np.abs(2 * x - self.at).max() > 1e-9:
            self.at, self.value = 2 * x, energy(x)
        return self.value


class Tracker:
    at = value = None

    def has_moved(self, x):
        return self.at is None or differs(x, self.at)

    def update(self, x):
        self.at, self.value = x.copy(), energy(x)


def in_a_collaborator():
    trackers = [Tracker()]

    def f(x):
        for tracker in trackers:
            if tracker.has_moved(x):
                tracker.update(x)
        return tracker.value

    return f


def behind_a_function():
    calculator = Calculator(MOVED["array_equal"])
    return lambda x: calculator(x)


def in_a_closure():
    at = value = None

    def f(x):
        nonlocal at, value
        if at is None or not np.allclose(x, at):
            at, value = x.copy(), energy(x)
        return value

    return f


def in_a_dict():
    last = {"at": np.zeros(3), "value": 0.0}

    def f(x):
        state = last
        if np.max(np.abs(x - state["at"])) >= 1e-9:
            state["at"] = x.copy()
            state["value"] = energy(x)
        return state["value"]

    return f


@in_each_mode
@pytest.mark.parametrize(
    "make",
    [
        InPlace,
        Layered,
        EarlyReturn,
        ByHash,
        Listed,
        Flagged,
        Advancing,
        Scaled,
        in_a_collaborator,
        behind_a_function,
        in_a_closure,
        in_a_dict,
    ],
)
def test_each_way_to_keep_the_last_result(make, mode, form):
    f = make()
    f(POINT)
    assert_warns_on_every_call(MODES[mode](f), POINT, "unchanged")


def test_a_differentiated_object_that_holds_its_own_cache(form):
    f = Calculator(MOVED["array_equal"])
    f(POINT)
    assert_warns_on_every_call(lambda x: pullback(lambda f, x: f(x), f, x), POINT, "unchanged")


@pytest.mark.parametrize("outer", [hessian, jacobian, lambda f: grad(checkpoint(f)), lambda f: lambda x: hvp(f)(x, x)])
def test_a_stale_result_under_other_transforms(outer):
    f = Calculator(MOVED["norm"])
    f(POINT)
    with pytest.warns(DerivativeWarning, match="unchanged"):
        outer(f)(POINT)


def test_check_gradient_differentiates_after_a_plain_call():
    def remembers(x, memo={}):  # noqa: B006
        return memo.setdefault(tuple(x), energy(x))

    with pytest.warns(DerivativeWarning), pytest.raises(AssertionError, match="after a plain call"):
        check_gradient(remembers, POINT)


def address_holders(buffer):
    pointer = ctypes.cast(buffer.ctypes.data, ctypes.POINTER(ctypes.c_double))
    alias, view, address = np.ctypeslib.as_array(pointer, (3,)), memoryview(buffer), buffer.ctypes.data

    def copied_out():
        copy = (ctypes.c_double * 3)()
        ctypes.memmove(copy, address, 24)
        return copy[1]

    cells = (ctypes.c_double * 3).from_address(address)
    return [
        lambda: sum(cells),
        lambda: np.sum(cells),
        lambda: pointer[1],
        lambda: pointer.contents.value,
        lambda: np.sum(alias),
        lambda: view[1],
        copied_out,
    ]


@in_each_mode
@pytest.mark.parametrize("which", range(7))
def test_a_buffer_whose_address_was_taken_earlier(which, mode, form):
    buffer = np.zeros(3)
    read = address_holders(buffer)[which]

    def f(x):
        for i in range(3):
            buffer[i] = 2 * x[i]
        return read() * x[0]

    for _ in range(2):
        with pytest.raises((DerivativeWarning, DifferentiationError), match=r"test_warnings\.py"):
            MODES[mode](f)(POINT)


@in_each_mode
@pytest.mark.parametrize("power", [0.0, 2.0])
def test_a_special_case_inside_a_library(power, mode):
    derivative = MODES[mode](lambda p: np.sum(stats.yeojohnson(POINT, p)))
    derivative(power + 0.1)
    assert_warns_on_every_call(derivative, power, "special case")


LIBRARY = """
import numpy as np

def box_cox(x, power):
    if power == 0:
        return np.log(x)
    return (x**power - 1) / power

def symmetric_sum(a):
    if a[0, 0] != 1:
        raise ValueError
    return 2 * a[0, 1] if a[0, 1] == a[1, 0] else a[0, 1] + a[1, 0]
"""


@in_each_mode
def test_an_installed_package_that_static_code_could_inline(mode, form, tmp_path):
    path = tmp_path / "site-packages" / "transforms.py"
    path.parent.mkdir()
    path.write_text(LIBRARY)
    library = {"__name__": "transforms"}
    exec(compile(LIBRARY, path, "exec"), library)
    box_cox, symmetric_sum = library["box_cox"], library["symmetric_sum"]
    derivative = MODES[mode](lambda p: box_cox(2.0, p))
    derivative(0.5)
    assert_warns_on_every_call(derivative, 0.0, "special case")
    MODES[mode](lambda x: symmetric_sum(np.outer(x, x)))(np.array([1.0, 2.0]))
    with pytest.warns(DerivativeWarning):
        MODES[mode](lambda x: symmetric_sum(x))(np.ones((2, 2)))


SHORTCUTS = """
import math
import numpy as np

def shifted(v, tolerance=1e-8):
    if {test}:
        return 1.0
    return 1.0 + v[0] + v[1]

def corner(x):
    made = np.zeros((2, 2))
    made[0] = x
    return made[0, 0] * made[0, 1] if made[1, 0] == 0 else 0.0
"""


def installed(text, tmp_path):
    path = tmp_path / "site-packages" / "shortcuts.py"
    path.parent.mkdir()
    path.write_text(text)
    exec(compile(text, path, "exec"), library := {"__name__": "shortcuts"})
    return library


@in_each_mode
@pytest.mark.parametrize(
    "test",
    [
        "np.linalg.norm(2 * v) < tolerance",
        "np.abs(v + 1 - 1).max() < tolerance",
        "float(np.ptp(-v)) < tolerance",
        "math.sqrt(v[0] * v[0] + v[1] ** 2) < 1e-12",
        "v @ v < 1e-12",
    ],
)
def test_a_special_case_for_a_vector_of_no_length(test, mode, form, tmp_path):
    shifted = installed(SHORTCUTS.format(test=test), tmp_path)["shifted"]
    derivative = MODES[mode](lambda x: shifted(x))
    derivative(POINT)
    assert_warns_on_every_call(derivative, np.zeros(3), "special case")
    MODES[mode](lambda x: shifted(x - x) * x[0])(POINT)


def test_an_element_that_was_never_written_is_no_special_case(form, tmp_path):
    corner = installed(SHORTCUTS.format(test=True), tmp_path)["corner"]
    np.testing.assert_allclose(grad(lambda x: corner(x))(np.array([2.0, 3.0])), [3.0, 2.0])


CHECKSUMS = """
import hashlib

def checksum(data):
    return int(hashlib.blake2b(data).hexdigest(), 16)
"""


@in_each_mode
@pytest.mark.parametrize("is_installed", [False, True])
def test_a_result_that_is_kept_while_a_checksum_of_hashes_stays(is_installed, mode, tmp_path):
    def own(data):
        return int(hashlib.blake2b(data).hexdigest(), 16)

    checksum = installed(CHECKSUMS, tmp_path)["checksum"] if is_installed else own

    class Mesh:
        state = None

        def area(self, x):
            state = checksum(np.array([hash(Hashed(x)), hash("faces")]).tobytes())
            if state != self.state:
                self.state, self.stored = state, energy(x)
            return self.stored

    (mesh := Mesh()).area(POINT)
    assert_warns_on_every_call(MODES[mode](lambda x: mesh.area(x) + x[0]), POINT, "unchanged")


def softplus_loss(w):
    return np.mean(np.log(1 + np.exp(w * np.array([1.0, 800.0]))))


def looped(w):
    total = 0.0
    for i in range(5):
        total += np.log(1 + np.exp(w * 200 * i))
    return total


def python_floats(w):
    product = 1.0
    for _ in range(5):
        product *= w * 1e100
    return math.log(product)


def in_a_handler(w):
    try:
        total = 0.0
        for i in range(5):
            total += np.log(1 + np.exp(w * 200 * i))
    finally:
        pass
    return total


WORK = np.zeros(2)


def with_a_write(w):
    WORK[:] = np.exp(w * 800)
    return np.sum(np.log(WORK))


def with_a_barrier(w):
    return np.inf if w < 0 else softplus_loss(w)


def bessel(w):
    return np.log(special.i0(800 * w))


@in_each_mode
@pytest.mark.parametrize("form", ["dynamic", "static"])
@pytest.mark.parametrize(
    "f", [softplus_loss, looped, python_floats, in_a_handler, with_a_write, with_a_barrier, bessel]
)
def test_a_result_that_overflows(f, form, mode, use_form):
    use_form(form)
    derivative = MODES[mode](f)
    for _ in range(3):
        derivative(1e-50)
    assert_warns_on_every_call(derivative, 1.0, "overflowed")


def test_an_overflow_in_a_kernel_names_its_line(use_form):
    use_form("compiled")
    derivative = compile_gradient(looped, 0.1)
    derivative(0.1)
    assert_warns_on_every_call(derivative, 1.0, r"np\.exp\(w \* 200")


def test_the_default_filter_shows_a_warning_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", DerivativeWarning)
        for _ in range(3):
            grad(softplus_loss)(1.0)
    assert [each.filename for each in caught] == [__file__]


@in_each_mode
@pytest.mark.parametrize(
    "f",
    [
        lambda w: np.inf if w > 0 else w,
        lambda w: w + np.where(w > 0, -np.inf, 0.0),
        lambda w: np.log(w - 1),
        lambda w: special.gammaln(w - 1),
        lambda w: np.log(-w),
        lambda w: 1 / (1 + np.exp(800 * w)),
        lambda w: stats.uniform.logpdf(3 * w),
    ],
)
def test_an_infinity_that_is_meant_gives_no_warning(f, mode, form):
    MODES[mode](f)(1.0)


def test_an_overflow_in_the_auxiliary_result_gives_no_warning(form):
    assert grad(lambda w: (3 * w, np.exp(800 * w)), has_aux=True)(1.0) == (3.0, np.inf)


class Solver:
    """It keeps constants, a record and a target, and tests for convergence."""

    def __init__(self):
        self.weights, self.best, self.target, self.tables = None, np.inf, 2.0, {}

    def aim(self, target):
        self.target = target

    def __call__(self, x):
        if self.weights is None:
            self.weights = np.array([1.0, 0.0, 2.0])
        if 0.5 not in self.tables:
            self.tables[0.5] = np.exp(-0.5)
        scale, root = x @ x, 1.0
        while abs(scale * root**2 - self.target) > 1e-14:
            root -= (scale * root**2 - self.target) / (2 * scale * root)
        assert np.allclose(np.sum(x**2 / scale), 1.0)
        loss = root * self.target * self.tables[0.5] + self.weights @ x
        if loss < self.best:
            self.best = loss
        return loss


class Neighbours:
    def __init__(self):
        self.at, self.order = None, None

    def __call__(self, x):
        if self.at is None or np.abs(x - self.at).max() > 1e-8:
            self.at, self.order = x.copy(), np.argsort(x)
        return x[self.order[0]] ** 3


class Fresh:
    def __call__(self, x):
        self.inner = Calculator(MOVED["array_equal"])
        return self.inner(x) * self.inner(x)


RATES = {0.3: 2.0, 0: 3.0}
HISTORY = {}


def looks_up_a_table(x):
    return RATES[round(x[0], 1)] * RATES[int(x[0])] * energy(x)


def keeps_a_record(x):
    counts = defaultdict(float)
    counts[x[0]] += 1.0
    HISTORY[tuple(x)] = energy(x)
    return HISTORY[tuple(x)] * counts[x[0]]


class Species:
    def __init__(self, name, amount):
        self.name, self.amount = name, amount

    def __eq__(self, other):
        return self.name == other.name

    def __hash__(self):
        return hash(self.name)


MASSES = {Species("water", 0.0): 18.0}


def keyed_by_name(x):
    water = Species("water", energy(x))
    return MASSES[water] * water.amount


TALLY = defaultdict(float)


def groups_by_value(x):
    weights, bins = {value: 2.0**at for at, value in enumerate(x)}, {}
    for value in (x[0], x[0] + 1e-3 * x[1]):
        bins[round(value, 1)] = bins.get(round(value, 1), 0.0) + value**2
    TALLY[x[0]] += 1.0
    return weights[max(weights)] * sum(bins.values())


@functools.cache
def cached_energy(values):
    return energy(np.array(values))


def uses_functools(x):
    return cached_energy(tuple(x)) + 2 * cached_energy(tuple(x + (x - POINT)))


@pytest.mark.parametrize(
    "f",
    [Solver(), Neighbours(), Fresh(), looks_up_a_table, keeps_a_record, keyed_by_name, groups_by_value, uses_functools],
)
def test_sound_state_gives_no_warning(f, form):
    check_gradient(f, POINT)
    MODES["forward"](f)(POINT)
