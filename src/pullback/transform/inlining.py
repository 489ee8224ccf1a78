"""Puts a rule's adjoint into generated code, simplified for what is known of its operands."""

from __future__ import annotations

import builtins
import inspect
import math
from typing import Any

import gast
import numpy as np

from pullback.ir.nodes import Apply, Const, Operand, Pack, has_narrow_integers, number_of, type_of, unique
from pullback.ir.types import ListOf, Number
from pullback.ops.integers import widened
from pullback.ops.shapes import shapes_of
from pullback.ops.structures import metadata
from pullback.rules.adjoints import Need, adjoint_of, metadata_read, pruned
from pullback.structs import struct
from pullback.syntax import build, folding, scopes
from pullback.syntax.build import Node
from pullback.transform.residuals import Residuals

# On one real number these are many times quicker than NumPy's.
SCALAR_FUNCTIONS = ("sin", "cos", "sinh", "cosh", "exp", "log", "sqrt")


class _NotStraight(Exception):
    """The adjoint has control flow that depends on data, so it is called instead."""


@struct
class Inlined:
    statements: list[Node]
    cotangents: dict[str, Node]
    # Whether `dy` meets only operators, and so may be anything that broadcasts to the result's shape.
    broadcasts: bool

    @property
    def has_complex_literal(self) -> bool:
        nodes = build.walk([*self.statements, *self.cotangents.values()])
        return any(isinstance(node, gast.Constant) and isinstance(node.value, complex) for node in nodes)


def inline_adjoint(op: Apply, active: tuple[str, ...], dy: Node, residuals: Residuals) -> Inlined:
    inliner = _Inliner(op, dy, residuals)
    try:
        returned = inliner.block(inliner.adjoint.body(active))
    except _NotStraight:
        return inliner.called(active)
    calls = [node for node in build.walk([*inliner.statements, *returned]) if isinstance(node, gast.Call)]
    derived = {
        *build.names_in(dy),
        *(name for each in inliner.statements for name in build.names_in(each.targets)),
    }
    return Inlined(
        inliner.statements,
        dict(zip(active, returned, strict=True)),
        derived.isdisjoint(build.names_in(calls)),
    )


class _Inliner:
    def __init__(self, op: Apply, dy: Node, residuals: Residuals) -> None:
        assert op.rule is not None
        self.op, self.rule, self.dy, self.residuals, self.speller = (
            op,
            op.rule,
            dy,
            residuals,
            residuals.speller,
        )
        self.adjoint = adjoint_of(op.rule)
        self.statements: list[Node] = []
        self.locals: dict[str, Node] = {self.adjoint.cotangent: dy}
        self.result: Operand = Pack("tuple", tuple(op.results)) if op.unpacks else op.results[0]
        self.operands: dict[str, Operand] = {self.adjoint.result: self.result}
        for name, parameter in self.adjoint.signature.parameters.items():
            given = tuple(operand for each, operand in zip(op.parameters, op.operands(), strict=True) if each == name)
            if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
                self.operands[name] = Pack("tuple", given)
            elif parameter.kind is not inspect.Parameter.VAR_KEYWORD:
                self.operands[name] = given[0] if given else Const(parameter.default)
        numbers = [number_of(operand) for operand in (*op.operands(), *op.results)]
        self.is_scalar = all(each.is_scalar and not each.has_dtype("c") for each in numbers)

    def called(self, active: tuple[str, ...]) -> Inlined:
        variant = pruned(self.rule, active)

        def argument(name: str, operand: Operand) -> Node:
            if variant.needs[name] is Need.NOTHING:
                return build.constant(None)
            if variant.needs[name] is Need.VALUE or isinstance(operand, Const):
                return self.value(name, operand)
            return self.residuals.extra(
                self.op, operand, "form", self.speller.call(metadata, self.speller.operand(operand))
            )

        values = [argument(name, operand) for name, operand in zip(self.op.parameters, self.op.operands(), strict=True)]
        count = len(self.op.args)
        function = build.name(self.speller.bind(f"{variant.function.__name__.strip('_')}_adjoint", variant.function))
        keywords = [gast.keyword(name, value) for name, value in zip(self.op.kwargs, values[count:], strict=True)]
        call = gast.Call(function, [self.dy, argument(self.adjoint.result, self.result), *values[:count]], keywords)
        names = {name: build.name(unique(f"d{name}", named=False)) for name in active}
        return Inlined([build.assign(build.tuple_of(names.values()), call)], names, False)

    def block(self, statements: list[Node]) -> list[Node]:
        """Inline statements up to their `return`, and give what it returns."""
        for at, node in enumerate(statements):
            match node:
                case gast.Return():
                    return [self.expression(part) for part in node.value.elts]
                case gast.If() if (test := folding.literal(self.expression(node.test))) is not None:
                    return self.block([*(node.body if test.value else node.orelse), *statements[at + 1 :]])
                case gast.Assign(targets=[target]) if all(
                    isinstance(part, gast.Name | gast.Tuple) for part in build.walk(target)
                ):
                    self.assign(target, self.expression(node.value))
                case gast.Pass() | gast.Expr(value=gast.Constant()):
                    pass
                case _:
                    break
        raise _NotStraight

    def assign(self, target: Node, value: Node) -> None:
        if isinstance(target, gast.Name) and folding.literal(value):
            self.locals[target.id] = value
            return
        fresh = {name: build.name(unique(name, named=False)) for name in build.names_in(target)}
        self.statements.append(gast.Assign([build.substitute(target, fresh)], value, None))
        self.locals |= fresh

    def expression(self, node: Node) -> Node:
        if isinstance(node, list):
            return [self.expression(item) for item in node]
        if not isinstance(node, gast.AST):
            return node
        if isinstance(node, (*scopes.COMPREHENSIONS, gast.Lambda, gast.NamedExpr)):
            raise _NotStraight
        read = metadata_read(node)
        if read and read[0] in self.operands and read[0] not in self.locals:
            return self.metadata(self.operands[read[0]], read[1])
        match node:
            case gast.Name():
                return self.name(node.id)
            case gast.Subscript(value=gast.Name(id=name), slice=gast.Constant(value=int(at))) if (
                name not in self.locals
            ):
                if isinstance(pack := self.operands.get(name), Pack) and pack.form == "tuple":
                    return self.value(name, pack.items[at])
            case gast.Call(func=gast.Attribute(value=gast.Name(id="np"), attr=attr)) if (
                self.is_scalar and self.rule.elementwise
            ):
                if attr == "where":
                    return gast.IfExp(*self.expression(node.args))
                if attr in SCALAR_FUNCTIONS:
                    return self.speller.call(getattr(math, attr), *self.expression(node.args))
        return folding.folded(build.map_children(node, self.expression, positions=False))

    def name(self, name: str) -> Node:
        if name in self.locals:
            return build.copy_tree(self.locals[name])
        if name in self.operands:
            return self.value(name, self.operands[name])
        function = self.adjoint.function
        if name in function.__code__.co_freevars:
            value = function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        elif name in function.__globals__ or hasattr(builtins, name):
            value = function.__globals__.get(name, getattr(builtins, name, None))
        else:
            raise _NotStraight
        if type(value) in (int, float, bool, str) or hasattr(value, "__name__"):
            return self.speller.constant(value)
        return build.name(self.speller.bind(name, value))

    def value(self, name: str, operand: Operand) -> Node:
        """An operand as the adjoint reads it under `name`."""
        node, is_data = self.residuals.value(operand, self.op), name in self.adjoint.varying
        node = self.residuals.promoted(node, operand, self.op.results) if is_data else node
        if self.rule.narrow or name == self.adjoint.result or not has_narrow_integers(operand, is_data):
            return node
        if is_data and isinstance(type_of(operand), Number):
            # Kernels can compile this form.
            return build.expression("x + 0.0", x=node)
        return self.speller.call(widened, node, build.constant(is_data))

    def metadata(self, operand: Operand, what: str) -> Node:
        if what == "shapes" and isinstance(operand, Pack):
            return gast.List([self.residuals.shape(item) for item in operand.items], gast.Load())
        found = number_of(operand)
        is_plain = not isinstance(operand, Pack) and not isinstance(getattr(operand, "type", None), ListOf)
        if is_plain and found.kinds:
            if what == "shape":
                return self.residuals.shape(operand)
            if what == "ndim" and found.ndim is not None:
                return build.constant(found.ndim)
            if what == "iscomplexobj" and found.has_dtype("c") == found.only_dtypes("c"):
                return build.constant(found.has_dtype("c"))
        functions: dict[str, Any] = {"shapes": shapes_of, "dtype": np.result_type}
        value = self.speller.call(functions.get(what) or getattr(np, what), self.speller.operand(operand))
        return self.residuals.extra(self.op, (operand, what), what, value)
