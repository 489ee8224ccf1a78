"""Reads an adjoint's source, to skip the cotangents that nobody wants and keep only what the rest need."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Collection
from types import FunctionType
from typing import Any, cast

import gast

from pullback.errors import DifferentiationError, describe
from pullback.primitives.registry import Function, Rule
from pullback.syntax import build, loading, source
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.syntax.scopes import FUNCTIONS
from pullback.util.structs import struct

_METADATA = ("shape", "ndim", "size", "dtype")
_METADATA_FUNCTIONS = ("shape", "ndim", "iscomplexobj")


class Need(enum.IntEnum):
    """How much of an argument or result an adjoint reads."""

    NOTHING = 0
    METADATA = 1
    VALUE = 2


@struct
class Adjoint:
    """A rule's adjoint as source."""

    function: Any
    definition: source.Definition
    # The names of `dy` and `y`, and the signature of the parameters after them.
    cotangent: str
    result: str
    signature: inspect.Signature
    # The parameters that get a cotangent, and those with which the result does not vary.
    varying: tuple[str, ...]
    flat: tuple[str, ...]

    @functools.cache  # noqa: B019
    def body(self, active: tuple[str, ...]) -> list[Node]:
        """The statements, returning a tuple of the cotangents of `active` in the order of `varying`."""
        names = list(self.signature.parameters)

        def replace(node: Node) -> Node | None:
            if isinstance(node, FUNCTIONS):
                return build.copy_tree(node)
            if not isinstance(node, gast.Return):
                return None
            parts = [part for name, part in zip(names, _returned(node), strict=False) if name in active]
            return placed(gast.Return(build.tuple_of(build.copy_tree(parts))), node)

        return _without_dead_assignments(build.rewrite(self.definition.node.body, replace))


@struct
class Pruned:
    """An adjoint for one pattern of active parameters."""

    function: Function
    needs: dict[str, Need]


def _returned(statement: Node) -> list[Node]:
    return statement.value.elts if isinstance(statement.value, gast.Tuple) else [statement.value]


def adjoint_of(rule: Rule) -> Adjoint:
    if "adjoint" not in rule.cache:
        function = cast(FunctionType, rule.adjoint)
        definition = source.definition(function.__code__, function.__globals__)
        cotangent, result, *parameters = inspect.signature(function).parameters.values()
        nodes = build.walk(definition.node.body, stop=FUNCTIONS)
        columns = zip(*(_returned(node) for node in nodes if isinstance(node, gast.Return)), strict=True)
        varying: list[str] = []
        flat: list[str] = []
        for parameter, parts in zip(parameters, columns, strict=False):
            if all(isinstance(part, gast.Name) and part.id == "NotImplemented" for part in parts):
                continue
            is_flat = all(isinstance(part, gast.Constant) and part.value is None for part in parts)
            (flat if is_flat else varying).append(parameter.name)
        signature = inspect.Signature(parameters)
        rule.cache["adjoint"] = Adjoint(
            function, definition, cotangent.name, result.name, signature, tuple(varying), tuple(flat)
        )
    return cast(Adjoint, rule.cache["adjoint"])


def pruned(rule: Rule, active: tuple[str, ...]) -> Pruned:
    if active not in rule.cache:
        adjoint = adjoint_of(rule)
        original, body = adjoint.definition.node, adjoint.body(active)
        node = placed(build.function_def(original.name, original.args, body), original)
        code = loading.recompile(adjoint.function.__code__, adjoint.definition, node)
        source.declare(code, source.Definition(node, adjoint.definition.file))
        needs = dict.fromkeys([adjoint.result, *adjoint.signature.parameters], Need.NOTHING)
        rule.cache[active] = Pruned(loading.rebuild(adjoint.function, code), needs | _needs(body, needs))
    return cast(Pruned, rule.cache[active])


def for_reals(rule: Rule, active: tuple[str, ...], ndims: dict[str, int]) -> Function:
    """The pruned adjoint, for real arrays and numbers with so many axes. It asks NumPy nothing about those."""
    adjoint = adjoint_of(rule)
    original, body = adjoint.definition.node, adjoint.body(active)
    fixed = ndims.keys() - {
        node.id for node in build.walk(body) if isinstance(node, gast.Name) and not isinstance(node.ctx, gast.Load)
    }
    found = []

    def fold(node: Node) -> Node | None:
        name, what = metadata_read(node) or ("", "")
        if name not in fixed or what not in _METADATA_FUNCTIONS:
            return None
        found.append(node)
        if what == "shape":
            return placed(build.attribute(build.name(name), what) if ndims[name] else build.tuple_of([]), node)
        return placed(build.constant(ndims[name] if what == "ndim" else False), node)

    node = placed(build.function_def(original.name, original.args, build.rewrite(body, fold)), original)
    if not found:
        return pruned(rule, active).function
    code = loading.recompile(adjoint.function.__code__, adjoint.definition, node)
    source.declare(code, source.Definition(node, adjoint.definition.file))
    return loading.rebuild(adjoint.function, code)


def metadata_read(node: Node) -> tuple[str, str] | None:
    """The variable and the property, if `node` is like `x.shape` or `np.shape(x)`."""
    match node:
        case gast.Attribute(value=gast.Name(id=name), attr=attr) if attr in _METADATA:
            return name, attr
        case gast.Call(func=gast.Attribute(value=gast.Name(id="np"), attr=attr), args=[gast.Name(id=name)]):
            return (name, attr) if attr in _METADATA_FUNCTIONS else None
        case gast.Call(func=gast.Name(id="shapes_of"), args=[gast.Name(id=name)]):
            return name, "shapes"
    return None


def _needs(body: list[Node], names: Collection[str]) -> dict[str, Need]:
    found: dict[str, Need] = {}

    def note(node: Node) -> Any:
        if read := metadata_read(node):
            found.setdefault(read[0], Need.METADATA)
            return node
        if isinstance(node, gast.Name):
            found[node.id] = Need.VALUE
        return None

    build.rewrite(body, note)
    return {name: need for name, need in found.items() if name in names}


def _without_dead_assignments(body: list[Node]) -> list[Node]:
    while True:
        read = {n.id for n in build.walk(body) if isinstance(n, gast.Name) and isinstance(n.ctx, gast.Load)}
        read |= {name for n in build.walk(body) if isinstance(n, gast.AugAssign) for name in build.names_in(n)}
        dead = [
            node
            for node in build.walk(body, stop=FUNCTIONS)
            if isinstance(node, gast.Assign) and read.isdisjoint(build.names_in(node.targets))
        ]
        if not dead:
            return body
        body = build.rewrite(body, lambda node: placed(gast.Pass(), node) if node in dead else None)  # noqa: B023


@functools.lru_cache(maxsize=4096)
def parameter_names(rule: Rule, function: Function, count: int, keywords: tuple[str, ...]) -> tuple[str, ...]:
    """The adjoint's parameter for each argument of a call: `count` positional ones, then the keywords."""
    signature = adjoint_of(rule).signature
    try:
        bound = signature.bind(*range(count), **{word: count + at for at, word in enumerate(keywords)})
    except TypeError as error:
        raise DifferentiationError(
            f"the rule for {describe(function)} does not cover this form of call ({error})",
            f"use only the arguments {', '.join(signature.parameters)}",
        ) from None
    names: dict[int, str] = {}
    for name, given in bound.arguments.items():
        positions = given.values() if isinstance(given, dict) else given if isinstance(given, tuple) else [given]
        names.update(dict.fromkeys(positions, name))
    return tuple(names[at] for at in sorted(names))
