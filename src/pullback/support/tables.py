"""Statistics over groups and windows of rows, in plain NumPy. Missing values have been left out by the caller."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.memory import Array

STATISTICS = ("sum", "mean", "var", "std", "min", "max", "median", "first", "last")


def statistic(name: str, values: Array, groups: Array, count: int, ddof: int) -> Any:
    """One for each of `count` groups. `groups` has the group of each value."""
    sizes = np.bincount(groups, minlength=count)
    if name in ("first", "last", "min", "max", "median"):
        order = np.argsort(groups, kind="stable") if name in ("first", "last") else np.lexsort((values, groups))
        ordered, first = np.append(values[order], 0.0), np.cumsum(sizes) - sizes
        if name == "median":
            return 0.5 * (ordered[first + (sizes - 1) // 2] + ordered[first + sizes // 2])
        return ordered[first if name in ("first", "min") else first + sizes - 1]
    total = np.bincount(groups, values, count)
    if name == "sum":
        return total
    mean = total / np.maximum(sizes, 1)
    if name == "mean":
        return mean
    variance = np.bincount(groups, (values - mean[groups]) ** 2, count) / np.maximum(sizes - ddof, 1)
    return variance if name == "var" else np.sqrt(variance)


def window_sums(values: Array, starts: Array, stops: Array) -> Any:
    totals = np.concatenate([np.zeros(1), np.cumsum(values)])
    return totals[stops] - totals[starts]


def running_sums(values: Array, groups: Array) -> Any:
    """Within each group."""
    order = np.argsort(groups, kind="stable")
    starts = np.searchsorted(groups[order], groups)
    return window_sums(values[order], starts, np.argsort(order) + 1)


def between(values: Array, is_known: Array, places: Array) -> Any:
    """The known values, at fractional positions among them."""
    known = np.append(values[is_known], 0.0)
    below = places.astype(np.intp)
    return known[below] + (places - below) * (known[np.minimum(below + 1, len(known) - 1)] - known[below])


def exponential_mean(values: Array, is_known: Array, alpha: float, adjust: bool, ignore_na: bool) -> Any:
    means = np.zeros(len(values))
    mean, weight = 0.0, 0.0
    for i in range(len(values)):
        if is_known[i] or not ignore_na:
            weight = weight * (1.0 - alpha)
        if is_known[i]:
            new = 1.0 if adjust else alpha
            mean = (weight * mean + new * values[i]) / (weight + new)
            weight = weight + new if adjust else 1.0
        means[i] = mean
    return means
