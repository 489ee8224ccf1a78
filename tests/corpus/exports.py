"""Every static case of the corpus, exported, against the library's own gradient.

`python tests/corpus/exports.py` checks them all, each in a process in which `pullback` cannot be imported.
"""

import builtins
import contextlib
import os
import sys
import warnings

import forms
import numpy as np
import oracle

import pullback

ALLOWED = sys.stdlib_module_names | {"numpy", "scipy"}
RECORDED = forms.recorded()


def restricted_import(name, *args, **kwargs):
    if name.partition(".")[0] not in ALLOWED:
        raise ImportError(f"an exported module imports {name}")
    return __import__(name, *args, **kwargs)


def is_static(path, case):
    return forms.has_gradient(case) and not RECORDED[f"{path.stem}-{case.name}"].dynamic_lines


def exported(case):
    """None if the case is refused."""
    try:
        return pullback.export(case.f, *oracle.fresh(case.args), **oracle.fresh(case.kwargs))
    except pullback.DifferentiationError:
        return None


def comparison(case, text):
    """A function that runs the module, and needs the library no more."""
    y, back = pullback.pullback(case.f, *oracle.fresh(case.args), **oracle.fresh(case.kwargs))
    dy = oracle.noise_like(y, np.random.default_rng(0))
    expected = back(dy)

    def compare():
        names = {"__name__": "exported", "__builtins__": vars(builtins) | {"__import__": restricted_import}}
        exec(text, names)
        own = f"{getattr(case.f, '__name__', '')}_pullback"
        entry = names.get(own) or [value for name, value in names.items() if name.endswith("_pullback")][-1]
        found, reverse = entry(*oracle.fresh(case.args), **oracle.fresh(case.kwargs))
        oracle.require_same(found, y, "the value", typed=False)
        oracle.require_same(reverse(dy), expected, "the gradient")
        assert max(map(len, text.splitlines())) <= 120

    return compare


def holds_without_the_library(compare):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    sys.modules.update({name: None for name in sys.modules if name.partition(".")[0] == "pullback"})
    try:
        compare()
    except BaseException as error:
        print(f"  {error!r}"[:200], file=sys.stderr)
        os._exit(1)
    os._exit(0)


def main():
    outcomes = {"agree": [], "differ": [], "are dynamic": [], "are static, and refused": []}
    for path in sorted(forms.FOLDER.glob("*.py")):
        for case in [each for each in forms.load(path) if is_static(path, each)]:
            with contextlib.redirect_stdout(None), warnings.catch_warnings(action="ignore"):
                if text := exported(case):
                    outcome = "agree" if holds_without_the_library(comparison(case, text)) else "differ"
                else:
                    shown = pullback.source(case.f, *oracle.fresh(case.args), **oracle.fresh(case.kwargs))
                    outcome = "are dynamic" if "runs in dynamic form" in shown else "are static, and refused"
            outcomes[outcome].append(f"{path.stem}-{case.name}")
            if outcome in ("differ", "are static, and refused"):
                print(f"{outcomes[outcome][-1]}: among those that {outcome}", flush=True)
    print(", ".join(f"{len(names)} {outcome}" for outcome, names in outcomes.items()))
    return bool(outcomes["differ"])


if __name__ == "__main__":
    from pullback.settings import settings

    settings.strict, os.environ["PULLBACK_NATIVE"] = True, "never"
    sys.exit(main())
