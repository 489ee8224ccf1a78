"""What lowering carries from one attempt to the next."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pullback.frontend.layout import Layout
from pullback.ir.types import TypeUnion
from pullback.syntax.build import Node


class Restart(Exception):
    """Lowering learnt a fact that changes what it has already done."""


@dataclass
class Facts:
    """What earlier attempts have learnt. Each fact only ever widens, so the attempts come to an end."""

    runtime_lists: dict[Any, TypeUnion] = field(default_factory=dict)
    recursive: set[Node] = field(default_factory=set)
    region_inputs: set[str] = field(default_factory=set)
    # The way to each list from outside that a region changes: the name of a root, and steps.
    borrowed: list[tuple[Any, ...]] = field(default_factory=list)
    unrolled: set[Any] = field(default_factory=set)
    # The loops whose first step is lowered apart. For one that could do without, the hope that it has a step.
    peeled: dict[Any, str] = field(default_factory=dict)
    heap: Layout = field(default_factory=Layout)
    carried_types: dict[Any, TypeUnion] = field(default_factory=dict)
    # Only code that can start again in dynamic form may rest on a guess.
    may_guess: bool = True
    # Whether the caller's objects are also set at once, because the code could not start again after an exception.
    stores_early: bool = False
    # Whether a loop leaves what may be a number or an array, and whether that is taken to be an array.
    has_sums_from_numbers: bool = False
    sums_are_arrays: bool = False
    # Whether handlers are lowered, and whether any has been.
    may_handle: bool = True
    has_handled: bool = False
    # Whether the caller's flags are constants, since one such as `verbose` may be all that stands before a `print`.
    pins_flags: bool = False
    # The caller's variables that the code assigns, each by the id of its namespace or cell, and its name.
    assigned: set[tuple[int, str]] = field(default_factory=set)
    # The places that make an iterator whose items are taken one at a time.
    pulled: set[Any] = field(default_factory=set)
    # What each memoised function had stored when lowering began, by id.
    cached: dict[int, dict[Any, Any]] = field(default_factory=dict)
    steps: int = 0
