"""A differentiated call that reads the arrays of Dask or CuPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pullback import tree
from pullback.errors import DifferentiationError, Location, NotStatic, describe
from pullback.ir import Var, number_of
from pullback.ir.types import ListOf
from pullback.jit.specialisations import CallSpecialisation
from pullback.support.doubts import Note
from pullback.syntax.places import definition_site
from pullback.util.context import Dispatch
from pullback.util.namespaces import is_lazy, namespace_of

if TYPE_CHECKING:
    from pullback.jit.foreign import ForeignSpecialisation


class ForeignReverse:
    """Its formulas have the strong zero, so there is no NaN to look for."""

    runs_once = True
    noted: Sequence[Note] = ()

    def __init__(self, specialised: CallSpecialisation, values: Sequence[Any]) -> None:
        self.paths, (self.result, self.back) = (
            specialised.seeds,
            cast("ForeignSpecialisation", specialised).started(values),
        )
        self.leaves = tree.leaves_of(tree.flatten(self.result, "the result")[0])

    def gradients(
        self, seeds: dict[tree.Path, Any], uses_strong_zero: bool, dispatch: Dispatch, inspect: Any = None
    ) -> tuple[Any, ...]:
        if inspect:
            raise DifferentiationError(
                "`detect_nan` would have to read every array on the host", "use it on NumPy's arrays"
            )
        return self.back([self._seed(seeds, path, var) for path, var in self.paths])

    def _cast(self, path: tree.Path, seed: Any) -> Any:
        leaf = self.leaves[path]
        return seed.astype(leaf.dtype) if namespace_of(seed) else tree.cast(seed, leaf.cls, leaf.shape, leaf.dtype)

    def _seed(self, seeds: dict[tree.Path, Any], path: tree.Path, var: Var) -> Any:
        if isinstance(var.type, ListOf):
            return {at[-1]: self._cast(at, seed) for at, seed in seeds.items() if at[:-1] == path}
        if path in seeds:
            return self._cast(path, seeds[path])
        leaf = self.leaves.get(path)
        shape = leaf.shape if leaf else (0,) * (number_of(var).ndim or 0)
        return np.broadcast_to(np.zeros((), number_of(var).cotangent_dtype), shape)


def needs_static_code(
    obstacle: NotStatic, function: Callable[..., Any], arguments: object
) -> DifferentiationError | None:
    """What to tell the user, if the dynamic form has refused a call that reads such arrays."""
    name = obstacle.library or _library_in(arguments)
    if not name:
        return None
    error = DifferentiationError(
        f"arrays of {name} need static code, and this call is not static: {obstacle}",
        "write this step with NumPy's array functions; `explain`, given NumPy's arrays, shows what is not static",
    )
    filename, _, line = obstacle.where.rpartition(":")
    error.calls = (
        [Location(filename, int(line), getattr(function, "__name__", "?"))] if line else definition_site(function)
    )
    return error


def require_no_device_array(result: object) -> None:
    """The dynamic form would take one in its result for a constant. One that is written in Python need not be."""
    leaves = () if tree.is_float(result) else tree.flatten(result, "the result")[1].values()
    if found := next((type(leaf) for leaf in leaves if namespace_of(leaf) and not is_lazy(type(leaf))), None):
        raise DifferentiationError(
            f"the result holds a {describe(found)}, which only a first derivative of static code in reverse mode may",
            "use `grad` or `pullback`, or convert the arrays to NumPy's",
        )


def _library_in(value: object) -> str:
    pending, seen = [value], set[int]()
    for item in pending:
        if namespace := namespace_of(item):
            return namespace.__name__.partition(".")[0]
        if id(item) not in seen:
            seen.add(id(item))
            pending += (tree.children(item) or {}).values()
    return ""
