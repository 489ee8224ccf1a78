"""Random generators: which objects are one, and how their draws are undone."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Callable
from typing import Any


def is_generator_class(cls: type) -> bool:
    """A subclass may draw in any way, so it does not count."""
    numpy = sys.modules.get("numpy.random")
    return cls is random.Random or (numpy is not None and cls in (numpy.Generator, numpy.RandomState))


def has_stream(cls: type) -> bool:
    """Whether a draw may change an object of this class."""
    numpy = sys.modules.get("numpy.random")
    return is_generator_class(cls) or (numpy is not None and issubclass(cls, numpy.BitGenerator))


def rewinder(generator: Any) -> Callable[[], None]:
    """A function that puts it back into the state that it has now."""
    if type(generator) is random.Random:
        saved = generator.getstate()
        return lambda: generator.setstate(saved)
    if hasattr(generator, "get_state"):
        saved = generator.get_state(legacy=False)
        return lambda: generator.set_state(saved)
    bits = getattr(generator, "bit_generator", generator)
    saved = bits.state
    return lambda: setattr(bits, "state", saved)


def on_copies(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same draw, from copies of the generators that it is given."""

    def spare(value: Any) -> Any:
        return copy.deepcopy(value) if has_stream(type(value)) else value

    return lambda *args, **kwargs: function(*map(spare, args), **{name: spare(each) for name, each in kwargs.items()})
