"""A seeded generator of loops whose arrays are swapped, kept in lists, masked, resized and summed from zero."""

import random

import numpy as np
from kit import Case
from random_programs import indented, loaded

STEADY = ("a", "b", "c")


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def position(self):
        return self.random.choice(["i", "-1", "0", "(3 * i) % 7"])

    def number(self):
        a, at = self.random.choice(STEADY), self.position()
        forms = [
            f"{a}[{at}]",
            f"{a}[{at}]",
            "s",
            "g[-1]",
            "g.sum() / 9",
            f"h[-1][{at}]",
            "n[i % len(n)]",
            "r[-1].sum()",
        ]
        return self.random.choice([*forms, f"{a}[{a} > 0.1].sum()", "np.sum(z * z) / 99", f"np.sort({a})[2]"])

    def array(self):
        a, b = self.random.choice(STEADY), self.random.choice(STEADY)
        forms = [f"np.sin({a} + {b}[::-1])", f"{a} * np.cos({self.number()})", f"np.tanh(h[i % len(h)] - {a})"]
        return self.random.choice([*forms, f"np.cos({a} + z)", f"{a}.copy()"])

    def statement(self, depth):
        (a, b, c), number = self.random.sample(STEADY, 3), f"np.sin({self.number()})"
        kind = self.random.randrange(4 if depth < 2 else 2)
        if kind == 3:
            return ["for j in range(i % 3):", *indented(self.block(depth + 1))]
        if kind == 2:
            orelse = ["else:", *indented(self.block(depth + 1))] * self.random.randrange(2)
            return [
                f"if {self.random.choice(['i % 2', 'x[i] > 0', 'i > 2'])}:",
                *indented(self.block(depth + 1)),
                *orelse,
            ]
        forms = [f"{a}, {b} = {b}, {a}", f"{a}, {b}, {c} = {b}, {c}, {a}", f"{a}[{self.position()}] += {number}"] * 2
        forms += [f"{a} = {self.array()}", f"{a}, {b} = {self.array()}, {a}", f"{a}[{b} > 0] *= {number}"]
        forms += [
            f"s = s / 2 + {number}",
            f"z = z + {self.array()}",
            f"h.append({self.array()})",
            f"h[0] = {self.array()}",
        ]
        forms += [
            f"g = np.append(g, {number})",
            f"g = np.append(g[g > 0] * {number}, s)",
            f"g = {self.array()}[: i + 1] * g[0]",
        ]
        forms += [f"n.append({number})", "n.append(i)", f"n[-1] = {number} * n[0]", f"r.append(g * {number})"]
        return [self.random.choice(forms)]

    def block(self, depth):
        return [line for _ in range(self.random.randint(1, 2) + 3 * (not depth)) for line in self.statement(depth)]


def make_case(seed):
    start = [
        "a, b, c, g = x * 1.0, np.cos(x), x * x, x[:2] * 2",
        "s, z = x[0], 0",
        "h, n, r = [x * 2], [1], [x[:3] * 1.0]",
    ]
    fill = ["for i in range(2):", *indented(["h.append(x * i)", "n.append(x[i])", "r.append(x[:i] * 2)"])]
    end = "return a @ np.sin(b) + c @ x + s + g @ g + np.sum(z * x) + np.sum(np.array(h) ** 2) + n[2] * r[-1].sum()"
    body = [*start, *fill, "for i in range(6):", *indented(_Writer(seed).block(0)), end]
    text = "\n".join(["import numpy as np", "def f(x):", *indented(body), ""])
    f, x = loaded(text, f"<random arrays {seed}>")["f"], np.random.default_rng(seed).standard_normal(8)
    return Case(text, f, (x,), {}, None, None, False, False, 1e-5)
