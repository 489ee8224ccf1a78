"""Lowers calls: helpers are inlined, and recursive ones become functions of their own."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any

import gast
import numpy as np

from pullback.errors import NotStatic, describe
from pullback.frontend import (
    instances,  # noqa: F401  Importing them fills HANDLERS.
    iterators,  # noqa: F401  Importing them fills HANDLERS.
    library,  # noqa: F401  Importing them fills HANDLERS.
    mappings,  # noqa: F401  Importing them fills HANDLERS.
    methods,  # noqa: F401  Importing them fills HANDLERS.
    wrappers,  # noqa: F401  Importing them fills HANDLERS.
)
from pullback.frontend.builder import Builder
from pullback.frontend.constants import call_on_constants
from pullback.frontend.custom import call_custom
from pullback.frontend.facts import Restart
from pullback.frontend.guards import is_known
from pullback.frontend.handlers import HANDLERS, handled, public_handler
from pullback.frontend.labelled import values_of
from pullback.frontend.numerics import as_literal
from pullback.frontend.objects import construct, special_method
from pullback.frontend.operators import assign_item
from pullback.frontend.outer import assigned_value, global_value
from pullback.frontend.output import logger_named
from pullback.frontend.pools import dispatch
from pullback.frontend.recursion import Recursive, call_outlined
from pullback.frontend.shortcuts import call_usual, inside_library, shortcut
from pullback.frontend.sites import noted, noted_call, noting
from pullback.frontend.text import tabulated
from pullback.frontend.values import (
    NONE,
    Closure,
    Counted,
    External,
    Frame,
    GuardedPath,
    Items,
    Partial,
    Stream,
    Table,
    Value,
    is_number,
    is_undecided,
    number_of,
    same,
    wrapped,
)
from pullback.ir import Const, Var
from pullback.primitives import arguments
from pullback.primitives.registry import Composite, Entry, Rule, built_in, custom, find, usual_of
from pullback.support.tabulation import RESULTS
from pullback.syntax import build, scopes, source
from pullback.syntax.build import Node, names_in
from pullback.util.structs import struct

_LAZY = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_DEEPEST = 40


@struct
class Callee:
    """A function with source, ready to be inlined."""

    identity: Value
    node: Node
    new_frame: Callable[[set[str]], Frame]
    default: Callable[[str], Value | None]


def call(code: Builder, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
    code.count_step()
    function = code.present(function)
    if is_undecided(function):
        return dispatch(code, function, lambda each: code.call(each, args, kwargs))
    if isinstance(function, Const) and _is_users_own(function.value):
        function = code.guards.function(function.value)
    if isinstance(function, Partial):
        return code.call(function.function, [*function.args, *args], function.kwargs | kwargs)
    if isinstance(function, Closure):
        frame = function.frame
        callee = Callee(function, function.node, lambda names: Frame(names, frame.file, frame), function.defaults.get)
        return _enter(code, callee, args, kwargs)
    if isinstance(function, External) and function.cls is types.FunctionType:
        if handler := public_handler(function.source.value):
            return handled(code, handler, function.source.value, args, kwargs)
        known = function.source.value
        if found := call_on_constants(code, function.source, args, kwargs):
            return found
        if not kwargs and (found := logger_named(code, function.source, args)):
            return found
        if formula := usual_of(known):
            code.guards.require("{} is {}", function.source, known)
            opened = {name: code.env.opened(value) for name, value in kwargs.items()}
            if found := call_usual(code, formula, known, [code.env.opened(arg) for arg in args], opened):
                return found
        with inside_library(code, known) if source.is_stateless_library(known) else contextlib.nullcontext():
            return _enter(code, _callee(code, known, function.source, function), args, kwargs)
    if isinstance(function, Const):
        return _call_known(code, function.value, [code.env.opened(arg) for arg in args], kwargs)
    if method := special_method(code, function, "__call__"):
        return code.call(method, args, kwargs)
    raise NotStatic("static code cannot call this kind of value")


def _is_users_own(function: Any) -> bool:
    return type(function) is types.FunctionType and not (is_known(function) or source.is_rule(function.__code__))


def _call_known(code: Builder, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    kwargs = {name: code.env.opened(value) for name, value in kwargs.items()}
    if own := custom(function):
        return call_custom(code, own, args, kwargs, functools.partial(_call_without_own_rules, code, function))
    if noting.get():
        return noted_call(code, function, args, kwargs, lambda: _call_without_own_rules(code, function, args, kwargs))
    return _call_without_own_rules(code, function, args, kwargs)


def _call_without_own_rules(code: Builder, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if not kwargs and find(RESULTS, function) is not None and (found := tabulated(code, function, *args)):
        return code.call(Const(list), [found], {}) if isinstance(found, Counted) else found
    if (function is np.asarray or function is np.array) and args and isinstance(args[0], Table):
        args = [values_of(code, args[0]), *args[1:]]
    if handler := find(HANDLERS, function):
        return handled(code, handler, function, args, kwargs)
    entry = built_in(function)
    if isinstance(function, np.ufunc) and function.nout == 1 and (len(args) > function.nin or "out" in kwargs):
        return _call_into(code, function, args, dict(kwargs))
    if entry is not None:
        args, kwargs = _fitted(code, entry, function, args, kwargs)
    if entry is not None and (found := shortcut(code, entry, function, args, kwargs)) is not None:
        return found
    if isinstance(entry, Composite):
        function = entry.body
    elif entry is not None:
        return code.apply(function, args, kwargs)
    if isinstance(function, type):
        # The usual form of a library's `__init__` gets the class, and gives the object.
        is_library = source.package_of(function) in source.STATELESS_PACKAGES
        formula = usual_of(function.__init__) if is_library else None  # type: ignore[misc]
        if formula and (found := call_usual(code, formula, function, [Const(function), *args], kwargs)):
            return found
        return construct(code, function, args, kwargs)
    if isinstance(function, types.FunctionType) and source.is_rule(function.__code__):
        return _enter(code, _callee(code, function, None, Const(function)), args, kwargs)
    if isinstance(function, types.FunctionType) and custom(function):
        place = code.guards.fixed(function)
        code.guards.require("{}.__code__ is {}", place, function.__code__)
        return _enter(code, _callee(code, function, place, Const(function)), args, kwargs)
    raise NotStatic(f"{describe(function)} has no rule")


def _call_into(code: Builder, function: np.ufunc, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """NumPy reads operands that overlap `out` as they were, so this is the call and then an assignment."""
    targets = [*args[function.nin :], *([kwargs.pop("out")] if "out" in kwargs else [])]
    if len(targets) != 1 or kwargs:
        raise NotStatic("a call writes to `out`")
    found = code.call(Const(function), args[: function.nin], {})
    if same(out := targets[0], NONE):
        return found
    pairs = [(a.dtype, b.dtype) for a in number_of(found).members for b in number_of(out).members]
    fits = is_number(out) and number_of(out).is_array and all(np.can_cast(*pair, "same_kind") for pair in pairs)
    extra = (number_of(out).ndim or 0) - (number_of(found).ndim or 0)
    if not fits or extra < 0 or (function.signature and extra):
        raise NotStatic("a call writes to `out`")
    assign_item(code, out, Const(...), found)
    return out


def _fitted(
    code: Builder, entry: Entry, function: Any, args: list[Value], kwargs: dict[str, Value]
) -> tuple[list[Value], dict[str, Value]]:
    def known(value: Value) -> Any:
        literal = as_literal(code, value) if isinstance(value, Var) else value
        return literal.value if isinstance(literal, Const) else arguments.UNKNOWN

    for each in arguments.overwrites(function, len(args), tuple(kwargs)):
        if known(arguments.argument(args, kwargs, each.flag)):
            raise NotStatic(f"with `{each.name}`, {describe(function)} may write to its operand")
    positional, named = arguments.fitted(entry, function, args, kwargs, known)
    if not same(_destination(entry, function, list(positional), named), NONE):
        raise NotStatic("a call writes to `out`")
    return list(positional), named


def _callee(code: Builder, function: types.FunctionType, at: GuardedPath | None, identity: Value) -> Callee:
    """`at` is None for one of the library's own functions, which do not change."""
    bytecode = function.__code__
    if bytecode.co_flags & _LAZY:
        raise NotStatic(f"{describe(function)} is asynchronous")
    # A rule's formula has no guard, and so can read nothing of SciPy's.
    is_readable = source.package_of(function) == "scipy" and code.guards.roots
    if at is not None and source.is_stateless_library(function) and not is_readable:
        raise NotStatic("the function has no rule")
    try:
        definition = source.definition(bytecode, function.__globals__)
    except source.NoSource as error:
        raise NotStatic(error.reason) from None

    def read(owner: str, *keys: Any) -> Value:
        if at is None:
            found = getattr(function, owner)[keys[0]]
            return wrapped(found.cell_contents if owner == "__closure__" else found)
        place = code.guards.item(code.guards.attribute(at, owner), keys[0])
        return code.guards.specialise_type(
            code.guards.attribute(place, "cell_contents") if owner == "__closure__" else place, keys[1]
        )

    def place(name: str) -> GuardedPath | None:
        if at is None or name not in bytecode.co_freevars:
            return at and code.guards.globals_of(at)
        return code.guards.item(code.guards.attribute(at, "__closure__"), bytecode.co_freevars.index(name))

    def new_frame(names: set[str]) -> Frame:
        made = Frame(names, definition.file, None, outside)
        made.place, made.origin = place, at or function
        return made

    def outside(name: str) -> Value:
        if name in bytecode.co_freevars:
            code.cells_read.update([name] if at else [])
            try:
                if (cell := place(name)) and (found := assigned_value(code, cell, name)) is not None:
                    return found
                return read("__closure__", bytecode.co_freevars.index(name), name)
            except ValueError:
                raise NotStatic(f"the free variable `{name}` is not set") from None
        if at is None:
            return wrapped((vars(builtins) | function.__globals__)[name])
        return global_value(code, code.guards.globals_of(at), name)

    def default(name: str) -> Value | None:
        positional = bytecode.co_varnames[: bytecode.co_argcount]
        if name not in positional:
            return read("__kwdefaults__", name, name) if name in (function.__kwdefaults__ or ()) else None
        from_end = positional.index(name) - len(positional)
        return read("__defaults__", from_end, name) if -from_end <= len(function.__defaults__ or ()) else None

    return Callee(identity, definition.node, new_frame, default)


def _bound_arguments(code: Builder, callee: Callee, args: list[Value], kwargs: dict[str, Value]) -> dict[str, Value]:
    spec = callee.node.args
    positional = names_in([*spec.posonlyargs, *spec.args])
    by_keyword = names_in([*spec.args, *spec.kwonlyargs])
    bound = dict(zip(positional, args, strict=False))
    extra = {name: value for name, value in kwargs.items() if name not in by_keyword}
    clash = any(name in bound for name in kwargs if name in by_keyword)
    if clash or (extra and not spec.kwarg) or (len(args) > len(positional) and not spec.vararg):
        raise NotStatic("a call does not match its function's parameters")
    bound |= {name: value for name, value in kwargs.items() if name in by_keyword}
    for name in (*positional, *by_keyword):
        if (given := bound.get(name) or callee.default(name)) is None:
            raise NotStatic(f"a call lacks the argument `{name}`")
        bound[name] = given
    if spec.vararg:
        bound[spec.vararg.id] = Items(tuple, tuple(map(code.env.opened, args[len(positional) :])))
    if spec.kwarg:
        bound[spec.kwarg.id] = code.env.record(dict, {name: code.env.opened(value) for name, value in extra.items()})
    return bound


def _enter(code: Builder, callee: Callee, args: list[Value], kwargs: dict[str, Value]) -> Value:
    bound = _bound_arguments(code, callee, args, kwargs)
    if callee.node in code.facts.recursive:
        _name_arguments(code, bound)
        opened = {name: code.env.opened(value, name) for name, value in bound.items()}
        return call_outlined(
            code, Recursive(callee.identity, callee.node, functools.partial(_inlined, code, callee)), opened
        )
    # The library's own functions re-enter without recursing on run-time data.
    if code.inlining.count(callee.node) > (_DEEPEST if isinstance(callee.identity, Const) else 0):
        code.facts.recursive.add(callee.node)
        raise Restart
    if noting.get() and code.inlining and _is_helper(code, callee):
        function = callee.identity.source.value if isinstance(callee.identity, External) else None
        return noted(code, callee.node.name, function, bound, functools.partial(_inlined, code, callee))
    return _inlined(code, callee, bound)


def _is_helper(code: Builder, callee: Callee) -> bool:
    """Whether it is a function of the user's with a name of its own."""
    is_own = not callee.new_frame(set()).file.filename.startswith((source.PACKAGE_ROOT, "<pullback"))
    if isinstance(callee.identity, External) and source.is_stateless_library(callee.identity.source.value):
        return False
    return is_own and not code.in_rule and callee.node.name.isidentifier()


def _name_arguments(code: Builder, bound: dict[str, Value]) -> None:
    for name, value in bound.items():
        if isinstance(value, GuardedPath):
            code.argument_names.setdefault(value, name)


def _inlined(code: Builder, callee: Callee, bound: dict[str, Value]) -> Value:
    names, declared, assigned = _local_names(callee.node)
    code.nonlocals |= assigned
    frame = code.opened_frame(callee.new_frame(set(names)))
    if frame.parent and any(frame.parent.owner_of(name) or not _is_global(frame, name) for name in declared):
        raise NotStatic("a function declares a global that has the name of a variable around it")
    _name_arguments(code, bound)
    for name, value in bound.items():
        if isinstance(value, Var) and not value.hint:
            value.hint = name
        code.env.put((frame, name), value)
    if not code.in_rule and not frame.file.filename.startswith(source.PACKAGE_ROOT):
        code.inlined.add(code.line)
    code.inlining.append(callee.node)
    try:
        with code.within(frame):
            found = code.upcalls.run_function(code, callee.node.body, False)
        code.finished_frames.update([] if isinstance(found, Stream) else [frame])
        return found
    finally:
        code.inlining.pop()


def _is_global(frame: Frame, name: str) -> bool:
    return (place := frame.place(name)) is not None and type(place.value) is dict


def _destination(entry: Entry, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """The `out` of a call, which neither an adjoint nor the body of a composite writes to."""
    if "out" in kwargs:
        return kwargs["out"]
    if isinstance(entry, Rule | Composite):
        parameters = arguments.own_parameters(entry)
    else:
        real = arguments.real_signature(function)
        parameters = list(real.parameters.values()) if real else []
    given = zip(itertools.takewhile(lambda each: each.kind < each.VAR_POSITIONAL, parameters), args, strict=False)
    return next((value for parameter, value in given if parameter.name == "out"), NONE)


@functools.lru_cache(maxsize=1024)
def _local_names(function: Node) -> tuple[set[str], set[str], set[str]]:
    """Those, the names that it declares global, and those that a function or generator inside it may assign."""
    body, foreign = function.body, scopes.declared_names(function.body, (gast.Global, gast.Nonlocal))
    names = scopes.bound_names(body).union(names_in(function.args)) - foreign
    shared = {name for node in build.walk(body) if isinstance(node, gast.Nonlocal) for name in node.names}
    shared |= scopes.bound_names([node for node in build.walk(body) if isinstance(node, gast.GeneratorExp)])
    return names, scopes.declared_names(body, gast.Global), shared
