"""Whole calls and regions in forward mode."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import nodes as ir
from pullback.ir.nodes import Atom, Const, Operand, Pack, Var, number_of
from pullback.ir.program import Program
from pullback.ir.types import ListOf
from pullback.lowering.tangents import Pusher, tangent_hint, tangent_variable
from pullback.ops import checks

_WRAPPED = ("call", "instance", "record")


def _parts(operand: Pack) -> dict[object, Operand]:
    """The children of a container, by key."""
    if operand.form in _WRAPPED:
        return _parts(operand.items[1])  # type: ignore[arg-type]
    if operand.form == "dict":
        return {key.value: item for key, item in zip(operand.items[::2], operand.items[1::2], strict=True)}  # type: ignore[union-attr]
    return dict(enumerate(operand.items[1:] if operand.form == "namedtuple" else operand.items))


def _is_keyed(operand: Pack) -> bool:
    return operand.form in (*_WRAPPED, "dict")


def _has_floats(operand: Operand) -> bool:
    return any(number_of(var).has_dtype("fc") for var in ir.variables([operand]))


def _paired(primal: Operand, tangent: Operand) -> Iterator[tuple[Var, Var]]:
    """Each input with its tangent. Both trees have None where there is no float."""
    if not _has_floats(primal):
        return
    if isinstance(primal, Var) and isinstance(tangent, Var):
        is_list = isinstance(primal.type, ListOf) or isinstance(tangent.type, ListOf)
        (kind,) = number_of(tangent).kinds
        if not is_list and kind.ndim == number_of(primal).ndim and (kind.dtype == float or kind.cls is int):
            yield primal, tangent
            return
    elif isinstance(tangent, Const):
        return
    elif isinstance(primal, Pack) and isinstance(tangent, Pack) and _is_keyed(primal) == _is_keyed(tangent):
        parts, given = _parts(primal), _parts(tangent)
        if given.keys() == parts.keys() or (_is_keyed(primal) and given.keys() <= parts.keys()):
            yield from (pair for key, item in given.items() for pair in _paired(parts[key], item))
            return
    raise NotStatic("a tangent does not have the structure and types of its argument")


def _require_no_rules(program: Program) -> None:
    if program.has_custom_rules:
        raise NotStatic("a function has rules of the user's")


def push_call(program: Program, primals: list[Operand], tangents: list[Operand]) -> tuple[ir.Function, Operand]:
    """The function with its tangents computed too, and the tangent of its result."""
    _require_no_rules(program)
    if not all(map(_has_floats, primals)):
        raise NotStatic("an argument without floats has a tangent")
    entry = program.function
    pairs = [pair for each in zip(primals, tangents, strict=True) for pair in _paired(*each)]
    pusher = Pusher(entry, [primal for primal, _ in pairs], list(ir.variables([program.result])))
    code = pusher.code
    code.line = entry.body[0].line if entry.body else entry.line
    for primal, tangent in pairs:
        tangent.hint = tangent_hint(primal)
        if number_of(primal).is_array:
            shape = Pack("shape", (primal,))
            code.block.append(ir.Apply(code.line, [], checks.require_shape, (tangent, shape, Const("a tangent"))))
        if pusher.hazards.is_written(primal):
            tangent = code.apply(np.copy, [tangent], {})
        elif number_of(tangent).has_dtype("i"):
            tangent = code.apply(float, [tangent], {})
        tangent.like = primal.like
        pusher.tangents[primal] = tangent
    pusher.prepare(entry.params)
    pusher.run(entry.body)
    mirror = _mirrored(program.result, pusher)
    results = list(dict.fromkeys([*entry.results, *ir.variables([mirror])]))
    return dataclasses.replace(entry, body=code.block, results=results), mirror


def _mirrored(result: Operand, pusher: Pusher) -> Operand:
    if isinstance(result, Pack):
        if result.form in ("maybe", "slice"):
            raise NotStatic("the structure of the result depends on the path taken")
        if result.form in _WRAPPED:
            form = "record" if result.form == "instance" else result.form
            entries = _mirrored(result.items[1], pusher)
            return entries if isinstance(entries, Const) else Pack(form, (result.items[0], entries))
        is_key = [result.form == "dict" and at % 2 == 0 for at in range(len(result.items))]
        is_key[:1] = [True] if result.form == "namedtuple" else is_key[:1]
        items = [item if key else _mirrored(item, pusher) for item, key in zip(result.items, is_key, strict=True)]
        has_floats = any(
            getattr(item, "value", 0) is not None for item, key in zip(items, is_key, strict=True) if not key
        )
        return Pack(result.form, tuple(items)) if has_floats else Const(None)
    found = number_of(result)
    if not found.has_dtype("f"):
        return Const(None)
    if isinstance(getattr(result, "type", None), ListOf) or (found.may_be_array and not found.is_array):
        raise NotStatic("the result is a list of varying length, or may be an array without axes")
    if found.is_array:
        return pusher.owned(result)
    is_python = all(kind.cls is not np.float64 for kind in found.kinds)
    return pusher.code.apply(float if is_python else np.float64, [pusher.definite(result)], {})  # type: ignore[no-any-return]


def push_region(program: Program, inputs: list[Var], written: list[Var]) -> tuple[ir.Function, list[int], list[int]]:
    """A function that also takes the tangents of some parameters and gives those of some results; and which."""
    _require_no_rules(program)
    entry = program.function
    pusher = Pusher(entry, inputs, [*ir.variables(entry.results), *written])
    params = [at for at, var in enumerate(entry.params) if var in pusher.active]
    own = {entry.params[at]: tangent_variable(entry.params[at]) for at in params}
    pusher.tangents |= own
    pusher.run(entry.body)
    results = [at for at, result in enumerate(entry.results) if result in pusher.tangents]
    tangents: list[Atom] = [pusher.owned(entry.results[at]) for at in results]
    function = ir.Function(
        entry.name, [*entry.params, *own.values()], pusher.code.block, [*entry.results, *tangents], entry.line
    )
    return function, params, results
