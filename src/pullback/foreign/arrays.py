"""An array with NumPy's meaning, whose elements are on the host until they depend on the other library's.

So `np.zeros` allocates like whatever is later added to it, and work on shapes and indices never leaves the host.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from pullback.foreign.chunks import quietly
from pullback.foreign.libraries import Function, Unsupported, current, is_basic, leaves, mapped
from pullback.foreign.methods import Methods
from pullback.foreign.selections import Count, count_in, refuse_length
from pullback.primitives.registry import Rule, built_in
from pullback.support.shapes import Shape

# A NumPy array that is larger than this, and repeats along an axis, is held without the repeats.
_WORTH_HOLDING_BROADCAST = 64
_FROM_DTYPE = (np.result_type, np.iscomplexobj, np.isrealobj)
_FROM_SHAPE: dict[Function, Function] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
}


class Array(Methods):
    """`held` broadcasts to `shape`. Large zeros and the cotangents of sums thereby take no memory, and need no chunks.

    A view has a `root`. If a write replaces what that holds, the view is taken again by `derive`, or is lost.
    """

    root: Array | None = None
    derive: Callable[[], Array] | None = None
    # Writes a new value of this view to the array that it was taken from.
    put_back: Callable[[Array], None] | None = None
    version = 0
    # The caller's own array, if this is an input.
    origin: Any = None
    # Whether it is on the host, and made from the caller's floats there.
    is_hosts_data = False

    def __init__(self, held: Any, shape: Any = None) -> None:
        self.shape: Shape = held.shape if shape is None else shape
        self.dtype: np.dtype[Any] = held.dtype
        if type(held) is np.ndarray and held.size > _WORTH_HOLDING_BROADCAST and 0 in held.strides:
            held = held[tuple(slice(None) if stride else slice(1) for stride in held.strides)]
        self._held = held

    @property
    def held(self) -> Any:
        if self.root is not None and self.version != self.root.version:
            library = current.get()
            if self.derive is None or not (library.has_views or library.is_reversing):
                _refuse_sharing()
            self._held, self.version = self.derive().held, self.root.version
        if self._held is None:
            _refuse_sharing()
        return self._held

    @property
    def is_foreign(self) -> bool:
        return type(self.held) is not np.ndarray

    @property
    def count(self) -> Count | None:
        return next((length for length in self.shape[:1] if isinstance(length, Count)), None)

    @property
    def dense(self) -> Any:
        held = self.held
        if self.count is not None:
            refuse_length()
        if held.shape == self.shape:
            return held
        return current.get().broadcast(held, self.shape) if self.is_foreign else np.broadcast_to(held, self.shape)

    def on_host(self) -> Any:
        if self.is_foreign:
            raise Unsupported(
                f"needs the value of an array of {current.get().name} on the host",
                "choose between values with np.where, and loop a fixed number of times",
            )
        return self.dense

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if method == "at" and ufunc is np.add:
            return self.add_at(*args[1:]) if args[0] is self else self.on_host()
        if method == "at" or (out is not None and (kwargs or len(out) > 1)):
            # These write, which only NumPy's own arrays allow.
            written = [each.writable() if isinstance(each, Array) else each for each in out or args[:1]]
            given = mapped((args, kwargs | ({"out": tuple(written)} if out else {})), _host_value)
            return boxed(getattr(ufunc, method)(*given[0], **given[1]))
        if method != "__call__":
            return _ufunc_method(ufunc, method, args, kwargs)
        found = dispatch(ufunc, args, kwargs) if ufunc.signature else elementwise(ufunc, *args, **kwargs)
        # Without axes it stands for a number, which `+=` replaces.
        if out is None or not np.ndim(out[0]):
            return found
        out[0][...] = found
        return out[0]

    def __array_function__(self, function: Function, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function in _FROM_SHAPE:
            return _FROM_SHAPE[function](*args, **kwargs)
        if function in _FROM_DTYPE:
            return function(*(np.empty(0, each.dtype) if isinstance(each, Array) else each for each in args))
        if kwargs.get("out") is not None:
            raise Unsupported("writes to `out`")
        return FORMULAS[function](*args, **kwargs) if function in FORMULAS else dispatch(function, args, kwargs)

    @property
    def T(self) -> Array:
        return self._view(lambda: dispatch(np.transpose, (self,), {}), lambda new: self.fill(new.T))

    @property
    def mT(self) -> Array:
        return self._view(lambda: dispatch(np.swapaxes, (self, -1, -2), {}), lambda new: self.fill(new.mT))

    def copy(self, order: Any = "C") -> Array:
        return self._alike(self.held.copy() if self.is_foreign else self.held.copy(order))

    __copy__ = copy

    def astype(
        self, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
    ) -> Array:
        if np.dtype(dtype) == self.dtype:
            return self.copy(order) if copy else self
        if not self.is_foreign:
            return self._alike(self.held.astype(dtype, order, casting))
        source = np.real(self) if self.dtype.kind == "c" and np.dtype(dtype).kind in "fiu" else self
        return self._alike(current.get().perform(lambda array: array.astype(dtype), (source.held,), {}))

    def _alike(self, held: Any) -> Array:
        made = Array(held, self.shape)
        made.is_hosts_data = self.is_hosts_data
        return made

    def _view(self, derive: Callable[[], Array], put_back: Callable[[Array], None]) -> Array:
        made = derive().sharing(self)
        made.derive, made.put_back = derive, put_back
        return made

    def sharing(self, other: Array) -> Array:
        self.root = other.root if other.root is not None else other
        self.version = self.root.version
        return self

    def __getitem__(self, index: Any) -> Any:
        index = _parts(index)
        if (mask := self._lazy_mask(index)) is not None:
            return Array(self.held if self.is_foreign else current.get().placed(self.held), (Count(mask.dense),))
        if self.is_foreign or has_foreign(index):
            taken = functools.partial(performed, current.get().item, self, index)
        else:
            taken = functools.partial(on_host, operator.getitem, (self, index), {})
        is_element = len(index) == self.ndim and all(type(part) is int for part in index)
        return (
            self._view(taken, functools.partial(self.__setitem__, index))
            if is_basic(index) and not is_element
            else taken()
        )

    def _lazy_mask(self, index: tuple[Any, ...]) -> Array | None:
        """The index, if it selects single elements, and only a computation could tell how many."""
        is_mask = len(index) == 1 and isinstance(index[0], Array) and index[0].dtype == bool
        return index[0] if is_mask and index[0].shape == self.shape and not current.get().has_views else None

    def _spread_over(self, mask: Array, value: Any) -> Any:
        """A value for the elements that `mask` selects, in the shape of the whole."""
        count_in((Count(mask.dense), np.shape(value)))
        return Array(value.held, self.shape) if isinstance(value, Array) else value

    def __setitem__(self, index: Any, value: Any) -> None:
        index, value = _parts(index), as_array(value) if isinstance(value, list | tuple) else value
        if np.iscomplexobj(value) and self.dtype.kind != "c":
            value = np.real(value)
        if (mask := self._lazy_mask(index)) is not None:
            index, value = (...,), np.where(mask, self._spread_over(mask, value), self)
        is_whole = len(index) == 1 and index[0] is ... and np.ndim(value) <= self.ndim
        if is_whole and self.root is None and self.origin is None and not self._is_in_place(value):
            value = as_array(value)
            if _broadcast(value.shape, self.shape) == self.shape:
                return self._replace(value.astype(self.dtype).held)
        self._write(operator.setitem, current.get().stored, index, value)

    def add_at(self, index: Any, value: Any) -> None:
        if (mask := self._lazy_mask(_parts(index))) is not None:
            self[...] = self + np.where(mask, self._spread_over(mask, value), 0)
        else:
            self._write(np.add.at, current.get().added_at, _parts(index), value)

    def _is_in_place(self, value: Any) -> bool:
        """Whether what it holds can take this value as it is."""
        fits = current.get().has_views if self.is_foreign else not has_foreign(value)
        return fits and self.count is None and self.held.shape == self.shape

    def _write(self, on_numpy: Function, on_library: Function, index: tuple[Any, ...], value: Any) -> None:
        library = current.get()
        if not has_foreign((self, index, value)):
            on_numpy(self.writable(), *mapped((index, value), _host_value))
            for each in (self, self.root):
                if each is not None and _is_hosts_data(value):
                    each.is_hosts_data = True
            return
        root = self if self.root is None else self.root
        if type(root.origin) is np.ndarray:
            raise Unsupported(
                f"writes values of {library.name} to a NumPy array of the caller's", "write to a copy of it"
            )
        if library.has_views:
            if not root._is_in_place(value) or not root.is_foreign:
                _require_movable(root)
                self._own(library.broadcast(root.held, root.shape).copy)
            performed(on_library, self, index, value)
        elif self.put_back and library.is_reversing:
            self.put_back(performed(on_library, self, index, value))
        else:
            self._detach()
            self._replace(performed(on_library, self, index, value).held)

    def writable(self) -> Any:
        """Its elements on the host, in memory that can be written."""
        self.on_host()
        root = self if self.root is None else self.root
        if root.held.shape != root.shape:
            self._own(root.dense.copy)
        if self.held.shape != self.shape:
            self._detach()
            self._replace(self.dense.copy())
        return self.held

    def _own(self, new_root: Callable[[], Any]) -> None:
        """Give its root new memory."""
        if self.root is not None and self.derive is None:
            library, is_foreign = current.get(), type(new_root()) is not np.ndarray
            self._detach()
            self._replace((library.broadcast(self.held, self.shape) if is_foreign else self.dense).copy())
        else:
            (self if self.root is None else self.root)._replace(new_root())

    def _detach(self) -> None:
        """A write that cannot reach the root leaves that unreadable."""
        if self.root is not None:
            self._held = self.held
            self.root._replace(None)
            self.root = self.derive = self.put_back = None

    def _replace(self, held: Any) -> None:
        self._held = held
        self.version += 1


# What runs in place of some of NumPy's functions and of the rules' helpers, given an array of the library.
FORMULAS: dict[Any, Function] = {}


def _refuse_sharing() -> NoReturn:
    name = current.get().name
    raise Unsupported(
        f"reads an array after a write to another that NumPy would let share its memory, and {name} may not",
        "write to the array itself, as x[i, j] = v does, and take views after the last write",
    )


def _parts(index: Any) -> tuple[Any, ...]:
    def part(each: Any) -> Any:
        if isinstance(each, list | tuple | range):
            each = as_array(list(each)) if len(each) else np.zeros(0, int)
        if isinstance(each, Array) and not each.is_foreign:
            each = each.dense
        if isinstance(each, slice):
            return mapped(each, lambda bound: bound if bound is None else operator.index(bound))
        return int(each) if isinstance(each, np.ndarray | np.integer) and not each.ndim and each.dtype != bool else each

    return tuple(map(part, index if isinstance(index, tuple) else (index,)))


def _broadcast(*shapes: Any) -> tuple[Any, ...]:
    count = count_in(shapes)
    if count is not None and max(map(len, shapes)) > 1:
        refuse_length()
    return np.broadcast_shapes(*shapes) if count is None else (count,)


def _host_value(value: Any) -> Any:
    return value.on_host() if isinstance(value, Array) else value


def _is_hosts_data(value: Any) -> bool:
    return any(isinstance(each, Array) and each.is_hosts_data for each in leaves(value))


def _require_movable(value: Any) -> None:
    library = current.get()
    if library.has_views and not library.is_reversing and _is_hosts_data(value):
        raise Unsupported(
            f"combines a NumPy array of the caller's with an array of {library.name}",
            f"move it to the device first, with {library.name}.asarray",
        )


def has_foreign(value: Any) -> bool:
    return any(each.is_foreign if isinstance(each, Array) else isinstance(each, Count) for each in leaves(value))


def _boxed(value: Any) -> Any:
    return Array(value) if type(value) is np.ndarray or isinstance(value, current.get().cls) else value


def boxed(value: Any) -> Any:
    return mapped(value, _boxed)


def unboxed(value: Any) -> Any:
    return mapped(value, lambda each: each.dense if isinstance(each, Array) else each)


def as_array(value: Any, dtype: Any = None) -> Any:
    """`np.asarray`, for numbers, arrays and nested sequences of them."""
    if not isinstance(value, Array):
        if not has_foreign(value):
            return on_host(np.asarray, (value, dtype), {})
        value = np.stack([as_array(item) for item in value])
    return value if dtype is None else value.astype(dtype, copy=False)


def on_host(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call with none of the library's arrays among its operands."""
    operands = [each for each in leaves((args, kwargs)) if isinstance(each, Array)]
    # A list or a dict that the function changes must stay itself.
    plain_args, plain_kwargs = unboxed((args, kwargs)) if operands else (args, kwargs)
    found = function(*plain_args, **plain_kwargs)

    def result(value: Any) -> Any:
        if type(value) is not np.ndarray:
            return _boxed(value)
        made = Array(value)
        made.is_hosts_data = value.dtype.kind in "fc" and any(each.is_hosts_data for each in operands)
        owner = next((each for each in operands if np.may_share_memory(value, each.held)), None)
        if owner is not None and value is found and owner.held.shape == owner.shape and not _is_own(function):
            made.derive = functools.partial(function, *args, **kwargs)
        return made if owner is None else made.sharing(owner)

    return mapped(found, result)


def _is_own(function: Function) -> bool:
    """A helper in the form for NumPy's arrays cannot be called on others."""
    return str(getattr(function, "__module__", "")).startswith("pullback")


def performed(operation: Function, *args: Any, **kwargs: Any) -> Any:
    """One of the library's operations, on whole operands."""
    _require_movable((args, kwargs))
    return boxed(current.get().perform(operation, *unboxed((args, kwargs))))


def dispatch(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not has_foreign((args, kwargs)):
        return on_host(function, args, kwargs)
    found = performed(current.get().call, function, *args, **kwargs)
    entry, first = built_in(function), next((each for each in leaves(args) if isinstance(each, Array)), None)
    if first is not None and (entry.views if isinstance(entry, Rule) else not isinstance(function, np.ufunc)):
        for each in leaves(found):
            if isinstance(each, Array):
                each.sharing(first)
    return found


def elementwise(function: Function, *args: Any, operation: Function | None = None, **kwargs: Any) -> Any:
    """It works on what its operands hold, so a result repeats wherever they all do."""
    args = tuple(as_array(each) if isinstance(each, list | tuple) else each for each in args)
    if "where" in kwargs:
        raise Unsupported("takes `where`", "use np.where")
    shape = _broadcast(*(each.shape for each in args if isinstance(each, Array | np.ndarray)))
    held, library = tuple(each.held if isinstance(each, Array) else each for each in args), current.get()
    if is_foreign := has_foreign(args):
        _require_movable(args)
        if operation is None and count_in(shape) is not None:
            # The elements that are not selected are computed too, and must give no warning.
            function, kwargs = functools.partial(quietly, function=function, options=kwargs), {}
        found = library.perform(operation or functools.partial(library.elementwise, function), held, kwargs)
    else:
        found = function(*held, **kwargs)

    def result(value: Any) -> Any:
        if not (is_foreign or shape):
            return _boxed(value)
        made = Array(value if is_foreign else np.asarray(value), shape)
        made.is_hosts_data = not is_foreign and made.dtype.kind in "fc" and _is_hosts_data(args)
        return made

    return mapped(found, result)


_METHODS: dict[tuple[Any, str], Function] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}


def _ufunc_method(ufunc: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if method == "outer":
        a, b = map(as_array, args)
        return ufunc(a[(..., *[None] * b.ndim)], b, **kwargs)
    function = _METHODS.get((ufunc, method))
    if function is not None and has_foreign(args):
        return function(*args, **{"axis": 0, **kwargs})
    return dispatch(getattr(ufunc, method), args, kwargs)
