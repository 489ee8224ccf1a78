"""One differentiated call: which objects are active, and the tape of steps that reverses it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from types import CellType
from typing import Any, Protocol, Self

import numpy as np

from pullback.dynamic.addresses import points_into
from pullback.dynamic.cotangents import Step
from pullback.dynamic.doubts import Doubt, Doubts
from pullback.dynamic.tangents import Tangents
from pullback.errors import DifferentiationError, NotStatic, describe
from pullback.settings import NESTED
from pullback.support.memory import Alias, Array, Layout, Ref, View, address, layout_of, root_of
from pullback.tree import reboxed
from pullback.util.context import Dispatch, directly

Function = Callable[..., Any]

_serial = itertools.count()
_REAL = Layout((), (), np.dtype(float))
_COMPLEX = Layout((), (), np.dtype(complex))
_SHARED_MEMORY = (
    "this writes to a differentiated argument whose memory is also reached another way "
    "(as another argument, a global or a captured variable)"
)
_COPY_IT = "pass a copy of the array, or reach it by one name only"


class Observer(Protocol):
    """Sees each step as it is recorded, for `explain` and `detect_nan`."""

    allows_static: bool

    def recorded(self, step: Step, cause: Any) -> Step: ...

    def stayed_dynamic(self, region: Any, reason: NotStatic) -> None: ...

    def for_checkpoint(self) -> Observer:
        """The observer of steps that are not kept."""


class Level:
    """Activity belongs to the object: floats are looked up by `id`, arrays by the `id` of their root.

    Levels stack. Each has its own tables, and does all its numerical work through the level around it.
    """

    def __init__(self, native: str, outer: Level | None = None, pushes: bool = False) -> None:
        self.native, self.outer, self.serial = native, outer, next(_serial)
        self.outers: tuple[Level, ...] = (outer, *outer.outers) if outer else ()
        self.bind_outer: Dispatch = outer.callee if outer else directly
        self.observer: Observer | None = None
        # Dynamic code reaches the level through this free variable.
        self.cell = CellType(self)
        self.tape: list[Step] = []
        self.layouts: list[Layout] = []
        # In forward mode there is no tape.
        self.tangents = Tangents(self.layouts, self.bind_outer) if pushes else None
        # Whether the reverse pass can be observed, and so must not run twice.
        self.has_hooks = False
        # Floats are held, so that their ids stay unique. Arrays are not, so that they are freed on time.
        self.floats: dict[int, tuple[Any, int]] = {}
        self.roots: dict[int, tuple[weakref.ref[Array], int]] = {}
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

    def sibling(self, outer: Level | None, pushes: bool = False) -> Self:
        """A new level for a piece of this one's work."""
        made = type(self)(NESTED if outer else self.native, outer, pushes)
        made.doubts = self.doubts
        return made

    def close(self) -> list[Step]:
        """End the forward pass and hand over its tape. Code that still runs then sees no active value."""
        tape, self.tape, self.tangents = self.tape, [], None
        self.floats, self.roots, self.memoised, self.memos = {}, {}, {}, {}
        self.sharing, self.written_leaves, self.originals = {}, {}, {}
        return tape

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
            if entry := level.floats.get(id(value)):
                level.floats[id(made)] = (made, entry[1])
        return made

    def ref(self, value: Any) -> Ref | None:
        """Where the cotangent of a float or an array goes. None for anything that is not active."""
        if not isinstance(value, np.ndarray):
            entry = self.floats.get(id(value))
            if entry is None and self.doubts.stale:
                self.doubts.note_use(value)
            return None if entry is None else entry[1]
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
            raise DifferentiationError(
                f"an active array is viewed as {describe(type(value))}, whose operations have no rules",
                "use a plain ndarray, with np.where or boolean indexing for masks and @ for products",
            )
        if value is root and layout == (value.shape, value.strides, value.dtype):
            return slot
        if value.dtype != layout.dtype and value.real.dtype != np.empty(0, layout.dtype).real.dtype:
            raise DifferentiationError(
                f"the memory of an active {layout.dtype} array is viewed as {value.dtype}",
                "convert with astype instead of reinterpreting the bytes",
            )
        return View(slot, address(value) - address(root), layout_of(value))

    def slot_of(self, root: Array) -> int | None:
        entry = self.roots.get(id(root))
        return entry[1] if entry is not None and entry[0]() is root else None

    def activate(self, value: Any) -> Ref:
        """Give a slot to a fresh float, or to the root of an array, which must have none."""
        slot = len(self.layouts)
        if not isinstance(value, np.ndarray):
            self.layouts.append(_COMPLEX if isinstance(value, complex | np.complexfloating) else _REAL)
            self.floats[id(value)] = (value, slot)
            return slot
        root = self.root(value)
        if type(value) is not np.ndarray or root.dtype.kind not in "fc" or not _owns_memory(root):
            raise DifferentiationError(
                f"an active value would be held in a {describe(type(value))} over {_storage(root)}",
                "use a plain float array, such as one from np.zeros or np.array",
            )
        self.layouts.append(layout_of(root))
        tangents = self.tangents
        self.roots[id(root)] = (weakref.ref(root, (lambda _: tangents.forget(slot)) if tangents else None), slot)
        return slot if value is root else self.ref(value)  # type: ignore[return-value]

    def fill(self, array: Array) -> Ref:
        """Activate a constant array that active values are written to."""
        self.doubts.note_filled(self.root(array))
        return self.activate(array)

    def note_addresses(self, holders: list[Any], numbers: list[int]) -> None:
        """Code that no level sees is about to use these objects and integers."""
        if self.doubts.filled and points_into(holders, numbers, self.doubts.filled.values()):
            self.doubts.add(
                "this may read, through an address that was taken earlier, an array that now holds active values",
                "compute this step with NumPy, or give the function around it a rule with `pullback.rrule`",
            )

    def record(self, step: Step, cause: Any) -> None:
        """`cause` is the function, rule or specialisation that the step reverses."""
        self.tape.append(self.observer.recorded(step, cause) if self.observer else step)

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
        if self.is_stale(container):
            raise DifferentiationError(
                f"this reads, by another name, a differentiated {describe(type(container))} "
                "that the function has changed",
                "reach it through the argument only",
            )


def _owns_memory(root: Array) -> bool:
    """Memory that a foreign buffer owns can be read without passing through the array."""
    return root.base is None or type(root.base).__name__ in (Alias.__name__, "PyCapsule")


def _storage(root: Array) -> str:
    return f"memory of dtype {root.dtype}" if root.base is None else f"a {describe(type(root.base))}"
