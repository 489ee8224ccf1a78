"""The reverse pass: the adjoint of each operation, last first."""

from __future__ import annotations

import inspect

import gast
import numpy as np

from pullback.analysis.activity import flows
from pullback.ir import nodes as ir
from pullback.ir.nodes import Const, Operand, Pack, Var, number_of, unique
from pullback.ir.types import ListOf
from pullback.ops import scatter_add, spread, structures, take_overwritten
from pullback.rules.adjoints import adjoint_of
from pullback.structs import struct
from pullback.syntax import build, folding
from pullback.syntax.build import Node
from pullback.transform import simplify
from pullback.transform.accumulation import Accumulator, Held, cotangent_name, is_buffer
from pullback.transform.forward import ForwardWriter, Links
from pullback.transform.inlining import inline_adjoint
from pullback.transform.residuals import Residuals


@struct
class Convention:
    """How a function's `back` is called: `back(*cotangents of seeds, *cotangents of buffers)`.

    It adds into the cotangents of `buffers`, which makes `x[i]` O(1) through calls, and returns those of `values`.
    """

    seeds: list[int]
    buffers: list[int]
    values: list[int]

    @property
    def has_back(self) -> bool:
        return bool(self.buffers or (self.seeds and self.values))


def convention(function: ir.Function, active: set[Var], buffered: set[Var] | None = None) -> Convention:
    """By default every array and list is a buffer."""
    seeds = [at for at, result in enumerate(function.results) if result in active]
    params = [(at, param) for at, param in enumerate(function.params) if param in active]
    buffers = [at for at, param in params if is_buffer(param) and (buffered is None or param in buffered)]
    return Convention(seeds, buffers, [at for at, _ in params if at not in buffers])


def indexed_roots(function: ir.Function) -> set[Var]:
    """The variables whose cotangents are updated piece by piece."""
    ops = list(ir.walk(function.body))
    bases = {op.base for op in ops if isinstance(op, ir.Load | ir.Store)}
    return bases.union(ir.variables(arg for op in ops if isinstance(op, ir.Call) for arg in op.args))


def _is_complex(*operands: Operand) -> bool:
    atoms = (atom for operand in operands for atom in (operand.items if isinstance(operand, Pack) else [operand]))
    return any(_is_complex(atom) if isinstance(atom, Pack) else number_of(atom).has_dtype("c") for atom in atoms)


class Reverser(Accumulator):
    def __init__(self, function: ir.Function, active: set[Var], residuals: Residuals) -> None:
        super().__init__(function, active, residuals)
        self.links = Links()
        self.indexed = indexed_roots(function)

    def block(self, block: ir.Block) -> None:
        for op in reversed(block):
            start = len(self.statements)
            getattr(self, f"_{type(op).__name__.lower()}", lambda _: None)(op)
            self.speller.at(op.line, self.statements[start:])

    def _apart(self) -> list[Node]:
        """Start a new list of statements, and give back the one that was in progress."""
        outer, self.statements = self.statements, []
        return outer

    def _apply(self, op: ir.Apply) -> None:
        if op.rule is None or not any(result in self.held for result in op.results):
            for result in op.results:
                self.held.pop(result, None)
            return
        adjoint = adjoint_of(op.rule)
        given = list(zip(op.parameters, op.operands(), strict=True))
        active = tuple(name for name in adjoint.varying if any(n == name and self.is_active(o) for n, o in given))
        if op.unpacks:
            dy = build.tuple_of(self._part(result) for result in op.results)
        else:
            dy = cotangent_name(op.results[0])
        inlined = inline_adjoint(op, active, dy, self.residuals)
        held = Held.SHARED
        if not op.unpacks:
            lazy = op.rule.elementwise and inlined.broadcasts
            _, held = self.take(op.results[0], Held.UNSPREAD if lazy else Held.SHARED)  # type: ignore[misc]
        self.statements += inlined.statements
        is_complex = _is_complex(*op.operands(), *op.results) or inlined.has_complex_literal
        uses = build.names_in([*inlined.statements, *inlined.cotangents.values()])
        for name, value in inlined.cotangents.items():
            operands = tuple(operand for each, operand in given if each == name)
            is_variadic = adjoint.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            operand = Pack("tuple", operands) if is_variadic else operands[0]
            if name in op.rule.sequences and isinstance(operand, Var) and not isinstance(operand.type, ListOf):
                value = self.speller.call(np.asarray, value)
            if op.rule.elementwise and not is_variadic:
                hands_over = held is Held.OWNED and uses == [dy.id] and operand.type == op.results[0].type  # type: ignore[union-attr]
                self._add_elementwise(
                    op, operand, value, Held.OWNED if hands_over else min(held, Held.SHARED), is_complex
                )
            else:
                self.add(operand, value, None, is_complex, op.results[0])

    def _part(self, result: Var) -> Node:
        if not number_of(result).has_dtype("fc"):
            return build.constant(None)
        taken = self.take(result)
        return taken[0] if taken else self.zeros(result)

    def _add_elementwise(self, op: ir.Apply, operand: Operand, value: Node, held: Held, is_complex: bool) -> None:
        result, unspread = op.results[0], held is Held.UNSPREAD
        known = Held.OWNED if held is Held.OWNED else None
        if unspread:
            full = {var.name for var in ir.variables([*op.operands(), result]) if var.like is result.like}
            unspread = full.isdisjoint(self.residuals.stands_for(name) for name in build.names_in(value))
        if number_of(result).ndim == 0 or getattr(operand, "like", None) is result.like:
            self.add(operand, value, Held.UNSPREAD if unspread else known, is_complex, result)
            return
        if unspread:
            value = self.speller.call(spread, value, self.residuals.shape(result))
        self.add(operand, self.summed_to(operand, value, number_of(result).is_array), known, is_complex, result)

    def _load(self, op: ir.Load) -> None:
        taken = (
            None
            if op.is_view
            else self.take(op.result, Held.SHARED if isinstance(op.base.type, ListOf) else Held.UNSPREAD)
        )
        if taken is None or op.index is None:
            return
        place = self.place(op.base)
        if isinstance(op.base.type, ListOf):
            self.statements.append(
                gast.Expr(self.speller.call(structures.add_item, place, self._position(op), taken[0]))
            )
        elif op.basic:
            self.add_to(build.subscript(place, self.residuals.value(op.index, op, as_index=True)), taken[0])
        else:
            self.statements.append(
                gast.Expr(self.speller.call(scatter_add, place, self.residuals.value(op.index, op), taken[0]))
            )

    def _position(self, op: ir.Load | ir.Store | ir.Append) -> Node:
        """The position in a list that `op` touched, counted from the start."""
        index = Const(-1) if isinstance(op, ir.Append) else op.index
        assert index is not None
        if isinstance(index, Const) and index.value >= 0:
            return self.speller.operand(index)
        length = self.speller.call(len, build.name(op.base.name))
        value = build.expression(
            "n - 1" if isinstance(op, ir.Append) else "i % n", i=self.speller.operand(index), n=length
        )
        return self.residuals.extra(op, "position", "position", value)

    def _append(self, op: ir.Append | ir.Store) -> None:
        if op.base in self.held and (self.is_active(op.value) or isinstance(op, ir.Store)):
            place, position = self.place(op.base), self._position(op)
            if number_of(op.value).is_scalar:
                popped = build.expression("place.pop(position, 0.0)", place=place, position=position)
            else:
                popped = self.speller.call(structures.pop_item, place, position, self.residuals.shape(op.value))
            self._pass_on(op, popped, Held.SHARED)

    def _pass_on(self, op: ir.Append | ir.Store, value: Node, held: Held | None) -> None:
        if self.is_active(op.value):
            self.add(op.value, value, held, _is_complex(op.base))
        else:
            self.statements.append(gast.Expr(value))

    def _store(self, op: ir.Store) -> None:
        if isinstance(op.base.type, ListOf):
            self._append(op)
            return
        if self.views.root(op.base) not in self.held or (op.sign and not self.is_active(op.value)):
            return
        place = self.place(op.base)
        if op.basic:
            whole = isinstance(op.index, Const) and op.index.value is ...
            part = build.subscript(place, self.residuals.value(op.index, op, as_index=True))
            value = build.expression("part.copy()", part=place if whole else part) if op.target.may_be_array else part
            value = self.temporary(value) if self.is_active(op.value) else value
            if not op.sign and not op.is_first:
                self.emit("part = 0.0", part=part)
            if not self.is_active(op.value):
                return
        else:
            value = self.speller.call(take_overwritten, place, self.residuals.value(op.index, op))
            if not self.is_active(op.value):
                self.statements.append(gast.Expr(value))
                return
            value = self.temporary(value)
        if op.target.may_be_array and not op.fits:
            value = self.summed_to(op.value, value, op.target.is_array)
        owned = Held.SHARED if _is_complex(op.value, op.base) else Held.OWNED
        self.add(op.value, folding.negated(value) if op.sign < 0 else value, owned, _is_complex(op.base), op.base)

    def _product(self, op: ir.Product) -> None:
        if op.result not in self.held:
            return
        arrays = self.place(op.result), build.name(op.left.name), build.name(op.right.name)
        (dy, left, right), (a, b) = map(self.speller.matrix, arrays, op.places), op.flips
        for var, at, factors in (
            (op.left, op.places[1], (right, dy, b, True) if a else (dy, right, False, not b)),
            (op.right, op.places[2], (dy, left, True, a) if b else (left, dy, not a, False)),
        ):
            if var in self.active:
                args = [each if isinstance(each, gast.AST) else build.constant(each) for each in (*factors, True)]
                target = self.speller.matrix(self.place(var), at)
                self.statements.append(gast.Expr(build.call(build.name("gemm"), target, *build.copy_tree(args))))

    def _override(self, op: ir.Override) -> None:
        if not any(result in self.held for result in op.results):
            return
        for seed, result in zip(op.seeds, op.results, strict=False):
            self.emit("seed = cotangent", seed=build.name(seed.name), cotangent=self.take_or_zeros(result)[0])
        statements = ForwardWriter(self.residuals, Links(), [], {}).block(op.backward)
        saved = {var.name: self.residuals.value(var, op) for var in op.residuals()}
        simplify.replace_names(statements, saved)
        self.statements += statements
        for var, gradient in op.gradients:
            self.add(var, build.substitute(self.speller.operand(gradient), saved), Held.SHARED)

    def _copy(self, op: ir.Copy) -> None:
        if taken := self.take(op.result):
            self._move(op.source, op.result, *taken)

    def _move(self, source: Operand, var: Var, value: Node, held: Held) -> None:
        """Hand the cotangent of `var` to the value that it was a copy of."""
        self.add(source, value, held, _is_complex(var))

    def _if(self, op: ir.If) -> None:
        if any(block and isinstance(block[-1], ir.Raise) for block in op.blocks()):
            return
        outer, before = self._apart(), self.held
        arms = []
        for block in op.blocks():
            self.held = dict(before)
            self.block(block)
            arms.append((self._apart(), self.held))
        (_, first), (_, second) = arms
        differing = [var for var in {**first, **second} if first.get(var) != second.get(var)]
        for self.statements, self.held in arms:
            for var in differing:
                self.ensure(var, Held.SHARED)
            self.speller.at(op.line, self.statements)
        self.statements, self.held = outer, {var: min(held, second[var]) for var, held in first.items()}
        self.links.branches[op] = gast.If(self.residuals.value(op.test, op), arms[0][0], arms[1][0])
        self.statements.append(self.links.branches[op])

    def _loop(self, op: ir.Loop) -> None:
        carried = [carry for carry in op.carried if carry.inside in self.active]
        ops = [op, *ir.walk(op.body)]
        inner = {var for each in ops for var in each.defined()}
        operands = [operand for each in ops[1:] for operand, result in flows(each) if result in self.active]
        operands += [carry.following for carry in carried] + [
            each.base for each in ops if isinstance(each, ir.Store | ir.Append)
        ]
        operands += [arg for each in ops if isinstance(each, ir.Call) for arg in each.args]
        roots = dict.fromkeys(self.views.root(var) for var in ir.variables(operands, shapes=False))
        outside = [var for var in roots if var in self.active and var not in inner and var in self.residuals.own]
        if not carried and not outside:
            return
        firmness = {
            carry: Held.OWNED if carry.inside in self.indexed and is_buffer(carry.inside) else Held.SHARED
            for carry in carried
        }
        for var in outside:
            self.place(var) if is_buffer(var) else self.ensure(var, Held.SHARED)
        for carry in carried:
            name, self.held[carry.inside] = self.take_or_zeros(carry.after)
            self.emit("inside = after", inside=cotangent_name(carry.inside), after=name)
            self.ensure(carry.inside, firmness[carry])
        outer = self._apart()
        moved = [build.name(unique("d:" + carry.inside.hint, named=False)) for carry in carried]
        for carry, name in zip(carried, moved, strict=True):
            self.emit("name = inside", name=name, inside=cotangent_name(carry.inside))
            del self.held[carry.inside]
        for carry, name in zip(carried, moved, strict=True):
            self._move(carry.following, carry.inside, name, firmness[carry])
        self.block(op.body)
        for carry in carried:
            self.ensure(carry.inside, firmness[carry])
        loop = self.links.loops[op] = gast.For(build.target("_"), build.name("_"), self.statements, [], None)
        self.statements = [*outer, loop]
        for carry in carried:
            del self.held[carry.inside]
            self._move(carry.initial, carry.inside, cotangent_name(carry.inside), firmness[carry])

    def _call(self, op: ir.Call) -> None:
        callee = convention(op.function, self.active)
        if not callee.has_back:
            for result in op.results:
                self.take(result)
            return
        seeds = [self.take_or_zeros(op.results[at])[0] for at in callee.seeds]
        for result in op.results:
            self.take(result)
        buffers = [self._buffer_for(op.args[at]) for at in callee.buffers]
        back = self.links.backs[op] = unique(f"{op.function.name}_back")
        call = build.call(build.name(back), *seeds, *buffers)
        names = [build.name(unique("d" + op.function.params[at].hint, named=False)) for at in callee.values]
        self.statements.append(build.assign(build.one_or_tuple(names), call) if names else gast.Expr(call))
        self.buffers.add(back)
        for at, name in zip(callee.values, names, strict=True):
            self._move(op.args[at], op.function.params[at], name, Held.SHARED)

    def _buffer_for(self, arg: Operand) -> Node:
        assert isinstance(arg, Var)
        return self.place(arg) if arg in self.active else self.zeros(arg)
