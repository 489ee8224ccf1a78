"""The table that `explain` gives."""

from __future__ import annotations

import linecache
import os
from dataclasses import field
from typing import Any

from pullback.api.explain.causes import cause_of
from pullback.errors import cell_name
from pullback.util.structs import struct

# From the one that says least about a line to the one that says most.
RULES = ("constant", "transformed", "built-in", "custom")
FORMS = ("compiled", "static", "dynamic")
_HEADINGS = ("line", "rule", "time", "kept", "form", "source", "why no faster")
_LONGEST_SOURCE = 60
_FORM, _SOURCE, _WHY = map(_HEADINGS.index, ("form", "source", "why no faster"))
_NUMBERS = tuple(map(_HEADINGS.index, ("time", "kept")))
# A change is suggested only for this share of the time, or for so many bytes.
_WORTH_TIME, _WORTH_BYTES = 0.1, 50e6


@struct
class Row:
    filename: str
    line: int
    rules: set[str] = field(default_factory=set)
    saved_bytes: int = 0
    form: str = ""
    reason: str = ""
    # In both passes.
    seconds: float = 0.0
    is_in_loop: bool = False

    @property
    def place(self) -> str:
        return f"{cell_name(self.filename) or os.path.basename(self.filename)}:{self.line}"

    @property
    def code(self) -> str:
        """The kind of its `reason`."""
        return self.reason and cause_of(self.form, self.reason).code

    @property
    def remedy(self) -> str:
        """A way out of its `reason`."""
        is_slow = self.form == "dynamic" or (self.form == "static" and self.is_in_loop)
        return cause_of(self.form, self.reason).remedy if is_slow else ""

    @property
    def source(self) -> str:
        return linecache.getline(self.filename, self.line).strip()

    @property
    def rule(self) -> str:
        return ", ".join(rule for rule in RULES[:0:-1] if rule in self.rules) or RULES[0]

    def ran(self, form: str, reason: str) -> None:
        """A line is as slow as its slowest part."""
        if not self.form or FORMS.index(form) > FORMS.index(self.form) or (form == self.form and not self.reason):
            self.form, self.reason = form, reason

    def cells(self) -> tuple[str, ...]:
        costs = _duration(self.seconds), _amount(self.saved_bytes)
        why = "; ".join(filter(None, (self.reason and f"{self.code}: {self.reason}", self.reason and self.remedy)))
        return self.place, self.rule, *costs, self.form or ("static" if self.rules else "plain"), self.source, why


def _duration(seconds: float) -> str:
    for unit, size in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}" if seconds >= 1e-6 else "0 us"
    return f"{seconds:.3g} s"


def _amount(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} GB"


def _printable(text: str) -> str:
    """Users' text must not steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class Report:
    """`rows` has one entry for each line that ran. `saved_bytes` leaves out the memory of the arguments."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, int], Row] = {}

    def row(self, filename: str, line: int) -> Row:
        return self._rows.setdefault((filename, line), Row(filename, line))

    def has_row(self, filename: str, line: int) -> bool:
        return (filename, line) in self._rows

    @property
    def rows(self) -> list[Row]:
        return [self._rows[place] for place in sorted(self._rows) if place[0]]

    @property
    def saved_bytes(self) -> int:
        return sum(row.saved_bytes for row in self._rows.values())

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def advice(self) -> list[str]:
        """The one or two changes that would gain most."""
        rows, total = self.rows, self.seconds or 1.0
        causes: dict[tuple[str, str], list[Row]] = {}
        for row in (each for each in rows if each.reason and each.remedy):
            causes.setdefault((row.reason, row.remedy), []).append(row)
        shares = {cause: sum(row.seconds for row in held) / total for cause, held in causes.items()}
        found = [
            f"{shares[cause]:.0%} of the time is in {causes[cause][0].form} code, most of it at "
            f"{max(causes[cause], key=lambda row: row.seconds).place}, because {cause[0]}: {cause[1]}."
            for cause in sorted(shares, key=shares.__getitem__, reverse=True)
            if shares[cause] >= _WORTH_TIME
        ]
        if rows and (largest := max(rows, key=lambda row: row.saved_bytes)).saved_bytes >= _WORTH_BYTES:
            how = "run its loop over `checkpointed(...)`" if largest.is_in_loop else "call its function by `checkpoint`"
            found.insert(1, f"{largest.place} keeps {_amount(largest.saved_bytes)}: {how}.")
        if rows and not found:
            slowest = max(rows, key=lambda row: row.seconds)
            share = f"{slowest.seconds / total:.0%} of the time is at {slowest.place}"
            found.append(f"{share}, and no faster form would gain much: give that line less to compute.")
        return found[:2]

    def _ending(self) -> list[str]:
        return [f"To gain most: {_printable(each)}" for each in self.advice]

    def _total(self) -> str:
        return f"Kept for the reverse pass: {_amount(self.saved_bytes)}. Time in both passes: {_duration(self.seconds)}"

    def __repr__(self) -> str:
        table = [list(_HEADINGS), *([_printable(cell) for cell in row.cells()] for row in self.rows)]
        reasons = list(dict.fromkeys(cells[_WHY] for cells in table[1:] if cells[_WHY]))
        for cells in table[1:]:
            cells[_FORM] += f" [{reasons.index(cells[_WHY]) + 1}]" if cells[_WHY] else ""
            if len(cells[_SOURCE]) > _LONGEST_SOURCE:
                cells[_SOURCE] = cells[_SOURCE][: _LONGEST_SOURCE - 3] + "..."
        widths = [max(len(cells[at]) for cells in table) for at in range(_WHY)]
        lines = [
            "  ".join(
                (str.rjust if at in _NUMBERS else str.ljust)(cells[at], width) for at, width in enumerate(widths)
            ).rstrip()
            for cells in table
        ]
        notes = [f"[{at}] {reason}" for at, reason in enumerate(reasons, 1)]
        return "\n".join([*lines, self._total(), *notes, *self._ending()])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        import html

        def line(cells: tuple[str, ...], tag: str) -> str:
            texts = [html.escape(cell) for cell in cells]
            texts[_SOURCE] = f"<code>{texts[_SOURCE]}</code>" if tag == "td" else texts[_SOURCE]
            sides = ["right;white-space:nowrap" if at in _NUMBERS else "left" for at in range(len(texts))]
            parts = (
                f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in zip(sides, texts, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line(row.cells(), "td") for row in self.rows)
        ending = "".join(f"<p>{html.escape(each)}</p>" for each in (self._total(), *self._ending()))
        return f"<table><thead>{line(_HEADINGS, 'th')}</thead><tbody>{body}</tbody></table>{ending}"
