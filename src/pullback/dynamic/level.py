"""One differentiated call: which objects are active, and the tape of steps that reverses it."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any, Protocol

import numpy as np

from pullback.dynamic.addresses import points_into
from pullback.dynamic.cotangents import Step
from pullback.dynamic.doubts import Doubt, Doubts
from pullback.dynamic.slots import REAL
from pullback.dynamic.tangents import Tangents
from pullback.dynamic.tape import COUNT, DOUBLES, Tape
from pullback.errors import DifferentiationError, NotStatic, describe
from pullback.jit import overflows
from pullback.primitives import registry
from pullback.settings import NESTED
from pullback.support.memory import Alias, Array, Layout, Ref, View, address, layout_of, root_of, slot_in
from pullback.tree import reboxed
from pullback.util.context import Dispatch, directly

Function = Callable[..., Any]

_serial = itertools.count()
_FEWEST_FLOATS = 4096
_MOST_CALLEES = 2048
_remembering: dict[int, Level] = {}
_COMPLEX = Layout((), (), np.dtype(complex))
_SHARED_MEMORY = (
    "this writes to a differentiated argument whose memory is also reached another way "
    "(as another argument, a global or a captured variable)"
)
_COPY_IT = "pass a copy of the array, or reach it by one name only"


MOST_OPERANDS = 16
INTEGERS = frozenset({bool, np.bool_, np.int64})
INTEGER_DTYPES = (np.dtype(np.int64), np.dtype(bool))
OPTIONS = frozenset({str, type(None), type(REAL.dtype)})


class Kind:
    """What `Level.survey` makes of an operand. Those that are active are odd."""

    CONSTANT, NUMBER, CONSTANT_ARRAY, ARRAY, INTEGERS, OPTION = 0, 1, 2, 3, 4, 6


class Observer(Protocol):
    """Sees each step as it is recorded, for `explain` and `detect_nan`."""

    allows_static: bool

    def computed(self, function: object, operands: Sequence[Any], result: Any) -> None:
        """A rule's function has run, and its step is about to be recorded."""

    def recorded(self, step: Step, cause: Any) -> Step: ...

    def stayed_dynamic(self, region: Any, reason: NotStatic) -> None: ...

    def for_checkpoint(self) -> Observer:
        """The observer of steps that are not kept."""


class Level:
    """Activity belongs to the object: floats are looked up by `id`, arrays by the `id` of their root.

    Levels stack. Each has its own tables, and does all its numerical work through the level around it. One that has
    neither such a level nor an observer is *direct*: it takes shorter ways, and gives its doubles entries on the tape.
    """

    # What compiled code reads.
    __slots__ = (
        *("buffers", "callees", "doubts", "layouts", "methods", "originals", "printed_numbers", "roots", "sharing"),
        *("tape", "written_leaves", "__dict__"),
    )

    def __init__(
        self, native: str, outer: Level | None = None, pushes: bool = False, observer: Observer | None = None
    ) -> None:
        self.native, self.outer, self.observer, self.serial = native, outer, observer, next(_serial)
        self.outers: tuple[Level, ...] = (outer, *outer.outers) if outer else ()
        self.bind_outer: Dispatch = outer.callee if outer else directly
        self.is_direct = outer is None and observer is None
        # Dynamic code reaches the level through this free variable.
        self.cell = CellType(self)
        self.tape = Tape(pushes)
        self.layouts = self.tape.layouts
        self.tangents = Tangents(self.tape, self.bind_outer) if pushes else None
        self.buffers = self.tangents.buffers if self.tangents else None
        # What to call in place of a function, by its id; the same for the function of a bound method; and those.
        self.callees: dict[int, Function] = {}
        self.methods: dict[int, Function] = {}
        self.resolved: list[object] = []
        # Whether the reverse pass can be observed, and so must not run twice.
        self.has_hooks = False
        # Floats are held, so that their ids stay unique. Arrays are not, so that they are freed on time.
        self.floats: dict[int, tuple[Any, int]] = {}
        self.room = _FEWEST_FLOATS
        self.roots: dict[int, tuple[weakref.ref[Array], int]] = {}
        # Those of arrays that were constant before their first write.
        self.filled_slots: set[int] = set()
        # Argument leaves over the same memory, by the id of each and of the caller's root; and those written.
        self.sharing: dict[int, list[Array]] = {}
        self.written_leaves: dict[int, Array] = {}
        # The caller's containers by id, each with a test of whether the function has changed its copy.
        self.originals: dict[int, Callable[[], bool]] = {}
        # Values that it saw being stored in the attributes that `memos` names, by identity.
        self.memos: dict[int, Any] = {}
        # How many `try` and `with` blocks are open, and a refusal that one of them may have swallowed.
        self.open_handlers = 0
        self.failure: BaseException | None = None
        self.printed_numbers: set[float] = outer.printed_numbers if outer else set()
        self.memoised: dict[Any, Any] = {}
        self.doubts = Doubts()
        # The doubts that only a reverse pass over this level's tape can confirm.
        self.unsettled: dict[Doubt, None] = {}

    def callee(self, function: Any) -> Function:
        """What to call in place of `function`."""
        raise NotImplementedError

    def getattr(self, owner: Any, name: str) -> Any:
        raise NotImplementedError

    @classmethod
    def make(
        cls, native: str, outer: Level | None = None, pushes: bool = False, observer: Observer | None = None
    ) -> Level:
        return cls(native, outer, pushes, observer)

    def sibling(self, outer: Level | None, pushes: bool = False, observer: Observer | None = None) -> Level:
        """A new level for a piece of this one's work."""
        made = self.make(NESTED if outer else self.native, outer, pushes, observer)
        made.doubts = self.doubts
        return made

    def close(self) -> Tape:
        """End the forward pass and hand over its tape. Code that still runs then sees no active value."""
        self.forget_floats()
        self.forget_callees()
        tape, self.tape, self.tangents, self.buffers = self.tape, Tape(False), None, None
        self.layouts = self.tape.layouts
        self.roots, self.memoised, self.memos = {}, {}, {}
        self.sharing, self.written_leaves, self.originals = {}, {}, {}
        return tape

    def remember(self, function: object, resolved: Function, table: dict[int, Function]) -> None:
        """A closure is not kept alive, since it may hold arrays."""
        if len(self.resolved) >= _MOST_CALLEES:
            self.forget_callees()
        key, _remembering[self.serial] = id(function), self
        is_closure = type(function) is FunctionType and function.__closure__
        self.resolved.append(weakref.ref(function, lambda _: table.pop(key, None)) if is_closure else function)
        table[key] = resolved

    def forget_callees(self) -> None:
        _remembering.pop(self.serial, None)
        self.callees.clear()
        self.methods.clear()
        self.resolved.clear()

    def forget_floats(self) -> None:
        self.floats = {}

    def find(self, number: Any) -> int | None:
        """The ref of an active number."""
        entry = self.floats.get(id(number))
        return None if entry is None else entry[1]

    def bind(self, number: Any, ref: int) -> None:
        if len(self.floats) > self.room:
            # Only this table and the call below refer to one that the program has let go of.
            self.floats = {key: entry for key, entry in self.floats.items() if sys.getrefcount(entry[0]) > 2}
            self.room = _FEWEST_FLOATS + 2 * len(self.floats)
        self.floats[id(number)] = number, ref

    def derive(self, number: Any, a: int | None, da: float, b: int | None, db: float) -> bool:
        """Activate a fresh double by its partials in up to two others. False if that takes the general way."""
        if at := self.tape.append(-a if a else 0, da, -b if b else 0, db):
            self.bind(number, -at)
        return at > 0

    def layout(self, ref: Ref) -> Layout:
        return ref.layout if isinstance(ref, View) else self.layouts[ref] if ref >= 0 else REAL

    def root(self, array: Array) -> Array:
        return array if array.base is None else root_of(array, self.serial)

    def tracks(self, value: Any) -> bool:
        """Whether a float or an array is active at this level or at one around it."""
        return self.ref(value) is not None or (self.outer is not None and self.outer.tracks(value))

    def fresh(self, value: Any) -> Any:
        """A copy of a float or an array that is constant at this level, and the same to the levels around it."""
        if isinstance(value, np.ndarray):
            return self.bind_outer(np.ndarray.copy)(value, "K")
        made = reboxed(value)
        for level in self.outers:
            if (ref := level.find(value)) is not None:
                level.bind(made, ref)
        return made

    def ref(self, value: Any) -> Ref | None:
        """Where the cotangent of a float or an array goes. None for anything that is not active."""
        if not isinstance(value, np.ndarray):
            ref = self.find(value)
            if ref is None and self.doubts.stale:
                self.doubts.note_use(value)
            return ref
        root = value if value.base is None else root_of(value, self.serial)
        slot = self.slot_of(root)
        if slot is None:
            if self.written_leaves and id(root) in self.sharing:
                self._require_unwritten(value)
            if self.doubts.stale:
                self.doubts.note_use(root)
            if root.base is not None and self.doubts.filled and not _owns_memory(root):
                self.note_addresses([], [address(value)])
            return None
        layout = self.layouts[slot]
        if type(value) is not np.ndarray:
            value = np.ndarray.view(value, np.ndarray)
        if value is root and layout == (value.shape, value.strides, value.dtype):
            return slot
        if value.dtype != layout.dtype and value.real.dtype != np.empty(0, layout.dtype).real.dtype:
            raise DifferentiationError(
                f"the memory of an active {layout.dtype} array is viewed as {value.dtype}",
                "convert with astype instead of reinterpreting the bytes",
            )
        return self.view(slot, address(value) - address(root), value)

    def slot_of(self, root: Array) -> int | None:
        entry = self.roots.get(id(root))
        return entry[1] if entry is not None and entry[0]() is root else None

    def activate(self, value: Any) -> Ref:
        """Give a slot to a fresh float, or to the root of an array, which must have none."""
        if not isinstance(value, np.ndarray):
            if self.is_direct and type(value) in DOUBLES:
                self.derive(value, None, 0.0, None, 0.0)
                return 1 - self.tape.words[COUNT]  # type: ignore[no-any-return]
            self.bind(value, slot := len(self.layouts))
            self.layouts.append(_COMPLEX if isinstance(value, complex | np.complexfloating) else REAL)
            return slot
        root = self.root(value)
        if root.dtype.kind not in "fc" or not _owns_memory(root):
            raise DifferentiationError(
                f"an active value would be held in a {describe(type(value))} over {_storage(root)}",
                "use a plain float array, such as one from np.zeros or np.array",
            )
        slot = self.activate_root(root)
        return slot if value is root else self.ref(value)  # type: ignore[return-value]

    def activate_doubles(self, numbers: list[Any]) -> list[int]:
        """Fresh ones, at a direct level."""
        first, derive = self.tape.words[COUNT], self.derive
        for number in numbers:
            derive(number, None, 0.0, None, 0.0)
        return list(range(-first, -self.tape.words[COUNT], -1))

    def activate_root(self, root: Array) -> int:
        slot, tangents = len(self.layouts), self.tangents
        self.layouts.append(layout_of(root))
        self.roots[id(root)] = weakref.ref(root, _forgetting(tangents, slot)) if tangents else weakref.ref(root), slot
        return slot

    def elementwise(self, function: Function, adjoint: Function, x: Any) -> Any:
        """The compiled recorder takes a function of one double here. None leaves the call to the usual way."""

    def is_finite(self, value: Any) -> bool:
        return overflows.is_finite(value)

    @staticmethod
    def view(slot: int, offset: int, array: Array) -> View:
        return tuple.__new__(View, (slot, offset, layout_of(array)))

    def survey(self, values: Sequence[Any]) -> tuple[int, Sequence[Ref | None]] | None:
        """For a direct level, and plain real operands: their kinds as the digits of one number, and their refs."""
        if not self.is_direct or len(values) > MOST_OPERANDS:
            return None
        kinds, refs = 0, []
        for value in values:
            cls, ref = type(value), None
            if cls in DOUBLES:
                kind = Kind.CONSTANT if (ref := self.ref(value)) is None else Kind.NUMBER
            elif cls is np.ndarray and value.dtype is REAL.dtype:
                kind = Kind.CONSTANT_ARRAY if (ref := self.ref(value)) is None else Kind.ARRAY
            elif cls is int:
                kind = Kind.CONSTANT
            elif cls in INTEGERS or (cls is np.ndarray and value.dtype in INTEGER_DTYPES and not self.tracks(value)):
                kind = Kind.INTEGERS
            elif (
                cls in OPTIONS
                or value is float
                or value is np.float64
                or (cls is tuple and {*map(type, value)} <= {int})
            ):
                kind = Kind.OPTION
            else:
                return None
            kinds = 8 * kinds + kind
            refs.append(ref)
        return kinds, refs

    def fill(self, array: Array) -> Ref:
        """Activate a constant array that active values are written to."""
        self.doubts.note_filled(self.root(array))
        self.filled_slots.add(slot_in(ref := self.activate(array)))
        return ref

    def is_calm(self) -> bool:
        """Whether no text or integer can stand for an active value."""
        return not (self.printed_numbers or self.doubts.digests or self.doubts.filled)

    def note_addresses(self, holders: list[Any], numbers: list[int]) -> None:
        """Code that no level sees is about to use these objects and integers."""
        if self.doubts.filled and points_into(holders, numbers, self.doubts.filled.values()):
            self.doubts.add(
                "this may read, through an address that was taken earlier, an array that now holds active values",
                "compute this step with NumPy, or give the function around it a rule with `pullback.rrule`",
            )

    def record(self, step: Step, cause: Any) -> None:
        """`cause` is the function, rule or specialisation that the step reverses."""
        tape = self.tape
        tape.steps.append(self.observer.recorded(step, cause) if self.observer else step)
        tape.marks.append(tape.words[COUNT])

    def note_write(self, target: Array) -> None:
        """Each argument leaf has its own identity, so a write must not be visible through another."""
        root = self.root(target)
        for leaf in self.sharing.get(id(root), ()):
            if leaf is root:
                self.written_leaves[id(leaf)] = leaf
            elif np.shares_memory(leaf, target):
                raise DifferentiationError(_SHARED_MEMORY, _COPY_IT)

    def _require_unwritten(self, constant: Array) -> None:
        if any(np.shares_memory(leaf, constant) for leaf in self.written_leaves.values()):
            raise DifferentiationError(
                "this reads, by another name, a differentiated argument that the function has written to",
                _COPY_IT,
            )

    def is_stale(self, container: object) -> bool:
        changed = self.originals.get(id(container))
        return changed is not None and changed()

    def note_read(self, container: object) -> None:
        """The function works on a copy of each argument container, so the original must not be read once stale."""
        if id(container) in self.originals and self.is_stale(container):
            raise DifferentiationError(
                f"this reads, by another name, a differentiated {describe(type(container))} "
                "that the function has changed",
                "reach it through the argument only",
            )


def forget_callees() -> None:
    """After a change to the rules, to a function or to a class."""
    for level in list(_remembering.values()):
        level.forget_callees()


registry.listeners.append(forget_callees)


def _forgetting(tangents: Tangents, slot: int) -> Callable[[object], None]:
    return lambda _: tangents.forget(slot)


def _owns_memory(root: Array) -> bool:
    """Memory that a foreign buffer owns can be read without passing through the array."""
    return root.base is None or type(root.base).__name__ in (Alias.__name__, "PyCapsule")


def _storage(root: Array) -> str:
    return f"memory of dtype {root.dtype}" if root.base is None else f"a {describe(type(root.base))}"
