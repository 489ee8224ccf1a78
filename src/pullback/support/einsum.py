"""The cotangent of one operand of `np.einsum`, which is another einsum."""

from __future__ import annotations

import functools
import math
import string
from typing import Any

import numpy as np

from pullback.support.shapes import Shape, spread, unbroadcast

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# Below this many terms, planning a contraction takes longer than BLAS saves.
_WORTH_PLANNING = 100_000


@functools.lru_cache(maxsize=1024)
def labels_of(subscripts: str, ndims: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """One letter for each axis of each operand and of the result."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    hidden = [ndim - len(term.replace("...", "")) for term, ndim in zip(terms, ndims, strict=True)]
    batch = "".join([letter for letter in _LETTERS if letter not in subscripts][: max(hidden)])
    if not arrow:
        output = "..." + "".join([letter for letter in _LETTERS if inputs.count(letter) == 1])
    named = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, hidden, strict=True)]
    return tuple(named), output.replace("...", batch)


def _spelled(sublist: Any) -> str:
    return "".join(["..." if label is ... else _LETTERS[int(label)] for label in sublist])


def einsum_cotangent(dy: Any, at: int, *arguments: Any) -> Any:
    """The cotangent of argument `at` of an einsum. Among `arguments`, its shape stands in for it."""
    given = [argument for argument in arguments if argument is not None]
    if isinstance(given[0], str):
        return _contracted(dy, given[0], at - 1, given[1:])
    pairs = len(given) // 2
    subscripts = ",".join([_spelled(sublist) for sublist in given[1::2]])
    if len(given) % 2:
        subscripts += "->" + _spelled(given[-1])
    return _contracted(dy, subscripts, at // 2, given[: 2 * pairs : 2])


def einsum_cotangents(dy: Any, first: int, *arguments: Any) -> list[Any]:
    """The cotangents of the arguments from `first` on. Those of sublists are None."""
    return [
        einsum_cotangent(dy, at, *arguments[:at], np.shape(arguments[at]), *arguments[at + 1 :])
        if isinstance(arguments[0], str) or (at % 2 == 0 and at + 1 < len(arguments))
        else None
        for at in range(first, len(arguments))
    ]


def _contracted(dy: Any, subscripts: str, at: int, operands: list[Any]) -> Any:
    shape = operands[at]
    others = [np.asarray(operand) for operand in operands[:at] + operands[at + 1 :]]
    ndims = [other.ndim for other in others]
    terms, output = labels_of(subscripts, (*ndims[:at], len(shape), *ndims[at:]))
    own, sources = terms[at], (output, *terms[:at], *terms[at + 1 :])
    lengths = dict(zip(own, shape, strict=True))
    present = "".join(sources)
    kept = "".join([label for label in lengths if label in present])
    extents = dict(zip(present, [n for factor in (dy, *others) for n in np.shape(factor)], strict=True))
    plan = bool(others) and math.prod(extents.values()) > _WORTH_PLANNING
    found = np.einsum(f"{','.join(sources)}->{kept}", dy, *others, optimize=plan)
    if kept == own and found.shape == shape:
        return found
    found = np.expand_dims(found, [axis for axis, label in enumerate(lengths) if label not in kept])
    distinct = tuple(lengths.values())
    found = unbroadcast(found, tuple([1 if n == 1 else m for n, m in zip(distinct, found.shape, strict=True)]))
    return spread(found, shape) if len(distinct) == len(shape) else _on_diagonals(found, own, shape)


def _on_diagonals(values: Any, labels: str, shape: Shape) -> Any:
    whole = np.zeros(shape, values.dtype)
    np.einsum(f"{labels}->{''.join(dict.fromkeys(labels))}", whole)[...] = values
    return whole
