"""Reads the caller's values on demand, and writes the guard that checks another call for the same types."""

from __future__ import annotations

import dataclasses
import enum
import functools
import io
import keyword
import sys
from collections import deque
from collections.abc import Callable
from datetime import datetime
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import NotStatic, describe
from pullback.frontend.handlers import HANDLERS
from pullback.frontend.layout import Layout
from pullback.frontend.values import MAPPINGS, External, GuardedPath, Items, Partial, Table, Time, Value
from pullback.ir import Const, Line, Var
from pullback.ir.types import TREE, ListOf, Opaque, array_type_of, foreign_type_of, is_opaque, number
from pullback.markers import Wrapper
from pullback.primitives import stranded
from pullback.primitives.registry import custom, find, has_ruled_twin, lookup
from pullback.support import checks
from pullback.support.labelled import is_table_class
from pullback.support.packing import FEW, READ_ONLY, is_array_of_text
from pullback.support.times import TIMES, microseconds
from pullback.support.wrappers import MEMOISER, cached_result, is_elementwise, vectorised
from pullback.syntax.loading import GENERATED_PREFIX
from pullback.syntax.memos import unseen_filler
from pullback.syntax.source import is_public
from pullback.util.structs import struct

MOST_ITEMS = 256
_MOST_ARRAYS, _MOST_CHARACTERS = 64, 32
_PLACEHOLDER = type(vars(functools)["Placeholder"]) if sys.version_info >= (3, 14) else None
_BY_IDENTITY: tuple[type, ...] = (type, ModuleType, enum.Enum, np.ufunc, type(None), type(...), type(np.sum))
_BY_IDENTITY += tuple(map(type, (np.r_, np.c_, np.mgrid, np.ogrid, sys.float_info)))
_SENTINELS = (object, type(dataclasses.MISSING), type(vars(dataclasses)["_HAS_DEFAULT_FACTORY"]))
FIELD = type(vars(Line)["text"])
_BY_VALUE = (str, bytes, range)


def is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_float_key(key: Any) -> bool:
    return type(key) in (float, np.float64) and key == key


def _has_numeral(value: Any) -> bool:
    return type(value) is bytes or (type(value) is str and any(map(str.isdigit, value)))


def stored_attributes(value: object) -> dict[str, Any] | None:
    """Distributions, interpolators, polynomials and matrices are opaque, but static code reads their parameters."""
    module = str(type(value).__module__)
    is_known_class = f"{module}.{type(value).__name__}" in ("numpy.poly1d", "statistics.NormalDist")
    if is_known_class or module.startswith(("scipy.interpolate.", "numpy.polynomial.")):
        slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
        return tree.instance_dict(value) | {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return (
        tree.instance_dict(value) if module.startswith(("scipy.stats.", "scipy.sparse._")) else tree.attributes(value)
    )


def _is_detached(function: FunctionType) -> bool:
    """Whether its globals are no module's, as after unpickling. A guard then fits every copy, and holds none."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    is_generated = function.__code__.co_filename.startswith(GENERATED_PREFIX)
    return getattr(module, "__dict__", None) is not function.__globals__ and not is_generated


def _is_copy(function: FunctionType, code: CodeType) -> bool:
    own = function.__code__
    return (own is code or (own == code and own.co_filename == code.co_filename)) and custom(function) is None


def is_known(value: Any) -> bool:
    return lookup(value) is not None or find(HANDLERS, value) is not None


class Guards:
    def __init__(self, roots: dict[str, Any]) -> None:
        self.roots = {name: GuardedPath(name, value) for name, value in roots.items()}
        self.lines: list[str] = []
        self._last_lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.sources: dict[Var, GuardedPath] = {}
        self.externals: list[External] = []
        self.tables: list[GuardedPath] = []
        self._required: set[str] = set()
        self._fixed: dict[int, GuardedPath] = {}
        self.namespaces: dict[int, GuardedPath] = {}
        self._passed: dict[GuardedPath, Var] = {}
        self._functions: dict[GuardedPath, Value] = {}
        self.layout = Layout()
        # It gives a reference to the packed form of a value. Not every lowering has it.
        self.pack: Callable[[GuardedPath, str], Value] | None = None
        self._symbols: GuardedPath | None = None
        # Whether the code has, as constants, floats or text of the caller's that may be active values or show them.
        self.has_float_keys = self.has_numerals = False
        # What each value that the guard computes is computed from.
        self.derivations: dict[GuardedPath, tuple[Any, ...]] = {}

    def fixed(self, value: Any) -> GuardedPath:
        """An object that the guard itself holds. Users' keys and text reach the guard only in this way."""
        if id(value) not in self._fixed:
            source = self._fixed[id(value)] = GuardedPath(f"k{len(self._fixed)}", value)
            self.constants[source.name] = value
        return self._fixed[id(value)]

    def _text(self, template: str, values: tuple[Any, ...]) -> str:
        return template.format(*(v.name if isinstance(v, GuardedPath) else self.fixed(v).name for v in values))

    def require(self, template: str, *values: Any) -> None:
        test = self._text(template, values)
        if test not in self._required:
            self._required.add(test)
            self.lines.append(f"if not ({test}): return None")

    def observe(self, template: str, holds: bool, *values: Any) -> bool:
        """Require that a test comes out as it does now."""
        self.require(template if holds else f"not ({template})", *values)
        return holds

    def require_unchanged(self, function: FunctionType) -> None:
        """For a function whose code and defaults are read without being opened."""
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            self.require(f"{{}}.{part} is {{}}", function, getattr(function, part))

    def _child(self, parent: GuardedPath, step: tuple[bool, Any], access: str, value: Any) -> GuardedPath:
        if step not in parent.children:
            child = parent.children[step] = GuardedPath(f"v{len(self.lines)}", value, parent, step)
            self.lines.append(f"{child.name} = {access}")
        return parent.children[step]

    def derived(self, template: str, value: Any, *parts: Any, is_last: bool = False) -> GuardedPath:
        """What the guard computes. `value` is what that comes to for the call that is being lowered."""
        lines = self._last_lines if is_last else self.lines
        made = GuardedPath(f"{'w' if is_last else 'v'}{len(lines)}", value)
        lines.append(f"{made.name} = {self._text(template, parts)}")
        self.derivations[made] = parts
        return made

    def symbols(self) -> GuardedPath:
        """The numbers of the symbols in the code, to which each call adds those of its own data."""
        self.fixed(self.layout.held)
        self._symbols = self._symbols or self.derived("{}.copy()", None, self.layout.symbols)
        return self._symbols

    def column(self, source: GuardedPath, hint: str) -> Var:
        """A derived input, whose type follows from what has been checked."""
        return self._input(source, number(source.value), hint)

    def length(self, source: GuardedPath) -> Var:
        """As an input, so that it may differ between calls."""
        return self.column(self.derived("len({})", len(source.value), source), "length")

    def part(self, whole: GuardedPath, at: int, hint: str) -> Var:
        """A column among those that are derived together."""
        return self.column(GuardedPath(f"{whole.name}[{at}]", whole.value[at], whole, (False, at)), hint)

    def item(self, parent: GuardedPath, key: Any) -> GuardedPath:
        cls: Any = type(parent.value)
        if is_namedtuple(cls) and type(getattr(cls, cls._fields[key])) is FIELD:
            return self.attribute(parent, cls._fields[key])
        return self._child(parent, (False, key), f"{parent.name}[{self.fixed(key).name}]", parent.value[key])

    def attribute(self, parent: GuardedPath, name: str) -> GuardedPath:
        """A stored attribute."""
        value = getattr(parent.value, name)
        if method := unseen_filler(parent.value, name, value):
            raise NotStatic(f"`.{name}` may be filled inside `{method}`")
        plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
        access = f"{parent.name}.{name}" if plain else f"getattr({parent.name}, {self.fixed(name).name})"
        return self._child(parent, (True, name), access, value)

    def globals_of(self, function: GuardedPath) -> GuardedPath:
        namespace = function.value.__globals__
        if id(namespace) not in self.namespaces:
            is_read = _is_detached(function.value)
            self.namespaces[id(namespace)] = (
                self.attribute(function, "__globals__") if is_read else self.fixed(namespace)
            )
        self.require("{}.__globals__ is {}", function, self.namespaces[id(namespace)])
        return self.namespaces[id(namespace)]

    def contains(self, parent: GuardedPath, key: Any) -> bool:
        return self.observe("{} in {}", key in parent.value, key, parent)

    def is_long(self, source: GuardedPath) -> bool:
        """Whether a container is better packed than taken apart."""
        return self.pack is not None and self.layout.is_many(len(source.value), MOST_ITEMS)

    def keys(self, source: GuardedPath) -> list[Any]:
        """The keys of a mapping or the positions of a sequence, which are fixed from here on."""
        if len(source.value) > MOST_ITEMS:
            self.require(f"len({{}}) > {MOST_ITEMS}", source)
            raise NotStatic(f"a container has more than {MOST_ITEMS} items")
        if not isinstance(source.value, dict) or not source.value:
            self.require(f"len({{}}) == {len(source.value)}", source)
            return list(range(len(source.value)))
        keys = list(source.value)
        self.require("list({}) == {}", source, keys)
        if any(type(key) is not str for key in keys):
            self.require("list(map(type, {})) == {}", source, list(map(type, keys)))
        self.has_float_keys |= any(map(is_float_key, keys))
        self.has_numerals |= any(map(_has_numeral, keys))
        if any(type(key) is tuple or (is_float_key(key) and key == 0) for key in keys):
            self.require("list(map(repr, {})) == {}", source, list(map(repr, keys)))
        if not all(checks.is_integer_tree(key) or isinstance(key, enum.Enum) or is_float_key(key) for key in keys):
            raise NotStatic("a dict has keys other than strings, numbers, members of enums and tuples of them")
        return keys

    def specialise_type(self, source: GuardedPath, hint: str = "") -> Value:
        if source.opened is None:
            key = source.step[1] if source.step else ""
            source.opened = self._classify(source, hint or (key if isinstance(key, str) else ""))
        return source.opened

    def _classify(self, source: GuardedPath, hint: str) -> Value:
        value, cls = source.value, type(source.value)
        if cls is MethodType and lookup(value) is not None:
            self.require("{} == {}", source, value)
            return Const(value)
        is_constant = isinstance(value, _BY_IDENTITY) or cls in _SENTINELS or id(value) in self.layout.functions
        if is_constant or (cls is not BuiltinFunctionType and is_known(value)):
            self.require("{} is {}", source, value)
            return Const(value)
        if cls is BuiltinFunctionType and (isinstance(value.__self__, ModuleType | type) or lookup(value)):
            self.require("{} == {}", source, value)
            return Const(value)
        self.require("type({}) is {}", source, cls)
        if (foreign := foreign_type_of(value)) or cls is np.ndarray:
            self.require(
                f"{{0}}.ndim == {value.ndim} and ({{0}}.dtype is {{1}} or {{0}}.dtype == {{1}})",
                source,
                value.dtype,
            )
        if isinstance(value, Wrapper):
            return self.specialise_type(self.attribute(source, "__wrapped__"))
        if foreign:
            return self._input(source, foreign, hint)
        if array_type_of(value):
            return self._input(source, number(value), hint)
        is_text = cls is str and len(value) > _MOST_CHARACTERS and self.layout.is_many(FEW + 1, FEW + 1)
        if self.pack and (
            is_text or cls in (deque, *READ_ONLY) or is_array_of_text(value) or id(value) in self.layout.packed
        ):
            return self.pack(source, hint)
        if is_table_class(cls):
            self.tables.append(source)
            return Table(source, hint)
        if cls in TIMES:
            if cls is datetime and not self.observe("{}.tzinfo is None", value.tzinfo is None, source):
                raise NotStatic("a datetime has a time zone")
            return Time(
                cls, self.column(self.derived("{}({})", microseconds(value), microseconds, source), hint or "time")
            )
        if cls in _BY_VALUE or isinstance(value, np.dtype):
            self.has_numerals |= _has_numeral(value)
            self.require("{} == {}", source, value)
            return Const(value)
        if cls is list:
            kind = array_type_of(value[0]) if value else None
            # Checking every item of a long list would cost more than reading a few of them.
            is_short = not self.pack or len(value) <= (_MOST_ARRAYS if kind and kind.ndim else MOST_ITEMS)
            if kind and is_short and checks.is_list_of(value, kind.cls, kind.dtype, kind.ndim):
                self.require("{}({}, *{})", checks.is_list_of, source, (kind.cls, kind.dtype, kind.ndim))
                return self._input(source, ListOf(number(value[0])), hint)
        if is_opaque(value) or isinstance(value, io.TextIOBase):
            for var, other in self.sources.items():
                # One generator is one input, whichever way it is reached, so that a kernel sees one stream.
                if other.value is value and var is other.opened:
                    self.require("{} is {}", source, other)
                    return var
            return self._input(source, Opaque(cls), hint)
        return self._composite(source)

    def _composite(self, source: GuardedPath) -> Value:
        cls = type(source.value)
        if cls is MethodType:
            function, instance = (
                self.specialise_type(self.attribute(source, part), "self") for part in ("__func__", "__self__")
            )
            return Partial(function, (instance,))
        if type(call := getattr(cls, "__call__", None)) is FunctionType and is_public(call.__code__):  # noqa: B004
            # What `grad` and its like return. The handler of that method reads its settings.
            return Partial(self.specialise_type(self.fixed(call)), (source,))
        if stranded.is_expected(cls):
            raise NotStatic(f"a {describe(cls)} may be a copy of one that has rules in another process")
        if cls is _PLACEHOLDER:
            raise NotStatic("static code cannot use functools.Placeholder")
        if cls is functools.partial:
            function, args, keywords = (self.attribute(source, part) for part in ("func", "args", "keywords"))
            named = {key: self.specialise_type(self.item(keywords, key)) for key in self.keys(keywords)}
            return Partial(
                self.specialise_type(function),
                tuple(self.specialise_type(self.item(args, at)) for at in self.keys(args)),
                named,
            )
        if cls is np.vectorize:
            return self._vectorised(source)
        if cls is MEMOISER:
            self.require("{} is {}", source, source.value)
            return Partial(Const(cached_result), (Const(source.value),))
        if cls is slice:
            return Items(
                slice, tuple(self.specialise_type(self.attribute(source, part)) for part in ("start", "stop", "step"))
            )
        if has_ruled_twin(source.value):
            self.require("{}({}) is None", custom, source)
        if cls is FunctionType and _is_detached(source.value):
            self.require("{}({}, {})", _is_copy, source, source.value.__code__)
        elif cls is FunctionType:
            self.require("{}.__code__ is {}", source, source.value.__code__)
        elif cls not in (list, tuple, *MAPPINGS) and not is_namedtuple(cls):
            is_subclass = isinstance(source.value, (dict, *tree.SEQUENCES))
            if is_subclass or stored_attributes(source.value) is None:
                raise NotStatic(f"static code cannot look inside a {describe(cls)}")
        self.externals.append(External(source))
        return self.externals[-1]

    def _vectorised(self, source: GuardedPath) -> Value:
        if not self.observe("{}({})", is_elementwise(source.value), is_elementwise, source):
            raise NotStatic("static code does not have this form of np.vectorize")
        has_types = self.observe("{}.otypes is not None", source.value.otypes is not None, source)
        return Partial(Const(vectorised), (self.specialise_type(self.attribute(source, "pyfunc")), Const(has_types)))

    def function(self, value: FunctionType) -> Value:
        """One of the caller's, that has been passed around as a symbol."""
        source = self.fixed(value)
        if source not in self._functions:
            self._functions[source] = self._composite(source)
        return self._functions[source]

    def _input(self, source: GuardedPath, type: Any, hint: str) -> Var:
        var = Var(type, hint if hint.isidentifier() else "value")
        # Without a key to call it by, it takes the name of the first variable that it is assigned to.
        var.named = hint.isidentifier()
        self.sources[var] = source
        return var

    def passed(self, source: GuardedPath, hint: str = "") -> Var:
        """The object itself, as an input that static code does not look into."""
        if source not in self._passed:
            self._passed[source] = self._input(source, Opaque(object), hint)
        return self._passed[source]

    def as_tree(self, source: GuardedPath, hint: str) -> Var:
        if not self.observe("{}({})", checks.is_integer_tree(source.value), checks.is_integer_tree, source):
            raise NotStatic("a recursive function walks a structure that holds more than integers")
        made = self._input(source, TREE, hint)
        self._passed.setdefault(source, made)
        return made

    def specialise_value(self, var: Var) -> Const | None:
        """The value of an integer or boolean input, which is fixed from here on."""
        source = self.sources.get(var)
        if source is None or not isinstance(source.value, int | np.integer | np.bool_):
            return None
        self.require("{} == {}", source, source.value)
        return Const(source.value if isinstance(source.value, int) else source.value.item())

    def _storage(self, owner: External) -> GuardedPath:
        """An object's attributes may lie in a dict that is reached as a dict, or that another object shares."""
        is_object = owner.cls is not FunctionType and not issubclass(owner.cls, dict | tuple)
        return self.attribute(owner.source, "__dict__") if is_object and owner.cls.__dictoffset__ else owner.source

    def require_unshared(self, written: External) -> None:
        """Static code holds an object's changes back until it ends, so no other path may lead to that object."""
        own, others = self._storage(written), [each for each in self.externals if each is not written]
        if written.cls is dict:
            namespaces = (each for each in self.namespaces.values() if each is not own)
            rivals = [*map(self._storage, others), *namespaces]
        else:
            rivals = [self._storage(each) for each in others if each.cls is written.cls or own is not written.source]
        if not self.is_distinct(own, rivals):
            raise NotStatic("an object that is changed is reached by two paths")

    def is_distinct(self, own: GuardedPath, others: list[GuardedPath]) -> bool:
        """Whether none of the others leads to the same object, which is fixed from here on."""
        rivals = [each for each in others if type(each.value) is type(own.value)]
        holds = checks.are_distinct(own.value, *(rival.value for rival in rivals))
        return self.observe("{}(" + "{}, " * (1 + len(rivals)) + ")", holds, checks.are_distinct, own, *rivals)

    def guard(self) -> Guard:
        names = {var: source.name for var, source in self.sources.items()}
        return Guard(tuple(self.roots), [*self.lines, *self._last_lines], self.constants, names)


@struct
class Guard:
    """The checks that tell whether a call has the types of the one that was lowered. It holds none of its values."""

    roots: tuple[str, ...]
    lines: list[str]
    constants: dict[str, Any]
    names: dict[Var, str]

    def function(self, wanted: list[Var]) -> Callable[..., Any]:
        """A function of the roots that gives the values of these inputs, or None if a check fails."""
        values = "".join(f"{self.names[var]}, " for var in wanted)
        body = "".join(f"        {line}\n" for line in [*self.lines, f"return ({values})"])
        caught = "(AttributeError, LookupError, TypeError, ValueError)"
        namespace = dict(self.constants)
        exec(
            f"def guard({', '.join(self.roots)}):\n    try:\n{body}    except {caught}:\n        return None", namespace
        )
        return namespace["guard"]  # type: ignore[no-any-return]
