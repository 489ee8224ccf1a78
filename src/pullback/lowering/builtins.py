"""The built-in functions and methods that only move values, run on the values of lowering."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir.nodes import Atom, Const, Var, number_of
from pullback.ir.types import BOOL, TREE
from pullback.lowering.containers import is_mapping, is_sequence, wrapped
from pullback.lowering.merging import is_number
from pullback.lowering.numerics import is_list
from pullback.lowering.objects import Objects, has_class
from pullback.lowering.values import (
    NONE,
    UNBOUND,
    Closure,
    Counted,
    Items,
    Maybe,
    Partial,
    Record,
    Stream,
    Super,
    Value,
)
from pullback.rules.registry import built_in
from pullback.syntax import build

Handler = Callable[..., Value]
HANDLERS: dict[Any, Handler] = {}


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _pair(*items: Value) -> Items:
    return Items(tuple, items)


def _here(code: Objects) -> Any:
    """The call being lowered."""
    return code.call_path[-1] if code.call_path else None


handles(len)(Objects.size)
handles(bool)(lambda code, value: code.negated(code.negated(code.truth(value))))
handles(object.__init__)(lambda code, instance: NONE)
handles(object.__setattr__)(lambda code, owner, name, value: code.setattr(owner, code.constant(name), value, True))
handles(super)(lambda code, start, instance: Super(code.constant(start), _instance(instance)))
handles(functools.partial)(lambda code, function, /, *args, **kwargs: Partial(function, args, kwargs))
handles(np.shape)(lambda code, a: code.shape(_variable(code, a)))
handles(np.size)(lambda code, a: code.getattr(code.apply(np.asarray, [a], {}), "size"))
handles(np.ndim)(lambda code, a: Const(len(code.shape(_variable(code, a)).items)))
handles(pow)(lambda code, base, exp: code.operate(operator.pow, base, exp))
handles(operator.getitem)(Objects.getitem)
for _function in (*build.BINARY_OPERATORS.values(), operator.neg, abs):
    handles(_function)(lambda code, *operands, function=_function: code.operate(function, *operands))


def _instance(value: Value) -> Value:
    if not has_class(value):
        raise NotStatic("`super` is used on a class")
    return value


def _variable(code: Objects, value: Value) -> Var:
    atom = code.atom(value)
    return atom if isinstance(atom, Var) else code.apply(np.asarray, [atom], {})


@handles(getattr)
def _getattr(code: Objects, owner: Value, name: Value, default: Value = UNBOUND) -> Value:
    if default is not UNBOUND and not _hasattr(code, owner, name).value:
        return default
    return code.getattr(owner, code.constant(name))


@handles(slice)
def _slice(code: Objects, *parts: Value) -> Value:
    return Items(slice, (NONE, *parts, NONE) if len(parts) == 1 else (*parts, NONE)[:3])


def classes_of(code: Objects, value: Value) -> set[type]:
    value = code.present(value)
    if is_list(value):
        return {list}
    if isinstance(value, Const):
        return {type(value.value)}
    if is_number(value):
        return {kind.cls for kind in number_of(value).kinds}
    if not has_class(value):
        raise NotStatic("static code does not know the class of this value")
    return {value.cls}


def _agreed(answers: set[Any]) -> Const:
    if len(answers) != 1:
        raise NotStatic("the class of a value depends on the path taken")
    return Const(answers.pop())


@handles(isinstance)
def _isinstance(code: Objects, value: Value, classes: Value) -> Value:
    if isinstance(value, Var) and value.type == TREE:
        return code.simple(isinstance, BOOL, value, code.operand(classes))
    if isinstance(value, Maybe):
        return code.choose(value.flag, *(functools.partial(_isinstance, code, v, classes) for v in (value.value, NONE)))
    try:
        return _agreed({issubclass(cls, code.constant(classes)) for cls in classes_of(code, value)})
    except TypeError as error:
        raise NotStatic(str(error)) from None


handles(type)(lambda code, value: _agreed(classes_of(code, value)))
handles(np.iscomplexobj)(lambda code, x: _agreed({k.dtype.kind == "c" for k in number_of(code.atom(x)).kinds}))


handles(np.isscalar)(
    lambda code, x: _agreed({issubclass(cls, (np.generic, *np.ScalarType)) for cls in _numeric(code, x)})
)


def _numeric(code: Objects, value: Value) -> set[type]:
    if not (is_number(value) or is_list(value) or is_sequence(value)):
        raise NotStatic("the class of something other than a number, an array or a list is tested")
    return classes_of(code, value)


@handles(callable)
def _callable(code: Objects, value: Value) -> Value:
    if isinstance(value, Closure | Partial):
        return Const(True)
    if has_class(value):
        return Const(code.member(value.cls, "__call__") is not None)
    return Const(callable(value.value) if isinstance(value, Const) else not _numeric(code, value))


@handles(hasattr)
def _hasattr(code: Objects, owner: Value, name: Value) -> Value:
    if not (is_number(owner) or is_list(owner)):
        raise NotStatic("static code does not ask an object what attributes it has")
    examples = [[]] if is_list(owner) else [kind.example() for kind in number_of(owner).kinds]
    return code.folded(lambda known: _agreed({hasattr(each, known) for each in examples}).value, name)


@handles(divmod)
def _divmod(code: Objects, a: Value, b: Value) -> Value:
    if not (is_number(a) and is_number(b)):
        raise NotStatic("`divmod` is applied to something other than numbers")
    return _pair(code.operate(operator.floordiv, a, b), code.operate(operator.mod, a, b))


@handles(np.cross)
def _cross(code: Objects, *args: Value, **kwargs: Value) -> Value:
    """Plane vectors give one axis fewer, which leaves the result without one type, and so out of any kernel.

    Unless an input suggests them, they are taken not to occur. If they do, `np.linalg.cross` raises.
    """
    is_plane = any(2 in getattr(source.value, "shape", ())[-1:] for source in code.inputs.sources.values())
    if len(args) != 2 or kwargs or is_plane or not code.facts.may_guess:
        return code.call(Const(built_in(np.cross).body), list(args), kwargs)  # type: ignore[union-attr]
    code.has_guessed = True
    return code.apply(np.linalg.cross, list(args), {})


@handles(np.where)
def _where(code: Objects, condition: Value, /, *choices: Value) -> Value:
    return code.apply(np.where if choices else np.nonzero, [condition, *choices], {})


def _folding(function: Callable[..., Any]) -> Handler:
    return lambda code, *values: wrapped(code.folded(function, *values).value)


_pure: Any
for _pure in (str, np.dtype, np.finfo, np.iinfo, np.issubdtype):
    handles(_pure)(_folding(_pure))
for _name in ("lower", "upper", "casefold", "strip", "startswith", "endswith", "replace", "partition", "format"):
    handles(getattr(str, _name))(_folding(getattr(str, _name)))


@handles(range)
def _range(code: Objects, *bounds: Value) -> Value:
    atoms = tuple(map(code.atom, bounds))
    if not 0 < len(atoms) < 4 or not all(number_of(a).is_scalar and number_of(a).only_dtypes("iu") for a in atoms):
        raise NotStatic("the bounds of a range may not be integers")
    return Counted(atoms, lambda at: at)


@handles(zip)
def _zip(code: Objects, *sources: Value, strict: Value = Const(False)) -> Value:  # noqa: B008
    sources = tuple(map(code.consumed, sources))
    counted = [code.counted(source) for source in sources]
    if any(each and _varies(code, source, each) for source, each in zip(sources, counted, strict=True)):
        counted = [each or _indexable(code, source) for each, source in zip(counted, sources, strict=True)]
    if all(counted) and counted:
        parts = [code.from_zero(each) for each in counted if each]
        length = code.call(Const(min), [_pair(*(part.bounds[0] for part in parts))], {})
        for part in parts if code.constant(strict) else ():
            code.require(
                code.operate(operator.eq, part.bounds[0], length),
                ValueError,
                "zip() arguments differ in length",
            )
        reads = tuple(read for part in parts for read in part.reads)
        return Stream(Counted((length,), lambda at: _pair(*(part.item(at) for part in parts)), reads))
    columns = [_listed(code, source) for source in sources]
    if len(set(map(len, columns))) > 1 and code.constant(strict):
        raise NotStatic("sequences of different lengths are zipped")
    return Stream(_pair(*(_pair(*row) for row in zip(*columns, strict=False))))


def _varies(code: Objects, source: Value, steps: Counted) -> bool:
    """Whether the guard cannot fix the length."""
    if is_list(source):
        return source not in code.inputs.sources
    return not all(isinstance(bound, Const) or bound in code.inputs.sources for bound in steps.bounds)


def _indexable(code: Objects, source: Value) -> Counted | None:
    """A fixed sequence of numbers, to be read beside one of varying length."""
    table = code.as_runtime_list(source, "zipped")
    if table is not None and isinstance(source, Record):
        source.entangled = True
    return code.counted(table)


@handles(enumerate)
def _enumerate(code: Objects, iterable: Value, start: Value = None) -> Value:
    def numbered(at: Atom, item: Value) -> Value:
        return _pair(at if start is None else code.operate(operator.add, at, start), item)

    source = code.consumed(iterable)
    if isinstance(source, Stream):
        return _numbered_stream(code, source, numbered)
    if counted := code.counted(source):
        steps = code.from_zero(counted)
        return Stream(Counted(steps.bounds, lambda at: numbered(at, steps.item(at)), steps.reads))
    return Stream(_pair(*(numbered(Const(at), item) for at, item in enumerate(_listed(code, source)))))


def _numbered_stream(code: Objects, source: Stream, numbered: Callable[[Atom, Value], Value]) -> Stream:
    def feed(body: Callable[[Value], None], stop: Any) -> None:
        count = (code.local_frame(set()), "<count>")
        code.put(count, Const(0))

        def step(item: Value) -> None:
            at = code.get(count)
            code.put(count, code.operate(operator.add, at, Const(1)))
            body(numbered(at, item))

        source.feed(step, stop)  # type: ignore[misc]

    return Stream(feed=feed)


def _listed(code: Objects, source: Value) -> list[Value]:
    """The items now, for an iterator that would read them later: so the source must not change from here on."""
    items = None if isinstance(source, Counted) and source.reads else code.fixed_items(source)
    if items is None:
        raise NotStatic("sequences of fixed and of varying length are combined")
    if isinstance(source, Record):
        source.entangled = True
    return items


@handles(reversed)
def _reversed(code: Objects, sequence: Value) -> Value:
    counted = code.counted(sequence)
    if counted is None:
        return Stream(_pair(*reversed(_listed(code, sequence))))
    steps = code.from_zero(counted)
    last = code.operate(operator.sub, steps.bounds[0], Const(1))
    return Stream(Counted((last, Const(-1), Const(-1)), steps.item, steps.reads))


@handles(map)
def _map(code: Objects, function: Value, *sources: Value) -> Value:
    node, rows = _here(code), sources[0] if len(sources) == 1 else _zip(code, *sources)

    def feed(body: Callable[[Value], None], stop: Any) -> None:
        def step(row: Value) -> None:
            body(code.call(function, [row] if len(sources) == 1 else list(row.items), {}))

        code.for_each(rows, step, node, stop)

    return Stream(feed=feed)


def _copied(code: Objects, source: Value, purpose: Any) -> Value:
    """The items of an iterable as they are now, in a form that can be looped over many times."""
    source = code.consumed(source)
    if isinstance(source, Counted) and not source.reads:
        return source
    made = code.new_list([], (_here(code), purpose))
    code.extend(made, source, (_here(code), purpose))
    return made


def _nested(
    code: Objects, depth: int, level: Callable[[tuple[Value, ...]], Value], row: Callable[..., Value]
) -> Stream:
    """Nested loops. `level` gives what the next loop runs over, from the items of those around it."""
    node = _here(code)

    def feed(body: Callable[[Value], None], stop: Any, chosen: tuple[Value, ...] = ()) -> None:
        if len(chosen) == depth:
            body(row(*chosen))
        else:
            code.for_each(level(chosen), lambda item: feed(body, stop, (*chosen, item)), (node, len(chosen)), stop)

    return Stream(feed=feed)


@handles(itertools.product)
def _product(code: Objects, *sources: Value, repeat: Value = Const(1)) -> Value:  # noqa: B008
    pools = [_copied(code, source, at) for at, source in enumerate(sources)] * _count(code, repeat)
    return _nested(code, len(pools), lambda chosen: pools[len(chosen)], _pair)


def _count(code: Objects, value: Value) -> int:
    count = code.constant(value)
    if type(count) is not int or count < 0:
        raise NotStatic("a count is not a natural number")
    return count


@handles(np.ndindex)
def _ndindex(code: Objects, *shape: Value) -> Value:
    lengths = code.all_items(shape[0]) if len(shape) == 1 and isinstance(shape[0], Items) else shape
    ranges = [_range(code, length) for length in lengths]
    for length in lengths:
        code.require(code.operate(operator.ge, length, Const(0)), ValueError, "negative dimensions are not allowed")
    return _product(code, *ranges)


@handles(itertools.combinations)
def _combinations(code: Objects, iterable: Value, r: Value) -> Value:
    pool, size = _copied(code, iterable, "pool"), _count(code, r)
    counted = code.counted(pool)
    if counted is None:
        return Stream(_pair(*(_pair(*row) for row in itertools.combinations(code.all_items(pool), size))))
    steps = code.from_zero(counted)

    def later(chosen: tuple[Value, ...]) -> Value:
        return _range(code, code.operate(operator.add, chosen[-1], Const(1)) if chosen else Const(0), steps.bounds[0])

    return _nested(code, size, later, lambda *chosen: _pair(*map(steps.item, chosen)))


@handles(itertools.pairwise)
def _pairwise(code: Objects, iterable: Value) -> Value:
    node = _here(code)

    def feed(body: Callable[[Value], None], stop: Any) -> None:
        frame = code.local_frame(set())
        code.put((frame, "<previous>"), UNBOUND)

        def step(item: Value) -> None:
            previous = code.get((frame, "<previous>"))
            code.put((frame, "<previous>"), item)
            known = previous.value if isinstance(previous, Maybe) and previous.absent is UNBOUND else previous
            code.choose(code.is_bound(previous), lambda: body(_pair(known, item)), lambda: NONE)

        code.for_each(iterable, step, node, stop)

    return Stream(feed=feed)


@handles(sorted)
def _sorted(code: Objects, iterable: Value, /, *, reverse: Value = Const(False)) -> Value:  # noqa: B008
    items = _pair(*code.all_items(iterable))
    ordered = code.folded(lambda known, backwards: sorted(known, reverse=backwards), items, reverse)
    return code.new_list(list(map(wrapped, ordered.value)), _here(code))


@handles(list, list.copy)
def _list(code: Objects, source: Value = None) -> Value:
    made = code.new_list([], _here(code))
    if source is not None:
        code.extend(made, source, _here(code))
    return made


handles(tuple)(lambda code, source=_pair(): _pair(*code.all_items(source)))  # noqa: B008


@handles(list.append)
def _append(code: Objects, owner: Value, item: Value) -> Value:
    code.add_to_list(owner, item)
    return NONE


@handles(list.extend)
def _extend(code: Objects, owner: Value, source: Value) -> Value:
    code.extend(owner, source, _here(code))
    return NONE


@handles(list.pop)
def _pop(code: Objects, owner: Value, index: Value = Const(-1)) -> Value:  # noqa: B008
    items, at = _own_items(code, owner), code.constant(index)
    if type(at) is not int or not -len(items) <= at < len(items):
        raise NotStatic("an item is popped that the list does not have")
    item = items.pop(at)
    code.replace_contents(owner, dict(enumerate(items)))
    return item


@handles(list.insert)
def _insert(code: Objects, owner: Value, index: Value, item: Value) -> Value:
    items, at = _own_items(code, owner), code.folded(operator.index, index).value
    code.replace_contents(owner, dict(enumerate([*items[:at], item, *items[at:]])))
    return NONE


@handles(list.reverse)
def _reverse(code: Objects, owner: Value) -> Value:
    code.replace_contents(owner, dict(enumerate(reversed(_own_items(code, owner)))))
    return NONE


def _own_items(code: Objects, owner: Value) -> list[Value]:
    if not is_sequence(owner):
        raise NotStatic("a list of varying length is changed other than at its end")
    return code.all_items(owner)


@handles(dict, dict.copy)
def _dict(code: Objects, source: Value = None, /, **entries: Value) -> Value:
    if source is None or is_mapping(source):
        return code.record(dict, {**(code.contents(source) if source else {}), **entries})
    pairs = [code.all_items(pair) for pair in code.all_items(source)]
    return code.record(dict, {**{code.constant(key): value for key, value in pairs}, **entries})


@handles(dict.get)
def _get(code: Objects, owner: Value, key: Value, default: Value = NONE) -> Value:
    found = code.field(owner, code.constant(key))
    return default if found is UNBOUND else found


@handles(dict.update)
def _update(code: Objects, owner: Value, source: Value = None, /, **entries: Value) -> Value:
    for key, value in code.contents(_dict(code, source, **entries)).items():
        code.set_field(owner, key, value)
    return NONE


@handles(dict.setdefault)
def _setdefault(code: Objects, owner: Value, key: Value, default: Value = NONE, /) -> Value:
    if code.field(owner, code.constant(key)) is UNBOUND:
        code.set_field(owner, code.constant(key), default)
    return _get(code, owner, key)


@handles(dict.pop)
def _pop_entry(code: Objects, owner: Value, key: Value, default: Value = UNBOUND, /) -> Value:
    name, found = code.constant(key), _get(code, owner, key, default)
    if found is UNBOUND:
        code.throw(KeyError, Const(name))
    if code.field(owner, name) is not UNBOUND:
        code.replace_contents(owner, {each: item for each, item in code.contents(owner).items() if each != name})
    return found


def _view(code: Objects, owner: Value, entry: Callable[[Value, Value], Value]) -> Value:
    """A dict's view is live, and this one is not, so the dict must not change from here on."""
    owner.entangled = True
    return Stream(_pair(*(entry(wrapped(key), value) for key, value in code.contents(owner).items())))


for _class in (dict, OrderedDict):
    handles(_class.keys)(lambda code, owner: _view(code, owner, lambda key, value: key))
    handles(_class.values)(lambda code, owner: _view(code, owner, lambda key, value: value))
    handles(_class.items)(lambda code, owner: _view(code, owner, _pair))


def _searching(wanted: bool) -> Handler:
    def search(code: Objects, source: Value) -> Value:
        found = (code.local_frame(set()), "<found>")
        code.put(found, Const(False))

        def step(item: Value) -> None:
            test = code.negated(code.truth(item))
            code.put(found, code.negated(test) if wanted else test)

        code.for_each(source, step, _here(code), found)
        return code.get(found) if wanted else code.negated(code.get(found))

    return search


handles(any)(_searching(True))
handles(all)(_searching(False))
