"""Lowers the first step of a loop apart, if that step changes the type of what the loop carries."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from pullback import ir
from pullback.frontend.builder import Builder
from pullback.frontend.facts import Restart
from pullback.frontend.hopes import hope, may_hope
from pullback.frontend.pools import expect
from pullback.frontend.values import Value, number_of

# The loop's code doubles.
_MOST_OPERATIONS = 400


@contextlib.contextmanager
def first_step(code: Builder, site: Any, has_step: Value) -> Iterator[None]:
    if place := code.facts.peeled[site]:
        hope(code, has_step, place)
    else:
        expect(code, has_step, "a loop whose first step changes the kind of a value has no step")
    code.peeled.append(site)
    with code.calling("first step"):
        yield


@contextlib.contextmanager
def later_steps(code: Builder, site: Any) -> Iterator[None]:
    """No kernel can carry an array whose dtype changes, as that of a state that starts as `np.array([1, 0])` does."""
    place, start, earlier = may_hope(code, "a loop has no step", for_kernels=True), len(code.block), len(code.peeled)
    yield
    if not place or site in code.facts.peeled:
        return
    for op in code.block[start:]:
        if isinstance(op, ir.Loop) and any(map(_widens, op.carried)) and len([*ir.walk([op])]) <= _MOST_OPERATIONS:
            # The loops inside may now get the wider type from the start.
            inner = {each for each in code.peeled[earlier:] if code.facts.peeled[each]}
            code.facts.peeled = {each: x for each, x in code.facts.peeled.items() if each not in inner} | {site: place}
            raise Restart


def _widens(carry: ir.Carry) -> bool:
    either = number_of(carry.param)
    return either.is_array and len(either.members) > 1 and len(ir.number_of(carry.next).members) == 1
