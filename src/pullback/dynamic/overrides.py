"""NumPy's calls on subclasses of `ndarray`, and on classes with `__array_ufunc__` or `__array_function__`.

Their Python methods are transformed, in the order in which NumPy would try them. Where NumPy's own code does the work,
the rule runs on plain views of the same memory, and NumPy gives the result its class.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from pullback import tree
from pullback.dynamic.adoption import adopt, agree
from pullback.dynamic.classes import per_class
from pullback.dynamic.forms import transformed
from pullback.dynamic.labels import is_labelled
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import PLAIN, is_subclass, overrides, python_method, special_method
from pullback.dynamic.reach import NEAR, reachable, reaches_active, run_if_inactive
from pullback.dynamic.subclasses import finalised, plain
from pullback.dynamic.subscripts import getitem
from pullback.errors import DifferentiationError, describe
from pullback.primitives.effects import Effect
from pullback.primitives.registry import Entry, Rule
from pullback.support import ufunc_methods
from pullback.util.locks import imported

_DISPATCHER: Any = type(np.sum)
# The parameters of each method of a ufunc that follow its inputs.
_OPTIONS = {
    "reduce": (1, ("axis", "dtype", "out", "keepdims", "initial", "where")),
    "accumulate": (1, ("axis", "dtype", "out")),
    "reduceat": (2, ("axis", "dtype", "out")),
    "outer": (2, ()),
    "at": (3, ()),
}
# NumPy writes these methods of arrays in Python, over ufuncs.
_FORWARDED = {"sum": "_sum", "prod": "_prod", "mean": "_mean", "var": "_var", "std": "_std", "clip": "_clip"}
_FORWARDED |= {"max": "_amax", "min": "_amin"}
_COMPILED_INSIDE = ("numpy.linalg", "numpy.fft", "numpy._core.einsumfunc", "numpy._core.multiarray")


def has_overrides(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return any(True for _ in _overriding((*args, *kwargs.values()) if kwargs else args))


def _overriding(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        cls = type(value)
        if cls is list or cls is tuple:
            if not PLAIN.issuperset(map(type, value)):
                yield from _overriding(value)
        elif cls not in PLAIN and overrides(cls):
            yield value


def _in_turn(values: Sequence[Any], protocol: str) -> list[Any]:
    """One of each class that has its own method, subclasses before their bases."""
    found: list[Any] = []
    for value in values:
        if python_method(value, protocol) and type(value) not in map(type, found):
            found.insert(
                next((at for at, each in enumerate(found) if isinstance(value, type(each))), len(found)), value
            )
    return found


def call(level: Level, entry: Entry, function: Any, general: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """`general` is the way of a call that no class has a say in."""
    owner = getattr(function, "__objclass__", None)
    if isinstance(function, np.ufunc):
        return _ufunc(level, entry, function, "__call__", general, args, kwargs)
    if owner is np.ufunc and function.__name__ in _OPTIONS:
        return _ufunc(
            level, entry, args[0], function.__name__, lambda *a, **k: general(args[0], *a, **k), args[1:], kwargs
        )
    if owner is not np.ndarray and not str(getattr(function, "__module__", "")).startswith(("numpy", "scipy")):
        return general(*args, **kwargs)
    given = list(_overriding((*args, *kwargs.values())))
    if type(function) is _DISPATCHER and (owners := _in_turn(given, "__array_function__")):
        arrays = [each for each in (*args, *given) if hasattr(type(each), "__array_function__")]
        classes = tuple(dict.fromkeys(map(type, arrays)))
        for each in owners:
            result = level.callee(python_method(each, "__array_function__"))(each, function, classes, args, kwargs)
            if result is not NotImplemented:
                return result
        raise TypeError(
            f"no implementation found for {describe(function)!r} on types that implement __array_function__"
        )
    return undispatched(level, entry, function, general, args, kwargs)


def undispatched(
    level: Level, entry: Entry, function: Any, general: Function, args: Any, kwargs: dict[str, Any]
) -> Any:
    """NumPy's own implementation."""
    given, body = list(_overriding((*args, *kwargs.values()))), getattr(function, "_implementation", function)
    module = body.__globals__["__name__"] if type(body) is FunctionType else ""
    if getattr(function, "__objclass__", None) is np.ndarray and python_method(args[0], "__array_ufunc__"):
        if name := _FORWARDED.get(function.__name__):
            return transformed(level, getattr(sys.modules["numpy._core._methods"], name))(*args, **kwargs)
        if formula := getattr(ufunc_methods, function.__name__, None):
            return level.callee(formula)(*args, **kwargs)
    is_own = any(_has_own_arithmetic(type(each)) for each in given)
    is_masked = "numpy.ma" in sys.modules and any(isinstance(each, np.ma.MaskedArray) for each in given)
    # These call the methods of their first argument, whatever it is.
    delegates = module == "numpy._core.fromnumeric" and args and any(args[0] is each for each in given)
    is_followed = is_masked or (is_own and module.startswith("numpy")) or (delegates and not is_subclass(type(args[0])))
    if is_followed and module and not module.startswith(_COMPILED_INSIDE):
        return run_if_inactive(level, body, args, kwargs, transformed(level, body), NEAR)
    if any(map(is_subclass, map(type, given))):
        return _both_ways(level, entry, body, general, args, kwargs)
    if args and is_labelled(args[0]) and "out" not in kwargs and not entry.effect:
        both_ways = imported("pullback.dynamic.packages.pandas.arithmetic").both_ways
        return run_if_inactive(level, function, args, kwargs, lambda *a, **k: both_ways(level, function, a, k))
    return general(*args, **kwargs)


@per_class
def _has_own_arithmetic(cls: type) -> bool:
    """Whether a subclass replaces any method that computes or selects."""
    passive = ("__new__", "__init__", "__array_finalize__", "__repr__", "__str__", "__reduce__", "__setstate__")
    names = (name for name in vars(np.ndarray) if name not in passive)
    return is_subclass(cls) and any(isinstance(special_method(cls, name), FunctionType) for name in names)


def _stripped(value: Any) -> Any:
    if type(value) is list or type(value) is tuple:
        return value if PLAIN.issuperset(map(type, value)) else type(value)(map(_stripped, value))
    return plain(value)


def _both_ways(level: Level, entry: Entry, function: Any, general: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    values, named = _stripped(tuple(args)), {name: _stripped(each) for name, each in kwargs.items()}
    parents = [each for each in _overriding((*args, *kwargs.values())) if is_subclass(type(each))]
    # Python code may run the class's own methods unseen, which must then find nothing active but the elements.
    states = [tree.instance_dict(each) for each in parents if _has_own_arithmetic(type(each))]
    if type(function) is FunctionType and reaches_active(level, states):
        raise _otherwise(function, parents[0])
    if not reaches_active(level, (*values, *named.values())):
        return run_if_inactive(
            level, function, args, kwargs, lambda *a, **k: finalised(level, function(*a, **k), parents[0]), NEAR
        )
    if getattr(function, "__name__", "") in ("array", "asarray", "asanyarray") and isinstance(args[0], list | tuple):
        return general(*args, **kwargs)
    found = general(*values, **named)
    if found is None or entry.effect & Effect.DRAW:
        return found
    if isinstance(out := kwargs.get("out"), np.ndarray):
        return out
    if not isinstance(entry, Rule) and any(found is each for each in values):
        return args[[found is each for each in values].index(True)]
    return _joined(level, function, function(*args, **kwargs), found, parents[0], list(reachable(values)))


def _otherwise(function: Any, parent: Any) -> DifferentiationError:
    return DifferentiationError(
        f"{describe(function)} may treat a {describe(type(parent))} otherwise than a plain array",
        "convert it with np.asarray first, and apply any mask with np.where or boolean indexing",
    )


def _joined(level: Level, function: Any, real: Any, found: Any, parent: Any, operands: list[Any]) -> Any:
    """NumPy's result for the subclass, with the derivative of that for plain arrays."""
    if isinstance(real, tuple | list) and isinstance(found, tuple | list) and len(real) == len(found):
        items = [_joined(level, function, *pair, parent, operands) for pair in zip(real, found, strict=True)]
        return tree.tuple_like(real, items) if isinstance(real, tuple) else items
    if level.tracks(real) or not reaches_active(level, [found]):
        return finalised(level, real, parent)
    values = np.asarray(plain(real)) if tree.is_float(real) else np.empty(0)
    if values.size != np.size(found) or not agree(np.reshape(found, values.shape), values, operands):
        raise _otherwise(function, parent)
    # Values may agree by chance, as zeros do, though the class changes what it wraps.
    if python_method(parent, "__array_wrap__"):
        probe = np.full_like(values, np.pi)
        if not np.array_equal(plain(parent.__array_wrap__(probe.copy())), probe):
            raise _otherwise(function, parent)
    if np.shape(found) != values.shape:
        found = level.callee(np.reshape)(found, values.shape)
    if type(real) is type(found):
        return found
    adopt(level, plain(real := real if isinstance(real, np.ndarray) else tree.reboxed(real)), found)
    return finalised(level, real, parent)


def _ufunc(
    level: Level, entry: Entry, ufunc: Any, method: str, general: Function, args: Any, kwargs: dict[str, Any]
) -> Any:
    count, names = _OPTIONS.get(method) or (ufunc.nin, ())
    inputs, options = tuple(args[:count]), dict(zip(names, args[count:], strict=False)) | kwargs
    if method == "__call__" and len(args) > count:
        options["out"] = (*args[count:], *[None] * (ufunc.nargs - len(args)))
    options = {name: each for name, each in options.items() if each is not np._NoValue}
    outputs = out if isinstance(out := options.pop("out", None), tuple) else (out,)
    if any(each is not None and each is not ... for each in outputs):
        options["out"] = outputs
    else:
        outputs = ()
    if owners := _in_turn((*inputs, *outputs), "__array_ufunc__"):
        for each in owners:
            result = level.callee(python_method(each, "__array_ufunc__"))(each, ufunc, method, *inputs, **options)
            if result is not NotImplemented:
                return result
        raise TypeError(f"operand type(s) all returned NotImplemented from __array_ufunc__({ufunc!r}, {method!r}, ...)")
    parents = [each for each in inputs if is_subclass(type(each))]
    if out is ... and not parents:
        options["out"] = out
    if method != "__call__" and parents and not outputs:
        return _both_ways(level, entry, getattr(ufunc, method), general, inputs, options)
    named = {name: _stripped(each) for name, each in options.items()}
    if method != "__call__" and outputs:
        named["out"] = named["out"][0]
    found = general(*map(plain, inputs), **named)
    results = list(found) if isinstance(found, tuple) else [found]
    parent = max(parents, key=lambda each: each.__array_priority__) if parents and options.get("subok", True) else None
    for at, result in enumerate(results):
        target = outputs[at] if outputs else None
        context = (ufunc, (*inputs, *outputs), at) if method == "__call__" else None
        if target is not None:
            results[at] = (
                _wrapped(level, target, target, context)
                if context and python_method(target, "__array_wrap__")
                else target
            )
        elif parent is not None and result is not None:
            results[at] = _wrapped(level, parent, level.callee(np.asarray)(result), context)
    return tuple(results) if isinstance(found, tuple) else results[0]


def _wrapped(level: Level, parent: Any, array: Any, context: Any) -> Any:
    args = (array, context, array.ndim == 0 and array is not parent)
    if wrap := python_method(parent, "__array_wrap__"):
        takes_all = wrap.__code__.co_flags & 4  # CO_VARARGS
        return level.callee(wrap)(parent, *args[: 3 if takes_all else wrap.__code__.co_argcount - 1])
    return wrap_as_numpy(level, parent, *args)


def wrap_as_numpy(level: Level, parent: Any, array: Any, /, *args: Any) -> Any:
    """`ndarray.__array_wrap__`."""
    result = np.ndarray.__array_wrap__(parent, array, *args)
    return finalised(level, result, parent) if isinstance(result, np.ndarray) else getitem(level, plain(array), ())


def ufunc_as_numpy(level: Level, _: Any, ufunc: Any, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    """`ndarray.__array_ufunc__`."""
    if _in_turn((*inputs, *kwargs.get("out", ())), "__array_ufunc__"):
        return NotImplemented
    return level.callee(ufunc if method == "__call__" else getattr(ufunc, method))(*inputs, **kwargs)
