"""A solver's call as static code makes it: one function of the numbers and arrays that the call reads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback import ir
from pullback.api.decorator import differentiable
from pullback.api.forward import pushforward
from pullback.api.gradients import pullback, value_and_grad
from pullback.backend.python.modules import Module
from pullback.errors import DifferentiationError, Location
from pullback.implicit.untracked import adapting
from pullback.ir.types import UNKNOWN, TypeUnion, array_type_of
from pullback.primitives.registry import Composite, Function, built_in
from pullback.support.checks import BrokenAssumption
from pullback.util.locks import building
from pullback.util.structs import struct

# From the inputs, a solver's arguments by name.
Arguments = Callable[..., dict[str, Any]]
# From the cotangents of the float results, those of the inputs that move.
Back = Callable[..., Sequence[Any]]
# From the inputs, SciPy's result and its `Back`. None leaves the call to the solver's rule.
Quick = Callable[..., tuple[Any, Back] | None]
# Makes one, from the call, the positions of the inputs that move, and `native`.
Shortcut = Callable[["Site", tuple[int, ...], Any], Quick | None]
# The keys that lead to a part of a result.
Path = tuple[int | str, ...]
# What a callback may raise where a shortcut tries it, and the solver did not.
FAILURES = (ArithmeticError, ValueError, TypeError)


@struct
class Callback:
    """`function` takes what it has `captured` first. `marks` are its attributes, and `holder` stands for it."""

    holder: ir.Var
    function: ir.Function
    captured: list[ir.Var]
    marks: dict[str, ir.Operand]


def _loaded(function: ir.Function) -> Function:
    made = Module([function]).load()[0]
    # It is the user's code in other words, and must be read as that is.
    made.__globals__["__name__"] = "callback"
    return made


def _marked(marks: dict[str, Any], function: Function, *captured: Any) -> Function:
    made = functools.partial(function, *captured)
    for name, value in marks.items():
        setattr(made, name, value)
    return made


def _part(found: Any, path: Path) -> Any:
    for key in path:
        found = getattr(found, key) if isinstance(key, str) else found[key]
    return found


def _with_lists(lists: list[bool], back: Any, *cotangents: Any) -> list[Any]:
    return [each.tolist() if is_list else each for each, is_list in zip(back(*cotangents), lists, strict=True)]


def is_float(var: ir.Var) -> bool:
    return ir.number_of(var).has_dtype("f")


@struct
class Site(ir.Unbound):
    """It gives the parts of the result that `outputs` names, and then what `pulled` needs."""

    solver: Function
    shortcut: Shortcut | None
    line: ir.Line
    caller: str
    inputs: list[ir.Var]
    callbacks: list[Callback]
    given: ir.Operand
    outputs: dict[Path, ir.Var]
    _arguments: Arguments | None = None

    @property
    def arguments(self) -> Arguments:
        with building:
            if self._arguments is None:
                body: ir.Block = []
                for each in self.callbacks:
                    parts: tuple[ir.Operand, ...] = (ir.Const(_loaded(each.function)), *each.captured)
                    marks = (ir.Dict(tuple(each.marks.values()), tuple(each.marks)),) if each.marks else ()
                    body.append(
                        ir.Apply(self.line, [each.holder], _marked if marks else functools.partial, marks + parts)
                    )
                self._arguments = _loaded(ir.Function("arguments", self.inputs, body, [self.given], self.line))
            return self._arguments

    def bound(self, active: Sequence[bool], native: str) -> Function:
        solver, arguments, paths = self.solver, self.arguments, tuple(self.outputs)
        moving = tuple(at for at, is_active in enumerate(active) if is_active)
        # The place in a `Back`'s result of each float input's cotangent.
        places = [moving.index(at) if at in moving else None for at, var in enumerate(self.inputs) if is_float(var)]
        lists = [ir.is_list(self.inputs[at]) for at in moving]
        quick, by_rule = self.quick(moving, native), self._by_rule(moving, native)

        def call(*inputs: Any) -> tuple[Any, ...]:
            known = quick(*inputs) if quick else None if moving else (solver(**arguments(*inputs)), None)
            if known:
                parts, back = [_part(known[0], path) for path in paths], known[1]
                back = functools.partial(_with_lists, lists, back) if any(lists) else back
            else:
                parts, back = by_rule(inputs)
            self.require_types(parts)
            return (*parts, (back, places))

        call.__name__ = call.__qualname__ = f"{solver.__name__}_call"
        return call

    def pushing(self, moves: Sequence[bool]) -> ir.Unbound:
        return _Pushing(self, tuple(at for at, does in enumerate(moves) if does))

    def quick(self, moving: tuple[int, ...], native: Any) -> Quick | None:
        has_arrays = any(ir.is_list(x) and ir.number_of(x).may_be_array for x in map(self.inputs.__getitem__, moving))
        return self.shortcut(self, moving, native) if self.shortcut and moving and not has_arrays else None

    def linearised(self, function: Function, own: tuple[int, ...], moving: tuple[int, ...], native: Any) -> Function:
        """Its value, and gradients for `own` of its first arguments and the inputs that move. A list's is an array."""
        first = function.__code__.co_argcount
        made = value_and_grad(adapting(function, self.arguments), (*own, *(first + at for at in moving)), native=native)
        if not self.moves_list(moving):
            return made

        def with_arrays(*args: Any) -> tuple[Any, list[Any]]:
            value, slopes = made(*args)
            return value, [np.array([x or 0.0 for x in each]) if type(each) is list else each for each in slopes]

        return with_arrays

    def moves_list(self, moving: tuple[int, ...]) -> bool:
        return any(ir.is_list(self.inputs[at]) for at in moving)

    def require_types(self, parts: Sequence[Any]) -> None:
        for part, var in zip(parts, self.outputs.values(), strict=True):
            if isinstance(var.type, TypeUnion) and array_type_of(part) not in var.type.members:
                raise BrokenAssumption("a solver's result is not of its usual type")

    def rule(self, moving: tuple[int, ...], native: Any) -> Function:
        """A function of the inputs that move, and of all `inputs`. It runs in dynamic form, at a level of its own."""
        entry, arguments, paths = built_in(self.solver), self.arguments, tuple(self.outputs)
        assert isinstance(entry, Composite)
        rule, merged = entry.body, merger(moving, len(self.inputs))

        def parts_of(*moved: Any, inputs: tuple[Any, ...]) -> list[Any]:
            found = rule(**arguments(*merged(moved, inputs)))
            return [_part(found, path) for path in paths]

        return differentiable(native=native)(adapting(parts_of, arguments))

    def _by_rule(self, moving: tuple[int, ...], native: Any) -> Callable[[Sequence[Any]], tuple[Any, Back]]:
        function, has_floats = self.rule(moving, native), list(map(is_float, self.outputs.values()))
        place = self.line.filename, self.line.number, self.caller

        def run(inputs: Sequence[Any]) -> tuple[Any, Back]:
            parts, reverse = pullback(function, *[inputs[at] for at in moving], inputs=inputs)

            def back(*cotangents: Any) -> list[Any]:
                seeds = iter(cotangents)
                try:
                    found = reverse([next(seeds) if has else None for has in has_floats])
                except DifferentiationError as error:
                    error.calls = [Location(*place)]
                    raise
                # What may be a float can turn out to be an integer.
                return [0.0 if each is None else each for each in found]

            return parts, back

        return run


@struct
class _Pushing(ir.Unbound):
    site: Site
    moving: tuple[int, ...]

    def bound(self, active: Sequence[bool], native: str) -> Function:
        site, moving, count = self.site, self.moving, len(self.site.inputs)
        floats = [at for at, var in enumerate(site.outputs.values()) if is_float(var)]
        # The third is the residuals of a fit, which are too many to take row by row.
        quick, rule = site.quick(moving, native) if len(floats) < 3 else None, site.rule(moving, native)

        def call(*given: Any) -> tuple[Any, ...]:
            inputs, tangents = given[:count], given[count:]
            known = quick(*inputs) if quick else None if moving else (site.solver(**site.arguments(*inputs)), None)
            if known:
                parts = [_part(known[0], path) for path in site.outputs]
                found = _pushed(known[1], [parts[at] for at in floats], tangents)
            else:
                moved = tuple([inputs[at] * 1.0 for at in moving])
                parts, every = pushforward(functools.partial(rule, inputs=inputs), moved, tangents)
                found = [np.zeros(np.shape(parts[at])) if every[at] is None else every[at] for at in floats]
            site.require_types(parts)
            return (*parts, *[np.array(each, float)[()] for each in found])

        call.__name__ = call.__qualname__ = f"{site.solver.__name__}_pushforward"
        return call


@struct
class TwoWay:
    """A `Back` that can also take the tangents of the inputs that move, and give that of the last float result."""

    back: Back
    push: Callable[[Sequence[Any]], Any]

    def __call__(self, *cotangents: Any) -> Sequence[Any]:
        return self.back(*cotangents)


def _pushed(back: Back | None, results: list[Any], tangents: Sequence[Any]) -> list[Any]:
    """The tangents of the float results. Those of a few numbers come from their gradients."""
    found = [np.zeros(np.shape(each)) for each in results]
    if back is None or isinstance(back, TwoWay):
        return found if back is None else [*found[:-1], back.push(tangents)]
    for at, tangent in enumerate(found):
        for index in np.ndindex(tangent.shape):
            seeds = [np.zeros(each.shape) for each in found]
            seeds[at][index] = 1
            tangent[index] = sum(map(np.vdot, back(*[seed[()] for seed in seeds]), tangents))
    return found


def pulled(link: tuple[Back, list[int | None]], *cotangents: Any) -> list[Any]:
    """The cotangents of a site's float inputs, with None for those that do not move."""
    found = link[0](*cotangents)
    return [None if at is None else found[at] for at in link[1]]


def new_link() -> ir.Var:
    return ir.Var(UNKNOWN, "solved")


def scaled(slopes: Sequence[Any], factor: float, dy: Any, *_: Any) -> list[Any]:
    return [dy * factor * slope for slope in slopes]


def are_finite(slopes: Sequence[Any]) -> bool:
    return math.isfinite(sum([np.vdot(each, each) if type(each) is np.ndarray else each for each in slopes]))


def combined(weights: Any, stack: Any) -> Any:
    return (weights @ stack.reshape(len(stack), -1)).reshape(stack.shape[1:])[()]


def merger(moving: tuple[int, ...], count: int) -> Callable[[tuple[Any, ...], tuple[Any, ...]], list[Any]]:
    """A function that puts other values in the places of the inputs that move."""
    order = tuple(moving.index(at) if at in moving else len(moving) + at for at in range(count))

    def merged(moved: tuple[Any, ...], inputs: tuple[Any, ...]) -> list[Any]:
        both = (*moved, *inputs)
        return [both[at] for at in order]

    return merged
