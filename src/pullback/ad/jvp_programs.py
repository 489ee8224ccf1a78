"""Whole calls and regions in forward mode."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from pullback import ir
from pullback.ad.jvp import JVPTransform, tangent_hint, tangent_variable
from pullback.errors import NotStatic
from pullback.frontend.values import variable
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.program import Program
from pullback.ir.types import ListOf
from pullback.support import checks


def _has_floats(operand: Operand) -> bool:
    return any(number_of(var).has_dtype("fc") for var in ir.variables([operand]))


def _paired(primal: Operand, tangent: Operand) -> Iterator[tuple[Var, Var]]:
    """Each input with its tangent. Both trees have None where there is no float."""
    if not _has_floats(primal):
        return
    if isinstance(primal, Var) and isinstance(tangent, Var):
        is_list = isinstance(primal.type, ListOf) or isinstance(tangent.type, ListOf)
        (kind,) = number_of(tangent).members
        if not is_list and kind.ndim == number_of(primal).ndim and (kind.dtype == float or kind.cls is int):
            yield primal, tangent
            return
    elif isinstance(tangent, Const):
        return
    elif (
        isinstance(primal, ir.Container)
        and isinstance(tangent, ir.Container)
        and isinstance(primal, ir.Dict) == isinstance(tangent, ir.Dict)
    ):
        parts, given = primal.children(), tangent.children()
        if given.keys() == parts.keys() or (isinstance(primal, ir.Dict) and given.keys() <= parts.keys()):
            yield from (pair for key, item in given.items() for pair in _paired(parts[key], item))
            return
    raise NotStatic("a tangent does not have the structure and types of its argument")


def _require_no_rules(program: Program) -> None:
    if program.has_custom_rules:
        raise NotStatic("a function has rules of the user's")


def jvp_of_call(
    program: Program, primals: list[Operand], tangents: list[Operand], is_final: bool
) -> tuple[ir.Function, Operand]:
    """The function with its tangents computed too, and the tangent of its result."""
    if program.has_users_rules or not is_final:
        _require_no_rules(program)
    if not all(map(_has_floats, primals)):
        raise NotStatic("an argument without floats has a tangent")
    entry = program.function
    pairs = [pair for each in zip(primals, tangents, strict=True) for pair in _paired(*each)]
    transform = JVPTransform(entry, [primal for primal, _ in pairs], list(ir.variables([program.result])), is_final)
    code = transform.code
    code.line = entry.body[0].line if entry.body else entry.line
    for primal, tangent in pairs:
        tangent.hint = tangent_hint(primal)
        if number_of(primal).is_array:
            shape = ir.ShapeOf((primal,))
            code.block.append(ir.Apply(code.line, [], checks.require_shape, (tangent, shape, Const("a tangent"))))
        if transform.hazards.is_written(primal):
            tangent = variable(code.compute(np.copy, tangent))
        elif number_of(tangent).has_dtype("i"):
            tangent = variable(code.compute(float, tangent))
        tangent.like = primal.like
        transform.tangents[primal] = tangent
    transform.prepare(entry.params)
    transform.run(entry.body)
    mirror = _mirrored(program.result, transform)
    results = list(dict.fromkeys([*entry.results, *ir.variables([mirror])]))
    return dataclasses.replace(entry, body=code.block, results=results), mirror


def _mirrored(result: Operand, transform: JVPTransform) -> Operand:
    if isinstance(result, ir.Aggregate):
        if not isinstance(result, ir.Container):
            raise NotStatic("the structure of the result depends on the path taken")
        made = result.with_items([_mirrored(item, transform) for item in result.items])
        if isinstance(made, ir.Struct) and made.construction is ir.Construction.INSTANCE:
            made.construction = ir.Construction.RECORD
        return Const(None) if all(ir.is_literal(item, None) for item in made.items) else made
    found = number_of(result)
    if not found.has_dtype("f"):
        return Const(None)
    if isinstance(getattr(result, "type", None), ListOf) or (found.may_be_array and not found.is_array):
        raise NotStatic("the result is a list of varying length, or may be an array without axes")
    if found.is_array:
        return transform.owned(result)
    is_python = all(kind.cls is not np.float64 for kind in found.members)
    return transform.code.compute(float if is_python else np.float64, transform.definite(result))


def jvp_of_region(program: Program, inputs: list[Var], written: list[Var]) -> tuple[ir.Function, list[int], list[int]]:
    """A function that also takes the tangents of some parameters and gives those of some results; and which."""
    _require_no_rules(program)
    entry = program.function
    transform = JVPTransform(entry, inputs, [*ir.variables(entry.results), *written])
    params = [at for at, var in enumerate(entry.params) if var in transform.active]
    own = {entry.params[at]: tangent_variable(entry.params[at]) for at in params}
    transform.tangents |= own
    transform.run(entry.body)
    results = [at for at, result in enumerate(entry.results) if result in transform.tangents]
    tangents: list[Atom] = [transform.owned(var) for var in ir.variables(entry.results[at] for at in results)]
    function = ir.Function(
        entry.name, [*entry.params, *own.values()], transform.code.block, [*entry.results, *tangents], entry.line
    )
    return function, params, results
