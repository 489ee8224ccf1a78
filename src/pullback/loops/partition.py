"""Chooses the runs of operations that become kernels. One that cannot be compiled costs only its own loop."""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.ir import Const, Var, number_of
from pullback.ir.types import ListOf
from pullback.loops import cost, scalar_ops
from pullback.loops.adjoint_check import has_scalar_adjoint
from pullback.loops.effort import UNBOUNDED, Effort
from pullback.loops.layouts import MISLAID, Layouts
from pullback.loops.probe import Sizes
from pullback.loops.recursion.parts import outline_parts
from pullback.loops.samplers import is_generator
from pullback.loops.scalarise import unions
from pullback.loops.scalarise.calls import GUESSED
from pullback.loops.scalarise.draws import is_draw
from pullback.loops.scalarise.expansions import EXPANSIONS, ORDER_DEPENDENT
from pullback.loops.scalarise.functions import ArraySignature, Signature, has_signature, scalarise
from pullback.loops.scalarise.products import MOST_WITHOUT_BLAS, can_call_blas, dot, product
from pullback.loops.scalarise.scalars import TooLarge
from pullback.loops.scalarise.special import expansion_of
from pullback.loops.scalarise.splitting import can_split
from pullback.loops.scalarise.variables import Unsupported
from pullback.passes.aliases import Hazards
from pullback.passes.decompose import parts_of
from pullback.passes.exactness import mark_exact
from pullback.support import checks

_STRUCTURAL = (len, np.size, operator.getitem, list, checks.require_shape, checks.is_of_type, checks.is_fractional)
_MOST_ROUNDS = 30
# However long compiling may take, only so many kernels are made, and only so long is spent on optimising them.
_MOST_KERNELS, _MOST_OPTIMISING = 10, 20.0
# A kernel that runs once is not made for less than this share of the time.
_LEAST_SHARE = 0.01
_COSTLY = "compiling it would take longer than it is likely to save"
_LARGE = 256


class Planner:
    def __init__(
        self,
        entry: ir.Function,
        hazards: Hazards,
        sizes: Sizes,
        active: set[Var] | None,
        leaving: list[ir.Operand],
        budget: float,
    ) -> None:
        """`leaving` are the values that go on to more differentiated code. `budget` is the seconds for compiling."""
        mark_exact(entry, leaving)
        self.hazards, self.sizes, self.active, self.budget = hazards, sizes, active, budget
        ops = ir.all_ops(entry)
        self.layouts = Layouts(entry, hazards)
        self._widens = any(map(_widens, ops))
        self.obstacles = {op: reason for op in ops if (reason := self._obstacle(op))}
        # A guessed type must be checked before the value enters a kernel.
        outside = {var for op in self.obstacles for var in op.defined()}
        tests = (op for op in ops if isinstance(op, ir.Apply) and op.function is checks.is_of_type)
        self.obstacles |= {op: GUESSED for op in tests if op.args[0] in outside}
        self._efforts: dict[tuple[ir.Op, ...], Effort] = {}
        # The parts that are not to be optimised, and how long all will take to make.
        self.hasty, self.seconds = set[ir.Function](), 0.0
        # The outermost operations that do not fit the budget, and how long the largest part with them would take.
        self._forgone: dict[ir.Op, bool] = {}
        self.forgone_seconds = 0.0
        self.total = cost.seconds_in_python(entry.body, sizes)
        self._steps: dict[ir.Op, float] = {}
        self._appends: dict[Var, float] = defaultdict(float)
        self._count_steps(entry.body, 1)
        for _ in range(_MOST_ROUNDS):
            self.entry, self.parts = outline_parts(entry, self._groups)
            if all([self._try(part) for part in self.parts]) and self._fit_budget():
                return
        self.entry, self.parts = entry, []

    def _count_steps(self, block: ir.Block, steps: float) -> None:
        for op in block:
            self._steps[op] = steps
            if isinstance(op, ir.Append):
                self._appends[op.base] += steps
            for inner in op.blocks():
                self._count_steps(inner, steps * self.sizes.steps.get(op, 1))

    def _saving(self, ops: ir.Block) -> float:
        return self._steps.get(ops[-1], 1) * cost.seconds_in_python(ops, self.sizes)

    def is_large(self, part: ir.Function) -> bool:
        return any(self.sizes.elements(op) >= cost.LARGE for op in ir.all_ops(part))

    def _fit_budget(self) -> bool:
        """Those that save most come first. It is false if any had to go."""
        ranked = sorted(self.parts, key=lambda part: -self._saving(part.body))
        efforts = {part: self._efforts[tuple(part.body)] for part in ranked}
        kept, self.seconds = list[ir.Function](), 0.0
        for part, effort in efforts.items():
            runs_once = self._steps.get(part.body[-1]) == 1 and not any(
                isinstance(x, ir.Loop | ir.Call) for x in ir.walk(part.body)
            )
            if kept and runs_once and self.budget < math.inf and self._saving(part.body) < _LEAST_SHARE * self.total:
                self.obstacles |= dict.fromkeys(part.body, _COSTLY)
            elif len(kept) == _MOST_KERNELS:
                self.obstacles |= dict.fromkeys(ir.walk(part.body), _COSTLY)
            elif self.seconds + effort.hasty > self.budget:
                self._forgo(part, effort)
            else:
                kept.append(part)
                self.seconds += effort.hasty
        self.hasty = set(kept)
        for part in kept:
            if self.seconds + (more := efforts[part].optimised - efforts[part].hasty) <= min(
                self.budget, _MOST_OPTIMISING
            ):
                self.hasty.remove(part)
                self.seconds += more
        return len(kept) == len(ranked)

    def _forgo(self, part: ir.Function, effort: Effort) -> None:
        """The loops in it may still be kernels of their own."""
        straight = [op for op in part.body if not any(isinstance(each, ir.Loop) for each in ir.walk([op]))]
        self.obstacles |= dict.fromkeys(straight or part.body, _COSTLY)
        for op in (op for op in part.body if op not in self._forgone):
            self._forgone |= {each: each is op for each in ir.walk([op])}
        self.forgone_seconds = max(self.forgone_seconds, effort.optimised)

    @property
    def is_short_of_budget(self) -> bool:
        """Whether most of the time would stay in Python for lack of it."""
        lost = sum(self._saving([op]) for op, is_outermost in self._forgone.items() if is_outermost)
        regained = sum(self._saving(part.body) for part in self.parts if part.body[-1] in self._forgone)
        return lost - regained > self.total / 2

    def reason(self, op: ir.Op) -> str:
        """Why an operation is in no kernel."""
        alike = (text for each, text in self.obstacles.items() if each.line == op.line)
        return self.obstacles.get(op) or next(alike, "") or "there is too little work around it that can be compiled"

    def escaping(self, part: ir.Function) -> set[Var]:
        return {var for var in ir.variables(part.results) if self.hazards.is_returned(var)}

    def signature(self, part: ir.Function) -> Signature:
        """From the dry run. For an array that it did not reach, no length is assumed."""
        forms = []
        for var in part.params:
            example, is_array = self.sizes.examples.get(var), scalar_ops.is_array(var)
            is_array |= scalar_ops.is_complex(var) and number_of(var).is_array
            unknown = ArraySignature((None,) * (number_of(var).ndim or 0), True) if is_array else None
            forms.append(ArraySignature.of(example) if has_signature(example) else unknown)
        return tuple(forms)

    def _obstacle(self, op: ir.Op) -> str:
        if isinstance(op, ir.Call):
            if any(each.is_segment for each in ir.functions_from(op.function)):
                return "it calls a checkpointed function"
            inside = (each for each in ir.all_ops(op.function) if not isinstance(each, ir.Call))
            if inner := next(filter(None, map(self._obstacle, inside)), ""):
                return f"it calls the recursive `{op.function.name}`: {inner}"
        if isinstance(op, ir.Raise | ir.Discard):
            return ""
        if isinstance(op, ir.Apply) and any(map(unions.is_either, ir.variables(op.operands()))):
            return "" if op.function is np.ndim else self._obstacle(unions.on_arrays(op))
        values: list[ir.Operand] = [
            *op.defined(),
            *ir.variables(op.operands()),
            *(x for x in op.operands() if isinstance(x, Const) and type(x.value) is int),
        ]
        if isinstance(op, ir.Apply):
            if op.effect and not is_draw(op):
                return f"{describe(op.function)} has an effect"
            if (parts := parts_of(op)) is not None:
                inner = next(filter(None, map(self._obstacle, ir.walk(parts.body))), "")
                return inner and f"kernels do not have this form of {describe(op.function)}: {inner}"
            if op.effect:
                return ""
            is_known = expansion_of(op.function) or op.function in _STRUCTURAL or scalar_ops.scalar_function(op)
            if not (can_split(op) if any(map(scalar_ops.is_complex, values)) else is_known):
                return f"kernels do not have {describe(op.function)} for these types"
            is_external = not expansion_of(op.function) and scalar_ops.is_external(scalar_ops.scalar_function(op))
            if is_external and op.rule and not has_scalar_adjoint(op.function, len(op.args)):
                return f"kernels do not have the adjoint of {describe(op.function)}"
            if self._widens and _rounds_freely(op):
                return "it rounds in float32 as only NumPy does, and a float64 may show that"
            if EXPANSIONS.get(op.function) in (dot, product) and self._is_for_blas(op):
                return "it is a matrix product for BLAS, which kernels cannot call for this dtype or on this system"
        tests = (scalar_ops.is_scalar, scalar_ops.is_array, scalar_ops.is_list, scalar_ops.is_splittable)
        constants = [x for x in op.operands() if isinstance(x, Const) and scalar_ops.is_complex(x)]
        if not all(any(test(x) for test in tests) for each in [*values, *constants] for x in unions.alternatives(each)):
            return "a value is of a rare dtype, or not always of one shape"
        if isinstance(op, ir.CustomVJP):
            return next(filter(None, map(self._obstacle, ir.walk(op.backward))), "")
        return ""

    def _is_for_blas(self, op: ir.Apply) -> bool:
        a, b = (np.shape(self.sizes.example(arg)) for arg in op.args[:2])
        is_large = min(len(a), len(b)) > 1 and np.prod(a) * b[-1] > MOST_WITHOUT_BLAS
        return bool(is_large) and not can_call_blas(np.finfo(number_of(op.results[0]).cotangent_dtype).dtype)

    def _may_join(self, op: ir.Op) -> bool:
        if isinstance(op, ir.Copy | ir.Raise):
            return False
        return not any(each in self.obstacles for each in ir.walk([op]))

    def _groups(self, block: ir.Block) -> Iterator[ir.Op | ir.Block]:
        for joins, members in itertools.groupby(block, self._may_join):
            run = list(members)
            yield from [run] if joins and self._is_worthwhile(run) else run

    def _is_worthwhile(self, run: ir.Block) -> bool:
        ops = list(ir.walk(run))
        defined = {var for op in ops for var in op.defined()}
        stored = ir.written_roots(run) - defined
        # An array that is written to is copied first, in case the kernel bails out. A list is always converted.
        overhead = cost.COPY_SECONDS * sum(map(self.sizes.size, stored))
        overhead += cost.ITEM_SECONDS * sum(map(self._length, filter(ir.is_list, ir.free_variables(run))))
        if overhead > cost.seconds_in_python(run, self.sizes):
            return False
        on_arrays = [op for op in ops if cost.is_on_arrays(op)]
        fewest = 2 if any(self.sizes.elements(op) >= _LARGE for op in on_arrays) else 3
        return len(on_arrays) >= fewest or len(ops) >= 100 or any(isinstance(op, ir.Loop | ir.Call) for op in ops)

    def _length(self, items: Var) -> float:
        """Of a list, at most."""
        return len(self.sizes.example(items) or ()) + self._appends[items]

    def _try(self, part: ir.Function) -> bool:
        """Whether the part can be a kernel. If not, its obstacle is noted."""
        if tuple(part.body) in self._efforts:
            return True
        if mislaid := self.layouts.mislaid(part, self.signature(part)):
            makers = (op for op in ir.walk(part.body) if not mislaid.isdisjoint(op.defined()))
            self.obstacles |= dict.fromkeys(makers, MISLAID)
            return False
        if shared := {x for x in (*part.params, *part.results) if ir.is_list(x) and scalar_ops.is_complex(x)}:
            users = (
                x for x in ir.walk(part.body) if not shared.isdisjoint([*x.defined(), *ir.variables(x.operands())])
            )
            self.obstacles |= dict.fromkeys(users, "a list of complex numbers is shared with other code")
            return False
        try:
            for var in (*part.params, *ir.variables(part.results)):
                self._check_boundary(part, var)
            found = scalarise(part, self.signature(part), self.escaping(part), self.budget, active=self.active)
        except TooLarge:
            self._forgo(part, UNBOUNDED)
            return False
        except NotStatic as reason:
            loops = [op for op in part.body if isinstance(op, ir.Loop)]
            culprit = (
                reason.op if isinstance(reason, Unsupported) else loops[0] if loops else part.body[len(part.body) // 2]
            )
            self.obstacles[culprit] = str(reason)
            if isinstance(culprit, ir.Load) and culprit.is_view:
                # Any part that uses a view makes it again.
                users = (op for op in ir.walk(part.body) if culprit.result in ir.variables(op.operands()))
                self.obstacles |= dict.fromkeys(users, str(reason))
            return False
        self._efforts[tuple(part.body)] = Effort.of(found.function, self.is_large(part))
        return True

    def _check_boundary(self, part: ir.Function, var: Var) -> None:
        found = number_of(var)
        if isinstance(var.type, ListOf):
            fits = scalar_ops.is_list(var)
        elif scalar_ops.is_complex(var):
            if not (fits := found.only_dtypes("c")):
                raise Unsupported(
                    _first_use(part, var), "a number that may be real or complex is shared with other code"
                )
        else:
            fits = scalar_ops.is_scalar(var) or (scalar_ops.is_array(var) and found.is_array)
            fits |= unions.is_either(var) and var not in part.params
        fits |= is_generator(var) and var in part.params
        if self.sizes.size(var) > 64 and var in part.results and _makes_view(maker := _first_use(part, var)):
            raise Unsupported(maker, "NumPy makes this view for nothing, where a kernel would hand out a copy")
        if not fits:
            raise Unsupported(
                _first_use(part, var),
                "an array without axes, or a value that is only at times an array, is shared with other code",
            )


def _is_single(operand: ir.Operand) -> bool:
    return any(kind.dtype == np.float32 for kind in number_of(operand).members)


def _widens(op: ir.Op) -> bool:
    results = [op.base] if isinstance(op, ir.Store) else op.defined() if isinstance(op, ir.Apply) else []
    is_wide = any(number_of(var).only_dtypes("f") and not _is_single(var) for var in results)
    return is_wide and any(map(_is_single, ir.variables(op.operands(), shapes=False)))


def _rounds_freely(op: ir.Apply) -> bool:
    """Whether a float32 result depends on how it is computed, as with a long sum or `exp`."""
    is_inexact = cost.in_kernel(op) > cost.DIVISION or op.function in scalar_ops.POWERS
    return any(map(_is_single, op.results)) and (is_inexact or expansion_of(op.function) in ORDER_DEPENDENT)


def _makes_view(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.may_view


def _first_use(part: ir.Function, var: Var) -> ir.Op:
    return next(op for op in ir.walk(part.body) if var in op.defined() or var in ir.variables(op.operands()))
