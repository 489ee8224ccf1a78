"""Random programs that draw from the caller's generator, and evaluate SciPy's distributions.

Some of their steps make a faster form start again, which must not draw twice.
Run this file to check many of them: `python tests/fuzz/random_draws.py 2000 [first seed]`.
"""

import random
import sys

import numpy as np
from random_programs import Writer, loaded, oracle, run_seeds

import pullback

MAKERS = [np.random.default_rng, np.random.RandomState, random.Random]
_OF_NUMPY = [
    *("rng.normal()", "rng.normal($S, 1 + $s ** 2)", "rng.uniform(-1, 1 + $s ** 2)", "rng.exponential(1 + $s ** 2)"),
    *("rng.poisson($k)", "rng.gamma(2, 1 + $s ** 2)", "rng.beta(2, $k)", "rng.binomial(3, 0.4)", "rng.choice($v)"),
    *("rng.laplace($v, $k)[$I]", "rng.normal($V, $k, (n + 7, 4)).mean()", "rng.permutation($v)[$I]"),
    "$v[rng.choice(4, p=[0.1, 0.2, 0.3, 0.4])]",
]
DRAWS = [
    [*_OF_NUMPY, "$v[rng.integers(4)]", "rng.standard_normal(n + 7).sum()"],
    [*_OF_NUMPY, "$v[rng.randint(4)]", "rng.randn()", "rng.rand(2, 9).sum()"],
    ["rng.gauss($S, $k)", "rng.gauss()", "rng.uniform(0, $s)", "rng.choice($v)", "$v[rng.randrange(4)]"],
]
DENSITIES = [
    *("stats.norm.pdf($S, $s, $k)", "stats.t(3, $s).cdf($k)", "stats.gamma.pdf($s, 3, scale=$k)"),
    *("stats.poisson.pmf(n, 1 + $s ** 2)", "stats.logistic.sf($V, $s).sum()"),
]
# A kernel bails out, static code raises, and forward mode meets a NaN.
RESTARTS = ["(2 ** (30 * n) % 7)", "np.nan_to_num(stats.norm.pdf($k, 0, math.sin($s) + 0.9))", "np.sqrt(0.0 * $s)"]


class DrawWriter(Writer):
    def __init__(self, rng, kind):
        super().__init__(rng)
        self.style, self.draws = rng.choice(["plain", "tame"]), ["rng.random()", *DRAWS[kind]]

    def scalar(self, depth):
        options = self.rng.choices([None, self.draws, DENSITIES, RESTARTS], [20, 9, 2, 1])[0]
        return self.fill(self.rng.choice(options), 0) if options and depth > 0 else super().scalar(depth)


def state(rng):
    if isinstance(rng, random.Random):
        return rng.getstate()
    return rng.get_state(legacy=False) if isinstance(rng, np.random.RandomState) else rng.bit_generator.state


def check(seed, use_form, forms):
    """In both modes: the plain call's value, what it leaves of the stream, and its slope."""
    text = DrawWriter(random.Random(seed), seed % 3).program().replace("box, n):", "box, n, rng):", 1)
    namespace = loaded("from scipy import stats\n" + text, f"<random draws {seed}>")
    program, make, noise = namespace["program"], MAKERS[seed % 3], np.random.default_rng(seed)
    draw = noise.normal
    structures = ({"k": draw(), "w": draw(size=4)}, namespace["Box"](draw(), draw(size=4)))
    args = (draw(), draw(), draw(size=4), draw(size=4), draw(size=(4, 4)), *structures, seed % 4)
    value = program(*oracle.fresh(args), after := make(seed))
    dy, tangents = oracle.noise_like(value, noise), oracle.noise_like(args, noise)
    steps = oracle.floats(tangents)
    coarse, fine = (
        oracle.slope(lambda moved: oracle.tree_dot(dy, program(*moved, make(seed))), args, steps, step)
        for step in (1e-6, 5e-7)
    )
    try:
        for form in forms:
            use_form(form)
            result, back = pullback.pullback(program, *oracle.fresh(args), first := make(seed))
            gradients = back(dy)
            again, tangent = pullback.pushforward(
                program, (*oracle.fresh(args), second := make(seed)), (*tangents, None)
            )
            oracle.require_same((result, again), (value, value), "value")
            np.testing.assert_equal([state(first), state(second)], [state(after)] * 2)
            along = sum(oracle.dot(oracle.at(gradients, path), step) for path, step in steps.items())
            for found in (along, oracle.tree_dot(dy, tangent)):
                oracle.require_close(found, (4 * fine - coarse) / 3, oracle.tree_dot(dy, value), 1e-5, "slope")
    except Exception as error:
        error.add_note(f"seed {seed}:\n{text}")
        raise


def main(count, first=0, compile_every=4):
    return run_seeds([check], count, first, compile_every)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
