"""A lowered function or region, with what connects it to its caller."""

from __future__ import annotations

from dataclasses import field
from typing import Any

from pullback.ir.operands import Operand, Var
from pullback.ir.operations import Function, Line
from pullback.tree import Path
from pullback.util.structs import struct


@struct
class Access:
    """How an input is reached from an argument: by items, and by attributes, whose keys are in `attributes`."""

    argument: Var
    steps: tuple[tuple[bool, Any], ...]


@struct
class WriteBack:
    """An attribute or item of one of the caller's objects, set once the static code has finished."""

    owner: Var
    is_attribute: bool
    key: Any
    value: Operand
    # Whether it is set at all, if that depends on the path taken.
    flag: Var | None = None


@struct
class Program:
    function: Function
    # What the caller gets, as an operand over the function's parameters and results.
    result: Operand
    write_backs: list[WriteBack]
    # For a public call: where each result lies in the returned value; how inputs are found in the arguments;
    # the arguments; and the gradient of each differentiated one, with inputs in place of their cotangents.
    result_paths: list[tuple[Path, Var]]
    accesses: dict[Var, Access]
    arguments: list[Var]
    gradients: list[Operand] | None
    has_custom_rules: bool = False
    # The lines that call a helper of the user's.
    inlined: set[Line] = field(default_factory=set)
    # Whether it may raise where Python does not, so that its writes must be undone after any exception.
    has_guessed: bool = False
    # In forward mode: the tangent of each of those arguments, in the same form.
    tangents: list[Operand] = field(default_factory=list)
    # A solver's call counts as a custom rule too, but not as one of these.
    has_users_rules: bool = False
    # Whether keys that are floats, and text with digits, have been taken for constants.
    has_float_keys: bool = False
    has_numerals: bool = False
    # For a region: each input that is a packing, and the inputs that are copies of its slots, with their numbers.
    packings: dict[Var, dict[Var, int]] = field(default_factory=dict)

    @property
    def must_restart(self) -> bool:
        """After an exception. Attributes are set only at the end, and so not as the plain call leaves them."""
        return self.has_guessed or bool(self.write_backs)
