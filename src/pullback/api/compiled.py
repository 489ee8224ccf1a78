"""`compile_gradient`."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import tree
from pullback.api.derivatives import Argnums
from pullback.api.gradients import GradientFunction
from pullback.api.passes import dispatched
from pullback.errors import ArgumentValueError
from pullback.support.buffers import assign
from pullback.tree.copying import copied, remade
from pullback.tree.mirroring import Mirroring

_OUT = Mirroring("out", "the gradient", "give arrays that mirror the gradient, such as those of an earlier call")


class CompiledGradient(GradientFunction):
    def __call__(self, /, *given: Any, out: Any = None, **kwargs: Any) -> Any:
        targets = (out,) if self.is_single and out is not None else out
        may_hurry = out is None or self.is_single or (type(out) in (tuple, list) and len(out) == len(self.argnums))
        if may_hurry and self.fast_path and (found := self.fast_path(self.function, given, kwargs, targets)):
            return found[1][0] if self.is_single else found[1]
        gradient = super().__call__(*given, **kwargs)
        return gradient if out is None else _written(gradient, out)


def _written(gradient: Any, out: Any) -> Any:
    structure, leaves = tree.flatten(gradient, "the gradient")
    targets = _OUT.leaves(structure, out)
    arrays = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, np.ndarray)}
    for path, leaf in arrays.items():
        target = targets.get(path)
        if not isinstance(target, np.ndarray) or target.dtype != leaf.dtype or not target.flags.writeable:
            where = "out" + "".join(f"[{key!r}]" for key in path)
            raise ArgumentValueError(f"{where} is not a writable array of dtype {leaf.dtype}", _OUT.remedy)
    if any(np.shares_memory(*pair) for pair in itertools.combinations((targets[path] for path in arrays), 2)):
        raise ArgumentValueError("two arrays of out share memory", _OUT.remedy)
    for path, leaf in arrays.items():
        dispatched(assign)(targets[path], ..., leaf)
    if len(arrays) == len(leaves):
        return out
    return remade(gradient, structure, (targets[path] if path in arrays else leaves[path] for path in leaves).__next__)


def compile_gradient(f: Callable[..., Any], /, *args: Any, argnums: Argnums = 0) -> Callable[..., Any]:
    """Compile the gradient of `f` now, for arguments like these. It calls `f` once, on copies.

    Gives `df(*args, out=None)`. With `out`, which mirrors the gradient, it writes there and returns that; if all of
    `f` is one kernel, a call then allocates no array, unless it needs more tape than any before. Branches and loop
    counts still follow the data.
    """
    made = CompiledGradient(f, argnums, False, "always", with_value=False)
    with contextlib.suppress(TypeError, copy.Error):
        args = copy.deepcopy(args)
    made(*copied(args, "an argument", deep=False))
    return made
