"""Names each temporary after what it holds."""

from __future__ import annotations

import operator

import numpy as np

from pullback import ir
from pullback.ir import Const, Operand, Role, Var, number_of
from pullback.support import masked

_LONGEST = 20
# For an operator: the word between the names of its operands, and the name if they have none.
_WORDS: dict[object, tuple[str, str]] = {
    operator.add: ("_plus_", "total"),
    operator.sub: ("_minus_", "difference"),
    operator.mul: ("_", "product"),
    operator.matmul: ("_", "product"),
    operator.truediv: ("_over_", "ratio"),
    operator.pow: ("_to_", "power"),
    **dict.fromkeys((operator.lt, operator.le), ("_below_", "is_below")),
    **dict.fromkeys((operator.gt, operator.ge), ("_above_", "is_above")),
    operator.eq: ("_equals_", "is_equal"),
    operator.ne: ("_differs_from_", "differs"),
}
_FUNCTIONS: dict[object, str] = {
    operator.neg: "minus",
    np.linalg.solve: "solution",
    np.concatenate: "joined",
    np.stack: "stacked",
    np.arange: "positions",
    np.absolute: "abs",
    masked.times: "product",
    masked.dot: "product",
    masked.over: "ratio",
    operator.getitem: "part",
}


def name_temporaries(function: ir.Function) -> None:
    """They get hints, but stay temporaries."""
    for op in ir.walk(function.body):
        for var in op.defined():
            if not var.hint and var.role is Role.VALUE:
                var.hint = _hint(op)


def name_calls(function: ir.Function) -> None:
    """In a pullback: each `back` after the value that it is for, and what that gives after the parameters."""
    calls = {op.back: op for op in ir.walk(function.body) if isinstance(op, ir.Call) and op.back}
    for back, op in calls.items():
        if back:
            back.hint = f"{_first(op.function.name.strip('_'), 'helper')}_back"
        if (
            back
            and len(op.results) == 1
            and op.results[0].named
            and sum(x.function is op.function for x in calls.values()) > 1
        ):
            back.hint = f"{op.results[0].hint}_back"
    for each in ir.walk(function.back.body if function.back else []):
        if isinstance(each, ir.Invoke) and (call := calls.get(each.back.subject)) and call.function.back:
            for var, given in zip(each.results, call.function.back.results, strict=True):
                if var.subject is var and not var.hint and isinstance(given, Var) and given.subject.hint:
                    var.hint = "d" + given.subject.hint


def _word(operand: Operand) -> str:
    if isinstance(operand, Const):
        return str(operand.value) if type(operand.value) is int and operand.value >= 0 else ""
    return operand.hint if isinstance(operand, Var) else ""


def _first(*names: str) -> str:
    return next((name for name in names if name.isidentifier() and len(name) <= _LONGEST), "")


def _hint(op: ir.Op) -> str:
    match op:
        case ir.Call():
            return _first(f"{op.function.name.strip('_')}_out", "result")
        case ir.Load(base=base):
            part = _word(op.index) if op.index else "T"
            return _first(f"{base.hint}_{part or 'part'}" if base.hint else "", "part")
        case ir.CustomVJP(values=[value]):
            return value.hint
        case ir.Copy():
            return "chosen"
        case ir.Apply(args=(left, right)) if op.function in _WORDS:
            between, otherwise = _WORDS[op.function]
            a, b = _word(left), _word(right)
            if op.function is operator.pow and b == "2":
                return _first(f"{a}_squared" if a else "", "square")
            if op.function is operator.mul and any(isinstance(each, Const) for each in op.args):
                return _first(f"scaled_{a if isinstance(left, Var) else b}".rstrip("_"), "scaled")
            is_plain = all(isinstance(each, Const) or (isinstance(each, Var) and each.named) for each in op.args)
            joins = a and b and (is_plain or op.function is operator.matmul)
            return _first(("one" if a == "1" else a) + between + b if joins else "", otherwise)
        case ir.Apply(args=(Var() as whole, Const(value=key))) if op.function in (getattr, operator.getitem):
            return _first(f"{whole.hint}_{key}" if whole.hint else "", "part")
        case ir.Apply(args=(Var() as value,)) if op.function in (int, float):
            return value.hint
        case ir.Apply(unpacks=True) if all(
            number_of(var).only_dtypes("i") and number_of(var).is_array for var in op.results
        ):
            return "index"
        case ir.Apply() if op.function is operator.not_:
            return _first(f"not_{_word(op.args[0]).removesuffix('_out')}", "is_false")
        case ir.Apply() if op.function is np.transpose:
            return _first(f"{_word(op.args[0])}_T".lstrip("_"), "transposed")
        case ir.Apply():
            name = _FUNCTIONS.get(op.function) or str(
                getattr(op.function, "__name__", getattr(op.function, "name", ""))
            ).strip("_")
            first = op.args[0] if op.args and op.function is not operator.getitem else None
            is_named = isinstance(first, Var) and first.named and bool(number_of(first).members)
            return _first(
                f"{name}_{_word(first)}" if first and is_named and _word(first) else "",
                f"{name}_out" * (op.function not in _FUNCTIONS),
                name,
                name.rpartition("_")[2],
            )
    return ""
