"""Calls a kernel in place of a generated function: checks the arguments, finds memory, and makes `back`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.ir.nodes import number_of
from pullback.kernels import loading
from pullback.kernels.arithmetic import EXACT_FLOATS
from pullback.kernels.driver_text import Plan, driver_text
from pullback.kernels.vocabulary import TAGS
from pullback.kernels.workspaces import Lease, Pool, larger
from pullback.ops import keep, structures
from pullback.settings import statistics
from pullback.syntax.loading import DRIVER

MISS: Any = object()
# Any kernel may write the two lengths that it lacks.
_NO_MEMORY = np.empty(2)


class Driver:
    """`run(*args)` gives what the function would, MISS for another signature, or None to leave it to Python."""

    def __init__(self, plan: Plan, make_larger: Callable[[], Driver | None]) -> None:
        # Gives the driver for arrays that have outgrown this kernel.
        self.larger = functools.cache(make_larger)
        self.plan, self.pool, self.spare, self.room = plan, Pool(), Pool(), 64
        text = plan.text
        forward, is_stored = loading.load(text.code, f"{text.title}_forward")
        reverse = loading.load(text.code, f"{text.title}_reverse")[0] if text.has_reverse else None
        namespace = {"np": np, "self": self, "forward": forward, "reverse": reverse, "keep": keep, "Lease": Lease}
        namespace |= {
            "MISS": MISS,
            "NONE": _NO_MEMORY,
            "TAGS": TAGS,
            "classed": _classed,
            "pairs": _pairs,
            "pool": self.pool,
            "float64": np.float64,
        }
        for at, var in enumerate(plan.scalarised.function.params):
            namespace[f"dtype{at}"] = next(iter(number_of(var).kinds)).dtype
        for at, result in enumerate(plan.function.results):
            namespace[f"class{at}"] = next(iter(number_of(result).kinds)).cls
            namespace[f"classes{at}"] = {TAGS.get(kind.cls): kind.cls for kind in number_of(result).kinds}
        exec(compile(driver_text(plan), DRIVER, "exec"), namespace)
        self.run: Callable[..., Any] = namespace["run"]  # type: ignore[assignment]
        # `whole(*args, *buffers)` runs both passes, and gives the result and the cotangents of the values, or None.
        self.whole: Any = namespace.get("whole")
        statistics.kernels += 1
        statistics.disk_hits += is_stored

    @functools.cached_property
    def careful_reverse(self) -> Callable[..., Any]:
        return loading.load(self.plan.text.code, f"{self.plan.text.title}_reverse", is_careful=True)[0]

    def recover(self, error: Exception, args: Sequence[Any], originals: Sequence[Any], work: Any) -> bool:
        """Undo a call that has given up. True if it only lacked memory, of which there is more now."""
        for at, original in zip(sorted(self.plan.written), originals, strict=False):
            args[at][...] = original
        if isinstance(error, BufferError):
            self.pool.grow(larger(self.pool.tape_size, int(work[0])), larger(self.pool.work_size, int(work[1])))
        elif isinstance(error, IndexError):
            self.room *= 4
        return isinstance(error, BufferError | IndexError)

    def scratch(self, size: int) -> Lease:
        if size > self.spare.work_size:
            self.spare.grow(0, size)
        return Lease(self.spare)

    def indirectly(self, reverse: Callable[..., Any], buffers: Sequence[Any], shapes: Sequence[Any]) -> Any:
        """Run the reverse kernel on stand-ins for cotangents that overlap, or have another layout or type."""
        plan, stand_ins = self.plan, []
        for at, buffer, shape in zip(plan.calling.buffers, buffers, shapes, strict=True):
            dtype = number_of(plan.function.params[at]).cotangent_dtype
            stand_ins.append(np.array(buffer, dtype, order="C") if at in plan.written else np.zeros(shape, dtype))
        # Reverse code holds dL/dRe - 1j dL/dIm, and a kernel the two derivatives themselves.
        found = reverse(*(_pairs(np.conj(x, out=x)) if np.iscomplexobj(x) else x for x in stand_ins))
        stand_ins = [x.conj() for x in stand_ins]
        for at, buffer, stand_in in zip(plan.calling.buffers, buffers, stand_ins, strict=True):
            if isinstance(buffer, dict):
                structures.add_items(buffer, stand_in.tolist())
            elif at in plan.written:
                buffer[...] = stand_in
            else:
                buffer += stand_in
        return found


def _pairs(z: Any) -> Any:
    """A view of complex numbers as real ones, along a new last axis."""
    return np.asarray(z, complex)[..., None].view(float)


def _classed(value: Any, tag: int, classes: dict[int, type]) -> Any:
    if type(value) is float and not tag & 1 and not abs(value) < EXACT_FLOATS:
        raise OverflowError("an integer has outgrown the float that held it")
    return (classes.get(tag) or classes[max(classes)])(value)
