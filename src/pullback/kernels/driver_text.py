"""The code that calls a kernel. It runs on every call, so it is generated, and leaves what is rare to `Driver`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gast
import numpy as np

from pullback.errors import NotStatic
from pullback.ir import nodes as ir
from pullback.ir.nodes import Const, Operand, Pack, Var, number_of
from pullback.ir.types import ListOf
from pullback.kernels.arithmetic import EXACT_FLOATS, has_tag
from pullback.kernels.scalarising.functions import Scalarised, Signature
from pullback.kernels.vocabulary import TAGS, is_complex
from pullback.kernels.writing import Text
from pullback.syntax import build, printing
from pullback.transform.reverse import Convention
from pullback.transform.spelling import Speller


@dataclass
class Plan:
    """A function, and the kernel that does its work for one signature. Sets hold positions of parameters."""

    function: ir.Function
    calling: Convention
    signature: Signature
    scalarised: Scalarised
    text: Text
    written: set[int]
    # Arrays that the reverse kernel reads, and that the caller may change first.
    copied: set[int]
    # A test of the arguments, true if they call for the kernel for large arrays instead. It may be empty.
    outgrown: str


def length_text(length: Operand, scalarised: Scalarised) -> str:
    """A length of a result in terms of the arguments `a0`, `a1` and so on."""
    function, speller = scalarised.function, Speller()
    makers = {var: op for op in function.body if isinstance(op, ir.Apply) for var in op.results}

    def spelled(operand: Operand) -> Operand:
        if isinstance(operand, Const):
            return operand
        if isinstance(operand, Pack):
            return Pack(operand.form, tuple(map(spelled, operand.items)))
        made = Var(operand.type)
        if operand in function.params:
            # A narrow integer would wrap in arithmetic, and leave the kernel a buffer that is too small.
            name = f"a{function.params.index(operand)}"
            names[made.name] = f"int({name})" if number_of(operand).is_scalar else name
        elif operand in makers and all(
            number_of(var).only_dtypes("bi") for var in ir.variables(makers[operand].args, False)
        ):
            op = ir.Apply(function.line, [], makers[operand].function, tuple(map(spelled, makers[operand].args)))
            names[made.name] = f"({text(speller.application(op))})"
        else:
            raise NotStatic("the size of a result depends on data")
        return made

    def text(node: Any) -> str:
        for part in build.walk(node):
            if getattr(part, "id", None) in names:
                part.id = names[part.id]
        return printing.to_source([gast.Expr(node)]).strip()

    names: dict[str, str] = {}
    return text(speller.operand(spelled(length)))


def driver_text(plan: Plan) -> str:
    return "\n".join(_Writer(plan).lines())


def _listed(names: Sequence[str]) -> str:
    return "".join(f"{name}, " for name in names)


class _Writer:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.params, self.inner = plan, plan.function.params, plan.scalarised.function.params
        self.args = [f"a{at}" for at in range(len(self.params))]
        self.outputs = {var: self.inner.index(buffer) for var, (buffer, _) in plan.scalarised.outputs.items()}

    def lines(self) -> list[str]:
        body = [*self.checks("run", self.args), *self.forward(), *self.back()]
        lines = [f"def run({_listed(self.args)}):", *(f"    {line}" for line in body)]
        return lines + (self.whole() if self.plan.text.is_whole and self.plan.text.has_reverse else [])

    def whole(self) -> list[str]:
        buffers, count = [f"d{at}" for at in self.plan.calling.buffers], len(self.plan.calling.values)
        values = [f"v{at}" for at in range(count)]
        checks = [line.replace("MISS", "None") for line in self.checks("whole", [*self.args, *buffers])]
        body = [*checks, *self.forward(), *self.spare("used")]
        body += [f"{_listed(values)}has_nan, = reverse({self.leading(['1.0'])}{_listed(buffers)}1)"]
        failures = " or ".join(["has_nan", *(f"{each} != {each}" for each in values)])
        body += [f"return None if {failures} else (result, {_listed(values)})"]
        return [f"def whole({_listed([*self.args, *buffers])}):", *(f"    {line}" for line in body)]

    def spare(self, used: str) -> list[str]:
        factor = self.plan.text.work_factor
        return [f"spare = self.scratch({factor} * {used} + 64)"] if factor else []

    def leading(self, seeds: list[str]) -> str:
        """The reverse function's arguments before the buffers."""
        text = self.plan.text
        memory = ["lease.memory[0]" if text.has_memory else "NONE", "spare.memory[1]" if text.work_factor else "NONE"]
        return _listed([*memory, "top", *(f"a{at}" for at in text.rereads), *seeds])

    def checks(self, function: str, args: list[str]) -> list[str]:
        tests, lines = [], []
        if self.plan.outgrown:
            call = f"self.larger().{function}({_listed(args)})"
            lines.append(f"if ({self.plan.outgrown}) and self.larger(): return {call}")
        for at, (var, form) in enumerate(zip(self.params, self.plan.signature, strict=True)):
            if form is not None:
                tests += [f"a{at}.flags.c_contiguous"] * form.is_contiguous
                tests += [f"a{at}.shape[{axis}] == {length}" for axis, length in enumerate(form.lengths) if length]
                lines += [f"if not a{at}.flags.writeable: return None"] * (at in self.plan.written)
            if is_complex(var):
                lines.append(f"a{at} = pairs(a{at})")
            elif isinstance(var.type, ListOf):
                lines.append(f"a{at} = np.array(a{at}, float)")
            elif has_tag(var) and number_of(var).has_dtype("i"):
                lines.append(f"if not isinstance(a{at}, float) and not abs(a{at}) < {EXACT_FLOATS}: return None")
        return [*([f"if not ({' and '.join(tests)}): return MISS"] if tests else []), *lines]

    def forward(self) -> list[str]:
        plan, scalarised = self.plan, self.plan.scalarised
        # `classed` gives up, once the kernel has run, on an integer that has outgrown a float.
        is_classed = any(has_tag(each) and number_of(each).has_dtype("i") for each in plan.function.results)
        originals = _listed([f"a{at}.copy()" for at in sorted(plan.written) if plan.text.fails_late or is_classed])
        attempt = [f"a{len(self.params)} = self.room"] if scalarised.room else []
        for var, at in self.outputs.items():
            lengths = [length_text(length, scalarised) for length in scalarised.outputs[var][1]]
            if is_complex(var):
                attempt.append(f"a{at} = pairs(z{at} := np.empty(({_listed(lengths[:-1])}), complex))")
            else:
                attempt.append(f"a{at} = np.empty(({_listed(lengths)}), dtype{at})")
        attempt += ["lease = Lease(pool)", "tape, work = lease.memory"] * plan.text.has_memory
        tags = [f"TAGS.get(type(a{at}), 14)" for at, var in enumerate(self.inner) if has_tag(var)]
        results, targets = [], ["top", "used"]
        for at, result in enumerate(plan.function.results):
            if result in self.outputs:
                classes = {kind.cls for kind in number_of(result).kinds}
                taking = "" if np.ndarray in classes else "[()]" if np.complex128 in classes else ".item()"
                results.append(f"{'z' if is_complex(result) else 'a'}{self.outputs[result]}{taking}")
                continue
            targets += [f"r{at}", f"t{at}"]
            results.append(f"classed(r{at}, t{at}, classes{at})" if has_tag(result) else f"class{at}(r{at})")
            if has_tag(result) and any(kind.cls is np.float64 for kind in number_of(result).kinds):
                results[-1] = f"(float64(r{at}) if t{at} == {TAGS[np.float64]} else {results[-1]})"
        given = _listed([*(f"a{at}" for at in range(len(self.inner))), *tags])
        attempt += [f"{_listed(targets)} = forward(tape, work, {given})"]
        attempt += [f"result = {results[0] if len(results) == 1 else f'({_listed(results)})'}", "break"]
        return [
            f"originals = ({originals})",
            "tape = work = NONE",
            "while True:",
            "    try:",
            *(f"        {line}" for line in attempt),
            "    except (ValueError, ArithmeticError, MemoryError, BufferError, IndexError) as error:",
            f"        if not self.recover(error, ({_listed(self.args)}), originals, work): return None",
        ]

    def back(self) -> list[str]:
        plan, calling, text = self.plan, self.plan.calling, self.plan.text
        if not text.has_reverse:
            return ["return result, None"]
        lines = [f"a{at} = keep(a{at})" for at in text.rereads if at in plan.copied]
        lines += ["lease.top, lease.used = top, used"] if text.has_memory else []
        seeds, scalars, outputs, body = [f"s{at}" for at in calling.seeds], [], [], []
        for at in calling.seeds:
            result = plan.function.results[at]
            if result not in self.outputs:
                scalars.append(f"s{at}")
                continue
            position = self.outputs[result]
            copy = True if position in text.changed else None
            body += [f"s{at} = pairs(np.conj(s{at}))"] * is_complex(result)
            outputs.append(f"np.array(s{at}, dtype{position}, order='C', copy={copy})")
        buffers = [f"d{at}" for at in calling.buffers]
        lists = [at for at in calling.buffers if isinstance(self.params[at].type, ListOf)]
        fits = [f"d{at}.flags.c_contiguous and d{at}.dtype is dtype{at}" for at in calling.buffers]
        owners = ", ".join(f"id({each} if {each}.base is None else {each}.base)" for each in buffers)
        fits += [f"len({{{owners}}}) == {len(buffers)}"] if len(buffers) > 1 else []
        body += self.spare("lease.used")
        paired = [at for at in calling.values if is_complex(self.params[at])]
        body += [f"d{at} = np.zeros(2)" for at in paired]
        trailing = _listed([*buffers, *(f"d{at}" for at in paired), *outputs, *["0"] * text.is_whole])
        call = f"(self.careful_reverse if careful else reverse)({self.leading(scalars)}{trailing})"
        if buffers:
            shapes = _listed([f"len(a{at})" if at in lists else f"d{at}.shape" for at in calling.buffers])
            slow = f"self.indirectly(lambda {_listed(buffers)}: {call}, ({_listed(buffers)}), ({shapes}))"
            is_indirect = lists or any(is_complex(self.params[at]) for at in calling.buffers)
            call = slow if is_indirect else f"{call} if {' and '.join(fits)} else {slow}"
        places = itertools.count()
        values = [
            f"d{at}.view(complex)[0].conj()" if at in paired else f"found[{next(places)}]" for at in calling.values
        ]
        body += [f"found = {call}", f"return {values[0]}" if len(values) == 1 else f"return ({_listed(values)})"]
        header = f"def back({_listed([*seeds, *buffers])}careful=False):"
        return [*lines, header, *(f"    {line}" for line in body), "return result, back"]
