"""Lowers calls: helpers are inlined, and recursive ones become functions of their own."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import gast

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.ir import Const, Var, number_of
from pullback.ir.types import TREE, Number
from pullback.lowering import instances, iterators, methods  # noqa: F401  Importing them fills HANDLERS.
from pullback.lowering.builder import Diverges, Recursion, Restart
from pullback.lowering.containers import wrapped
from pullback.lowering.custom import call_custom
from pullback.lowering.handlers import HANDLERS
from pullback.lowering.merging import is_number
from pullback.lowering.objects import Objects
from pullback.lowering.values import NONE, Closure, External, Frame, Items, Partial, Source, Value, clock, same
from pullback.rules import arguments
from pullback.rules.registry import Composite, Entry, Rule, built_in, custom, find
from pullback.structs import struct
from pullback.syntax import scopes, source
from pullback.syntax.build import Node, names_in

_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_DEEPEST = 40


@struct
class Callee:
    """A function with source, ready to be inlined."""

    identity: Value
    node: Node
    new_frame: Callable[[set[str]], Frame]
    default: Callable[[str], Value | None]


@struct
class _Outlined:
    callee: Callee
    function: ir.Function
    fixed: dict[str, Value]


class Calls(Objects):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.inlining: list[Node] = []
        self.inlined: set[ir.Line] = set()
        self.outlining: dict[Node, _Outlined] = {}
        # The free variables that inlined closures of the caller's read once, at entry.
        self.cells_read: set[str] = set()
        self.argument_names: dict[Source, str] = {}

    def call(self, function: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        self.count_step()
        function = self.present(function)
        if isinstance(function, Partial):
            return self.call(function.function, [*function.args, *args], function.kwargs | kwargs)
        if isinstance(function, Closure):
            frame = function.frame
            callee = Callee(
                function, function.node, lambda names: Frame(names, frame.file, frame), function.defaults.get
            )
            return self._enter(callee, args, kwargs)
        if isinstance(function, External) and function.cls is types.FunctionType:
            return self._enter(self._callee(function.source.value, function.source, function), args, kwargs)
        if isinstance(function, Const):
            return self._call_known(function.value, [self.opened(arg) for arg in args], kwargs)
        if method := self.method(function, "__call__"):
            return self.call(method, args, kwargs)
        raise NotStatic("static code cannot call this kind of value")

    def _call_known(self, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
        kwargs = {name: self.opened(value) for name, value in kwargs.items()}
        if own := custom(function):
            return call_custom(self, own, args, kwargs, functools.partial(self._call_without_own_rules, function))
        return self._call_without_own_rules(function, args, kwargs)

    def _call_without_own_rules(self, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if handler := find(HANDLERS, function):
            try:
                inspect.signature(handler).bind(self, *args, **kwargs)
            except TypeError:
                raise NotStatic(f"static code does not have this form of {describe(function)}") from None
            return handler(self, *args, **kwargs)
        entry = built_in(function)
        if entry is not None:
            args, kwargs = self._fitted(entry, function, args, kwargs)
        if isinstance(entry, Composite):
            function = entry.body
        elif entry is not None:
            return self.apply(function, args, kwargs)
        if isinstance(function, type):
            return self.construct(function, args, kwargs)
        if isinstance(function, types.FunctionType) and source.is_rule(function.__code__):
            return self._enter(self._callee(function, None, Const(function)), args, kwargs)
        if isinstance(function, types.FunctionType) and custom(function):
            place = self.inputs.fixed(function)
            self.inputs.require("{}.__code__ is {}", place, function.__code__)
            return self._enter(self._callee(function, place, Const(function)), args, kwargs)
        raise NotStatic(f"{describe(function)} has no rule")

    def _fitted(
        self, entry: Entry, function: Any, args: list[Value], kwargs: dict[str, Value]
    ) -> tuple[list[Value], dict[str, Value]]:
        def known(value: Value) -> Any:
            literal = self.literal(value) if isinstance(value, Var) else value
            return literal.value if isinstance(literal, Const) else arguments.UNKNOWN

        for each in arguments.overwrites(function, len(args), tuple(kwargs)):
            if known(arguments.argument(args, kwargs, each.flag)):
                raise NotStatic(f"with `{each.name}`, {describe(function)} may write to its operand")
        positional, named = arguments.fitted(entry, function, args, kwargs, known)
        if not same(_destination(entry, function, list(positional), named), NONE):
            raise NotStatic("a call writes to `out`")
        return list(positional), named

    def _callee(self, function: types.FunctionType, at: Source | None, identity: Value) -> Callee:
        """`at` is None for one of the library's own functions, which do not change."""
        code = function.__code__
        if code.co_flags & _LAZY or (at is not None and source.is_stateless_library(function)):
            raise NotStatic(f"{describe(function)} is a generator, or library code without a rule")
        try:
            definition = source.definition(code, function.__globals__)
        except source.NoSource as error:
            raise NotStatic(error.reason) from None

        def read(owner: str, *keys: Any) -> Value:
            if at is None:
                found = getattr(function, owner)[keys[0]]
                return wrapped(found.cell_contents if owner == "__closure__" else found)
            place = self.inputs.item(self.inputs.attribute(at, owner), keys[0])
            return self.inputs.open(
                self.inputs.attribute(place, "cell_contents") if owner == "__closure__" else place, keys[1]
            )

        def outside(name: str) -> Value:
            if name in code.co_freevars:
                self.cells_read.update([name] if at else [])
                try:
                    return read("__closure__", code.co_freevars.index(name), name)
                except ValueError:
                    raise NotStatic(f"the free variable `{name}` is not set") from None
            if at is None:
                return wrapped((vars(builtins) | function.__globals__)[name])
            return self.global_value(self.inputs.globals_of(at), name)

        def default(name: str) -> Value | None:
            positional = code.co_varnames[: code.co_argcount]
            if name not in positional:
                return read("__kwdefaults__", name, name) if name in (function.__kwdefaults__ or ()) else None
            from_end = positional.index(name) - len(positional)
            return read("__defaults__", from_end, name) if -from_end <= len(function.__defaults__ or ()) else None

        return Callee(identity, definition.node, lambda names: Frame(names, definition.file, None, outside), default)

    def global_value(self, place: Source, name: str) -> Value:
        if name not in place.value:
            self.inputs.require("{} not in {}", name, place)
            place = self.inputs.fixed(vars(builtins))
            if not self.inputs.contains(place, name):
                raise NotStatic(f"the name `{name}` is not defined")
        return self.inputs.open(self.inputs.item(place, name))

    def _bind(self, callee: Callee, args: list[Value], kwargs: dict[str, Value]) -> dict[str, Value]:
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
            if name not in bound and bound.setdefault(name, callee.default(name)) is None:
                raise NotStatic(f"a call lacks the argument `{name}`")
        if spec.vararg:
            bound[spec.vararg.id] = Items(tuple, tuple(map(self.opened, args[len(positional) :])))
        if spec.kwarg:
            bound[spec.kwarg.id] = self.record(dict, {name: self.opened(value) for name, value in extra.items()})
        return bound

    def _enter(self, callee: Callee, args: list[Value], kwargs: dict[str, Value]) -> Value:
        bound = self._bind(callee, args, kwargs)
        if callee.node in self.facts.recursive:
            self._name_arguments(bound)
            return self._call_outlined(callee, {name: self.opened(value, name) for name, value in bound.items()})
        # Methods of nested objects, and the library's own functions, re-enter without recursing on run-time data.
        if self.inlining.count(callee.node) > (0 if _is_plain_function(callee) else _DEEPEST):
            self.facts.recursive[callee.node] = Recursion()
            raise Restart
        return self._inline(callee, bound)

    def _name_arguments(self, bound: dict[str, Value]) -> None:
        for name, value in bound.items():
            if isinstance(value, Source):
                self.argument_names.setdefault(value, name)

    def _inline(self, callee: Callee, bound: dict[str, Value]) -> Value:
        frame = callee.new_frame(_local_names(callee.node))
        self._name_arguments(bound)
        for name, value in bound.items():
            if isinstance(value, Var) and not value.hint:
                value.hint = name
            self.put((frame, name), value)
        if not self.in_rule and not frame.file.filename.startswith(source.PACKAGE_ROOT):
            self.inlined.add(self.line)
        self.inlining.append(callee.node)
        try:
            with self.within(frame):
                return self.run_function(callee.node.body)
        finally:
            self.inlining.pop()

    @contextlib.contextmanager
    def within(self, frame: Frame) -> Iterator[None]:
        outer = self.frame, self.line
        self.frame = frame
        try:
            yield
        finally:
            self.frame, self.line = outer

    # Recursion

    def _call_outlined(self, callee: Callee, bound: dict[str, Value]) -> Value:
        recursion, current = self.facts.recursive[callee.node], self.outlining.get(callee.node)
        if current is not None:
            self._require_same_function(current.callee.identity, callee.identity)
        changed = [name for name, value in (current.fixed.items() if current else ()) if not same(value, bound[name])]
        wanted = {
            name: _parameter_type(bound[name], recursion.varying.get(name)) for name in (*recursion.varying, *changed)
        }
        if wanted != recursion.varying:
            recursion.varying = wanted
            raise Restart
        args = [self.as_tree(bound[name], name) if type == TREE else bound[name] for name, type in wanted.items()]
        function = current.function if current else self._outline(callee, recursion, bound)
        if recursion.results is None:
            self.throw(RecursionError)
        results = [Var(type) for type in recursion.results]
        self.emit(ir.Call(self.line, results, function, args))
        return Items(tuple, tuple(results)) if recursion.returns_tuple else results[0]

    def _require_same_function(self, a: Value, b: Value) -> None:
        if isinstance(a, External) and isinstance(b, External):
            is_same = self.inputs.observe("{} is {}", a.source.value is b.source.value, a.source, b.source)
        else:
            is_same = same(a, b)
        if not is_same:
            raise NotStatic("two closures of one function call each other")

    def _outline(self, callee: Callee, recursion: Recursion, bound: dict[str, Value]) -> ir.Function:
        params = {name: Var(type, name) for name, type in recursion.varying.items()}
        function = ir.Function(callee.node.name, list(params.values()), [], [], self.line)
        fixed = {name: value for name, value in bound.items() if name not in params}
        self.outlining[callee.node], born = _Outlined(callee, function, fixed), next(clock)
        counters, self.counters = self.counters, []
        with self.nested() as (function.body, layer):
            try:
                result = self.present(self._inline(callee, fixed | params))
            except Diverges:
                raise NotStatic("a recursive function never returns") from None
        self.counters = counters
        del self.outlining[callee.node]
        writes = any(isinstance(op, ir.Store | ir.Append | ir.Discard) for op in ir.walk(function.body))
        if writes or any(owner.born < born for owner, _ in layer):
            raise NotStatic("a recursive function changes an array, a container or a variable")
        is_tuple = isinstance(result, Items) and result.cls is tuple
        function.results = list(result.items) if is_tuple else [result]
        known = recursion.results or [number_of(each) for each in function.results if is_number(each)]
        fits = recursion.results is None or (
            is_tuple == recursion.returns_tuple and len(known) == len(function.results)
        )
        if not fits or not all(map(is_number, function.results)):
            raise NotStatic("a recursive function returns more than numbers")
        wider = [old | number_of(new) for old, new in zip(known, function.results, strict=True)]
        if wider != recursion.results:
            recursion.results, recursion.returns_tuple = wider, is_tuple
            raise Restart
        return function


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
def _local_names(function: Node) -> set[str]:
    body = function.body
    if scopes.declared_names(body, gast.Global) or scopes.is_generator(function):
        raise NotStatic("a function is a generator or declares a global")
    return scopes.bound_names(body).union(names_in(function.args)) - scopes.declared_names(body, gast.Nonlocal)


def _is_plain_function(callee: Callee) -> bool:
    names = names_in(callee.node.args)
    return not isinstance(callee.identity, Const) and names[:1] != ["self"]


def _parameter_type(value: Value, known: Any) -> Any:
    if known == TREE or not is_number(value):
        return TREE
    return number_of(value) | known if isinstance(known, Number) else number_of(value)
