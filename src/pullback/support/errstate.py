"""`np.errstate`, as static code enters and leaves it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np


def restore_errstate(previous: dict[str, Any]) -> None:
    np.seterr(**previous)


def restoring_errstate(run: Callable[..., Any]) -> Callable[..., Any]:
    """An exception skips the line that restores it."""

    @functools.wraps(run)
    def restoring(*args: Any) -> Any:
        with np.errstate():
            return run(*args)

    return restoring
