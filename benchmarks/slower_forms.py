"""Counts the reasons that keep programs in a slower form, by code, to show what the compiler should learn next."""

import argparse
import os
import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "corpus"))

import oracle
from forms import load

import pullback
from pullback.api.explain.causes import cause_of


def reasons_of(case):
    """Each code that the case meets, with a reason that has it. Outside a loop, static code is quick enough."""
    report = pullback.explain(case.f, *oracle.fresh(case.args), **oracle.fresh(case.kwargs))
    slow = (row for row in report.rows if row.reason and (row.form == "dynamic" or row.is_in_loop))
    return {(row.form, cause_of(row.form, row.reason).code): row.reason for row in slow}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[Path(__file__).with_name("everyday")])
    parser.add_argument("-k", default="", help="only cases whose name contains this")
    parser.add_argument("--native", default="always", choices=["always", "never"], help="never: only dynamic lines")
    options = parser.parse_args()
    os.environ["PULLBACK_NATIVE"] = options.native
    warnings.simplefilter("ignore")
    files = [file for path in options.paths for file in (sorted(path.glob("*.py")) if path.is_dir() else [path])]
    cases = [case for file in files for case in load(file) if options.k in case.name]
    counts, examples, refused = Counter(), defaultdict(list), 0
    for case in cases:
        try:
            found = reasons_of(case)
        except pullback.DifferentiationError:
            refused += 1
            continue
        for kind, reason in found.items():
            if options.native == "always" or kind[0] == "dynamic":
                counts[kind] += 1
                examples[kind].append(f"{case.name}: {reason}")
    for (form, code), count in counts.most_common():
        print(f"{count:4}  {form:8}{code}", *(f"{'':8}{each[:150]}" for each in examples[form, code][:3]), sep="\n")
    print(f"{len(cases)} programs, {refused} refused")


if __name__ == "__main__":
    main()
