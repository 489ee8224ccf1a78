"""What static code needs of an array library."""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.support.shapes import Shape

Function = Callable[..., Any]

# Parameters that take integers, which a helper may have computed as an array.
_OPTIONS = frozenset({"axis", "axes", "shape", "source", "destination", "shift", "reps", "pad_width", "s"})


class Unsupported(DifferentiationError):
    """A step that cannot run on this library's arrays. The reason is what follows the step's name."""

    def __init__(self, reason: str, remedy: str = "write this step with functions that the library has") -> None:
        super().__init__(reason, remedy)


class Library(abc.ABC):
    """One for each differentiated call. Its methods give the library's own arrays, and also take NumPy's."""

    name: str
    # Whether an array can be written in place, with the change seen through its views.
    has_views: bool
    is_reversing = False

    def __init__(self, sample: Any, inputs: list[Any]) -> None:
        self.cls, self.inputs = type(sample), inputs

    def entered(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def may_overlap(self, array: Any, other: Any) -> bool:
        if isinstance(other, list):
            return any(self.may_overlap(array, item) for item in other)
        has_memory = type(array) is type(other) and (self.has_views or type(array) is np.ndarray)
        return array is other or (has_memory and bool(np.may_share_memory(array, other)))

    def perform(self, operation: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Every operation on the library's arrays passes through here."""
        return operation(*args, **kwargs)

    def in_one_piece(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """NumPy's own `function` of whole arrays, where that needs no host. The result's shape follows from theirs."""
        raise Unsupported(f"cannot be done with the functions of {self.name}")

    @abc.abstractmethod
    def placed(self, array: Any) -> Any:
        """A copy of a NumPy array, as one of the library's."""

    @abc.abstractmethod
    def broadcast(self, value: Any, shape: Shape) -> Any: ...

    @abc.abstractmethod
    def like(self, value: Any, model: Any) -> Any:
        """A new array with the shape, dtype and layout of `model`, to which `value` broadcasts."""

    @abc.abstractmethod
    def call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """The library's form of one of NumPy's functions."""

    @abc.abstractmethod
    def elementwise(self, function: Function, /, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def masked(self, function: Function, a: Any, b: Any) -> Any:
        """`np.multiply`, `np.divide` or `np.matmul`, with the strong zero."""

    @abc.abstractmethod
    def item(self, array: Any, index: tuple[Any, ...]) -> Any: ...

    @abc.abstractmethod
    def stored(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        """The array after `array[index] = value`. With views, that is the array itself."""

    @abc.abstractmethod
    def added_at(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        """Likewise for `np.add.at`."""


current: ContextVar[Library] = ContextVar("library")


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Applied to each leaf of the tuples, lists, dicts and slices in which operands and results come."""
    cls = type(value)
    if cls is dict:
        return {key: mapped(item, change) for key, item in value.items()}
    if cls is slice:
        return slice(change(value.start), change(value.stop), change(value.step))
    if cls is list or cls is tuple:
        return cls([mapped(item, change) for item in value])
    if isinstance(value, tuple):
        return tuple.__new__(cls, [mapped(item, change) for item in value])
    return change(value)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


@functools.cache
def _signature(function: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def portable(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """A call with its options by name, and without those at their defaults. Libraries order them in their own ways."""
    signature = _signature(function)
    if signature is None or any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values()):
        return list(args), kwargs
    positional, named = [], {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if name in _OPTIONS:
            value = mapped(value, lambda each: each.tolist() if isinstance(each, np.ndarray | np.integer) else each)
            value = tuple(value) if type(value) is list else value
        if parameter.kind is parameter.VAR_KEYWORD:
            named.update(value)
        elif parameter.kind is parameter.POSITIONAL_ONLY or parameter.default is parameter.empty:
            positional.append(value)
        elif not (value is parameter.default or (name == "where" and value is True)):
            named[name] = value
    return positional, named


def is_basic(index: tuple[Any, ...]) -> bool:
    return all(type(part) in (int, slice) or part is None or part is ... for part in index)


def shape_after(shape: Shape, index: tuple[Any, ...]) -> Shape:
    """That of `array[index]`, where the index holds no mask but NumPy's. Elements of this dtype take no memory."""
    known = (np.broadcast_to(0, x.shape) if hasattr(x, "dtype") and not isinstance(x, np.ndarray) else x for x in index)
    return tuple(np.empty(shape, np.dtype([]))[tuple(known)].shape)
