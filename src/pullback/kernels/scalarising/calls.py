"""Calls of functions: expanded over elements, or emitted as they are for scalars."""

from __future__ import annotations

import dataclasses
import inspect
import operator
from typing import Any

import numpy as np

from pullback.errors import NotStatic, describe
from pullback.ir import nodes as ir
from pullback.ir.nodes import Atom, Const, Var, number_of
from pullback.ir.types import INT, number
from pullback.kernels import vocabulary
from pullback.kernels.scalarising.arrays import LIGHT, Array, Shape
from pullback.kernels.scalarising.expansions import as_array, elementwise, literal
from pullback.kernels.scalarising.items import Items
from pullback.kernels.scalarising.scalars import FLOAT, Affine
from pullback.kernels.scalarising.special import expansion_of
from pullback.kernels.scalarising.variables import dtype_of
from pullback.kernels.vocabulary import may_be_python
from pullback.ops import checks

_FLOAT32 = np.dtype(np.float32)
_ALLOCATING = (np.empty, np.empty_like)


class Calls(Items):
    def _apply(self, op: ir.Apply) -> None:
        if op.function is list:
            self._new_list(op.results[0])
            return
        args = [self.get(arg) for arg in op.args]
        if op.function is checks.require_shape:
            for pair in zip(args[0].shape, args[1], strict=True):
                self.require_equal(*pair)
        elif op.function in (len, np.size, operator.getitem):
            self.define(op.results[0], self._length(op, args))
        elif expansion_of(op.function) and not (op.function in vocabulary.CASTS and number_of(op.results[0]).is_scalar):
            self._expand(op, args)
        elif number_of(op.results[0]).is_scalar:
            self.values[op.results[0]] = self._scalar(op, [self.as_scalar(arg) for arg in args], op.results[0].type)
        else:
            self._elementwise(op, args)

    def _length(self, op: ir.Apply, args: list[Any]) -> Atom:
        shape: Shape = args[0] if op.function is operator.getitem else as_array(self, args[0]).shape
        axis = literal([0] if op.function is len else [*args[1:], *map(self.get, op.kwargs.values()), None])[0]
        if axis is None:
            return self.size(shape)
        if not isinstance(shape, tuple) or not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
            raise NotStatic("it asks for the length of something other than an axis")
        return shape[axis]

    def _expand(self, op: ir.Apply, args: list[Any]) -> None:
        expansion, kwargs = expansion_of(op.function), {name: self.get(each) for name, each in op.kwargs.items()}
        assert expansion is not None
        try:
            bound = inspect.signature(expansion).bind(self, dtype_of(op.results[0]), *args, **kwargs)
        except TypeError:
            raise NotStatic(f"kernels do not have this form of {describe(op.function)}") from None
        if op.may_view and not self.escaping.isdisjoint(op.results):
            raise NotStatic("it gives the caller a view")
        for name, value in bound.arguments.items():
            if bound.signature.parameters[name].annotation == Array.__name__:
                bound.arguments[name] = as_array(self, value)
        found = expansion(*bound.args, **bound.kwargs)
        for result, value in zip(op.results, found if op.unpacks else [found], strict=True):
            if isinstance(value, Array) and value.ndim != number_of(result).ndim:
                raise NotStatic("the number of axes of a result is not fixed")
            self.define(result, value, is_blank=op.function in _ALLOCATING)

    def _elementwise(self, op: ir.Apply, args: list[Any]) -> None:
        dtype, line = dtype_of(op.results[0]), op.line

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
        if function in vocabulary.DIVISIONS and not is_element and may_be_python(*op.args) and not may_be_python(*args):
            # A list holds Python's floats and NumPy's alike, and only the former raise.
            self.give_up_if(self.test(operator.eq, args[1], 0))
        result = Var(FLOAT if is_narrow else type, "" if is_element else op.results[0].hint)
        result.named = op.results[0].named and not is_element
        self.emit(
            dataclasses.replace(op, results=[result], function=function, args=tuple(args), safe=op.safe or is_element)
        )
        if form is not None:
            self.forms[result] = form
            self.small.update([result] if self.is_small(form) else [])
        elif type.only_dtypes("i") and function in (operator.mod, operator.mul, operator.floordiv):
            signed = args[1:] if function is operator.mod else args
            self.nonnegative.update([result] if all(self.proves(self.form(arg)) for arg in signed) else [])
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
        if not op.gradients:
            for result, value in zip(op.results, op.values, strict=True):
                array = as_array(self, self.get(value))
                found = elementwise(self, array.dtype, self.detached, [array], 0)
                if number_of(result).is_scalar:
                    self.values[result] = self.element(found, ())
                else:
                    self.define(result, found)
            return
        self._custom(op)

    def _custom(self, op: ir.Override) -> None:
        made = ir.Override(op.line, [], [], False, source=op.source)
        for result, value in zip(op.results, op.values, strict=True):
            found = self.as_scalar(self.get(value))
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
