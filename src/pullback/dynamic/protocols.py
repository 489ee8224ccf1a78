"""The built-in functions that run an object's own code, as the runtime must call them."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import sys
from collections import OrderedDict, defaultdict, deque
from decimal import Decimal
from types import FunctionType, GeneratorType, MethodDescriptorType, MethodType, WrapperDescriptorType
from typing import Any, cast

import numpy as np

from pullback.dynamic import (
    attributes,
    callbacks,
    iteration,
    keys,
    operators,
    subclass_hooks,
    subclasses,
    subscripts,
    text,
)
from pullback.dynamic.direct import DirectCall
from pullback.dynamic.forms import transformed
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import converted, python_method
from pullback.dynamic.primitives import apply_rule
from pullback.dynamic.reach import INERT, reaches_active, run_foreign
from pullback.dynamic.rewrite import HIDDEN_NAMES
from pullback.errors import DifferentiationError
from pullback.primitives.python.containers import Ranked
from pullback.primitives.registry import Rule, built_in

_GENERATOR_METHODS = ("send", "throw", "close", "__next__")
_SIZED = frozenset({list, tuple, dict, str, np.ndarray, set, deque, range})
_LOOKUPS: list[Function] = [dict.get, dict.pop, dict.setdefault, OrderedDict.pop]


def _getattr(level: Level, owner: Any, name: str, *default: Any) -> Any:
    try:
        return level.getattr(owner, name)
    except AttributeError:
        if default:
            return default[0]
        raise


def _hasattr(level: Level, owner: Any, name: str) -> bool:
    if isinstance(owner, np.ndarray | np.generic):
        return hasattr(owner, name)
    missing = object()
    return _getattr(level, owner, name, missing) is not missing


def _iter(level: Level, source: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(level.callee(source), *sentinel)
    if method := python_method(source, "__iter__"):
        return level.callee(method)(source)
    return iter(iteration.iterate(level, source))


def _next(level: Level, iterator: Any, *default: Any) -> Any:
    return next(iteration.stepping(level, iterator), *default)


def _reversed(level: Level, source: Any) -> Any:
    if method := python_method(source, "__reversed__"):
        return level.callee(method)(source)
    if isinstance(source, np.ndarray):
        return iteration.iterate(level, subscripts.getitem(level, source, slice(None, None, -1)))
    if python_method(source, "__getitem__") and not hasattr(source, "__reversed__"):
        return iteration.indexing(level, source, range(level.callee(len)(source))[::-1])
    return reversed(source)


def _pow(level: Level, base: Any, exp: Any, mod: Any = None) -> Any:
    return operators.binary(level, "pow", base, exp) if mod is None else pow(base, exp, mod)


def _conversion(function: Function) -> Function:
    rule = built_in(function)
    assert isinstance(rule, Rule)
    direct = DirectCall(rule, function)

    def convert(level: Level, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            if function is float and type(args[0]) is float and not level.doubts.stale:
                return args[0]
            if seen := level.survey(args):
                return direct.run(level, args, *seen)
        result = apply_rule(level, rule, function, [converted(level, arg, scalar=True) for arg in args], kwargs)
        if level.printed_numbers and any(isinstance(arg, Decimal) for arg in args):
            text.require_not_parsed(level, [result])
        return result

    return convert


def _delegating(function: Function, name: str) -> Function:
    def call(level: Level, /, *given: Any, **kwargs: Any) -> Any:
        if not given:
            return unshared(level, function(**kwargs))
        value, *args = given
        if type(value) in _SIZED and function is len and not args and id(value) not in level.originals:
            return len(value)
        if level.originals:
            level.note_read(value)
        if method := python_method(value, name):
            return level.callee(method)(value, *args, *kwargs.values())
        return unshared(level, function(value, *args, **kwargs))

    return call


def unshared(level: Level, result: Any) -> Any:
    """A constant result as a new object, if it happens to be an active one."""
    return (
        result * 1
        if type(result) not in INERT and not isinstance(result, np.ndarray) and level.tracks(result)
        else result
    )


def _visible_locals(depth: int) -> dict[str, Any]:
    return {name: value for name, value in sys._getframe(depth + 1).f_locals.items() if name not in HIDDEN_NAMES}


def _evaluating(function: Function) -> Function:
    def evaluate(level: Level, code: Any, *namespaces: Any, **named: Any) -> Any:
        namespaces = (*namespaces, *named.values()) or (sys._getframe(1).f_globals, _visible_locals(1))
        names = compile(code, "<string>", "exec").co_names if isinstance(code, str | bytes) else None
        used = [space.get(name) for space in namespaces if space for name in names or space]
        if reaches_active(level, used):
            raise DifferentiationError(
                f"`{function.__name__}` runs code that has no source file on active values",
                "write the code as an ordinary function",
            )
        return function(code, *namespaces)

    return evaluate


def _vars(level: Level, *owner: Any) -> Any:
    return vars(*owner) if owner else _visible_locals(1)


def _resuming(method: Function) -> Function:
    return lambda level, generator, *args: method(iteration.stepping(level, generator), *args)


def _call(level: Level, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return level.callee(function)(*args, **kwargs)


def _property_get(level: Level, descriptor: property, instance: Any, owner: Any = None) -> Any:
    if instance is None or descriptor.fget is None:
        return property.__get__(descriptor, instance, owner)
    return level.callee(descriptor.fget)(instance)


def _bind(_: Level, method: Any, /, *args: Any) -> Any:
    """Binding a method only stores references."""
    return method.__get__(*args)


def _missing(level: Level, table: Any, key: Any) -> Any:
    if table.default_factory is None:
        raise KeyError(key)
    subscripts.setitem(level, table, key, value := level.callee(table.default_factory)())
    return value


def _dataclass(level: Level, cls: Any = None, /, **options: Any) -> Any:
    """With options alone it gives a decorator, which must not be transformed either."""
    return functools.partial(dataclasses.dataclass, **options) if cls is None else dataclasses.dataclass(cls, **options)


def next_by(method: Function, level: Level, iterator: Any) -> Any:
    """The `__next__` of a built-in class."""
    if python_method(iterator, "__next__"):
        return run_foreign(level, method, (iterator,))
    return _next(level, iterator)


def _named(handler: Function, name: str) -> Function:
    return lambda level, *operands: handler(level, name, *operands)


HANDLERS: dict[Any, Function] = {
    **callbacks.HANDLERS,
    **subclass_hooks.HANDLERS,
    functools.cmp_to_key: lambda level, mycmp: functools.partial(Ranked, mycmp),
    type.mro: lambda _, cls: type.mro(cls),
    type.__subclasses__: lambda _, cls: type.__subclasses__(cls),
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: attributes.put,
    delattr: attributes.delete,
    object.__getattribute__: attributes.builtin_get,
    object.__setattr__: attributes.builtin_put,
    iter: _iter,
    next: _next,
    reversed: _reversed,
    pow: _pow,
    divmod: _named(operators.binary, "divmod"),
    float: _conversion(float),
    complex: _conversion(complex),
    round: _delegating(round, "__round__"),
    len: _delegating(len, "__len__"),
    int: _delegating(int, "__int__"),
    bool: _delegating(bool, "__bool__"),
    eval: _evaluating(eval),
    exec: _evaluating(exec),
    locals: _vars,
    vars: _vars,
    **{function: _delegating(function, f"__{function.__name__}__") for function in (math.floor, math.ceil, math.trunc)},
    dataclasses.dataclass: _dataclass,
    defaultdict.__missing__: _missing,
    property.__get__: _property_get,
    **{vars(cls)["__get__"]: _bind for cls in (FunctionType, MethodDescriptorType, WrapperDescriptorType)},
    float.__float__: _conversion(float),
    operator.concat: _named(operators.binary, "add"),
    operator.iconcat: _named(operators.in_place, "add"),
    operator.call: _call,
    **{vars(cls)["__call__"]: _call for cls in (FunctionType, MethodType, np.ufunc)},
    operator.abs: _named(operators.unary, "abs"),
    operator.getitem: subscripts.getitem,
    operator.setitem: subscripts.setitem,
    operator.delitem: subscripts.delitem,
    np.ndarray.__getitem__: subscripts.builtin_getitem,
    np.ndarray.__setitem__: subscripts.builtin_setitem,
    np.ndarray.__iter__: iteration.rows,
    np.ndarray.view: subclasses.view,
    **{vars(GeneratorType)[name]: _resuming(vars(GeneratorType)[name]) for name in _GENERATOR_METHODS},
    **{vars(base)["__getitem__"]: subscripts.builtin_getitem for base in (dict, list, tuple, deque, np.flatiter)},
    **{method: functools.partial(keys.watching, method) for method in _LOOKUPS},
    **{function: _named(operators.unary, name) for name, function in operators.UNARY.items()},
    **{f: _named(operators.binary, name) for name, f in (operators.BINARY | operators.COMPARISONS).items()},
    **{getattr(operator, f"i{name}"): _named(operators.in_place, name) for name in operators.BINARY},
}


def _number_methods() -> dict[Any, Function]:
    found: dict[Any, Function] = {}
    for cls in (float, complex, int, np.ndarray, np.generic, np.float64, np.float32, np.complex128):
        for name in (*operators.BINARY, *operators.UNARY, *operators.COMPARISONS):
            variants = {
                f"__{name}__": _named(operators.numeric, name),
                f"__r{name}__": lambda level, a, b, name=name: operators.numeric(level, name, b, a),
                f"__i{name}__": _named(operators.in_place, name),
            }
            if cls is np.ndarray:
                variants = {
                    each: functools.partial(operators.as_ndarray, getattr(cls, each), name)
                    for each in variants.keys() & vars(cls)
                }
            found |= {vars(cls)[method]: handler for method, handler in variants.items() if method in vars(cls)}
    return found


HANDLERS |= _number_methods()


def call_getter(level: Level, getter: Any, owner: Any) -> Any:
    """Call an `operator.itemgetter`, `attrgetter` or `methodcaller`."""
    maker, keys = cast(Any, getter.__reduce__())[:2]
    if isinstance(getter, operator.methodcaller):
        name, *args = maker.args + keys if hasattr(maker, "args") else keys
        return _call(level, attributes.get(level, owner, name), *args, **getattr(maker, "keywords", {}))
    if isinstance(getter, operator.itemgetter):
        found = [subscripts.getitem(level, owner, key) for key in keys]
    else:
        found = [functools.reduce(functools.partial(attributes.get, level), key.split("."), owner) for key in keys]
    return found[0] if len(found) == 1 else tuple(found)


def _block_matrix(level: Level, obj: Any, ldict: Any = None, gdict: Any = None) -> Any:
    if isinstance(obj, str) and gdict is None:
        raise DifferentiationError("np.bmat looks names up in its caller's variables", "pass it nested lists of blocks")
    return transformed(level, cast(FunctionType, np.bmat))(obj, ldict, gdict)


HANDLERS[np.bmat] = _block_matrix
HANDLERS[np.asmatrix] = lambda level, data, dtype=None: level.callee(np.matrix)(data, dtype, copy=False)
