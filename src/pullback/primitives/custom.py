"""What users register for their own functions, and which of it applies to a call."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pullback.errors import DifferentiationError, describe
from pullback.markers import Inert
from pullback.syntax.signatures import signature
from pullback.util.structs import struct

Function = Callable[..., Any]
Types = tuple[type, ...]


@dataclass(frozen=True)
class Thunk:
    """A gradient that a rule's `back` computes only if it is needed: `Thunk(lambda: x.T @ dy)`."""

    compute: Callable[[], Any]


@struct
class Custom(Inert):
    """A function's own rules by argument types. In place of a rule, None opts out of all rules."""

    function: Function
    reverse: dict[Types, Function | None] = field(default_factory=dict)
    forward: dict[Types, Function | None] = field(default_factory=dict)
    is_constant: bool = False
    # Whether it is a method that has rules as one object's or class's bound method.
    has_bound_rules: bool = False
    # Names the last change, in every process that has it; and the pickled rules, where they came from another.
    stamp: bytes = b""
    received: object = None

    def candidates(self, table: dict[Types, Function | None], classes: Sequence[type]) -> Iterator[Function | None]:
        """The rules for arguments of these classes, most specific first."""
        left = [types for types in table if len(types) <= len(classes) and _narrows(classes, types)]
        while left:
            best = [types for types in left if all(_narrows(types, other) for other in left)]
            if not best:
                names = " and ".join(f"({', '.join(map(describe, types))})" for types in left)
                raise DifferentiationError(
                    f"the rules of {describe(self.function)} for {names} tie: none is the most specific",
                    f"register a rule for ({', '.join(map(describe, classes))})",
                )
            left.remove(best[0])
            yield table[best[0]]

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any], wrap: Function) -> tuple[list[Any], dict[str, Any]]:
        """A call with its keywords moved to their positions. `wrap` is applied to the defaults that fill gaps."""
        args, kwargs = list(args), dict(kwargs)
        waiting = self.positional()[len(args) :] if kwargs else []
        while any(each.name in kwargs and each.kind is not each.POSITIONAL_ONLY for each in waiting):
            parameter = waiting.pop(0)
            if parameter.name not in kwargs and parameter.default is parameter.empty:
                break
            args.append(kwargs.pop(parameter.name) if parameter.name in kwargs else wrap(parameter.default))
        return args, kwargs

    def positional(self) -> list[inspect.Parameter]:
        return _positional(self.function)

    def defaults_for(self, rule: Function, count: int) -> list[Any]:
        """The function's defaults after `count` arguments, as far as the rule has none of its own."""
        needed = sum(each.default is each.empty for each in _positional(rule))
        if needed <= count:
            return []
        return [each.default for each in self.positional()[count:needed] if each.default is not each.empty]


def _positional(function: Function) -> list[inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):
        parameters = signature(function).parameters.values()
        return [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return []


def _narrows(types: Sequence[type], others: Types) -> bool:
    padded = (*types, *(object,) * len(others))
    return all(issubclass(mine, theirs) for mine, theirs in zip(padded, others, strict=False))


def rule_name(rule: Function, function: Function) -> str:
    code = getattr(rule, "__code__", None)
    where = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
    return f"the rule {describe(rule)}{where} for {describe(function)}"
