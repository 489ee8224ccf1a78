"""A copy of a callback in which the active values have moved. The original, and all that it holds, stay as they are."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from pullback import tree
from pullback.dynamic.reach import global_places
from pullback.implicit.untracked import Scope
from pullback.support.memory import address, layout_of


class Inseparable(Exception):
    """An active value is held by something that cannot be copied."""


def substituted(callback: Any, steps: Sequence[tuple[Any, Any]], scope: Scope) -> tuple[Any, list[Any]]:
    """`steps` pairs each float or array with what to add to it. Gives also what stands for each in the copy."""
    copier = _Copier(scope)
    leaves = [copier.moved(leaf, step) for leaf, step in steps]
    return copier.copied(callback), leaves


class _Copier:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.copies: dict[int, Any] = {}
        self.memory: dict[int, Any] = {}

    def moved(self, leaf: Any, step: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return self.copies.setdefault(id(leaf), type(leaf)(leaf + step))
        made = self._array(leaf)
        made[...] = made + step
        return made

    def _array(self, array: Any) -> Any:
        """Views of one array become the same views of one copy."""
        whole = self.scope.whole(array)
        low, high = layout_of(whole).extent()
        is_new = id(whole) not in self.memory
        if is_new:
            self.memory[id(whole)] = np.zeros(-((low - high) // whole.itemsize), whole.dtype)

        def view(x: Any) -> Any:
            return np.ndarray(x.shape, x.dtype, self.memory[id(whole)], address(x) - address(whole) - low, x.strides)

        if is_new and whole.size:
            view(whole)[...] = whole
        return view(array) if array.size else array.copy()

    def copied(self, value: Any) -> Any:
        if id(value) in self.copies:
            return self.copies[id(value)]
        if not self.scope.held(value):
            return value
        if tree.is_float(value):
            return self._array(value) if isinstance(value, np.ndarray) else value
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return MethodType(self.copied(value.__func__), self.copied(value.__self__))
        if type(value) is functools.partial:
            return functools.partial(self.copied(value.func), *self.copied(value.args), **self.copied(value.keywords))
        if isinstance(value, tuple):
            return tree.tuple_like(value, map(self.copied, value))
        if self.scope.held(type(value)) or isinstance(value, type):
            raise Inseparable
        if (items := tree.children(value)) is not None:
            made = self.copies[id(value)] = tree.blank_like(value)
            return tree.refill(made, {key: self.copied(item) for key, item in items.items()})
        if not type(value).__module__.startswith("scipy."):
            raise Inseparable
        made = self.copies[id(value)] = copy.copy(value)
        slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
        for name in (*tree.instance_dict(value), *(name for name in slots if hasattr(value, name))):
            tree.store_attribute(made, name, self.copied(getattr(value, name)))
        return made

    def _function(self, function: FunctionType) -> FunctionType:
        places = [(space, name) for space, name in global_places(function) if self.scope.held(space[name])]
        if any(space is not function.__globals__ for space, _ in places) or self.scope.held(vars(function)):
            raise Inseparable
        cells = tuple(CellType() for _ in function.__closure__ or ())
        namespace = dict(function.__globals__) if places else function.__globals__
        made = self.copies[id(function)] = FunctionType(function.__code__, namespace, None, None, cells)
        vars(made).update(vars(function))
        made.__defaults__, made.__kwdefaults__ = map(self.copied, (function.__defaults__, function.__kwdefaults__))
        namespace.update({name: self.copied(space[name]) for space, name in places})
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            if original != CellType():
                cell.cell_contents = self.copied(original.cell_contents)
        return made
