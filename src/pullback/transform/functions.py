"""Joins a forward and a reverse pass into `f_pullback(args) -> (y, back)`."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from dataclasses import field

import gast

from pullback.analysis.aliases import Hazards
from pullback.ir import nodes as ir
from pullback.ir.nodes import Var, number_of, unique
from pullback.structs import struct
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.transform import naming, simplify
from pullback.transform.accumulation import Held, cotangent_name
from pullback.transform.forward import ForwardWriter, assigned_names, read_names
from pullback.transform.residuals import Residuals
from pullback.transform.reverse import Convention, Reverser
from pullback.transform.spelling import Speller


@struct
class Context:
    """What the functions of one generated module share."""

    active: set[Var]
    hazards: Hazards
    speller: Speller = field(default_factory=Speller)
    names: dict[ir.Function, str] = field(default_factory=dict)
    # The lengths of the arrays that a kernel allocates, or None outside a kernel.
    shapes: dict[Var, tuple[ir.Atom, ...]] | None = None

    def taken_names(self) -> set[str]:
        return {*self.speller.names, "np", "math", "back", "_"}


class Passes:
    """Both passes of one function as statements, from the reverse of its body to the finished definition."""

    def __init__(self, function: ir.Function, context: Context, seeds: list[ir.Atom], buffers: Iterable[Var]) -> None:
        self.function, self.context = function, context
        self.residuals = Residuals(function, context.speller, context.hazards, context.shapes)
        self.reverser = reverser = Reverser(function, context.active, self.residuals)
        self.variables = {var.name: var for var in self.residuals.own}
        self.back_params = [
            unique("dy" if len(seeds) == 1 else f"d{getattr(seed, 'hint', '') or 'y'}") for seed in seeds
        ]
        for var in buffers:
            reverser.held[var] = Held.OWNED
            reverser.buffers.add(cotangent_name(var).id)
        for seed, name in zip(seeds, self.back_params, strict=True):
            reverser.add(seed, build.name(name), Held.SHARED)
        self.back_params += [cotangent_name(var).id for var in buffers]
        reverser.block(function.body)
        self.back: list[Node] = []
        self.forward: list[Node] = []

    def end_back(self, returned: Node | None) -> None:
        """Finish the reverse pass, and drop from it what leads to nothing."""
        self.back = [*self.reverser.statements, *([gast.Return(returned)] if returned else [])]
        buffers = self.reverser.buffers

        def is_pure(statement: Node) -> bool:
            has_effect = any(
                isinstance(node, gast.Call) and not buffers.isdisjoint(build.names_in(node))
                for node in build.walk(statement)
            )
            return not has_effect and not (isinstance(statement, gast.AugAssign) and statement.target.id in buffers)

        simplify.remove_dead(self.back, set(), is_pure)
        wanted = read_names(self.back)
        # The shape of an array that is kept anyway need not be saved apart.
        shapes = {name: var.name for name, var in self.residuals.shapes.items() if var.name in wanted}
        simplify.replace_names(
            self.back, {name: build.attribute(build.name(var), "shape") for name, var in shapes.items()}
        )

    def write_forward(self) -> None:
        writer = ForwardWriter(self.residuals, self.reverser.links, self.back, self.context.names)
        self.forward = writer.defined(*self.function.params) + writer.block(self.function.body)

    def _variable(self, name: str) -> Var | None:
        return self.variables.get(name.removeprefix("d:"))

    def simplify(
        self, statements: list[Node], params: list[str], outside: set[str], is_back: bool, frees: bool = True
    ) -> dict[str, str]:
        """Gives the names that were merged into others."""
        effects = {
            var.name for op in ir.walk(self.function.body) if getattr(op, "effect", False) for var in op.defined()
        }
        buffers = set(self.reverser.buffers)
        if not is_back:
            simplify.remove_dead(
                statements,
                outside,
                lambda each: isinstance(each, gast.Assign) and isinstance(each.value, gast.Name | gast.Constant),
            )

        def may_share(kept: str, dropped: str) -> bool:
            return is_back or "~" in dropped or naming.hint_of(kept) == naming.hint_of(dropped)

        merged = simplify.coalesce(statements, params, outside, may_share)
        simplify.rename(statements, merged)
        simplify.drop_self_copies(statements)
        members = {name: [name] for name in merged.values()}
        for name, leader in merged.items():
            members[leader].append(name)

        def types(name: str) -> list[Var | None]:
            return [self._variable(each) for each in members.get(name, [name])]

        held = {merged.get(name, name) for name in (*outside, *effects, *params)}
        buffers = {merged.get(name, name) for name in buffers}
        if is_back:
            simplify.propagate_copies(statements, held | buffers)
        simplify.renest(statements, held, lambda value: is_back and buffers.isdisjoint(build.names_in(value)))
        simplify.tidy(
            statements,
            lambda name: not is_back and all(var and number_of(var).is_scalar for var in types(name)),
        )
        if is_back:
            simplify.drop_needless_copies(statements, self.reverser.unsummed)
        if frees:
            arrays = {x for x in build.names_in(statements) if any(v and number_of(v).is_array for v in types(x))}
            # The locals of an inlined rule have no types.
            for each in (each for each in statements if isinstance(each, gast.Assign)):
                if isinstance(each.value, gast.BinOp) and not arrays.isdisjoint(build.names_in(each.value)):
                    arrays |= {x for x in build.names_in(each.targets) if "~" in x and not any(types(x))}
            simplify.free_early(statements, (arrays - held).__contains__)
        return merged

    def definition(
        self,
        name: str,
        params: list[str],
        returned: Node,
        prologue: list[Node],
        epilogue: list[Node],
        pairs: bool = True,
    ) -> Node:
        """`prologue` and `epilogue` go around the forward pass. Without `pairs`, no `back` is returned."""
        own = {*assigned_names(self.back), *self.back_params}
        captured = read_names(self.back) - own
        ending = gast.Return(build.tuple_of([returned, build.name("back") if self.back else build.constant(None)]))
        forward = [*prologue, *self.forward, *epilogue, ending if pairs else gast.Return(returned)]
        merged = self.simplify(forward, params, captured, is_back=False)
        self.simplify(self.back, [*self.back_params, *captured], set(), is_back=True)
        taken = self.context.taken_names() | (set(build.names_in([*forward, *self.back])) & vars(builtins).keys())
        namer = naming.Namer(taken)
        namer.claim_all(params)
        forward_names = namer.claim_all(build.names_in(forward), merged)
        back_names = naming.reverse_names([*self.back_params, *build.names_in(self.back)], own, namer, merged, taken)
        simplify.rename(forward, forward_names)
        simplify.rename(self.back, back_names)
        back = (
            [build.function_def("back", build.arguments(back_names[p] for p in self.back_params), self.back)]
            if self.back
            else []
        )
        return build.function_def(
            name, build.arguments(forward_names[p] for p in params), [*forward[:-1], *back, forward[-1]]
        )


def flat_passes(function: ir.Function, context: Context, calling: Convention, as_tuple: bool = False) -> Passes:
    """Passes whose `back` follows a `Convention`."""
    seeds, buffers = (
        [function.results[at] for at in calling.seeds],
        [function.params[at] for at in calling.buffers],
    )
    passes = Passes(function, context, seeds, buffers)
    values = [passes.reverser.take_or_zeros(function.params[at])[0] for at in calling.values]
    passes.end_back(build.tuple_of(values) if as_tuple else build.one_or_tuple(values) if values else None)
    passes.back = (passes.back or [gast.Pass()]) if calling.has_back else []
    return passes


def flat_definition(function: ir.Function, context: Context, calling: Convention) -> Node:
    passes = flat_passes(function, context, calling)
    passes.write_forward()
    results = build.one_or_tuple([context.speller.operand(result) for result in function.results])
    return passes.definition(context.names[function], [param.name for param in function.params], results, [], [])
