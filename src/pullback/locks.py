"""Locks that a child process does not inherit in the middle of another thread's work."""

from __future__ import annotations

import os
import threading


class ForkSafeLock:
    """A fork waits until no other thread holds the lock, so the child finds what it guards consistent."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
            )

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


# One lock serves all slow and shared work, so that no two can be taken in opposite orders.
building = ForkSafeLock()
