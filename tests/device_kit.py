"""A stand-in for CuPy's arrays, for machines without a GPU.

It dispatches as CuPy does, has only the functions and options that CuPy has, and has views. It is stricter: any read
of an element on the host raises, where CuPy would wait for the device.
"""

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

LACKING = {
    *("apply_over_axes", "block", "cumulative_prod", "cumulative_sum", "einsum_path", "insert", "matrix_transpose"),
    *("nanpercentile", "nanquantile", "unstack", "geomspace", "trim_zeros", "polyder", "polyint", "polydiv"),
    *("vecdot", "matvec", "vecmat", "multi_dot", "vector_norm", "matrix_norm", "svdvals", "cond", "eig", "eigvals"),
}
LACKING_OPTIONS = {"where", "initial", "subok", "mean", "correction"}
METHODS = {
    *("all", "any", "argmax", "argmin", "argsort", "astype", "clip", "conj", "conjugate", "copy", "cumprod", "cumsum"),
    *("diagonal", "dot", "fill", "flatten", "max", "mean", "min", "prod", "ravel", "repeat", "reshape", "round"),
    *("sort", "squeeze", "std", "sum", "swapaxes", "take", "trace", "transpose", "var", "view"),
}
UFUNC_METHODS = {
    "at": {"add", "subtract", "maximum", "minimum"},
    "reduce": {"add", "multiply", "maximum", "minimum"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
}


class HostRead(BaseException):
    """No `except Exception` can hide it."""


def to_device(array):
    return DeviceArray(np.array(array))


def to_host(array):
    return array._memory.copy()


def _inside(value, is_strict=True):
    if isinstance(value, list | tuple):
        return type(value)(_inside(item, is_strict) for item in value)
    if isinstance(value, dict):
        return {name: _inside(item, is_strict) for name, item in value.items()}
    if isinstance(value, np.ndarray) and is_strict:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._memory if isinstance(value, DeviceArray) else value


def _outside(value):
    if isinstance(value, list | tuple):
        items = map(_outside, value)
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _called(function, args, kwargs):
    if lacking := LACKING_OPTIONS & kwargs.keys():
        raise TypeError(f"got an unexpected keyword argument {lacking.pop()!r}")
    return _outside(function(*_inside(args), **_inside(kwargs)))


class DeviceArray(NDArrayOperatorsMixin):
    __slots__ = ("_memory",)

    def __init__(self, memory):
        self._memory = memory

    shape = property(lambda self: self._memory.shape)
    dtype = property(lambda self: self._memory.dtype)
    ndim = property(lambda self: self._memory.ndim)
    size = property(lambda self: self._memory.size)
    T = property(lambda self: DeviceArray(self._memory.T))
    real = property(lambda self: DeviceArray(self._memory.real))
    imag = property(lambda self: DeviceArray(self._memory.imag))

    @property
    def __cuda_array_interface__(self):
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (0, False), "version": 3}

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def _read(self, *args):
        raise HostRead

    __bool__ = __float__ = __int__ = __complex__ = __index__ = get = item = tolist = _read

    def __len__(self):
        return len(self._memory)

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        # Even one element is a view.
        return _outside(self._memory[_inside(parts if any(x is ... for x in parts) else (*parts, ...), False)])

    def __setitem__(self, index, value):
        self._memory[_inside(index, False)] = _inside(value)

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(name)
        return lambda *args, **kwargs: _called(getattr(self._memory, name), args, kwargs)

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        name = ufunc.__name__
        if name in LACKING or (method in UFUNC_METHODS and name not in UFUNC_METHODS[method]):
            return NotImplemented
        if method == "at" and self.dtype.kind == "c":
            raise TypeError("add.at does not support complex numbers")
        found = _called(getattr(ufunc, method), args, kwargs)
        return kwargs["out"][0] if "out" in kwargs else found

    def __array_function__(self, function, types, args, kwargs):
        name = function.__name__
        if name in LACKING or not all(issubclass(cls, DeviceArray) for cls in types):
            return NotImplemented
        if name in ("array", "asarray", "zeros", "ones", "empty", "full", "arange", "eye"):
            return DeviceArray(function(*_inside(args, False), **kwargs))
        return _called(function, args, kwargs)
