"""Gets the machine code for a module: from memory, from the disk, or from LLVM."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from pullback.backend.llvm import disk
from pullback.backend.llvm.assembly import Module
from pullback.errors import NotStatic
from pullback.util.locks import building, imported

# Machine code is kept for the next kernel with the same text, and only refusing bounds it.
MOST_FUNCTIONS = 10_000
_loaded: dict[str, tuple[Callable[..., Any], bytes]] = {}


def load(module: Module, is_extra: bool = False, is_hasty: bool = False) -> tuple[Callable[..., Any], bool]:
    """Its entry, and whether that came from the disk. One that `is_extra` is loaded even past the limit."""
    compiler = imported("pullback.backend.llvm.compiling")
    text = str(module)
    with building:
        key = disk.key_of(compiler.target(), "; hasty\n" * is_hasty + text)
        # The same text may be linked to other functions.
        linking = f"{key} {module.imports}"
        if linking not in _loaded and len(_loaded) >= MOST_FUNCTIONS and not is_extra:
            raise NotStatic("this process holds as much machine code as it may")
        stored = disk.read(key, ".kernel")
        if stored is not None and linking not in _loaded:
            with contextlib.suppress(RuntimeError):
                _loaded[linking] = compiler.linked(stored, module.imports), stored
        is_stored = stored is not None and linking in _loaded
        if linking not in _loaded:
            code = compiler.compiled_in_haste(text) if is_hasty else compiler.compiled(text)
            _loaded[linking] = compiler.linked(code, module.imports), code
        if not is_stored:
            disk.write(key, ".kernel", _loaded[linking][1])
        return _loaded[linking][0], is_stored
