"""The machine code that a kernel may call: BLAS, LAPACK, NumPy's sorts, and the inner loops of ufuncs."""

from __future__ import annotations

import ctypes
import functools
import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pullback.util.locks import imported

# These take 64-bit integers.
_WIDE_NAMES = ("scipy_cblas_dgemm64_", "cblas_dgemm64_", "cblas_dgemm$NEWLAPACK$ILP64")
# On these little-endian systems, one that takes 32 bits reads them just as well, from the same places.
_NARROW_NAMES = ("scipy_cblas_dgemm", "cblas_dgemm") if sys.platform != "darwin" and sys.byteorder == "little" else ()
_FORTRAN_NAMES = ("scipy_{}_64_", "{}_64_", "{}$NEWLAPACK$ILP64", "scipy_{}_", "{}_")
_ROUTINES: tuple[str, ...] = ("dgemm", "dtrmm", "dtrsm", "dgetrf", "dgetrs", "dgetri", "dtrtrs", "dpotrf", "dsyevd")
_ROUTINES += ("dgesdd", "dgeqrf", "dorgqr", "dgttrf", "dgttrs", "dgbtrf", "dgbtrs", "zgemm", "zgetrf", "zgetrs")
# The version of NumPy's ABI, a place in its table of functions, and that of `argsort` in `PyArray_ArrFuncs`.
_NUMPY_ABI, _GET_ARR_FUNCS, _ARGSORTS = 2, 365, 36
_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


@functools.cache
def dgemm() -> int | None:
    """The address of `cblas_dgemm`. Without one, large products stay outside kernels."""
    libraries = list(_blas_libraries())
    functions = (getattr(library, name, None) for name in (*_WIDE_NAMES, *_NARROW_NAMES) for library in libraries)
    return next((ctypes.cast(function, ctypes.c_void_p).value for function in functions if function), None)


class Lapack(NamedTuple):
    addresses: dict[str, int]
    # Whether its integers have 64 bits.
    is_wide: bool


@functools.cache
def lapack() -> Lapack | None:
    """The routines that kernels use, all from one library. NumPy's own comes first, as its names are the widest."""
    libraries = list(_blas_libraries()) if sys.byteorder == "little" else []
    for pattern, library in itertools.product(_FORTRAN_NAMES, libraries):
        found = {name: getattr(library, pattern.format(name), None) for name in _ROUTINES}
        if all(found.values()):
            # Its pivots show how wide its integers are.
            matrix, pivots, two, info = np.eye(2), np.zeros(2, np.int64), np.array(2, np.int64), np.zeros(1, np.int64)
            library[pattern.format("dgetrf")](
                *(ctypes.c_void_p(x.ctypes.data) for x in (two, two, matrix, two, pivots, info))
            )
            addresses = {name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in found.items() if each}
            return Lapack(addresses, bool(pivots[1]))
    return None


def _blas_libraries() -> Iterator[ctypes.CDLL]:
    """Those that the process has loaded."""
    loaded = imported("threadpoolctl").ThreadpoolController().select(user_api="blas")
    yield from (ctypes.CDLL(each["filepath"]) for each in loaded.info())
    if sys.platform == "darwin":
        yield ctypes.CDLL(_ACCELERATE)


@functools.cache
def argsort(dtype: np.dtype[Any], is_stable: bool) -> int | None:
    """The address of `argsort(keys, order, count, NULL)`, from the dtype's `PyArray_ArrFuncs` in NumPy's C API."""
    pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    api = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(
        imported("numpy._core._multiarray_umath")._ARRAY_API, None
    )
    if ctypes.PYFUNCTYPE(ctypes.c_uint)(api[0])() >> 24 != _NUMPY_ABI:
        return None
    functions = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object)(api[_GET_ARR_FUNCS])(dtype)
    found: list[int] = [functions[_ARGSORTS + kind] for kind in (0, 2)]
    return found[is_stable] if all(found) else None


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, as NumPy's C API documents it."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_void_p)) for name in ("functions", "data")),
        ("ntypes", ctypes.c_int),
    )


class InnerLoop(NamedTuple):
    """`function(char **args, npy_intp *dimensions, npy_intp *steps, void *data)`."""

    function: int
    data: int


@functools.cache
def inner_loop(ufunc: np.ufunc, code: str = "d") -> InnerLoop | None:
    """The one whose operands and single result all have the type with this code."""
    return _loop(ufunc, f"{code * ufunc.nin}->{code}") if ufunc.signature is None else None


@functools.cache
def fourier_loop(is_inverse: bool) -> InnerLoop | None:
    """It transforms rows of complex doubles, and multiplies them by a number."""
    imported("numpy.fft")
    ufunc = getattr(sys.modules.get("numpy.fft._pocketfft_umath"), "ifft" if is_inverse else "fft", None)
    is_known = isinstance(ufunc, np.ufunc) and re.fullmatch(r"\(\w\),\(\)->\(\w\)", ufunc.signature or "")
    return _loop(ufunc, "Dd->D") if ufunc and is_known else None


def _loop(ufunc: np.ufunc, signature: str) -> InnerLoop | None:
    raw = _Ufunc.from_address(id(ufunc))
    if (raw.nin, raw.nout, raw.ntypes) != (ufunc.nin, ufunc.nout, ufunc.ntypes) or signature not in ufunc.types:
        return None
    at = ufunc.types.index(signature)
    has_loop = raw.functions and raw.functions[at]
    return InnerLoop(raw.functions[at], (raw.data[at] or 0) if raw.data else 0) if has_loop else None
