"""The operations that only kernels have. Each function stands in the IR for what its docstring says, and never runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pullback.ir.types import TypeUnion


@dataclass(frozen=True)
class Tape(TypeUnion):
    """The type of the array of residuals. Each place is written once, and read only by the reverse pass."""


class BailOut(Exception):
    """The kernel leaves this call to Python."""


class ListFull(Exception):
    """A list needs more room. The argument is the number of that room."""


class WrongGuess(BailOut):
    """A shape is not what it usually is, so the call is for the kernel that guesses none."""


class Outgrown(Exception):
    """The arguments call for the kernel for large arrays."""


def bits(x: float) -> Any:
    """The integer with the bits of a double."""


def from_bits(i: int) -> Any:
    """The double with the bits of an integer."""


def class_of(x: Any) -> Any:
    """The tag of a number's class."""


def classed(x: float, tag: int) -> Any:
    """A number as the class that has this tag."""


def address_of(array: Any) -> Any:
    """It keeps the array's memory from being used again."""


def array_at(address: int, shape: tuple[int, ...], dtype: Any = float) -> Any:
    """An array of the forward kernel's, in the reverse one."""


def own(index: int) -> Any:
    """In place of a loop's counter: one place that all steps of a thread use in turn."""


def reserve(length: float) -> None:
    """Ask for a longer tape, if it is shorter than this."""


def clear(array: Any) -> None:
    """Fill it with zeros."""


def has_nan(is_asked: bool, array: Any) -> Any:
    """False, unless it is asked."""


def numpy_sum(array: Any) -> Any:
    """The sum of a whole array, by NumPy's own loop."""


def numpy_map(ufunc: Any, array: Any) -> None:
    """Apply NumPy's own loop to a whole array, in place."""


def sample(stream: Any, sampler: str, *parameters: float) -> Any:
    """One draw, by a sampler of NumPy's C API."""


def call_python(stream: Any, function: Any, *args: Any) -> Any:
    """A draw by a Python function, which is given the generator. It writes an array's elements to its last operand."""


def fortran(name: str, *args: Any) -> Any:
    """A routine of BLAS or LAPACK. If the call has a result, that is the routine's last argument, `info`."""


def fourier(rows: Any, is_inverse: bool, scale: float) -> None:
    """Transform complex numbers in place, by NumPy's own loop. The last axis has their parts."""


def argsort(order: Any, keys: Any, is_stable: bool) -> Any:
    """Sort positions by their keys, with NumPy's routine. It gives a negative number if it fails."""


def halve(matrix: Any, size: int) -> None:
    """Clear a matrix below its diagonal, and halve the diagonal."""


def gemm(c: Any, a: Any, b: Any, a_flips: bool, b_flips: bool, adds: bool) -> None:
    """How a `Product` is printed."""


def prange(*bounds: int) -> Any:
    """How the range of a parallel loop is printed."""
