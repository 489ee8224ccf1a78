"""Room on the stack for passes that recurse over deep trees, such as that of a generated formula."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from pullback.util.locks import building

# A pass takes up to five frames for each level of a tree. On Python 3.11 this limit also protects the C stack.
_LIMIT = 16_000
_users: set[object] = set()
_usual = 0


@contextlib.contextmanager
def deep_stack() -> Iterator[None]:
    """Raise the recursion limit. All threads share it, so the last to leave restores it."""
    global _usual
    user = object()
    try:
        with building:
            if not _users:
                _usual = sys.getrecursionlimit()
            _users.add(user)
            sys.setrecursionlimit(max(_LIMIT, sys.getrecursionlimit()))
        yield
    finally:
        with building:
            _users.discard(user)
            if not _users and sys.getrecursionlimit() == _LIMIT:
                sys.setrecursionlimit(_usual)
