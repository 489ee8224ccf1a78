"""How a kernel draws random numbers: by NumPy's own samplers, or else by calling back into Python.

A kernel holds a generator as a *stream*: an array with the addresses of the object and of its `bitgen_t`. A draw counts
as a write to that array, which keeps draws in their order.
"""

from __future__ import annotations

import ctypes
import functools
import math
import random
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback import ir
from pullback.ir.types import Opaque, number
from pullback.support.generators import is_generator_class

STREAM = number(np.zeros(1, np.int64))
OBJECT, BITS = range(2)

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_generator(operand: ir.Operand) -> bool:
    return isinstance(operand, ir.Var) and isinstance(operand.type, Opaque) and is_generator_class(operand.type.cls)


def bit_generator(generator: Any) -> Any:
    """None for Python's own."""
    if type(generator) is random.Random:
        return None
    return generator.bit_generator if type(generator) is np.random.Generator else generator._bit_generator


def stream_of(generator: Any) -> np.ndarray[Any, Any]:
    bits = bit_generator(generator)
    return np.array((id(generator), _capsule_pointer(bits.capsule, b"BitGenerator") if bits else 0), np.int64)


# NumPy's samplers


class Range(NamedTuple):
    """The open interval in which a parameter surely passes NumPy's checks."""

    low: float
    high: float = math.inf


_ANY, _POSITIVE, _FRACTION = Range(-math.inf), Range(0.0), Range(0.0, 1.0)


class Sampler(NamedTuple):
    """A function of NumPy's C API for random numbers, which takes a `bitgen_t` and then doubles."""

    symbol: str
    ranges: tuple[Range, ...] = ()


UNIFORM, GAUSS = Sampler("random_standard_uniform"), Sampler("legacy_gauss")
# This one takes the least value, the width of the range, and whether to reject by a mask as `RandomState` does.
BOUNDED = Sampler("random_bounded_uint64_fill")
_RANGES = {
    **dict.fromkeys(("standard_normal", "standard_exponential", "standard_cauchy"), ()),
    **dict.fromkeys(("standard_gamma", "standard_t", "chisquare", "rayleigh", "weibull", "pareto"), (_POSITIVE,)),
    **dict.fromkeys(("lognormal", "laplace", "logistic", "gumbel", "vonmises"), (_ANY, _POSITIVE)),
    **dict.fromkeys(("gamma", "beta", "f", "wald"), (_POSITIVE, _POSITIVE)),
    "power": (_POSITIVE,),
    "geometric": (_FRACTION,),
    "poisson": (Range(-math.ulp(0.0), 1e18),),
}
_OF_GENERATOR = {
    **{name: Sampler(f"random_{name}", ranges) for name, ranges in _RANGES.items()},
    **{"random": UNIFORM, "integers": BOUNDED},
}
_OF_RANDOM_STATE = {
    **dict.fromkeys(("random", "random_sample", "rand"), UNIFORM),
    **dict.fromkeys(("standard_normal", "randn"), GAUSS),
    **{"randint": BOUNDED, "poisson": _OF_GENERATOR["poisson"]},
}


def sampler_of(cls: type, method: Callable[..., Any]) -> Sampler | None:
    """The one that gives each element of this method's result, if this build of NumPy lets it be called."""
    if cls is random.Random or getattr(cls, name := method.__name__, None) is not method:
        return None
    found = (_OF_GENERATOR if cls is np.random.Generator else _OF_RANDOM_STATE).get(name)
    if found is None or address_of(UNIFORM.symbol if found is GAUSS else found.symbol) is None:
        return None
    return None if found is GAUSS and spare_normal() is None else found


@functools.cache
def address_of(symbol: str) -> int | None:
    """NumPy's manual reaches the samplers in the same way, in its example for CFFI."""
    try:
        library = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
        return ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value
    except (AttributeError, KeyError, OSError):
        return None


@functools.cache
def spare_normal() -> int | None:
    """Where a `RandomState` keeps the second of a pair of normal draws. The word before says whether it has one."""
    probe, found = np.random.RandomState(0), []
    for flag in (0, 1):
        probe.set_state({**probe.get_state(legacy=False), "has_gauss": flag, "gauss": math.pi})
        memory = ctypes.string_at(id(probe), type(probe).__basicsize__)
        at = memory.find(struct.pack("d", math.pi))
        found.append(at if at >= 8 and struct.unpack_from("i", memory, at - 8) == (flag,) else None)
    return found[0] if found[0] == found[1] else None


# Python's


class Given(NamedTuple):
    """Among the operands of a callback: a number that the kernel passes, or with `ndim` an address and lengths."""

    ndim: int | None = None
    dtype: type = float


def _array_at(address: int, shape: list[int], dtype: type) -> np.ndarray[Any, Any]:
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * (8 * math.prod(shape))).from_address(address)))


def _filled(form: Any, values: list[Any]) -> Any:
    """Takes what it needs from the end of `values`."""
    if type(form) is not Given:
        return tuple([_filled(item, values) for item in form]) if type(form) is tuple else form
    if form.ndim is None:
        return values.pop()
    return _array_at(values.pop(), [values.pop() for _ in range(form.ndim)], form.dtype)


_callbacks: dict[tuple[Any, str], Callable[..., Any]] = {}


def callback(
    cls: type, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], out: Given | None
) -> Callable[..., Any]:
    """A function of the generator and of what each `Given` stands for. Machine code holds it, so it lives for ever."""
    if cls is random.Random and out is None and not kwargs and all(each == Given() for each in args):
        return function

    def call(generator: Any, *given: Any) -> Any:
        values, bits = list(reversed(given)), bit_generator(generator)
        positional, named = _filled(args, values), {name: _filled(form, values) for name, form in kwargs.items()}
        # The kernel holds the lock, which older versions of NumPy cannot take twice.
        if bits:
            bits.lock.release()
        try:
            found = function(generator, *positional, **named)
        finally:
            if bits:
                bits.lock.acquire()
        if out is None:
            return found
        target = _filled(out, values)
        if found.shape != target.shape:
            raise ValueError("a draw has another shape than the kernel expects")
        target[...] = found

    call.__name__ = function.__name__
    return _callbacks.setdefault((function, repr((cls, args, kwargs, out))), call)
