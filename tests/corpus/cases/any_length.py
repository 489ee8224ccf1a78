"""Containers and objects whose number, length or identity is known only at run time."""

import bisect
import enum
import heapq
import math
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass, field, replace

import numpy as np
from kit import case, pos, rand, unif

# Objects that the code makes


@dataclass
class Link:
    weight: float
    next: "Link | None" = None


@case(rand(5))
def linked_list(x):
    head = None
    for v in x:
        head = Link(v, head)
    total = 0.0
    while head is not None:
        total = 0.5 * total + head.weight**2
        head.weight *= 2
        head = head.next
    return total


@case(rand(5))
def one_object_many_times_in_a_list(x):
    shared = Link(x[0])
    links = [shared if v > 0 else Link(v) for v in x]
    for i, link in enumerate(links):
        link.weight = link.weight * x[i] + 1
    return sum(link.weight for link in links if link is not shared) * shared.weight


class Shape:
    def scaled(self, k):
        return k * self.area()


class Disc(Shape):
    def __init__(self, radius):
        self.radius = radius

    def area(self):
        return math.pi * self.radius**2


class Box(Shape):
    __match_args__ = ("width", "height")

    def __init__(self, width, height):
        self.width, self.height = width, height

    def area(self):
        return self.width * self.height


def measure(shapes):
    total = 0.0
    for shape in shapes:
        total += shape.scaled(0.5) + (shape.radius if isinstance(shape, Disc) else 0.0)
        match shape:
            case Box(w, height=h) if w > h:
                total += w - h
    return total


@case(rand(6))
def subclasses_made_in_a_loop(x):
    return measure([Disc(v) if v > 0 else Box(v, x[0]) for v in x])


@case([Disc(v) if k % 3 else Box(v, 1.0) for k, v in enumerate(pos(20).tolist())])
def subclasses_in_an_argument(shapes):
    return measure(shapes)


class Walker:
    def __init__(self, settings, place):
        self.settings, self.place, self.visited, self.mood = settings, place, [], "calm"

    def step(self):
        self.place += self.settings["speed"] * math.sin(self.place) * (2 if self.mood == "keen" else 1)
        self.visited.append(self.place)
        self.mood = "keen" if self.place > 0.3 else "calm"


@case({"speed": 0.3}, rand(4))
def objects_share_the_callers_settings(settings, starts):
    walkers = [Walker(settings, float(start)) for start in starts]
    for _ in range(3):
        for walker in walkers:
            walker.step()
    return sum(np.mean(walker.visited) * len(walker.mood) for walker in walkers)


class Body:
    def __init__(self, place, speed):
        self.place, self.speed = place, speed


@case(rand(4, 2))
def arrays_in_objects_are_updated_in_place(x):
    bodies = [Body(row.copy(), np.zeros(2)) for row in x]
    for _ in range(3):
        for a in bodies:
            for b in bodies:
                if a is not b:
                    a.speed += 0.1 * np.tanh(b.place - a.place)
        for a in bodies:
            a.place += 0.5 * a.speed
    return sum(a.place @ a.place for a in bodies)


@case(rand(4, 2))
def one_array_in_many_objects_is_updated_in_place(x):
    speed = np.zeros(2)
    bodies = [Body(row.copy(), speed) for row in x]
    for a in bodies:
        a.speed += a.place
    return sum(a.speed @ a.place for a in bodies)


@case(rand(4, 2))
def views_in_objects_are_updated_in_place(x):
    y = x.copy()
    for a in [Body(row, 0.0) for row in y]:
        a.place *= 2
    return np.sum(y * x)


@dataclass(frozen=True)
class Stage:
    level: float
    count: int = 0
    best: float | None = None


@case(rand(6))
def frozen_states_with_an_optional_field(x):
    stages = [Stage(0.0)]
    for v in x:
        last = stages[-1]
        best = v if last.best is None or v > last.best else last.best
        stages.append(replace(last, level=last.level * 0.5 + v, count=last.count + 1, best=best))
    return sum(s.level * s.count + (s.best or 1.0) for s in stages)


# Lists


@case(rand(7))
def rows_of_different_lengths(x):
    rows = [[] for _ in range(len(x) // 2)]
    for i, v in enumerate(x):
        rows[i * i % len(rows)].append(v)
    return sum(math.prod(row) * len(row) + sum(row[1:]) for row in rows if row)


@case(rand(3), 40)
def one_row_repeated_is_one_row(x, n):
    rows = [[0.0] * 3] * n
    for i in range(n):
        rows[i][i % 3] += x[i % 3] * i
    return rows[0][1] * rows[-1][2]


@case(rand(5))
def lists_are_swapped(x):
    old, new = list(x), [0.0 for _ in x]
    for _ in range(len(x)):
        for i in range(len(old)):
            new[i] = old[i - 1] * old[i]
        old, new = new, old
    return np.array([old, new])


@case(rand(8))
def stack_with_every_method(x):
    items = []
    for v in x:
        while items and items[-1] > v + 0.5:
            v = v + 0.1 * items.pop()
        items.insert(len(items) // 2, v)
    items += [x[0], x[1]]
    items.reverse()
    items.remove(x[0])
    first, second = items.pop(0), items.pop(1)
    return first * second + items.index(max(items)) * sum(i * v for i, v in enumerate(items[::-1] + items))


@case(rand(9))
def sorted_by_a_key_with_ties(x):
    pairs = [(int(2 * v), v) for v in x]
    ranked = sorted(pairs, key=lambda pair: pair[0], reverse=True)
    pairs.sort()
    return sum(i * a[1] * b[1] for i, (a, b) in enumerate(zip(ranked, pairs)))


@case(rand(6))
def a_nan_is_sorted(x):
    values = sorted([v if i != 2 else math.nan for i, v in enumerate(x)])
    return sum(i * v for i, v in enumerate(values) if v == v)


@case(rand(8))
def windows_in_deques(x):
    window, total = deque(maxlen=3), 0.0
    for v in x:
        window.append(v) if v > -0.5 else window.appendleft(v)
        window.rotate(1)
        total += window[0] * sum(window)
    return total


@case(pos(9))
def events_in_a_heap(x):
    pending, clock, total = [(x[0], 0, Link(x[1])), (x[2], 1, Link(x[3]))], 0.0, 0.0
    heapq.heapify(pending)
    for k in range(2, len(x)):
        heapq.heappush(pending, (clock + x[k], k, Link(x[k - 1])))
        clock, _, link = heapq.heappop(pending)
        total += clock * link.weight
    return total + pending[1][0]


@case(rand(8), [-1.0, -0.2, 0.4, 1.5])
def bisection_and_insertion(x, edges):
    seen, total = [], 0.0
    for v in x:
        bisect.insort(seen, v)
        total += seen[len(seen) // 2] * edges[min(bisect.bisect_left(edges, v), 3)]
    return total


@case(rand(5))
def a_list_grows_under_its_loop(x):
    links = [Link(v) for v in x]
    for link in links:
        if link.weight > 0.1:
            links.append(Link(link.weight / 2))
    return sum(link.weight**2 for link in links)


@case(rand(4), raises=IndexError)
def popping_too_many(x):
    links = [Link(v) for v in x]
    return sum(links.pop().weight for _ in range(len(x) + 1))


@case(rand(4))
def tuple_of_any_length(x):
    values = tuple(v * v for v in x)
    return values[-1] * len(values) + sum(values[1:])


@case(rand(3), [1, 2])
def a_shape_from_a_list_on_the_heap(x, lengths):
    shape = []
    for v in x:
        shape.insert(0, lengths[int(v > 0)])
    shape.pop()
    return np.ones(shape).ndim * np.ones(shape).sum() * x


@case(pos(20))
def functions_chosen_at_run_time(x):
    steps = (np.sin, lambda v: v * v, math.log)
    return sum(steps[i % 3](v) if i % 3 != 1 else v for i, v in enumerate(x))


# Dicts and sets


@case(rand(12))
def tallies_by_integer_keys(x):
    sums, groups, seen = defaultdict(float), {}, set()
    for i, v in enumerate(x):
        key = int(3 * v)
        sums[key, i % 2] += v
        groups.setdefault(key, []).append(v)
        if key not in seen:
            seen.add(key)
    ordered = sum(i * k * total for i, ((k, _), total) in enumerate(sums.items()))
    return ordered + len(seen) * sum(math.prod(g) for g in groups.values()) + groups.get(99, [x[0]])[0]


@case(rand(4), raises=KeyError)
def a_missing_key(x):
    squares = {i: v * v for i, v in enumerate(x)}
    return squares[len(x)]


class Side(enum.Enum):
    BUY = 1
    SELL = -1


Order = namedtuple("Order", "name side size")
ORDERS = [Order("abc"[k % 3] * 2, Side.BUY if k % 4 else Side.SELL, 1 + k % 5) for k in range(30)]


@case({"aa": 1.1, "bb": 0.7, "cc": 2.0}, ORDERS)
def strings_and_enums_as_data(prices, orders):
    held = {"aa": 0.0, "bb": 0.0, "cc": 0.0}
    for order in orders:
        held[order.name] += order.side.value * order.size * prices[order.name] ** (2 if order.side is Side.BUY else 1)
        if order.name in ("aa", "zz") and order.name.upper() != "BB":
            held["cc"] *= 0.9
    return held["aa"] * held["bb"] + held["cc"]


@case({f"k{i}": v for i, v in enumerate(rand(20).tolist())}, [f"k{3 * i % 23}" for i in range(40)])
def a_large_dict_by_name(table, names):
    return sum(table.get(name, 0.5) ** 2 for name in names) + sum(v for k, v in table.items() if k != "k3")


@case(rand(4), "ACGTTGCA" * 5)
def characters_of_a_long_string(x, text):
    return sum(x["ACGT".index(a)] * x[i % 4] for i, (a, b) in enumerate(zip(text, text[1:])) if a != b)


# The caller's data


@dataclass
class Reading:
    value: float
    count: int
    extra: float | None = None
    trail: list = field(default_factory=list)


READINGS = [Reading(v, k, None if k % 2 else 2 * v, [v] * (k % 3)) for k, v in enumerate(rand(18).tolist())]


@case(READINGS)
def records_with_optional_fields_and_lists(readings):
    return sum(r.value * r.count * (1.0 if r.extra is None else r.extra) + sum(t * t for t in r.trail) for r in readings)


@case([READINGS[0]] * 18)
def one_record_at_many_positions(readings):
    return sum(i * r.value**2 for i, r in enumerate(readings))


@case([Reading(v, 0) for v in rand(18).tolist()])
def the_callers_records_are_changed(readings):
    for a, b in zip(readings, readings[1:]):
        b.value *= a.value
    return readings[-1].value + readings[3].value


@case([Reading(v, 1) for v in rand(20).tolist()], [{"seen": 0} for _ in range(20)])
def many_records_are_changed_and_given_attributes(readings, notes):
    for step in range(3):
        for i, reading in enumerate(readings):
            if reading.value > 0:
                reading.before = reading.value
                reading.value = math.sin(reading.value * readings[i - 1].value)
                notes[i]["seen"] += step
    return sum(r.value * getattr(r, "before", 2.0) * note["seen"] for r, note in zip(readings, notes))


TWICE = [Reading(0.1 * k, k) for k in range(150)] * 2


@case(rand(2))
def one_record_is_changed_at_two_positions(x):
    for reading in TWICE:
        reading.extra = 1.0
    for reading in TWICE:
        reading.extra *= x[0]
    total = sum(reading.extra for reading in TWICE)
    for reading in TWICE:
        reading.extra = 0.0
    return total * x[1]


SHARED = [Reading(0.1 * k, k) for k in range(300)]


@case(rand(2))
def a_record_is_changed_by_another_path(x, first=SHARED[0]):
    first.count += 1
    total = sum(r.count * x[0] for r in SHARED)
    first.count -= 1
    return total * x[1]


@case([rand(1 + k % 3) for k in range(70)])
def ragged_arrays(arrays):
    return sum(i * np.sum(a**2) for i, a in enumerate(arrays)) + np.concatenate(arrays).sum()


@case([(rand(2), k % 2) for k in range(18)])
def one_of_many_arrays_is_written(pairs):
    for row, flag in pairs:
        row[flag] *= row[0]
    return sum(row @ row for row, _ in pairs)


@case(rand(260).tolist())
def a_long_list_of_floats(x):
    return np.sum(np.diff(x) ** 2) + x[-1] * len(x) + max(x[10:20])


@case(deque(rand(5).tolist()))
def a_deque_as_an_argument(x):
    return sum(i * v * v for i, v in enumerate(x))


@case([1, 2.5, True, np.float64(0.3)] * 5)
def numbers_of_mixed_classes(x):
    return sum(v * v if isinstance(v, float) else v // 2 for v in x)


@dataclass
class Node:
    weight: float
    children: list


def grown(weights):
    return Node(weights[0], [grown(part) for part in (weights[1::2], weights[2::2]) if part])


def weighed(node):
    return node.weight * (1 + sum(weighed(child) for child in node.children))


@case(grown(unif(0.5, 1.5, 12).tolist()))
def recursion_over_a_tree_of_objects(tree):
    return weighed(tree)


@case(grown(unif(0.5, 1.5, 12).tolist()))
def a_tree_walked_with_a_stack(tree):
    pending, total = [(tree, 1.0)], 0.0
    while pending:
        node, above = pending.pop()
        total += above * node.weight
        pending.extend((child, above * node.weight) for child in node.children)
    return total


def inserted(node, weight):
    if node is None:
        return Link(weight)
    if weight < node.weight:
        return Link(weight, node)
    node.next = inserted(node.next, weight)
    return node


def folded(node):
    return 1.0 if node is None else node.weight + 0.5 * folded(node.next)


@case(rand(6))
def recursion_builds_objects(x):
    head = None
    for v in x:
        head = inserted(head, v)
    return folded(head)
