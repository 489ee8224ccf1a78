"""Writes docs/helpers.md from the registry. Run it, with SciPy installed, after adding or changing a rule."""

import inspect
import runpy
from collections import defaultdict
from pathlib import Path

from pullback.listing.homes import is_own
from pullback.listing.masking import global_named
from pullback.primitives import registry
from pullback.primitives.adjoints import adjoint_of
from pullback.syntax import build

PAGE = Path(__file__).with_name("helpers.md")
MOST_NAMED = 4

HEAD = """\
# Helpers of the rules

Each function of the library's that the adjoint of a rule calls, and that a [listing](generated-code.md) may therefore
import. `docs/make_helpers_table.py` writes this page from the registry. A helper without a description computes a part
of the adjoint of the functions beside it. [The common ones](generated-code.md#helpers) are explained with the listings.

| Helper | In the adjoint of | Description |
| --- | --- | --- |
"""


def helpers():
    """Each with the names of the functions whose adjoints call it."""
    found = defaultdict(set)
    for owner, name, entry, _ in runpy.run_path(str(PAGE.with_name("make_rules_table.py")))["listing"]():
        if isinstance(entry, registry.Rule):
            adjoint = adjoint_of(entry)
            for node in build.walk(adjoint.definition.node.body):
                helper = global_named(node, adjoint.function.__globals__)
                if inspect.isfunction(helper) and is_own(helper):
                    found[helper].add(f"{owner}.{name}")
    return found


def row(helper, users):
    names = list(dict.fromkeys(f"`{name.rpartition('.')[2]}`" for name in sorted(users)))
    listed = ", ".join(names[:MOST_NAMED]) + ", and others" * (len(names) > MOST_NAMED)
    summary = (inspect.getdoc(helper) or "").partition("\n")[0].replace("|", "\\|")
    return f"| `{helper.__name__}` | {listed} | {summary} |".replace("|  |", "| |")


if __name__ == "__main__":
    rows = sorted((row(*each) for each in helpers().items()), key=lambda text: text.lower().replace("`_", "`"))
    PAGE.write_text(HEAD + "\n".join(rows) + "\n")
