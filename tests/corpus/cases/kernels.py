"""Array code that becomes kernels. A program has a tiny and a large case where the two are written differently.

`tests/loops/test_compiled.py` checks that every line of these programs really runs compiled.
"""

import math

import numpy as np
from kit import case, pos, rand, spd, unif
from scipy import special

from pullback import stop_gradient


# Expansions
@case(rand(3), rand(2, 3))
@case(rand(9), rand(7, 9))
def new_arrays(v, m):
    n = len(v)
    a, b = np.empty(n), np.empty_like(v)
    a[:] = np.ones(n) + np.zeros(n) + np.full(n, v[0]) * np.arange(1, n + 1)
    b[:] = np.ones_like(v) * v + np.zeros_like(v) + np.linspace(v[0], v[1], n) * np.linspace(0, v[2], n, endpoint=False)
    square = np.eye(n) * a + np.diag(b) + np.outer(a, b)
    parts = np.tril(square, -1) * v + np.triu(square) + np.trace(square) * np.diag(square)
    return np.sum(np.sin(parts)) + np.sum(m.copy().astype(np.float64) * np.asarray(v)) / np.size(m)


@case(rand(4), rand(2, 4))
@case(rand(8), rand(7, 8))
def rearranging(v, m):
    total = 0.0
    for _ in range(2):
        first, second = np.split(v, 2)
        wide = np.hstack([first, 1.0, second * first[0]])
        tall = np.vstack([m, np.roll(v, 1), np.roll(m, -1, axis=1)])
        columns = np.column_stack([v, np.flip(v), np.swapaxes(m, 0, 1)])
        both = np.stack([v, np.concatenate([np.diff(v), v[:1]])], axis=1)
        total += np.sum(np.cumsum(wide) ** 2) + np.sum(np.sin(np.transpose(tall).transpose(0, 1) * np.expand_dims(v, 1)))
        total += np.sum(np.cumsum(columns.ravel()) ** 2) + np.sum(both.reshape(2, -1)[0] * np.squeeze(m[:1], 0))
        total += np.sum(v.reshape(-1, 2)[:, 1] ** 3) + m.flatten()[5] + np.sum(m.reshape(2, -1)[1] ** 2)
        total += np.sum(np.cumsum(m.reshape(len(m), 2, -1)[:, 1].ravel()) ** 2) + m.reshape(-1, 2, 2)[1, 0, 1] + v.reshape(-1, 1)[2, 0]
    return total


@case(pos(2, 3))
@case(pos(7, 9))
def reductions(m):
    rows = m.sum(1) * m.mean(axis=1) + m.var(1) + np.max(m, axis=1) + np.linalg.norm(m, axis=1)
    columns = np.sum(m, 0) * np.std(m, 0) + m.min(0, keepdims=True) * np.prod(m, 0)
    flags = 1.0 * np.any(m > 1.9) + 2.0 * np.all(m > 0.6) + np.sum(m > 1.0)
    picked = m[0, np.argmax(m[1])] * np.argmin(m) + np.sum(rows * np.argmax(m, axis=1))
    return np.sum(rows**2) + np.sum(columns**2) * flags + picked


@case(rand(3), rand(2, 3), 0.8)
@case(rand(9), rand(7, 9), 0.8)
def products_and_special_functions(v, m, limit):
    hidden = special.expit(m @ v) + special.logsumexp(m * v, axis=1) + special.expit(limit)
    gram = np.dot(m.T, m * np.clip(v, -limit, limit))
    return np.inner(hidden @ m, v) + np.vdot(v, gram @ np.clip(v, None, 0.3)) + special.logsumexp(v)


@case(rand(2, 3, 4), rand(4, 4), rand(4))
@case(rand(7, 8, 9), rand(9, 9), rand(9))
def contractions(stack, m, v):
    scores = np.einsum("bqd,bkd->bqk", np.einsum("...d,de", stack, m), stack) / 10
    forms = np.einsum("ni,ij,nj->n", stack[0], m, stack[1], optimize=True)
    return np.einsum("bqq,q->", np.tanh(scores), forms) + np.sum(np.sin(np.einsum("i,j,->ji", v, forms, v[0])))


@case(rand(3, 3), rand(3, 3))
@case(rand(8, 8), rand(8, 8))
def contractions_written_to(m, start):
    x = start.copy()
    for _ in range(3):
        step = np.einsum("ij,jk->ki", m, x)
        step[0] *= step[1]
        x += 0.1 * np.tanh(step)
    return np.sum(x * x)


@case(rand(2, 3, 4))
@case(rand(7, 3, 9))
def running_sums(x):
    return np.sum(np.sin(np.cumsum(x, axis=0)) * x.cumsum(-1) + np.cumsum(x * x, 1) * np.cumsum(x[0, 0], axis=0))


@case(rand(3, 3), spd(3), rand(3))
@case(np.array([[0.0, 2.0, 1.0], [1e-3, 0.0, 3.0], [4.0, 1.0, 0.0]]), spd(3), rand(3))
def factorisations(a, s, b):
    sign, size = np.linalg.slogdet(a)
    x = np.linalg.cross(np.linalg.solve(a, b), np.linalg.cholesky((s + s.T) / 2) @ b)
    return np.sum(x * x) + np.sum(np.linalg.inv(a) * s) + sign * size + np.linalg.det(a)


@case(unif(0.1, 0.9, 8), unif(1.1, 1.9, 8))
def elementary_functions(x, y):
    a = np.exp(x) + np.log(x) + np.log1p(x) + np.tanh(x) + np.sqrt(x) + np.expm1(x) + np.log2(x) + np.log10(x)
    b = np.sin(x) + np.cos(x) + np.tan(x) + np.sinh(x) + np.cosh(x) + np.arcsin(x) + np.arccos(x) + np.arctan(x)
    c = np.arctan2(x, y) + np.arcsinh(x) + np.arccosh(y) + np.arctanh(x) + np.hypot(x, y) + np.logaddexp(x, y)
    d = np.fmod(y, x) + y % x + y // x + x**y + np.copysign(x, -y) + np.fabs(x) + np.abs(-x) * np.sign(y) + np.square(x)
    e = np.floor(y) + np.ceil(y) + np.trunc(y) + np.rint(y) + np.maximum(x, y - 1) + np.minimum(x, 0.5)
    f = np.where(np.isfinite(x) & ~np.isnan(x) | np.isinf(y), x, y) + math.erf(x[0]) + math.erfc(x[1])
    return np.sum(a + b + c + d + e + f)


@case(rand(3), rand(3))
def charged_particle(field, velocity):
    position = np.zeros(3)
    for _ in range(4):
        velocity = velocity + 0.1 * np.cross(velocity, field + np.cross([0.0, 0.0, 1.0], position))
        position += 0.1 * velocity
    return position @ field


# Formulas, and writes to what they read
@case(rand(4), rand(4))
@case(rand(9), rand(9))
def formulas_outlive_writes(x, y):
    total = 0.0
    for i in range(3):
        before, tail = x * y, x[1:]
        x[i] = y[i] * 0.5
        total += np.sum(before * x) + np.sum(tail)
        if total > 0:
            inner = y[::-1] * total
            total += 0.1 * np.sum(inner)
        else:
            y[1:] = y[:-1] * x[1:]
        x[:] = x[::-1] * 0.5 + y
        x[:-1] -= x[1:]
        y *= y[0]
    return total + np.sum(x * y)


@case(rand(3, 3))
@case(rand(7, 7))
def overlapping_rows_and_columns(m):
    for i in range(2):
        m[i] = m[:, i] * 0.5
        m[:] = m.T + 0.1 * m
        m[1:] -= m[0] * m[i, 0]
    return np.sum(m * m)


@case(rand(4))
@case(rand(9))
@case(rand(4, 3))
def masks(x):
    y = x * 2.0
    for i in range(2):
        y[y < 0] = 0
        y[x > 0.5] = np.sum(x) * 0.1
        y -= 0.3 * x * x
    return np.sum(y * y)


# Slices and indices
@case(rand(9), -11, 12, 1)
@case(rand(9), 11, -12, -2)
@case(rand(4), -6, 7, 1)
def every_slice(x, first, last, step):
    total = 0.0
    for i in range(first, last, step):
        for j in range(-11, 12, 2):
            total += np.sum(x[i:j] ** 2) + np.sum(np.cumsum(x[i:j:-1])) + np.sum(np.cumsum(x[j:i:3]))
        total += np.sum(np.cumsum(x[i::-2])) + np.sum(np.cumsum(x[:i:-1])) + np.sum(x[:i]) * np.sum(x[i:])
    return total


@case(rand(4, 2), np.array([0, 3, -1, 0]), np.array([1, 1, -2, 1], np.int32))
@case(rand(8, 7), np.array([0, 3, -1, 0, 7, 2, 2, -8, 5]), np.array([1, 1, -2, 1, 6, 0, 0, 3, 4], np.int32))
def gathers_and_scatters(m, rows, columns):
    for _ in range(2):
        picked = m[rows, columns]
        m[rows, columns] += picked * picked * np.arange(len(rows))
        m[rows] = np.sin(m[rows[::-1]])
        m[:, columns] *= 0.9
    return np.sum(m[rows][1:] ** 2) + np.sum(picked)


@case(rand(2))
@case(rand(3))
def index_beyond_a_tiny_array_in_a_branch(x):
    total = 0.0
    for i in range(2):
        v = x * x + i
        total += v[2] if len(x) > 2 + i else v[0]
    return total


# Carried and merged arrays
@case(rand(3), rand(3), 3)
@case(rand(9), rand(9), 3)
@case(rand(9), rand(9), 0)
def rotating_buffers(u, v, steps):
    a, b, c = u * 1.0, v * 1.0, u * v
    for _ in range(steps):
        a, b, c = b, c + np.roll(a, 1) * b, a
    return np.sum(a * b + c * c)


@case(rand(3), 0.0)
@case(rand(9), 0.0)
@case(rand(9), 1e9)
def merged_by_branches(x, limit):
    y = x * 1.0
    for i in range(6):
        if i % 2:
            z = np.sin(y)
        else:
            z = y * x
        y = y + z if z[0] > 0 else y
        if i > 2 and np.sum(y * y) > limit:
            break
        y = y * 0.9
    return np.sum(y * y)


@case(rand(9), 2)
def made_in_a_loop_and_used_after_it(x, steps):
    for i in range(steps):
        y = np.sin(x * (i + 1))
    return np.sum(y * x)


@case(pos(3), 5.0)
@case(pos(9), 40.0)
@case(pos(9), 1e99)
def early_return(x, limit):
    y = x * 1.0
    for i in range(5):
        y = y * x
        if np.sum(y) > limit:
            return np.sum(y * x)
    return y[0]


@case(rand(2), [0.5, -0.3, 0.2], 70)
def lists(x, weights, steps):
    states, sizes = [x * 1.0], []
    for i in range(steps):
        states.append(np.sin(states[-1][::-1]) + weights[i % 3] * states[i // 2])
        sizes.append(np.sum(states[-1] ** 2))
        sizes[0] = sizes[0] * 0.99 + sizes[-1]
    return np.sum(np.array(states) ** 2) + np.mean(np.array(sizes)) + np.vstack(states)[3, 1]


# Other types
@case(rand(9).astype(np.float32), np.arange(9, dtype=np.int8) * 14, rand(9) > 0)
def narrow_types(x, counts, flags):
    y = x * 1.0
    for _ in range(2):
        y = np.where(flags, y * x, np.clip(y, -0.1, 0.1)) + (counts.astype(np.int64) * 3 // 100 > 1)
        y[1:] += 0.1 * y[:-1]
    return y


@case(np.array([2.0, -1.0, 2.0, -1.0]), expect=(np.array([1.5, 0.5, 0.5, 1.5]),))
@case(np.array([2.0, -1.0] * 4), expect=(np.array([1.25, 0.25, 0.25, 1.25, *[0.25] * 4]),))
def ties_and_kinks(x):
    on_bound = np.clip(x[3:4], -1.0, 1.0)
    return np.max(x) + np.min(x) + np.linalg.norm(x - x) + np.std(0 * x) + x[np.argmax(x)] + on_bound[0]


@case(np.array([-800.0, 800.0, 0.0]), expect=(np.array([0.0, 0.0, 0.25]),))
def saturated_expit(x):
    return np.sum(special.expit(x * 1.0))


@case(np.arange(3.0), expect=(2 * np.arange(3.0) + 1,))
@case(np.arange(9.0), expect=(2 * np.arange(9.0) + 1,))
def stopped_gradients(x):
    total = 0.0
    for i in range(2):
        total += np.sum(stop_gradient(x + i) * x)
    return total
