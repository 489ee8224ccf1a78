"""Lowers operations on numbers, arrays and run-time lists."""

from __future__ import annotations

import contextlib
import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import DifferentiationError, NotStatic, describe
from pullback.ir import Atom, Const, Operand, Var, inference, number_of
from pullback.ir.types import BOOL, INT, TREE, ListOf, Number, Type, number
from pullback.lowering.builder import Builder, Restart
from pullback.lowering.merging import is_number
from pullback.lowering.values import NONE, UNBOUND, Conflict, Counted, Items, Owner, Stream, Value
from pullback.ops import checks, is_basic_index
from pullback.rules.adjoints import adjoint_of, parameter_names
from pullback.rules.effects import Effect
from pullback.rules.registry import Flat, Rule, built_in

_NEVER_RAISE = {operator.add, operator.sub, operator.mul, operator.neg, operator.not_, operator.truth}
_NEVER_RAISE |= {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}
_FOLDED_MODULES = ("_operator", "builtins", "math")
_CONVERTERS = (np.array, np.asarray, np.asanyarray)
_SIGNS = {operator.add: 1, operator.sub: -1}
_MAY_BE_PINNED = frozenset({"axis", "axes", "axis1", "axis2", "source", "destination", "ndmin"})


# Under this owner, the state holds the first view of each shape. Being the youngest, it is never merged.
_SHAPES = Owner()
_SHAPES.born = sys.maxsize


def _shape_signature(index: Operand) -> Any:
    """Equal for two basic indices that give views of one shape, such as `[:-2]` and `[1:-1]`, or `[i]` and `[j]`."""
    if not isinstance(index, ir.Aggregate):
        return int if number_of(index).kinds else index.value  # type: ignore[union-attr]
    if isinstance(index, ir.Tuple):
        return tuple(map(_shape_signature, index.items))
    parts: list[Any] = [part.value if isinstance(part, Const) else part for part in index.items]
    start, stop, step = parts
    trims = type(start or 0) is int and (start or 0) >= 0 and (stop is None or (type(stop) is int and stop < 0))
    return ("trimmed", (start or 0) - (stop or 0)) if trims and step is None else ("slice", *parts)


def _require_new_result(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    result = function(*args, **kwargs)
    if isinstance(result, np.ndarray) and any(result is arg for arg in args[1:]):
        raise TypeError("a call writes to `out`")


def is_list(value: Value) -> bool:
    return isinstance(value, Var) and isinstance(value.type, ListOf)


class Numerics(Builder):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # The place where each local run-time list was made, and the lists whose item type has been relied on.
        self.list_sites: dict[Var, Any] = {}
        self.read_lists: set[Var] = set()

    def fixed_items(self, value: Value) -> list[Value] | None:
        raise NotImplementedError

    def simple(self, function: Callable[..., Any], type: Type, *args: Operand, safe: bool = True) -> Var:
        """A call with a known type that carries no derivative."""
        result = Var(type)
        self.emit(ir.Apply(self.line, [result], function, args, safe=safe))
        return result

    def operand(self, value: Value) -> Operand:
        value = self.present(value)
        if isinstance(value, Conflict):
            raise NotStatic(value.reason)
        if isinstance(value, Var) and value.type == TREE:
            return self.simple(checks.as_int, INT, value, safe=False)
        if isinstance(value, Var | Const | ir.Aggregate):
            self.read_lists.update(filter(is_list, ir.variables([value])))
            return value
        if isinstance(value, Items) and value.whole is not None:
            return value.whole
        if isinstance(value, Items):
            return (ir.Slice if value.cls is slice else ir.Tuple)(tuple(map(self.operand, value.items)))
        is_sequence = issubclass(getattr(value, "cls", object), list | tuple)
        items = self.fixed_items(value) if is_sequence and not isinstance(value, Stream | Counted) else None
        if items is None:
            raise NotStatic("an object is used as a number or an array")
        return (ir.List if value.cls is list else ir.Tuple)(tuple(map(self.operand, items)))

    def atom(self, value: Value) -> Atom:
        """A number, or an array made from a sequence."""
        operand = self.operand(value)
        if isinstance(operand, ir.Aggregate) or is_list(operand):
            operand = self.apply(np.array, [operand], {})
        if not is_number(operand):
            raise NotStatic("a value that is not numeric is used as a number")
        return operand

    def literal(self, operand: Operand) -> Operand:
        if isinstance(operand, ir.Aggregate) and not isinstance(operand, ir.ShapeOf):
            return operand.with_items(map(self.literal, operand.items))
        return (self.inputs.pinned(operand) if isinstance(operand, Var) else None) or operand

    # Calls of functions that the registry knows

    def apply(self, function: Callable[..., Any], args: list[Value], kwargs: dict[str, Value]) -> Value:
        entry = built_in(function)
        if not isinstance(entry, Rule | Flat) or not (entry.typed or getattr(entry, "effect", False)):
            raise NotStatic(f"static code does not know the type that {describe(function)} returns")
        operands = [self.operand(value) for value in (*args, *kwargs.values())]
        if (folded := self._folded(entry, function, operands, kwargs)) is not None:
            return folded
        count = len(args)
        if isinstance(function, np.ufunc) and (count > function.nin or not kwargs.keys().isdisjoint(("out", "where"))):
            raise NotStatic("a call writes to `out`")
        names = self._parameters(entry, function, count, tuple(kwargs))
        operands = [self._prepared(entry, function, *pair) for pair in zip(names, operands, strict=True)]
        converts = function in _CONVERTERS and len(operands) == 1 and function is not np.array
        if converts and isinstance(operands[0], Var) and is_number(operands[0]) and number_of(operands[0]).is_array:
            return operands[0]
        op = ir.Apply(
            self.line, [], function, tuple(operands[:count]), dict(zip(kwargs, operands[count:], strict=True))
        )
        if isinstance(entry, Rule):
            op.rule, op.parameters = entry, names
        op.effect = Effect.OUTPUT if isinstance(entry, Flat) and entry.effect else Effect.NONE
        op.safe = function in _NEVER_RAISE and all(number_of(each).is_scalar for each in operands)
        result = self._typed(entry, op)
        self.emit(op)
        return result

    def _folded(self, entry: Rule | Flat, function: Any, operands: list[Operand], kwargs: Any) -> Const | None:
        foldable = getattr(function, "__module__", None) in _FOLDED_MODULES and not getattr(entry, "effect", False)
        if foldable and not kwargs and all(isinstance(operand, Const) for operand in operands):
            with contextlib.suppress(Exception):
                value = function(*(operand.value for operand in operands))  # type: ignore[union-attr]
                if type(value) in (int, float, bool, complex, str):
                    return Const(value)
        return None

    def _parameters(self, entry: Rule | Flat, function: Any, count: int, keywords: tuple[str, ...]) -> tuple[str, ...]:
        if isinstance(entry, Rule):
            try:
                return parameter_names(entry, function, count, keywords)
            except DifferentiationError as error:
                raise NotStatic(error.reason) from None
        positional: list[str] = []
        if not isinstance(function, np.ufunc):
            with contextlib.suppress(TypeError, ValueError):
                positional = list(inspect.signature(function).parameters)
        return (*(positional + [""] * count)[:count], *keywords)

    def _prepared(self, entry: Rule | Flat, function: Any, name: str, operand: Operand) -> Operand:
        """An operand as the adjoint expects it: array-likes as arrays, and what decides the type as a literal."""
        is_data = isinstance(entry, Rule) and name in adjoint_of(entry).varying
        if is_list(operand):
            if number_of(operand).kinds - number(0.0, np.float64(0)).kinds and not getattr(entry, "effect", False):
                self.require(self.length(operand), checks.BrokenAssumption, "an empty list is used as an array")
            if not (isinstance(entry, Rule) and (name in entry.sequences or (is_data and function in _CONVERTERS))):
                return self.atom(operand) if entry.typed else operand
        if isinstance(entry, Rule) and is_data and name in entry.sequences:
            return ir.List(tuple(map(self.atom, operand.items))) if isinstance(operand, ir.Aggregate) else operand
        if is_data and isinstance(operand, ir.Aggregate) and function not in _CONVERTERS:
            return self.atom(operand)
        is_flag = isinstance(operand, Var) and number_of(operand).is_scalar and number_of(operand).has_dtype("b")
        computes = is_data or getattr(entry, "elementwise", False) or isinstance(function, np.ufunc)
        computes = computes or getattr(function, "__module__", None) in _FOLDED_MODULES or not entry.typed
        needed = name in getattr(entry, "literals", ()) or name == "ndmin" or (is_flag and not computes)
        if needed or name in _MAY_BE_PINNED:
            operand = self.literal(operand)
            if needed and next(ir.variables([operand]), None):
                raise NotStatic(f"the type of a result depends on the value of `{name}`")
        return operand

    def _typed(self, entry: Rule | Flat, op: ir.Apply) -> Value:
        """Fill in the results of `op`, and give the value of the call."""
        if not entry.typed:
            return Conflict(f"static code does not know the type that {describe(op.function)} returns")
        if op.rule and op.rule.check:
            inference.outcomes(op.rule.check, list(op.args), op.kwargs)
        examples = inference.outcomes(op.function if entry.typed is True else entry.typed, list(op.args), op.kwargs)
        if entry.typed is True and not op.rule and any(number_of(arg).may_be_array for arg in op.args[1:]):
            # A function written in C may not tell which position is that of `out`, but it returns that array.
            inference.outcomes(_require_new_result, [Const(op.function), *op.args], op.kwargs)
        if examples[0] is None:
            return NONE
        if isinstance(examples[0], tuple | list):
            if len(set(map(len, examples))) > 1:
                raise NotStatic("the number of results depends on a type that is not fixed")
            op.results, op.unpacks = (
                [Var(inference.joined_type(list(each))) for each in zip(*examples, strict=True)],
                True,
            )
            cls = type(examples[0])
            return self.new_list(list(op.results), None) if cls is list else Items(cls, tuple(op.results))
        result = Var(inference.joined_type(examples))
        op.results = [result]
        if op.function is operator.pow:
            self._type_power(op, result)
        likes = {var.like for var in ir.variables(op.operands()) if not number_of(var).is_scalar}
        if op.rule and op.rule.elementwise and len(likes) == 1 and all(map(is_number, op.args)):
            result.like = likes.pop()
        return result

    def new_list(self, items: list[Value], node: Any) -> Value:
        raise NotImplementedError

    def _type_power(self, op: ir.Apply, result: Var) -> None:
        """In Python `2 ** -1` is a float and `(-1.0) ** 0.5` is complex, whatever the examples gave."""
        base, exponent = op.args
        if not (inference.is_python_real(number_of(base)) and inference.is_python_real(number_of(exponent))):
            return
        known = exponent.value if isinstance(exponent, Const) else None
        if known is None and number_of(result).has_dtype("i"):
            result.type = number_of(result) | number(0.0)
        whole = number_of(exponent).only_dtypes("biu") or (known is not None and float(known).is_integer())
        if not whole and not (isinstance(base, Const) and base.value >= 0):
            op.function = checks.real_power

    # Arrays

    def length(self, value: Value) -> Var:
        return self.simple(len, INT, value)

    def shape(self, array: Var) -> Items:
        ndim = number_of(array).ndim
        if ndim is None:
            raise NotStatic("the number of axes of an array is not fixed")
        whole = ir.ShapeOf((array,))
        lengths = (self.simple(operator.getitem, INT, whole, Const(axis)) for axis in range(ndim))
        return Items(tuple, tuple(lengths), whole if ndim else None)

    def _indexed(self, array: Var, index: Value) -> tuple[Operand, Number, bool]:
        """The index as an operand, the type of `array[index]`, and whether the indexing is basic."""
        if not number_of(array).is_array:
            raise NotStatic("a value that may not be an array is indexed")
        operand = self.operand(index)
        if isinstance(operand, ir.Tuple):
            operand = ir.Tuple(tuple(map(self._index_part, operand.items)))
        else:
            operand = self._index_part(operand)
        example = inference.index_example(operand)
        found = inference.outcomes(operator.getitem, [array, example], {})
        return operand, number(*found), is_basic_index(example.value)

    def _index_part(self, part: Operand) -> Operand:
        return (
            self.atom(part)
            if is_list(part) or (isinstance(part, ir.Aggregate) and not isinstance(part, ir.Slice))
            else part
        )

    def load(self, base: Var, index: Value, safe: bool = False) -> Var:
        if isinstance(base.type, ListOf):
            self.read_lists.add(base)
            operand, type, basic = self._position(index), base.type.item, True
            if not type.kinds:
                self.throw(IndexError, Const("list index out of range"))
        else:
            operand, type, basic = self._indexed(base, index)
        result = Var(type)
        if basic and not is_list(base) and type.is_array:
            key = (_SHAPES, (base.like, _shape_signature(operand)))
            if self.get(key) is UNBOUND:
                self.put(key, result)
            result.like = self.get(key)
        self.emit(ir.Load(self.line, result, base, operand, basic, safe))
        return result

    def _position(self, index: Value) -> Operand:
        operand = self.operand(index)
        if not (is_number(operand) and number_of(operand).is_scalar and number_of(operand).only_dtypes("iu")):
            raise NotStatic("a list of varying length is sliced")
        return operand

    def transposed(self, array: Var) -> Var:
        result = Var(array.type)
        self.emit(ir.Load(self.line, result, array, None, safe=True))
        return result

    def store(self, base: Var, index: Value, value: Value, sign: int = 0) -> None:
        if isinstance(base.type, ListOf):
            item = self._list_item(base, value)
            operand, target, basic = self._position(index), number_of(base), True
        else:
            (operand, target, basic), item = self._indexed(base, index), self.atom(value)
        op = ir.Store(self.line, base, operand, item, target, basic, sign)
        if basic and isinstance(item, Var) and target.is_array:
            whole = isinstance(operand, Const) and operand.value is ...
            op.fits = item.like is (base.like if whole else self.get((_SHAPES, (base.like, _shape_signature(operand)))))
        self.writes += 1
        self.emit(op)

    def append(self, base: Var, value: Value) -> None:
        item = self._list_item(base, value)
        self.emit(ir.Append(self.line, base, item))

    def _list_item(self, base: Var, value: Value) -> Atom:
        value = self.present(value)
        if base not in self.list_sites or not is_number(value):
            raise NotStatic("a list of the caller's is changed, or a list of varying length holds more than numbers")
        wider = number_of(base) | number_of(value)
        if wider != number_of(base):
            site = self.list_sites[base]
            self.facts.runtime_lists[site] |= wider
            if base in self.read_lists:
                raise Restart
            base.type = ListOf(wider)
        return value  # type: ignore[no-any-return]

    def update(self, function: Callable[..., Any], target: Var, value: Value) -> Var:
        """`target op= value`, for a target that may be an array."""
        operand, type = self.atom(value), number_of(target)
        in_place = getattr(operator, f"__i{function.__name__.rstrip('_')}__")
        updated = number(*inference.outcomes(in_place, [target, operand], {}))
        if not type.is_array:
            result: Var = self.apply(function, [target, operand], {})
            if result.type != updated:
                raise NotStatic("an in-place update may cast its result")
            self.emit(ir.Discard(self.line, target))
            return result
        if function in _SIGNS:
            self.store(target, Const(...), operand, _SIGNS[function])
        else:
            self.store(target, Const(...), self.apply(function, [target, operand], {}))
        return target

    def update_item(self, function: Callable[..., Any], base: Var, index: Value, evaluate: Callable[[], Value]) -> None:
        """`base[index] op= evaluate()`, for an array."""
        old, writes = self.load(base, index), self.writes
        load = self.block[-1]
        assert isinstance(load, ir.Load)
        value = self.atom(evaluate())
        if number_of(old).may_be_array:
            inference.outcomes(getattr(operator, f"__i{function.__name__.rstrip('_')}__"), [old, value], {})
        if function in _SIGNS and load.basic and writes == self.writes:
            load.safe = True
            self.store(base, load.index, value, _SIGNS[function])
        else:
            self.store(base, load.index, self.apply(function, [old, value], {}))

    def negated(self, test: Atom) -> Atom:
        return (
            Const(not test.value)
            if isinstance(test, Const)
            else self.simple(operator.not_, BOOL, test, safe=number_of(test).is_scalar)
        )
