"""Calls of BLAS and LAPACK by Fortran's convention, in which every argument is an address."""

from __future__ import annotations

from collections.abc import Sequence

from pullback.backend.llvm.assembly import BYTE, DOUBLE, INT, Code, Number, Place, Value, word
from pullback.backend.llvm.memory import Buffer
from pullback.loops.external import lapack


def call(code: Code, name: str, args: Sequence[Buffer | Value | str | complex], has_status: bool) -> Value:
    """Gives `info`. Integers have 64 bits, and a routine that wants 32 reads their lower halves."""
    library, status = lapack(), code.variable(INT)
    assert library is not None
    status.set(0)

    def address(arg: Buffer | Value | str | complex) -> Value:
        if isinstance(arg, Buffer):
            return arg.data
        if isinstance(arg, complex):
            pair = code.stack(DOUBLE, 2)
            for at, part in enumerate((arg.real, arg.imag)):
                word(pair, at, DOUBLE).set(part)
            return pair
        place = Place(code.stack(INT, 1), BYTE if isinstance(arg, str) else DOUBLE if arg.type == DOUBLE else INT)
        place.set(ord(arg) if isinstance(arg, str) else arg)
        return place.address

    # The lengths of the strings come last.
    given: list[Number] = [
        *map(address, args),
        *[status.address] * has_status,
        *(1 for arg in args if isinstance(arg, str)),
    ]
    code.call(code.symbol(f"fortran.{name}", library.addresses[name]), *given)
    return status.get()


def halve(matrix: Buffer, size: Value) -> None:
    code = size.code
    with code.counting(size) as column:
        code.fill_with_zeros(matrix.address([column]), column * 8)
        diagonal = matrix.address([column, column])
        matrix.store(diagonal, matrix.load(diagonal) * 0.5)
