"""Recursive programs of one float array, each of which takes a different way through the compiler."""

import math

import numpy as np

PROGRAMS = {}


def program(f):
    PROGRAMS[f.__name__] = f
    return f


def simpson(f, a, b, fa, fm, fb, whole, tolerance):
    m = (a + b) / 2
    fl, fr = f((a + m) / 2), f((m + b) / 2)
    left, right = (m - a) * (fa + 4 * fl + fm) / 6, (b - m) * (fm + 4 * fr + fb) / 6
    if abs(left + right - whole) < 15 * tolerance:
        return left + right
    return simpson(f, a, m, fa, fl, fm, left, tolerance / 2) + simpson(f, m, b, fm, fr, fb, right, tolerance / 2)


def integral(f, a, b):
    return simpson(f, a, b, f(a), f((a + b) / 2), f(b), 0.0, 1e-4)


@program
def quadrature(x):
    return integral(lambda t: math.exp(-x[0] * t) * math.sin(x[1] * t) ** 2, 0.0, 3 * x[2])


@program
def integral_of_an_integral(x):
    return integral(lambda s: integral(lambda t: math.sin(x[0] * s * t), 0.0, s), 0.0, x[1])


def trapezoid(f, end):
    total = 0.0
    for i in range(4):
        total += f(end * i / 4)
    return total * end / 4


@program
def a_helper_inside_itself(x):
    return trapezoid(lambda s: trapezoid(lambda t: s * t * x[0], s), x[1])


def paths(x, depth, at):
    total = x[at]
    for step in range(depth):
        total += x[step] * paths(x, depth - 1, (at + step) % len(x))
    return total


@program
def called_in_every_step(x):
    return paths(x, 4, 0)


def fill(out, x, low, high, weight):
    if high - low == 1:
        out[low] = out[low] * weight + x[low]
        return
    middle = (low + high) // 2
    fill(out, x, low, middle, weight * out[middle])
    fill(out, x, middle, high, weight * out[low])


@program
def writes_to_an_array(x):
    out = np.ones(len(x))
    fill(out, x, 0, len(x), x[1])
    return out @ x


@program
def writes_to_its_argument(x):
    fill(x, np.arange(len(x)) / 9, 0, len(x), 0.5)
    return x @ x


def haar(a):
    if len(a) > 1:
        half = len(a) // 2
        sums, differences = a[::2] + a[1::2], a[::2] * a[1::2]
        a[:half], a[half:] = sums, differences
        haar(a[:half])


@program
def writes_through_views(x):
    a = np.sin(x)
    haar(a)
    return a @ x


def overwrite(a, value):
    if len(a):
        a[0] = value * value
        overwrite(a[1:], value / 2)


@program
def makes_a_constant_array_vary(x):
    a = np.zeros(8)
    overwrite(a, x[0])
    return a @ x


@program
def appends_to_a_list(x):
    leaves = []

    def visit(depth, value):
        if depth == 0:
            leaves.append(value)
        else:
            visit(depth - 1, value * x[depth])
            visit(depth - 1, value + leaves[-1])

    visit(3, x[0])
    return sum(leaf * leaf for leaf in leaves)


@program
def assigns_outer_variables(x):
    total, count = 0.0, 0

    def visit(depth):
        nonlocal total, count
        count += 1
        if depth:
            visit(depth - 1)
            total = total * x[depth] + x[count % 8]
            visit(depth - 1)

    visit(3)
    return total / count


class Search:
    def __init__(self, costs):
        self.costs, self.best, self.visited = costs, 1e9, 0

    def explore(self, at, cost):
        self.visited += 1
        if cost >= self.best:
            return
        if at >= len(self.costs):
            self.best = cost
            return
        for step in range(1, 4):
            self.explore(at + step, cost + step**2 * self.costs[at])


@program
def changes_an_object(x):
    search = Search(x)
    search.explore(0, 0.0)
    return search.best**2 + search.visited


def moments(x, span):
    low, high = span
    if high - low == 1:
        return 1, (x[low], x[low] ** 2)
    middle = (low + high) // 2
    n, (a, b) = moments(x, (low, middle))
    m, (c, d) = moments(x, (middle, high))
    return n + m, ((n * a + m * c) / (n + m), b * c + d)


@program
def tuples_in_and_out(x):
    count, (mean, other) = moments(x, (0, len(x)))
    return count * mean * other


def first_above(x, at, bound=None):
    if at == len(x):
        return None
    if bound is not None and x[at] - bound > 0:
        return x[at] * bound
    return first_above(x, at + 1, x[at])


@program
def none_in_and_out(x):
    found = first_above(x, 0)
    return 0.0 if found is None else found**2


def butterflies(a):
    if len(a) == 1:
        return a
    even, odd = butterflies(a[::2]), butterflies(a[1::2])
    return np.concatenate([even + np.sin(odd), even * odd])


@program
def arrays_of_every_length(x):
    return butterflies(x) @ x


def orbit(state, x, steps):
    if steps == 0:
        return state
    return 0.5 * (orbit(np.sin(state * x[:3]), x, steps - 1) + orbit(state + x[3:6], x, steps - 1)) * state


@program
def tiny_arrays_in_a_loop(x):
    state = x[:3] * 0.5
    for steps in range(3):
        state = np.tanh(orbit(state, x, steps))
    return state @ state


def smoothed(a, depth):
    if depth == 0:
        return a * a
    out = np.zeros(len(a))
    for i in range(2):
        out += smoothed(np.cos(a + i), depth - 1) * out[i]
        out[i] += a[i]
    return out


@program
def an_array_of_its_own(x):
    return np.sum(smoothed(x, 3) * x)


def even(x, n):
    return x[0] if n == 0 else x[n] * odd(x, n - 1)


def odd(x, n):
    total = x[1]
    while n > 0:
        total += math.sin(even(x, n - 1)) + (odd(x, n - 2) if n > 3 else 0)
        n -= 2
    return total


@program
def mutual(x):
    return even(x, 7)


def first_hit(x, at, budget):
    for step in range(3, 0, -1):
        if at + step >= len(x):
            continue
        found = first_hit(x, at + step, budget * x[at])
        if found > 0.1:
            return found * x[step]
    return budget


@program
def leaves_a_loop_early(x):
    return first_hit(x, 0, 1.0)


class Node:
    def __init__(self, weight, children=()):
        self.weight, self.children = weight, list(children)

    def size(self, rate):
        return self.weight + math.sin(sum(child.size(rate) * rate for child in self.children))


def grown(weights, low, high):
    if high - low < 3:
        return Node(weights[low % 8])
    middle = (low + high) // 2
    return Node(weights[middle % 8], [grown(weights, low, middle), grown(weights, middle, high)])


FOREST = grown(np.linspace(0.2, 0.9, 8).tolist(), 0, 60)


def likelihood(node, x):
    if not node.children:
        return np.cos(x * node.weight)
    found = 1.0
    for child in node.children:
        found = found * (likelihood(child, x) + node.weight)
    return found / 2


@program
def walks_a_tree_of_the_callers(x):
    return FOREST.size(x[0]) + np.sum(likelihood(FOREST, x))


@program
def builds_a_tree(x):
    return grown(x, 0, 20).size(x[1])


def gathered(x, depth):
    if depth == 0:
        return x[0]
    parts = [gathered(x, depth - 1) * x[at] for at in range(depth)]
    return max(parts) + np.sum(np.sin(np.array(parts)))


@program
def a_list_of_its_own(x):
    return gathered(x, 4)


def merged(items):
    if len(items) < 2:
        return items
    left, right, out = merged(items[: len(items) // 2]), merged(items[len(items) // 2 :]), []
    i = j = 0
    while i < len(left) or j < len(right):
        if j == len(right) or (i < len(left) and left[i] < right[j]):
            out.append(left[i])
            i += 1
        else:
            out.append(right[j])
            j += 1
    return out


@program
def sorts_by_merging(x):
    return sum(at * item**2 for at, item in enumerate(merged([each * 2 for each in x])))


@program
def remembers_in_a_dict(x):
    known = {}

    def best(i, j):
        if i == 0 or j == 0:
            return x[i + j]
        if (i, j) not in known:
            known[i, j] = math.sin(best(i - 1, j)) * x[i] + best(i, j - 1) * x[j]
        return known[i, j]

    return best(4, 3)
