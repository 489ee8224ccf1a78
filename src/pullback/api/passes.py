"""One differentiated call, in whichever form it can take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import ArgumentTypeError, NotStatic
from pullback.ir.nodes import Var, number_of
from pullback.ir.types import ListOf
from pullback.runtime.static_calls import explain_failure
from pullback.runtime.trace import Trace
from pullback.specialise.cache import Request, call_variant
from pullback.specialise.variants import CallVariant
from pullback.transform.careful import careful

Seeds = dict[tree.Path, Any]
# From the cotangents of the result's leaves, the structure that those leaves have, and whether to be careful.
Reverse = Callable[[Seeds, tree.Structure, bool], tuple[Any, ...]]


def forward(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request) -> tuple[Any, Reverse]:
    if not callable(function):
        raise ArgumentTypeError(
            f"a {type(function).__name__} cannot be called", "pass the function first, then its arguments"
        )
    variant, values = call_variant(function, args, kwargs, request)
    is_static = not isinstance(variant, NotStatic)
    if not request.detached and not (is_static and variant.has_floats):  # type: ignore[union-attr]
        _require_floats(args, request.positions)
    if not isinstance(variant, NotStatic) and (not variant.written or variant.accepts(values)):
        try:
            result, back = variant.run(*values)
        except Exception as error:
            if variant.has_effects or variant.written:
                explain_failure(variant, error)
                raise
            # Nothing has changed, and the dynamic form raises with the user's own lines in the traceback.
        else:
            return result, _static_reverse(variant, back)
    trace = Trace(function, args, kwargs, request.positions, request.native)
    return trace.result, trace.gradients


def _require_floats(args: tuple[Any, ...], positions: tuple[int, ...]) -> None:
    if all(tree.flatten(args[at], f"argument {at}", strict=True)[0] is None for at in positions):
        kinds = ", ".join(f"argument {at} is a {type(args[at]).__name__}" for at in positions)
        raise ArgumentTypeError(
            f"there is no float to differentiate with respect to: {kinds or 'there are no arguments'}",
            "name an argument that holds floats; integers inside containers are constants, so write 1.0 for 1",
        )


def _static_reverse(variant: CallVariant, back: Any) -> Reverse:
    def reverse(seeds: Seeds, structure: tree.Structure, is_careful: bool) -> tuple[Any, ...]:
        given = [_seed(seeds, structure, path, var) for path, var in variant.seeds]
        return (careful(back) if is_careful else back)(*given)  # type: ignore[no-any-return]

    return reverse


def _seed(seeds: Seeds, structure: tree.Structure, path: tree.Path, var: Var) -> Any:
    if isinstance(var.type, ListOf):
        return {at[-1]: seed.conjugate() for at, seed in seeds.items() if at[:-1] == path}
    if path in seeds:
        return seeds[path].conjugate()
    for key in path:
        structure = structure.children.get(key) if isinstance(structure, tree.Node) else None
    if isinstance(structure, tree.Leaf):
        return structure.cast(None)
    # The result has no float here, as when it is None on this path.
    return np.zeros((0,) * ndim) if (ndim := number_of(var).ndim) else 0.0


def gradients(reverse: Reverse, seeds: Seeds, structure: tree.Structure) -> tuple[Any, ...]:
    """Run the reverse pass, and again in its careful form if a zero may have met a NaN or an infinity."""
    with np.errstate(all="ignore"):
        try:
            found = reverse(seeds, structure, False)
            if not _has_nan(found):
                return found
        except (ArithmeticError, ValueError):
            pass
        return reverse(seeds, structure, True)


def _has_nan(gradient: Any) -> bool:
    cls = type(gradient)
    if cls is np.ndarray:
        flat = gradient.ravel("K")
        total = flat.dot(flat) if flat.dtype.kind == "f" else np.vdot(flat, flat)
        return bool(total != total)
    if cls is tuple or cls is list or cls is dict:
        return any(map(_has_nan, gradient.values() if cls is dict else gradient))
    if gradient is None or tree.is_float(gradient):
        return bool(gradient != gradient)
    return any(map(_has_nan, (tree.children(gradient) or {}).values()))
