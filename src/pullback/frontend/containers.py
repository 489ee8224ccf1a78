"""Lowers the items of tuples, lists and dicts."""

from __future__ import annotations

import operator
from typing import Any

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.arrays import append, load, store
from pullback.frontend.builder import Builder
from pullback.frontend.iteration import all_items, as_counted, consumed, extend, fixed_items
from pullback.frontend.numerics import as_literal, as_operand, constant_of, length_of
from pullback.frontend.values import (
    UNBOUND,
    Counted,
    External,
    Items,
    Record,
    Stream,
    Value,
    is_list,
    is_mapping,
    is_number,
    is_sequence,
    variable,
)
from pullback.ir import Apply, Atom, Const, Var
from pullback.ir.types import INT, NOTHING, TREE, ListOf
from pullback.support.checks import is_integer_tree


def new_list(code: Builder, items: list[Value], node: Any) -> Value:
    site = node and (node, code.call_path)
    if site not in code.facts.runtime_lists:
        return code.env.record(list, dict(enumerate(items)), site)
    made = code.simple(list, ListOf(code.facts.runtime_lists[site]))
    code.list_sites[made] = site
    for item in items:
        append(code, made, item)
    return made


def runtime_list(code: Builder, items: list[Value], node: Any) -> Var:
    code.facts.runtime_lists.setdefault((node, code.call_path), NOTHING)
    return variable(new_list(code, items, node))


def get_item(code: Builder, owner: Value, index: Value) -> Value:
    if isinstance(owner, Var) and owner.type == TREE:
        return code.simple(operator.getitem, TREE, owner, as_operand(code, index), safe=False)
    if is_list(owner) and isinstance(index, Items):
        return _list_slice(code, owner, index)
    if isinstance(owner, Var):
        return load(code, owner, index)
    if is_mapping(owner):
        key = constant_of(code, index)
        found = code.env.field(owner, key)
        return code.throw(KeyError, Const(key)) if found is UNBOUND else found
    if not is_sequence(owner):
        raise NotStatic("static code cannot index this kind of value")
    if (
        isinstance(index, Var) and isinstance(owner, Record) and owner.site and index not in code.guards.sources
    ) and all(map(is_number, code.env.contents(owner).values())):
        code.list_changes_length(owner.site)
    if isinstance(index, Var) and not can_fix(code, index) and (table := as_runtime_list(code, owner, "table")):
        return load(code, table, index)
    key = constant_of(code, index)
    try:
        if isinstance(owner, External) and type(key) is int:
            return code.guards.specialise_type(code.guards.item(owner.source, code.guards.keys(owner.source)[key]))
        part: Value | list[Value] = list(code.env.contents(owner).values())[key]
    except (IndexError, TypeError) as error:
        code.throw(type(error), Const(str(error)))
    if not isinstance(part, list):
        return part
    return new_list(code, part, None) if owner.cls is list else Items(tuple, tuple(part))


def can_fix(code: Builder, index: Var) -> bool:
    """Whether the guard, or unrolling a loop, may make an index a constant."""
    return index in code.guards.sources or bool(code.counters)


def as_runtime_list(code: Builder, sequence: Value, purpose: str) -> Var | None:
    """A copy of a sequence of numbers that can be indexed at run time."""
    items = fixed_items(code, sequence) if is_sequence(sequence) else None
    if not items or not all(map(is_number, items)):
        return None
    return runtime_list(code, items, code.here(purpose))


def _list_slice(code: Builder, owner: Var, index: Items) -> Value:
    parts = as_literal(code, as_operand(code, index))
    if index.cls is not slice or not isinstance(parts, ir.Aggregate):
        raise NotStatic("a list is indexed by a tuple")
    if owner in code.guards.sources and all(isinstance(part, Const) for part in parts.items):
        return new_list(code, all_items(code, owner)[constant_of(code, index)], None)
    bounds = (Var(INT), Var(INT), Var(INT))
    code.emit(Apply(code.line, list(bounds), slice.indices, (parts, length_of(code, owner)), unpacks=True))
    node = code.here("slice")
    made = runtime_list(code, [], node)
    extend(code, made, Counted(bounds, lambda at: load(code, owner, at, safe=True), (owner,)), node)
    return made


def set_item(code: Builder, owner: Value, index: Value, value: Value) -> None:
    if isinstance(owner, Var) and owner.type != TREE:
        store(code, owner, index, value)
    elif is_mapping(owner):
        code.env.set_field(owner, constant_of(code, index), value)
    elif isinstance(owner, Record) and owner.cls is list:
        if isinstance(index, Var) and owner.site and is_number(value):
            code.list_changes_length(owner.site)
        positions, key = list(code.env.contents(owner)), constant_of(code, index)
        if type(key) is not int or not -len(positions) <= key < len(positions):
            raise NotStatic("a list is assigned to by a slice or out of range")
        code.env.set_field(owner, positions[key], value)
    else:
        raise NotStatic("static code cannot assign to an item of this kind of value")


def unpacked(code: Builder, value: Value, count: int) -> list[Value]:
    """The items of a value that is assigned to `count` targets."""
    value = consumed(code, value)
    if isinstance(value, Stream):
        value.used, collected = False, new_list(code, [], code.here("unpacked"))
        extend(code, collected, value, code.here("unpacked"))
        value = collected
    if isinstance(value, Var) and (value.type == TREE or as_counted(code, value)):
        fits = code.apply(operator.eq, [code.simple(len, INT, value, safe=False), Const(count)], {})
        code.require(fits, ValueError, f"wrong number of values to unpack (expected {count})")
        return [
            get_item(code, value, Const(at)) if value.type == TREE else load(code, value, Const(at), safe=True)
            for at in range(count)
        ]
    return all_items(code, value)


def as_tree(code: Builder, value: Value, hint: str) -> Atom:
    if isinstance(value, External):
        return code.guards.as_tree(value.source, hint)
    if isinstance(value, Const) and is_integer_tree(value.value):
        return value
    if isinstance(value, Var) and value.type in (TREE, INT):
        return value
    raise NotStatic("a recursive function takes a structure that changes from call to call")


def count_of(code: Builder, container: Value) -> int:
    if isinstance(container, External) and issubclass(container.cls, list | tuple):
        return len(code.guards.keys(container.source))
    return len(code.env.contents(container))
