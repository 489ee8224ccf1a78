"""The kinds of reason for a slower form, each with a code and a way out.

A reason is worded where it arises, and names the call or construct. The first kind whose words it has is its own.
"""

from __future__ import annotations

import re
from typing import NamedTuple


class Cause(NamedTuple):
    code: str
    words: str
    remedy: str


# Why a line is dynamic and not static.
DYNAMIC = (
    Cause(
        "effects",
        "start again|has (an )?effects?|code that (prints|writes)|a warning is|declares a global|scope outside",
        "print, warn and write to arguments outside the differentiated function, or work on a copy",
    ),
    Cause(
        "inner-derivative",
        "(inner|nested) (derivative|gradient|Jacobian)|kind of derivative",
        "give the inner derivative a function of float64 arrays that changes nothing, or write that derivative out",
    ),
    Cause("cache", "memoised|cache is full", "call it with integers and strings, or compute its results beforehand"),
    Cause("recursion", "recursi", "pass and return numbers, arrays or objects, or write it as a loop"),
    Cause("solver", "solver|callback", "give the solver callbacks that only compute numbers from their arguments"),
    Cause("batch", "batch|`vmap`|between items", "write the mapped function with whole arrays, or as a loop"),
    Cause(
        "no-rule",
        "has no rule|the type that|this (form|call) of|not a Python function|cannot call|writes to `out`",
        "use a function or a form of call that docs/rules.md lists as static, or give this one an `rrule`",
    ),
    Cause(
        "custom-rule",
        r"\brules?\b",
        "let the rule and its `back` compute from their arguments alone, without loops or writes",
    ),
    Cause(
        "forward-mode",
        "tangent|forward mode",
        "use float64, and tangents of the arguments' own types; or use reverse mode",
    ),
    Cause(
        "shared-memory",
        "another name|two paths|shares? memory|may be one of several|caller's list|among the many",
        "copy the array or object before it is changed, or change it through one name only",
    ),
    Cause(
        "special-case",
        "stored result|special case|may be filled",
        "compute the value each time, in place of testing whether it has changed",
    ),
    Cause(
        "too-large",
        "too (large|deep|many)|more than|nested over|do not settle",
        "keep long data in arrays, split the function, and call it with few combinations of types",
    ),
    Cause(
        "container",
        "^a (key that|container is indexed)",
        "use integers or strings as keys, or keep those numbers in an array",
    ),
    Cause(
        "varying-type",
        "path taken|some paths|different kinds|not fixed|no fixed|may (not )?be|depends on|known only at run time",
        "give the variable one type, number of axes and set of keys on every path and in every step",
    ),
    Cause(
        "container",
        r"\b(list|dict|set|tuple|deque|container|sequence|iterator|key|entry|item)s?\b",
        "keep those numbers in an array, or build the container before the loop",
    ),
    Cause(
        "object",
        r"object|attribute|class|descriptor|cannot (look inside|make|read|return|set)|has no type for",
        "read what is needed from the object before the differentiated function, and pass numbers and arrays",
    ),
    Cause(
        "construct", "", "write that step another way, move it out of the loop or the function, or give it an `rrule`"
    ),
)
# Why a line is static and not compiled.
STATIC = (
    Cause("not-hot", "not yet|repay|native is", 'native="always" compiles it at once'),
    Cause("little-work", "too little work|to be slower", "replace the loop by operations on whole arrays"),
    Cause("errstate", "errstate", "ask NumPy to raise only while debugging"),
    Cause(
        "bails-out",
        "leaves to Python|does not fit",
        "keep integers within 64 bits, and write an axis that broadcasts as `x[:, None]` does",
    ),
    Cause("kernel-effect", "has an effect", "move that call out of the loop"),
    Cause("kernel-size", "too large|budget|machine code", "keep long data in arrays, or split the loop"),
    Cause(
        "kernel-dtype",
        "dtype|float32|narrow|complex|doubles|unsigned|one shape|without axes",
        "use float64 and int64, and start each variable with the shape that it keeps",
    ),
    Cause(
        "kernel-boundary",
        "gives the caller|this view|shared with other code|leaves the code|lay the result",
        "return a `.copy()` of the array, or reduce it inside the function",
    ),
    Cause(
        "kernel-function",
        "",
        "move that step out of the loop, write it with simpler functions, or replace the loop by whole arrays",
    ),
)


def cause_of(form: str, reason: str) -> Cause:
    """The user's own text, from the first quoted line on, does not count."""
    own = reason.partition(", in `")[0]
    return next(cause for cause in (DYNAMIC if form == "dynamic" else STATIC) if re.search(cause.words, own))
