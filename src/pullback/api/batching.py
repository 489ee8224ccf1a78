"""`vmap`."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import operator
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import MethodType
from typing import Any

import numpy as np

from pullback import tree
from pullback.api.passes import dispatching
from pullback.api.values import static_code, value_by
from pullback.errors import ArgumentValueError, NotStatic, require_callable
from pullback.frontend import batches  # noqa: F401  Importing it lets static code call `vmap`.
from pullback.pickling import Pickled
from pullback.settings import thread_count
from pullback.tree.axes import axes_of_children, is_array, over_leaves, require_axes
from pullback.util.context import Dispatch, enclosing

# The seconds of work that repay starting a thread, and the items that keep its share from counting as tiny.
_WORTH_A_THREAD, _FEWEST_ITEMS = 1e-3, 8
_NUMBERS = (int, float, complex, np.number, np.bool_)
_SAME_RESULTS = "return the same structure and shapes for every item; pad those whose lengths vary"


class Batched(Pickled):
    """What `vmap` returns."""

    # How long the latest call would have taken on one thread, if it was a compiled loop.
    _seconds = 0.0

    def __init__(self, f: Callable[..., Any], in_axes: Any, out_axes: Any) -> None:
        require_callable(f, "pass the function itself: vmap(f)(xs)")
        require_axes(in_axes, "in_axes")
        require_axes(out_axes, "out_axes")
        functools.update_wrapper(self, f, updated=())
        self.function, self.in_axes, self.out_axes = f, in_axes, out_axes

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        code, values = static_code(self, args, kwargs, self)
        # Code with effects cannot start again, so the axes are first checked here.
        is_pure = not isinstance(code, NotStatic) and code.is_pure
        if is_pure and (found := self._purely(code, values, args, kwargs)):
            return found[0]
        axes = axes_of_children(self.in_axes, tuple, range(len(args)), "in_axes", "the tuple of arguments")
        count = _length(args, axes, kwargs)
        if not is_pure and (found := value_by(code, values)):
            return found[0]
        with dispatching() as dispatch:
            return self._looped(args, axes, kwargs, count, dispatch)

    def _purely(self, code: Any, values: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any] | None:
        """The items of pure code are independent, so a long compiled loop over them is shared between threads."""
        is_loop = code.has_loops and code.compiled and code.compiled.kernels and enclosing.get() is None
        shares = min(thread_count(), int(self._seconds / _WORTH_A_THREAD)) if is_loop else 1
        start = time.perf_counter()
        found = self._on_threads(shares, args, kwargs) if shares > 1 else None
        shares, found = (shares, found) if found else (1, value_by(code, values))
        self._seconds = shares * (time.perf_counter() - start) if is_loop else 0.0
        return found

    def _on_threads(self, shares: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any] | None:
        axes = axes_of_children(self.in_axes, tuple, range(len(args)), "in_axes", "the tuple of arguments")
        if (count := _length(args, axes, kwargs)) < _FEWEST_ITEMS * shares:
            return None
        parts = (slice(count * at // shares, count * (at + 1) // shares) for at in range(shares))
        first, *others = [
            static_code(self, *_taken(args, axes, kwargs, part, operator.getitem), self) for part in parts
        ]
        with ThreadPoolExecutor(len(others)) as pool:
            futures = [pool.submit(contextvars.copy_context().run, value_by, *each) for each in others]
            found = [value_by(*first), *(future.result() for future in futures)]
        leaves: dict[str, list[Any]] = collections.defaultdict(list)

        def note(leaf: Any, _: int | None, where: str) -> Any:
            leaves[where].append(leaf)
            return leaf

        def joined(leaf: Any, axis: int | None, where: str) -> Any:
            return np.concatenate(leaves[where], axis) if axis is not None and is_array(leaf) else leaf

        results = [over_leaves(each[0], self.out_axes, "out_axes", "", note) for each in found if each]
        # Shapes that differ between the shares are left to one thread, which says so.
        with contextlib.suppress(ValueError):
            return (over_leaves(results[0], self.out_axes, "out_axes", "", joined),) if all(found) else None
        return None

    def _looped(
        self, args: tuple[Any, ...], axes: list[Any], kwargs: dict[str, Any], count: int, dispatch: Dispatch
    ) -> Any:
        call, read, stacks = dispatch(self.function), dispatch(operator.getitem), _Stacks(self.out_axes, dispatch)
        for at in range(count):
            given, named = _taken(args, axes, kwargs, at, read)
            stacks.add(call(*given, **named))
        return stacks.result()


def _taken(
    args: tuple[Any, ...], axes: list[Any], kwargs: dict[str, Any], at: int | slice, read: Callable[[Any, Any], Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments for one item, or for some."""

    def part(leaf: Any, axis: int, _: str) -> Any:
        return read(leaf, (*[slice(None)] * (axis % leaf.ndim), at)) if is_array(leaf) and leaf.ndim else leaf

    given = tuple([over_leaves(*pair, "in_axes", "", part) for pair in zip(args, axes, strict=True)])
    return given, kwargs and over_leaves(kwargs, 0, "in_axes", "", part)


def _length(args: tuple[Any, ...], axes: list[Any], kwargs: dict[str, Any]) -> int:
    """That of the mapped axes."""
    lengths: dict[str, int] = {}

    def measure(leaf: Any, axis: int, where: str) -> Any:
        if is_array(leaf) and -leaf.ndim <= axis < leaf.ndim:
            lengths[f"axis {axis} of {where}"] = leaf.shape[axis]
        elif (is_array(leaf) or tree.is_float(leaf) or tree.is_sparse(leaf)) and not where.startswith("keywords"):
            what = f"has shape {leaf.shape}" if is_array(leaf) else f"is a {type(leaf).__name__}"
            raise ArgumentValueError(
                f"in_axes asks for axis {axis} of {where}, which {what}",
                "pass an array with that axis, or give None in in_axes for what every item shares",
            )
        return leaf

    for at, (arg, axis) in enumerate(zip(args, axes, strict=True)):
        before = len(lengths)
        over_leaves(arg, axis, "in_axes", f"argument {at}", measure)
        if len(lengths) == before and isinstance(axis, int) and arg is not None and tree.children(arg) != {}:
            raise ArgumentValueError(
                f"in_axes asks for axis {axis} of argument {at}, a {type(arg).__name__} that holds no array",
                "pass an array, or give None in in_axes for what every item shares",
            )
    over_leaves(kwargs, 0, "in_axes", "keywords", measure)
    if not lengths:
        raise ArgumentValueError("in_axes maps no array", "give an axis for at least one argument")
    (first, count), *others = lengths.items()
    for where, length in others:
        if length != count:
            raise ArgumentValueError(
                f"the mapped axes have different lengths: {first} has {count}, and {where} has {length}",
                "give None in in_axes for what every item shares; arrays passed by keyword are always mapped",
            )
    if not count:
        raise ArgumentValueError(f"{first} is empty, so the result has no shape", "pass at least one item")
    return count


class _Stacks:
    """The leaves of each item's result, as they were when it was returned."""

    def __init__(self, axes: Any, dispatch: Dispatch) -> None:
        self.axes, self.dispatch, self.count = axes, dispatch, 0
        self.leaves: dict[str, list[Any]] = {}

    def add(self, result: Any) -> None:
        found: dict[str, Any] = {}

        def note(leaf: Any, _: int | None, where: str) -> Any:
            found[where] = self.dispatch(np.copy)(leaf) if is_array(leaf) else leaf
            # A new object, so that the first result's containers are copied.
            return leaf if self.count else object()

        copy = over_leaves(result, self.axes, "out_axes", "the result", note)
        if not self.count:
            self.template, self.leaves = copy, {where: [] for where in found}
        if odd := found.keys() ^ self.leaves.keys():
            raise ArgumentValueError(f"of items 0 and {self.count}, only one has a leaf at {min(odd)}", _SAME_RESULTS)
        for where, leaf in found.items():
            self.leaves[where].append(leaf)
        self.count += 1

    def result(self) -> Any:
        return over_leaves(self.template, self.axes, "out_axes", "the result", self._stacked)

    def _stacked(self, _: object, axis: int | None, where: str) -> Any:
        first, *_others = items = self.leaves[where]
        if axis is None or not all(is_array(item) or isinstance(item, _NUMBERS) for item in items):
            return _shared(items, axis, where)
        shape = np.shape(first)
        for at, item in enumerate(items):
            if getattr(item, "shape", ()) != shape:
                problem = f"{where} has shape {shape} for item 0, and {np.shape(item)} for item {at}"
                raise ArgumentValueError(problem, _SAME_RESULTS)
        if not -len(shape) - 1 <= axis <= len(shape):
            raise ArgumentValueError(
                f"out_axes asks for axis {axis} of {where}, which has {len(shape) + 1} axes once it is stacked",
                "give a smaller axis",
            )
        return self.dispatch(np.stack)(items, axis) if is_array(first) else self.dispatch(np.array)(items)


def _shared(items: list[Any], axis: int | None, where: str) -> Any:
    """A leaf that is not stacked must be the same for every item."""
    first = items[0]
    for at, item in enumerate(items):
        is_numeric = all(is_array(each) or isinstance(each, _NUMBERS) for each in (first, item))
        if item is first or (np.array_equal(item, first, True) if is_numeric else type(item) is str and item == first):
            continue
        if axis is None:
            raise ArgumentValueError(
                f"out_axes is None for {where}, which differs between items 0 and {at}", "give an axis for it"
            )
        raise ArgumentValueError(
            f"{where} is a {type(first).__name__} for item 0 and a {type(item).__name__} for item {at}, "
            "which cannot be stacked",
            "return numbers and arrays, alone or in lists, tuples, dicts or objects",
        )
    return first


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that calls `f` for each item along an axis of its arguments, in order, and stacks the results.

    `in_axes` has an axis, or None for what every item shares: one for all arguments, a tuple with one for each, or
    trees of them. Arrays passed by keyword are mapped along axis 0. `out_axes` places the new axis of the results.
    """
    return Batched(f, in_axes, out_axes)
