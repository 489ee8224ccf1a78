"""The folder in which the next process finds its kernels compiled.

It holds code that we run. So it must be private to its owner, and each entry is one file that is written whole
and carries a checksum. Any fault costs only a new compilation, and one warning at most.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import time
import warnings
from pathlib import Path

from pullback.settings import VERSION
from pullback.util.locks import imported

MOST_BYTES = 256 << 20
_PREFIX = "pullback-"
_OURS = re.compile(rf"{_PREFIX}[0-9a-f]{{40}}(\.kernel|\.hot|-\w+\.partial)")
# A file takes a block of the disk, however short it is.
_BLOCK = 4096
_ABANDONED_SECONDS = 3600
_warned: set[Path] = set()


def directory() -> Path | None:
    chosen = os.environ.get("PULLBACK_CACHE_DIR")
    if chosen is None:
        chosen = imported("platformdirs").user_cache_dir("pullback")
    try:
        return Path(chosen).expanduser() if chosen else None
    except RuntimeError:
        _warn(Path(chosen), "there is no such home folder")
        return None


def key_of(*texts: str) -> str:
    """Entries are named by content and by the release, so an edited helper or another CPU simply finds none."""
    parts = [text.encode(errors="replace") for text in (VERSION, *texts)]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:40]


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _warn(folder: Path, problem: object) -> None:
    if folder not in _warned:
        _warned.add(folder)
        message = f"pullback cannot use its cache folder {folder} ({problem}), so kernels are compiled anew"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def read(key: str, kind: str) -> bytes | None:
    folder = directory()
    if folder is None:
        return None
    path = folder / f"{_PREFIX}{key}{kind}"
    try:
        if not _is_private(folder.stat()) or not stat.S_ISREG(path.lstat().st_mode):
            return None
        with path.open("rb") as file:
            # The open file is checked, since the folder could have been swapped after its own check.
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    if stored[:32] != _checksum(key, stored[32:]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return stored[32:]


def write(key: str, kind: str, data: bytes) -> None:
    folder = directory()
    if folder is None:
        return
    partial = None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder.stat()):
            raise PermissionError("others can write to it")
        descriptor, partial = imported("tempfile").mkstemp(".partial", f"{_PREFIX}{key}-", folder)
        with os.fdopen(descriptor, "wb") as file:
            file.write(_checksum(key, data) + data)
        os.replace(partial, folder / f"{_PREFIX}{key}{kind}")
        _trim()
    except OSError as error:
        _warn(folder, error.strerror or error)
    finally:
        if partial:
            _remove(Path(partial))


def _entries() -> list[Path]:
    folder = directory()
    with contextlib.suppress(OSError):
        return [path for path in folder.iterdir() if _OURS.fullmatch(path.name)] if folder else []
    return []


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _trim() -> None:
    """Drop what killed writers left, and then the entries unused for longest."""
    found = []
    for path in _entries():
        with contextlib.suppress(OSError):
            found.append((path.lstat(), path))
    total = 0
    for status, path in sorted(found, key=lambda entry: -entry[0].st_mtime):
        total += max(status.st_size, _BLOCK)
        if total > MOST_BYTES or (path.suffix == ".partial" and time.time() - status.st_mtime > _ABANDONED_SECONDS):
            _remove(path)


def clear() -> None:
    """Nothing else in the folder is touched."""
    for path in _entries():
        _remove(path)
