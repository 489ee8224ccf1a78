"""Forward mode: the same operations, each followed by those that compute its tangent.

The result is ordinary IR, so it is printed, compiled and differentiated in reverse like any other.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable
from typing import Any, assert_never

import numpy as np

from pullback import ir
from pullback.ad.activity import active_variables
from pullback.ad.widening import has_narrow_integers, is_promoted
from pullback.errors import DifferentiationError, NotStatic, describe
from pullback.frontend.builder import Builder, Diverges
from pullback.frontend.facts import Restart
from pullback.frontend.iteration import all_items
from pullback.frontend.numerics import as_atom
from pullback.frontend.statements import UPCALLS, formula_builder
from pullback.frontend.values import Items, Value, is_number
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import ArrayType, ListOf, Type, TypeUnion
from pullback.passes.aliases import Hazards
from pullback.passes.decompose import decomposed, in_parts
from pullback.primitives.adjoints import Need, adjoint_of, parameter_names, pruned
from pullback.primitives.registry import Linearity, Rule

_FLOAT = np.dtype(float)
_ZERO = Const(0.0)


def tangent_type(type: Type) -> Type:
    if isinstance(type, ListOf):
        return ListOf(tangent_type(type.item))  # type: ignore[arg-type]
    assert isinstance(type, TypeUnion)
    return TypeUnion(
        frozenset(ArrayType(np.ndarray if kind.ndim else np.float64, _FLOAT, kind.ndim) for kind in type.members)
    )


def tangent_hint(var: Var) -> str:
    """Not `dx`, which is the name of a cotangent when this code is differentiated in reverse."""
    return var.hint and f"{var.hint}_dot"


def tangent_variable(var: Var) -> Var:
    made = Var(tangent_type(var.type), tangent_hint(var))
    made.named, made.like = var.named, var.like
    return made


def _is_unbound(op: ir.Apply) -> bool:
    return isinstance(op.function, ir.Unbound)


def _only_reads(op: ir.Op) -> bool:
    return isinstance(op, ir.Load) or (isinstance(op, ir.Apply) and not op.effect and not _is_unbound(op))


def _fits(formula: Rule, op: ir.Apply) -> bool:
    try:
        parameter_names(formula, op.function, len(op.args), tuple(op.kwargs))
    except DifferentiationError:
        return False
    return True


class _Formulas:
    """Lowers the text of rules, without the steps that a person would leave out."""

    def __init__(self, line: ir.Line) -> None:
        self.code = formula_builder(line, UPCALLS._replace(apply=self._apply))
        self.makers: dict[Value, ir.Apply] = {}
        # For an elementwise result, the shapes that were broadcast to make it.
        self.covers: dict[Var, frozenset[Var]] = {}

    def covered(self, operand: Operand) -> frozenset[Var]:
        if not isinstance(operand, Var) or number_of(operand).ndim == 0:
            return frozenset()
        return self.covers.get(operand) or frozenset([operand.like])

    def _apply(self, code: Builder, function: Callable[..., Any], args: list[Value], kwargs: dict[str, Value]) -> Value:
        if function is operator.pow and isinstance(args[1], Const) and args[1].value == 1:
            return args[0]
        if function is operator.add and (negation := self.makers.get(args[1])) and negation.function is operator.neg:
            function, args = operator.sub, [args[0], negation.args[0]]
        if function is np.where and all(is_number(arg) and number_of(arg).is_scalar for arg in args):
            return code.choose(as_atom(code, args[0]), lambda: args[1], lambda: args[2])
        result = UPCALLS.apply(code, function, args, kwargs)
        op = code.block[-1] if code.block else None
        if isinstance(op, ir.Apply) and op.results == [result] and result not in self.makers:
            self.makers[result], op.safe = op, True
            if op.rule and op.rule.elementwise:
                self.covers[op.results[0]] = frozenset().union(*map(self.covered, op.operands()))
        return result


class JVPTransform:
    """`inputs` are the parameters that have a tangent. Only what leads to `outputs` gets one.

    If the result `is_final`, no reverse pass will be made of it, and it may hold calls that have no rule.
    """

    def __init__(self, entry: ir.Function, inputs: list[Var], outputs: list[Var], is_final: bool = True) -> None:
        ops, self.is_final = ir.all_ops(entry), is_final
        self.active, self.hazards = active_variables(entry, inputs, outputs), Hazards(entry, False)
        defined = [*entry.params, *(var for op in ops for var in op.defined())]
        if any(kind.dtype.kind in "fc" and kind.dtype != _FLOAT for var in defined for kind in number_of(var).members):
            raise NotStatic("forward mode is static only in float64")
        self.targets = ir.written_roots(entry.body)
        self.formulas = _Formulas(entry.line)
        self.code = self.formulas.code
        self.tangents: dict[Var, Atom] = {}
        self._merged: dict[Var, Var] = {}
        self._functions: dict[ir.Function, ir.Function] = {}
        self._handed_out: set[Atom] = set()
        # What the reverse rules of solvers read.
        self._links: set[Var] = set()

    def run(self, block: ir.Block) -> None:
        """Add a block and its tangents to `code.block`."""
        for _, group in itertools.groupby(block, lambda op: op.line if _only_reads(op) else op):
            ops = list(group)
            # The values of one line come before their tangents, so that each can be printed as one expression.
            self.code.block.extend(filter(_only_reads, ops))
            for op in ops:
                self.code.line = op.line
                try:
                    self._step(op)
                except (Restart, Diverges):
                    raise NotStatic("the tangent of a step has no fixed type") from None
                self.prepare(op.defined())

    def _step(self, op: ir.Op) -> None:
        match op:
            case ir.Apply(function=ir.Unbound() as function):
                self._solve(op, function)
            case ir.Apply():
                self._apply(op)
            case ir.Load():
                self._load(op)
            case ir.Store():
                self._store(op)
            case ir.Append():
                self._append(op)
            case ir.Copy():
                self._copy(op)
            case ir.CustomVJP():
                self._override(op)
            case ir.If():
                self._if(op)
            case ir.Loop():
                self._loop(op)
            case ir.Call():
                self._call(op)
            case ir.Discard() | ir.Raise():
                self.code.block.append(op)
            case ir.Product() | ir.Invoke() | ir.Push() | ir.Pop():
                raise TypeError(f"{type(op).__name__} has no tangent")
            case _:
                assert_never(op)

    def prepare(self, variables: list[Var]) -> None:
        """An array that is constant now needs a tangent all the same if an active value is stored in it later."""
        for var in variables:
            if var in self.targets and var in self.active and var not in self.tangents:
                self._define(var, self.definite(var))

    def definite(self, operand: Operand) -> Any:
        """A tangent, with zeros for what is constant."""
        if isinstance(operand, ir.Aggregate):
            return operand.with_items(map(self.definite, operand.items))
        if operand in self.tangents:
            return self.tangents[operand]
        if isinstance(operand, Const):
            return Const(np.zeros(operand.value.shape)) if np.ndim(operand.value) else _ZERO
        if isinstance(operand.type, ListOf):
            if operand not in self.targets:
                raise NotStatic("a constant list is joined with active values")
            return self.code.simple(list, tangent_type(operand.type))
        if number_of(operand).ndim == 0:
            return _ZERO
        dtype = {} if number_of(operand).only_dtypes("f") else {"dtype": Const(float)}
        return self.code.apply(np.zeros_like, [operand], dtype)

    def owned(self, operand: Atom) -> Atom:
        """A tangent that shares memory with nothing else."""
        tangent: Atom = self.definite(operand)
        if number_of(tangent).is_scalar or isinstance(getattr(tangent, "type", None), ListOf):
            return tangent
        if tangent in self._handed_out or not self._is_fresh(tangent):
            tangent = self.code.compute(np.copy, tangent)
        self._handed_out.add(tangent)
        return tangent

    def _is_fresh(self, tangent: Atom) -> bool:
        maker = self.formulas.makers.get(tangent)
        return maker is not None and not maker.may_view

    def _define(self, var: Var, tangent: Atom) -> None:
        if isinstance(tangent, Var) and not tangent.named and tangent in self.formulas.makers:
            tangent.hint, tangent.named, tangent.like = tangent_hint(var), var.named, var.like
            self.formulas.covers.pop(tangent, None)
        self.tangents[var] = tangent

    def _varies(self, operand: Operand) -> bool:
        return any(var in self.tangents for var in ir.variables([operand], shapes=False))

    def _apply(self, op: ir.Apply) -> None:
        if op.effect:
            self.code.block.append(op)
        if op.rule is None or self.active.isdisjoint(op.results):
            return
        operands, varying = op.operands(), adjoint_of(op.rule).varying
        moving = [at for at, name in enumerate(op.parameters) if name in varying and self._varies(operands[at])]
        if not moving:
            return
        way = op.rule.tangent_rule
        if way is None or (isinstance(way, Rule) and not _fits(way, op) and decomposed(op)):
            self._by_parts(op)
            return
        if way is Linearity.LINEAR:
            given = zip(op.parameters, operands, strict=True)
            shares = [self._again(op, [self.definite(each) if name in varying else each for name, each in given])]
        else:
            shares = [self._share(op, way, at) for at in moving]
        parts = [all_items(self.code, share) if op.unpacks else [share] for share in shares]
        for result, (total, *others) in zip(op.results, zip(*parts, strict=True), strict=True):
            for share in others:
                total = self.code.compute(operator.add, total, share)
            if result in self.active:
                self._define(result, self._fitted(op, result, total))
        # NumPy raises here only for shapes, as the tangent then does too. So a value that only `hvp` ignores can go.
        if not op.unpacks and all(issubclass(kind.cls, np.ndarray | np.generic) for kind in number_of(result).members):
            op.safe = op.safe or op.rule.elementwise or isinstance(way, Linearity)

    def _by_parts(self, op: ir.Apply) -> None:
        """The value is still the function's own. Its decomposition gives only the tangent."""
        block = in_parts(op, again := Var(op.results[0].type))
        if block is None or any(isinstance(each, ir.Store | ir.Append) for each in ir.walk(block)):
            raise NotStatic(f"the tangent of {describe(op.function)} comes from transposing its adjoint")
        params = ir.free_variables(block)
        inputs = [var for var in params if var in self.tangents]
        self.active |= active_variables(ir.Function("", params, block, [again], op.line), inputs, [again])
        self.run(block)
        self._define(op.results[0], self._fitted(op, op.results[0], self.definite(again)))

    def _again(self, op: ir.Apply, operands: list[Operand], *leading: Value, function: Any = None) -> Value:
        count = len(op.args)
        args, kwargs = [*leading, *operands[:count]], dict(zip(op.kwargs, operands[count:], strict=True))
        return self.code.call(Const(function), args, kwargs) if function else self.code.apply(op.function, args, kwargs)

    def _share(self, op: ir.Apply, way: Linearity | Rule, at: int) -> Value:
        operands = op.operands()
        tangent = self.definite(operands[at])
        if not isinstance(way, Rule):
            return self._again(op, [*operands[:at], tangent, *operands[at + 1 :]])
        try:
            names = parameter_names(way, op.function, len(op.args), tuple(op.kwargs))
        except DifferentiationError as error:
            raise NotStatic(error.reason) from None
        formula = pruned(way, (names[at],))
        operands = [
            self._widened(op, way, operand, name in adjoint_of(way).varying)
            if formula.needs[name] is Need.VALUE
            else operand
            for name, operand in zip(names, operands, strict=True)
        ]
        result = Items(tuple, tuple(op.results)) if op.unpacks else op.results[0]
        nameless = [var for var in ir.variables([*operands, tangent, *op.results]) if not var.hint]
        try:
            with self.code.nested() as (block, _):
                share = all_items(self.code, self._again(op, operands, tangent, result, function=formula.function))[0]
                share = Items(tuple, tuple(all_items(self.code, share))) if op.unpacks else share
        except NotStatic:
            if not (self.is_final and way.elementwise) or op.kwargs:
                raise
            share = Var(tangent_type(op.results[0].type))
            args = (tangent, op.results[0], *operands)
            block = [ir.Apply(op.line, [share], formula.function, args, unpacks=True, safe=True)]
        self.code.block += block
        # The names of a rule's parameters and results say nothing about the user's values.
        for var in [
            *nameless,
            *([share] if isinstance(share, Var) and share in self.formulas.makers and share is not tangent else []),
        ]:
            var.hint, var.named = "", False
        return share

    def _widened(self, op: ir.Apply, rule: Rule, operand: Operand, is_data: bool) -> Any:
        if is_data and is_promoted(operand, op.results):
            return self.code.compute(operator.mul, operand, Const(np.float64(1)))
        if rule.narrow or not has_narrow_integers(operand, is_data):
            return operand
        if not is_data or not is_number(operand):
            raise NotStatic("the tangent of a step reads narrow integers that are not plain data")
        return self.code.compute(operator.add, operand, _ZERO)

    def _fitted(self, op: ir.Apply, result: Var, tangent: Atom) -> Atom:
        """A tangent with the shape of its result, and with memory of its own if either is written to."""
        assert op.rule is not None
        if not is_number(tangent) or number_of(tangent).has_dtype("c"):
            raise NotStatic("the tangent of a step has no fixed type")
        covered = self.formulas.covered(tangent)
        is_full = result.like in covered or all(self.formulas.covered(each) <= covered for each in op.operands())
        if op.rule.elementwise and not is_full:
            tangent = self.code.compute(operator.add, tangent, self.code.compute(np.zeros_like, result))
        is_written = any(map(self.hazards.is_written, ir.variables([result, *op.operands()], shapes=False)))
        is_new = self._is_fresh(tangent) and tangent not in self.tangents.values() if is_written else True
        if not is_new and number_of(result).may_be_array and not op.may_view:
            tangent = self.code.compute(np.copy, tangent)
        return tangent

    def _load(self, op: ir.Load) -> None:
        if op.base in self.tangents and op.result in self.active:
            self.tangents[op.result] = result = tangent_variable(op.result)
            self.code.block.append(dataclasses.replace(op, result=result, base=self.definite(op.base), safe=True))

    def _store(self, op: ir.Store) -> None:
        self.code.block.append(op)
        if op.base in self.tangents and (self._varies(op.value) or not op.sign):
            value = self.tangents.get(op.value, _ZERO)  # type: ignore[arg-type]
            value = self.definite(op.value) if isinstance(op.base.type, ListOf) else value
            changes = {"target": tangent_type(op.target), "fits": op.fits and value is not _ZERO}
            self.code.block.append(dataclasses.replace(op, base=self.definite(op.base), value=value, **changes))  # type: ignore[arg-type]

    def _append(self, op: ir.Append) -> None:
        self.code.block.append(op)
        if op.base in self.tangents:
            self.code.block.append(ir.Append(op.line, self.definite(op.base), self.definite(op.value)))

    def _copy(self, op: ir.Copy) -> None:
        self.code.block.append(op)
        if op.result in self.active:
            self.tangents[op.result] = self._merged.setdefault(op.result, tangent_variable(op.result))
            self.code.block.append(ir.Copy(op.line, self._merged[op.result], self.definite(op.source)))

    def _solve(self, op: ir.Apply, function: ir.Unbound) -> None:
        moving = [arg for arg in op.args if arg in self.tangents]
        if not self.is_final or any(map(ir.is_list, moving)):
            raise NotStatic("a solver's tangent is differentiated again, or is that of a list")
        *results, link = op.results
        own = {var: tangent_variable(var) for var in results if number_of(var).has_dtype("f")}
        args, pushing = (*op.args, *map(self.definite, moving)), function.pushing([arg in moving for arg in op.args])
        self.code.block.append(ir.Apply(op.line, [*results, *own.values()], pushing, args, unpacks=True))
        self._links.add(link)
        self.tangents |= own

    def _override(self, op: ir.CustomVJP) -> None:
        if not self._links.isdisjoint(op.residuals()):
            self.code.block.append(ir.CustomVJP(op.line, op.results, op.values))
            pairs = zip(op.results, op.values, strict=True)
            self.tangents |= {result: self.tangents[value] for result, value in pairs if result in self.active}
            return
        if op.gradients and not self.active.isdisjoint(op.results):
            raise NotStatic("a rule of the user's is transposed for forward mode")
        self.code.block.append(op)

    def _apart(self, block: ir.Block, finish: Callable[[], Any] = lambda: None) -> tuple[ir.Block, Any]:
        with self.code.nested() as (made, _):
            self.run(block)
            return made, finish()

    def _if(self, op: ir.If) -> None:
        self.code.block.append(ir.If(op.line, op.test, self._apart(op.then)[0], self._apart(op.orelse)[0]))

    def _loop(self, op: ir.Loop) -> None:
        carried = [carry for carry in op.carried if carry.param in self.active]
        initials = [self.definite(carry.initial) for carry in carried]
        for carry in carried:
            self.tangents |= {var: tangent_variable(var) for var in (carry.param, carry.result)}
        body, followings = self._apart(op.body, lambda: [self.definite(carry.next) for carry in carried])
        tangents = [
            ir.Carry(self.definite(carry.param), initial, following, self.definite(carry.result))
            for carry, initial, following in zip(carried, initials, followings, strict=True)
        ]
        self.code.block.append(dataclasses.replace(op, carried=[*op.carried, *tangents], body=body))

    def _call(self, op: ir.Call) -> None:
        callee = op.function
        params = [at for at, param in enumerate(callee.params) if param in self.active]
        results = [at for at, result in enumerate(callee.results) if result in self.active]
        args = [*op.args, *(self.definite(op.args[at]) for at in params)]
        if callee not in self._functions:
            own = {callee.params[at]: tangent_variable(callee.params[at]) for at in params}
            made = self._functions[callee] = dataclasses.replace(callee, params=[*callee.params, *own.values()])
            outer, self.tangents = self.tangents, dict(own)
            made.body, tangents = self._apart(
                callee.body, lambda: [self.definite(callee.results[at]) for at in results]
            )
            made.results, self.tangents = [*callee.results, *tangents], outer
        extra = {op.results[at]: tangent_variable(op.results[at]) for at in results}
        self.tangents |= extra
        self.code.block.append(ir.Call(op.line, [*op.results, *extra.values()], self._functions[callee], args))
