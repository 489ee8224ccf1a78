"""Functions that Numba compiles are differentiated from their Python source, whose loops become our own kernels.

Numba freezes globals, casts to declared types and lets integers wrap around. So what it has compiled also runs, on
copies, and a different result is refused.
"""

from __future__ import annotations

import copy
import functools
import math
import re
import weakref
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from pullback import tree
from pullback.dynamic.adoption import agree
from pullback.dynamic.labels import is_labelled, is_table
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import converted, overrides
from pullback.dynamic.reach import run_if_inactive
from pullback.dynamic.subscripts import getitem, write
from pullback.errors import DifferentiationError, describe
from pullback.syntax.codemap import nested_codes
from pullback.syntax.loading import load_module
from pullback.util.locks import imported

_AS_PYTHON = ModuleType("numba")
vars(_AS_PYTHON).update(vars(numba), prange=range)


class _Source:
    """A function's Python source, in which the compiled functions that it calls are Python too."""

    def __init__(self, original: FunctionType) -> None:
        self.original, self.scope = original, dict(original.__globals__)
        self.names = {name for code in nested_codes(original.__code__) for name in code.co_names}
        cells = tuple(CellType() for _ in original.__closure__ or ())
        self.function = FunctionType(original.__code__, self.scope, original.__name__, original.__defaults__, cells)

    def refreshed(self, seen: set[_Source]) -> FunctionType:
        def as_python(value: Any) -> Any:
            if isinstance(value, Dispatcher):
                return _source_of(value).refreshed(seen)
            return range if value is numba.prange else _AS_PYTHON if value is numba else value

        if self not in seen:
            seen.add(self)
            given = self.original.__globals__
            self.scope.update({name: as_python(given[name]) for name in self.names if name in given})
            for own, cell in zip(self.function.__closure__ or (), self.original.__closure__ or (), strict=True):
                own.cell_contents = as_python(cell.cell_contents)
        return self.function


_sources: weakref.WeakKeyDictionary[Any, _Source] = weakref.WeakKeyDictionary()


def _source_of(dispatcher: Any) -> _Source:
    if dispatcher not in _sources:
        _sources[dispatcher] = _Source(dispatcher.py_func)
    return _sources[dispatcher]


def _python(dispatcher: Any) -> FunctionType:
    seen: set[_Source] = set()
    function = _source_of(dispatcher).refreshed(seen)
    if any("random" in each.names for each in seen):
        raise DifferentiationError(
            f"{describe(dispatcher.py_func)} draws from Numba's own random generator, which Python cannot repeat",
            "draw the numbers outside, and pass them in",
        )
    return function


def handler_for(level: Level, function: Any) -> Function | None:
    if function is numba.prange:
        return range
    for cls, handler in ((Dispatcher, _jitted), (DUFunc, _vectorised), (GUFunc, _generalised)):
        if isinstance(function, cls):
            return functools.partial(_call, level, function, functools.partial(handler, level, function))
    return None


def _dispatcher_of(function: Any) -> Any:
    if isinstance(function, GUFunc):
        return function.gufunc_builder.nb_func
    return function._dispatcher if isinstance(function, DUFunc) else function


def _call(level: Level, function: Any, otherwise: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The compiled code can reach only its arguments, and what its source names."""
    source = _source_of(_dispatcher_of(function)).refreshed(set())
    return run_if_inactive(level, function, args, kwargs, otherwise, stand_in=source)


def _require_same(function: Any, found: Any, real: Any) -> None:
    if type(found) is type(real) is np.ndarray and agree(found, real):
        return
    ours, theirs = (tree.flatten(each, "the result")[1] for each in (found, real))
    if not all(
        path in ours and agree(ours[path], leaf) for path, leaf in theirs.items() if np.any(leaf) or path in ours
    ):
        raise DifferentiationError(
            f"what Numba compiled for {describe(function)} gives another result than its Python source",
            "pass it as arguments any globals that have changed since it was compiled, and declare no narrower types",
        )


def _jitted(level: Level, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    body = level.callee(_python(function))
    if not function.signatures:
        return body(*args, **kwargs)
    copies, named = _copied((args, kwargs), {})
    real, found = function(*copies, **named), body(*args, **kwargs)
    _require_same(function, (found, args), (real, copies))
    return found


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    if isinstance(value, tuple):
        return tree.tuple_like(value, [_copied(each, memo) for each in value])
    if type(value) is dict:
        return {name: _copied(each, memo) for name, each in value.items()}
    return value if isinstance(value, Dispatcher) else copy.deepcopy(value, memo)


@functools.lru_cache(maxsize=256)
def _loop(kernel: FunctionType, items: tuple[str, ...], has_result: bool) -> FunctionType:
    """Calls `kernel` for each row of its arguments. `items` has the index of each, or nothing if it is shared."""
    names = [f"a{at}" for at in range(len(items))]
    call = f"kernel({', '.join(f'{name}[{item}]' if item else name for name, item in zip(names, items, strict=True))})"
    lines = [f"def rows(count, {', '.join(['out'] * has_result + names)}):", "    for i in range(count):"]
    text = "\n".join([*lines, f"        {'out[i] = ' * has_result}{call}\n"])
    return load_module(kernel.__name__, text, {"kernel": kernel})["rows"]  # type: ignore[no-any-return]


def _rows(level: Level, value: Any, shape: tuple[int, ...], core: int) -> Any:
    array = level.callee(np.asarray)(value)
    own = array.shape[array.ndim - core :]
    spread = array if array.shape == shape + own else level.callee(np.broadcast_to)(array, shape + own)
    return level.callee(np.array)(spread, order="C").reshape(math.prod(shape), *own)


def _require_plain(function: Any, kwargs: dict[str, Any], outputs: Any, operands: Any) -> None:
    if kwargs or outputs or any(map(overrides, map(type, operands))):
        raise DifferentiationError(
            f"{describe(function)} gets active values together with an option of a ufunc, or another kind of array",
            "pass only the operands, as plain arrays, and assign the result",
        )


def _vectorised(level: Level, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    _require_plain(function, kwargs, args[function.nin :], [each for each in args if not is_labelled(each)])
    if not all(
        a.equals(b)
        for each in args
        if is_table(each)
        for a, b in zip(each.axes, next(filter(is_table, args)).axes, strict=False)
    ):
        raise DifferentiationError(f"pandas aligns the operands of {describe(function)}", "align them first")
    values = [converted(level, each) for each in args]
    real = function(*values)
    if not tree.is_float(real):
        return real
    out = np.zeros(np.size(real), np.asarray(real).dtype)
    operands = [
        level.callee(np.float64)(each) if isinstance(each, float) else _rows(level, each, np.shape(real), 0)
        for each in values
    ]
    loop = _loop(_python(_dispatcher_of(function)), tuple("i" * each.ndim for each in operands), True)
    level.callee(loop)(len(out), out, *operands)
    found = getitem(level, out.reshape(np.shape(real)), ())
    _require_same(function, found, real)
    if any(map(is_labelled, args)):
        return imported("pullback.dynamic.packages.pandas.arithmetic").attach(level, function(*args), found)
    return found


def _generalised(level: Level, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    _require_plain(function, kwargs, (), args)
    inputs, outputs = (
        [len(re.findall(r"\w+", axes)) for axes in re.findall(r"\((.*?)\)", side)]
        for side in function.gufunc_builder.signature.split("->")
    )
    values, dispatcher = [converted(level, each) for each in args], _dispatcher_of(function)
    copies = copy.deepcopy(values)
    returned = function(*copies)
    real = copies[len(inputs) :] or (list(returned) if len(outputs) > 1 else [returned])
    shape = np.shape(real[0])[: np.ndim(real[0]) - outputs[0]]
    starts = values[len(inputs) :] or [np.zeros_like(each) for each in real]
    rows = [
        _rows(level, each, shape, core)
        for each, core in zip(values[: len(inputs)] + starts, inputs + outputs, strict=True)
    ]
    # The kernel gets a number as an array of one, if it is an output or was declared as an array.
    declared = next(iter(dispatcher.overloads.values())).signature.args
    items = tuple(
        "i:i + 1" if not core and isinstance(kind, numba.types.Array) else "i"
        for core, kind in zip(inputs + outputs, declared, strict=True)
    )
    level.callee(_loop(_python(dispatcher), items, False))(len(rows[0]), *rows)
    found = [
        getitem(level, row.reshape(np.shape(each)), ()) for row, each in zip(rows[len(inputs) :], real, strict=True)
    ]
    _require_same(
        function,
        (found, [row.reshape(-1) for row in rows[: len(inputs)]]),
        (real, [_rows(level, each, shape, core).reshape(-1) for each, core in zip(values, inputs, strict=False)]),
    )
    for target, each in zip(values[len(inputs) :], found, strict=False):
        write(level, target, ..., each)
    results = args[len(inputs) :] or found
    return None if returned is None else tuple(results) if len(outputs) > 1 else results[0]
