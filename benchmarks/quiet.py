"""Tells whether other work is slowing this machine, as a shared host's can without any sign inside it.

As a program, it prints the best time of the probe in 500 tries. It needs Linux.
"""

import os
import time

TOLERANCE = 1.25
PATIENCE_SECONDS = 90
# Idle threads of BLAS and its like spin for a while, and would be taken for other work.
SETTLING_SECONDS = 0.06


def probe() -> list[float]:
    """The time of a fixed loop on each core."""
    cores, times = os.sched_getaffinity(0), []
    for core in cores:
        os.sched_setaffinity(0, {core})
        start = time.perf_counter()
        sum(i * i for i in range(100_000))
        times.append(time.perf_counter() - start)
    os.sched_setaffinity(0, cores)
    return times


class Watch:
    """With `best`, the probe's time on the quiet machine. Without it, the machine is taken to be quiet."""

    def __init__(self, best: float | None) -> None:
        self.best, self.deadline = best, time.perf_counter() + PATIENCE_SECONDS

    @property
    def has_patience(self) -> bool:
        return time.perf_counter() < self.deadline

    def is_quiet(self) -> bool:
        if self.best is None:
            return True
        time.sleep(SETTLING_SECONDS)
        return max(probe()) < TOLERANCE * self.best

    def wait(self) -> bool:
        """Until two probes in a row are quiet. False if that takes too long."""
        while self.has_patience:
            if self.is_quiet() and self.is_quiet():
                return True
        return False


if __name__ == "__main__":
    print(f"{min(min(probe()) for _ in range(500)):.4f}")
