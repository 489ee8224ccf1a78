"""Writes a loop's two passes as scalar code for Numba, with Python's meaning kept.

Wherever Python and machine arithmetic could part (an index out of range, a big integer, a division by zero, a
domain error) the forward kernel raises, and the loop runs again in Python. Saved values go on one flat tape.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import gast
import numpy as np

from pullback.errors import NotStatic
from pullback.ir import nodes as ir
from pullback.ir.nodes import Const, Operand, Var, number_of, unique
from pullback.kernels.eligibility import DIVISIONS, FUNCTIONS, INTEGER_LIMIT, POWERS, index_parts
from pullback.syntax import build, folding
from pullback.syntax.build import Node
from pullback.transform import modules, naming, simplify
from pullback.transform.forward import ForwardWriter, assigned_names, read_names
from pullback.transform.functions import Context, flat_passes
from pullback.transform.reverse import Convention
from pullback.transform.spelling import Speller

# A variable that may be of several classes has a tag. Its bits say: float, NumPy's, and not boolean.
TAGS: dict[type, int] = {bool: 0, np.bool_: 2, int: 4, float: 5, np.int64: 6, np.float64: 7}
_EXACT_FLOATS = 2.0**53
_LARGEST = float(np.finfo(float).max)
_TAPE = ("tape", "tape_ints")
_ROUNDING = {math.floor: np.floor, math.ceil: np.ceil, math.trunc: np.trunc, round: np.rint, int: np.trunc}
_STRONG_ZERO = {
    "times": "def times(a, b):\n    c = a * b\n    return 0.0 if c != c and (a == 0 or b == 0) else c\n",
    "over": "def over(a, b):\n    c = a / b\n    return 0.0 if c != c and (a == 0 or math.isinf(b)) else c\n",
}


def has_tag(operand: Operand) -> bool:
    return len(number_of(operand).kinds) > 1


def _tag(operand: Operand) -> Node:
    if isinstance(operand, Var) and has_tag(operand):
        return build.name(f"class_of_{operand.name}")
    (kind,) = number_of(operand).kinds
    return build.constant(TAGS.get(kind.cls, TAGS[np.int64]))


def _may_be_python(*operands: Operand) -> bool:
    return all(any(kind.cls in (float, int, bool) for kind in number_of(each).kinds) for each in operands)


def _give_up_if(template: str, **values: Node) -> list[Node]:
    return build.statements(f"if {template}: raise ValueError", **values)


def _within(value: Node, limit: float) -> list[Node]:
    return _give_up_if("not abs(value) <= limit", value=value, limit=build.constant(limit))


class KernelWriter(ForwardWriter):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.variables = {var.name: var for var in self.residuals.own}
        self.counters = {op.index for op in self.residuals.makers.values() if isinstance(op, ir.Loop)}

    def as_float(self, operand: Operand) -> Node:
        node = self.speller.operand(operand)
        if isinstance(operand, Const):
            return self.speller.constant(float(operand.value))
        return node if number_of(operand).has_dtype("f") else self.speller.call(float, node)

    def write_apply(self, op: ir.Apply) -> list[Node]:
        if op.function in (len, operator.getitem):
            return super().write_apply(op)
        (result,), function, args = op.results, op.function, op.args
        name, found, value = build.name(result.name), number_of(result), self.speller.application(op)
        before: list[Node] = []
        after: list[Node] = []
        if function is np.size:
            value = build.attribute(self.speller.operand(args[0]), "size")
        elif function in _ROUNDING and number_of(args[0]).has_dtype("f"):
            before = _within(self.speller.operand(args[0]), INTEGER_LIMIT)
            value = self.speller.call(int, self.speller.call(_ROUNDING[function], self.speller.operand(args[0])))
        elif function in _ROUNDING:
            value = self.speller.call(int, self.speller.operand(args[0]))
        elif function in POWERS:
            value, after = self._power(op, name)
        elif function in DIVISIONS:
            before = self._division_checks(op)
        elif getattr(function, "__module__", None) == "math" and found.has_dtype("f"):
            callee = np.fmod if function is math.fmod else function
            value, after = self.speller.call(callee, *map(self.as_float, args)), _within(name, _LARGEST)
        elif found.only_dtypes("i") and function is operator.mul:
            before = _within(
                build.expression("a * b", a=self.as_float(args[0]), b=self.as_float(args[1])),
                INTEGER_LIMIT / 2,
            )
        elif found.only_dtypes("i") and function in (operator.add, operator.sub) and not self._is_nearby_index(op):
            after = _within(name, INTEGER_LIMIT - 1)
        return [*before, build.assign(name, value), *after, *self._tag_of_result(op)]

    def _is_nearby_index(self, op: ir.Apply) -> bool:
        """Whether this is a loop's counter and a small literal, which cannot overflow."""
        is_small = [isinstance(arg, Const) and abs(arg.value) < 2**31 for arg in op.args]
        return any(is_small) and not self.counters.isdisjoint(op.args)

    def _power(self, op: ir.Apply, name: Node) -> tuple[Node, list[Node]]:
        base, exponent = op.args
        found = number_of(op.results[0])
        small = isinstance(exponent, Const) and type(exponent.value) is int and 0 <= exponent.value <= 64
        value = build.expression(
            "a ** b",
            a=self.as_float(base),
            b=self.speller.operand(exponent) if small else self.as_float(exponent),
        )
        if found.only_dtypes("i"):
            checks = _within(value, _EXACT_FLOATS) + _give_up_if("b < 0", b=self.speller.operand(exponent))
            return build.expression("a ** b", a=self.speller.operand(base), b=self.speller.operand(exponent)), checks
        may_raise = op.function is math.pow or (op.function is not np.power and _may_be_python(base, exponent))
        return value, _within(name, _LARGEST) if may_raise else []

    def _division_checks(self, op: ir.Apply) -> list[Node]:
        divisor, found = op.args[1], number_of(op.results[0])
        checks = []
        if (_may_be_python(*op.args) or found.has_dtype("i")) and not (isinstance(divisor, Const) and divisor.value):
            checks = _give_up_if("b == 0", b=self.speller.operand(divisor))
        if found.has_dtype("i") and found.has_dtype("f"):
            checks += _within(self.speller.operand(op.args[0]), _EXACT_FLOATS)
        return checks

    def _tag_of_result(self, op: ir.Apply) -> list[Node]:
        (result,) = op.results
        if not has_tag(result):
            return []
        tags = [TAGS[kind.cls] for kind in number_of(result).kinds]
        value = build.constant(functools.reduce(operator.and_, tags))
        for arg in op.args:
            value = folding.folded(gast.BinOp(value, gast.BitOr(), _tag(arg)))
        if op.function in POWERS:
            value = build.expression("tag | (b < 0)", tag=value, b=self.speller.operand(op.args[1]))
        mask = build.constant(functools.reduce(operator.or_, tags))
        return [build.assign(_tag(result), folding.folded(gast.BinOp(value, gast.BitAnd(), mask)))]

    def _bounds(self, op: ir.Load | ir.Store) -> list[Node]:
        checks = []
        for axis, part in enumerate(index_parts(op.index)):
            length = build.expression("x.shape[axis]", x=build.name(op.base.name), axis=build.constant(axis))
            checks += _give_up_if("not -n <= i < n", n=length, i=self.speller.operand(part))  # type: ignore[arg-type]
        return checks

    def write_load(self, op: ir.Load) -> list[Node]:
        name, value = build.name(op.result.name), self.item(op.base, op.index)
        if op.is_view or not number_of(op.result).has_dtype("iu"):
            return [*self._bounds(op), build.assign(name, value)]
        return [
            *self._bounds(op),
            build.assign(name, self.speller.call(np.int64, value)),
            *_within(self.as_float(op.result), INTEGER_LIMIT / 2),
        ]

    def write_store(self, op: ir.Store) -> list[Node]:
        return self._bounds(op) + super().write_store(op)

    def write_raise(self, op: ir.Raise) -> list[Node]:
        return build.statements("raise ValueError")

    def copies(self, pairs: list[tuple[Var, ir.Atom]]) -> list[Node]:
        moves = []
        for var, source in pairs:
            if var is not source:
                value = self.as_float(source) if number_of(var).has_dtype("f") else self.speller.operand(source)
                moves += [
                    (build.name(var.name), value),
                    *([(_tag(var), _tag(source))] if has_tag(var) else []),
                ]
        return self.all_at_once(moves)

    def _zero(self, name: str) -> Node:
        return build.constant(0.0 if self._is_float(name) else False if self._is_bool(name) else 0)

    def _is_float(self, name: str) -> bool:
        return name in self.variables and number_of(self.variables[name]).has_dtype("f")

    def _is_bool(self, name: str) -> bool:
        return name in self.variables and number_of(self.variables[name]).only_dtypes("b")

    def initialise(self, names: list[str]) -> list[Node]:
        return [build.assign(name, self._zero(name)) for name in names]

    def backwards(self, bounds: list[Node]) -> Node:
        if len(bounds) == 3:
            template = "range(a + (len(range(a, b, c)) - 1) * c, a - c, -c)"
            return build.expression(template, a=bounds[0], b=bounds[1], c=bounds[2])
        ends = [
            folding.folded(gast.BinOp(end, gast.Sub(), build.constant(1))) for end in [build.constant(0), *bounds][-2:]
        ]
        return build.expression("range(last, first, -1)", first=ends[0], last=ends[1])

    def _slot(self, name: str, offset: int) -> Node:
        place = f"top + {offset}" if offset else "top"
        return build.expression(f"{_TAPE[not self._is_float(name)]}[{place}]")

    def push(self, names: list[str]) -> list[Node]:
        if not names:
            return []
        stores = [build.assign(self._slot(name, at), build.name(name)) for at, name in enumerate(names)]
        room = build.statements(f"if top + {len(names)} > len(tape): raise MemoryError")
        return [*room, *stores, *build.statements(f"top += {len(names)}")]

    def pop(self, names: list[str]) -> list[Node]:
        loads = [build.assign(name, self._slot(name, at)) for at, name in enumerate(names)]
        return [*build.statements(f"top -= {len(names)}"), *loads] if names else []

    def link(self, op: ir.Loop, reverse: Node, saved: list[str]) -> tuple[list[Node], list[Node]]:
        before, counting = [], []
        if self.count_backwards(op, reverse):
            saved = [name for name in saved if name != op.index.name]  # type: ignore[union-attr]
        else:
            count = build.name(unique("count"))
            self.note(count.id)
            before, counting = (
                build.statements("count = 0", count=count),
                build.statements("count += 1", count=count),
            )
            reverse.iter = build.expression("range(count)", count=count)
        reverse.body[:0] = self.pop(saved)
        return before, self.push(saved) + counting


def _with_strong_zeros(statements: list[Node]) -> None:
    def replace(node: Node) -> Node | None:
        if not isinstance(node, gast.BinOp):
            return None
        left, right = build.rewrite([node.left, node.right], replace)
        exponent = folding.literal(right)
        if isinstance(node.op, gast.Pow) and not (exponent and exponent.value >= 0):
            return build.expression("float(a) ** float(b)", a=left, b=right)
        by_constant = any(
            (found := folding.literal(side)) and found.value
            for side in ((left, right) if isinstance(node.op, gast.Mult) else (right,))
        )
        if isinstance(node.op, gast.Mult | gast.Div) and not by_constant:
            return build.call(build.name("times" if isinstance(node.op, gast.Mult) else "over"), left, right)
        return gast.BinOp(left, node.op, right)

    for block in simplify.blocks(statements):
        for statement in block:
            if isinstance(statement, gast.Assign | gast.AugAssign | gast.Return):
                statement.value = build.rewrite(statement.value, replace)


def _require_compilable(statements: list[Node], speller: Speller) -> None:
    """An adjoint may call helpers that Numba does not know."""
    known = {*FUNCTIONS, range, len, np.int64}
    for node in build.walk(statements):
        if isinstance(node, gast.Call):
            is_qualified = isinstance(node.func, gast.Attribute)
            owner = speller.names.get(getattr(node.func.value, "id", "")) if is_qualified else None
            name = node.func.attr if is_qualified else getattr(node.func, "id", "")
            function = getattr(owner, name, None) if is_qualified else speller.names.get(name)
            if function not in known and name not in (*_STRONG_ZERO, "range", "len", "float", "abs"):
                raise NotStatic(f"an adjoint calls {name}")


def kernel_text(function: ir.Function, context: Context, calling: Convention, title: str) -> str:
    """A module with `{title}_forward` and, if the loop has a `back`, `{title}_reverse`. `jit` is left to the loader."""
    context = Context(context.active, context.hazards)
    speller, passes = context.speller, flat_passes(function, context, calling)
    writer = passes.write_forward(KernelWriter)
    assert isinstance(writer, KernelWriter)
    own = {*assigned_names(passes.back), *passes.back_params}
    captured = sorted(
        (name for name in read_names(passes.back) - own if simplify.is_local(name)),
        key=writer.step_names.index,
    )
    outputs = [part for result in function.results for part in (speller.operand(result), _tag(result))]
    forward = [*build.statements("top = 0"), *passes.forward, *writer.push(captured)]
    forward.append(gast.Return(build.tuple_of([build.name("top"), *outputs])))
    simplify.remove_dead(
        forward, set(), lambda each: any(name.startswith("class_of_") for name in assigned_names([each]))
    )
    params = [
        *(var.name for var in function.params),
        *(_tag(var).id for var in function.params if has_tag(var)),
    ]
    parts = [("forward", list(_TAPE), params, forward)]
    if passes.back:
        parts.append(("reverse", [*_TAPE, "top"], passes.back_params, [*writer.pop(captured), *passes.back]))
    definitions = []
    for direction, tape, names, body in parts:
        passes.simplify(body, names, set(), is_back=direction == "reverse", frees=False)
        if direction == "reverse":
            _with_strong_zeros(body)
        _require_compilable(body, speller)
        namer = naming.Namer(
            {*context.taken_names(), *_TAPE, *_STRONG_ZERO, "top", "range", "len", "abs", "float", "jit"}
        )
        final = namer.claim_all([*names, *build.names_in(body)])
        simplify.rename(body, final)
        definitions.append(
            build.function_def(f"{title}_{direction}", build.arguments([*tape, *(final[n] for n in names)]), body)
        )
        definitions[-1].decorator_list = [build.name("jit")]
    text = modules.module_text(definitions, speller, quote_all=True).body
    return "".join(f"@jit\n{helper}\n\n" for name, helper in _STRONG_ZERO.items() if f"{name}(" in text) + text
