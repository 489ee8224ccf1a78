"""The `logging` module, through which no derivative passes."""

import logging

from pullback.rules.registry import flat

for _name in ("debug", "info", "warning", "error", "exception", "critical", "log"):
    flat(*(getattr(owner, _name) for owner in (logging, logging.Logger, logging.LoggerAdapter)), effect=True)
