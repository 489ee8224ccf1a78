"""From static code to the code that records its graph: the same loops and indices, on marks in place of floats."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pullback import ir
from pullback.ad.activity import active_variables
from pullback.api.sparse.calls import Call, curved_pairs, is_elementwise
from pullback.api.sparse.deciding import Decisions, is_check
from pullback.api.sparse.graph import Graph, Marks
from pullback.api.sparse.spreading import spread
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.types import INT, UNKNOWN, ListOf, Type, TypeUnion, number
from pullback.passes.dce import dce
from pullback.primitives.adjoints import adjoint_of

_ZERO, _NONE = Const(0), Const(None)


def unmarked(value: Any) -> Marks:
    if isinstance(value, list):
        return list(map(unmarked, value))
    return np.zeros(value.shape, np.int64) if isinstance(value, np.ndarray) else 0


def _through(op: ir.Apply, graph: Graph, values: Sequence[Any], marks: Sequence[Marks], result: Any) -> Marks:
    assert op.rule is not None
    found = spread(Call(graph, op.function, op.rule, op.parameters, list(op.kwargs), values, marks, result))
    return [each[()] for each in found] if isinstance(found, list) else found[()]


def _added(graph: Graph, old: Marks, marks: Marks) -> Marks:
    extra = max(np.ndim(marks) - np.ndim(old), 0)
    return graph.union(np.shape(old), old, np.reshape(marks, np.shape(marks)[extra:]))[()]


def _require_one_shape(a: Any, b: Any) -> None:
    if np.shape(a) != np.shape(b):
        raise ValueError("the arms of a branch give different shapes")


def _type_of_marks(type: Type) -> Type:
    if isinstance(type, ListOf):
        return ListOf(_of_number(type.item))
    return _of_number(type) if isinstance(type, TypeUnion) else UNKNOWN


def _of_number(type: TypeUnion) -> TypeUnion:
    return number(*(np.zeros((1,) * kind.ndim, np.int64) if kind.cls is np.ndarray else 0 for kind in type.members))


def _is_scalar(var: Var) -> bool:
    return isinstance(var.type, TypeUnion) and var.type.is_scalar


def marking(function: ir.Function, inputs: list[Var], decisions: Decisions, curved: bool, is_lean: bool) -> ir.Function:
    """A function of a graph, the parameters and the marks of `inputs`, which gives the marks of the results.

    If it `is_lean` it leaves out the writes that decide nothing, so its floats are of no use, and it may raise.
    """
    made = _Marking(function, inputs, decisions, curved, is_lean)
    own = [made.new(var) for var in inputs]
    made.run(function.body)
    results = ir.Tuple(tuple(map(made.of, function.results)))
    return dce(ir.Function("marks", [made.graph, *function.params, *own], made.code.block, [results], function.line))


class _Marking:
    """A number's mark is held as a set of variables until it is stored, so arithmetic on numbers leaves no code."""

    def __init__(
        self, function: ir.Function, inputs: list[Var], decisions: Decisions, curved: bool, is_lean: bool
    ) -> None:
        self.active = active_variables(function, inputs, ir.variables(function.results))
        if any(number_of(var).has_dtype("c") for var in self.active):
            raise NotStatic("a pattern is followed through static code only for real values")
        self.code, self.graph = ir.Builder(function.line), Var(UNKNOWN, "graph")
        self.joined, self.curved = decisions.joined, curved
        self.kept = decisions.aliases(decisions.values) if is_lean else None
        self.sets: dict[Var, frozenset[Var]] = {}
        # What the enclosing blocks have done already: the node for each set, and the pairs that are noted.
        self.known: dict[object, Atom] = {}
        # Inside a joined branch a write may not happen, so the old mark stays too.
        self.is_unsure = False

    def new(self, var: Var) -> Var:
        made = Var(_type_of_marks(var.type))
        self.sets[var] = frozenset([made])
        return made

    def set_of(self, operand: Operand) -> frozenset[Var]:
        return self.sets.get(operand, frozenset()) if isinstance(operand, Var) else frozenset()

    def node(self, marks: frozenset[Var]) -> Atom:
        if len(marks) < 2:
            return next(iter(marks), _ZERO)
        if marks not in self.known:
            self.known[marks] = self.code.apply(
                ir.method("join"), INT, self.graph, *sorted(marks, key=lambda x: x.serial)
            )
        return self.known[marks]

    def of(self, operand: Operand) -> Any:
        """Its marks, with zeros for what is constant."""
        if isinstance(operand, ir.Aggregate):
            return operand.with_items(map(self.of, operand.items))
        if self.set_of(operand) or (isinstance(operand, Var) and _is_scalar(operand)) or operand is ir.UNDEF:
            return self.node(self.set_of(operand))
        return self.code.apply(unmarked, _type_of_marks(ir.type_of(operand)), operand)

    def _varies(self, operand: Operand) -> bool:
        return any(map(self.set_of, ir.variables([operand], shapes=False)))

    @contextlib.contextmanager
    def _nested(self) -> Iterator[ir.Block]:
        outer, self.known = self.known, dict(self.known)
        with self.code.nested() as block:
            yield block
        self.known = outer

    def run(self, block: ir.Block) -> None:
        for op in block:
            self.code.line = op.line
            if isinstance(op, ir.Apply):
                self._apply(op)
            elif isinstance(op, ir.Load):
                self._load(op)
            elif isinstance(op, ir.Store | ir.Append):
                self._write(op)
            elif isinstance(op, ir.If) and not is_check(op):
                self._both(op) if op in self.joined else self._if(op)
            elif isinstance(op, ir.Loop):
                self._loop(op)
            elif isinstance(op, ir.CustomVJP):
                if op.gradients:
                    raise NotStatic("a rule of the user's has no pattern")
                self.code.emit(op)
            elif isinstance(op, ir.Raise):
                self.code.emit(op)
            self.prepare(op.defined())

    def prepare(self, variables: Sequence[Var]) -> None:
        """An array that is constant now needs marks all the same if active values are stored in it later."""
        for var in variables:
            if var in self.active and not _is_scalar(var) and var not in self.sets:
                self.sets[var] = frozenset([self.of(var)])

    def _apply(self, op: ir.Apply) -> None:
        if op.effect:
            raise NotStatic("the code has an effect")
        self.code.emit(ir.replaced(op, safe=True))
        if op.rule is None or self.active.isdisjoint(op.results):
            return
        operands, varying = op.operands(), adjoint_of(op.rule).varying
        moving = [at for at, name in enumerate(op.parameters) if name in varying and self._varies(operands[at])]
        if not moving:
            return
        are_numbers = all(
            isinstance(x, Const) or (isinstance(x, Var) and _is_scalar(x)) for x in (*operands, *op.results)
        )
        if are_numbers and (is_elementwise(op.function, op.rule) or op.rule.linearity):
            sets = list(map(self.set_of, operands))
            self.sets |= dict.fromkeys(op.results, frozenset().union(*(sets[at] for at in moving)))
            for a, b in curved_pairs(op.function, op.rule, moving) if self.curved else ():
                if (sets[a], sets[b]) not in self.known:
                    self.code.mutate(ir.method("pair"), self.graph, self.node(sets[a]), self.node(sets[b]))
                    self.known[sets[a], sets[b]] = _NONE
            return
        marks = ir.Tuple(tuple(self.of(x) if at in moving else _NONE for at, x in enumerate(operands)))
        result = ir.Tuple(tuple(op.results)) if op.unpacks else op.results[0]
        through = functools.update_wrapper(functools.partial(_through, op), _through, ["__name__"])
        args = (self.graph, ir.Tuple(tuple(operands)), marks, result)
        self.code.emit(ir.Apply(op.line, list(map(self.new, op.results)), through, args, unpacks=op.unpacks))

    def _load(self, op: ir.Load) -> None:
        self.code.emit(ir.replaced(op, safe=True))
        if op.base in self.sets and op.result in self.active:
            self.code.emit(ir.replaced(op, base=self.of(op.base), result=self.new(op.result), safe=True))

    def _write(self, op: ir.Store | ir.Append) -> None:
        if self.kept is None or op.base in self.kept or ir.is_list(op.base):
            self.code.emit(op)
        if op.base not in self.sets:
            return
        base = self.of(op.base)
        if isinstance(op, ir.Append):
            self.code.emit(ir.Append(op.line, base, self.of(op.value)))
            return
        target = _of_number(op.target)
        if not (op.sign or self.is_unsure):
            value = self.of(op.value)
        elif not self._varies(op.value):
            return
        else:
            self.code.emit(ir.Load(op.line, old := Var(target), base, op.index, op.basic, safe=True))
            is_one = target.is_scalar and isinstance(op.value, Var) and _is_scalar(op.value)
            value = (
                self.node(self.set_of(op.value) | {old})
                if is_one
                else self.code.apply(_added, target, self.graph, old, self.of(op.value))
            )
        self.code.emit(ir.Store(op.line, base, op.index, value, target, op.basic))

    def _if(self, op: ir.If) -> None:
        merged, arms = {var: self.new(var) for var in op.merged() if var in self.active}, []
        for arm in op.blocks():
            with self._nested() as block:
                self.run([each for each in arm if not isinstance(each, ir.Copy)])
                copies = [each for each in arm if isinstance(each, ir.Copy)]
                copies += [ir.Copy(x.line, merged[x.result], self.of(x.source)) for x in copies if x.result in merged]
                arms.append(block + copies)
        self.code.emit(ir.If(op.line, op.test, *arms))

    def _both(self, op: ir.If) -> None:
        outer, self.is_unsure = self.is_unsure, True
        self.run([each for arm in op.blocks() for each in arm if not isinstance(each, ir.Copy)])
        self.is_unsure = outer
        copies: list[ir.Block] = [[each for each in arm if isinstance(each, ir.Copy)] for arm in op.blocks()]
        self.code.emit(ir.If(op.line, op.test, *copies))
        for var in op.merged():
            given = (x.source for arm in copies for x in arm if isinstance(x, ir.Copy) and x.result is var)
            sources = [source for source in given if source is not ir.UNDEF]
            if number_of(var).may_be_array and len(sources) == 2:
                self.code.mutate(_require_one_shape, *sources)
            if var not in self.active:
                continue
            if _is_scalar(var):
                self.sets[var] = frozenset().union(*map(self.set_of, sources))
            else:
                marks = self.code.apply(_added, _type_of_marks(var.type), self.graph, *map(self.of, (sources * 2)[:2]))
                self.sets[var] = frozenset([marks])

    def _loop(self, op: ir.Loop) -> None:
        carried = [carry for carry in op.carried if carry.param in self.active]
        starts = [(self.of(carry.initial), self.new(carry.param)) for carry in carried]
        with self._nested() as body:
            self.run(op.body)
            nexts = [self.of(carry.next) for carry in carried]
        own = [
            ir.Carry(param, initial, following, self.new(carry.result))
            for carry, (initial, param), following in zip(carried, starts, nexts, strict=True)
        ]
        self.code.emit(ir.replaced(op, carried=[*map(ir.replaced, op.carried), *own], body=body, safe=True))
