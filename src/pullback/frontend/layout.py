"""Which containers and objects are on the heap. Lowering learns that by failing without it, and starting again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from pullback.support.packing import FEW, symbol_key

if TYPE_CHECKING:
    from pullback.frontend.pools import Pool

P = TypeVar("P", bound="Pool")


@dataclass
class Layout:
    """It only ever widens."""

    # The places that allocate on the heap, and how often that was asked for; and the ids of what is packed.
    sites: dict[Any, int] = field(default_factory=dict)
    packed: set[int] = field(default_factory=set)
    # The ids of the caller's functions that are passed around as symbols.
    functions: set[int] = field(default_factory=set)
    pools: dict[Any, Pool] = field(default_factory=dict)
    united: dict[Any, Any] = field(default_factory=dict)
    symbols: dict[Any, int] = field(default_factory=dict)
    held: list[Any] = field(default_factory=list)
    # Whether the code of the present attempt was written for a narrower layout.
    has_widened: bool = False
    # Whether what is long, but could still be written out item by item, is kept in a loop; and whether any was.
    prefers_loops: bool = True
    has_preferred: bool = False

    def is_many(self, count: int, most: int) -> bool:
        """Whether this many items call for a loop. Over `most` of them are never written out."""
        self.has_preferred |= self.prefers_loops and FEW < count <= most
        return count > (FEW if self.prefers_loops else most)

    def number(self, symbol: Any) -> int:
        if symbol_key(symbol) not in self.symbols:
            self.held.append(symbol)
        return self.symbols.setdefault(symbol_key(symbol), len(self.symbols))

    def unite(self, pools: Iterable[Pool]) -> None:
        """From the next attempt on they are one pool. What each pool has held is learnt again."""
        first, *others = (key for key, pool in self.pools.items() if pool in pools)
        self.united |= dict.fromkeys(others, first)
        self.pools = {}

    def pool(self, key: Any, make: Callable[[int], P]) -> P:
        while key in self.united:
            key = self.united[key]
        if key not in self.pools:
            self.pools[key] = make(len(self.pools) + 1)
        return self.pools[key]  # type: ignore[return-value]
