"""The table that `explain` gives."""

from __future__ import annotations

import linecache
import os
from dataclasses import field
from typing import Any

from pullback.errors import cell_name
from pullback.util.structs import struct

# From the one that says least about a line to the one that says most.
RULES = ("constant", "transformed", "built-in", "custom")
FORMS = ("compiled", "static", "dynamic")
_HEADINGS = ("line", "rule", "kept", "form", "source", "why no faster")
_LONGEST_SOURCE = 60


@struct
class Row:
    filename: str
    line: int
    rules: set[str] = field(default_factory=set)
    saved_bytes: int = 0
    form: str = ""
    reason: str = ""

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
        place = f"{cell_name(self.filename) or os.path.basename(self.filename)}:{self.line}"
        return place, self.rule, _amount(self.saved_bytes), self.form or "static", self.source, self.reason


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

    @property
    def rows(self) -> list[Row]:
        return [self._rows[place] for place in sorted(self._rows) if place[0]]

    @property
    def saved_bytes(self) -> int:
        return sum(row.saved_bytes for row in self._rows.values())

    def _total(self) -> str:
        return f"Kept for the reverse pass: {_amount(self.saved_bytes)}"

    def __repr__(self) -> str:
        table = [list(_HEADINGS), *([_printable(cell) for cell in row.cells()] for row in self.rows)]
        reasons = list(dict.fromkeys(cells[5] for cells in table[1:] if cells[5]))
        for cells in table[1:]:
            cells[3] += f" [{reasons.index(cells[5]) + 1}]" if cells[5] else ""
            cells[4] = cells[4] if len(cells[4]) <= _LONGEST_SOURCE else cells[4][: _LONGEST_SOURCE - 3] + "..."
        widths = [max(len(cells[at]) for cells in table) for at in range(5)]
        lines = [
            "  ".join(
                (str.rjust if at == 2 else str.ljust)(cells[at], width) for at, width in enumerate(widths)
            ).rstrip()
            for cells in table
        ]
        notes = [f"[{at}] {reason}" for at, reason in enumerate(reasons, 1)]
        return "\n".join([*lines, self._total(), *notes])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        import html

        def line(cells: tuple[str, ...], tag: str) -> str:
            texts = [html.escape(cell) for cell in cells]
            texts[4] = f"<code>{texts[4]}</code>" if tag == "td" else texts[4]
            sides = ["right" if at == 2 else "left" for at in range(len(texts))]
            parts = (
                f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in zip(sides, texts, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line(row.cells(), "td") for row in self.rows)
        return f"<table><thead>{line(_HEADINGS, 'th')}</thead><tbody>{body}</tbody></table><p>{self._total()}</p>"
