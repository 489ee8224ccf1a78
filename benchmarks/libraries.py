"""Gradients on Dask's arrays and on CuPy's, or on the tests' stand-in for those.

python libraries.py memory [--gigabytes 8]   # time and peak memory over lazily generated data
python libraries.py corpus                   # how many of the corpus's NumPy cases give NumPy's gradient
python libraries.py workloads                # the same for the array workloads
"""

import argparse
import collections
import resource
import sys
import time
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np

import pullback

TESTS = Path(__file__).parents[1] / "tests"
sys.path += [str(TESTS), str(TESTS / "corpus")]
FEATURES = 100
ROWS = 40_000


def logistic(w, features, signs):
    return np.mean(np.logaddexp(0.0, -signs * (features @ w)))


def root_of_logistic(w, features, signs):
    """Its adjoint needs the mean before it can start, and so a second pass over the data."""
    return np.sqrt(logistic(w, features, signs))


def memory(gigabytes: float, threads: int) -> None:
    rng, count = da.random.default_rng(0), ROWS * max(1, round(gigabytes * 1e9 / (8 * FEATURES * ROWS)))
    features = rng.standard_normal((count, FEATURES), chunks=(ROWS, -1))
    args = np.full(FEATURES, 0.01), features, np.sign(rng.standard_normal(count, chunks=ROWS))

    def seconds(f):
        start = time.perf_counter(), time.process_time()
        dask.compute(f(*args), scheduler="threads", num_workers=threads)
        return np.subtract((time.perf_counter(), time.process_time()), start)

    print(f"{features.nbytes / 1e9:.1f} GB in {features.npartitions} chunks, on {threads} threads")
    plain = seconds(logistic)
    print(f"the loss: {plain[0]:.1f} s")
    for f in (logistic, root_of_logistic):
        wall, processor = seconds(pullback.value_and_grad(f)) / plain
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(f"{f.__name__}: {wall:.2f}x its time ({processor:.2f}x in CPU time), peak so far {peak / 1e9:.2f} GB")


def compare(programs, only_plain: bool, names: list[str]) -> bool:
    """Whether none was wrong. With `only_plain`, just those that run in a plain call count."""
    import foreign_kit as kit

    is_sound = True
    for kind in (each for each in kit.KINDS if not names or each.name in names):
        counts: collections.Counter[str] = collections.Counter()
        for name, f, args, kwargs in programs:
            if not kit.leaves_in(args, kit.is_float_array) or (
                only_plain and not kit.runs_plainly(kind, f, args, kwargs)
            ):
                continue
            try:
                kit.require_numpys_gradient(kind, f, *args, **kwargs)
                outcome = "right"
            except pullback.DifferentiationError as refusal:
                outcome = "refused"
                print(f"  {kind.name}, {name}: {refusal.reason}", flush=True)
            except AssertionError as mismatch:
                outcome, is_sound = "wrong", False
                print(f"  {kind.name}, {name}: WRONG {mismatch}", flush=True)
            counts[outcome] += 1
        print(f"{kind.name}: {dict(counts)}, {counts['right'] / counts.total():.1%} right", flush=True)
    return is_sound


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["memory", "corpus", "workloads"])
    parser.add_argument("--gigabytes", type=float, default=8.0)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--kinds", nargs="*", default=[], choices=["dask", "stand_in", "cupy"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.what == "memory":
        memory(options.gigabytes, options.threads)
        return True
    if options.what == "workloads":
        from arrays import WORKLOADS

        programs = [(each.name, each.loss, each.args(0), {}) for each in WORKLOADS]
        return compare(programs, False, options.kinds)
    import forms

    cases = [case for path in sorted(forms.FOLDER.glob("np_*.py")) for case in forms.load(path) if not case.raises]
    return compare([(case.name, case.f, case.args, case.kwargs) for case in cases], True, options.kinds)


if __name__ == "__main__":
    sys.exit(not main())
