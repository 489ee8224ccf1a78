"""Draws each tool's steady time over the best peer's: python chart.py RESULTS.json PICTURE.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from tools import PEERS

MARKS = {
    "pullback": {"marker": "o", "color": "#c2410c", "zorder": 3},
    "jax": {"marker": "s", "color": "#1d4ed8", "s": 20},
    "torch": {"marker": "^", "color": "#0f766e", "s": 20},
    "autograd": {"marker": "x", "color": "#737373", "s": 20},
    "hand": {"marker": "|", "color": "black", "s": 70},
}


def draw(results: dict, path: str) -> None:
    rows = {name: row for group in results.values() for name, row in group.items()}
    best = {name: min(row[peer]["steady"] for peer in PEERS if row[peer]["steady"]) for name, row in rows.items()}
    figure, axes = plt.subplots(figsize=(8, 6), layout="constrained")
    axes.set_yticks(range(len(rows)), list(rows))
    for tool, style in MARKS.items():
        points = [(row[tool]["steady"], best[name], at) for at, (name, row) in enumerate(rows.items())]
        axes.scatter(*zip(*((time / peer, at) for time, peer, at in points if time), strict=True), label=tool, **style)
    axes.axvline(1, color="#a3a3a3", linewidth=1, zorder=0)
    axes.set(xscale="log", xlabel="time of a value and gradient, over the best peer's (left is faster)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(MARKS), frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
