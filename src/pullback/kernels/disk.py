"""Loads kernels with Numba, through a private folder where the next process finds them compiled."""

from __future__ import annotations

import functools
import hashlib
import math
import os
import sys
import tempfile
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

_PREFIX = "pullback_kernel_"


@functools.cache
def numba() -> Any:
    """The module, or None after one warning."""
    try:
        import numba
    except Exception as error:
        warnings.warn(f"pullback cannot import Numba ({error}), so loops stay in Python", RuntimeWarning, stacklevel=2)
        return None
    return numba


def directory() -> Path | None:
    chosen = os.environ.get("PULLBACK_CACHE_DIR")
    if chosen is None:
        import platformdirs

        return platformdirs.user_cache_path("pullback")
    return Path(chosen) if chosen else None


def _name(text: str) -> str:
    """Named by content, so that an entry cannot go stale. Numba itself checks its own version and the CPU."""
    return _PREFIX + hashlib.sha256(f"{sys.version}\n{np.__version__}\n{text}".encode()).hexdigest()[:32]


def _is_private(folder: Path) -> bool:
    status = folder.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def has_kernels() -> bool:
    folder = directory()
    return folder is not None and (folder / "__pycache__").is_dir()


def is_compiled(text: str) -> bool:
    folder = directory()
    return folder is not None and any((folder / "__pycache__").glob(f"{_name(text)}.*.nbc"))


def _stored(text: str) -> Path | None:
    """The file that holds `text`, which Numba's cache needs. None if there is no usable folder."""
    folder = directory()
    if folder is None:
        return None
    path = folder / f"{_name(text)}.py"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            raise PermissionError("others can write to it")
        if not path.exists() or path.read_bytes() != text.encode():
            with tempfile.NamedTemporaryFile(dir=folder, prefix=_PREFIX, suffix=".tmp", delete=False) as file:
                file.write(text.encode())
            os.replace(file.name, path)
    except OSError as error:
        _warn_once(
            f"pullback cannot use its cache folder {folder} ({error.strerror or error}), so kernels are compiled anew"
        )
        return None
    return path


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def load(text: str, cached: bool) -> ModuleType:
    """Numba's dispatchers for the functions in `text`. Each compiles, or loads itself, on its first call."""
    path = _stored(text) if cached else None
    module = ModuleType(_name(text))
    jit = numba().njit(error_model="numpy", nogil=True, cache=path is not None)
    vars(module).update(np=np, math=math, jit=jit, __file__=str(path))
    # Numba imports a cached function's module by name.
    sys.modules[module.__name__] = module
    exec(compile(text, str(path or "<pullback kernel>"), "exec", dont_inherit=True), vars(module))
    return module


def forget(text: str | None = None) -> None:
    """Remove the files of one kernel, or of all. Nothing else in the folder is touched."""
    folder = directory()
    pattern = f"{_PREFIX if text is None else _name(text)}*"
    for path in [*folder.glob(pattern), *(folder / "__pycache__").glob(pattern)] if folder else []:
        try:
            path.unlink()
        except OSError:
            continue
