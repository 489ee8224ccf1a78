"""Simulations and pipelines, written the way their fields write Python, with no thought of derivatives."""

import bisect
import copy
import enum
import heapq
import itertools
import math
import operator
import statistics
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce, singledispatch, total_ordering
from typing import NamedTuple

import numpy as np
from kit import case, pos, rand, unif

# ---- Operations research: a tandem queue, with processes as coroutines on an event heap


@dataclass(order=True)
class Event:
    time: float
    serial: int
    process: object = field(compare=False)


class Simulator:
    def __init__(self):
        self.now, self.agenda, self.serials = 0.0, [], itertools.count()

    def schedule(self, process, delay=0.0):
        heapq.heappush(self.agenda, Event(self.now + delay, next(self.serials), process))

    def start(self, process, delay):
        next(process)
        self.schedule(process, delay)

    def run(self):
        while self.agenda:
            event = heapq.heappop(self.agenda)
            self.now = event.time
            try:
                request = event.process.send(self.now)
            except StopIteration as finished:
                yield finished.value
                continue
            match request:
                case ("hold", duration):
                    self.schedule(event.process, duration)
                case ("acquire", Station(busy=False) as station):
                    station.busy = True
                    self.schedule(event.process)
                case ("acquire", station):
                    station.waiting.append(event.process)


@dataclass
class Station:
    rate: float
    busy: bool = False
    waiting: deque = field(default_factory=deque)

    def serve(self, sim, work):
        began = yield "acquire", self
        ended = yield "hold", work / self.rate
        if self.waiting:
            sim.schedule(self.waiting.popleft())
        else:
            self.busy = False
        return ended - began


def customer(sim, stations, demands, history):
    arrived = yield
    for number, (station, work) in enumerate(zip(stations, demands)):
        history[number].append((yield from station.serve(sim, work)))
    return sim.now - arrived


@case(1.3, pos(2))
def tandem_queue(arrival_rate, service_rates, customers=7, seed=4):
    rng = np.random.default_rng(seed)
    sim, history, sojourns = Simulator(), defaultdict(list), []
    stations = [Station(rate) for rate in service_rates]
    for arrival in itertools.accumulate(rng.exponential(1 / arrival_rate) for _ in range(customers)):
        sim.start(customer(sim, stations, rng.exponential(size=len(stations)), history), arrival)
    for sojourn in sim.run():
        bisect.insort(sojourns, sojourn)
    utilisation = {number: math.fsum(times) / sim.now for number, times in history.items()}
    return statistics.fmean(sojourns), sojourns[int(0.8 * len(sojourns))], utilisation


# ---- Phylogenetics: Felsenstein pruning over a tree of objects, and a pair alignment by memoised recursion

BASES = "ACGT"


class Clade:
    def __init__(self, length, *children, sequence=None):
        self.length, self.children, self.sequence = length, list(children), sequence
        self.parent = None
        for child in children:
            child.parent = self

    def __iter__(self):
        for child in self.children:
            yield from child
        yield self

    def __len__(self):
        return sum(1 for _ in self)

    @property
    def depth(self):
        return 0.0 if self.parent is None else self.length + self.parent.depth

    def partials(self, transition):
        if self.sequence:
            return np.array([[float(seen in (base, "-")) for base in BASES] for seen in self.sequence])
        return reduce(operator.mul, (c.partials(transition) @ transition(c.length).T for c in self.children))


def grow(shape, lengths):
    if isinstance(shape, str):
        return Clade(next(lengths), sequence=shape)
    return Clade(next(lengths), *[grow(part, lengths) for part in shape])


def substitution_model(exchange, frequencies):
    rates = np.zeros((4, 4))
    for (i, j), rate in zip(itertools.combinations(range(4), 2), exchange):
        rates[i, j] = rates[j, i] = rate
    rates *= frequencies
    rates[np.diag_indices(4)] = -rates.sum(1)
    root = np.sqrt(frequencies)
    values, vectors = np.linalg.eigh(root[:, None] * rates / root)
    return lambda t: (vectors * np.exp(values * t)) @ vectors.T * root / root[:, None]


def pair_likelihood(x, y, joint, gap):
    @cache
    def forward(i, j):
        if i == j == 0:
            return 1.0
        total = 0.0
        if i and j:
            total += (1 - 2 * gap) * joint[BASES.index(x[i - 1]), BASES.index(y[j - 1])] * forward(i - 1, j - 1)
        if i:
            total += gap / 4 * forward(i - 1, j)
        if j:
            total += gap / 4 * forward(i, j - 1)
        return total

    return forward(len(x), len(y))


@case(unif(0.1, 0.5, 7), pos(6), pos(4), 0.1)
def tree_likelihood(lengths, exchange, counts, gap):
    tree = grow((("ACGTA", "ACG-A"), ("TCGTC", "ACCTC")), iter(lengths))
    frequencies = counts / counts.sum()
    transition = substitution_model(exchange, frequencies)
    sites = np.log(tree.partials(transition) @ frequencies)
    tips = sorted((node for node in tree if not node.children), key=operator.attrgetter("depth"))
    near, *_, far = tips
    joint = np.diag(frequencies) @ transition(near.depth + far.depth)
    pair = pair_likelihood(near.sequence.replace("-", ""), far.sequence.replace("-", ""), joint, gap)
    return sites.sum() + math.log(pair) - np.var([tip.depth for tip in tips]) / len(tree)


# ---- Biomedical signals: heart rate from a stream, through a pipeline of generators


class Sample(NamedTuple):
    time: float
    value: float


def acquire(signal, rate):
    return (Sample(n / rate, value) for n, value in enumerate(signal) if not math.isnan(value))


def biquad(samples, cutoff, q):
    w = math.tau * cutoff
    alpha = math.sin(w) / (2 * q)
    b = np.array([0.5, 1.0, 0.5]) * (1 - math.cos(w)) / (1 + alpha)
    a1, a2 = -2 * math.cos(w) / (1 + alpha), (1 - alpha) / (1 + alpha)
    z1 = z2 = 0.0
    for sample in samples:
        y = b[0] * sample.value + z1
        z1, z2 = b[1] * sample.value - a1 * y + z2, b[2] * sample.value - a2 * y
        yield sample._replace(value=y)


def windows(items, size):
    items = iter(items)
    window = deque(itertools.islice(items, size - 1), maxlen=size)
    for item in items:
        window.append(item)
        yield tuple(window)


def detrend(samples, size=5):
    for window in windows(samples, size):
        time, value = window[size // 2]
        yield Sample(time, value - statistics.median(s.value for s in window) / 2)


class Peaks:
    """An iterator over local maxima, refined by a parabola."""

    def __init__(self, samples):
        self._triples = windows(samples, 3)

    def __iter__(self):
        return self

    def __next__(self):
        while True:
            (t0, a), (t1, b), (_, c) = next(self._triples)
            if a < b >= c and (curvature := a - 2 * b + c) < -1e-6:
                shift = 0.5 * (a - c) / curvature
                return Sample(t1 + shift * (t1 - t0), b - 0.25 * (a - c) * shift)


_pulse = np.sin(0.9 * np.arange(36)) + 0.05 * rand(36)


@case(_pulse, 8.0, {"cutoff": 0.2, "q": 0.7})
def heart_rate_variability(signal, rate, design):
    stages = [partial(acquire, rate=rate), partial(biquad, **design), detrend, Peaks]
    beats, again = itertools.tee(reduce(lambda stream, stage: stage(stream), stages, signal))
    intervals = np.fromiter((b.time - a.time for a, b in itertools.pairwise(beats)), dtype=float)
    heights = {
        tall: [beat.value for beat in group]
        for tall, group in itertools.groupby(sorted(again, key=lambda s: s.value), lambda s: bool(s.value > 0.5))
    }
    rmssd = np.sqrt(np.mean(np.ediff1d(intervals) ** 2))
    return 60 / intervals.mean(), rmssd, max(itertools.chain.from_iterable(heights.values()), default=0.0)


# ---- Economics: a household's savings problem by backward induction, then the distribution of wealth


class Status(enum.IntEnum):
    UNEMPLOYED = 0
    EMPLOYED = 1


class Infeasible(Exception):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Economy:
    beta: float
    risk_aversion: float
    interest: float
    wage: float
    benefit: float
    separation: float = 0.1
    finding: float = 0.5

    def transitions(self):
        return np.array([[1 - self.finding, self.finding], [self.separation, 1 - self.separation]])

    def income(self, status):
        return {Status.EMPLOYED: self.wage, Status.UNEMPLOYED: self.benefit * self.wage}[status]

    def utility(self, consumption):
        if consumption <= 0:
            raise Infeasible(consumption)
        return (pow(consumption, 1 - self.risk_aversion) - 1) / (1 - self.risk_aversion)


def backward_induction(economy, assets, horizon, taste=0.3):
    value = np.log1p(np.tile(assets, (len(Status), 1)))
    policies = []
    for age in range(horizon, 0, -1):
        expected = economy.beta * economy.transitions() @ value
        payoff = np.full((len(Status), assets.size, assets.size), -np.inf)
        for status, (i, held) in itertools.product(Status, enumerate(assets)):
            cash = (1 + economy.interest) * held + economy.income(status)
            with suppress(Infeasible):
                for j, saved in enumerate(assets):
                    payoff[status, i, j] = economy.utility(cash - saved) + expected[status, j]
        best = payoff.max(axis=-1, keepdims=True)
        odds = np.exp((payoff - best) / taste)
        value[:] = best[..., 0] + taste * np.log(odds.sum(-1))
        policies.insert(0, odds / odds.sum(-1, keepdims=True))
    return value, policies


def gini(assets, mass):
    lorenz = np.r_[0, np.cumsum(assets * mass)]
    lorenz /= lorenz[-1]
    return 1 - np.dot(mass, lorenz[1:] + lorenz[:-1])


@case(Economy(beta=0.95, risk_aversion=2.0, interest=0.03, wage=1.1, benefit=0.4), 0.15)
def benefit_reform(economy, increase, horizon=2):
    assets = np.linspace(0, 1.5, 3)
    outcomes = {}
    for label, world in dict(base=economy, reform=replace(economy, benefit=economy.benefit + increase)).items():
        value, policies = backward_induction(world, assets, horizon)
        mass = np.full_like(value, 1 / value.size)
        outcomes.setdefault("welfare", []).append(np.sum(mass * value))
        for policy in policies:
            mass = np.einsum("si,sij,st->tj", mass, policy, world.transitions())
        outcomes.setdefault("gini", []).append(gini(assets, mass.sum(0)))
    return {name: after - before for name, (before, after) in outcomes.items()}


# ---- Hydrology: rain routed through a river network, with quantities that carry their units


@total_ordering
class Volume:
    def __init__(self, cubic_metres=0.0):
        self.__amount = cubic_metres

    def __float__(self):
        return float(self.__amount)

    def __add__(self, other):
        return Volume(self.__amount + float(other))

    __radd__ = __add__

    def __isub__(self, other):
        self.__amount -= float(other)
        return self

    def __rmul__(self, factor):
        return Volume(factor * self.__amount)

    def __eq__(self, other):
        return float(self) == float(other)

    def __lt__(self, other):
        return float(self) < float(other)


class Config(dict):
    def __getattr__(self, key):
        try:
            return self[key]
        except KeyError:
            raise AttributeError(key) from None


class Catchment:
    def __init__(self, config):
        self.config, self.soil = config, Volume(config.moisture)


class Reservoir:
    def __init__(self, config):
        self.levels, self.releases = zip(*config.rating)
        self.stored = Volume(getattr(config, "initial", 1.0))


@singledispatch
def route(node, inflow, rain):
    return inflow


@route.register
def _(node: Catchment, inflow, rain):
    wetness = min(float(node.soil) / node.config.capacity, 1.0) ** node.config.shape
    node.soil += (1 - wetness) * rain
    baseflow = float(node.config.recession) * node.soil
    node.soil -= baseflow
    return inflow + baseflow + wetness * rain


@route.register
def _(node: Reservoir, inflow, rain):
    node.stored += inflow
    k = min(max(bisect.bisect(node.levels, float(node.stored)), 1), len(node.levels) - 1)
    (x0, x1), (y0, y1) = node.levels[k - 1 : k + 1], node.releases[k - 1 : k + 1]
    release = min(Volume(y0 + (y1 - y0) * (float(node.stored) - x0) / (x1 - x0)), copy.copy(node.stored))
    node.stored -= release
    return release


UPSTREAM = {"north": [], "south": [], "dam": ["north"], "gauge": ["dam", "south"]}
_basin = {
    "north": Config(moisture=1.0, capacity=4.0, shape=1.5, recession=0.1),
    "south": Config(moisture=0.6, capacity=3.0, shape=2.2, recession=0.2),
    "dam": Config(rating=[(0.0, 0.0), (1.2, 0.3), (4.0, 2.5)]),
}


@case(_basin, pos(6), pos(6))
def nash_sutcliffe(basin, rainfall, gauged):
    nodes = {name: (Reservoir if "rating" in config else Catchment)(config) for name, config in basin.items()}
    flows = {name: [] for name in UPSTREAM}
    for rain in rainfall.tolist():
        for name, sources in UPSTREAM.items():
            inflow = sum((flows[source][-1] for source in sources), Volume())
            flows[name] += [route(nodes.get(name), inflow, rain)]
    simulated = np.array([*map(float, flows["gauge"])])
    return 1 - ((simulated - gauged) ** 2).sum() / (len(gauged) * gauged.var()), float(max(flows["dam"]))
