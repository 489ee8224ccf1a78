"""Gives variables their names: the user's own, `d` before them, and `t1`, `t2` for the rest."""

from __future__ import annotations

import keyword
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from pullback.ir import Role, Var


class Namer:
    """`known` has the names of an enclosing function's variables, after which their cotangents are named."""

    def __init__(self, taken: Iterable[str], known: Mapping[Var, str]) -> None:
        self.taken, self.known = set(taken), known
        self.names: dict[Var, str] = {}
        self._counts: Counter[str] = Counter()

    def claim_all(self, variables: Iterable[Var], merged: Mapping[Var, Var]) -> dict[Var, str]:
        """The user's own variables choose first. One that was `merged` into another gets that one's name."""
        for var in sorted(dict.fromkeys(variables), key=lambda var: (var.role is Role.SHAPE, not var.named)):
            if var not in self.names:
                self.names[var] = self._claim(self._wanted(var, merged))
        self.names |= {var: self.names[leader] for var, leader in merged.items() if leader in self.names}
        return self.names

    def _wanted(self, var: Var, merged: Mapping[Var, Var]) -> str:
        subject = var.subject
        if subject is var:
            return var.hint
        name = self.names.get(merged.get(subject, subject)) or self.known.get(subject) or self._wanted(subject, merged)
        return {Role.COTANGENT: f"d{name or 'z'}", Role.SHAPE: f"{name}_shape".lstrip("_")}.get(var.role, name)

    def _claim(self, wanted: str) -> str:
        wanted = unicodedata.normalize("NFKC", wanted)
        chosen = wanted = wanted if wanted.isidentifier() and wanted.strip("_") else ""
        while not chosen or chosen in self.taken or keyword.iskeyword(chosen):
            self._counts[wanted] += 1
            chosen = f"{wanted}_{self._counts[wanted] + 1}" if wanted else f"t{self._counts[wanted]}"
        self.taken.add(chosen)
        return chosen
