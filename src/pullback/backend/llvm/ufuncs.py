"""Calls the inner loops of ufuncs, and NumPy's sorts, which give NumPy's and SciPy's own results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pullback.backend.llvm.assembly import C_INT, DOUBLE, INT, POINTER, SINGLE, Code, Number, Place, Value, word
from pullback.backend.llvm.memory import Buffer
from pullback.loops import external
from pullback.loops.external import InnerLoop, inner_loop


def run_loop(
    code: Code, ufunc: np.ufunc, operands: Sequence[tuple[Value, int]], count: Number, type: str = "d"
) -> None:
    """Each operand is an address and a stride."""
    _call(code, inner_loop(ufunc, type), [address for address, _ in operands], [count], [by for _, by in operands])


def _call(
    code: Code, loop: InnerLoop | None, addresses: list[Value], lengths: list[Number], strides: list[Number]
) -> None:
    assert loop is not None
    name, numbers = f"inner_loop.{len(code.module.imports)}", [*strides, *lengths]
    table = code.stack(POINTER, len(addresses) + len(numbers))
    for at, address in enumerate(addresses):
        word(table, at, POINTER).set(address)
    for at, number in enumerate(numbers, len(addresses)):
        word(table, at).set(number)
    data = code.symbol(f"{name}.data", loop.data) if loop.data else code.constant(0, POINTER)
    starts = (word(table, len(addresses) + skipped).address for skipped in (len(strides), 0))
    code.call(code.symbol(name, loop.function), table, *starts, data)


def fourier(rows: Buffer, is_inverse: bool, scale: Value) -> None:
    code, n = scale.code, rows.shape[-2]
    (factor := code.variable(DOUBLE)).set(scale)
    lengths: list[Number] = [code.binary("sdiv", INT, rows.size, n * 2), n, n]
    strides: list[Number] = [n * 16, 0, n * 16, 16, 16]
    _call(code, external.fourier_loop(is_inverse), [rows.data, factor.address, rows.data], lengths, strides)


def on_scalars(code: Code, ufunc: np.ufunc, args: Sequence[Value], is_single: bool) -> Value:
    """It is a pure function of its own, so that LLVM need not assume that it writes to any array."""
    own = code.module.function("ufunc", DOUBLE, [DOUBLE] * len(args), "noinline nounwind willreturn memory(none)")
    type = SINGLE if is_single else DOUBLE
    # Vectorised loops step aside for operands that are close together.
    memory = own.stack(DOUBLE, 16 * (len(args) + 1))
    places = [Place(word(memory, 16 * at).address, type) for at in range(len(args) + 1)]
    for place, arg in zip(places, own.args, strict=False):
        place.set(arg.cast("fptrunc", SINGLE) if is_single else arg)
    run_loop(own, ufunc, [(place.address, 4 if is_single else 8) for place in places], 1, "f" if is_single else "d")
    own.give(places[-1].get().cast("fpext", DOUBLE) if is_single else places[-1].get())
    return code.call(own, *(code.convert(arg, DOUBLE) for arg in args))


def argsort(order: Buffer, keys: Buffer, is_stable: bool) -> Value:
    code, address = order.data.code, external.argsort(keys.dtype, is_stable)
    assert address is not None
    function = code.symbol(f"argsort.{keys.dtype.kind}{int(is_stable)}", address)
    return code.convert(
        code.call(function, keys.data, order.data, keys.size, code.constant(0, POINTER), result=C_INT), INT
    )


def total(code: Code, data: Value, count: Value) -> Value:
    """As `np.add.reduce` does it, which sums pairwise."""
    (found := code.variable(DOUBLE)).set(0.0)
    run_loop(code, np.add, [(found.address, 0), (data, 8), (found.address, 0)], count)
    return found.get()
