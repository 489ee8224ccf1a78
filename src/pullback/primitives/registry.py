"""The record of each function that is known, and the decorators that make them. All other tables derive from these.

Cotangents inside rules are conjugated: for a real loss L, that of z is dL/dRe z - i dL/dIm z. A holomorphic
function's adjoint is then the same for real and complex numbers. The public functions convert at the boundary.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import KW_ONLY, field
from types import FunctionType, MethodType, WrapperDescriptorType
from typing import Any, TypeVar

from pullback.primitives.custom import Custom
from pullback.primitives.effects import Effect
from pullback.primitives.missing import import_rules
from pullback.primitives.topics import TOPICS
from pullback.syntax.codemap import CodeMap
from pullback.util.locks import building
from pullback.util.structs import struct

Function = Callable[..., Any]
T = TypeVar("T")
F = TypeVar("F", bound=Function)

# How static code learns a result's type. False: it cannot, so the call is dynamic. True: by calling the
# function on examples of the argument types (arrays of ones with every axis of length one, the integer 1, and
# literals as written), which is sound if dtype and ndim of the result follow from those of the arguments.
# A function: called on the same examples in place of the real one; it raises if it cannot tell.
Typing = bool | Function


@struct
class Sample:
    """Arguments at which the tests compare a rule with finite differences."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def sample(*args: Any, **kwargs: Any) -> Sample:
    return Sample(args, kwargs)


Samples = Callable[[], Sequence[Sample]]


class Linearity(enum.Enum):
    """Over the reals, and in every form of call."""

    # The function of the tangents is the tangent.
    LINEAR = enum.auto()
    # So it is for each operand alone.
    MULTILINEAR = enum.auto()
    # It is multilinear, and subtracts no term. The strong zero can then count the terms that have no zero factor.
    SUM_OF_PRODUCTS = enum.auto()


LINEAR, MULTILINEAR, SUM_OF_PRODUCTS = Linearity


@struct
class Primitive:
    """All that is known of one function. Each subclass is one way for its derivative to come about."""

    _: KW_ONLY
    typed: Typing = False
    # `typed` holds only for the usual values and lengths, so static code checks each result.
    guessed: bool = False
    effect: Effect = Effect.NONE
    linearity: Linearity | None = None
    # For real values, a rule that has each operand's part of the tangent in place of its cotangent. See `jvp`.
    jvp: Rule | None = None
    # The same function in simpler NumPy. See `decomposition`.
    decomposition: Function | None = None
    # What static code inlines in its place. See `usual`.
    usual: Function | None = None
    # The result may lie in memory in another order than the operands do.
    reorders: bool = False
    # Given a wider `out`, it computes in that precision.
    accumulates: bool = False


@struct
class Rule(Primitive):
    """The function itself gives the result `y`; `adjoint(dy, y, *args, **kwargs)` the cotangents.

    The adjoint's parameters after `y` mirror the function's: a call that does not fit them is refused. Each
    `return` is one cotangent, or a literal tuple of them, for the leading parameters. A literal None says that
    the result does not vary with that parameter; an active value in any later parameter is refused, as
    is one whose cotangent is given as NotImplemented.
    """

    adjoint: Function
    samples: Samples
    # Operands broadcast against each other, and the caller sums each cotangent back to its operand's shape.
    elementwise: bool = False
    # The result may be an operand, or a view of one.
    views: bool = False
    # Calls in static code with more positional arguments than this give a new array all the same.
    views_up_to: int | None = None
    # So do those that leave out this parameter.
    views_only_with: str | None = None
    # And those whose first operand has this many axes.
    never_views_ndim: int = -1
    # Parameters that take a sequence of arrays, as opposed to one array-like. Their cotangent is a sequence.
    sequences: Collection[str] = ()
    # Integer parameters whose values decide the result's type, so that static code must know them.
    literals: Collection[str] = ()
    # The adjoint only compares constant operands with floats, or multiplies or divides floats by them, so it may read
    # narrow integers without the copy that `support.integers` makes.
    narrow: bool = False
    # Called with the call's arguments before it runs. Raises DifferentiationError for those it cannot handle.
    check: Function | None = None
    # The adjoint may note a doubt (`support/doubts.py`), so its step keeps the user's line.
    doubts: bool = False
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def tangent_rule(self) -> Linearity | Rule | None:
        """The way to its tangent that needs no transposing. An elementwise adjoint is its own transpose."""
        return self.linearity or self.jvp or (self if self.elementwise else None)


@struct
class Composite(Primitive):
    """Plain Python with the meaning of the function, transformed in its place when an argument is active."""

    body: Function
    samples: Samples
    # Used for constant arguments too: it is lazy, so they may turn active later, or searching them is costly.
    always: bool = False


@struct
class NonDifferentiable(Primitive):
    """The result carries no derivative, and no argument is written to or stored."""


@struct
class PassThrough(Primitive):
    """Only moves references or makes views. Parameters are given by position or name."""

    iterates: Container[int | str] = ()
    calls: Container[int | str] = ()
    # Read as `dict` reads its argument.
    maps: Container[int | str] = ()


@struct
class Refused(Primitive):
    """Refused when an argument is active."""

    reason: str
    remedy: str


Entry = Rule | Composite | NonDifferentiable | PassThrough | Refused

_entries: dict[Any, Entry] = {}
_customs: dict[Any, Custom] = {}
# The `usual` formulas of functions that have no entry.
_usual_alone: dict[Any, Function] = {}
# A function that cannot be imported holds its rules in this attribute, so they die with it and travel with it.
_OWN = "__pullback_rules__"
_ruled_codes: CodeMap[bool] = CodeMap()
# Called after a change that outdates static code, as one to a user's rules does.
listeners: list[Callable[[], None]] = []
_PACKAGES = sys.stdlib_module_names | {"pullback", *(subject.partition(".")[0] for subject in TOPICS)}
_waiting = dict.fromkeys((subject, topic) for subject, topics in TOPICS.items() for topic in topics)
# An entry may need the rest of its topic, so none is used while a topic is loading or was interrupted.
_unfinished: set[str] = set()
# How many modules there were when no topic was left to load.
_modules_seen = 0
# A topic whose import was interrupted runs again from its start.
_was_interrupted = False


def register(entry: Entry, *functions: Any) -> None:
    for function in functions:
        if function in _entries and not _was_interrupted:
            raise ValueError(f"{function!r} is registered twice")
        own = _entries[function] = object.__new__(type(entry))
        own.__dict__ = entry.__dict__.copy()


def _forget(is_void: Callable[[object], bool]) -> None:
    """Drop the entries whose function or formula is void. Their topic may run again."""
    global _was_interrupted
    _was_interrupted = True
    for function, entry in list(_entries.items()):
        formula = entry.adjoint if isinstance(entry, Rule) else entry.body if isinstance(entry, Composite) else None
        if is_void(function) or is_void(formula):
            del _entries[function]


def _load_topics(wanted: object = None) -> None:
    """Those whose subjects have been imported, in turn, until one has an entry for `wanted`."""
    global _modules_seen, _was_interrupted
    count = len(sys.modules)
    for subject, topic in [each for each in tuple(_waiting) if each[0] in sys.modules]:
        with building:
            try:
                _unfinished.add(topic)
                import_rules(topic, _forget)
            except BaseException:
                _was_interrupted = True
                raise
            _unfinished.discard(topic)
            _waiting.pop((subject, topic), None)
        if not _unfinished and find(_entries, wanted) is not None:
            return
    _modules_seen = count


def _is_users(function: object) -> bool:
    """Whether it was surely written outside the packages that have entries."""
    if type(function) is FunctionType:
        module = function.__globals__.get("__name__")
    else:
        module = function.__module__ if isinstance(function, type) else None
    return isinstance(module, str) and module.partition(".")[0] not in _PACKAGES


def _identity(function: object) -> Any:
    """Functions of C libraries may not be hashable, and a bound method is made anew each time."""
    return (id(function.__func__), id(function.__self__)) if type(function) is MethodType else id(function)


def customise(function: Function) -> Custom:
    if found := custom(function):
        return found
    made = Custom(function)
    if type(function) is FunctionType:
        _ruled_codes[function.__code__] = True
        if "<locals>" in function.__qualname__ or function.__module__ == "__main__":
            setattr(function, _OWN, made)
            return made
    return _customs.setdefault(_identity(function), made)


def custom(function: object) -> Custom | None:
    # `functools.wraps` copies the attribute to another function.
    if type(function) is FunctionType and (own := getattr(function, _OWN, None)) and own.function is function:
        return own  # type: ignore[no-any-return]
    return _customs.get(_identity(function)) if _customs else None


def announce_change() -> None:
    for listener in listeners:
        listener()


def customs() -> list[Custom]:
    """All but those that their function holds."""
    return list(_customs.values())


def has_rules_for_objects() -> bool:
    """Whether any bound method has rules of its own."""
    return any(type(key) is tuple for key in _customs)


def has_ruled_twin(value: object) -> bool:
    """Whether a function of the same code, or an object of the same class, has rules of its own."""
    if type(value) is FunctionType:
        return bool(_ruled_codes.get(value.__code__))
    return callable(value) and any(type(own.function) is type(value) for own in customs())


def lookup(function: object) -> Entry | Custom | None:
    return custom(function) or built_in(function)


def built_in(function: object) -> Entry | None:
    found = find(_entries, function)
    may_be_waiting = found is None and _modules_seen != len(sys.modules) and callable(function)
    if _unfinished or (may_be_waiting and not _is_users(function)):
        _load_topics(function)
        return find(_entries, function)
    return found


def find(table: dict[Any, T], function: object) -> T | None:
    """Look a callable up without running any `__hash__` that is written in Python."""
    if isinstance(function, tuple):
        return None
    try:
        return table.get(function) if type(type(function).__hash__) is WrapperDescriptorType else None
    except (TypeError, ValueError):
        return None


def entries() -> dict[Any, Entry]:
    """Every entry for the modules imported so far."""
    _load_topics()
    return dict(_entries)


def rule(*functions: Any, samples: Samples, **facts: Any) -> Callable[[F], F]:
    """Register the decorated adjoint for these functions. `facts` are fields of `Rule`."""

    def decorate(adjoint: F) -> F:
        register(Rule(adjoint, samples, **facts), *functions)
        return adjoint

    return decorate


def elementwise(*functions: Any, samples: Samples, **facts: Any) -> Callable[[F], F]:
    return rule(*functions, samples=samples, elementwise=True, **{"typed": True, **facts})


def composite(*functions: Any, samples: Samples, **facts: Any) -> Callable[[F], F]:
    def decorate(body: F) -> F:
        register(Composite(body, samples, **facts), *functions)
        return body

    return decorate


def jvp(*functions: Any) -> Callable[[F], F]:
    """Adds `formula(dx, y, *args)` to their rules, where `dx` is the tangent of whichever operand's part is wanted.

    It gives a part for each parameter that has a cotangent. A call that does not fit it is transposed.
    """

    def decorate(formula: F) -> F:
        made = Rule(formula, list)
        for function in functions:
            _entries[function].jvp = made
        return formula

    return decorate


def decomposition(*functions: Any) -> Callable[[F], F]:
    """Adds plain NumPy that kernels compile in their place, and that gives a tangent if nothing else does.

    It must round as the function does. It returns NotImplemented for the types that it does not cover, and raises
    where it meets values that it does not. The function itself then runs.
    """

    def decorate(body: F) -> F:
        for function in functions:
            _entries[function].decomposition = body
        return body

    return decorate


def usual(*functions: Any) -> Callable[[F], F]:
    """Adds plain NumPy for their usual arguments, which static code inlines. It may use the helpers in `staging`.

    It returns NotImplemented to leave a form of call to the entry itself.
    """

    def decorate(body: F) -> F:
        for function in functions:
            _entries[function].usual = body
        return body

    return decorate


def usual_alone(*functions: Any) -> Callable[[F], F]:
    """`usual`, for a library's functions that have no entry: the dynamic form transforms their source."""

    def decorate(body: F) -> F:
        _usual_alone.update(dict.fromkeys(functions, body))
        return body

    return decorate


def usual_of(function: object) -> Function | None:
    entry = built_in(function)
    return entry.usual if entry else find(_usual_alone, function)


def non_differentiable(*functions: Any, typed: Typing = False, effect: Effect = Effect.NONE) -> None:
    register(NonDifferentiable(typed=typed, effect=effect), *functions)


def pass_through(*functions: Any, **parameters: Any) -> None:
    register(PassThrough(**parameters), *functions)


def refused(*functions: Any, reason: str, remedy: str) -> None:
    register(Refused(reason, remedy), *functions)


def rejecting(*functions: Any, typed: Typing) -> None:
    """Draws that have no derivative in their parameters."""
    reason = "its sampler accepts or rejects by the parameters, so a draw's derivative would be biased"
    remedy = "draw uniform numbers and pass them through the distribution's quantile function"
    register(Refused(reason, remedy, typed=typed, effect=Effect.DRAW), *functions)
