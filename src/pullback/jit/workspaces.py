"""Tapes and work arrays, kept between calls because fresh memory is slow to touch."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

# What all kernels together may keep while no call is using it.
MOST_IDLE_BYTES = 256 << 20
_SMALLEST = 64
# A plain set is copied in one step, where reading a WeakSet fails if another thread adds to it.
_pools: set[weakref.ref[Pool]] = set()


class Pool:
    """The idle memory of one kernel. All its arrays have the size that its largest call so far has needed."""

    def __init__(self) -> None:
        self.idle: list[tuple[Any, Any]] = []
        self.most_idle = 0
        # Whether a call has taken memory since pools were last emptied to make room.
        self.is_busy = False
        self._start_again()
        _pools.add(weakref.ref(self, _pools.discard))

    def _start_again(self) -> None:
        self.tape_size = self.work_size = _SMALLEST
        self.idle.clear()
        self._resized()

    def take(self) -> tuple[Any, Any]:
        self.is_busy = True
        try:
            while True:
                tape, work = memory = self.idle.pop()
                if len(tape) >= self.tape_size and len(work) >= self.work_size:
                    return memory
        except IndexError:
            pass
        if self._size() > 1 << 16:
            self._resized()
        try:
            return np.empty(self.tape_size), np.empty(self.work_size)
        except (MemoryError, ValueError):
            # A call that is too large for the machine must not keep smaller ones from running.
            self._start_again()
            raise

    def give_back(self, memory: tuple[Any, Any]) -> None:
        if len(self.idle) < self.most_idle:
            self.idle.append(memory)

    def grow(self, tape_size: int, work_size: int) -> None:
        self.tape_size, self.work_size = max(self.tape_size, tape_size), max(self.work_size, work_size)
        self.idle.clear()
        self._resized()

    def _size(self) -> int:
        return 8 * (self.tape_size + self.work_size)

    def _resized(self) -> None:
        """Each pool may keep an equal share of what is left, and others are emptied if that is too little.

        The largest go first, but busy ones last: the two pools of one kernel would otherwise empty each other.
        """
        others = [pool for pool in _living() if pool is not self]
        others.sort(key=lambda pool: (not pool.is_busy, pool._claim()))
        self.most_idle = min(1024, max(1, (MOST_IDLE_BYTES >> 4) // self._size())) * (self._size() <= MOST_IDLE_BYTES)
        excess = sum(map(Pool._claim, others)) + self._claim() - MOST_IDLE_BYTES
        for pool in reversed(others) if excess > 0 else ():
            pool.is_busy = False
            if excess > 0:
                excess -= pool._claim()
                pool.most_idle = 0
                pool.idle.clear()

    def _claim(self) -> int:
        return self.most_idle * self._size()


def _living() -> list[Pool]:
    return [pool for each in _pools.copy() if (pool := each())]


def release() -> None:
    """Free all idle memory."""
    for pool in _living():
        pool.idle.clear()


def larger(size: int, needed: int) -> int:
    """Each growth repeats the call, so it is geometric. A jump beyond that leaves room for a few small arrays more."""
    return size if needed <= size else max(size * (8 if size < 1 << 14 else 2), needed + needed // 8)


class Lease:
    """Memory that goes back to its pool when nothing refers to it any more. `top` and `used` say how much is filled."""

    __slots__ = ("memory", "pool", "top", "used")

    def __init__(self, pool: Pool) -> None:
        self.pool, self.top, self.used = pool, 0, 0
        self.memory = pool.take()

    def __del__(self) -> None:
        if hasattr(self, "memory"):
            self.pool.give_back(self.memory)

    @property
    def kept_bytes(self) -> int:
        return 8 * (self.top + self.used)
