"""Calls a kernel in place of a generated function: converts the arguments, finds memory, and makes `back`."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pullback import ir
from pullback.ad.conventions import Convention
from pullback.ad.strong_zero import strong_zero_pass
from pullback.backend.llvm import loading
from pullback.backend.llvm.entry import module_for
from pullback.backend.llvm.interface import Assumption, Status
from pullback.backend.python.modules import Module
from pullback.ir import Operand, Var, number_of
from pullback.jit import lists
from pullback.jit.executor import Snapshot
from pullback.jit.workspaces import Lease, Pool, larger
from pullback.loops import samplers
from pullback.loops.checks import EXACT_FLOATS
from pullback.loops.kernels import KernelIR, needs_memory
from pullback.loops.scalar_ops import TAGS, is_complex
from pullback.loops.scalarise.functions import Scalarised, Signature
from pullback.loops.sizes import allocator
from pullback.loops.tags import has_tag
from pullback.primitives.strong_zero import Maskable
from pullback.settings import statistics
from pullback.support import keep

Array = np.ndarray[Any, Any]
Shapes = dict[int, tuple[int, ...]]
# Any kernel may write the two lengths that it lacks.
_NO_MEMORY = (np.empty(2),) * 2
_LEAST_ROOM = 8
# From what the forward function gives, and the arrays that it has filled, to one result.
Reader = Callable[[tuple[Any, ...], Sequence[Array]], Any]


@dataclass
class Plan:
    """A function, and the kernel that does its work for one signature. Sets hold positions of parameters."""

    function: ir.Function
    calling: Convention
    signature: Signature
    scalarised: Scalarised
    code: KernelIR
    written: set[int]
    # Arrays that the reverse kernel reads, and that the caller may change first.
    copied: set[int]
    is_whole: bool
    is_hasty: bool


class Driver:
    """`run(*args)` gives what the function would, or None to leave the call to Python or to another kernel."""

    # What it holds is not kept for any one reverse pass.
    kept_bytes = 0

    def __init__(self, plan: Plan, instead: Callable[[int], Driver | None]) -> None:
        # From how a call has ended to the driver that takes it over: for large arrays, or for unusual shapes.
        self.instead = functools.cache(instead)
        self.plan, self.pool, self.spare = plan, Pool(), Pool()
        self.rooms = [_LEAST_ROOM] * len(plan.scalarised.rooms)
        function, code, scalarised = plan.function, plan.code, plan.scalarised
        self.assumptions = {
            var: Assumption(
                (*form.lengths, 2) if is_complex(outer) else form.lengths, form.is_contiguous, at in plan.written
            )
            for at, (var, outer, form) in enumerate(
                zip(scalarised.function.params, function.params, plan.signature, strict=False)
            )
            if form
        }
        self.forward, is_stored = loading.load(
            module_for(code.forward, self.assumptions, True, code.uses_libm), is_hasty=plan.is_hasty
        )
        self.reverse = self._loaded(code.reverse) if code.reverse else None
        self.has_memory, self.has_scratch = (
            needs_memory(code.forward),
            bool(code.reverse and needs_memory(code.reverse)),
        )
        converters = (lists.packer(scalarised.lists[x]) if ir.is_list(x) else _converter(x) for x in function.params)
        self.converters = [(at, convert) for at, convert in enumerate(converters) if convert]
        self.streams = [at for at, var in enumerate(function.params) if samplers.is_generator(var)]
        self.tagged = [at for at, var in enumerate(scalarised.function.params) if has_tag(var)]
        self.outputs = list(scalarised.outputs)
        self.allocate = Module([allocator(scalarised, self.outputs)]).load()[0] if self.outputs else None
        self.readers = list(map(self._reader, function.results))
        self.changed = [(at, self._reader(var)) for at, var in enumerate(function.params) if var in self.outputs]
        # Reading a result fails, once the kernel has run, on an integer that has outgrown a float.
        is_classed = any(has_tag(each) and number_of(each).has_dtype("i") for each in function.results)
        is_classed |= any(layout.is_tagged for layout in scalarised.lists.values())
        self.undone = sorted(plan.written) if code.fails_late or is_classed else []
        self.cotangents, self.reread = _Cotangents(plan), _picker(code.rereads)
        self.copied = [code.rereads.index(at) for at in plan.copied if at in code.rereads]
        statistics.kernels += 1
        statistics.disk_hits += is_stored

    def _loaded(self, reverse: ir.Function, is_extra: bool = False) -> Callable[..., Any]:
        module = module_for(reverse, self.assumptions, False, self.plan.code.uses_libm)
        return loading.load(module, is_extra, self.plan.is_hasty)[0]

    @functools.cached_property
    def masked_reverse(self) -> Callable[..., Any]:
        assert self.plan.code.reverse is not None
        return self._loaded(ir.verified(strong_zero_pass(self.plan.code.reverse), "the strong zero"), is_extra=True)

    def _reader(self, result: Operand) -> Reader:
        classes = {kind.cls for kind in number_of(result).members}
        if isinstance(result, Var) and result in self.outputs:
            read = self._output_reader(result)
            if not is_complex(result):
                return read
            finish = (
                (lambda z: z)
                if np.ndarray in classes
                else operator.itemgetter(())
                if np.complex128 in classes
                else complex
            )
            return lambda found, outputs: finish(read(found, outputs).view(complex)[..., 0])
        scalars = [each for each in self.plan.function.results if each not in self.outputs]
        inner = self.plan.scalarised.function.results
        place, by_tag = scalars.index(result), {TAGS.get(cls, TAGS[np.int64]): cls for cls in classes}
        if not has_tag(inner[place]):
            (kind,) = number_of(inner[place]).members
            cls = by_tag.get(TAGS.get(kind.cls, -1)) or by_tag[max(by_tag)]
            return lambda found, _: cls(found[2 + place])
        tag = 2 + len(inner) + sum(map(has_tag, inner[:place]))
        return lambda found, _: _classed(found[2 + place], found[tag], by_tag)

    def _output_reader(self, result: Var) -> Reader:
        at, places = self.outputs.index(result), self.plan.scalarised.lengths.get(result)
        if places is None:
            return lambda _, outputs: outputs[at]
        lengths = slice(2 + places.start, 2 + places.stop)
        if layout := self.plan.scalarised.lists.get(result):
            return lambda found, outputs: lists.unpacked(layout, outputs[at][: found[lengths.start]])
        return lambda found, outputs: outputs[at][: math.prod(found[lengths])].reshape(found[lengths]).copy()

    def run(self, *given: Any) -> tuple[Any, Back | None] | None:
        args, saved = list(given), None
        try:
            for at, convert in self.converters:
                args[at] = convert(args[at])
            generators = [given[at] for at in self.streams] if self.streams else ()
            if self.undone or generators:
                saved = Snapshot([args[at] for at in self.undone], generators=generators)
            forward = functools.partial(_with_locks, self.forward, generators) if generators else self.forward
            tags = [TAGS.get(type(args[at]), TAGS[np.int64]) for at in self.tagged] if self.tagged else ()
            while True:
                lease = Lease(self.pool) if self.has_memory else None
                room = tuple(self.rooms)
                outputs = self.allocate(*args, *room) if self.allocate else ()
                tape, work = lease.memory if lease else _NO_MEMORY
                found = forward(tape, work, *args, *room, *outputs, *tags)
                if type(found) is tuple:
                    break
                if saved:
                    saved.undo()
                if not self.recover(found, work):
                    return other.run(*given) if (other := self.instead(found)) else None
            readers = self.readers
            result = readers[0](found, outputs) if len(readers) == 1 else tuple([f(found, outputs) for f in readers])
            for at, items in [(at, read(found, outputs)) for at, read in self.changed] if self.changed else ():
                given[at][:] = items
        except (ValueError, ArithmeticError, MemoryError):
            if saved:
                saved.undo()
            return None
        back = self.reverse and Back(self, self.reverse, lease, found, [*args, *room, *outputs, *tags])
        return result, back

    def recover(self, status: int, work: Array) -> bool:
        """Whether the call only lacked memory, of which there is more now."""
        if status == Status.NEEDS_MEMORY:
            self.pool.grow(larger(self.pool.tape_size, int(work[0])), larger(self.pool.work_size, int(work[1])))
        elif status >= Status.LIST_FULL:
            self.rooms[status - Status.LIST_FULL] *= 2
        return status == Status.NEEDS_MEMORY or status >= Status.LIST_FULL

    def run_reverse(self, reverse: Callable[..., Any], tape: Array, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Gives the work used, and then the results."""
        spare = self.spare.take() if self.has_scratch else _NO_MEMORY
        found = reverse(tape, spare[1], *args)
        if type(found) is not tuple:
            raise (
                MemoryError("there is no memory for the reverse pass of a kernel")
                if found == Status.NEEDS_MEMORY
                else ValueError("a rule failed in a kernel")
            )
        if found[0] > self.spare.work_size:
            self.spare.grow(0, found[0])
        elif self.has_scratch:
            self.spare.give_back(spare)
        return found

    def whole(self, args: Sequence[Any], buffers: Sequence[Array]) -> tuple[Any, Sequence[float]] | None:
        """Both passes of a loss, which write its gradient to `buffers`: the result, and the cotangents of the values.

        It is None if anything is out of the ordinary, such as a NaN.
        """
        tape, work = memory = self.pool.take() if self.has_memory else _NO_MEMORY
        given = (*args, *self.rooms) if self.rooms else args
        found = self.forward(tape, work, *given)
        if type(found) is not tuple:
            other = self if self.recover(found, work) else self.instead(found)
            self.pool.give_back(memory)
            # The general way repeats a call in a loop, as often as the lists need.
            return other.whole(args, buffers) if other and found < Status.LIST_FULL else None
        assert self.reverse is not None
        pulled = self.run_reverse(self.reverse, tape, (found[1], *self.reread(given), 1.0, *buffers, True))
        if self.has_memory:
            self.pool.give_back(memory)
        values = pulled[1:-1]
        has_nan = pulled[-1] or (values and any(map(operator.ne, values, values)))
        return None if has_nan else (self.readers[0](found, ()), values)

    @property
    def has_whole(self) -> bool:
        extras = self.converters or self.tagged or self.plan.code.widened
        return self.plan.is_whole and self.reverse is not None and not extras


class Back(Maskable):
    """The `back` of one call of a kernel."""

    __slots__ = ("driver", "kept", "lease", "reverse", "shapes")

    def __init__(
        self, driver: Driver, reverse: Callable[..., Any], lease: Lease | None, found: tuple[Any, ...], args: list[Any]
    ) -> None:
        self.driver, self.reverse, self.lease = driver, reverse, lease
        self.kept = kept = [found[1], *driver.reread(args)]
        for at in driver.copied:
            kept[1 + at] = keep(kept[1 + at])
        listed = driver.cotangents.listed
        self.shapes = {at: args[at].shape for at in listed} if listed else {}
        if lease:
            lease.used, lease.top = found[:2]

    def __call__(self, *given: Any) -> Any:
        return self.driver.cotangents.pull(self._run, given, self.shapes)

    def _run(self, *args: Any) -> tuple[Any, ...]:
        tape = (self.lease.memory if self.lease else _NO_MEMORY)[0]
        return self.driver.run_reverse(self.reverse, tape, (*self.kept, *args))[1:]

    def with_strong_zero(self) -> Back:
        made = copy.copy(self)
        made.reverse = self.driver.masked_reverse
        return made


class _Cotangents:
    """Hands the cotangents of reverse code to a kernel, and takes them back.

    Reverse code holds dL/dRe - 1j dL/dIm, and a kernel the two derivatives themselves.
    """

    def __init__(self, plan: Plan) -> None:
        function, calling, self.plan = plan.function, plan.calling, plan
        inner, outputs = plan.scalarised.function.params, plan.scalarised.outputs
        seeded = list(enumerate(function.results[at] for at in calling.seeds))
        self.scalar_seeds = _picker([at for at, result in seeded if result not in outputs])
        # A list that the kernel changes is also one of its outputs.
        first = len(calling.seeds)
        changed = [(at, var) for at, x in enumerate(calling.buffers, first) if (var := function.params[x]) in outputs]
        self.changed, layouts = [at for at, _ in changed], plan.scalarised.lists
        # For each of the others: its place, whether it is complex, its dtype, whether it must be copied, and for a list
        # its layout and its place among the kernel's parameters.
        self.array_seeds = [
            (at, is_complex(var), self._dtype(place), place in plan.code.changed or None, layouts.get(var), place)
            for at, var in [*seeded, *changed]
            if isinstance(var, Var) and var in outputs
            for place in [inner.index(outputs[var][0])]
        ]
        self.dtypes = [complex if is_complex(function.params[at]) else self._dtype(at) for at in calling.buffers]
        self.lists = [at for at in calling.buffers if ir.is_list(function.params[at])]
        self.listed = [*self.lists, *(inner.index(outputs[var][0]) for var in plan.scalarised.lengths)]
        self.is_direct = not self.lists and complex not in self.dtypes
        self.are_paired = [is_complex(function.params[at]) for at in calling.values]
        self.flags = [False] * plan.is_whole

    def _dtype(self, at: int) -> np.dtype[Any]:
        return (
            np.dtype(float)
            if at in self.plan.code.widened
            else number_of(self.plan.scalarised.function.params[at]).cotangent_dtype
        )

    def pull(self, reverse: Callable[..., tuple[Any, ...]], given: Sequence[Any], shapes: Shapes) -> Any:
        buffers = given[len(self.plan.calling.seeds) :]
        seeds, outputs = map(float, self.scalar_seeds(given)), []
        for at, is_paired, dtype, is_copied, layout, place in self.array_seeds:
            if layout:
                outputs.append(lists.cotangent_rows(layout, given[at], shapes[place], dtype))
                if at in self.changed:
                    given[at].clear()
            else:
                seed = _pairs(np.conj(given[at])) if is_paired else given[at]
                if place in shapes:
                    seed = np.pad(np.ravel(seed), (0, shapes[place][0] - np.size(seed)))
                outputs.append(np.array(seed, dtype, order="C", copy=is_copied))
        pairs = list(np.zeros((self.are_paired.count(True), 2))) if True in self.are_paired else ()
        if self._fit(buffers):
            found = reverse(*seeds, *buffers, *pairs, *outputs, *self.flags)
        else:
            stand_ins = self._stand_ins(buffers, shapes)
            held = (_pairs(np.conj(x, out=x)) if np.iscomplexobj(x) else x for x in stand_ins)
            found = reverse(*seeds, *held, *pairs, *outputs, *self.flags)
            self._take_back(buffers, stand_ins)
        if pairs:
            reals, complexes = iter(found), (each.view(complex)[0].conj() for each in pairs)
            found = tuple(next(complexes if is_paired else reals) for is_paired in self.are_paired)
        return found[0] if len(self.are_paired) == 1 else found[: len(self.are_paired)]

    def _fit(self, buffers: Sequence[Any]) -> bool:
        """Not if they overlap, or have another layout or type."""
        roots = set()
        for x, dtype in zip(buffers, self.dtypes) if self.is_direct else ():  # noqa: B905  It is twice as quick.
            if x.dtype is dtype and x.flags.c_contiguous:
                roots.add(id(x if x.base is None else x.base))
        return len(roots) == len(buffers)

    def _stand_ins(self, buffers: Sequence[Any], shapes: Shapes) -> list[Array]:
        return [
            np.array(buffer, dtype, order="C")
            if at in self.plan.written
            else np.zeros(shapes.get(at) or np.shape(buffer), dtype)
            for at, buffer, dtype in zip(self.plan.calling.buffers, buffers, self.dtypes, strict=True)
        ]

    def _take_back(self, buffers: Sequence[Any], stand_ins: list[Array]) -> None:
        for at, buffer, stand_in in zip(self.plan.calling.buffers, buffers, stand_ins, strict=True):
            if isinstance(buffer, dict):
                lists.add_rows(self.plan.scalarised.lists[self.plan.function.params[at]], buffer, stand_in)
            elif at in self.plan.written:
                buffer[...] = stand_in.conj()
            else:
                buffer += stand_in.conj()


def _picker(positions: list[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _with_locks(forward: Callable[..., Any], generators: Sequence[Any], *args: Any) -> Any:
    """NumPy's samplers leave the locking to their caller. Draws keep their order only within one stream."""
    sources = {id(samplers.bit_generator(each) or each): samplers.bit_generator(each) for each in generators}
    if len(sources) < len(generators):
        return Status.BAILED_OUT
    with contextlib.ExitStack() as held:
        for key in sorted(sources):
            held.enter_context(sources[key].lock if sources[key] else contextlib.nullcontext())
        return forward(*args)


def _converter(var: Var) -> Callable[[Any], Any] | None:
    if samplers.is_generator(var):
        return samplers.stream_of
    if is_complex(var):
        return _pairs
    classes = {kind.cls for kind in number_of(var).members}
    if has_tag(var) and number_of(var).has_dtype("i") and number_of(var).has_dtype("f"):
        return _as_exact
    return int if np.bool_ in classes and number_of(var).has_dtype("i") else None


def _pairs(z: Any) -> Array:
    """A view of complex numbers as real ones, along a new last axis."""
    return np.asarray(z, complex)[..., None].view(float)


def _as_exact(number: Any) -> Any:
    if not isinstance(number, float) and not abs(number) < EXACT_FLOATS:
        raise OverflowError("an integer is too large for the float that would hold it")
    return number


def _classed(value: Any, tag: int, classes: dict[int, type]) -> Any:
    return (classes.get(tag) or classes[max(classes)])(
        value if tag & 1 or type(value) is int else _as_exact(int(value))
    )
