"""Lowers the items of tuples, lists and dicts."""

from __future__ import annotations

import operator
from collections import Counter, deque
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from pullback.errors import NotStatic
from pullback.frontend.arrays import load, store
from pullback.frontend.builder import Builder
from pullback.frontend.guards import MOST_ITEMS, is_float_key, is_namedtuple
from pullback.frontend.heap import new_heap_list
from pullback.frontend.iteration import (
    add_to_list,
    all_items,
    as_counted,
    consumed,
    extend,
    fixed_items,
    require_number,
)
from pullback.frontend.keys import are_equal
from pullback.frontend.numerics import as_operand, constant_of, key_of
from pullback.frontend.pools import ZERO, dispatch, expect, integer
from pullback.frontend.references import heap_length, position
from pullback.frontend.values import (
    MAPPINGS,
    NONE,
    UNBOUND,
    Closure,
    Counted,
    External,
    GuardedPath,
    Instance,
    Items,
    NeedsHeap,
    Partial,
    Record,
    Ref,
    Row,
    Stream,
    Symbol,
    Top,
    Value,
    atom,
    is_list,
    is_mapping,
    is_number,
    is_on_heap,
    is_sequence,
    needs_cases,
    number_of,
    same,
    tuple_of,
    wrapped,
)
from pullback.ir import Atom, Const, Var
from pullback.ir.types import INT, NOTHING, TREE, ListOf
from pullback.support.checks import is_integer_tree
from pullback.support.packing import FEW, Form
from pullback.support.sequences import assign_slice, slice_bounds


def new_list(code: Builder, items: list[Value], node: Any) -> Value:
    site = (node or code.here("list"), code.call_path)
    if site in code.facts.heap.sites:
        return new_heap_list(code, list, items, site)
    if site not in code.facts.runtime_lists:
        return code.env.record(list, dict(enumerate(items)), site)
    made = code.simple(list, ListOf(code.facts.runtime_lists[site]))
    code.list_sites[made] = site
    for item in items:
        add_to_list(code, made, item)
    return made


def new_sequence(code: Builder, cls: type, items: list[Value], node: Any = None) -> Value:
    if cls is list:
        return new_list(code, items, node)
    site = (node or code.here("tuple"), code.call_path)
    return (
        new_heap_list(code, tuple, items, site)
        if site in code.facts.heap.sites
        else Items(tuple, tuple(items), site=site)
    )


def runtime_list(code: Builder, items: list[Value], node: Any) -> Value:
    code.facts.runtime_lists.setdefault((node, code.call_path), NOTHING)
    return new_list(code, items, node)


def is_fixed(code: Builder, key: Value) -> bool:
    """Whether it is a constant, or the guard or unrolling a loop may make it one."""
    if isinstance(key, Items):
        return all(is_fixed(code, item) for item in key.items)
    return isinstance(key, Const) or (
        isinstance(key, Var) and (key in code.guards.sources or code.may_become_constant(key))
    )


def _first_equal(
    code: Builder, key: Value, keys: Sequence[Any], found: Callable[[Any], Value], missing: Callable[[], Value]
) -> Value:
    if not keys:
        return missing()
    # A float that is known only at run time may be active. As the key of a cache, the dynamic form must see it.
    if is_float_key(keys[0]) and is_number(key) and number_of(key).is_scalar and number_of(key).only_dtypes("iu"):
        test = code.compute(operator.eq, key, Const(keys[0]))
    else:
        test = are_equal(code, key, wrapped(keys[0]))
    return code.choose(test, lambda: found(keys[0]), lambda: _first_equal(code, key, keys[1:], found, missing))


def with_entry(
    code: Builder, owner: Value, key: Value, found: Callable[[Value], Value], missing: Callable[[Value], Value]
) -> Value:
    """`found(value)` or `missing(key)`, for a dict of any kind."""
    key = code.present(key)
    if isinstance(key, Symbol) and needs_cases(key.known):
        return dispatch(code, key, lambda each: with_entry(code, owner, each, found, missing))
    if is_on_heap(owner, Form.MAPPING):
        at = owner.pool.find(code, owner.index, key)
        is_found = integer(code, operator.ge, at, ZERO)
        return code.choose(is_found, lambda: found(owner.pool.value(code, at)), lambda: missing(key))
    if is_fixed(code, key) and not (isinstance(key, Var) and number_of(key).has_dtype("f")):
        name = key_of(code, key)
        value = code.env.field(owner, name)
        return missing(wrapped(name)) if value is UNBOUND else found(value)
    keys = list(owner.pool.names if isinstance(owner, Ref) else code.env.contents(owner))
    if len(keys) > FEW and not (isinstance(owner, External) and code.guards.pack is None and len(keys) <= 4 * FEW):
        raise NeedsHeap("a large dict is indexed by a key that is known only at run time", owner, alone=True)

    def entry(name: Any) -> Value:
        return found(code.env.field(owner, name))

    if not code.catching or not keys:
        return _first_equal(code, key, keys, entry, lambda: missing(key))
    # A handler can be reached only from the outermost branch.
    is_there = _first_equal(code, key, keys, lambda _: Const(True), lambda: Const(False))
    return code.choose(
        is_there, lambda: _first_equal(code, key, keys[:-1], entry, lambda: entry(keys[-1])), lambda: missing(key)
    )


def _entry(code: Builder, owner: Value, index: Value) -> Value:
    factory = owner.factory if isinstance(owner, Record) else NONE
    if isinstance(owner, Ref) and owner.pool.has_factory:
        factory = code.factories.get(owner.pool) or Top("a defaultdict is read in an earlier line than it is made in")

    # A `defaultdict` of the caller's would call its factory.
    is_plain = not (isinstance(owner, Ref) and owner.pool.is_packed and owner.pool.cls not in MAPPINGS)

    def missing(key: Value) -> Value:
        if isinstance(owner, Ref) and owner.pool.cls is Counter:
            return ZERO
        if not same(factory, NONE):
            set_item(code, owner, key, made := code.call(factory, [], {}))
            return made
        if isinstance(key, Const):
            code.throw(KeyError, key, is_exact=is_plain)
        code.guess("a key may be missing from a dict, in code that has effects")
        code.throw(KeyError, is_exact=is_plain)

    return with_entry(code, owner, index, lambda value: value, missing)


def is_dict(value: Value) -> bool:
    return is_mapping(value) or (is_on_heap(value, Form.MAPPING) and issubclass(value.pool.cls, dict))


def fixed_index(code: Builder, owner: Value, index: Value) -> Value:
    """A tuple of any length would be taken as a list, which indexes one axis. As a rule it has an item for each."""
    if not (isinstance(index, Ref) and any(pool.cls is tuple for pool in index.pools)):
        return index
    if is_dict(owner):
        return index
    if len(index.pools) > 1 or not is_number(owner) or not (count := number_of(owner).ndim):
        raise NotStatic("a tuple of any length is used as an index")
    expect(code, integer(code, operator.eq, heap_length(code, index), Const(count)), "an index lacks an axis")
    return tuple_of(*(index.pool.item(code, index.index, Const(at)) for at in range(count)))


def get_item(code: Builder, owner: Value, index: Value) -> Value:
    index = fixed_index(code, owner, index)
    if isinstance(owner, Var) and owner.type == TREE:
        return code.simple(operator.getitem, TREE, owner, as_operand(code, index), safe=False)
    is_slice = isinstance(index, Items) and index.cls is slice
    if is_slice and (is_list(owner) or is_on_heap(owner, Form.SEQUENCE)):
        return _slice_of(code, owner, index)
    if isinstance(owner, Var):
        return load(code, owner, index)
    if is_on_heap(owner, Form.SEQUENCE):
        return owner.pool.item(code, owner.index, position(code, owner, index))
    if is_dict(owner):
        return _entry(code, owner, index)
    if isinstance(owner, Const) and type(owner.value) is str and isinstance(index, Var | Const):
        owner = tuple_of(*map(Const, owner.value))
    if not is_sequence(owner):
        raise NotStatic("static code cannot index this kind of value")
    if (
        isinstance(index, Var) and isinstance(owner, Record) and owner.site and index not in code.guards.sources
    ) and all(map(is_number, code.env.contents(owner).values())):
        code.list_changes_length(owner.site)
    if not is_fixed(code, index):
        return _item_at_run_time(code, owner, index)
    key = constant_of(code, index)
    try:
        if isinstance(owner, External) and type(key) is int:
            return _own_item(code, owner.source, key)
        part: Value | list[Value] = list(code.env.contents(owner).values())[key]
    except (IndexError, TypeError) as error:
        code.throw(type(error), Const(str(error)))
    if not isinstance(part, list):
        return part
    return new_sequence(code, list if owner.cls is list else tuple, part)


def _own_item(code: Builder, source: GuardedPath, at: int) -> Value:
    """The length of a long list is left free."""
    length = len(source.value)
    at = at if length > MOST_ITEMS and -length <= at < length else code.guards.keys(source)[at]
    return code.guards.specialise_type(code.guards.item(source, at))


def _item_at_run_time(code: Builder, owner: Instance, index: Value) -> Value:
    if isinstance(index, Var) and (table := as_runtime_list(code, owner, "table")):
        return get_item(code, table, index)
    items = list(code.env.contents(owner).values())
    is_movable = owner.site if isinstance(owner, Record) else isinstance(owner, External) and code.guards.pack
    if (is_movable and not is_namedtuple(owner.cls) and not all(map(_is_function, items))) or len(items) > 4 * FEW:
        raise NeedsHeap("a container is indexed by a value that is known only at run time", owner, alone=True)
    if not (is_number(index) and number_of(index).only_dtypes("iu") and number_of(index).is_scalar):
        raise NotStatic("a container is indexed by a value that is known only at run time")
    is_negative = integer(code, int, integer(code, operator.lt, index, ZERO))
    at = integer(
        code, operator.add, integer(code, int, index), integer(code, operator.mul, is_negative, Const(len(items)))
    )
    return _first_equal(
        code, at, range(len(items)), items.__getitem__, lambda: code.throw(IndexError, Const("index out of range"))
    )


def _is_function(value: Value) -> bool:
    return isinstance(value, Closure | Partial) or (isinstance(value, External) and value.cls is FunctionType)


def as_runtime_list(code: Builder, sequence: Value, purpose: str) -> Value | None:
    """A copy of a sequence of numbers that can be indexed at run time."""
    items = fixed_items(code, sequence) if is_sequence(sequence) else None
    if not items or not all(map(is_number, items)):
        return None
    return runtime_list(code, items, code.here(purpose))


def _slice_of(code: Builder, owner: Value, index: Value) -> Value:
    cls = owner.pool.cls if isinstance(owner, Ref) else list
    if cls is deque:
        raise NotStatic("a deque is sliced")
    source = code.guards.sources.get(owner) if isinstance(owner, Var) else None
    is_short = isinstance(owner, Ref) and isinstance(heap_length(code, owner), Const)
    if (is_short or (source and not code.guards.is_long(source))) and is_fixed(code, index) and cls is not str:
        chosen = all_items(code, owner)[constant_of(code, index)]
        return new_list(code, chosen, None) if cls is list else tuple_of(*chosen)
    items = as_counted(code, owner)
    assert items is not None
    return slice_of(code, cls, items, index)


def slice_of(code: Builder, cls: type, items: Counted, index: Value) -> Value:
    assert isinstance(index, Items)
    node = code.here("slice")
    bounds = tuple(map(atom, all_items(code, code.call(Const(slice_bounds), [*index.items, items.bounds[0]], {}))))
    made = runtime_list(code, [], node) if cls is list else new_heap_list(code, cls, [], (node, code.call_path))
    extend(code, made, Counted(bounds, items.item, items.reads), node)
    return made


def set_item(code: Builder, owner: Value, index: Value, value: Value) -> None:
    index = fixed_index(code, owner, index)
    if (
        isinstance(index, Items)
        and index.cls is slice
        and (is_list(owner) or is_sequence(owner) or isinstance(owner, Ref))
    ):
        code.call(Const(assign_slice), [on_heap(owner), *index.items, value], {})
    elif isinstance(owner, Var) and owner.type != TREE:
        if is_list(owner) and owner in code.list_sites:
            require_number(owner, value)
        store(code, owner, index, value)
    elif is_on_heap(owner, Form.SEQUENCE) and owner.pool.cls in (list, deque):
        owner.pool.set_item(code, owner.index, position(code, owner, index), value)
    elif is_mapping(owner):
        _set_entry(code, owner, code.present(index), value)
    elif isinstance(owner, Ref) and is_dict(owner):
        owner.pool.put(code, owner.index, code.present(index), value)
    elif isinstance(owner, Record) and owner.cls is list:
        if isinstance(index, Var) and owner.site and is_number(value):
            code.list_changes_length(owner.site)
        if not is_fixed(code, index):
            raise NeedsHeap("a list is assigned to at a position that is known only at run time", owner)
        positions, key = list(code.env.contents(owner)), constant_of(code, index)
        if type(key) is not int or not -len(positions) <= key < len(positions):
            raise NotStatic("a list is assigned to by a slice or out of range")
        code.env.set_field(owner, positions[key], value)
    else:
        raise NotStatic("static code cannot assign to an item of this kind of value")


def on_heap(owner: Value) -> Ref:
    """A list that is changed other than by adding to it."""
    if not isinstance(owner, Ref):
        reason = "static code changes the caller's list only by setting attributes of its items"
        raise NeedsHeap(reason, owner) if isinstance(owner, Record) or is_list(owner) else NotStatic(reason)
    return owner


def _set_entry(code: Builder, owner: Value, key: Value, value: Value) -> None:
    if isinstance(key, Symbol) and key.known and len(key.known) <= FEW:
        dispatch(code, key, lambda each: _set_entry(code, owner, each, value))
    elif is_fixed(code, key):
        code.env.set_field(owner, key_of(code, key), value)
    else:
        reason = "a dict is given a key that is known only at run time"
        raise NotStatic(reason) if isinstance(owner, External) else NeedsHeap(reason, owner)


def unpacked(code: Builder, value: Value, count: int) -> list[Value]:
    """The items of a value that is assigned to `count` targets."""
    value = consumed(code, value)
    if isinstance(value, Stream):
        value.used, collected = False, new_list(code, [], code.here("unpacked"))
        extend(code, collected, value, code.here("unpacked"))
        value = collected
    if is_on_heap(value, Form.SEQUENCE):
        is_right = integer(code, operator.eq, heap_length(code, value), Const(count))
        code.require(is_right, ValueError, f"wrong number of values to unpack (expected {count})")
        return [value.pool.item(code, value.index, Const(at)) for at in range(count)]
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
    if isinstance(container, Row):
        return len(container.pool.names)
    if isinstance(container, External) and code.guards.is_long(container.source):
        code.env.contents(container)
    if isinstance(container, External) and issubclass(container.cls, list | tuple):
        return len(code.guards.keys(container.source))
    return len(code.env.contents(container))
