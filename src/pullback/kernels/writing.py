"""The text of a kernel: a forward and a reverse function over scalars, with their signatures for Numba."""

from __future__ import annotations

from dataclasses import dataclass

import gast

from pullback.analysis.activity import active_variables
from pullback.analysis.aliases import Hazards
from pullback.ir import nodes as ir
from pullback.ir.nodes import Operand, Var, number_of
from pullback.kernels.arithmetic import has_tag, tag, within
from pullback.kernels.finality import Finality
from pullback.kernels.fusion import fuse_nests
from pullback.kernels.recurrences import is_serial
from pullback.kernels.scalarising.functions import Scalarised
from pullback.kernels.statements import allocator, stored_names
from pullback.kernels.stencils import vectorise_stencils
from pullback.kernels.sweeps import clear_and_check, skip_zeros
from pullback.kernels.taping import TapingWriter
from pullback.kernels.vocabulary import INTEGER_LIMIT
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.transform import modules, naming, simplify
from pullback.transform.accumulation import cotangent_name
from pullback.transform.forward import read_names
from pullback.transform.functions import Context, flat_passes
from pullback.transform.reverse import Convention

_RESERVED = {"tape", "work", "top", "range", "len", "abs", "float", "int", "bool", "min", "max", "jit"}
_RESERVED |= {"bits", "from_bits", "array_at", "address_of", "work_used"}
_RESERVED |= {"clear", "has_nan", "top_before", "gemm", "prange", "own"}
_WHOLE = "is_whole#"
_MEMORY = "float64[::1]"


@dataclass
class Text:
    """`{title}_forward(tape, work, *params, *tags)` gives `top`, the work used, and each result with its tag.

    `{title}_reverse(tape, work, top, *params in rereads, *seeds, *buffers)` gives the cotangents of the values.
    """

    title: str
    code: str
    rereads: list[int]
    # The parameters whose cotangents the reverse function writes to.
    changed: set[int]
    has_reverse: bool
    has_memory: bool
    # The reverse function needs at most this many times the forward one's work.
    work_factor: int
    # Whether the forward function can give up after it has written to an array of the caller's.
    fails_late: bool
    # The kernel is all of a loss. Its reverse function then takes a further flag, to clear the buffers first and to
    # say afterwards, in a further result, whether they hold a NaN.
    is_whole: bool


def _type_name(operand: Operand, is_contiguous: bool = True) -> str:
    found = number_of(operand)
    if found.is_scalar:
        return "float64" if found.has_dtype("f") else "int64"
    (kind,) = found.kinds
    axes = ", ".join([":"] * (kind.ndim - 1) + ["::1" if is_contiguous else ":"])
    return f"{'boolean' if kind.dtype == bool else kind.dtype.name}[{axes}]"


def kernel_text(
    scalarised: Scalarised,
    calling: Convention,
    strided: set[Var],
    stable: set[Var],
    written: set[Var],
    title: str,
    is_whole: bool,
    is_large: bool,
) -> Text:
    """Of the parameters, `stable` are unchanged when the reverse pass runs, and the caller sees those `written`."""
    function = scalarised.function
    inputs = [function.params[at] for at in (*calling.buffers, *calling.values)]
    outputs = [
        *ir.variables(function.results[at] for at in calling.seeds),
        *(function.params[at] for at in calling.buffers),
    ]
    hazards = Hazards(function, False)
    context = Context(active_variables(function, inputs, outputs) | set(inputs), hazards, shapes=scalarised.shapes)
    lasting = stable | scalarised.kept | {op.results[0] for op in function.body if isinstance(op, ir.Apply)}
    passes = flat_passes(function, context, calling, as_tuple=True)
    writer = TapingWriter(passes.residuals, passes.reverser.links, passes.back, {})
    finality = Finality(function.body, scalarised.forms)
    writer.is_stable = lambda op: (
        op.base in lasting and (not hazards.is_overwritten(op.base, op) or finality.is_final(op))
    )
    writer.small, writer.is_large = scalarised.small, is_large
    integers = [var for var in function.params if number_of(var).is_scalar and number_of(var).only_dtypes("i")]
    forward = [each for var in integers for each in within(writer.as_float(var), INTEGER_LIMIT / 2)]
    forward += [*build.statements("top = 0"), *writer.block(function.body)]
    forward += writer.close(function.body, passes.back, writer.counts) if passes.back else []
    for block in simplify.blocks(passes.back):
        block[:] = [each for old in block for each in (*writer.rewinds.get(old, ()), old)]
    results = [part for result in function.results for part in (context.speller.operand(result), tag(result))]
    forward.append(gast.Return(build.tuple_of([build.name("top"), build.expression("work_used()"), *results])))
    # In a kernel only `raise` raises, so any assignment may go.
    simplify.remove_dead(forward, set(), lambda _: True)

    def types(variables: list[Var]) -> list[str]:
        return [_type_name(var, var not in strided) for var in variables]

    tagged = [var for var in function.params if has_tag(var)]
    names = [*(var.name for var in function.params), *(tag(var).id for var in tagged)]
    returned = ["int64", "int64", *(name for result in function.results for name in (_type_name(result), "int64"))]
    signature = returned, [_MEMORY, _MEMORY, *types(function.params), *["int64"] * len(tagged)]
    read = read_names(passes.back)
    rereads = [at for at, var in enumerate(function.params) if var.name in read]
    stored = stored_names(passes.back)
    changed = {at for at in calling.buffers if cotangent_name(function.params[at]).id in stored}
    has_memory = bool(writer.pushed or scalarised.shapes)
    work_factor = _work_factor(passes.back)
    _simplify(passes, forward, names, is_back=False)
    fuse_nests(forward)
    fails_late = _fails_late(forward, {var.name for var in written})
    definitions = [_definition(passes, f"{title}_forward", ["tape", "work"], names, forward, signature)]
    if passes.back:
        reread, buffers = ([function.params[at] for at in each] for each in (rereads, calling.buffers))
        kinds = [
            _MEMORY,
            _MEMORY,
            "int64",
            *types(reread),
            *["float64"] * len(calling.seeds),
            *map(_type_name, buffers),
        ]
        names = [*(var.name for var in reread), *passes.back_params]
        signature = ["float64"] * len(calling.values) + ["int64"] * is_whole, kinds + ["int64"] * is_whole
        names += [_WHOLE] * is_whole
        _simplify(passes, passes.back, names, is_back=True)
        vectorise_stencils(passes.back)
        skip_zeros(passes.back)
        if is_whole:
            clear_and_check(passes.back, [cotangent_name(var).id for var in buffers], _WHOLE)
        fuse_nests(passes.back)
        definitions.append(
            _definition(passes, f"{title}_reverse", ["tape", "work", "top"], names, passes.back, signature)
        )
    for definition in definitions if is_serial(function.body, scalarised.forms) else ():
        definition.decorator_list[0].keywords = [gast.keyword("serial", build.constant(True))]
    code = modules.module_text(definitions, context.speller, quote_all=True).body
    return Text(title, code, rereads, changed, bool(passes.back), has_memory, work_factor, fails_late, is_whole)


def _simplify(passes: Node, body: list[Node], params: list[str], is_back: bool) -> None:
    arrays = {each.targets[0].id for each in _allocations(body)}
    passes.simplify(body, params, arrays, is_back=is_back, frees=False)


def _definition(
    passes: Node,
    name: str,
    memory: list[str],
    params: list[str],
    body: list[Node],
    signature: tuple[list[str], list[str]],
) -> Node:
    final = naming.Namer(passes.context.taken_names() | _RESERVED).claim_all([*params, *build.names_in(body)])
    simplify.rename(body, final)
    made = build.function_def(name, build.arguments([*memory, *(final[each] for each in params)]), body)
    returned, kinds = ("".join(f"{each}, " for each in part)[:-1] for part in signature)
    made.decorator_list = [build.call(build.name("jit"), build.constant(f"Tuple(({returned}))({kinds[:-1]})"))]
    return made


def _allocations(statements: list[Node]) -> list[Node]:
    return list(filter(allocator, build.walk(statements, stop=(gast.Assign, gast.AugAssign))))


def _fails_late(statements: list[Node], written: set[str]) -> bool:
    first = next((at for at, each in enumerate(statements) if stored_names([each]) & written), len(statements))
    return bool(_allocations(statements[first:])) or any(
        isinstance(each, gast.Raise) for each in build.walk(statements[first:])
    )


def _work_factor(reverse: list[Node]) -> int:
    """Each place that makes a cotangent needs at most four times the room of its array, by doubling."""
    places = [each for each in _allocations(reverse) if allocator(each) == "zeros"]
    names = [each.targets[0].id for each in places]
    return max(map(names.count, names), default=0) * (1 if all(each in reverse for each in places) else 4)
