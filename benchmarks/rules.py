"""Times the gradient of the 40 most used rules on large inputs, as a multiple of the forward call.

    python benchmarks/rules.py [names]

A rule's result `y` is reduced to the loss `np.vdot(seed, y).real`, where `seed` is a fixed random array of its shape
and dtype. The rule therefore gets a dense cotangent, and cannot profit from a constant one as it would under `np.sum`.
Forward time is one plain call of that loss, so a rule that only makes a view is compared with one pass over its
result. Gradient time is one call of `pullback.grad(loss, native="never")` in all float operands, which includes the
forward call. Both are the least process CPU time of several calls, with BLAS on one thread.

The exit status is 1 if a ratio is over the limit and `REASONS` does not say why.
"""

import os

# Idle BLAS threads spin, which would count as CPU time.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))

import argparse
import sys
import time

import numpy as np

import pullback

LIMIT = 5.0
SECONDS_PER_RULE = 0.6
FEWEST_CALLS = 5

rng = np.random.default_rng(0)
A, B = rng.standard_normal((2, 1000, 1000))
POSITIVE = np.abs(A) + 0.5
NEAR_ONE = 1 + 0.01 * A
ROW = rng.standard_normal(1000)
MASK = B > 0
PICKS = rng.integers(0, 1000, 1000)
M, N = rng.standard_normal((2, 400, 400))
DEFINITE = M @ M.T / 400 + np.eye(400)

# A function, and the operands in which it is differentiated.
RULES = {
    "add": (lambda a, b: a + b, A, ROW),
    "subtract": (lambda a, b: a - b, A, B),
    "multiply": (lambda a, b: a * b, A, B),
    "divide": (lambda a, b: a / b, B, POSITIVE),
    "power": (lambda a: a**2, A),
    "sqrt": (lambda a: np.sqrt(a), POSITIVE),
    "exp": (lambda a: np.exp(a), A),
    "log": (lambda a: np.log(a), POSITIVE),
    "sin": (lambda a: np.sin(a), A),
    "tanh": (lambda a: np.tanh(a), A),
    "abs": (lambda a: np.abs(a), A),
    "maximum": (lambda a: np.maximum(a, 0.0), A),
    "clip": (lambda a: np.clip(a, -1.0, 1.0), A),
    "where": (lambda a, b: np.where(MASK, a, b), A, B),
    "logaddexp": (lambda a, b: np.logaddexp(a, b), A, B),
    "sum": (lambda a: np.sum(a, axis=1), A),
    "mean": (lambda a: np.mean(a, axis=0), A),
    "max": (lambda a: np.max(a, axis=1), A),
    "prod": (lambda a: np.prod(a, axis=1), NEAR_ONE),
    "var": (lambda a: np.var(a, axis=0), A),
    "std": (lambda a: np.std(a, axis=1), A),
    "cumsum": (lambda a: np.cumsum(a, axis=1), A),
    "sort": (lambda a: np.sort(a, axis=1), A),
    "diff": (lambda a: np.diff(a), A),
    "reshape": (lambda a: np.reshape(a, (500, -1)), A),
    "transpose": (lambda a: np.transpose(a), A),
    "concatenate": (lambda a, b: np.concatenate([a, b]), A, B),
    "stack": (lambda a, b: np.stack([a, b]), A, B),
    "roll": (lambda a: np.roll(a, 1, axis=0), A),
    "take": (lambda a: np.take(a, PICKS, axis=0), A),
    "matmul": (lambda a, b: a @ b, M, N),
    "dot": (lambda a, b: np.dot(a, b), A, ROW),
    "einsum": (lambda a, b: np.einsum("ij,ij->i", a, b), A, B),
    "outer": (lambda a, b: np.outer(a, b), ROW, A[0]),
    "norm": (lambda a: np.linalg.norm(a, axis=1), A),
    "solve": (lambda a, b: np.linalg.solve(a, b), DEFINITE, M[0]),
    "inv": (lambda a: np.linalg.inv(a), DEFINITE),
    "cholesky": (lambda a: np.linalg.cholesky(a), DEFINITE),
    "slogdet": (lambda a: np.linalg.slogdet(a)[1], DEFINITE),
    "fft": (lambda a: np.fft.fft(a), A),
}

_ONE_READ = "the forward call only reads its operands; the gradient must also write arrays of their size"
REASONS = {
    "divide": "bound by memory: one array is written forward, and each of the two gradients takes two or three passes",
    "reshape": "the forward call is a view, so the loss only reads; the gradient must write an array of that size",
    "take": "the forward call copies whole rows; rows may repeat, so the gradient adds element by element into zeros",
    "max": "the forward call is one vectorised read; the gradient reads again to find ties, and writes a full array",
    "sort": "NumPy's argsort, which the gradient needs, takes several times as long as its sort",
    "dot": _ONE_READ,
    "einsum": _ONE_READ,
    "cholesky": "the factorisation takes n^3/3 operations; the adjoint's product and two triangular solves take 4n^3",
    "slogdet": "the gradient is the inverse, which takes three to four times the operations of the LU factorisation",
}


def seeded_loss(function, operands):
    y = np.asarray(function(*operands))
    seed = rng.standard_normal(y.shape).astype(y.dtype)

    def loss(*operands):
        return np.vdot(seed, function(*operands)).real

    return loss


def least_times(functions, operands):
    """The calls alternate, so that both meet the same load and the same state of the allocator."""
    least, calls, end = [np.inf] * len(functions), 0, time.process_time() + SECONDS_PER_RULE
    while calls < FEWEST_CALLS or time.process_time() < end:
        for at, function in enumerate(functions):
            start = time.process_time()
            function(*operands)
            least[at] = min(least[at], time.process_time() - start)
        calls += 1
    return least


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the rules to time (default: all)")
    names = parser.parse_args().names or list(RULES)
    if unknown := [name for name in names if name not in RULES]:
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(RULES)}")
    print("Loss: np.vdot(seed, rule(...)).real with a dense random seed. Least CPU time, one thread.")
    print(f"{'rule':<12}{'forward ms':>12}{'gradient ms':>13}{'ratio':>7}")
    over = []
    for name in names:
        function, *operands = RULES[name]
        loss = seeded_loss(function, operands)
        gradient = pullback.grad(loss, tuple(range(len(operands))), native="never")
        gradient(*operands)
        forward, backward = least_times([loss, gradient], operands)
        note = ""
        if backward > LIMIT * forward:
            over.append(name)
            note = "  " + REASONS.get(name, "OVER THE LIMIT")
        print(f"{name:<12}{forward * 1e3:>12.2f}{backward * 1e3:>13.2f}{backward / forward:>7.1f}{note}", flush=True)
    print(f"{len(names) - len(over)} of {len(names)} are within {LIMIT:g}x.")
    return int(any(name not in REASONS for name in over))


if __name__ == "__main__":
    sys.exit(main())
