"""Random programs that recurse, or take derivatives inside. Every form must agree with the dynamic one.

Run this file to check many of them: `python tests/fuzz/random_nestings.py 1000 [first seed]`.
"""

import linecache
import random
import sys

import numpy as np
from numpy.testing import assert_allclose
from random_programs import run_seeds

import pullback

NUMBERS = ["a", "b", "u[{i}]", "v[{i}]", "x[{i}]", "0.4", "np.sin({n})", "{n} * {n}", "({n} + {n}) / 2", "np.mean({v})"]
VECTORS = ["u", "v", "x", "np.cos({v})", "{v} * {n}", "({v} + {v}) / 2", "{v}[::-1]", "{v}[[0, 2, 2]]"]
SIMPLE = ["a = {n}", "b = {n}", "v = {v} * 0.9", "v[{i}] = {n}", "v[{i}] += {n}", "v[1:] *= {n}", "own.append({n})"]
SIMPLE += ["b = own[-1] * own[0]", "a = sum(own) / len(own)"]
OUTWARD = ["out[{i}] = np.sin(out[{i}] + {n})", "log.append({n})", "b = log[-1]", "s = np.sin(s + {n})", "a = s * a"]
OUTWARD += ["a = out[{i}]"]
CALLS = ["a, v = walk(n - 1, {n}, {v} * 1.0)", "b = np.sin(walk(n - 2, {n}, {v} * 1.0)[0])", "walk(n - 1, b, v)"]
CALLS += ["own.append(walk(n - 1, a, v * 1.0)[1][{i}])"]
COMPOUND = ["if {n} > 0.5:", "if n % 2:", "for i in range(2):", "for i in range(2, 0, -1):"]
DERIVATIVES = [
    "grad(inner, 1)(a, v, x)",
    "x * grad(inner)(a, v, x)",
    "grad(lambda w: inner(w[0], w, v))(v)",
    "x * pushforward(inner, (a, v, x), (x[0], v * x, None))[1]",
    "hvp(lambda w: inner(a, w, x))(v, x)",
]
RECURSION = """
def f(x):
    out, log, s = x * 1.0, [x[0]], x[1]
    def walk(n, a, u):
        nonlocal s
        b, v, own, i = a * x[0], u * x, [a], 0
        if n > 0:
{body}
        return np.sin(a + b) + own[-1] / 9, np.sin(v)
    a, v = walk(3, x[2], w := x * x)
    return a + s + (v + w) @ out + sum(log) / len(log)
"""
NESTING = """
def inner(a, u, x):
    b, v, own, i = a * x[0], u * x, [a], 0
{body}
    return np.sin(a + b) + own[-1] * np.sum(np.sin(v))
def f(x):
    a, v = x[0], x * x
    for _ in range(2):
        v = np.sin(v + {derivative})
        a = a * v[1]
    return a + v @ x
"""


def fill(rng, template, depth=2):
    while "{" in template:
        before, _, rest = template.partition("{")
        options = {"n": NUMBERS, "v": VECTORS, "i": ["0", "-1", "i"]}[rest[0]]
        options = options if depth else [each for each in options if "{n}" not in each and "{v}" not in each]
        template = f"{before}({fill(rng, rng.choice(options), max(depth - 1, 0))}){rest[2:]}"
    return template


def lines(rng, statements, indent, depth=2):
    for _ in range(rng.randint(2, 3)):
        if depth and rng.random() < 0.35:
            yield indent + fill(rng, heading := rng.choice(COMPOUND if CALLS[0] in statements else COMPOUND[::2]))
            yield from lines(rng, statements, indent + "    ", depth - 1)
            if rng.random() < 0.4:
                yield f"{indent}    if {fill(rng, '{n}')} > 0.7: {'break' if heading.startswith('for') else 'a = b'}"
        else:
            yield indent + fill(rng, rng.choice(statements))


def program(seed):
    rng = random.Random(seed)
    if seed % 2:
        text = NESTING.format(body="\n".join(lines(rng, SIMPLE, " " * 4)), derivative=rng.choice(DERIVATIVES))
    else:
        statements = [*SIMPLE, *OUTWARD, *CALLS, *rng.choice([[], ["u[{i}] = {n}", "u *= 0.9"]])]
        body = [*lines(rng, statements, " " * 12), " " * 12 + fill(rng, rng.choice(CALLS))]
        body += [*lines(rng, statements, " " * 12, 1), " " * 12 + "if a > 0.6: return b, v * 2"]
        text = RECURSION.format(body="\n".join(body))
    name, namespace = (
        f"<nesting {seed}>",
        {"np": np, **{x: getattr(pullback, x) for x in ("grad", "hvp", "pushforward")}},
    )
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    exec(compile(text, name, "exec"), namespace)
    return namespace["f"], text


def check(seed, use_form, forms):
    (f, text), (x, v) = program(seed), np.random.default_rng(seed).uniform(0.3, 1.0, (2, 3))
    try:
        use_form("dynamic")
        value, slope = f(x), pullback.grad(f)(x)
        for form in forms:
            use_form(form)
            found, tolerance = pullback.value_and_grad(f)(x), {"rtol": 1e-7, "atol": 1e-9 * np.max(np.abs(slope))}
            assert_allclose([found[0], *found[1]], [value, *slope], **tolerance)
            assert_allclose(pullback.pushforward(f, (x,), (v,)), [value, slope @ v], **tolerance)
    except Exception as error:
        error.add_note(f"seed {seed}:\n{text}")
        raise


def main(count, first=0, compile_every=5):
    return run_seeds([check], count, first, compile_every, ["static"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
