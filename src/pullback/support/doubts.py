"""Derivatives that an adjoint cannot give, and what it may ask about the rest of the reverse pass.

Such a derivative need not matter: the tangent of an eigenvector may be dropped by the next line. So the adjoint gives
NaN and notes a `Doubt`, and the public function refuses only if a NaN reaches its result (`api/inquiries.py`).
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pullback.util import numpy_errors

T = TypeVar("T")


class Frame(NamedTuple):
    code: CodeType
    offset: int
    line: int
    # For generated code, the function, the user's line and the rule of each call that may note a doubt.
    origins: Any


@dataclass(frozen=True)
class Doubt:
    reason: str
    remedy: str


Note = tuple[Doubt, list[Frame]]


@dataclass
class Inquiry:
    """The state of one pass. A probe is a reverse pass from NaN seeds, whose NaNs show which values are used."""

    noted: list[Note] = field(default_factory=list)
    is_probe: bool = False
    # For each question of `is_used`, the parts that its cotangent shows to be used, and those that a probe found.
    asked: dict[tuple[str, bytes], Any] = field(default_factory=dict)
    used: dict[tuple[str, bytes], Any] = field(default_factory=dict)


inquiry: ContextVar[Inquiry | None] = ContextVar("inquiry", default=None)
# Fast paths run in this context. They cannot probe, so a question sends the call the general way.
_HURRIED = Inquiry()
numpy_errors.IGNORING.run(inquiry.set, _HURRIED)


def is_probing() -> bool:
    return (current := inquiry.get()) is not None and current.is_probe


def has_doubt() -> bool:
    return (current := inquiry.get()) is not None and bool(current.noted)


def stack() -> list[Frame]:
    """From the innermost frame. In a step that is `located`, it goes on with the stack that recorded the step."""
    found: list[Frame] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is _run_from.__code__:
            return [*found, *frame.f_locals["frames"]]
        found.append(Frame(frame.f_code, frame.f_lasti, frame.f_lineno, frame.f_globals.get("__origins__")))
        frame = frame.f_back
    return found


def _run_from(frames: list[Frame], step: Callable[[T], None], state: T) -> None:
    step(state)


def located(step: Callable[[T], None]) -> Callable[[T], None]:
    frames = stack()
    return lambda state: _run_from(frames, step, state)


def nan_at(where: Any, doubt: Doubt | None) -> Any:
    """Zeros with NaN at `where`, to be added to a cotangent. They widen no float type. None passes an older NaN on."""
    current = inquiry.get()
    if doubt and current is not None and current is not _HURRIED and not current.noted and np.any(where):
        current.noted.append((doubt, stack()))
    return np.where(where, np.float16(np.nan), np.float16(0))


def no_derivative(x: Any, where: Any, doubt: Doubt) -> Any:
    """Zeros, whose derivative in `x` is in doubt at `where`."""
    return np.zeros(np.broadcast_shapes(np.shape(x), np.shape(where)), np.result_type(x))


def is_used(cotangent: Any, axis: Any, among: Any, name: str, result: Any) -> Any:
    """Which of the parts `among` the function's result is computed from. The parts are slices along `axis`.

    A cotangent of zero does not tell, since it may be a product with a factor that is zero only at this point, such as
    the logarithm of an eigenvalue of one. `name` and `result` identify the question from one pass to the next.
    """
    found = among & np.any(cotangent != 0, axis)
    current = inquiry.get()
    if current is None or (not current.is_probe and np.array_equal(found, among)):
        return found
    if current is _HURRIED:
        raise LookupError("a fast path cannot probe")
    key = (name, np.asarray(result).tobytes() + str(found.shape).encode())
    if current.is_probe:
        current.used[key] = current.used.get(key, False) | found
        return found
    current.asked[key] = current.asked.get(key, True) & found
    return found | (among & current.used.get(key, False))
