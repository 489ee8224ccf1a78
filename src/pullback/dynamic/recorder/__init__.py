"""The commonest operations of a direct level, as machine code.

Each is a method that takes the usual case, and hands every other to the Python method that it overrides. Both keep the
same tape. Nothing here is imported until dynamic code is hot.
"""

from __future__ import annotations

import sysconfig
from typing import Any

from pullback.backend.llvm import loading
from pullback.dynamic.classes import Members
from pullback.dynamic.level import Level, Observer
from pullback.dynamic.recorder import arithmetic, arrays, attributes, items, sweep, table
from pullback.dynamic.recorder.methods import Methods
from pullback.jit.attempts import warn_of_fault
from pullback.settings import settings
from pullback.util.locks import building_at_length, imported


def compiled_class(base: Any) -> Any:
    """A subclass of the interpreter. None if this platform cannot have one."""
    # The table of floats relies on the GIL, and reads reference counts.
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None

    class Recorder(base):  # type: ignore[misc]
        def __init__(self, native: str, outer: Level | None, pushes: bool, observer: Observer | None = None) -> None:
            super().__init__(native, outer, pushes, observer)
            self.tape.sweep = sweeper

    try:
        with building_at_length():
            methods = Methods(base)
            floats = table.write(methods)
            arithmetic.write(methods, floats)
            arrays.write(methods, floats)
            items.write(methods, floats)
            attributes.write(methods)
            sweep.write(methods)
            # The machine code is unloaded once nothing refers to its entry.
            Recorder.entry = entry = loading.load(methods.finished(), is_extra=True)[0]
            for name, address in zip(methods.names, entry(), strict=True):
                setattr(Recorder, name, imported("pullback.backend.llvm.compiling").method(Recorder, name, address))
    except Exception as error:
        if settings.strict and not isinstance(error, ImportError):
            raise
        warn_of_fault("compiling the recorder", error)
        return None
    # These read nothing of their level, and must not keep one alive.
    blank = object.__new__(Recorder)
    sweeper, Members.find = blank.sweep, blank.member  # type: ignore[method-assign]
    return Recorder
