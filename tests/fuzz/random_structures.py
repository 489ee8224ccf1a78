"""Random programs over records, lists of them, dicts, deques, masks, draws and exceptions.

Run this file to check many of them: `python tests/fuzz/random_structures.py 5000 [first seed]`.
"""

import random
import sys

import numpy as np
import random_programs
from random_programs import Case, Writer, indented, loaded

PRELUDE = """
import bisect, collections, dataclasses, heapq, itertools

@dataclasses.dataclass
class Cell:
    level: float
    age: int = 0
    link: object = None
    marks: list = dataclasses.field(default_factory=list)

    def grow(self, by):
        self.level, self.age = math.sin(self.level + by), self.age + 1
        return self.level

class Shy(Cell):
    def grow(self, by):
        self.marks.append(by)
        return 0.5 * self.level

def chain(cell):
    for _ in range(3):
        if cell is None:
            return
        yield cell.level
        cell = cell.link

def depth(cell, left):
    return 0.0 if cell is None or left == 0 else math.sin(cell.level + depth(cell.link, left - 1))

def guarded_root(v):
    try:
        return math.sqrt(v + 2.5)
    except ValueError:
        return -v

NAMES = ("north", "south", "east")
EVENTS = [{"name": NAMES[k * k % 3], "size": 0.1 * k, "at": k % 4 or None} for k in range(17)]
LOOKUP = {(k % 5, k // 5): 0.05 * k for k in range(20)}
"""

START = [
    "c, z, w, x = 0.0, x * 0.5, np.eye(4), x.copy()",
    "cells = [Shy(t) if t > 0.8 else Cell(t) for t in y]",
    "table, rows, queue = collections.defaultdict(float), [[t] for t in x], collections.deque([a], maxlen=3)",
    'chosen, name, pending, rng = None, "north", [(b, 0)], np.random.default_rng(5)',
]
CELLS = ["cells[$I]", "cells[$I]", "cells[int($S > 0)]", "(chosen or cells[0])"]
KEYS = ["name", '"south"', "NAMES[($I) % 3]"]
SCALARS = [
    *("$C.level", "$C.level", "$C.age", "sum($C.marks)", "sum(chain($C))", "depth($C, 2)", "table[$K]"),
    *("table.get($K, 0.5)", "sum(table.values())", "rows[$I][-1]", "len(rows[$I])", "max(rows[$I][:2])"),
    *("queue[0]", "sum(queue)", "pending[0][0]", "sorted(t.level for t in cells)[1]", "guarded_root($s)"),
    *('p["rows"][$I][0]', 'sum(t * u for t, u in p["rows"]) / 9', "LOOKUP.get(($I, n), 0.3)", "rng.normal()"),
    *('sum(e["size"] for e in EVENTS if e["name"] == name and e["at"] is not None) / 9', "$v[$v > $k].sum()"),
    *("($s if $C is $C else $k)", "($s if $K in table else $k)", "($s if isinstance($C, Shy) else $k)"),
]
STATEMENTS = [
    *("$s = $C.grow($S)", "$C.level *= math.cos($S)", "$C.link = $C", "$C.marks.append(math.sin($S))"),
    *("chosen = $C", "chosen = None", "cells.append(Cell(math.sin($S), 1, chosen))", "cells.reverse()"),
    *("cells[$I] = dataclasses.replace($C, level=$s)", "cells[$I], cells[$I] = cells[$I], cells[$I]"),
    *("table[$K] += math.sin($S)", "table[$K] = $s", 'name = $K if $T else "east"', "rows[$I] = rows[$I]"),
    *("rows[$I].append(math.sin($S))", "rows[$I][0] *= math.cos($S)", "rows[$I] = rows[$I][-2:] + [$s]"),
    *(
        "rows = [row[::-1] for row in rows]",
        "queue.append(math.sin($S))",
        "queue.rotate(n)",
        "bisect.insort(rows[$I], $k)",
    ),
    *("heapq.heappush(pending, (math.sin($S) + $k, len(pending)))", "$s = heapq.heappushpop(pending, ($k, 9))[0]"),
    *("$v[$v > $k] *= math.cos($s)", "$v += 0.1 * rng.random(4)", "assert $s < 1e9, cells"),
]


class StructureWriter(Writer):
    def __init__(self, rng):
        super().__init__(rng)
        self.style = "plain"

    def fill(self, template, depth):
        for mark, options in (("$C", CELLS), ("$K", KEYS)):
            while mark in template:
                template = template.replace(mark, self.rng.choice(options), 1)
        return super().fill(template, depth)

    def scalar(self, depth):
        return (
            self.fill(self.rng.choice(SCALARS), 0) if depth >= 0 and self.rng.random() < 0.4 else super().scalar(depth)
        )

    def simple(self):
        return self.fill(self.rng.choice(STATEMENTS), 1) if self.rng.random() < 0.8 else super().simple()

    def statement(self, depth, in_loop):
        kind = self.rng.choice(["other"] * 6 + ["try", "match", "cells"]) if depth > 0 else "other"
        if kind == "other":
            return super().statement(depth, in_loop)
        body, other = (indented(self.block(depth - 1, in_loop or kind == "cells")) for _ in range(2))
        if kind == "cells":
            return ["for chosen in cells[1:4]:", *body]
        if kind == "try":
            return ["try:", *body, self.fill("    $s = rows[$I][n // 3]", 0), "except IndexError:", *other]
        cases = ['case "north", 0 | 1:', *body, self.fill("case _, k if k > 1 and $T:", 1), *other]
        return ["match name, n:", *indented(cases)]

    def program(self):
        body = [line for _ in range(self.rng.randint(2, 3)) for line in self.statement(self.rng.choice([1, 2]), False)]
        end = self.fill("return a * b + c + $S + $S + sum(t.level for t in cells), x * y + z + m[1] * w[2]", 1)
        return "\n".join([PRELUDE, "def program(a, b, x, y, m, p, box, n):", *indented([*START, *body, end])]) + "\n"


def make_case(seed):
    text = StructureWriter(random.Random(seed)).program()
    namespace = loaded(text, f"<random structures {seed}>")
    draw = np.random.default_rng(seed).normal
    p = {"k": draw(), "w": draw(size=4), "rows": [(draw(), k % 3) for k in range(17)]}
    args = (draw(), draw(), draw(size=4), draw(size=4), draw(size=(4, 4)), p, namespace["Box"](draw(), draw(size=4)))
    return Case(text.removeprefix(PRELUDE), namespace["program"], (*args, seed % 4), {}, None, None, False, False, 1e-5)


if __name__ == "__main__":
    sys.exit(random_programs.main(*map(int, sys.argv[1:]), make=make_case))
