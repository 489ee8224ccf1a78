"""What a caller may know or prefer beyond the IR. Code that is meant to be read gets shorter by it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import field

from pullback.ir import Var
from pullback.util.structs import struct


@struct
class Hints:
    # A token for the length of each axis. Equal tokens mean equal lengths, and the token of one is 1.
    lengths: Mapping[Var, tuple[Hashable, ...]] = field(default_factory=dict)
    # Values that the reverse pass computes again. What they are computed from never changes.
    recomputed: Collection[Var] = ()
    # Arrays that the reverse pass may hold on to, in place of a saved shape.
    held: Collection[Var] = ()
    # The parameters of callees whose cotangents are updated in place. By default that is every array and list.
    buffered: set[Var] | None = None

    def broadcast_axes(self, operand: Var, result: Var) -> tuple[tuple[int, ...], bool] | None:
        """The axes of `result` along which `operand` is repeated, and whether it has them too; if that is known."""
        own, whole = self.lengths.get(operand), self.lengths.get(result)
        if own is None or whole is None or len(own) > len(whole):
            return None
        extra = len(whole) - len(own)
        stretched = tuple(axis for axis, length in enumerate(own, extra) if length != whole[axis])
        if any(own[axis - extra] != 1 for axis in stretched) or (extra and stretched):
            return None
        return stretched or tuple(range(extra)), not extra
