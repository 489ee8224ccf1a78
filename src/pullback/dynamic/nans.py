"""Finds the step, of either pass, that made the NaN or the infinity in a gradient."""

from __future__ import annotations

import contextlib
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple, cast

import numpy as np

from pullback import tree
from pullback.dynamic.cotangents import Cotangents, Step
from pullback.dynamic.slots import Nested, Refs
from pullback.errors import NotFinite, NotStatic
from pullback.jit.overflows import is_finite
from pullback.support.buffers import has_nan
from pullback.support.memory import Ref, View, root_of, slot_in
from pullback.syntax.places import is_users, location_at
from pullback.syntax.source import is_library

Place = tuple[CodeType, int, int]

_KEEP_AWAY = "keep the operand away from that point, by np.clip or a small shift"
_MASK_FIRST = "; np.where must choose a safe operand before this step, not its result afterwards"
_ADVICE: dict[tuple[object, ...], str] = {
    (np.sqrt, math.sqrt, np.cbrt): "keep the operand above zero, as in sqrt(x + eps)" + _MASK_FIRST,
    (np.log, np.log2, np.log10, np.log1p, math.log, math.log2, math.log10, math.log1p): (
        "keep the operand above zero, or stay in logarithms with scipy.special's logsumexp, log_expit or xlogy"
        + _MASK_FIRST
    ),
    (operator.truediv, np.divide, np.reciprocal): "keep the divisor away from zero" + _MASK_FIRST,
    (operator.pow, np.power, math.pow): "keep the base above zero if the exponent is below one or not whole",
    (np.exp, np.expm1, np.sinh, np.cosh, math.exp): "subtract the largest value first, or use np.logaddexp or expit",
    (np.arcsin, np.arccos, np.arctanh, math.asin, math.acos, math.atanh): (
        "keep the operand strictly between -1 and 1, as in np.clip(x, -1 + eps, 1 - eps)"
    ),
    (np.std, np.ndarray.std, np.linalg.norm): "use its square where that can be zero, or sqrt(square + eps)",
    (np.linalg.inv, np.linalg.solve, np.linalg.slogdet, np.linalg.cholesky): (
        "keep the matrix away from singular, as by adding eps * np.eye(n)"
    ),
}
_SIGNALS = {
    "divide by zero": "keep divisors, and the operands of logarithms, away from zero",
    "overflow": "scale the values down, or work with their logarithms",
}
_NAMES: dict[object, str] = {
    **{operator.add: "+", operator.sub: "-", operator.mul: "*"},
    **{operator.truediv: "/", operator.pow: "**", operator.matmul: "@"},
}


def user_frame() -> FrameType | None:
    """The innermost frame of the user's own code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (is_library(frame.f_code) or not is_users(frame.f_code.co_filename)):
        frame = frame.f_back
    return frame


def _here() -> Place | None:
    frame = user_frame()
    return frame and (frame.f_code, frame.f_lasti, frame.f_lineno)


def _name(function: object) -> str:
    name = _NAMES.get(function) or getattr(function, "__name__", "")
    return f"`{name}`" if name else "this step"


def _advice(function: object) -> str:
    return next(
        (text for functions, text in _ADVICE.items() if any(function is each for each in functions)), _KEEP_AWAY
    )


def _kind(value: Any) -> str:
    return "a NaN" if has_nan(value) else "an infinity"


class Fault(NamedTuple):
    reason: str
    remedy: str
    place: Place | None

    def error(self) -> NotFinite:
        error = NotFinite(self.reason, self.remedy)
        error.calls = [location_at(*self.place)] if self.place else []
        return error


class Inquest:
    """Follows the faults of a reverse pass with the strong zero, in which those that do no harm die out."""

    def __init__(self) -> None:
        # By the pass and the slot: the first fault that has reached a cotangent which no step has taken yet.
        self.blame: dict[tuple[Cotangents, int], Fault] = {}
        self.latest: Fault | None = None

    def __call__(self, cotangent: Any) -> None:
        pass

    def require_finite(self, gradients: Any) -> None:
        if self.latest and not is_finite(gradients):
            raise next(iter(self.blame.values()), self.latest).error()


class _Followed:
    """The cotangents as one step sees them."""

    def __init__(self, cotangents: Cotangents, inquest: Inquest, own: Fault) -> None:
        self._cotangents, self._inquest, self._own = cotangents, inquest, own
        self._inherited: Fault | None = None
        self._before = inquest.latest

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cotangents, name)

    def take(self, ref: Ref) -> Any:
        value, blame, key = self._cotangents.take(ref), self._inquest.blame, (self._cotangents, slot_in(ref))
        fault = blame.get(key) if isinstance(ref, View) else blame.pop(key, None)
        if value is not None and not is_finite(value):
            self._inherited = self._inherited or fault or self._inquest.latest
        return value

    def scatter_target(self, ref: Ref, index: Any) -> Any:
        if self._inherited:
            self._blame(ref, self._inherited)
        self._inherited = self._inherited or self._inquest.blame.get((self._cotangents, slot_in(ref)))
        return self._cotangents.scatter_target(ref, index)

    def add(self, ref: Refs | None, cotangent: Any) -> None:
        if ref is not None and not is_finite(cotangent):
            # The steps inside a checkpoint know better than the step that runs them.
            inner = self._inquest.latest if self._inquest.latest is not self._before else None
            self._blame(ref, self._inherited or inner or self._own)
        self._cotangents.add(ref, cotangent)

    def _blame(self, ref: Refs, fault: Fault) -> None:
        self._inquest.latest = fault
        for each in (item for item in ref.items if item is not None) if isinstance(ref, Nested) else ():
            self._blame(each, fault)
        if not isinstance(ref, Nested):
            self._inquest.blame.setdefault((self._cotangents, slot_in(ref)), fault)


class Locator:
    """Makes each step name its own line. That takes the dynamic form, where a step is one operation."""

    allows_static = False

    def __init__(self) -> None:
        # Each value that is not finite, by the `id` of its root, with the fault that it stems from.
        self._origins: dict[int, tuple[Any, Fault]] = {}
        self._latest: Fault | None = None
        # The one that the step which is about to be recorded has read or made.
        self._current: Fault | None = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """NumPy's own signals tell of the steps on constants, which no level sees."""

        def signalled(kind: str, _: int) -> None:
            reason = f"the forward pass makes a value that is not finite here ({kind})"
            self._latest = Fault(reason, _SIGNALS.get(kind, "keep the operands within the function's domain"), _here())

        warned = {name: "call" for name, how in np.geterr().items() if how == "warn" and name != "under"}
        with np.errstate(**warned, call=signalled) if np.geterrcall() is None else contextlib.nullcontext():  # type: ignore[arg-type]
            yield

    def _origin(self, value: Any) -> Fault | None:
        known = self._origins.get(id(root_of(value, -1) if isinstance(value, np.ndarray) else value))
        return known[1] if known else self._latest

    def computed(self, function: object, operands: Sequence[Any], result: Any) -> None:
        """An operation on active values has run."""
        wild = [each for each in operands if tree.is_float(each) or type(each) in (list, tuple) if not is_finite(each)]
        if wild:
            reason = f"an operand of {_name(function)} holds {_kind(wild[0])} here, from an argument or a constant"
            remedy = "drop or replace those entries before any arithmetic, as by np.where(np.isfinite(y), y, 0)"
            self._current = self._origin(wild[0]) or Fault(reason, remedy, _here())
        elif not is_finite(result):
            reason = f"{_name(function)} makes {_kind(result)} here, in the forward pass"
            self._current = Fault(reason, _advice(function), _here())
        if self._current and not is_finite(result):
            root = root_of(result, -1) if isinstance(result, np.ndarray) else result
            self._origins[id(root)], self._latest = (root, self._current), self._current

    def require_no_nan(self, result: Any) -> None:
        """The gradient of a NaN may well be finite. An infinity may be meant."""
        if tree.is_float(result) and has_nan(result) and (fault := self._origin(result)):
            raise fault.error()

    def recorded(self, step: Step, cause: Any) -> Step:
        earlier, self._current = self._current, None
        own = earlier or Fault(f"the slope of {_name(cause)} is not finite here", _advice(cause), _here())

        def located(cotangents: Cotangents) -> None:
            if isinstance(cotangents.inspect, Inquest):
                step(cast(Cotangents, _Followed(cotangents, cotangents.inspect, own)))
                return
            try:
                step(cotangents)
            except ArithmeticError as error:
                if cotangents.inspect is None or (isinstance(error, NotFinite) and error.calls):
                    raise
                reason = f"{own.reason}. It meets a zero, and the gradient is finite since that product counts as zero"
                raise own._replace(reason=reason).error() from None

        return located

    def for_checkpoint(self) -> Locator:
        return self

    def stayed_dynamic(self, region: Any, reason: NotStatic) -> None:
        pass
