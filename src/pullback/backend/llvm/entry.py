"""A function of a kernel as one that Python can call: `f(tape, work, *params)`, by the fastcall convention.

It gives a tuple of the work used and the results, or else a `Status`. It runs without the GIL, unless it calls back
into Python. It trusts its arguments to be of their types, and bails out if they have another layout, or other lengths
than it assumes.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pullback import ir
from pullback.backend.llvm.assembly import (
    BIT,
    C_INT,
    DOUBLE,
    INT,
    POINTER,
    VOID,
    Code,
    Module,
    Place,
    Value,
    word,
)
from pullback.backend.llvm.cpython import C_CONTIGUOUS, DATA, DIMENSIONS, FLAGS, STRIDES, WRITEABLE, array_field, python
from pullback.backend.llvm.emitter import Emitter, Facts
from pullback.backend.llvm.interface import NAME, Assumption, Status
from pullback.backend.llvm.loops import write_loop
from pullback.backend.llvm.memory import Arena, Buffer, new_family
from pullback.backend.llvm.scalars import held_as
from pullback.backend.llvm.scheduling import Scheduler
from pullback.ir import Var, number_of
from pullback.loops.intrinsics import call_python


def module_for(
    function: ir.Function, assumptions: Mapping[Var, Assumption], is_forward: bool, uses_libm: bool
) -> Module:
    module = Module(uses_libm)
    code = module.function(NAME, POINTER, [POINTER, POINTER, INT], "nounwind", linkage="external")
    emitter, (tape, *params) = Emitter(code, Facts(function), write_loop), function.params
    objects = [word(code.args[1], at, POINTER).get() for at in range(2 + len(params))]
    emitter.buffers[tape], work = (_unpacked(each, np.dtype(float), 1, None) for each in objects[:2])
    for var, given in zip(params, objects[2:], strict=True):
        if number_of(var).may_be_array:
            (kind,) = number_of(var).members
            emitter.buffers[var] = _unpacked(given, kind.dtype, kind.ndim, assumptions.get(var))
        else:
            emitter.define(var, _unboxed(given, var))
    emitter.arena = arena = Arena(emitter.buffers[tape], work, emitter.exits, may_start_again=is_forward)
    # To take the GIL for each callback would cost a whole switch interval while any other thread is busy.
    calls_back = any(isinstance(op, ir.Apply) and op.function is call_python for op in ir.walk(function.body))
    state = None if calls_back else code.variable(POINTER)
    if state:
        state.set(python(code, "PyEval_SaveThread", POINTER))
    scheduler = Scheduler(emitter, lambda: _is_interrupted(state) if state else _takes_turns(code))
    emitter.block(function.body)
    results = [code.variable(DOUBLE if held_as(result) == DOUBLE else INT) for result in function.results]
    for place, result in zip(results, function.results, strict=True):
        place.set(emitter.value(result))
    status = emitter.exits.join()
    if scheduler.fork_join:
        scheduler.fork_join.dismiss()
    arena.release()
    if state:
        python(code, "PyEval_RestoreThread", VOID, state.get())
    with code.when(status, is_rare=True):
        with code.when(status.equals(int(Status.RAISED))):
            code.give(0)
        code.give(_boxed(status))
    code.give(_tuple(code, [arena.used.get(), *(place.get() for place in results)]))
    return module


def _is_interrupted(state: Place) -> Value:
    code = state.code
    python(code, "PyEval_RestoreThread", VOID, state.get())
    found = python(code, "PyErr_CheckSignals", C_INT)
    state.set(python(code, "PyEval_SaveThread", POINTER))
    return found.differs(0)


def _takes_turns(code: Code) -> Value:
    """Lets other threads run, and then tells whether a signal's handler has raised."""
    python(code, "PyEval_RestoreThread", VOID, python(code, "PyEval_SaveThread", POINTER))
    return python(code, "PyErr_CheckSignals", C_INT).differs(0)


def _bail_out_if(test: Value) -> None:
    """While the GIL is still held."""
    with test.code.when(test, is_rare=True):
        python(test.code, "PyErr_Clear", VOID)
        test.code.give(_boxed(test.code.constant(Status.BAILED_OUT, INT)))


def _unpacked(array: Value, dtype: np.dtype[np.generic], ndim: int, assumed: Assumption | None) -> Buffer:
    code = array.code

    def listed(field: int) -> list[Value]:
        first = array_field(array, field)
        return [word(first, axis).get() for axis in range(ndim)]

    shape = listed(DIMENSIONS)
    if assumed:
        wanted = C_CONTIGUOUS * assumed.is_contiguous | WRITEABLE * assumed.is_written
        misfits = (array_field(array, FLAGS) & wanted).differs(wanted)
        for axis, length in enumerate(assumed.lengths):
            if length:
                misfits, shape[axis] = misfits | shape[axis].differs(length), code.constant(length, INT)
        _bail_out_if(misfits)
    strides = listed(STRIDES) if assumed and not assumed.is_contiguous else None
    return Buffer(array_field(array, DATA), shape, strides, dtype, new_family(code))


def _unboxed(number: Value, var: Var) -> Value:
    code = number.code
    if held_as(var) == BIT:
        found = code.convert(python(code, "PyObject_IsTrue", C_INT, number), INT)
    else:
        found = python(
            code, "PyFloat_AsDouble" if held_as(var) == DOUBLE else "PyLong_AsLongLong", held_as(var), number
        )
    with code.when(found.equals(-1), is_rare=True):
        _bail_out_if(python(code, "PyErr_Occurred", POINTER).differs(0))
    return found


def _boxed(value: Value) -> Value:
    return python(value.code, "PyFloat_FromDouble" if value.type == DOUBLE else "PyLong_FromLongLong", POINTER, value)


def _tuple(code: Code, values: list[Value]) -> Value:
    made = python(code, "PyTuple_New", POINTER, len(values))
    with code.when(made.equals(0), is_rare=True):
        code.give(0)
    for at, value in enumerate(values):
        item = _boxed(value)
        with code.when(item.equals(0), is_rare=True):
            python(code, "Py_DecRef", VOID, made)
            code.give(0)
        python(code, "PyTuple_SetItem", C_INT, made, at, item)
    return made
