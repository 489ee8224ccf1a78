"""Programs from ten further fields. Each is differentiated in its first argument."""

import collections
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from kit import case, pos, rand, unif


class Reach:
    def __init__(self, name, length, downstream=None):
        self.name, self.length, self.downstream = name, length, downstream
        self.storage, self.inflow = 1.0, 0.0

    def release(self, k, power):
        out = k * self.storage**power / self.length
        self.storage += self.inflow - out
        self.inflow = 0.0
        return out


@case({"k": 0.2, "power": 1.3, "runoff": 0.4}, pos(730).tolist())
def river_network(p, rain):
    reaches = {}
    for i in range(25):
        reaches[f"r{i}"] = Reach(f"r{i}", 1.0 + i % 3, reaches.get(f"r{(i - 1) // 2}"))
    gauge = []
    for mm in rain:
        for reach in reversed(list(reaches.values())):
            reach.inflow += p["runoff"] * mm / 25
            out = reach.release(p["k"], p["power"])
            if reach.downstream is None:
                gauge.append(out)
            else:
                reach.downstream.inflow += out
    return float(np.var(gauge))


SENTENCES = [[f"w{(7 * i + j * j) % 50}" for j in range(4 + i % 9)] for i in range(300)]


@case({"bigram": rand(50, 50), "mix": 0.3})
def language_model(p):
    vocabulary = {}
    counts = collections.Counter()
    for sentence in SENTENCES:
        counts.update(sentence)
        for word in sentence:
            if word not in vocabulary:
                vocabulary[word] = len(vocabulary)
    total = sum(counts.values())
    table = np.exp(p["bigram"])
    table /= table.sum(axis=1, keepdims=True)
    loss = 0.0
    for sentence in SENTENCES:
        for a, b in zip(sentence, sentence[1:]):
            loss -= math.log(p["mix"] * counts[b] / total + (1 - p["mix"]) * table[vocabulary[a], vocabulary[b]])
    return loss / total


class Bar(NamedTuple):
    start: int
    end: int
    material: str


MODULUS = {"steel": 200.0, "wood": 11.0}
JOINTS = [(float(i // 2), float(i % 2)) for i in range(24)]
BARS = [Bar(i, j, "steel" if j - i == 2 else "wood") for i in range(24) for j in range(i + 1, min(i + 3, 24))]


@case(pos(len(BARS)).tolist())
def truss_compliance(areas):
    n = 2 * len(JOINTS)
    K = np.zeros((n, n))
    for bar, area in zip(BARS, areas):
        (x0, y0), (x1, y1) = JOINTS[bar.start], JOINTS[bar.end]
        length = math.hypot(x1 - x0, y1 - y0)
        c, s = (x1 - x0) / length, (y1 - y0) / length
        dofs = [2 * bar.start, 2 * bar.start + 1, 2 * bar.end, 2 * bar.end + 1]
        direction = [-c, -s, c, s]
        for (i, a), (j, b) in itertools.product(zip(dofs, direction), repeat=2):
            K[i, j] += MODULUS[bar.material] * area / length * a * b
    load = np.zeros(n - 4)
    load[-1] = -1.0
    return load @ np.linalg.solve(K[4:, 4:], load)


@dataclass
class Policy:
    age: int
    premium: float
    cover: float
    smoker: bool = False
    riders: list[str] = field(default_factory=list)


POLICIES = [Policy(25 + k % 40, 1.0 + k % 7, 100.0 + k, k % 5 == 0, ["accident"] * (k % 3 == 0)) for k in range(400)]


@case({"a": 5e-4, "b": 0.08, "smoker": 1.8, "interest": 0.03}, POLICIES)
def life_reserves(basis, policies):
    def mortality(policy, year):
        q = basis["a"] * math.exp(basis["b"] * (policy.age + year - 25))
        if policy.smoker:
            q *= basis["smoker"]
        return min(q, 1.0)

    by_decade = collections.defaultdict(list)
    for policy in policies:
        alive, reserve = 1.0, 0.0
        for year in range(90 - policy.age):
            q = mortality(policy, year)
            benefit = policy.cover * (1.1 if "accident" in policy.riders else 1.0)
            reserve += alive * (q * benefit - policy.premium) / (1 + basis["interest"]) ** year
            alive *= 1 - q
        by_decade[policy.age // 10].append(reserve)
    return sum(max(reserves) + sum(reserves) / len(reserves) for _, reserves in sorted(by_decade.items()))


class Biquad:
    def __init__(self, frequency, q):
        w = 2 * math.pi * frequency / 8000
        alpha = math.sin(w) / (2 * q)
        self.b = [(1 - math.cos(w)) / 2, 1 - math.cos(w), (1 - math.cos(w)) / 2]
        self.a = [1 + alpha, -2 * math.cos(w), 1 - alpha]
        self.x, self.y = [0.0, 0.0], [0.0, 0.0]

    def process(self, sample):
        out = (self.b[0] * sample + self.b[1] * self.x[0] + self.b[2] * self.x[1]) / self.a[0]
        out -= (self.a[1] * self.y[0] + self.a[2] * self.y[1]) / self.a[0]
        self.x = [sample] + self.x[:-1]
        self.y = [out] + self.y[:-1]
        return out


@case([(400.0, 0.7), (900.0, 1.2), (1500.0, 0.9)], rand(4000))
def filter_bank(settings, signal):
    filters = [Biquad(*each) for each in settings]
    out = np.empty_like(signal)
    for n, sample in enumerate(signal):
        for f in filters:
            sample = f.process(sample)
        out[n] = math.tanh(sample)
        if n % 2000 == 0:
            print(f"sample {n}: {out[n]:.3f}", end="\r")
    return np.mean(out**2)


ROADS = {(i, j): [(a, b) for a, b in ((i + 1, j), (i, j + 1), (i - 1, j), (i, j - 1)) if 0 <= a < 15 and 0 <= b < 15] for i in range(15) for j in range(15)}


@case(pos(15, 15))
def shortest_routes(delay):
    import heapq

    best, done, frontier = {(0, 0): 0.0}, set(), [(0.0, (0, 0))]
    while frontier:
        time, place = heapq.heappop(frontier)
        if place in done:
            continue
        done.add(place)
        for other in ROADS[place]:
            arrival = time + delay[other] + 0.1 * delay[place]
            if arrival < best.get(other, math.inf):
                best[other] = arrival
                heapq.heappush(frontier, (arrival, other))
    return sum(best.values()) / len(best)


@dataclass
class Neuron:
    v: float = -65.0
    u: float = -13.0
    synapses: list = field(default_factory=list)

    @property
    def rate(self):
        return 1 / (1 + math.exp(-(self.v + 55) / 4))


@case(0.5 * rand(30, 4), {"a": 0.02, "b": 0.2, "drive": 2.0})
def spiking_network(weights, p):
    cells = [Neuron() for _ in range(len(weights))]
    for i, cell in enumerate(cells):
        for k, w in enumerate(weights[i]):
            cell.synapses.append((cells[(i + 3 * k + 1) % len(cells)], w))
    activity = []
    for _ in range(200):
        currents = [p["drive"] + sum(w * source.rate for source, w in cell.synapses) for cell in cells]
        for cell, current in zip(cells, currents):
            cell.v += 0.1 * (0.04 * cell.v**2 + 5 * cell.v + 140 - cell.u + current)
            cell.u += 0.1 * p["a"] * (p["b"] * cell.v - cell.u)
        activity.append([cell.rate for cell in cells])
    return np.array(activity).std(axis=0).mean()


def rotation(axis, angle):
    c, s = np.cos(angle), np.sin(angle)
    if axis == "x":
        return np.array([[1, 0, 0], [0, c, -s], [0, s, c]])
    elif axis == "y":
        return np.array([[c, 0, s], [0, 1, 0], [-s, 0, c]])
    elif axis == "z":
        return np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
    raise ValueError(f"unknown axis {axis!r}")


ARM = [{"axis": "zyyxyx"[k], "offset": [0.0, 0.1 * (k % 2), 0.3], "limits": (-2.0, 2.0)} for k in range(6)]


@case(rand(100, 6), [dict(position=rand(3), weight=1.0 + k % 2) for k in range(100)])
def robot_trajectory(angles, waypoints):
    cost = 0.0
    for pose, waypoint in zip(angles, waypoints):
        R, tip = np.eye(3), np.zeros(3)
        for joint, angle in zip(ARM, pose):
            low, high = joint["limits"]
            R = R @ rotation(joint["axis"], np.clip(angle, low, high))
            tip += R @ joint["offset"]
        cost += waypoint["weight"] * np.linalg.norm(tip - waypoint["position"]) ** 2
    return cost + 0.1 * np.sum(np.diff(angles, axis=0) ** 2)


@case({"impatience": 0.95, "aversion": 2.0, "wage": 1.0})
def savings_by_value_iteration(p):
    grid = [0.25 * k for k in range(20)]
    states = list(itertools.product(range(len(grid)), ("employed", "unemployed")))
    value = dict.fromkeys(states, 0.0)
    income = {"employed": p["wage"], "unemployed": 0.3 * p["wage"]}
    keeps = {"employed": 0.9, "unemployed": 0.5}
    for _ in range(25):
        new = {}
        for k, status in states:
            options = []
            for j, saved in enumerate(grid):
                spent = 1.02 * grid[k] + income[status] - saved
                if spent <= 0:
                    break
                later = keeps[status] * value[j, "employed"] + (1 - keeps[status]) * value[j, "unemployed"]
                options.append(spent ** (1 - p["aversion"]) / (1 - p["aversion"]) + p["impatience"] * later)
            new[k, status] = max(options)
        value = new
    return value[4, "employed"]


class Expression:
    def __add__(self, other):
        return Sum(self, other)

    def __mul__(self, other):
        return Product(self, other)


@dataclass
class Component(Expression):
    rate: float

    def survival(self, t):
        return math.exp(-self.rate * t)


@dataclass
class Sum(Expression):
    left: Expression
    right: Expression

    def survival(self, t):
        return 1 - (1 - self.left.survival(t)) * (1 - self.right.survival(t))


@dataclass
class Product(Expression):
    left: Expression
    right: Expression

    def survival(self, t):
        return self.left.survival(t) * self.right.survival(t)


@case(unif(0.01, 0.1, 24))
def reliability_of_a_system(rates):
    system = Component(rates[0])
    for k, rate in enumerate(rates[1:]):
        system = system + Component(rate) if k % 3 else system * Component(rate)
    times = np.linspace(0, 50, 200)
    return np.trapezoid([system.survival(t) for t in times], times)
