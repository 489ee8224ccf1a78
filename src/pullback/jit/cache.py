"""The specialisations of each function and region, each behind the guard that tells when it applies."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any, Generic, TypeVar

import numpy as np

from pullback.ad.sameness import Sameness
from pullback.errors import NotStatic
from pullback.frontend.guards import Guards
from pullback.frontend.namespaces import foreign_class
from pullback.frontend.programs import lower_call, lower_region
from pullback.ir import Var, number_of
from pullback.ir.program import Program
from pullback.jit.attempts import or_refusal
from pullback.jit.specialisations import CallSpecialisation, ForwardRegion, Request, ReverseRegion, analyse
from pullback.markers import unwrapped
from pullback.primitives import registry
from pullback.settings import NESTED, epoch, settings, statistics
from pullback.syntax.codemap import CodeMap
from pullback.syntax.regions import Region
from pullback.util.locks import building, imported

T = TypeVar("T")
V = TypeVar("V", ReverseRegion, ForwardRegion)

# Past this many specialisations, code with new types stays dynamic.
MOST_SPECIALISATIONS = 24
# Past this many functions, the earliest loses its specialisations.
MOST_FUNCTIONS = 1024
_tables: weakref.WeakSet[Guarded[Any]] = weakref.WeakSet()


class Guarded(Generic[T]):
    def __init__(self) -> None:
        self.entries: list[tuple[Callable[..., Any], T | NotStatic]] = []
        with building:
            _tables.add(self)

    def find(self, *roots: Any) -> tuple[T | NotStatic, Any] | None:
        for guard, found in self.entries:
            values = guard(*roots)
            if values is not None:
                return found, values
        return None

    def add(
        self,
        roots: tuple[Any, ...],
        lower: Callable[[], tuple[Guards, Program | NotStatic]],
        make: Callable[[Program], T],
        params: Callable[[T], list[Var]],
    ) -> tuple[T | NotStatic, Any]:
        if len(self.entries) >= MOST_SPECIALISATIONS:
            return NotStatic(f"it has been called with more than {MOST_SPECIALISATIONS} patterns of types"), ()
        with building:
            # Another thread may have made it while this one waited.
            if made := self.find(*roots):
                return made
            lowered = or_refusal(lower)
            inputs, program = (
                (Guards(dict.fromkeys("abc"[: len(roots)])), lowered) if isinstance(lowered, NotStatic) else lowered
            )
            found = program if isinstance(program, NotStatic) else or_refusal(functools.partial(make, program))
            checks = inputs.guard()
            if isinstance(found, NotStatic) and (cls := foreign_class(inputs)):
                found.library = cls.__module__.partition(".")[0]
            if isinstance(found, CallSpecialisation):
                found.guard = checks
            guard = checks.function([] if isinstance(found, NotStatic) else params(found))
            self.entries.append((guard, found))
        values = guard(*roots)
        return (NotStatic("the arguments changed while they were read"), ()) if values is None else (found, values)


Table = dict[Request, Guarded[CallSpecialisation]]
_calls: CodeMap[Table] = CodeMap()
# Each unpickled copy of a function has a code object of its own, and all of them share one table.
_by_value: dict[tuple[str, CodeType], Table] = {}


def _table_for(code: CodeType) -> Table:
    """A guard refers to its code, so a table that is never emptied would never be freed."""
    with building:
        table = _calls[code] = _by_value.setdefault((code.co_filename, code), {})
        while len(_by_value) > MOST_FUNCTIONS:
            _by_value.pop(next(iter(_by_value))).clear()
        return table


def python_function(function: Any) -> FunctionType | None:
    """The Python function that calling `function` comes down to."""
    while type(function) is not FunctionType:
        function = unwrapped(function)
        if isinstance(function, MethodType | functools.partial):
            function = function.__func__ if isinstance(function, MethodType) else function.func
        elif type(function) is not FunctionType:
            function = unwrapped(getattr(type(function), "__call__", None))  # noqa: B004
            return function if type(function) is FunctionType else None
    return function


def owner_of(body: FunctionType) -> CodeType:
    """The code whose table holds its specialisations. One adapter serves many functions, so it uses their tables."""
    return getattr(body, "__adapts__", body.__code__)


def specialised_call(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    request: Request,
    subject: Any = None,
    any_library: bool = False,
) -> tuple[CallSpecialisation | NotStatic, Any]:
    """The static code for a public call and its arguments, or the reason that there is none.

    If `function` is the library's own, `subject` is the user's function within it, whose table then holds the code.
    Only a caller that takes `any_library` gets code for the arrays of Dask or CuPy.
    """
    body = python_function(subject) or python_function(function)
    if body is None or not settings.static:
        return NotStatic("it is not a Python function"), ()
    code = owner_of(body)
    table = _calls.get(code) or _table_for(code)
    specialisations = table.get(request) or table.setdefault(request, Guarded())
    found = specialisations.find(function, args, kwargs)
    if found is not None:
        statistics.hits += 1
    else:
        name = code.co_name if code.co_name.isidentifier() else "anonymous"
        tangents = 0 if request.mode == "reverse" else len(request.positions)
        found = specialisations.add(
            (function, args, kwargs),
            lambda: lower_call(name, function, args, kwargs, request.positions, tangents, request.native != NESTED),
            lambda program: _specialisation(program, request),
            lambda specialised: specialised.params,
        )
    if any_library or not getattr(found[0], "is_foreign", False):
        return found
    obstacle = NotStatic("only `pullback`, `gradient`, `grad` and `value_and_grad` take such arrays")
    obstacle.library = "Dask or CuPy"
    return obstacle, ()


def _reads_foreign_arrays(program: Program) -> bool:
    return any(number_of(var).namespace is not np for var in program.function.params)


def _specialisation(program: Program, request: Request) -> CallSpecialisation:
    cls = (
        imported("pullback.jit.foreign").ForeignSpecialisation if _reads_foreign_arrays(program) else CallSpecialisation
    )
    return cls(program, request)


class LoweredRegion:
    """A region for one pattern of types, with a specialisation for each pattern of active inputs."""

    def __init__(self, program: Program) -> None:
        if _reads_foreign_arrays(program):
            raise NotStatic("it reads arrays of another library, which only a wholly static function may")
        self.program, self.written = program, analyse(program.function)
        self.params = program.function.params
        self.floats = [at for at, var in enumerate(self.params) if number_of(var).has_dtype("fc")]
        at = {var: position for position, var in enumerate(self.params)}
        self.packings = {at[x]: {at[var]: slot for var, slot in each.items()} for x, each in program.packings.items()}
        self.specialisations: dict[tuple[Any, ...], Any] = {}
        self.sameness = Sameness(program)
        compared = self.sameness.compared()
        self.compared = [at for at, var in enumerate(self.params) if var in compared]
        self.gives_rounded = self.sameness.gives_rounded()

    def _made(self, kind: type[V], inputs: list[Var], native: str) -> V:
        self.sameness.require_no_cache(self.written, set(inputs), is_whole=False)
        self.sameness.require_no_special_case(inputs)
        return kind(self.program, self.written, inputs, native)

    def specialised(self, kind: type[V], active: Sequence[int], native: str) -> V | NotStatic:
        key = (kind, native, *active)
        if key not in self.specialisations:
            if len(self.specialisations) >= MOST_SPECIALISATIONS:
                return NotStatic("it has too many patterns of active inputs")
            inputs = [self.params[at] for at in active]
            with building:
                if key not in self.specialisations:
                    self.specialisations[key] = or_refusal(lambda: self._made(kind, inputs, native))
        return self.specialisations[key]  # type: ignore[no-any-return]


class Site(Guarded[LoweredRegion]):
    """A region, as one piece of dynamic code offers it."""

    def __init__(self, region: Region) -> None:
        super().__init__()
        self.region = region
        # The seconds that it last took without kernels.
        self.static_work = math.inf

    def lower(self, scope: Any, namespace: dict[str, Any]) -> tuple[LoweredRegion | NotStatic, Any]:
        return self.add(
            (scope, namespace),
            lambda: lower_region(self.region, scope, namespace),
            LoweredRegion,
            lambda found: found.params,
        )


def forget_specialisations() -> None:
    """Static code has the rules of its day built in."""
    with building:
        epoch.number += 1
        for table in list(_tables):
            table.entries = []


registry.listeners.append(forget_specialisations)
