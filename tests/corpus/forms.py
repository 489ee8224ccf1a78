"""The form that each case of the corpus reaches. A slower one gives the same gradient, so no other test would notice.

Run this file to record the forms in `forms.txt`, after adding a case or making one quicker. Name topics to record
only those.
"""

import contextlib
import importlib.util
import os
import sys
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import kit
import numpy as np
import oracle

import pullback
from pullback.api import passes

FOLDER = Path(__file__).parent / "cases"
TABLE = Path(__file__).with_name("forms.txt")


class Forms(NamedTuple):
    dynamic_lines: int
    compiled_lines: int
    # Whether forward mode runs none of the case's own code.
    static_forward: int


def load(path):
    kit.reset()
    spec = importlib.util.spec_from_file_location(f"cases_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return list(kit.CASES)


def lines_by_form(case):
    """How many lines run in dynamic form, and how many in kernels."""
    report = pullback.explain(case.f, *oracle.fresh(case.args), **oracle.fresh(case.kwargs))
    forms = [row.form for row in report.rows if "site-packages" not in row.filename]
    return forms.count("dynamic"), forms.count("compiled")


def is_static_reverse(case):
    """Whether the whole call is. This is far quicker to find out than the form of each line."""
    with mock.patch.object(passes, "run_dynamic", wraps=passes.run_dynamic) as dynamic:
        pullback.pullback(case.f, *oracle.fresh(case.args), **oracle.fresh(case.kwargs))
    return not dynamic.called


def is_static_forward(path, case):
    if case.kwargs:
        return False
    files, tangents = set(), oracle.noise_like(case.args, np.random.default_rng(0))
    args = oracle.fresh(case.args)
    sys.setprofile(lambda frame, event, _: files.add(frame.f_code.co_filename))
    try:
        pullback.pushforward(case.f, args, tangents)
    except pullback.DifferentiationError:
        return False
    finally:
        sys.setprofile(None)
    return str(path) not in files


def has_gradient(case):
    return not (case.raises or case.may_refuse)


def recorded():
    rows = (line.split() for line in TABLE.read_text().splitlines()[1:])
    return {name: Forms(*map(int, counts)) for name, *counts in rows}


def record(topics):
    rows = ["case " + " ".join(Forms._fields)]
    for path in sorted(FOLDER.glob("*.py")):
        if topics and path.stem not in topics:
            rows += [row for row in TABLE.read_text().splitlines() if row.startswith(f"{path.stem}-")]
            continue
        for case in filter(has_gradient, load(path)):
            with contextlib.redirect_stdout(None), warnings.catch_warnings(action="ignore"):
                os.environ["PULLBACK_NATIVE"] = "never"
                forward = int(is_static_forward(path, case))
                os.environ["PULLBACK_NATIVE"] = "always"
                rows.append(" ".join(map(str, [f"{path.stem}-{case.name}", *lines_by_form(case), forward])))
    TABLE.write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    from pullback.settings import settings

    settings.strict, settings.repeats = True, 0
    record(sys.argv[1:])
