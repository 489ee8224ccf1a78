"""Gives generated variables their final names: the user's own, `d` before them, and `t1`, `t2` for the rest."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from pullback.transform.simplify import is_local


def hint_of(name: str) -> str:
    return re.split("[#~]", name)[0]


def _rank(name: str) -> tuple[bool, bool]:
    return ":" in name, "~" in name


class Namer:
    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self.names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def claim(self, name: str, wanted: str) -> str:
        if name not in self.names:
            wanted = unicodedata.normalize("NFKC", wanted)
            wanted = wanted if wanted.isidentifier() and wanted.strip("_") else ""
            chosen = wanted
            while not chosen or chosen in self.taken or keyword.iskeyword(chosen):
                self._counts[wanted] += 1
                chosen = f"{wanted}_{self._counts[wanted] + 1}" if wanted else f"t{self._counts[wanted]}"
            self.taken.add(chosen)
            self.names[name] = chosen
        return self.names[name]

    def claim_all(self, names: Iterable[str], merged: dict[str, str] | None = None) -> dict[str, str]:
        """The user's own variables choose first."""
        for name in sorted(filter(is_local, dict.fromkeys(names)), key=_rank):
            role, _, subject = name.rpartition(":")
            known = self.names.get((merged or {}).get(subject, subject), hint_of(subject))
            self.claim(name, {"": hint_of(name), "d": f"d{known or 'z'}", "shape": f"{known}_shape".lstrip("_")}[role])
        return self.names


def reverse_names(
    names: list[str], own: set[str], forward: Namer, merged: dict[str, str], taken: set[str]
) -> dict[str, str]:
    """Names for a reverse pass. `own` holds those that it assigns; the rest it shares with the forward pass."""
    local = [name for name in dict.fromkeys(names) if is_local(name)]
    shared = {name: forward.names[merged.get(name, name)] for name in local if name not in own}
    namer = Namer(taken.union(shared.values()))
    for name in sorted((name for name in local if name in own), key=lambda name: "~" in name):
        primal = name.removeprefix("d:")
        wanted = forward.names.get(merged.get(primal, primal), hint_of(primal))
        namer.claim(name, f"d{wanted or 'z'}" if name.startswith("d:") else wanted)
    return shared | namer.names
