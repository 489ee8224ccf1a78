"""A region changes a list from outside as a copy of its own, whose items go back into that list at the end."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.containers import new_list
from pullback.frontend.guards import MOST_ITEMS
from pullback.frontend.iteration import extend
from pullback.frontend.sites import noting
from pullback.frontend.values import External, GuardedPath
from pullback.ir import Operand

Way = tuple[Any, ...]


def learn_to_borrow(code: Builder, path: GuardedPath) -> bool:
    """Whether the next attempt copies the list that was in the way."""
    steps = list[Any]()
    while path.parent is not None:
        if steps and not (isinstance(path.opened, External) and path.opened.cls is not FunctionType):
            return False
        path, steps = path.parent, [path.step, *steps]
    way = (path.name, *steps)
    if not code.region or noting.get() or path.name not in code.guards.roots or way in code.facts.borrowed:
        return False
    code.facts.borrowed.append(way)
    return True


def borrow(code: Builder, way: Way) -> GuardedPath:
    """From here on the path leads to the copy."""
    guards, (root, *steps) = code.guards, way
    path, original = guards.roots[root], None
    for is_attribute, key in steps:
        path = guards.attribute(path, key) if is_attribute else guards.item(path, key)
        original = guards.specialise_type(path)
    # Copying a list that has grown long at each entry would be quadratic.
    if original is None or not guards.observe(f"len({{}}) <= {MOST_ITEMS}", len(path.value) <= MOST_ITEMS, path):
        raise NotStatic("a long list from outside the loop is changed")
    extend(code, made := new_list(code, [], way), original, way)
    path.opened = made
    return path


def require_only_way(code: Builder, path: GuardedPath, items: Operand, others: list[Operand]) -> None:
    """Nothing else may read the list, or take the copy for it."""
    guards = code.guards
    read = [*guards.sources.values(), *(each.source for each in guards.externals)]
    is_alone = guards.is_distinct(path, [each for each in dict.fromkeys(read) if each is not path])
    for packed in code.packed:
        is_alone &= not guards.observe("{}.holds({})", packed.sample.holds(path.value), packed.path, path)
    if not is_alone or any(each is items for each in ir.variables(others)):
        raise NotStatic("a list that is changed is reached by two paths")
    if code.facts.stores_early:
        raise NotStatic("a list from outside the loop is changed, in code that has effects")
