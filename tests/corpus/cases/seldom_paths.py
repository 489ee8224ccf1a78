"""Exceptions, contexts, patterns, generators and messages, which must not cost a loop its static form."""

import contextlib
import itertools
import logging
import math
import warnings

import numpy as np
from kit import case, pos, rand

log = logging.getLogger(__name__)


def safe_log(v):
    try:
        found = math.log(v)
    except ValueError:
        return -v * v
    else:
        return 2 * found
    finally:
        v = None


@case(pos(5))
@case(rand(5))
def a_try_that_may_catch(x):
    return sum(safe_log(v) for v in x)


@case(np.array([0.5, 1.5, -0.7, 2.0]))
def writes_before_an_exception_are_made_once(x):
    total = 0.0
    for i in range(len(x)):
        x[i] *= 2
        try:
            total += math.sqrt(x[i])
        except ValueError:
            continue
        finally:
            total *= 1.5
    return total


class TooLarge(ValueError):
    pass


def checked(v):
    if v > 1:
        raise TooLarge("too large")
    return 2 * v


@case(np.array([0.55, 1.6, -0.7, 0.1, 0.9, -900.3]))
def each_exception_finds_its_handler_and_state(x):
    total, table, seen = 0.0, {0: x[0], 1: x[1]}, []
    for v in x:
        stage = 1.0
        try:
            w = checked(v)
            stage = stage * w + 1
            seen.append(stage)
            total += math.exp(-v) * (1.0 / int(4 * w))
            stage = 3.0 * v
            total += table[math.floor(2 * v) - 1] * math.sqrt(v - 0.6)
        except TooLarge:
            total += stage * v
        except (ZeroDivisionError, OverflowError):
            continue
        except ValueError:
            total -= stage
        except KeyError as error:
            total *= stage
        else:
            total += 1.0
        finally:
            total *= 0.9
    return total + sum(seen)


@case(np.array([0.5, -0.7]))
def an_exception_from_else_or_an_inner_try_passes_the_handler(x):
    total = 0.0
    for v in x:
        try:
            try:
                total += v
            except ValueError:
                total += 100.0
            else:
                total += math.log(v)
            finally:
                total *= 2
        except ValueError:
            total *= v
    return total


def logarithms(x):
    for v in x:
        try:
            yield math.log(v + 1)
        except ValueError:
            yield v


@case(np.array([0.5, -1.7, -0.5]))
def a_generator_does_not_catch_for_its_consumer(x):
    total = 0.0
    try:
        for v in logarithms(x):
            total += math.sqrt(v + 1)
    except ValueError:
        total *= x[2]
    return total


@case(rand(4), 4)
@case(rand(4), 6)
def suppressed(x, n):
    total = 0.0
    with contextlib.suppress(IndexError):
        for i in range(n):
            total += x[i] ** 2
    return total


@case(pos(4))
def messages_that_cannot_be_static(x):
    total = 0.0
    for v in x:
        assert v > 0, {"value": v, "others": sorted(set(x))}
        if total > 1e9:
            detail = ", ".join(map(str, x))
            raise OverflowError(detail, total) from None
        total += v * v
    return total


@case(np.array([0.0, 0.5, 2.0]))
def errstate_in_a_loop(x):
    total = 0.0
    for k in range(3):
        with np.errstate(divide="ignore", invalid="ignore"):
            total += np.sum(np.where(x > 0.1, k * x * np.log(x), 0.0))
    return total


@case(rand(5))
def silent_messages(x):
    total = 0.0
    for i, v in enumerate(x):
        total += v * v
        log.debug("step %d: %.3f", i, total)
        log.info(f"total {total}")
        if total > 1e6:
            warnings.warn("diverging")
    return total


@case(rand(7), [("add", 0.5), ("scale", 2.0), ("skip",), None, {"power": 2}, 3, ("add", 1.0)])
def patterns_over_fixed_data(x, steps):
    total = 1.0
    for i, step in enumerate(steps):
        match step:
            case ("add", amount):
                total += amount * x[i]
            case ("scale" | "times", float(factor)) if factor > 1:
                total *= factor * x[i]
            case {"power": p}:
                total += x[i] ** p
            case None | int():
                continue
            case _:
                total -= x[i]
    return total


@case(rand(9))
def patterns_at_run_time(x):
    total = 0.0
    for i, v in enumerate(x):
        match i % 3, "up" if v > 0 else "down":
            case 0, _:
                total += v
            case 1, "up":
                total *= v
            case k, _ if k * i > 12:
                break
    return total


def halving(v, trace):
    while True:
        trace.append(v)
        yield v
        v = v / 2


@case(rand(4))
def a_generator_is_advanced_as_zip_advances_it(x):
    before, after = [], []
    total = sum(a * b for a, b in zip(x, halving(x[0], before)))
    total += sum(a * b for a, b in zip(halving(x[1], after), x))
    return total + sum(before) * sum(after)


def bracketed(x):
    yield x[0]
    for v in x:
        if v > 1.0:
            return
        yield from (v, v * v)
    yield x[-1]


@case(rand(6))
def generators_with_many_yields(x):
    total = 0.0
    for i, v in enumerate(bracketed(x)):
        if i > 8:
            break
        total = 0.7 * total + v
    return total + sum(bracketed(2 * x))


@case(rand(6))
def pipelines_of_itertools(x):
    trace = []
    small = itertools.takewhile(lambda v: abs(v) > 1e-2, halving(x[0], trace))
    joined = itertools.chain(small, filter(lambda v: v > 0, x), itertools.repeat(x[1], 2))
    sums = list(itertools.islice(itertools.accumulate(joined), 1, 20, 2))
    ring = sum(a * b for a, b in zip(x, itertools.cycle((x[2], 2.0))))
    return sum(sums) * len(trace) + ring + next((v for v in x if v > 0.5), 0.0)


class Series:
    def __init__(self, values):
        self.values = values

    def __iter__(self):
        for v in self.values:
            yield v * v


@case(rand(4))
def an_object_that_iterates(x):
    return sum(Series(x)) * max(Series(x))
