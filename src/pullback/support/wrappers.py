"""What `functools.cache` and `np.vectorize` do, as Python that static code inlines."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.support.checks import is_integer_tree

MEMOISER: Any = type(functools.cache(len))
_LINK = next((cls for cls in object.__subclasses__() if cls.__name__ == "_lru_list_elem"), object())


def cache_key(*args: Any) -> tuple[Any, ...]:
    """A lone `int` is its own key in CPython, and so differs from an equal integer of NumPy's."""
    return (int(len(args) == 1 and isinstance(args[0], np.integer)), *args)


def memoised(maxsize: int | None, function: Callable[..., Any]) -> Callable[..., Any]:
    """For a cache that is made inside the call, as long as nothing is evicted."""
    results: dict[Any, Any] = {}

    def call(*args: Any) -> Any:
        if (key := cache_key(*args)) not in results:
            found = function(*args)
            require(maxsize is None or len(results) < maxsize)
            results[key] = found
        return results[key]

    return call


def stored_results(function: Any) -> dict[Any, Any]:
    """What a memoised function holds for calls with integers and strings, by `cache_key`. It is not called.

    A bounded cache shows the collector each key, its result and the class of its link, in turn. One that is full is
    left out, since the order of its hits decides what it evicts.
    """
    held, parameters = gc.get_referents(function), function.cache_parameters()
    size, table = function.cache_info().currsize, {}
    if parameters["maxsize"] is None:
        tables = [each for each in held if type(each) is dict and each is not vars(function)]
        table = tables[0] if len(tables) == 1 else {}
    elif size < parameters["maxsize"]:
        links = [at for at, each in enumerate(held) if each is _LINK]
        table = {held[at - 2]: held[at - 1] for at in links[:size]} if len(links) == size + 1 else {}
    if parameters["typed"] or len(table) != size:
        return {}
    calls = ((key if type(key) is tuple else (key,), found) for key, found in table.items() if is_integer_tree(key))
    return {cache_key(*args): found for args, found in calls}


def cached_result(function: Any, /, *args: Any) -> Any:
    """Lowering has its own form of this, which reads `stored_results`."""
    return function(*args)


def is_elementwise(vectorised: Any) -> bool:
    has_doubles = vectorised.otypes is None or list(vectorised.otypes) == ["d"]
    return has_doubles and not (vectorised.excluded or vectorised.cache or vectorised.signature)


def require(holds: Any) -> None:
    """Lowering has its own form of this, by which the call starts again in dynamic form."""


def is_double(value: Any) -> bool:
    return isinstance(value, float)


def memory_order(*arrays: Any) -> list[int]:
    """The axes of a ufunc's result, from the one with the longest stride."""
    result = np.nditer([*arrays, None], ["zerosize_ok", "refs_ok"], op_dtypes=[*[None] * len(arrays), bool]).operands[
        -1
    ]
    is_plain = result.flags.c_contiguous
    return sorted(range(result.ndim), key=lambda axis: axis if is_plain else -result.strides[axis])


def is_in_order(*arrays: Any) -> bool:
    return (axes := memory_order(*arrays)) == sorted(axes)


def vectorised(function: Callable[..., Any], has_types: bool, /, *args: Any) -> Any:
    arrays = [np.asarray(each) for each in args]
    require(is_in_order(*arrays))
    spread = np.zeros(np.shape(arrays[0]))
    for each in arrays[1:]:
        spread = spread + np.zeros(np.shape(each))
    columns = [np.ravel(np.broadcast_to(each, np.shape(spread))).copy() for each in arrays]
    results = np.empty(np.size(spread))
    if not has_types:
        # As in NumPy, an extra call decides the type, and it alone gets NumPy's scalars.
        require(len(results) > 0)
        require(is_double(function(*[column[0] for column in columns])))
    for at in range(len(results)):
        results[at] = function(*[column[at].item() for column in columns])
    return np.reshape(results, np.shape(spread))
