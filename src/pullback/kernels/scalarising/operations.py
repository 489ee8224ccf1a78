"""Walks a function's operations, and writes the same computation over scalars."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pullback.analysis.activity import Views
from pullback.errors import NotStatic, describe
from pullback.ir import nodes as ir
from pullback.ir.nodes import Atom, Const, Operand, Var, number_of
from pullback.ir.types import INT, ListOf, number
from pullback.kernels import vocabulary
from pullback.kernels.scalarising import linalg, products, reductions  # noqa: F401
from pullback.kernels.scalarising.arrays import LIGHT, Array, Arrays, Shape, fixed, parts
from pullback.kernels.scalarising.expansions import EXPANSIONS, as_array, elementwise, transposed
from pullback.kernels.scalarising.indexing import Slice, subscripted
from pullback.kernels.scalarising.scalars import FLOAT, ONE, ZERO, Affine, Scope, TooLarge
from pullback.ops import checks

_FLOAT32 = np.dtype(np.float32)
_ALLOCATING = (np.empty, np.empty_like)


class Obstacle(NotStatic):
    """An operation that cannot be part of a kernel."""

    def __init__(self, op: ir.Op, reason: str) -> None:
        super().__init__(reason)
        self.op = op


class Again(Exception):
    """The shape of a list's items has just become known."""


@dataclass
class Growing:
    """A list: its items are the rows of an array with room to spare."""

    rows: Array
    length: Array


@dataclass
class Uses:
    """How each variable of a function is used."""

    last: dict[Var, int] = field(default_factory=dict)
    positions: dict[ir.Op, int] = field(default_factory=dict)
    # The operations that will loop over its elements, itself or as part of their formulas.
    sinks: dict[Var, set[Any]] = field(default_factory=lambda: defaultdict(set))
    repeated: set[Var] = field(default_factory=set)
    _depths: dict[Var, int] = field(default_factory=dict)

    def scan(self, block: ir.Block, depth: int = 0) -> None:
        for op in block:
            self.positions[op] = len(self.positions)
            self._depths.update(dict.fromkeys(op.defined(), depth))
            if isinstance(op, ir.Loop):
                self._depths.update(dict.fromkeys((carry.inside for carry in op.carried), depth + 1))
            for inner in op.blocks():
                self.scan(inner, depth + isinstance(op, ir.Loop))
            for each in ir.walk([op]) if op.blocks() else [op]:
                for var in ir.variables(each.operands(), shapes=False):
                    if self._depths.get(var, 0) <= depth or var not in self.last or each is op:
                        self.last[var] = len(self.positions) - (not op.blocks())
            if not _reads_no_elements(op):
                self.repeated.update(v for v in ir.variables(op.operands(), False) if self._depths.get(v, 0) < depth)

    def find_sinks(self, ops: list[ir.Op]) -> None:
        for op in reversed(ops):
            is_formula = isinstance(op, ir.Apply) and vocabulary.scalar_function(op) is not None
            for var in () if _reads_no_elements(op) else ir.variables(op.operands(), shapes=False):
                self.sinks[var] |= self.sinks[op.defined()[0]] if is_formula else {op}


def _reads_no_elements(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.function in (len, np.size, np.zeros_like, np.ones_like, np.empty_like)


def _dtype(var: Operand) -> np.dtype[Any]:
    return np.result_type(*(kind.dtype for kind in number_of(var).kinds))


def _is_placeholder(atom: Atom) -> bool:
    return isinstance(atom, Const) and isinstance(atom.value, np.ndarray)


class Operations(Arrays):
    """`values` has what each variable of the original has become. `outputs` are given memory by the caller."""

    def __init__(self, function: ir.Function, tiny: int, item_shapes: dict[Var, Shape]) -> None:
        super().__init__(function.line, tiny)
        ops = list(ir.walk(function.body))
        self.views, self.uses, self.item_shapes = Views(ops), Uses(), item_shapes
        self.uses.scan(function.body)
        self.uses.find_sinks(ops)
        self.targets = {self.views.root(op.base) for op in ops if isinstance(op, ir.Store)}
        self.values: dict[Var, Any] = {}
        self.wanted = {var for var in ir.variables(function.results) if not vocabulary.is_scalar(var)}
        self.outputs: dict[Var, tuple[Var, Shape]] = {}
        self.escaping: set[Var] = set()
        self.has_transposed = False
        # How many items a list has room for. The caller raises it until the lists fit.
        self.room = Var(INT, "room")
        self.nonnegative.add(self.room)
        self._formulas: dict[Var, Array] = {}

    def get(self, operand: Operand) -> Any:
        if isinstance(operand, Var):
            found = self.values[operand]
            return self._items(found) if isinstance(found, Growing) else found
        if isinstance(operand, Const):
            return operand.value if operand.value is None or operand.value is ... else operand
        if operand.form == "shape":
            return as_array(self, self.get(operand.items[0])).shape
        items = [self.get(item) for item in operand.items]
        if operand.form not in ("slice", "tuple", "list"):
            raise NotStatic(f"it makes a {operand.form}")
        return Slice(*items) if operand.form == "slice" else tuple(items)

    def run(self, block: ir.Block) -> None:
        for op in block:
            self.line = op.line
            try:
                getattr(self, f"_{type(op).__name__.lower()}")(op)
            except (Obstacle, TooLarge):
                raise
            except NotStatic as reason:
                raise Obstacle(op, str(reason)) from None

    def own_memory(self, var: Var, shape: Shape) -> Array:
        if var not in self.wanted:
            return self.allocate(shape, _dtype(var), var.hint)
        buffer = Var(var.type, var.hint or "result")
        self.outputs[var] = buffer, shape
        return self.memory(buffer, shape, _dtype(var))

    def define(self, var: Var, value: Any, is_blank: bool = False) -> None:
        if isinstance(value, Array) and number_of(var).is_scalar:
            value = self.element(value, ())
        if not isinstance(value, Array):
            self.values[var] = self._classed(value, var)
            return
        value.hint = value.hint or var.hint
        if var in self.views.loads and value.place is not None:
            pass
        elif self.views.root(var) in self.targets or var in self.wanted:
            memory = self.own_memory(var, value.shape)
            value = memory if is_blank else self.fill(memory, value)
        elif self.is_tiny(value.shape) and (value.weight or var not in self.views.loads):
            value = self.evaluated(value)
        elif value.place is not None:
            # A copy that has not been made yet.
            value = self.derived(value.shape, value.dtype, functools.partial(self.element, value), value, cost=0)
        self.values[var] = value
        if value.place is None:
            self._formulas[var], self.scopes[-1].known["made", value] = value, True
            if value.weight > LIGHT and (var in self.uses.repeated or len(self.uses.sinks[var]) > 1):
                self.settle(value)

    def _classed(self, atom: Atom, var: Var) -> Atom:
        """An element as a scalar of the variable's own class."""
        wanted = number_of(var)
        if number_of(atom) != wanted and len(wanted.kinds) == 1:
            (kind,) = wanted.kinds
            if kind.dtype.kind == "f":
                atom = self.call(kind.cls, atom, type=wanted)
            elif isinstance(atom, Const) or kind.cls is not int:
                form, atom = self.form(atom), atom if kind.cls is int else self.call(int, atom, type=wanted)
                self.forms.update({atom: form} if isinstance(atom, Var) else {})
        if isinstance(atom, Var) and not atom.named and var.hint:
            atom.hint, atom.named = var.hint, var.named
        return atom

    def before_writing(self, buffers: Iterable[Var], position: int) -> None:
        """A formula that is still needed must be evaluated while what it reads is unchanged."""
        changed = set(buffers)
        self._formulas = {var: each for var, each in self._formulas.items() if self.uses.last.get(var, 0) > position}
        for formula in list(self._formulas.values()):
            if not changed.isdisjoint(formula.reads):
                self.settle(formula)
        self.touch(changed)

    def _before_block(self, op: ir.Op) -> None:
        stores = [each for each in ir.walk([op]) if isinstance(each, ir.Store | ir.Append)]
        found = [self.values.get(self.views.root(each.base)) for each in stores]
        arrays = [
            x for each in found for x in ((each.rows, each.length) if isinstance(each, Growing) else (each,)) if x
        ]
        self.before_writing((buffer for array in arrays for buffer in array.reads), self.uses.positions[op])

    # Calls

    def _apply(self, op: ir.Apply) -> None:
        if op.function is list:
            self._new_list(op.results[0])
            return
        args = [self.get(arg) for arg in op.args]
        if op.function is checks.require_shape:
            for pair in zip(args[0].shape, args[1], strict=True):
                self.require_equal(*pair)
        elif op.function in (len, np.size, operator.getitem):
            shape = args[0] if op.function is operator.getitem else args[0].shape
            found = shape[args[1].value] if len(args) > 1 else shape[0] if op.function is len else self.size(shape)
            self.define(op.results[0], found)
        elif op.function in EXPANSIONS and not (op.function in vocabulary.CASTS and number_of(op.results[0]).is_scalar):
            self._expand(op, args)
        elif number_of(op.results[0]).is_scalar:
            self.values[op.results[0]] = self._scalar(op, [self._as_scalar(arg) for arg in args], op.results[0].type)
        else:
            self._elementwise(op, args)

    def _as_scalar(self, value: Any) -> Atom:
        if isinstance(value, Array) and not value.ndim:
            return self.element(value, ())
        if not isinstance(value, Var | Const):
            raise NotStatic("it uses an array as a number")
        return value

    def _expand(self, op: ir.Apply, args: list[Any]) -> None:
        expansion, kwargs = EXPANSIONS[op.function], {name: self.get(each) for name, each in op.kwargs.items()}
        try:
            bound = inspect.signature(expansion).bind(self, _dtype(op.results[0]), *args, **kwargs)
        except TypeError:
            raise NotStatic(f"kernels do not have this form of {describe(op.function)}") from None
        if op.rule and op.rule.views and not self.escaping.isdisjoint(op.results):
            raise NotStatic("it gives the caller a view")
        self.has_transposed |= op.function.__name__ in ("transpose", "swapaxes")
        for name, value in bound.arguments.items():
            if bound.signature.parameters[name].annotation == Array.__name__:
                bound.arguments[name] = as_array(self, value)
        found = expansion(*bound.args, **bound.kwargs)
        for result, value in zip(op.results, found if op.unpacks else [found], strict=True):
            if isinstance(value, Array) and value.ndim != number_of(result).ndim:
                raise NotStatic("the number of axes of a result is not fixed")
            self.define(result, value, is_blank=op.function in _ALLOCATING)

    def _elementwise(self, op: ir.Apply, args: list[Any]) -> None:
        dtype, line = _dtype(op.results[0]), op.line

        def formula(*elements: Atom) -> Atom:
            outer, self.line = self.line, line
            found = self._scalar(op, list(elements), number(dtype.type(0)))
            self.line = outer
            return found

        cost = 2 * LIGHT if vocabulary.cost(op)[0] and op.function is not operator.truediv else 1
        self.define(op.results[0], elementwise(self, dtype, formula, args, cost))

    def _scalar(self, op: ir.Apply, args: list[Atom], type: Any) -> Atom:
        function, is_element = vocabulary.scalar_function(op), type is not op.results[0].type
        dtypes = {kind.dtype for arg in op.args for kind in number_of(arg).kinds if kind.cls not in (float, int, bool)}
        if _FLOAT32 in dtypes and dtypes <= {_FLOAT32, np.dtype(bool)} and function not in vocabulary.CASTS:
            # Beside a float32, Python's numbers are rounded first.
            args = [self.cast(arg, _FLOAT32) if number_of(arg).kinds <= number(0.0).kinds else arg for arg in args]
        is_narrow = number_of(Var(type)).kinds == number(np.float32(0)).kinds and function is not np.float32
        form = self._affine(function, args) if type.only_dtypes("i") else None
        if form is not None and not form.terms and type == INT and abs(form.constant) < 2**31:
            return Const(form.constant)
        result = Var(FLOAT if is_narrow else type, "" if is_element else op.results[0].hint)
        result.named = op.results[0].named and not is_element
        self.emit(
            dataclasses.replace(op, results=[result], function=function, args=tuple(args), safe=op.safe or is_element)
        )
        if form is not None:
            self.forms[result] = form
            self.small.update([result] if self.is_small(form) else [])
        elif type.only_dtypes("i") and function in (operator.mod, operator.mul, operator.floordiv):
            if all(self.proves(self.form(arg)) for arg in args[function is operator.mod :]):
                self.nonnegative.add(result)
        return self.cast(result, _FLOAT32) if is_narrow else result

    def _affine(self, function: Any, args: list[Atom]) -> Affine | None:
        if not all(number_of(arg).only_dtypes("iu") for arg in args):
            return None
        forms = [self.form(arg) for arg in args]
        if function in (operator.add, operator.sub):
            return forms[0].plus(forms[1], 1 if function is operator.add else -1)
        if function is operator.mul and not (forms[0].terms and forms[1].terms):
            factor, other = forms if not forms[0].terms else forms[::-1]
            return Affine().plus(other, factor.constant)
        return Affine().plus(forms[0], -1) if function is operator.neg else None

    def _override(self, op: ir.Override) -> None:
        made = ir.Override(op.line, [], [], False, source=op.source)
        for result, value in zip(op.results, op.values, strict=True):
            found = self._as_scalar(self.get(value))
            made.values.append(found if isinstance(found, Var) else self.call(float, found))
            made.results.append(Var(result.type, result.hint))
            self.values[result] = made.results[-1]
        made.seeds = [Var(seed.type, seed.hint) for seed in op.seeds]
        self.values.update(zip(op.seeds, made.seeds, strict=True))
        if not all(map(vocabulary.is_scalar, [*op.residuals(), *(var for var, _ in op.gradients)])):
            raise NotStatic("it has a rule of the user's that works on arrays")
        with self.inside() as made.backward:
            self.run(op.backward)
        pairs = [(self.get(var), self.get(gradient)) for var, gradient in op.gradients]
        made.gradients = [(var, gradient) for var, gradient in pairs if isinstance(var, Var)]
        self.emit(made)

    # Items

    def _selected(self, op: ir.Load | ir.Store) -> Array:
        base = self.get(op.base)
        if op.index is None:
            self.has_transposed = True
            return transposed(self, base.dtype, base)  # type: ignore[no-any-return]
        index = [as_array(self, x) if isinstance(x, tuple) else x for x in map(self.get, parts(op.index))]
        return subscripted(self, base, index)

    def _load(self, op: ir.Load) -> None:
        found = self._selected(op)
        if isinstance(op.base.type, ListOf) or not op.basic:
            self.has_transposed |= found.ndim > 1
        self.define(op.result, found)

    def _store(self, op: ir.Store) -> None:
        is_own = isinstance(self.values[op.base], Growing) and number_of(op.base).is_scalar
        if isinstance(op.base.type, ListOf) and not is_own:
            raise NotStatic("it replaces an array in a list, or an item of a list from outside")
        written = self.get(op.base).reads
        self.before_writing(written, self.uses.positions[op])
        value, target = as_array(self, self.get(op.value)), self._selected(op)
        if op.basic:
            self.assign(target, value, op.sign)
            return
        if any(isinstance(each := self.get(part), Array) and each.reads & written for part in parts(op.index)):
            raise NotStatic("it writes to the array that it is indexed by")
        value = self.evaluated(value) if value.reads & written else value
        self.require_fit(target, value)
        value = self.broadcast(value, target.shape)
        self.each(target.shape, lambda index: self.store(target, index, self.element(value, index)), is_map=False)

    def _new_list(self, var: Var) -> None:
        if var in self.wanted:
            raise NotStatic("a list leaves the code that can be compiled")
        shape = self.item_shapes.get(var, (ONE,) * (number_of(var).ndim or 0))
        length = self.stored(self.uniform(ZERO, (ONE,), np.dtype(int)))
        self.values[var] = Growing(self.allocate((self.room, *shape), np.dtype(float), var.hint), length)

    def _items(self, items: Growing) -> Array:
        length = self.element(items.length, (ZERO,))
        self.nonnegative.update([length] if isinstance(length, Var) else [])
        return self.view(items.rows, (length, *items.rows.shape[1:]), lambda index: index)

    def _append(self, op: ir.Append) -> None:
        items, value = self.values[op.base], as_array(self, self.get(op.value))
        if not isinstance(items, Growing) or not self.is_tiny(value.shape) or op.value in self.targets:
            raise NotStatic("it appends to a list from outside, or appends an array that is not tiny")
        if fixed(value.shape) != fixed(items.rows.shape[1:]):
            if op.base in self.item_shapes:
                raise NotStatic("it appends arrays of different shapes")
            self.item_shapes[op.base] = value.shape
            raise Again
        at = self.element(items.length, (ZERO,))
        full = self.test(operator.ge, at, self.room)
        self.emit(ir.If(self.line, full, [ir.Raise(self.line, IndexError, ())], []))
        self.fill(self.view(items.rows, value.shape, lambda index: (at, *index)), value)
        self.store(items.length, (ZERO,), self.add(at, 1))

    # Control flow

    def _discard(self, op: ir.Discard) -> None:
        pass

    def _raise(self, op: ir.Raise) -> None:
        self.emit(ir.Raise(op.line, ValueError, ()))

    def _copy(self, op: ir.Copy) -> None:
        """`_if` makes the copies, once it has seen both arms."""

    def _if(self, op: ir.If) -> None:
        test = self._as_scalar(self.get(op.test))
        copies = [{each.result: each.source for each in arm if isinstance(each, ir.Copy)} for arm in op.blocks()]
        self._before_block(op)
        large = {}
        for var in copies[0]:
            earlier = [self.values[arm[var]] for arm in copies if arm[var] in self.values]
            if not number_of(var).is_scalar and var in self.escaping:
                raise NotStatic("it gives the caller one of two arrays")
            if earlier and isinstance(earlier[0], Array) and not self.is_tiny(earlier[0].shape):
                large[var] = self.allocate(earlier[0].shape, _dtype(var), var.hint)
        scopes, given = [Scope([], {}), Scope([], {})], []
        for scope, arm, sources in zip(scopes, op.blocks(), copies, strict=True):
            with self.inside(scope):
                self.run(arm)
                found = {var: self.get(source) for var, source in sources.items() if not _is_placeholder(source)}
                for var in large.keys() & found.keys():
                    self._replace(large[var], found[var])
                given.append({var: self._taken_apart(value) for var, value in found.items() if var not in large})
        merged = {
            var: self._merged(var, [arm.get(var) for arm in given], scopes) for var in copies[0] if var not in large
        }
        self.line = op.line
        self.emit(
            ir.If(op.line, test if isinstance(test, Var) else self.test(bool, test), *(each.block for each in scopes))
        )
        for var, value in (merged | large).items():
            if isinstance(value, Array):
                self.define(var, value)
            else:
                self.values[var] = value

    def _taken_apart(self, value: Any) -> tuple[Shape | None, list[Atom]]:
        return (value.shape, self.elements(value)) if isinstance(value, Array) else (None, [value])

    def _variables(self, var: Var, shape: Shape | None) -> tuple[list[Var], Any]:
        """New scalars that stand for a number or a tiny array; and that value."""
        if shape is None:
            made = Var(var.type, var.hint)
            self.depths[made] = len(self.scopes)
            return [made], made
        scalars = [Var(number(_dtype(var).type(0)), var.hint) for _ in np.ndindex(*fixed(shape) or ())]
        self.depths.update(dict.fromkeys(scalars, len(self.scopes)))
        return scalars, self.table(shape, _dtype(var), scalars)

    def _merged(self, var: Var, arms: list[Any], scopes: list[Scope]) -> Any:
        shapes = [arm[0] for arm in arms if arm is not None]
        if len({shape and fixed(shape) for shape in shapes}) != 1:
            raise NotStatic("the shape of an array depends on the path taken")
        scalars, value = self._variables(var, shapes[0])
        for arm, scope in zip(arms, scopes, strict=True):
            for at, scalar in enumerate(scalars):
                scope.block.append(ir.Copy(self.line, scalar, ZERO if arm is None else arm[1][at]))
        return value

    def _replace(self, target: Array, value: Array) -> None:
        for pair in zip(target.shape, value.shape, strict=True):
            self.require_equal(*pair)
        self.assign(target, value)

    def _scope_of(self, op: ir.Loop, counter: Var | None, bounds: tuple[Atom, ...]) -> Scope:
        step = getattr(bounds[2], "value", 0) if len(bounds) > 2 else 1
        if len(bounds) > 2 and not step:
            self.give_up_if(self.test(operator.eq, bounds[2], 0))
        if counter is None or not step:
            return Scope([], {})
        first, end = map(self.form, (ZERO, *bounds)[-2:] if len(bounds) < 3 else bounds[:2])
        low, high = (first, end.shifted(-1)) if step > 0 else (end.shifted(1), first)
        return self.counting(counter, low, high, abs(step) == 1 and op.flag is None)

    def _loop(self, op: ir.Loop) -> None:
        bounds, counter = tuple(map(self.get, op.bounds)), op.index and Var(INT, op.index.hint)
        self._before_block(op)
        large: dict[ir.Carry, Array] = {}
        small: dict[ir.Carry, tuple[Shape | None, list[Atom]]] = {}
        for carry in op.carried:
            if _is_placeholder(carry.initial):
                raise NotStatic("an array that a loop makes is used after it")
            initial = self.get(carry.initial)
            if isinstance(initial, Array) and carry.after in self.escaping:
                self._require_new(op, carry, bounds)
            if isinstance(initial, Array) and (not self.is_tiny(initial.shape) or carry.inside in self.targets):
                large[carry] = self.fill(self.own_memory(carry.after, initial.shape), initial)
            else:
                small[carry] = self._taken_apart(initial)
        self.touch(buffer for array in large.values() for buffer in array.reads)
        with self.inside(self._scope_of(op, counter, bounds)) as body:
            insides = {carry: self._variables(carry.inside, shape) for carry, (shape, _) in small.items()}
            self.values |= {carry.inside: value for carry, (_, value) in insides.items()}
            self.values |= {carry.inside: array for carry, array in large.items()} | {op.index: counter}  # type: ignore[dict-item]
            self.run(op.body)
            self.line = op.line
            followings = {carry: self._taken_apart(self.get(carry.following)) for carry in small}
            self._carry_over(large)
        carried, afters = [], {}
        for carry, (shape, initials) in small.items():
            if (shape and fixed(shape)) != (followings[carry][0] and fixed(followings[carry][0] or ())):
                raise NotStatic("an array changes its shape from step to step")
            scalars, afters[carry.after] = self._variables(carry.after, shape)
            carried += map(ir.Carry, insides[carry][0], initials, followings[carry][1], scalars)
        self.emit(ir.Loop(op.line, counter, bounds, op.flag and self.values[op.flag], carried, body))
        self.values |= {carry.after: array for carry, array in large.items()}
        for var, value in afters.items():
            if isinstance(value, Array):
                self.define(var, value)
            else:
                self.values[var] = value

    def _require_new(self, op: ir.Loop, carry: ir.Carry, bounds: tuple[Atom, ...]) -> None:
        """The caller gets a copy, so in Python too it must get an array that nothing else refers to."""
        makers = [each for each in op.body if isinstance(each, ir.Apply) and carry.following in each.results]
        if not makers or (makers[0].rule and makers[0].rule.views) or len(bounds) not in (1, 2):
            raise NotStatic("it gives the caller an array that may also have another name")
        first, end = map(self.form, (ZERO, *bounds)[-2:])
        self.require(end.plus(first, -1).shifted(-1))

    def _carry_over(self, large: dict[ir.Carry, Array]) -> None:
        """Each carried array lives in one buffer. All the new values are as they were before any is stored."""
        waiting = {carry: self.get(carry.following) for carry in large}
        for carry, target in large.items():
            value = waiting.pop(carry)
            if value is not target:
                waiting = {key: self.evaluated(x) if x.reads & target.reads else x for key, x in waiting.items()}
                self._replace(target, value)
