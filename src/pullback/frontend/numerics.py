"""Lowers calls of primitives, and turns values into their operands."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import DifferentiationError, NotStatic, describe
from pullback.frontend import sites
from pullback.frontend.builder import Builder
from pullback.frontend.classes import require_inherited
from pullback.frontend.domains import check_domain
from pullback.frontend.facts import Restart
from pullback.frontend.guards import is_float_key, is_namedtuple
from pullback.frontend.hopes import hope, may_hope
from pullback.frontend.namespaces import asks_for_host_value
from pullback.frontend.pools import dispatch, expect
from pullback.frontend.values import (
    NONE,
    Counted,
    External,
    Items,
    Ref,
    Symbol,
    Top,
    Value,
    atom,
    is_list,
    is_number,
    is_on_heap,
    is_sequence,
    number_of,
    same,
    variable,
)
from pullback.ir import Atom, Const, Operand, Var, inference
from pullback.ir.types import BOOL, INT, TREE, TypeUnion, number
from pullback.primitives.adjoints import adjoint_of, parameter_names
from pullback.primitives.examples import OneOf
from pullback.primitives.registry import NonDifferentiable, Primitive, Rule, built_in
from pullback.support import checks, sequences
from pullback.support.checks import is_integer_tree
from pullback.support.packing import Form

_NEVER_RAISE = {operator.add, operator.sub, operator.mul, operator.neg, operator.not_, operator.truth}
_NEVER_RAISE |= {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}
_FOLDED_MODULES = ("_operator", "builtins", "math")
_CONVERTERS = (np.array, np.asarray, np.asanyarray)
_ONLY_INTEGERS = "an array is made of integers alone"
_MAY_BE_PINNED = frozenset({"axis", "axes", "axis1", "axis2", "source", "destination", "ndmin"})


def _require_new_result(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    result = function(*args, **kwargs)
    if isinstance(result, np.ndarray) and any(result is arg for arg in args[1:]):
        raise TypeError("a call writes to `out`")


def as_operand(code: Builder, value: Value) -> Operand:
    value = code.present(value)
    if isinstance(value, Symbol) and all(isinstance(each, enum.IntEnum) for each in value.known or [None]):
        return atom(dispatch(code, value, lambda each: Const(int(each.value))))
    if isinstance(value, Ref):
        return as_operand(code, _as_numbers(code, value))
    if isinstance(value, Var) and value.type == TREE:
        return code.simple(checks.as_int, INT, value, safe=False)
    if isinstance(value, Var | Const | ir.Aggregate):
        code.read_lists.update(filter(is_list, ir.variables([value])))
        return value
    if isinstance(value, Items | External) and is_namedtuple(value.cls):
        for name in _CONVERSIONS:
            require_inherited(code, value.cls, name)
    if isinstance(value, Items) and value.whole is not None:
        return value.whole
    if isinstance(value, Items):
        return (ir.Slice if value.cls is slice else ir.Tuple)(
            tuple(map(functools.partial(as_operand, code), value.items))
        )
    if not is_sequence(value):
        raise NotStatic("an object is used as a number or an array")
    return (ir.List if value.cls is list else ir.Tuple)(
        tuple(map(functools.partial(as_operand, code), code.env.contents(value).values()))
    )


def _as_numbers(code: Builder, value: Ref) -> Value:
    """A copy of a sequence on the heap that NumPy takes in the same way."""
    if is_on_heap(value, Form.SEQUENCE) and len(value.pools) == 1 and value.pool.cls in (list, tuple, deque):
        if isinstance(length := value.pool.length(code, value.index), Const):
            items = [value.pool.item(code, value.index, Const(at)) for at in range(length.value)]
            return (
                Items(tuple, tuple(items)) if value.pool.cls is tuple else code.env.record(list, dict(enumerate(items)))
            )
        if array := value.pool.as_array(code, value.index):
            return array
    if not all(pool.cls in (list, tuple, deque) for pool in value.pools):
        raise NotStatic("an object is used as a number or an array")
    outer, code.rows = code.rows, code.rows or (code.local_frame(set()), "<has fraction>")
    if outer is None:
        code.env.put(code.rows, Const(False))
    try:
        found, has_fraction = code.call(Const(sequences.numbers), [value], {}), code.env.get(code.rows)
    finally:
        code.rows = outer
    if outer is None and not same(has_fraction, Const(False)):
        hope(code, has_fraction, may_hope(code, _ONLY_INTEGERS))
    return found


def as_integers(code: Builder, value: Value) -> Value:
    """A range as an array, and a member of an `IntEnum` as its number, for a place where NumPy takes them so."""
    if isinstance(value, Items) and value.cls is tuple and value.whole is None:
        return Items(tuple, tuple(as_integers(code, item) for item in value.items))
    if isinstance(value, Const) and isinstance(value.value, enum.IntEnum):
        return Const(np.int64(value.value))
    if isinstance(value, Const) and type(span := value.value) is range:
        bounds: tuple[Atom, ...] = (Const(span.start), Const(span.stop), Const(span.step))
    elif isinstance(value, Counted) and value.is_range:
        bounds = tuple(code.compute(int, each) for each in value.bounds)
    else:
        return value
    found = variable(code.call(Const(np.arange), bounds, {}))
    expect(code, length_of(code, found), "an empty range is used as an array")
    return found


def as_atom(code: Builder, value: Value) -> Atom:
    """A number, or an array made from a sequence."""
    operand = as_operand(code, value)
    if isinstance(operand, ir.Aggregate) or is_list(operand):
        operand = code.compute(np.array, operand)
    if not is_number(operand):
        raise NotStatic("a value that is not numeric is used as a number")
    return operand


def as_literal(code: Builder, operand: Operand) -> Operand:
    if isinstance(operand, ir.Aggregate) and not isinstance(operand, ir.ShapeOf):
        return operand.with_items(map(functools.partial(as_literal, code), operand.items))
    return (code.guards.specialise_value(operand) if isinstance(operand, Var) else None) or operand


def apply(code: Builder, function: Callable[..., Any], args: list[Value], kwargs: dict[str, Value]) -> Value:
    entry = built_in(function)
    if not isinstance(entry, Rule | NonDifferentiable) or not (entry.typed or entry.effect):
        raise NotStatic(f"static code does not know the type that {describe(function)} returns")
    if asks_for_host_value(code, function) and not _constant_result(entry, function, args, kwargs):
        value, op = emit_call(code, entry, function, args, kwargs)
        op.is_explicit = True
        return value
    if args and (function in (*_CONVERTERS, np.sum, np.prod) or isinstance(function, np.ufunc)):
        count = function.nin if isinstance(function, np.ufunc) else 1
        args = [*(as_integers(code, each) for each in args[:count]), *args[count:]]
    if function in _CONVERTERS and len(args) == 1 and not kwargs:
        args = [operand := as_operand(code, args[0])]
        is_array = isinstance(operand, Var) and is_number(operand) and number_of(operand).is_array
        if is_array and function is not np.array:
            return operand
        args += [Const(float)] * _hope_for_a_float(code, function, operand)
    return _constant_result(entry, function, args, kwargs) or emit_call(code, entry, function, args, kwargs)[0]


def _hope_for_a_float(code: Builder, function: Callable[..., Any], items: Operand) -> bool:
    """Among numbers such as sums that start from 0. No kernel can hold an array that may be of integers or floats."""
    mixed = [var for var in dict.fromkeys(ir.variables([items])) if number_of(var).has_dtype("f")]
    if not mixed or any(number_of(var).may_be_array or not number_of(var).has_dtype("bi") for var in mixed):
        return False
    if not (place := may_hope(code, _ONLY_INTEGERS, for_kernels=True)):
        return False
    dtypes = {each.dtype for each in inference.outcomes(function, [items], {})}
    if not (dtypes > {np.dtype(float)} and dtypes <= set(map(np.dtype, (float, int, bool)))):
        return False
    found = atom(code.env.get(code.rows)) if code.rows else Const(False)
    for var in mixed:
        test = code.call(Const(sequences.has_fraction if is_list(var) else checks.is_fractional), [var], {})
        found = atom(test) if isinstance(found, Const) else code.simple(operator.or_, BOOL, found, atom(test))
    if code.rows:
        code.env.put(code.rows, found)
    else:
        hope(code, found, place)
    return True


def emit_call(
    code: Builder, entry: Primitive, function: Callable[..., Any], args: list[Value], kwargs: dict[str, Value]
) -> tuple[Value, ir.Apply]:
    """The function itself, whatever kind of entry it has: its value, and the operation."""
    operands = [as_operand(code, value) for value in (*args, *kwargs.values())]
    check_domain(code, function, [*operands])
    count = len(args)
    if isinstance(function, np.ufunc) and (count > function.nin or not kwargs.keys().isdisjoint(("out", "where"))):
        raise NotStatic("a call writes to `out`")
    names = _parameters(code, entry, function, count, tuple(kwargs))
    operands = [_prepared(code, entry, function, name, operands[at], not at) for at, name in enumerate(names)]
    op = ir.Apply(code.line, [], function, tuple(operands[:count]), dict(zip(kwargs, operands[count:], strict=True)))
    if isinstance(entry, Rule):
        op.rule, op.parameters = entry, names
    op.effect = entry.effect
    op.safe = _never_raises(function, operands)
    result = _typed(code, entry, op)
    code.emit(op)
    for var in op.results if entry.guessed else ():
        expect_type(code, function, var)
    return result, op


def _never_raises(function: Callable[..., Any], operands: list[Operand]) -> bool:
    if function in (operator.floordiv, operator.mod) and all(number_of(each) == INT for each in operands):
        return isinstance(operands[1], Const) and bool(operands[1].value)
    return function in _NEVER_RAISE and all(number_of(each).is_scalar for each in operands)


def expect_type(code: Builder, function: Callable[..., Any], result: Var) -> None:
    kinds = tuple(sorted((kind.cls.__name__, kind.dtype.str, kind.ndim) for kind in number_of(result).members))
    reason = f"the type that {describe(function)} returns depends on its values"
    expect(code, code.simple(checks.is_of_type, BOOL, result, Const(kinds)), reason)


def _constant_result(entry: Primitive, function: Any, operands: list[Value], kwargs: Any) -> Const | None:
    foldable = getattr(function, "__module__", None) in _FOLDED_MODULES and not entry.effect
    foldable |= function is np.float64 and any(isinstance(x, Const) and type(x.value) is str for x in operands)
    if foldable and not kwargs and all(isinstance(operand, Const) for operand in operands):
        with contextlib.suppress(Exception):
            value = function(*(operand.value for operand in operands))  # type: ignore[union-attr]
            if type(value) in (int, float, np.float64, bool, complex, str):
                return sites.folded(value, function, operands)
    return None


def _parameters(
    code: Builder, entry: Primitive, function: Any, count: int, keywords: tuple[str, ...]
) -> tuple[str, ...]:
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


def _prepared(code: Builder, entry: Primitive, function: Any, name: str, operand: Operand, is_first: bool) -> Operand:
    """An operand as the adjoint expects it: array-likes as arrays, and what decides the type as a literal."""
    is_data = isinstance(entry, Rule) and name in adjoint_of(entry).varying
    if is_list(operand):
        if number_of(operand).members - number(0.0, np.float64(0)).members and not entry.effect:
            code.has_guessed |= code.facts.may_guess
            code.require(length_of(code, operand), checks.BrokenAssumption, "an empty list is used as an array")
        if not (isinstance(entry, Rule) and (name in entry.sequences or (is_data and function in _CONVERTERS))):
            return as_atom(code, operand) if entry.typed else operand
    if isinstance(entry, Rule) and is_data and name in entry.sequences:
        return (
            ir.List(tuple(map(functools.partial(as_atom, code), operand.items)))
            if isinstance(operand, ir.Aggregate)
            else operand
        )
    if is_data and isinstance(operand, ir.Aggregate) and function not in _CONVERTERS:
        return as_atom(code, operand)
    is_flag = isinstance(operand, Var) and number_of(operand).is_scalar and number_of(operand).has_dtype("b")
    computes = is_data or is_first or getattr(entry, "elementwise", False) or isinstance(function, np.ufunc)
    computes = computes or getattr(function, "__module__", None) in _FOLDED_MODULES or not entry.typed
    needed = name in getattr(entry, "literals", ()) or name == "ndmin" or (is_flag and not computes)
    if needed or name in _MAY_BE_PINNED:
        operand = as_literal(code, operand)
        if needed and next(ir.variables([operand]), None):
            raise NotStatic(f"the type of a result depends on the value of `{name}`")
    return operand


def _typed(code: Builder, entry: Primitive, op: ir.Apply) -> Value:
    """Fill in the results of `op`, and give the value of the call."""
    if not entry.typed:
        return Top(f"static code does not know the type that {describe(op.function)} returns")
    if op.rule and op.rule.check:
        inference.outcomes(op.rule.check, list(op.args), op.kwargs)
    examples = inference.outcomes(op.function if entry.typed is True else entry.typed, list(op.args), op.kwargs)
    examples = [each for found in examples for each in (found if isinstance(found, OneOf) else [found])]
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
        return code.env.record(list, dict(enumerate(op.results))) if cls is list else Items(cls, tuple(op.results))
    result = Var(inference.joined_type(examples))
    op.results = [result]
    if op.rule and number_of(result).has_dtype("biu") and number_of(result).has_dtype("fc"):
        _require_no_truncation(entry, op)
    if op.function is operator.pow:
        _type_power(code, op, result)
    likes = {var.like for var in ir.variables(op.operands()) if not number_of(var).is_scalar}
    if op.rule and op.rule.elementwise and len(likes) == 1 and all(map(is_number, op.args)):
        result.like = likes.pop()
    return result


def _require_no_truncation(entry: Primitive, op: ir.Apply) -> None:
    """As where `np.insert` casts a value to the dtype of an array. The rule would give it a cotangent all the same."""
    assert op.rule is not None
    for name, operand in zip(op.parameters, op.operands(), strict=True):
        for var in ir.variables([operand], shapes=False) if name in adjoint_of(op.rule).varying else ():
            floats = TypeUnion(frozenset(kind for kind in number_of(var).members if kind.dtype.kind in "fc"))
            if op.rule.elementwise or not floats.members or is_list(var) or isinstance(operand, ir.Aggregate):
                continue
            narrowed = ir.rewritten(op, functools.partial(_swapped, var, Var(floats)))
            assert isinstance(narrowed, ir.Apply)
            typing = entry.typed if callable(entry.typed) else op.function
            found = inference.outcomes(typing, list(narrowed.args), narrowed.kwargs)
            if any(np.asarray(each).dtype.kind in "biu" for each in found):
                raise NotStatic("a float is stored in an array whose dtype depends on the path taken")


def _swapped(old: Var, new: Var, var: Var) -> Var:
    return new if var is old else var


def _type_power(code: Builder, op: ir.Apply, result: Var) -> None:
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


def length_of(code: Builder, value: Var) -> Var:
    return code.simple(len, INT, value)


def negated(code: Builder, test: Atom) -> Atom:
    return (
        Const(not test.value)
        if isinstance(test, Const)
        else code.simple(operator.not_, BOOL, test, safe=number_of(test).is_scalar)
    )


def constant_of(code: Builder, value: Value) -> Any:
    """The value of a key or position, which must be known now."""
    if isinstance(value, Items) and value.cls in (tuple, slice):
        parts = tuple(map(functools.partial(constant_of, code), value.items))
        return slice(*parts) if value.cls is slice else parts
    value = (code.guards.specialise_value(value) or value) if isinstance(value, Var) else value
    if isinstance(value, Var) and code.may_become_constant(value):
        code.facts.unrolled.add(code.counters[-1])
        raise Restart
    if not isinstance(value, Const) or isinstance(value.value, float | complex):
        raise NotStatic("a container is indexed by a value that is known only at run time")
    return value.value


def key_of(code: Builder, value: Value) -> Any:
    return value.value if isinstance(value, Const) and is_float_key(value.value) else constant_of(code, value)


def folded(code: Builder, function: Callable[..., Any], /, *values: Value) -> Const:
    """The result of a pure function of values that must be known now, and that run none of the user's code."""
    known = [constant_of(code, value) for value in values]
    if not all(is_integer_tree(each) or isinstance(each, bool | np.dtype) or type(each) is type for each in known):
        raise NotStatic("text is made from an object")
    try:
        return Const(function(*known))
    except (TypeError, ValueError, LookupError) as error:
        raise NotStatic(str(error)) from None


# How NumPy asks a sequence for its numbers.
_CONVERSIONS = ("__iter__", "__array__", "__array_ufunc__", "__array_function__")
