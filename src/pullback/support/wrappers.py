"""What `functools.cache` and `np.vectorize` do, as Python that static code inlines."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.support.checks import is_integer_tree

MEMOISER: Any = type(functools.cache(len))


def memoised(maxsize: int | None, function: Callable[..., Any]) -> Callable[..., Any]:
    """For a cache that is made inside the call, as long as nothing is evicted."""
    results: dict[Any, Any] = {}

    def call(*args: Any) -> Any:
        if args not in results:
            found = function(*args)
            require(maxsize is None or len(results) < maxsize)
            results[args] = found
        return results[args]

    return call


def stored_results(function: Any) -> dict[Any, Any]:
    """What a memoised function holds for calls with integers and strings, by position. None of its code runs."""
    tables = [each for each in gc.get_referents(function) if type(each) is dict and each is not vars(function)]
    parameters = function.cache_parameters()
    if len(tables) != 1 or parameters["typed"]:
        return {}
    calls = {key if type(key) is tuple else (key,): found for key, found in tables[0].items() if is_integer_tree(key)}
    return calls if parameters["maxsize"] is None else {args: function(*args) for args in calls}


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


def vectorised(function: Callable[..., Any], has_types: bool, /, *args: Any) -> Any:
    arrays = [np.asarray(each) for each in args]
    spread = np.zeros(np.shape(arrays[0]))
    for each in arrays[1:]:
        spread = spread + np.zeros(np.shape(each))
    columns = [np.ravel(np.broadcast_to(each, np.shape(spread))) for each in arrays]
    results = np.empty(np.size(spread))
    if not has_types:
        # As in NumPy, an extra call decides the type, and it alone gets NumPy's scalars.
        require(len(results) > 0)
        require(is_double(function(*[column[0] for column in columns])))
    for at in range(len(results)):
        results[at] = function(*[column[at].item() for column in columns])
    return np.reshape(results, np.shape(spread))
