"""Writes docs/rules.md from the registry. Run it, with SciPy installed, after adding or changing a rule."""

import importlib
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from types import ModuleType

from pullback.loops import scalar_ops
from pullback.loops.scalarise.special import expansion_of
from pullback.primitives import registry, topics
from pullback.primitives.formulas import formulas_for

PAGE = Path(__file__).with_name("rules.md")

HEAD = """\
# Rules

The library functions that `pullback` knows. `docs/make_rules_table.py` writes this page from the registry.

| Status | Meaning |
| --- | --- |
| differentiated | It has a rule, or is Python over other rules. A form of call that it lacks is refused. |
| constant | Its result carries no derivative: an index, a truth value, a rounded number or text. |
| passes through | It only makes views or moves references, so values keep their derivatives. |
| refused | It raises `DifferentiationError` if an active value reaches it, and runs as usual on constants. |

Every function works in [dynamic form](generated-code.md). The column of forms says what else it reaches, in the usual
forms of call. `explain` tells for your own.

| Form | Meaning |
| --- | --- |
| static | Static code holds it, and its adjoint. |
| forward | So does static code in forward mode. |
| kernel | It is compiled, with the loop around it. |
| inlined | It is Python over other rules, and reaches the forms that all of those do. |

Operators, indexing and attributes are differentiated too. Any other function that an active value reaches is
transformed from its Python source, or refused if it has none. The functions of `numpy.random` are the
methods of `numpy.random.RandomState`. To add a function, see [adding-a-rule.md](adding-a-rule.md).

Every rule also serves forward mode and second derivatives, apart from the ties below.

## Limits

| Subject | Limit |
| --- | --- |
| Tied eigenvalues or singular values | LAPACK chooses their vectors by no smooth rule. Results that use only the values, the other vectors, or the span of the tied ones are right: `sum(w**3)`, a leading mode, projectors and the polar factor `u @ vh`. A result that depends on the choice is refused, as is a matrix function that is built from both values and vectors; use `expm`, `logm`, `sqrtm` or `fractional_matrix_power` of `scipy.linalg`. Values tie if they differ by less than 1e-11 of the largest (4e-6 in `float32`). One tied value by itself is a kink, and gets its slope along LAPACK's vector. |
| Defective and singular matrices | Refused are the eigenvalues of a Jordan block, unless rounding has split them and the result treats them alike; a repeated root in `np.roots`; the factors of `qr` and `lu` after a dependent column, unless they do not affect the result, as in `r.T @ r`; `logm`, `sqrtm` and Sylvester equations at a singular point; and an iterative solve whose transposed system has no solution. `pinv` and `lstsq` hold the rank fixed. |
| Ties in forward mode and at second order | See [higher-order.md](higher-order.md#ties-in-decompositions). |
| Second derivatives at kinks | The conventions for kinks apply to each step, so `np.linalg.norm(r) ** 2` and `abs(r) ** 2` have a second derivative of zero where `r` is exactly zero. Write `np.sum(r**2)`. |
| Second derivatives of `det` | At a nearly singular matrix they use its minors, whose memory grows as the fourth power of its order. |
| Sparse matrices | An active matrix keeps its stored zeros, since they have derivatives, even through `eliminate_zeros`. It equals SciPy's, but may have a larger `nnz`. Those zeros show in `.data`, and give NaN where a matrix product meets an infinity. |
| Speed of `np.cross` | Two plane vectors give one axis fewer, so it is compiled only in code that changes none of its arguments and has none with a last axis of length 2. Elsewhere, code that indexes the product or uses it with `@` runs in the slower dynamic form. `np.linalg.cross` has no such limit. |
| Forms of call | An option that a rule does not handle is refused, never ignored. Examples are `mode="raw"` in `qr`, Cauchy's weight in `quad`, and an iterative solve that has not converged. |
| Bytes and files | They cannot carry a derivative, so active values are refused there. The last table has the names. |
"""  # noqa: E501

STATUS = {
    registry.Rule: "differentiated",
    registry.Composite: "differentiated",
    registry.NonDifferentiable: "constant",
    registry.PassThrough: "passes through",
    registry.Refused: "refused",
}

# Only some supported versions of Python or NumPy have these. Listed apart, they keep the page the same.
IN_SOME_VERSIONS = (
    *("itertools.batched", "math.fma", "math.sumprod"),
    *("numpy.in1d", "numpy.row_stack", "numpy.trapz", "numpy.ndarray.tostring"),
    "scipy.sparse.linalg.funm_multiply_krylov",
)
# Whole modules and classes that only move references. Their members differ between versions.
_WHOLE = ("heapq", "list", "tuple", "deque", "set", "frozenset", "dict", "OrderedDict", "defaultdict")
_WHOLE += ("SimpleNamespace", "mappingproxy", "ContextVar", "SimpleQueue", "object")
_MORE_MODULES = ("cmath", "numpy.lib.stride_tricks", "operator", "functools", "itertools", "collections")
_MORE_MODULES += ("heapq", "bisect", "dataclasses", "types", "weakref", "logging", "time", "warnings")


def _public_names():
    """Each callable's names in the first module that has it. A package comes before its submodules."""
    found = {}
    subjects = dict.fromkeys([*topics.TOPICS, *_MORE_MODULES])
    for module in sorted(subjects, key=lambda name: name.count(".")):
        try:
            members = vars(importlib.import_module(module))
        except ImportError:
            continue
        for name in members.get("__all__") or [name for name in members if name[0] != "_"]:
            owner, names = found.setdefault(id(members.get(name)), (module, []))
            if owner == module:
                names.append(name)
    return found


def _own_name(function, public):
    """For what no module exports: the class of a method, or else the module that defines it."""
    cls, _, name = getattr(function, "__qualname__", type(function).__qualname__).rpartition(".")
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None) or function
    module = getattr(owner, "__name__" if isinstance(owner, ModuleType) else "__module__", None) or "builtins"
    # Which of the two defines `__call__` depends on the version of SciPy.
    cls = "PPoly" if cls == "_PPolyBase" else cls
    if exported := public.get(id(vars(sys.modules[module]).get(cls))):
        module = exported[0]
    module = module.lstrip("_").partition("._")[0]
    return f"{module}.{cls}".removeprefix("builtins.") if cls else module, [name]


def listing():
    """`(owner, name, entry, function)` for each entry, except those for pullback's own functions."""
    public = _public_names()
    for function, entry in registry.entries().items():
        if not str(getattr(function, "__module__", "")).startswith("pullback"):
            owner, names = public.get(id(function)) or _own_name(function, public)
            whole = owner.rpartition(".")[2] in _WHOLE and isinstance(entry, registry.PassThrough)
            for name in ["*"] if whole else names:
                if f"{owner}.{name}" not in IN_SOME_VERSIONS:
                    yield owner, name, entry, function


def _code(names):
    return ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))


def _rank(owner):
    """NumPy first, then SciPy, then Python's own."""
    return not owner.startswith("numpy"), not owner.startswith("scipy"), owner.lower()


def forms(function, entry):
    if isinstance(entry, registry.Composite):
        return "inlined"
    if not entry.typed:
        return "-"
    cores = (scalar_ops.FUNCTIONS, scalar_ops.OPERATORS, scalar_ops.ON_BOOLEANS, scalar_ops.POWERS)
    is_core = any(function in each for each in cores) or expansion_of(function) or scalar_ops.is_external(function)
    has_tangent = not isinstance(entry, registry.Rule) or entry.tangent_rule or entry.decomposition
    reached = {
        "static": True,
        "forward": has_tangent,
        "kernel": is_core or entry.decomposition or formulas_for(function),
    }
    return ", ".join(form for form, holds in reached.items() if holds)


def render():
    cells, reasons = defaultdict(set), defaultdict(set)
    for owner, name, entry, function in listing():
        cells[owner, STATUS[type(entry)], forms(function, entry)].add(name)
        if isinstance(entry, registry.Refused):
            reasons[entry.reason, entry.remedy].add(f"{owner}.{name}")
    lines = [
        HEAD,
        "## Functions and methods\n",
        "| Module or class | Status | Forms | Names |",
        "| --- | --- | --- | --- |",
    ]
    order = list(STATUS.values())
    for owner, status, reached in sorted(
        cells, key=lambda key: (_rank(key[0]), order.index(key[1]), -len(key[2]), key)
    ):
        lines.append(f"| `{owner}` | {status} | {reached} | {_code(cells[owner, status, reached])} |")
    note = f"`*` stands for all members. In some versions there are also {_code(IN_SOME_VERSIONS)}."
    lines += ["", textwrap.fill(note, 115), "", "## Why some are refused\n"]
    lines += ["| Names | Reason | What to do |", "| --- | --- | --- |"]
    lines += [f"| {_code(names)} | {reason} | {remedy} |" for (reason, remedy), names in sorted(reasons.items())]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
