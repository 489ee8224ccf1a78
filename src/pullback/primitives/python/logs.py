"""The `logging` module, through which no derivative passes."""

import logging

from pullback.primitives.effects import Effect
from pullback.primitives.registry import non_differentiable

for _name in ("debug", "info", "warning", "error", "exception", "critical", "log"):
    non_differentiable(
        *(getattr(owner, _name) for owner in (logging, logging.Logger, logging.LoggerAdapter)), effect=Effect.OUTPUT
    )
