"""The methods of a stream of text, whatever its class."""

from __future__ import annotations

from typing import Any


def write(stream: Any, text: Any) -> Any:
    if not isinstance(text, str):
        raise TypeError(f"write() argument must be str, not {type(text).__name__}")
    return stream.write(text)


def flush(stream: Any) -> Any:
    return stream.flush()
