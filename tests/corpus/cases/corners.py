"""Programs at the edges of what the static form can prove, and of what the runtime can see."""

import enum
import functools
import heapq
import itertools
from decimal import Decimal

import numpy as np
from kit import case, crand, rand

# Iterators are lazy


@case(rand(4))
def list_grows_under_a_waiting_iterator(x):
    items = [v for v in x]
    numbered = enumerate(items)
    items.append(3 * x[0])
    return sum(i * v for i, v in numbered)


@case(rand(4))
def generators_read_late(x):
    k = x[0]
    mapped, generated = map(lambda v: v * k, x), (v * k for v in x)
    k = x[1]
    x[2] *= 2
    return sum(mapped) * sum(generated)


# None where it is as valid as a number


@case(rand(4))
def prints_what_may_be_none(x):
    best = None
    for v in x:
        print(best, f"{best}", "%s" % best)
        best = v if best is None else best * v
    return best


@case(rand(4))
def slice_bound_may_be_none(x):
    x[0] *= x[1]
    stop = 2 if x[0] > 100 else None
    return x[:stop] ** 2


@case(rand(4))
def option_may_be_none(x):
    x[0] *= x[1]
    top = 50.0 if x[0] > 100 else None
    return np.clip(x, -0.3, top) * x.clip(min=-0.2, max=top)


@case(rand(3, 3))
def static_operand_that_starts_as_none(m):
    state = None
    for row in m:
        state = row if state is None else np.dot(m, state) + row
    return state


# Real values that meet complex ones


@case(rand(4), crand(4))
def real_on_one_path_complex_on_another(x, z):
    t = np.sin(x[0]) if x[1] > -10 else z[0]
    steps = [x[2] ** 2]
    for i in range(len(z)):
        steps.append(steps[-1] * z[i])
    return t * z[1], np.array(steps)


# Methods that C code calls


class Candidate:
    def __init__(self, genes):
        self.genes = genes

    @functools.cached_property
    def fitness(self):
        return np.sum(np.sin(self.genes) ** 2)

    def __lt__(self, other):
        return self.fitness < other.fitness

    def __eq__(self, other):
        return self.fitness == other.fitness

    def __repr__(self):
        return f"Candidate({self.fitness:.2f})"


@case(rand(5, 2))
def sorting_fills_a_cache(genes):
    first = sorted(map(Candidate, genes), reverse=True)
    second = [(0, Candidate(2 * row)) for row in genes]
    second.sort()
    return first[1].fitness * second[1][1].fitness


def doubled_fitness(candidate):
    return 2 * candidate.fitness


@case(rand(2))
def guard_fills_no_cache(x):
    warm, cold = Candidate(x), Candidate(2 * x)
    return warm.fitness * doubled_fitness(warm) * doubled_fitness(cold)


@case(rand(9, 2))
def heap_fills_a_cache(genes):
    heap = [Candidate(row) for row in genes[:6]]
    heapq.heapify(heap)
    heapq.heappush(heap, Candidate(genes[6]))
    taken = [heapq.heappushpop(heap, Candidate(genes[7])), heapq.heapreplace(heap, Candidate(genes[8]))]
    taken.append(heapq.heappop(heap))
    return [each.fitness for each in taken + heap]


@case(rand(4))
def sorted_by_a_comparison(x):
    key = functools.cmp_to_key(lambda a, b: abs(a) - abs(b))
    return sorted(x, key=key)[1] * max(x, key=key)


@case(rand(4), may_refuse=True)
def parsed_back_through_a_decimal(x):
    return float(Decimal(str(x[0]))) * x


class HashedCandidate(Candidate):
    def __hash__(self):
        return hash(self.fitness)


@case(rand(2))
def lowering_hashes_no_object(x):
    return min(HashedCandidate(x), HashedCandidate(2 * x)).fitness


@case(rand(6, 2))
def showing_fills_a_cache(genes):
    pool = [Candidate(row) for row in genes]
    print(pool[0], [pool[1]])
    texts = [f"{pool[2]}", str(pool[3]), "%s" % pool[4], "{0.fitness:.1f}".format(pool[5])]
    return [each.fitness for each in pool], texts


class Squares:
    def __init__(self, x):
        self.x, self.seen = x, []

    def __iter__(self):
        for v in self.x:
            self.seen.append(v * v)
            yield v * v


@case(rand(2))
def searching_fills_a_cache(x):
    one, other, squares = Candidate(x), Candidate(2 * x), Squares(x)
    found = (one in [other], -1.0 not in squares)
    return one.fitness * other.fitness, squares.seen, found


@case(rand(2, 2))
def dict_updated_from_rows(m):
    table = {}
    table |= m.tolist()[:1] + [m[1]]
    return sum(key * value for key, value in table.items())


# Each of these must come out static


@case(rand(4), crand(2))
def static_scalar_methods(x, z):
    total = 0
    for i in range(len(x)):
        total = total + x * i
    product = x @ x
    return total.mean() * product.sum() + x[0].item() * x[1].copy() + x[2].clip(-9, 9).conjugate() + z[0].conj()


@case(rand(4), raises=AttributeError)
def static_method_of_a_python_number(x):
    total = 0.0
    for i in range(len(x) - 4):
        total = total + x[i]
    return total.sum()


class Gain(enum.Enum):
    LOW = 0.5
    HIGH = 2.0


@case({"W1": rand(3), "W2": rand(3), "b1": 0.3, "b2": 0.1}, rand(3))
def static_text_and_options(params, x, mode="Tanh", gain=Gain.HIGH):
    import math
    from numpy import tanh

    for layer in range(1, 3):
        x = x * params[f"W{layer}"] + params["b" + str(layer)]
        if mode.lower() in {"tanh", "soft"} and "an" in mode:
            x = tanh(x) * gain.value
    return x * math.pi / (np.abs(x) + 1 + np.finfo(x.dtype).eps), [params[key] for key in sorted(params)]


@case(rand(4), 2.0)
def static_checks_of_arguments(x, k):
    if not np.issubdtype(x.dtype, np.floating) or not hasattr(x, "shape"):
        raise TypeError("expected floats, got {}".format(x.dtype))
    if len(x) < 2:
        raise ValueError("%d points are too few, the first being %.2f" % (len(x), x[0]))
    row, column = divmod(len(x), 3)
    scale = k(x) if callable(k) else k if np.isscalar(k) else k[0]
    return scale * x[row] * x[column] * getattr(k, "size", 3) + x[np.where(x > -0.5)[0]].sum()


@case(rand(5), [0.5, 1.5, -0.7])
def static_lists_of_varying_length(x, given):
    table = [0.0] * len(x)
    for i in range(len(x)):
        table[i] = x[i] * table[i - 1] + x[i]
    steps = [b - a for a, b in zip(table, table[1:])]
    padded = [x[0]] + steps[::-1] + table[-2:99] + given[: len(x) - 3]
    return np.array(padded) * sum(table[1 : len(x) - 1 : 2])


@case(rand(3, 2))
def static_slices_of_a_list_of_arrays(m):
    rows = [row * row for row in m]
    return np.stack(rows[1:] + rows[:1]) * m


@case(rand(4))
def slice_of_a_list_shares_its_arrays(x):
    rows = [x * i for i in range(len(x))]
    rows[1:][0] *= x
    twice = [x * x] * len(x)
    twice[0] += x
    return rows[1] * twice[1]


@case(rand(4))
def static_nested_comprehensions(x):
    gram = np.array([[np.exp(-((a - b) ** 2)) for a in x] for b in x])
    return gram @ np.array([(v, 1, v * v) for v in x])


@case(rand(4))
def no_row_passes_the_filter(x):
    x[0] *= 2
    return np.array([[a * b for a in x] for b in x if b > 100]).sum() + x


@case(rand(4))
def static_fixed_containers(x, **options):
    stack = [x[0], x[1]]
    stack.insert(0, stack.pop() ** 2)
    stack.reverse()
    first = {"a": x}
    second = first.copy()
    second.update({"a": x * x}, b=stack.copy()[0])
    second.setdefault("b", 0.0)
    return second.pop("a") * second["b"] * first["a"] * stack[1] * options.pop("scale", 2.0)


@case(rand(4), rand(2, 3))
def static_itertools(x, m):
    total = sum(x[i] * x[j] ** 2 for i, j in itertools.product(range(len(x)), repeat=2))
    total += sum(a * b**2 for a, b in itertools.combinations(x, 2))
    total += sum(a * b**2 for a, b in itertools.pairwise(x))
    total += sum(i * m[i, j] ** 2 for i, j in np.ndindex(m.shape))
    for a, b, sign in itertools.product(x, x[1:], (1, -1)):
        total += sign * a * b + a
        if sign < 0 and a == x[1]:
            break
    return total


@case(rand(4))
def product_copies_its_pools(x):
    pool, total = [v for v in x], 0.0
    for a, b in itertools.product(pool, repeat=2):
        pool[0] = a * b
        total += a * b * b
    return total + pool[0]


@case(rand(4))
def static_fixed_beside_varying(x):
    weights = (1, 4.0, 2.0, x[0])
    total = sum(w * v for w, v in zip(weights, x, strict=True))
    for i in range(len(x)):
        total += weights[i] * x[i] ** 2
    a, b = (x[i] ** 2 for i in range(2))
    c, d = map(float, x[2:])
    return total + a * b * c * d + sum(i * v for i, v in enumerate((v * v for v in x if v > -0.5), 1))
