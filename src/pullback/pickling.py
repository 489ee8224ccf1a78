"""Pickles a function together with what another process needs to differentiate it: source text and custom rules.

The pickler moves the code itself, by name or, with cloudpickle, as bytecode. The text that travels beside it is only
one more candidate for the receiver, which verifies it against that bytecode.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pullback.errors import DifferentiationError, describe
from pullback.markers import unwrapped
from pullback.primitives import registry, stranded
from pullback.primitives.custom import Custom
from pullback.syntax import source
from pullback.syntax.codemap import nested_codes
from pullback.tree import referents
from pullback.util.context import setting

_HOLDERS_OF_CODE = (CellType, property, classmethod, functools.cached_property, functools.partialmethod, Custom)
# A rule may refer to a gradient function, which must not pack the rules again.
_is_packing: ContextVar[bool] = ContextVar("is_packing", default=False)
_INTERPRETER = os.urandom(16)


class Pickled:
    """A callable that pickles as a function does, by name if it can, and takes a parcel along."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # Not in the arguments: the parcel and the state may lead back to this object.
        parcel = _Payload(self)
        name, method = _name_of(self), getattr(self, "__wrapped__", None)
        if name and name.found() is self and not _Pickler().copies(name.module):
            return _Name.found, (name,), ({}, parcel)
        if unwrapped(self) is method and isinstance(method, MethodType) and _is_decorated(method):
            return getattr, (method.__self__, method.__name__), ({}, parcel)
        return _blank, (type(self),), (self.__getstate__(), parcel)

    def __setstate__(self, state: tuple[dict[str, Any], None]) -> None:
        vars(self).update(state[0])


def _blank(cls: type) -> Any:
    return object.__new__(cls)


def _is_decorated(method: MethodType) -> bool:
    found = inspect.getattr_static(method.__self__, getattr(method, "__name__", ""), None)
    return isinstance(getattr(found, "__func__", found), Pickled)


class _Name(NamedTuple):
    module: str
    qualname: str

    def found(self) -> Any:
        return functools.reduce(getattr, self.qualname.split("."), importlib.import_module(self.module))


def _name_of(thing: Any) -> _Name | None:
    """The name that leads to a function or class, perhaps through `@differentiable`."""
    module, qualname = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(qualname, str) or module not in sys.modules:
        return None
    with contextlib.suppress(AttributeError, ImportError):
        found, thing = unwrapped(_Name(module, qualname).found()), unwrapped(thing)
        if found is thing or (type(found) is type(thing) is MethodType and found == thing):
            return _Name(module, qualname)
    return None


class _Pickler:
    """The pickler at work. The protocol does not name it, so it is found on the stack; joblib may have its own copy."""

    def __init__(self) -> None:
        frame = inspect.currentframe()
        while frame and "list_registry_pickle_by_value" not in frame.f_globals:
            frame = frame.f_back
        self.is_plain = frame is None
        self.dumps: Callable[[Any], bytes] = frame.f_globals["dumps"] if frame else pickle.dumps
        self._copied = {"__main__", *frame.f_globals["list_registry_pickle_by_value"]()} if frame else set()

    def dumped(self, value: Any) -> bytes:
        """Empty if it cannot be pickled."""
        try:
            return self.dumps(value)
        except Exception:
            return b""

    def copies(self, module: str) -> bool:
        """Whether the functions and classes of a module are pickled by value."""
        return any(f"{module}.".startswith(f"{each}.") for each in self._copied)

    def is_imported(self, thing: Any) -> bool:
        name = _name_of(thing)
        return name is not None and name.module != "__main__" and not self.copies(name.module)

    def reached(self, roots: Iterable[Any], through_data: bool) -> dict[int, Any]:
        """All that the roots lead to, as far as the functions and classes that the receiver imports."""
        found: dict[int, Any] = {}
        pending = list(roots)
        while pending:
            value = pending.pop()
            if id(value) in found or isinstance(value, ModuleType | FrameType):
                continue
            found[id(value)] = value
            if not isinstance(value, FunctionType | type):
                is_open = through_data or callable(value) or isinstance(value, _HOLDERS_OF_CODE)
                pending += [type(value), *filter(gc.is_tracked, _held(value) if is_open else ())]
            elif self.is_imported(value):
                continue
            elif isinstance(value, type):
                pending += [*vars(value).values(), *value.__bases__]
            else:
                names = {name for code in nested_codes(value.__code__) for name in code.co_names}
                pending += [*map(value.__globals__.get, names), *(value.__closure__ or ()), *vars(value).values()]
                pending += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return found


def _held(value: Any) -> Iterable[Any]:
    if isinstance(value, Custom):
        return [*value.reverse.values(), *value.forward.values()]
    if isinstance(value, Pickled):
        return [getattr(value, "__wrapped__", None)]
    found = referents(value)
    return [*found, *(item for each in found if type(each) is dict for item in each.values())]


class _Rules(NamedTuple):
    """A `Custom`. Each rule is pickled apart, so that one that cannot travel stops only the calls that need it."""

    stamp: bytes
    is_constant: bool
    has_bound_rules: bool
    # The table, the argument classes, the rule, its title and its module. Dask turns to cloudpickle when a plain
    # pickle mentions `__main__`, so naming the module lets a script's lambda travel.
    entries: list[tuple[str, bytes, bytes, str, str]]


class _Payload:
    """Unpickles as None, once it has handed over its contents."""

    def __init__(self, function: Pickled) -> None:
        self.function = function

    def __deepcopy__(self, memo: Any) -> None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        if _is_packing.get():
            return _unpack, ([], [], [])
        pickler, customs = _Pickler(), registry.customs()
        sent = pickler.reached([self.function], through_data=True)
        # Arguments are pickled apart from the function, and their classes may be any of the script's or notebook's.
        main = getattr(sys.modules.get("__main__"), "__dict__", {})
        near = pickler.reached([*main.values(), *customs], through_data=False)
        functions = [each for each in (near | sent).values() if type(each) is FunctionType]
        if pickler.is_plain:
            customs += [own for own in map(registry.custom, functions) if own and own not in customs]
        with setting(_is_packing, True):
            rules = [(each, _packed(own, pickler)) for own in customs for each in _targets(own.function, pickler, sent)]
            notices = [notice for own in customs if (notice := _notice(own, pickler, sent))]
        return _unpack, (_texts(each for each in functions if not pickler.is_imported(each)), rules, notices)


def _texts(functions: Iterable[FunctionType]) -> list[str]:
    found = set()
    for function in functions:
        if not source.is_stateless_library(function):
            with contextlib.suppress(source.NoSource):
                found.add(source.definition(function.__code__, function.__globals__).file.text)
    return sorted(found)


def _targets(function: Any, pickler: _Pickler, sent: dict[int, Any]) -> list[Any]:
    """How the receiver finds a function that has rules: by name, or in the same pickle."""
    if (name := _name_of(function)) and not pickler.copies(name.module):
        return [name]
    if isinstance(function, np.ufunc) or inspect.ismethoddescriptor(function):
        with contextlib.suppress(Exception):
            if pickle.loads(pickle.dumps(function)) is function:
                return [function]
    owner, method = stranded.owner_and_method(function)
    targets = [function] if id(owner) in sent else []
    if (place := stranded.global_name(owner)) and not pickler.copies(place[0]):
        targets.append(_Name(place[0], ".".join(filter(None, (place[1], method)))))
    return targets


class _Notice(NamedTuple):
    """Says that an object has rules of its own. Its class is pickled apart, since the receiver may not have it."""

    process: tuple[bytes, int]
    cls: bytes
    method: str
    stamp: bytes
    state: bytes | None
    others: list[Any]


def _notice(own: Custom, pickler: _Pickler, sent: dict[int, Any]) -> _Notice | None:
    owner, method = stranded.owner_and_method(own.function)
    if isinstance(owner, type | np.ufunc) or inspect.isroutine(owner) or _name_of(owner):
        return None
    # Under `pickle`, what the script's functions refer to is reached but not sent.
    others = [each for each in sent.values() if type(each) is type(owner) and pickler.dumped(each)]
    state = stranded.fingerprint(owner)
    return _Notice(_process(), pickler.dumped(type(owner)), method, own.stamp, state, others)


def _process() -> tuple[bytes, int]:
    return _INTERPRETER, os.getpid()


def _packed(own: Custom, pickler: _Pickler) -> _Rules:
    entries = [
        (table, pickler.dumped(types), pickler.dumped(rule), _title(rule), str(getattr(rule, "__module__", "")))
        for table in ("reverse", "forward")
        for types, rule in list(getattr(own, table).items())
    ]
    return _Rules(own.stamp, own.is_constant, own.has_bound_rules, entries)


def _title(rule: Any) -> str:
    """The same in each process that has run the rule's definition."""
    code = getattr(rule, "__code__", None)
    return f"{code.co_qualname} (line {code.co_firstlineno})" if code else type(rule).__name__


def _unpack(texts: list[str], rules: list[tuple[Any, _Rules]], notices: list[_Notice]) -> None:
    for text in texts:
        source.receive(text)
    for target, packed in rules:
        try:
            function = unwrapped(target.found() if isinstance(target, _Name) else target)
        except (ImportError, AttributeError):
            # Nothing here can call it.
            continue
        _install(own := registry.customise(function), packed)
        stranded.adopt(own)
    for notice in notices:
        if notice.process == _process():
            continue
        try:
            cls = pickle.loads(notice.cls)
        except Exception:
            # No argument here can be of this class.
            continue
        stranded.expect(cls, notice.method, notice.stamp, notice.state, notice.others)


def _install(own: Custom, packed: _Rules) -> None:
    if own.stamp == packed.stamp and own.received in (None, packed):
        return
    for table, types, rule, title, module in packed.entries:
        rules = getattr(own, table)
        try:
            key = pickle.loads(types)
        except Exception:
            # No argument here can be of these classes.
            continue
        try:
            rules[key] = pickle.loads(rule)
        except Exception:
            if _title(rules.get(key)) != title:
                name = f"the rule {title} in {module} for {describe(own.function)}"
                rules[key] = functools.partial(_left_behind, name)
    own.is_constant |= packed.is_constant
    own.has_bound_rules |= packed.has_bound_rules
    registry.announce_change()
    own.stamp, own.received = packed.stamp, packed


def _left_behind(name: str, /, *_: Any, **__: Any) -> Any:
    raise DifferentiationError(
        f"{name} could not be sent to this process",
        "register it in a module that this process imports, or pickle with cloudpickle",
    )
