"""Lowers a function apart from its caller, differentiates it, and puts the result in the caller's block.

Its inputs are variables of its own, and whatever it captures is a constant to it. So when the caller's variable is both
an argument and captured, the two levels cannot be confused.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from pullback import ir
from pullback.ad.activity import active_variables
from pullback.ad.cotangents import OWNED, Cotangents
from pullback.ad.hints import Hints
from pullback.ad.nested.recomputing import cheap_values
from pullback.ad.nested.replay import Replay
from pullback.ad.pullbacks import Context, pullback
from pullback.ad.sameness import Sameness
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder, Diverges
from pullback.frontend.iteration import all_items
from pullback.frontend.values import (
    NONE,
    External,
    Items,
    Record,
    Value,
    atom,
    clock,
    is_list,
    is_mapping,
    is_number,
    is_sequence,
    number_of,
    same,
    variable,
)
from pullback.ir import Atom, Const, Operand, Var
from pullback.ir.program import Program
from pullback.ir.types import BOOL
from pullback.passes.aliases import Hazards, written_inputs
from pullback.passes.dce import dce
from pullback.support import checks
from pullback.tree import record
from pullback.tree.choosing import matching, name_of
from pullback.util.structs import struct

Function = Callable[[list[Value]], Value]
_DEEPEST = 20


@struct
class Tree:
    """A value taken apart: a number or a constant, or else a container of class `cls`."""

    leaf: Atom
    cls: type | None = None
    parts: dict[object, Tree] | None = None

    def leaves(self) -> Iterator[Atom]:
        if self.parts is None:
            yield self.leaf
        for part in (self.parts or {}).values():
            yield from part.leaves()

    def floats(self) -> list[Atom]:
        return [leaf for leaf in self.leaves() if _is_float(leaf)]

    def names(self, path: tuple[str, ...] = ()) -> Iterator[str]:
        """The path of each float, as `only=` sees it."""
        if self.parts is None and _is_float(self.leaf):
            yield ".".join(path)
        for key, part in (self.parts or {}).items():
            yield from part.names((*path, name_of(self.cls, key)))

    def built(self, code: Builder, leaf: Callable[[Atom], Value], is_derivative: bool = False) -> Value:
        """With each leaf replaced. A derivative has None wherever there is no float, and a record for an object."""
        if is_derivative and not self.floats():
            return NONE
        if self.parts is None or self.cls is None:
            return leaf(self.leaf)
        items = {key: part.built(code, leaf, is_derivative) for key, part in self.parts.items()}
        if issubclass(self.cls, tuple):
            return Items(self.cls, tuple(items.values()))
        if is_derivative and not issubclass(self.cls, list | dict):
            if issubclass(self.cls, Collection):
                raise NotStatic("an inner derivative is of a collection other than a list, a tuple or a dict")
            return Items(type(record(self.cls.__name__, dict.fromkeys(map(str, items)))), tuple(items.values()))
        return code.env.record(self.cls, items)

    def matched(self, code: Builder, given: Value) -> Iterator[tuple[Atom, Atom]]:
        """Each float with its part of a tangent or a cotangent, unless that is None."""
        given = code.env.opened(given)
        if same(given, NONE) or (self.parts is not None and not self.floats()):
            return
        if self.parts is None:
            kinds = number_of(given)
            if not (_is_float(self.leaf) and is_number(given) and kinds.ndim == number_of(self.leaf).ndim):
                raise NotStatic("a tangent or a cotangent may not mirror its value")
            if kinds.is_array:
                what = Const("a tangent or a cotangent")
                code.emit(ir.Apply(code.line, [], checks.require_shape, (given, ir.ShapeOf((self.leaf,)), what)))
            yield self.leaf, _as_float(code, given)
            return
        is_listed = self.cls is not None and issubclass(self.cls, list | tuple)
        if not (is_sequence(given) or is_list(given) if is_listed else is_mapping(given)):
            raise NotStatic("a tangent or a cotangent may not mirror its value")
        items = dict[object, Value](enumerate(all_items(code, given))) if is_listed else code.env.contents(given)
        if items.keys() != self.parts.keys():
            raise NotStatic("a tangent or a cotangent may not mirror its value")
        for key, part in self.parts.items():
            yield from part.matched(code, items[key])


def _is_float(leaf: Atom) -> bool:
    return number_of(leaf).has_dtype("fc")


def _as_float(code: Builder, value: Atom) -> Atom:
    found = value if number_of(value).only_dtypes("f") else code.compute(operator.mul, value, Const(1.0))
    if any(kind.dtype != np.float64 for kind in number_of(found).members) or number_of(found).ndim is None:
        raise NotStatic("an inner derivative is static only in float64, and for a fixed number of axes")
    if number_of(found).may_be_array and not number_of(found).is_array:
        raise NotStatic("an inner derivative meets an array without axes")
    return found


def taken_apart(code: Builder, value: Value, leaf: Callable[[Atom], Atom], depth: int = 0) -> Tree:
    value = code.env.opened(value)
    if is_number(value) or (isinstance(value, Const) and isinstance(value.value, str | None)):
        return Tree(leaf(value) if _is_float(value) else value)
    cls: type
    if is_list(value) and value in code.guards.sources:
        cls, contents = list, dict[object, Value](enumerate(all_items(code, value)))
    elif isinstance(value, Items | Record | External) and value.cls is not slice and depth < _DEEPEST:
        cls, contents = value.cls, code.env.contents(value)
    else:
        raise NotStatic("an inner derivative takes or gives a value whose structure is not fixed")
    return Tree(NONE, cls, {key: taken_apart(code, item, leaf, depth + 1) for key, item in contents.items()})


def _chosen(code: Builder, args: list[Value], only: tuple[str, ...]) -> Iterator[bool]:
    names = tuple(name for arg in args for name in taken_apart(code, arg, lambda leaf: leaf).names())
    return map(matching(only, names).__contains__, names)


class Inner:
    """`function` is the IR of one call. `given` has what the caller passes for each of its inputs."""

    def __init__(
        self,
        code: Builder,
        call: Function,
        args: Sequence[Value],
        positions: Sequence[int],
        only: tuple[str, ...] | None = None,
    ) -> None:
        if code.in_rule:
            raise NotStatic("a rule takes a derivative")
        code.guess("a derivative is taken inside code that has effects, which cannot start again if that meets a NaN")
        self.code, self.given = code, dict[Var, Atom]()
        chosen = itertools.repeat(True) if only is None else _chosen(code, [args[at] for at in positions], only)
        self.arguments = {
            at: taken_apart(code, args[at], lambda leaf: self._input(leaf) if next(chosen) else leaf)
            for at in positions
        }
        born, had_rules, code.has_custom_rules = next(clock), code.has_custom_rules, False
        with code.nested() as (block, layer):
            own = {at: each.built(code, lambda leaf: leaf) for at, each in self.arguments.items()}
            contents = dict(layer)
            try:
                found = call([own.get(at, arg) for at, arg in enumerate(args)])
            except Diverges:
                raise NotStatic("the function of an inner derivative always raises") from None
            self.result = taken_apart(code, found, self._output)
        if code.has_custom_rules:
            raise NotStatic("the function of an inner derivative has rules of the user's")
        code.has_custom_rules = had_rules
        results: list[Operand] = list(dict.fromkeys(ir.variables(self.result.leaves())))
        self.function = dce(ir.Function("inner", [], block, results, code.line))
        self.function.params = list(dict.fromkeys([*self.given, *ir.free_variables(block, results)]))
        has_assigned = any(key[0].born < born or contents.get(key, now) is not now for key, now in layer.items())
        if has_assigned or not ir.written_roots(block).isdisjoint(self.function.params):
            raise NotStatic("the function of an inner derivative changes its arguments, or what it captures")
        self._require_plain()

    def _input(self, value: Atom) -> Var:
        value = _as_float(self.code, value)
        self.given[made := Var(number_of(value), getattr(value, "hint", ""))] = value
        return made

    def _output(self, value: Atom) -> Atom:
        return _as_float(self.code, value)

    def _require_plain(self) -> None:
        ops = list(ir.walk(self.function.body))
        if any(isinstance(op, ir.Call) for op in ops):
            raise NotStatic("an inner derivative is of a recursive function")
        dtypes = {kind.dtype for op in ops for var in op.defined() for kind in number_of(var).members}
        if any(dtype.kind in "fc" and dtype != np.float64 for dtype in dtypes):
            raise NotStatic("an inner derivative is static only in float64")
        written_inputs(self.function)
        program = Program(self.function, ir.Tuple(tuple(self.function.results)), [], [], {}, [], None)
        Sameness(program).require_no_special_case(self.given)

    def checked(self, derivative: Atom, like: Atom) -> Atom:
        """Of the class of `like`. Only the dynamic form has the strong zero here, so a NaN is left to that."""
        code, kinds = self.code, number_of(like)
        total = _nan_if_any(code, derivative) if kinds.is_array else derivative
        is_number = code.simple(operator.eq, BOOL, total, total)
        code.require(is_number, checks.BrokenAssumption, "an inner derivative meets a NaN")
        if kinds.is_array:
            return derivative
        return code.compute(float if all(kind.cls is float for kind in kinds.members) else np.float64, derivative)


def _nan_if_any(code: Builder, array: Atom) -> Atom:
    """An outer product has no NaN if its factors are finite, and they are much shorter to read."""
    recent = itertools.takewhile(lambda op: not any(isinstance(x, ir.Store) for x in ir.walk([op])), code.block[::-1])
    makers = {var: op for op in recent for var in op.defined()}

    def is_repeated(factor: Var) -> bool:
        source = view.base if isinstance(view := makers.get(factor), ir.Load) and view.is_view else factor
        return 0 < min(number_of(each).ndim or 0 for each in (factor, source)) < (number_of(array).ndim or 0)

    op = makers.get(variable(array))
    if isinstance(op, ir.Apply) and op.function in (operator.mul, np.outer):
        factors = list(filter(is_repeated, ir.variables(op.args)))
        if len(factors) == 2:
            total = code.compute(operator.add, *(code.compute(np.sum, each) for each in factors))
            return code.compute(operator.sub, total, total)
    return code.compute(np.sum, array)


def _simplified(op: ir.Op) -> ir.Block:
    """In the core of NumPy, whose adjoints can be lowered. The norm's own adjoint can too, and has no NaN at zero."""
    from pullback.passes.decompose import in_parts

    is_wanted = isinstance(op, ir.Apply) and op.rule and op.results and op.function is not np.linalg.norm
    parts = in_parts(op, op.results[0]) if is_wanted and isinstance(op, ir.Apply) else None
    return [op] if parts is None else ir.expanded(parts, _simplified)


class Pullback:
    """The primal pass is emitted at once, and the reverse pass by each call of `back`.

    `seeded` is the part of the result that gets a cotangent. With `detached`, arrays may be written in between.
    """

    def __init__(self, inner: Inner, seeded: Tree, detached: bool) -> None:
        self.inner, self.seeded = inner, seeded
        function = ir.replaced(inner.function, body=ir.expanded(inner.function.body, _simplified))
        written_inputs(function)
        outputs = list(dict.fromkeys(ir.variables(seeded.floats())))
        active = active_variables(function, inner.given, outputs)
        self.seeds = [var for var in outputs if var in active]

        def finish(cotangents: Cotangents) -> list[Operand]:
            return [cotangents.ensure(var, OWNED) for var in inner.given]

        primal = {var for op in ir.walk(function.body) for var in op.defined()}
        hazards = Hazards(function, detached)
        context = Context(active, hazards, hints=Hints(recomputed=cheap_values(function.body, hazards)))
        self.function = pullback(function, context, self.seeds, [], finish)
        self.replay = Replay(inner.code, {var: inner.given.get(var, var) for var in function.params}, primal)
        self.replay.run(self.function.body, is_reverse=False)
        self.outputs = {leaf: self.replay.value(leaf) for leaf in inner.result.leaves()}

    def result(self) -> Value:
        return self.inner.result.built(self.inner.code, self.outputs.__getitem__)

    def back(self, cotangent: Value) -> list[Value]:
        """The gradient of each argument that is differentiated."""
        inner, code, back = self.inner, self.inner.code, self.function.back
        assert back is not None
        start, shares = len(code.block), dict[Atom, list[Atom]]()
        for leaf, share in self.seeded.matched(code, cotangent):
            shares.setdefault(leaf, []).append(share)
        code.block[start:] = ir.renamed(code.block[start:], self.outputs)  # type: ignore[arg-type]
        for var, param in zip(self.seeds, back.params, strict=True):
            terms = shares.get(var) or [
                code.compute(np.zeros_like, self.outputs[var]) if number_of(var).is_array else Const(0.0)
            ]
            self.replay.values[param] = functools.reduce(functools.partial(code.compute, operator.add), terms)
        self.replay.run(back.body, is_reverse=True)
        found: dict[Atom, Value] = {
            var: inner.checked(atom(self.replay.value(result)), var)
            for var, result in zip(inner.given, back.results, strict=True)
        }
        return [
            each.built(code, lambda leaf: found.get(leaf, NONE), is_derivative=True)
            for each in inner.arguments.values()
        ]


def pushed_forward(inner: Inner, tangents: dict[int, Value]) -> tuple[Value, Value]:
    """The result and its tangent."""
    from pullback.ad.jvp import JVPTransform

    code, function, start = inner.code, inner.function, len(inner.code.block)
    pairs = [pair for at, each in inner.arguments.items() for pair in each.matched(code, tangents[at])]
    moving = {variable(leaf): tangent for leaf, tangent in pairs}
    transform = JVPTransform(function, list(moving), list(ir.variables(function.results)), is_final=False)
    transform.tangents |= moving
    transform.run(function.body)
    # An array that is returned twice has two tangents.
    owned = [(transform.owned(leaf), leaf) for leaf in inner.result.floats()]
    code.block[start:] = ir.renamed([*code.block[start:], *transform.code.block], inner.given)
    for var in (var for op in ir.walk(code.block[start:]) for var in op.defined()):
        var.like = like.like if isinstance(like := inner.given.get(var.like), Var) else var.like
    found = iter([inner.checked(*pair) for pair in owned])
    result = inner.result.built(code, lambda leaf: inner.given.get(leaf, leaf))  # type: ignore[arg-type]
    return result, inner.result.built(code, lambda _: next(found), is_derivative=True)
