"""NumPy's own matrix product, for kernels to call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys

# These take 64-bit integers. On Linux one that takes 32 bits reads them just as well, from the same places.
_NAMES = ("scipy_cblas_dgemm64_", "cblas_dgemm64_", "cblas_dgemm$NEWLAPACK$ILP64")
_NARROW_NAMES = ("cblas_dgemm",) if sys.platform == "linux" and sys.byteorder == "little" else ()


@functools.cache
def dgemm() -> int | None:
    """The address of `cblas_dgemm`. Without one, large products stay outside kernels."""
    with contextlib.suppress(OSError, KeyError, AttributeError):
        library = ctypes.CDLL(sys.modules["numpy._core._multiarray_umath"].__file__)
        for name in (*_NAMES, *_NARROW_NAMES):
            if hasattr(library, name):
                return ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    return None
