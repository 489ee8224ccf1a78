"""What a function shows leaves it static, and is what the plain call shows."""

import enum
import logging
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from programs_kit import check, is_static

from pullback import grad

X = np.random.default_rng(0).uniform(0.1, 1, 12)
Side = enum.Enum("Side", "LOW HIGH")


@dataclass
class Body:
    place: float


def progress(x):
    total, best, log = 0.0, None, logging.getLogger("progress")
    body, history = Body(x[0]), []
    for at, v in enumerate(x):
        side, name = (Side.HIGH, "high") if v > 0.5 else (Side.LOW, "low")
        print(best, f"{best} {name:>6} {'#' * at}", side, {"at": at, "pair": (v, [total])})
        print("step " + str(at) + " " + repr(round(total, 3)), "{} {:.2f}".format(name + "!", v))
        sys.stdout.write(f"{v:.{at}f}\n")
        sys.stdout.flush()
        history.append((at, v))
        log.debug(f"{body} %s", history)
        total, best = total + v * body.place, v if best is None or v > best else best
    return total * best


@pytest.mark.parametrize("native", ["never", "always"])
def test_the_output_is_the_plain_calls(native, capsys):
    progress(X)
    plain = capsys.readouterr().out
    grad(progress, native=native)(X)
    assert capsys.readouterr().out == plain
    assert is_static(progress, X)


def step(y):
    y *= 2
    return 1


def shown_late(x):
    stack = [1, 2, 3]
    print(stack, stack.pop())
    return x[0]


def formatted_early(x):
    y = x[:2] * 1.0
    print(f"{y}", str(y), step(y))
    return y[0]


@pytest.mark.parametrize("f", [shown_late, formatted_early])
def test_each_argument_is_shown_as_it_is_when_python_shows_it(f, capsys):
    f(X)
    plain = capsys.readouterr().out
    grad(f)(X)
    assert capsys.readouterr().out == plain


def test_a_logger_that_is_turned_on_shows_objects(caplog):
    check(progress, X)
    with caplog.at_level(logging.DEBUG, "progress"):
        grad(progress)(X)
    assert len(caplog.records) == len(X)
    assert caplog.records[0].getMessage().startswith("Body(place=")
