"""Gets the machine code for a function of a kernel: from memory, from the disk, or from Numba."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

from pullback.errors import NotStatic
from pullback.kernels import disk
from pullback.locks import building, imported

# Numba never frees machine code, so it is kept for the next kernel with the same text, and only refusing bounds it.
MOST_FUNCTIONS = 10_000
_loaded: dict[str, Any] = {}


@functools.cache
def compiler() -> Any:
    """The module that drives Numba, or None after one warning."""
    try:
        return imported("pullback.kernels.machine.compiling")
    except Exception as error:
        warnings.warn(f"pullback cannot import Numba ({error}), so loops stay in Python", RuntimeWarning, stacklevel=2)
        return None


def load(text: str, name: str, is_careful: bool = False) -> tuple[Callable[..., Any], bool]:
    """The function, which trusts its arguments to have the declared types; and whether it came from the disk."""
    machine = compiler()
    code = "\n".join(line for line in text.split("\n") if not line.lstrip().startswith("#"))
    with building:
        key = disk.key_of(machine.target(), code, name, str(is_careful))
        # A careful form completes a kernel that is in use already.
        if key not in _loaded and len(_loaded) >= MOST_FUNCTIONS and not is_careful:
            raise NotStatic("this process holds as much machine code as it may")
        stored = disk.read(key, ".kernel")
        if stored is not None and key not in _loaded:
            with contextlib.suppress(Exception):
                _loaded[key] = machine.from_bytes(stored), stored
        is_stored = stored is not None and key in _loaded
        if key not in _loaded:
            _loaded[key] = machine.compiled(code, name, is_careful, key)
        if not is_stored:
            disk.write(key, ".kernel", _loaded[key][1])
        return _loaded[key][0].entry_point, is_stored
