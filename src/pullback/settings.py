"""Process-wide switches and counters."""

from __future__ import annotations

import os
import warnings

from pullback.errors import ArgumentValueError
from pullback.util.structs import struct

VERSION = "0.1.0"
MOST_THREADS = 8
NATIVE_MODES = ("auto", "always", "never")
# In place of a mode, for code that another level transforms again: no kernels and no checkpoints.
NESTED = "nested"


@struct
class Settings:
    """For the test suite, which compares the forms with each other."""

    # Off, all code runs in dynamic form.
    static: bool = True
    # On, a fault in the static transform or in a kernel is raised. Off, the next slower form runs.
    strict: bool = False
    # How many times dynamic code first passes over a region that does not repay being static. With 0 it never does.
    repeats: int = 8


@struct
class Statistics:
    hits: int = 0
    misses: int = 0
    kernels: int = 0
    disk_hits: int = 0


@struct
class Epoch:
    """Goes up whenever the generated code so far is discarded."""

    number: int = 0


epoch = Epoch()
settings = Settings()
statistics = Statistics()


def native_mode(chosen: str | None) -> str:
    mode = chosen if chosen is not None else os.environ.get("PULLBACK_NATIVE") or "auto"
    if mode not in NATIVE_MODES:
        where = "PULLBACK_NATIVE" if chosen is None else "native"
        raise ArgumentValueError(f"{where} is {mode!r}", f"use one of {', '.join(map(repr, NATIVE_MODES))}")
    return mode


def thread_count() -> int:
    """The most that a kernel may use."""
    name = "PULLBACK_NUM_THREADS" if os.environ.get("PULLBACK_NUM_THREADS") else "NUMBA_NUM_THREADS"
    chosen = os.environ.get(name, "").strip()
    if chosen.isdecimal() and int(chosen) > 0:
        return min(MOST_THREADS, int(chosen))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if chosen:
        warnings.warn(
            f"{name} is {chosen!r}, not a positive integer, so pullback ignores it", RuntimeWarning, stacklevel=2
        )
    return min(MOST_THREADS, cores)
