"""A seeded generator of time loops over grids: stencils, swaps, boundaries, sources, probes and branches."""

import random

from random_programs import indented

FIELDS = ("u", "v", "w")


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.halo, self.is_flat = self.random.choice([1, 1, 2, 3]), self.random.random() < 0.25

    def part(self, name, is_shifted=True):
        def along(halo):
            shift = self.random.randint(-halo, halo) if is_shifted else 0
            return f"{halo + shift}:{shift - halo or ''}"

        return f"{name}[{along(self.halo)}]" if self.is_flat else f"{name}[{along(self.halo)}, {along(1)}]"

    def field(self):
        return self.random.choice(FIELDS)

    def term(self):
        a, b, c = self.part(self.field()), self.part(self.field()), self.part("c")
        forms = [a, a, f"({a} - {b})", f"{c} * {a}", f"np.tanh({a} * {b})", f"np.cos(0.3 * t) * {c}"]
        return f"{self.random.uniform(-0.3, 0.3):.2f} * {self.random.choice(forms)}"

    def stencil(self):
        terms = " + ".join(self.term() for _ in range(self.random.randint(1, 3)))
        target = self.part(self.field(), self.random.random() < 0.3)
        return [f"{target} {self.random.choice(['=', '+=', '-='])} {terms}"]

    def other(self):
        a, b = self.random.sample(FIELDS, 2)
        row, column = self.random.randint(-4, 4), "" if self.is_flat else ", 2"
        choices = [
            [f"{a}, {b} = {b}, {a}"],
            [f"{a} = 0.7 * {a} + 0.2 * np.tanh({b})"],
            [f"{a}[0] = {a}[1]", f"{a}[-1] = {b}[-2]"],
            [f"{a}[0] = {a}[-2]"],
            [f"{a}[..., 0] = {b}[..., 1]"],
            [f"{a}[{row}{column}] += np.sin(t * c[3{column}])"],
            [f"loss += np.sum({a}[{row}] ** 2)"],
            [f"loss += 0.01 * np.sum({a} * {b})"],
            [f"{a} *= 0.9 + 0.1 * np.tanh({b}[{row}{column}])"],
            [f"{a} += 0.1 * np.tanh({b}[{row}])"],
            [f"{a} += 0.1 * {b}[::-1]"],
            [f"{a} += 0.1 * np.roll({b}, 1, axis=0)"],
            [f"{a}[t:] += 0.1 * {b}[: len(c) - t]"],
            [f"{a}[..., 1 : 2 + t % 3] += 0.1 * {a}[..., : 1 + t % 3]"],
            ["new = np.zeros_like(u)", f"{self.part('new', False)} = {self.term()}", f"{a}, {b} = new, {a}"],
            [f"if t % {self.random.randint(2, 4)} == 0:", *indented(self.stencil())],
            [f"if {a}[{row}{column}] > 0:", *indented(self.stencil()), "else:", *indented(self.stencil())],
            ["for _ in range(2):", *indented(self.stencil() + self.stencil())],
            ["if t == 9:", "    break"],
        ]
        return self.random.choice(choices)

    def text(self):
        steps = [self.stencil() for _ in range(self.random.randint(1, 3))]
        steps += [self.other() for _ in range(self.random.choice([0, 1, 1, 2]))]
        self.random.shuffle(steps)
        body = [
            "u, v, w, loss = x.copy(), x * c, np.zeros_like(x), 0.0",
            f"for t in range({self.random.choice([3, 12, 19])}):",
            *indented([line for step in steps for line in step]),
            "return loss + np.sum(np.sin(u) + v * c + w * w)",
        ]
        return "\n".join(["import numpy as np", "def program(x, c):", *indented(body), ""])


def stencil_program(seed):
    """Its text, and the shapes of grids for it: one that threads share, one too short for that, and an odd one."""
    writer = _Writer(seed)
    return writer.text(), [(rows,) if writer.is_flat else (rows, 9) for rows in (1200, 23, 151)]
