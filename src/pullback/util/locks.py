"""What threads need to share the process: locks that survive a fork, and silence for one thread alone."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any


def fork_safe_lock() -> threading.RLock:
    """A fork waits until no other thread holds the lock, so the child finds what it guards consistent.

    It is the bare lock, since Ctrl-C could land in a wrapper written in Python and leave it held.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


# One lock serves all slow and shared work, so that no two can be taken in opposite orders.
building = fork_safe_lock()


@functools.cache
def imported(name: str) -> Any:
    """A module that loads when it is first needed. A fork in the middle of that would leave the child its lock."""
    with building_at_length():
        return importlib.import_module(name)


@contextlib.contextmanager
def building_at_length() -> Iterator[None]:
    """Hold `building` for work whose many small objects all stay alive, which makes collecting meanwhile quadratic."""
    with building, not_collecting():
        yield


@contextlib.contextmanager
def not_collecting() -> Iterator[None]:
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_collecting:
            gc.enable()


class _Messages(threading.local):
    """Stands for the pattern in a warnings filter. It matches nothing, except in a thread that sets `match`."""

    match: Callable[[str], object] = frozenset[str]().__contains__


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Ignore this thread's warnings. `catch_warnings` would silence all threads, and for good if two overlap."""
    if getattr(sys.flags, "context_aware_warnings", False):
        with warnings.catch_warnings(action="ignore"):
            yield
        return
    messages = _Messages()
    filters: Any = warnings.filters
    entry = ("ignore", messages, Warning, None, 0)
    try:
        messages.match = id
        filters.insert(0, entry)
        yield
    finally:
        # Another thread may have copied the filters meanwhile.
        vars(messages).clear()
        with contextlib.suppress(ValueError):
            filters.remove(entry)
