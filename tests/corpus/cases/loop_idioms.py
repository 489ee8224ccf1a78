"""Helpers of the standard library and forms of syntax, in loops whose lengths are known only at run time."""

import collections
import copy
import enum
import functools
import heapq
import itertools
import math
import operator
import types
from dataclasses import dataclass, field

import numpy as np
from kit import case, pos, rand


@dataclass(order=True)
class Event:
    time: float
    label: str = field(default="", compare=False)


@case(rand(6))
def ordered_records_and_getters(x):
    events = [Event(v, f"event {i}: {v:.2f}") for i, v in enumerate(x)]
    first = min(events)
    events.remove(Event(first.time))
    late = sorted(events, key=operator.attrgetter("time"))[-2]
    pair = max(((v * v, i) for i, v in enumerate(x)), key=operator.itemgetter(1, 0))
    return first.time * late.time + pair[0] + sum(heapq.nlargest(2, x)) * heapq.nsmallest(2, events)[1].time


@case(rand(3))
def text_that_is_looked_at(x):
    labels = [f"{i}" for i, _ in enumerate(x)]
    return x * sum(len(label) + (label == "1") for label in labels)


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


class Colour(str, enum.Enum):
    RED = "red"
    BLUE = "blue"

    def weight(self):
        return 2.0 if self is Colour.RED else 3.0


class Gear(enum.Enum):
    FIRST = 1
    SECOND = 2


@case(rand(18), [Level(k % 2) for k in range(18)], [Colour.RED, Colour.BLUE, Colour.BLUE] * 6)
def enums_that_equal_other_values(x, levels, colours):
    ratios, total = {Gear.FIRST: x[0], Gear.SECOND: x[1]}, 0.0
    for i, (level, colour) in enumerate(zip(levels, colours)):
        total += x[level] * (level == 1) + (colour == "red") * colour.weight() * ratios[Gear(1 + i % 2)] * x[i]
    return total * sum(ratios[gear] for gear in Gear)


class Probe:
    offset = 0.25

    def __init__(self, gain):
        self.gain = gain

    @functools.cached_property
    def power(self):
        return self.gain**2

    def read(self, v):
        change = v - self.last if hasattr(self, "last") else 0.0
        self.last = v
        if v > 0.3:
            self.offset = v
        return self.power * change + self.offset + getattr(self, "missing", 1.0)


@case(rand(4))
def attributes_added_later(x):
    probes, total = [Probe(v) for v in x], 0.0
    for v in x:
        for probe in probes:
            total += probe.read(v * probe.gain)
            probe.gain *= 0.5
    return total


def square(v):
    return v * v


def cube(v):
    return v**3


@case(rand(18), ["square", "cube", "sine"] * 6, [square, cube] * 9)
def functions_as_data(x, names, functions):
    table, total = {"square": square, "cube": cube, "sine": np.sin}, 0.0
    for v, name, function in zip(x, names, functions):
        total += table[name](v) * function(v) + (square if v > 0 else cube)(v)
    return total


@case(rand(18), {1, 4, 16}, np.array(["a", "b", "c"] * 6), kwargs={"bonus": collections.defaultdict(float, {0: 2.0, 1: 3.0})})
def sets_and_labels_of_the_callers(x, chosen, labels, bonus):
    total = sum(k * x[i] for k, i in enumerate(chosen))
    for i, label in enumerate(labels):
        if i in chosen or (label == "b" and i in range(3, 12, 2)):
            total += x[i] ** 2 * bonus[i % 2]
    return total


@dataclass
class Tank:
    volume: float
    flows: list
    place: np.ndarray


TANKS = [Tank(1.0 + k, [0.5] * (k % 3), np.ones(2)) for k in range(18)]


STARTS = [TANKS, TANKS[:3], [TANKS[1]] * 18, [TANKS[1], Tank(1.0, TANKS[1].flows, TANKS[1].place)]]


@case(rand(18), 0)
@case(rand(3), 1)
@case(rand(18), 2)
@case(rand(2), 3)
def deep_copies_keep_what_is_shared(x, which):
    tanks = copy.deepcopy(STARTS[which])
    for tank, v in zip(tanks, x):
        tank.volume += v
        tank.flows.append(v * tank.volume)
        tank.place *= v
    return sum(tank.volume * sum(tank.flows) + tank.place[0] for tank in tanks)


@case(rand(4))
def shallow_copies_share_their_parts(x):
    first = Tank(x[0], [], 0.0)
    tanks = [copy.copy(first) for _ in x]
    for tank, v in zip(tanks, x):
        tank.volume *= v
        tank.flows.append(tank.volume)
    return sum(first.flows) * tanks[1].volume + first.volume


@case(rand(5))
def coordinates_are_written(x):
    tanks = [Tank(v, [], np.array([v, -v])) for v in x]
    for tank in tanks:
        if tank.place[0] < 0:
            tank.place[0] *= -tank.volume
            tank.place[1] = tank.volume**2
    return sum(tank.place @ tank.place for tank in tanks)


@case(rand(5))
def a_coordinate_is_written_under_another_name(x):
    total = 0.0
    for tank in [Tank(v, [], np.array([v, -v])) for v in x]:
        place = tank.place
        tank.place[0] *= tank.volume
        total += place[0]
    return total


def area(width, height, scale=1.0):
    return width * height * scale


@case(rand(3, 2))
def stars_and_transposes(m):
    lows, highs = zip(*[(min(row), max(row)) for row in m.tolist()])
    first, *middle, last = np.array(lows) * highs
    columns = [sum(column) for column in zip(*[[v * v for v in row] for row in m])]
    return sum(area(*row) + np.hypot(*row) + math.hypot(*row) for row in m) + first * last * sum(middle) + columns[1]


@case(rand(2, 3))
def a_star_fills_a_default(m):
    return sum(area(*row) for row in m)


@case(rand(9))
def entries_are_removed_and_put_back(x):
    table, live = collections.OrderedDict(), set()
    for i, v in enumerate(x):
        table[i % 5] = table.pop((i + 2) % 5, 1.0) * v
        live.add(i % 4)
        live.discard((i + 1) % 4)
    del table[3]
    counts = collections.Counter(int(v > 0) for v in x)
    total = sum(i * k * v for i, (k, v) in enumerate(table.items())) + sum(x[i] * k for k, i in enumerate(sorted(live)))
    return total * counts.most_common(1)[0][1] + counts[7] + len(table)


@case(rand(7))
def slices_are_assigned_and_deleted(x):
    items = list(x)
    items[1:3] = [x[0] * x[1]]
    items[::2] = [v * v for v in items[::2]]
    del items[0], items[-2:]
    return sum(i * v for i, v in enumerate(items)) * (items != []) * len(range(1, len(items)))


Pair = collections.namedtuple("Pair", "left right")


@case(pos(4))
def arrangements_and_namespaces(x):
    state = types.SimpleNamespace(total=0.0, seen=[])
    for a, b in itertools.chain(itertools.permutations(x, 2), itertools.combinations_with_replacement(x, 2)):
        state.total = 0.9 * state.total + a / b
        state.seen.append(Pair(a, b)._replace(right=state.total))
    tail = sum(a * b for a, b in itertools.zip_longest(x, x[:2], fillvalue=2.0))
    return sum(pair.left * pair.right for pair in state.seen) + ({"k": 1.0} | {"k": tail})["k"]


@case(rand(3, 3) + 3 * np.eye(3))
def rows_from_two_places_are_swapped(a):
    m = [[v for v in row] for row in a]
    for i in range(len(m)):
        pivot = max(range(i, len(m)), key=lambda r: abs(m[r][i]))
        m[i], m[pivot] = m[pivot], m[i]
        for r in range(i + 1, len(m)):
            m[r] = [u - m[r][i] / m[i][i] * v for u, v in zip(m[r], m[i])]
    return math.prod(m[i][i] for i in range(len(m)))


@case(rand(5))
def tuples_that_grow_and_lists_that_start_as_none(x):
    path, rows, cells = (), [None] * len(x), {}
    for i, v in enumerate(x):
        path = path + (v * len(path),)
        rows[i] = x[:2] * v
        cells.setdefault(int(v > 0), []).append(i)
    near = sum(x[j] for k in range(len(x)) for j in cells.get(k, ()))
    return np.fromiter(path, float, 4).sum() * np.stack(rows).sum() + near


@case(rand(3), {0: 5.0, 1: 7.0}, [{0: 5.0 + i, 1: 7.0} for i in range(18)])
def dicts_are_zipped_by_their_keys(x, table, rows):
    return sum(k * v for k, v in itertools.zip_longest(table, x, fillvalue=1.0)) + sum(sum(c) * x[0] for c in zip(*rows))


@case(pos(3))
def each_defaultdict_has_its_own_factory(x):
    tables, key = [collections.defaultdict(f) for f in (int, lambda: 2.0)], int(x[2] > 0)
    return tables[0][key] * x[0] + tables[1][key] * x[1]


@case(rand(4))
def a_slice_with_a_step_is_deleted(x):
    items = list(x)
    try:
        del items[::2]
    except ValueError:
        return x[0]
    return sum(items)


@case(rand(3))
def a_full_deque_extends_itself(x):
    window = collections.deque(x, maxlen=3)
    window.extend(window)
    return window[0] + 2 * window[1] + 5 * window[2]


@case(rand(3))
def a_generator_that_is_left_is_not_closed(x):
    state = types.SimpleNamespace(scale=1.0)

    def values():
        try:
            yield from x
        finally:
            state.scale = 5.0

    waiting = values()
    for v in waiting:
        break
    return v * state.scale


@case(np.array([0.7, -1.3, 2.1]))
def exceptions_that_python_turns_into_others(x):
    total = sum(map(lambda least: next(v for v in x if v > least), [0.0, 1.0, 5.0, 0.0]))
    try:
        if x[1] < 0:
            raise OSError(2, "gone")
    except FileNotFoundError:
        return total * x[1]
    except OSError:
        return total


def chained(count):
    head = None
    for k in range(count):
        head = Tank(float(k), head, 0.0)
    return head


@case(rand(2), chained(20))
def a_chain_of_the_callers_objects(x, tank):
    total = 0.0
    while tank is not None:
        total, tank = total * x[1] + x[0] * tank.volume, tank.flows
    return total
