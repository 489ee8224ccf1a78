"""The built-in functions and methods that only move values, run on the values of lowering."""

from __future__ import annotations

import functools
import operator
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir.nodes import Atom, Const, Var, number_of
from pullback.ir.types import BOOL, TREE
from pullback.lowering.containers import is_mapping, wrapped
from pullback.lowering.merging import is_number
from pullback.lowering.numerics import is_list
from pullback.lowering.objects import Objects, has_class
from pullback.lowering.values import (
    NONE,
    UNBOUND,
    Counted,
    Items,
    Maybe,
    Partial,
    Record,
    Stream,
    Super,
    Value,
)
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
def _getattr(code: Objects, owner: Value, name: Value) -> Value:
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


@handles(enumerate)
def _enumerate(code: Objects, iterable: Value, start: Value = None) -> Value:
    def numbered(at: Atom, item: Value) -> Value:
        return _pair(at if start is None else code.operate(operator.add, at, start), item)

    source = code.consumed(iterable)
    if counted := code.counted(source):
        steps = code.from_zero(counted)
        return Stream(Counted(steps.bounds, lambda at: numbered(at, steps.item(at)), steps.reads))
    return Stream(_pair(*(numbered(Const(at), item) for at, item in enumerate(_listed(code, source)))))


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


@handles(list)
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


@handles(dict)
def _dict(code: Objects, source: Value = None, /, **entries: Value) -> Value:
    if source is None or is_mapping(source):
        return code.record(dict, {**(code.contents(source) if source else {}), **entries})
    pairs = [code.all_items(pair) for pair in code.all_items(source)]
    return code.record(dict, {**{code.constant(key): value for key, value in pairs}, **entries})


@handles(dict.get)
def _get(code: Objects, owner: Value, key: Value, default: Value = NONE) -> Value:
    found = code.field(owner, code.constant(key))
    return default if found is UNBOUND else found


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
