"""A rule's adjoint as IR, by partial evaluation of its source for what is known of its operands.

Helpers stay calls, with results of unknown type. An adjoint whose statements branch on data is itself called.
"""

from __future__ import annotations

import builtins
import contextlib
import inspect
import math
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import gast
import numpy as np

from pullback import ir
from pullback.ad.residuals import Residuals
from pullback.ad.widening import has_narrow_integers
from pullback.errors import NotStatic
from pullback.ir import Const, Operand, Var, inference, number_of
from pullback.ir.types import UNKNOWN, Type, TypeUnion, number
from pullback.primitives.adjoints import Need, adjoint_of, metadata_read, pruned
from pullback.support.integers import widened
from pullback.support.shapes import shapes_of
from pullback.support.structures import metadata
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.util.structs import struct

ARITHMETIC = frozenset({*build.BINARY_OPERATORS.values(), *build.UNARY_OPERATORS.values()})
_OPERATORS = ARITHMETIC | set(build.COMPARISONS.values())
# On one real number these are many times quicker than NumPy's.
_SCALAR_FUNCTIONS = {getattr(np, n): getattr(math, n) for n in ("sin", "cos", "sinh", "cosh", "exp", "log", "sqrt")}
_PLAIN = (int, float, complex, bool, str, type(None))


class _NotStraight(Exception):
    """The adjoint has a statement that cannot be evaluated in advance."""


@struct
class Inlined:
    block: ir.Block
    cotangents: dict[str, Operand]
    # The results of arithmetic to which nothing else refers.
    fresh: set[Var]
    is_complex: bool = False

    def only_operates_on(self, dy: Var) -> bool:
        """Whether `dy` meets only operators, and so may be anything that broadcasts to the result's shape."""
        derived = {dy}
        for op in ir.walk(self.block):
            if not derived.isdisjoint(ir.variables(op.operands())):
                if not isinstance(op, ir.Apply) or op.function not in _OPERATORS:
                    return False
                derived.update(op.results)
        return True

    def operands_of(self, value: Operand) -> list[Var]:
        """The variables that `value` is an elementwise function of. It may have others."""
        found = list(ir.variables([value]))
        for op in reversed(self.block):
            if isinstance(op, ir.Apply) and op.results[0] in found and _is_elementwise(op.function):
                found += ir.variables(op.operands())
        return found

    def only_scales(self, dy: Var) -> bool:
        """Whether it mentions `dy` once, and nothing else but constants."""
        uses = ir.use_counts(self.block, self.cotangents.values())
        made = {var for op in self.block for var in op.defined()}
        return self.only_operates_on(dy) and uses.keys() - made == {dy} and max(uses.values()) == 1


def inline_adjoint(op: ir.Apply, active: tuple[str, ...], dy: Operand, residuals: Residuals) -> Inlined:
    """The cotangents of the parameters `active`."""
    with contextlib.suppress(_NotStraight), residuals.code.nested() as block:
        evaluator = _Evaluator(op, dy, residuals)
        returned = evaluator.block(evaluator.adjoint.body(active))
        return Inlined(block, dict(zip(active, returned, strict=True)), evaluator.fresh, evaluator.has_complex_literal)
    with residuals.code.nested() as block:
        return Inlined(block, _Evaluator(op, dy, residuals).called(active), set())


def _is_elementwise(function: object) -> bool:
    is_mathematical = isinstance(function, np.ufunc) or getattr(function, "__module__", None) == "math"
    return is_mathematical or any(function is each for each in (abs, float, np.where)) or function in _OPERATORS


def _literal(operand: Operand) -> tuple[Any] | None:
    """Its value, if that is a plain one and is known."""
    if isinstance(operand, ir.Tuple) and all(items := [_literal(item) for item in operand.items]):
        return (tuple(item[0] for item in items if item),)
    return (operand.value,) if isinstance(operand, Const) and type(operand.value) in (*_PLAIN, tuple) else None


def _is_one(operand: Operand) -> bool:
    return ir.is_literal(operand, 1) or ir.is_literal(operand, 1.0)


class _Evaluator:
    def __init__(self, op: ir.Apply, dy: Operand, residuals: Residuals) -> None:
        assert op.rule is not None
        self.op, self.rule, self.dy, self.residuals, self.code = op, op.rule, dy, residuals, residuals.code
        self.adjoint = adjoint_of(op.rule)
        self.locals: dict[str, Operand] = {self.adjoint.cotangent: dy}
        self.fresh: set[Var] = set()
        self.has_complex_literal = False
        self.result: Operand = ir.Tuple(tuple(op.results)) if op.unpacks else op.results[0]
        self.operands: dict[str, Operand] = {self.adjoint.result: self.result}
        for name, parameter in self.adjoint.signature.parameters.items():
            given = tuple(operand for each, operand in zip(op.parameters, op.operands(), strict=True) if each == name)
            if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
                self.operands[name] = ir.Tuple(given)
            elif parameter.kind is not inspect.Parameter.VAR_KEYWORD:
                self.operands[name] = given[0] if given else Const(parameter.default)
        numbers = [number_of(operand) for operand in (*op.operands(), *op.results)]
        self.is_scalar = op.rule.elementwise and all(each.is_scalar and not each.has_dtype("c") for each in numbers)

    def called(self, active: tuple[str, ...]) -> dict[str, Operand]:
        formula, op = pruned(self.rule, active), self.op

        def argument(name: str, operand: Operand) -> Operand:
            if formula.needs[name] is Need.NOTHING:
                return Const(None)
            if formula.needs[name] is Need.VALUE or isinstance(operand, Const):
                return self.value(name, operand)
            return self.residuals.call(op, "form", metadata, UNKNOWN, operand)

        values, count = list(map(argument, op.parameters, op.operands())), len(op.args)
        args = (self.dy, argument(self.adjoint.result, self.result), *values[:count])
        results = [Var(UNKNOWN) for _ in active]
        keywords = dict(zip(op.kwargs, values[count:], strict=True))
        self.code.emit(ir.Apply(self.code.line, results, formula.function, args, keywords, unpacks=True, safe=True))
        return dict(zip(active, results, strict=True))

    # Statements

    def block(self, statements: list[Node]) -> list[Operand]:
        """Evaluate statements up to their `return`, and give what it returns."""
        for at, node in enumerate(statements):
            match node:
                case gast.Return(value=gast.Tuple(elts=parts)):
                    return [self.expression(part) for part in parts]
                case gast.If() if test := _literal(self.expression(node.test)):
                    return self.block([*(node.body if test[0] else node.orelse), *statements[at + 1 :]])
                case gast.Assign(targets=[target]):
                    self.assign(target, self.expression(node.value))
                case gast.Pass() | gast.Expr(value=gast.Constant()):
                    pass
                case _:
                    break
        raise _NotStraight

    def assign(self, target: Node, value: Operand) -> None:
        if isinstance(target, gast.Name):
            self.locals[target.id] = value
            if isinstance(value, Var) and value in self.fresh:
                value.hint = target.id
            self.fresh.difference_update(ir.variables([value]))
            return
        if not isinstance(target, gast.Tuple):
            raise _NotStraight
        if not isinstance(value, ir.Tuple) or len(value.items) != len(target.elts):
            parts = [Var(UNKNOWN) for _ in target.elts]
            self.code.emit(ir.Apply(self.code.line, parts, tuple, (value,), unpacks=True, safe=True))
            self.fresh.update(parts)
            value = ir.Tuple(tuple(parts))
        for part, item in zip(target.elts, value.items, strict=True):
            self.assign(part, item)

    # Expressions

    def expression(self, node: Node) -> Operand:
        read = metadata_read(node)
        if read and read[0] in self.operands and read[0] not in self.locals:
            return self.metadata(self.operands[read[0]], read[1])
        match node:
            case gast.Constant():
                self.has_complex_literal |= isinstance(node.value, complex)
                return Const(node.value)
            case gast.Name():
                return self.name(node.id)
            case gast.Tuple() | gast.List():
                return (ir.Tuple if isinstance(node, gast.Tuple) else ir.List)(tuple(map(self.expression, node.elts)))
            case gast.Slice():
                return ir.Slice(
                    tuple(self.expression(x) if x else Const(None) for x in (node.lower, node.upper, node.step))
                )
            case gast.BinOp():
                return self.operate(build.BINARY_OPERATORS[type(node.op)], node.left, node.right)
            case gast.UnaryOp():
                return self.operate(build.UNARY_OPERATORS[type(node.op)], node.operand)
            case gast.Compare(ops=[comparison], comparators=[right]) if type(comparison) in build.COMPARISONS:
                return self.operate(build.COMPARISONS[type(comparison)], node.left, right)
            case gast.Compare(ops=[gast.In() | gast.NotIn() as comparison], comparators=[right]):
                found = self.apply(operator.contains, self.expression(right), self.expression(node.left))
                return found if isinstance(comparison, gast.In) else self.apply(operator.not_, found)
            case gast.BoolOp(values=[first, *others]):
                value, rest = self.expression(first), gast.BoolOp(node.op, others) if others[1:] else others[0]
                arms = [lambda: self.expression(rest), lambda: value]
                return self.choose(value, *(arms if isinstance(node.op, gast.And) else arms[::-1]))
            case gast.IfExp():
                test = self.expression(node.test)
                return self.choose(test, lambda: self.expression(node.body), lambda: self.expression(node.orelse))
            case gast.Attribute():
                return self.attribute(self.expression(node.value), node.attr)
            case gast.Subscript():
                return self.subscript(node)
            case gast.Call() if all(keyword.arg for keyword in node.keywords):
                return self.call(node)
        raise _NotStraight

    def operate(self, function: Callable[..., object], *nodes: Node) -> Operand:
        args = [self.expression(node) for node in nodes]
        if function in (operator.mul, operator.truediv, operator.pow) and _is_one(args[1]):
            return args[0]
        if function is operator.mul and _is_one(args[0]):
            return args[1]
        asks_for_none = function in (operator.is_, operator.is_not) and ir.is_literal(args[1], None)
        if asks_for_none and (isinstance(args[0], ir.Container) or number_of(args[0]).members):
            return Const(function is operator.is_not)
        found = self.apply(function, *args)
        if isinstance(found, Var) and function in ARITHMETIC and function is not operator.pos:
            self.fresh.add(found)
        return found

    def apply(self, function: Callable[..., Any], *args: Operand, **kwargs: Operand) -> Operand:
        if (function in _OPERATORS or function is operator.contains) and all(known := list(map(_literal, args))):
            with contextlib.suppress(ArithmeticError, TypeError):
                return Const(function(*(each[0] for each in known if each)))
        result = Var(UNKNOWN if kwargs else _result_type(function, list(args)))
        self.code.emit(ir.Apply(self.code.line, [result], function, args, kwargs, safe=True))
        return result

    def choose(self, test: Operand, then: Callable[[], Operand], orelse: Callable[[], Operand]) -> Operand:
        if known := _literal(test):
            return then() if known[0] else orelse()
        result, arms, types = Var(UNKNOWN), [], []
        for arm in (then, orelse):
            with self.code.nested() as block:
                value = arm()
                if isinstance(value, ir.Aggregate) or not isinstance(test, Var):
                    raise _NotStraight
                self.code.assign(result, value)
            arms.append(block)
            types.append(ir.type_of(value))
        if isinstance(types[0], TypeUnion) and isinstance(types[1], TypeUnion):
            result.type = types[0] | types[1]
        assert isinstance(test, Var)
        self.code.emit(ir.If(self.code.line, test, arms[0], arms[1]))
        return result

    def attribute(self, owner: Operand, name: str) -> Operand:
        if isinstance(owner, Const) and isinstance(owner.value, ModuleType):
            return _constant(name, getattr(owner.value, name))
        return self.code.apply(getattr, ir.type_of(owner) if name == "T" else UNKNOWN, owner, name)

    def subscript(self, node: Node) -> Operand:
        index, name = self.expression(node.slice), node.value.id if isinstance(node.value, gast.Name) else ""
        is_operand = name in self.operands and name not in self.locals
        owner = self.operands[name] if is_operand else self.expression(node.value)
        if isinstance(index, Const) and type(index.value) is int:
            with contextlib.suppress(IndexError):
                if isinstance(owner, ir.Tuple | ir.List):
                    return self.value(name, owner.items[index.value]) if is_operand else owner.items[index.value]
                if isinstance(owner, Const) and type(owner.value) is tuple:
                    return Const(owner.value[index.value])
        return self.apply(operator.getitem, self.value(name, owner) if is_operand else owner, index)

    def call(self, node: Node) -> Operand:
        is_method = isinstance(node.func, gast.Attribute)
        callee = self.expression(node.func.value if is_method else node.func)
        args = [self.expression(arg) for arg in node.args]
        kwargs = {keyword.arg: self.expression(keyword.value) for keyword in node.keywords}
        if is_method and not (isinstance(callee, Const) and isinstance(callee.value, ModuleType)):
            return self.apply(ir.method(node.func.attr), callee, *args, **kwargs)
        if not isinstance(callee, Const):
            raise _NotStraight
        function = getattr(callee.value, node.func.attr) if is_method else callee.value
        if self.is_scalar and function is np.where:
            return self.choose(args[0], lambda: args[1], lambda: args[2])
        return self.apply(_SCALAR_FUNCTIONS.get(function, function) if self.is_scalar else function, *args, **kwargs)

    def name(self, name: str) -> Operand:
        if name in self.locals:
            return self.locals[name]
        if name in self.operands:
            return self.value(name, self.operands[name])
        function = self.adjoint.function
        if name in function.__code__.co_freevars:
            return _constant(name, function.__closure__[function.__code__.co_freevars.index(name)].cell_contents)
        if name in function.__globals__ or hasattr(builtins, name):
            return _constant(name, function.__globals__.get(name, getattr(builtins, name, None)))
        raise _NotStraight

    def value(self, name: str, operand: Operand) -> Operand:
        """An operand as the adjoint reads it under `name`."""
        value, is_data = self.residuals.value(operand, self.op), name in self.adjoint.varying
        value = self.residuals.promoted(value, operand, self.op.results) if is_data else value
        if self.rule.narrow or name == self.adjoint.result or not has_narrow_integers(operand, is_data):
            return value
        if is_data and isinstance(ir.type_of(operand), TypeUnion):
            # Kernels can compile this form.
            return self.apply(operator.add, value, Const(0.0))
        return self.apply(widened, value, Const(is_data))

    def metadata(self, operand: Operand, what: str) -> Operand:
        if what == "shapes" and isinstance(operand, ir.Aggregate):
            return ir.List(tuple(map(self.residuals.shape, operand.items)))
        found = number_of(operand)
        if found.members and not ir.is_list(operand):
            if what == "shape":
                return self.residuals.shape(operand)
            if what == "ndim" and found.ndim is not None:
                return Const(found.ndim)
            if what == "iscomplexobj" and found.has_dtype("c") == found.only_dtypes("c"):
                return Const(found.has_dtype("c"))
        functions: dict[str, Any] = {"shapes": shapes_of, "dtype": np.result_type}
        return self.residuals.call(self.op, what, functions.get(what) or getattr(np, what), UNKNOWN, operand)


def _constant(name: str, value: object) -> Const:
    return Const(value) if type(value) in _PLAIN or hasattr(value, "__name__") else Const(value, name)


def _result_type(function: Callable[..., object], args: list[Operand]) -> Type:
    if not _is_elementwise(function) or not all(isinstance(ir.type_of(arg), TypeUnion) for arg in args):
        return UNKNOWN
    try:
        found = inference.outcomes(function, args, {})
    except NotStatic:
        return UNKNOWN
    return number(*found) if all(number(each).members for each in found) else UNKNOWN
