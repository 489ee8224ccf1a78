"""Random programs that mix control flow, helpers, containers, views and mutation.

Run this file to check many of them: `python tests/fuzz/random_programs.py 20000 [first seed]`.
"""

import functools
import linecache
import os
import random
import sys
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "corpus"))

import helpers
import oracle
from kit import Case

import pullback
from pullback.settings import settings

SCALARS, VECTORS, MATRICES = ("a", "b", "c"), ("x", "y", "z"), ("m", "w")


class Writer:
    """Writes one program. Vectors have 4 elements and matrices are 4 by 4, so that every program is valid."""

    def __init__(self, rng):
        self.rng = rng
        self.counters = []
        # Plain programs can be compiled, and tame ones are static. Wild ones use whatever Python allows.
        self.style = rng.choice(["plain", "tame", "tame", "wild"])

    def pick(self, plain, tame=(), wild=()):
        options = [*plain, *(tame if self.style != "plain" else ()), *(wild if self.style == "wild" else ())]
        return self.rng.choice(options)

    def fill(self, template, depth):
        makers = {
            "S": lambda: self.scalar(depth - 1),
            "V": lambda: self.vector(depth - 1),
            "I": self.index,
            "T": lambda: self.test(depth - 1),
            "s": lambda: self.rng.choice(SCALARS),
            "v": lambda: self.rng.choice(VECTORS),
            "m": lambda: self.rng.choice(MATRICES),
            "k": lambda: f"{self.rng.uniform(0.2, 1.3):.3f}",
        }
        head, *parts = template.split("$")
        return head + "".join(makers[part[0]]() + part[1:] for part in parts)

    def index(self):
        options = [
            "0",
            "1",
            "2",
            "-1",
            *(f"{i}{shift}" for i in self.counters for shift in ("", "", " - 1", " - 3")),
        ]
        return self.rng.choice(options)

    def test(self, depth):
        template = self.pick(
            [
                "$S > $k",
                "$S < -$k",
                "$I % 2 == 0",
                "$S > $k and $S < $k",
                "not $S > $k or n > 2",
                "-$k < $S < $k",
            ]
        )
        return self.fill(template, min(depth, 1))

    def scalar(self, depth):
        if depth <= 0:
            return self.fill(
                self.pick(
                    [
                        "$s",
                        "$s",
                        "$v[$I]",
                        "$v[$I]",
                        "$m[$I, $I]",
                        "$m[$I][$I]",
                        "$k",
                        "GAIN",
                        'p["k"]',
                        "box.level",
                    ]
                ),
                0,
            )
        plain = [
            "($S + $S)",
            "($S - $S)",
            "($S * $S)",
            "math.sin($S)",
            "np.tanh($S)",
            "($S / (2 + $S ** 2))",
            "-$S",
        ]
        plain += [
            "clamp($S, $k)",
            "($S if $T else $S)",
            "max($S, $k)",
            "($I * $S)",
            "box.mix($S)",
            "sum(t * $S for t in $v)",
        ]
        tame = [
            "np.sum($V)",
            "np.dot($V, $V)",
            "fold($v, 2)",
            "$V.mean()",
            "sum(items)",
            "items[-1]",
            "(lambda t: t * $s)($S)",
        ]
        wild = ["sorted([$S, $k])[0]", "list(running($V))[-1]", "next(iter($V))"]
        return self.fill(self.pick(plain, tame, wild), depth)

    def vector(self, depth):
        if depth <= 0:
            return self.fill(self.pick(["$v", "$v", "$v", 'p["w"]', "box.field", "$m[$I]", "$m[:, $I]", "$v[::-1]"]), 0)
        options = [
            "($V + $V)",
            "($V * $S)",
            "($V * $V)",
            "np.sin($V)",
            "($m @ $V)",
            "($m.T @ $V)",
            "$V.copy()",
            "($V - $k)",
        ]
        options += [
            "blend($V, $S)",
            "np.array([$S, $S, $k, $S])",
            "$v[[0, 2, 2, 1]]",
            "np.where($V > $k, $V, $S)",
            "tail($V)",
        ]
        options += [
            "np.array([t * $S for t in $V])",
            "np.concatenate([$v[2:], $v[:2]])",
            "$m.sum(axis=0)",
            "np.zeros(4)",
            "$v.reshape(2, 2).T.ravel()",
        ]
        return self.fill(self.rng.choice(options), depth)

    def simple(self):
        plain = [
            "$s = math.sin($S)",
            "$s = np.tanh($S)",
            "$s += 0.3 * math.cos($S)",
            "$s *= math.cos($S)",
            "$s, $s = $s, $v[$I]",
        ]
        plain += [
            "$v[$I] = math.sin($S)",
            "$v[$I] += math.sin($S)",
            "$m[$I, $I] *= math.cos($S)",
            "$m[$I][$I] = $s",
            "$s = $k",
        ]
        plain += ["damp($v, $s)", "box.bump($S)", 'p["k"] = math.sin($S)', "$v[$I], $v[$I] = $v[$I], $s"]
        tame = [
            "$v = np.sin($V)",
            "$v = np.tanh($V)",
            "$v += np.sin($V)",
            "$v *= np.cos($V)",
            "$v[1:] = np.sin($V)[:-1]",
        ]
        tame += [
            "$v[:2] -= 0.5 * $v[2:]",
            "$m[$I] = np.sin($V)",
            "$m[:, $I] += math.sin($S)",
            "$m = np.tanh($m @ $m)",
            "$v[[0, 2, 0]] = $s",
        ]
        tame += [
            "items.append(math.sin($S))",
            "items[0] = $s",
            "damp($m[$I], $s)",
            "box.field = np.sin($V)",
            "$v[:] = $v[::-1]",
            "$v, $v = $v, $v",
        ]
        wild = [
            "$v = $v",
            "$v = $m[$I]",
            "$v = tail($v)",
            "$m = $m.T",
            'p["w"] = $v',
            "box.field = $v",
            "np.sin($V, out=$v)",
        ]
        wild += [
            "$v[$v > $k] = $s",
            "items = items[::-1]",
            "box = Box($s, $v)",
            "$m += 0.1 * $m.T",
            'p = {"k": $s, "w": $v}',
        ]
        return self.fill(self.pick(plain, tame, wild), 3 if self.rng.random() < 0.3 else 2)

    def block(self, depth, in_loop):
        return [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        kind = (
            "simple" if depth <= 0 else self.pick(["simple"] * 4 + ["if", "for", "for", "while", "exit"], wild=["try"])
        )
        if kind == "simple":
            return [self.simple()]
        if kind == "exit":
            jump = self.rng.choice(["break", "continue", "break", None]) if in_loop else None
            return [self.fill("if $T:", 2), "    " + (jump or self.fill("return $S, $V", 2))]
        if kind == "if":
            orelse = ["else:", *indented(self.block(depth - 1, in_loop))] if self.rng.random() < 0.6 else []
            return [self.fill("if $T:", 2), *indented(self.block(depth - 1, in_loop)), *orelse]
        if kind == "try":
            body = [*self.block(depth - 1, in_loop), self.fill("$v[n + $I] = $s", 0), self.simple()]
            return ["try:", *indented(body), "except IndexError:", *indented(self.block(0, in_loop))]
        return self.loop(kind, depth)

    def loop(self, kind, depth):
        counter = f"i{len(self.counters)}"
        headers = [
            "for @ in range(n):",
            "for @ in range(1, 4):",
            "for @ in range(3, 0, -2):",
            "for @, $s in enumerate($v):",
            "for @ in range(n - 2):",
        ]
        head = [self.fill(self.rng.choice(headers), 0)] if kind == "for" else ["@ = 0", "while @ < n:", "    @ += 1"]
        self.counters.append(counter)
        body = indented(self.block(depth - 1, True))
        self.counters.pop()
        orelse = ["else:", "    " + self.simple()] if self.rng.random() < 0.15 else []
        return [*(line.replace("@", counter) for line in head), *body, *orelse]

    def program(self):
        start = [
            "c = 0",
            self.rng.choice(["z = np.ones(4)", "z = x * 0.5"]),
            "w = np.eye(4)",
            "items = [a, 0.5]",
        ]
        start += self.rng.choice([[], ["x = x.copy()"], ["x, y, m = x.copy(), y + 1, m * 1.0"]])
        body = [
            line for _ in range(self.rng.randint(1, 3)) for line in self.statement(self.rng.choice([1, 2, 2, 3]), False)
        ]
        end = self.fill("return a * b + c + $S, x * y + z + m[1] * w[2] + $V", 2)
        return "\n".join(["def program(a, b, x, y, m, p, box, n):", *indented([*start, *body, end])]) + "\n"


def indented(lines):
    return ["    " + line for line in lines]


def loaded(text, filename):
    """The names that a program defines, beside the helpers'."""
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    exec(compile(text, filename, "exec"), namespace := dict(vars(helpers)))
    return namespace


def make_case(seed):
    text = Writer(random.Random(seed)).program()
    namespace = loaded(text, f"<random program {seed}>")
    draw = np.random.default_rng(seed).normal
    structures = ({"k": draw(), "w": draw(size=4)}, namespace["Box"](draw(), draw(size=4)))
    args = (draw(), draw(), draw(size=4), draw(size=4), draw(size=(4, 4)), *structures, seed % 4)
    return Case(text, namespace["program"], args, {}, None, None, False, False, 1e-5)


def check(seed, use_form, forms, make=make_case):
    """Each form against the plain call's value and effects, against finite differences, and against the others."""
    case, rng = make(seed), np.random.default_rng(seed)
    after = oracle.fresh(case.args)
    value = oracle.plain(case, after)
    dy, direction = oracle.noise_like(value, rng), oracle.floats(oracle.noise_like(case.args, rng))
    # Richardson's extrapolation, since one central difference is too coarse for a program that is nearly chaotic.
    coarse, fine = (
        oracle.slope(lambda args: oracle.tree_dot(dy, oracle.plain(case, args)), case.args, direction, step)
        for step in (1e-6, 5e-7)
    )
    slope = (4 * fine - coarse) / 3
    expected = None
    try:
        for form in forms:
            use_form(form)
            args = oracle.fresh(case.args)
            result, back = pullback.pullback(case.f, *args)
            oracle.require_same(result, value, "value")
            oracle.require_same(args, after, "arguments")
            # The caller may overwrite what it can see before it calls `back`.
            for leaf in oracle.floats((args, result)).values():
                if isinstance(leaf, np.ndarray):
                    leaf[...] = np.nan
            gradients = back(dy)
            along = sum(oracle.dot(oracle.at(gradients, path), step) for path, step in direction.items())
            oracle.require_close(along, slope, oracle.tree_dot(dy, value), case.rtol, "slope")
            expected = expected or gradients
            oracle.require_same(gradients, expected, f"against {forms[0]}, gradient")
    except Exception as error:
        error.add_note(f"seed {seed}:\n{case.name}")
        raise


def check_higher(seed, use_form, forms, make=make_case):
    """Forward mode against reverse mode, and each way to a second derivative against differences of gradients."""
    case, rng = make(seed), np.random.default_rng(seed)
    program, after = case.f, oracle.fresh(case.args)
    value = oracle.plain(case, after)
    (first, second), tangents = oracle.noise_like(value, rng), oracle.noise_like(case.args, rng)
    steps, other = oracle.floats(tangents), oracle.noise_like(case.args, rng)

    def loss(a, b, x, y, m, p, box, n):
        scalar, vector = program(a, b, x, y, m, p, box, n)
        return first * scalar + np.sum(second * vector)

    def packed(args):
        a, b, x, y, m, p, box, n = args
        return loss(a, b, x, y, m, p, box, n)

    def slope(args):
        da, db, dx, dy, dm, dp, dbox, _ = pullback.grad(packed)(args)
        a, b, x, y, m, p, box, _ = tangents
        inner = np.sum(dx * x + dy * y + dp["w"] * p["w"] + dbox.field * box.field)
        inner += sum(d[0] * t[0] for d, t in zip(dp.get("rows", ()), p.get("rows", ()), strict=True))
        return inner + np.sum(dm * m) + da * a + db * b + dp["k"] * p["k"] + dbox.level * box.level

    try:
        use_form("dynamic")
        expected = slope(oracle.fresh(case.args))
        bend = oracle.slope(lambda args: oracle.tree_dot(other, pullback.grad(packed)(args)), case.args, steps)
        for form in forms:
            use_form(form)
            args, given = oracle.fresh(case.args), oracle.fresh(tangents)
            result, tangent = pullback.pushforward(program, args, given)
            oracle.require_same((result, args, given), (value, after, tangents), "value, arguments and tangents")
            oracle.require_same(oracle.tree_dot((first, second), tangent), float(expected), "tangent")
            product = pullback.hvp(packed)(args := oracle.fresh(case.args), given)
            oracle.require_same((args, given), (after, tangents), "after hvp, arguments and vector")
            oracle.require_close(oracle.tree_dot(other, product), bend, expected, 10 * case.rtol, "hvp")
            twice = pullback.grad(slope)(args := oracle.fresh(case.args))
            oracle.require_same(args, after, "after reverse over reverse, arguments")
            oracle.require_same(twice, product, "against hvp, reverse over reverse")
    except Exception as error:
        error.add_note(f"seed {seed}:\n{case.name}")
        raise


def run_seeds(checks, count, first, compile_every, forms=("dynamic", "recorded", "static")):
    """For a generator that is run as a script. It gives the exit status."""

    def use_form(form):
        settings.static = form not in ("dynamic", "recorded")
        os.environ["PULLBACK_NATIVE"] = "always" if form in ("compiled", "recorded") else "never"

    os.environ["PULLBACK_CACHE_DIR"], settings.strict, settings.repeats = "", True, 0
    warnings.simplefilter("ignore", RuntimeWarning)
    failures = 0
    for seed in range(first, first + count):
        try:
            for each in checks:
                each(seed, use_form, [*forms, *(["compiled"] if seed % compile_every == 0 else [])])
        except Exception as error:
            failures += 1
            print(f"seed {seed}, static={settings.static}, {os.environ['PULLBACK_NATIVE']}: {error!r:.200}", flush=True)
        if seed % 200 == 0:
            pullback.clear_cache()
    print(f"{count - failures} passed, {failures} failed")
    return int(failures > 0)


def main(count, first=0, compile_every=20, make=make_case):
    return run_seeds(
        [functools.partial(each, make=make) for each in (check, check_higher)], count, first, compile_every
    )


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
