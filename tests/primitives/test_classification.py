"""Every public callable of NumPy, `math` and `cmath` has a stated fate, and docs/rules.md lists them all."""

import cmath
import math
import runpy
from pathlib import Path

import numpy as np
import pytest

from pullback.dynamic.protocols import HANDLERS
from pullback.primitives.registry import Composite, Refused, Rule, find, lookup

NAMESPACES = (np, np.linalg, np.fft, np.ndarray, math, cmath, np.random.Generator, np.random.RandomState)

# These manage a generator's state, and take no floats.
SEEDING = {"seed", "spawn", "bytes", "get_state", "set_state"}

# Refused, but with no derivative to miss: they deal in files, bytes, records or objects.
NOT_NUMERICAL = {
    *("save", "savez", "savez_compressed", "savetxt", "tofile", "dump", "dumps"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "fromstring", "memmap"),
    *("frombuffer", "bytes_", "void", "tobytes", "tostring", "byteswap", "recarray", "record", "object_"),
}


def public_callables(namespace):
    names = getattr(namespace, "__all__", None) or vars(namespace)
    members = {name: getattr(namespace, name) for name in names if name[0] != "_" and name not in SEEDING}
    return {name: member for name, member in members.items() if callable(member)}


def fate_of(function):
    """A class that is written in Python may have its entry on a method."""
    found = find(HANDLERS, function) or lookup(function)
    if found is None and isinstance(function, type):
        return lookup(function.__init__) or lookup(vars(function).get("__call__"))
    return found


@pytest.mark.parametrize("namespace", NAMESPACES, ids=lambda namespace: namespace.__name__)
def test_every_name_is_classified(namespace):
    assert [name for name, function in public_callables(namespace).items() if fate_of(function) is None] == []


def test_few_differentiable_functions_are_refused():
    fates = {
        function: fate_of(function)
        for namespace in (np, np.linalg, np.fft, np.ndarray, math, cmath)
        for name, function in public_callables(namespace).items()
        if name not in NOT_NUMERICAL
    }
    refused = [function for function, fate in fates.items() if isinstance(fate, Refused)]
    covered = [function for function, fate in fates.items() if isinstance(fate, Rule | Composite)]
    assert len(refused) < 0.03 * (len(refused) + len(covered)), refused


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_rules_table.py"))


def test_the_page_starts_with_the_current_text(script):
    assert script["PAGE"].read_text().startswith(script["HEAD"]), "run docs/make_rules_table.py"


def test_the_table_lists_nothing_else(script):
    """SciPy is optional and its names vary between versions, so only the rows for NumPy must match exactly."""
    current = script["render"]().splitlines()
    rows = [line for line in script["PAGE"].read_text().splitlines() if line.startswith("| `numpy")]
    assert [row[:80] for row in rows if row not in current] == [], "run docs/make_rules_table.py"


def test_the_table_lists_every_entry(script):
    rows = [line.split(" | ") for line in script["PAGE"].read_text().splitlines() if line.startswith("| `")]
    listed = {(row[0][2:], row[1], name) for row in rows for name in row[-1].removesuffix(" |").split(", ")}
    wanted = {
        (f"`{owner}`", script["STATUS"][type(entry)], f"`{name}`") for owner, name, entry, _ in script["listing"]()
    }
    assert wanted - listed == set(), "run docs/make_rules_table.py"


@pytest.mark.parametrize("name", ["gammaln", "interp", "delete"])
def test_the_table_gives_forms(script, name):
    rows = [line for line in script["render"]().splitlines() if line.startswith(("| `numpy` ", "| `scipy.special` "))]
    assert [row.split(" | ")[2] for row in rows if f"`{name}`" in row] == ["static, forward, kernel"]
