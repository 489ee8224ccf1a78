"""Lowers a whole call or a region, and describes what goes in and what comes out."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from pullback import ir, tree
from pullback.errors import DifferentiationError, NotStatic
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.program import Access, Program, WriteBack
from pullback.lowering.builder import Diverges, Facts, Restart
from pullback.lowering.containers import is_mapping, is_sequence
from pullback.lowering.inputs import MOST_ITEMS, Inputs, is_namedtuple
from pullback.lowering.merging import Key
from pullback.lowering.numerics import is_list
from pullback.lowering.statements import Statements
from pullback.lowering.values import (
    CONTENTS,
    UNBOUND,
    Conflict,
    External,
    Frame,
    Items,
    Maybe,
    Owner,
    Record,
    Source,
    Value,
)
from pullback.ops import checks
from pullback.ops.checkpoints import store_early
from pullback.ops.structures import Unassigned
from pullback.rules.effects import Effect
from pullback.syntax import scopes
from pullback.syntax.exits import RETURNED
from pullback.syntax.regions import Region

_MOST_ATTEMPTS = 200
_NOWHERE = ir.Line("", 0, "")


class _Lowering(Statements):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.is_public = False
        self._exported: set[Owner] = set()

    def export(self, value: Value) -> Operand:
        """An operand that builds `value` for the caller."""
        if isinstance(value, Var | Const):
            return value
        if value is UNBOUND:
            return Const(Unassigned)
        if isinstance(value, Maybe):
            return ir.Conditional((value.flag, self.export(value.value), self.export(value.absent)))
        if isinstance(value, Source | External) and not self.is_public:
            return self.inputs.passed(value.source if isinstance(value, External) else value)
        if isinstance(value, Record):
            if any(isinstance(origin, External) or origin in self._exported for origin in value.origins):
                raise NotStatic("an object that leaves the static code may be reached by two paths")
            self._exported |= value.origins
        elif not isinstance(value, Items):
            raise NotStatic(value.reason if isinstance(value, Conflict) else "static code cannot return this value")
        return _container(
            value.cls, {key: self.export(item) for key, item in self.contents(value).items()}, ir.Construction.INSTANCE
        )

    def put(self, key: Key, value: Value) -> None:
        is_new = self.facts.stores_early and value is not self._last_read(key)
        super().put(key, value)
        if is_new and isinstance(key[0], External):
            self._store_early(key[0], key[1])
        elif self.facts.stores_early and key[1] is CONTENTS:
            for owner, name in dict.fromkeys(each for layer in self.layers for each in layer):
                if isinstance(owner, External) and self._holds(self.get((owner, name)), key[0], set()):
                    self._store_early(owner, name)

    def _last_read(self, key: Key) -> Value:
        """What a field is known to hold, without a further guard. `x.a *= 2` sets it to that again."""
        children = key[0].source.children.values() if isinstance(key[0], External) else ()
        opened = next((child.opened for child in children if child.step and child.step[1] == key[1]), None)
        return next((layer[key] for layer in reversed(self.layers) if key in layer), opened)

    def _holds(self, value: Value, record: Owner, seen: set[Value]) -> bool:
        value = value.value if isinstance(value, Maybe) else value
        if value is record or not isinstance(value, Items | Record) or value in seen:
            return value is record
        seen.add(value)
        return any(self._holds(item, record, seen) for item in self.contents(value).values())

    def _store_early(self, owner: External, key: Any) -> None:
        operands = (self.inputs.passed(owner.source), Const(not is_mapping(owner)), Const(key))
        value = self.export(self.field(owner, key))
        self._exported.clear()
        self.emit(ir.Apply(self.line, [], store_early, (*operands, value), effect=Effect.WRITE))

    def write_backs(self) -> list[WriteBack]:
        found = []
        for (owner, key), value in list(self.layers[0].items()):
            if isinstance(owner, External):
                if isinstance(value, Maybe) and value.absent is UNBOUND:
                    raise NotStatic("an entry or attribute is set on some paths only")
                found.append(
                    WriteBack(self.inputs.passed(owner.source), not is_mapping(owner), key, self.export(value))
                )
        for owner in self.inputs.externals:
            if owner.written:
                self.inputs.require_unshared(owner)
        return found

    def mirror(self, source: Source, depth: int = 0, is_tangent: bool = False) -> Operand:
        """The gradient of an argument, with each input in place of its cotangent."""
        if is_tangent and source.value is None:
            return self.inputs.open(source)  # type: ignore[no-any-return]
        if not is_tangent and not depth and checks.is_refused(source.value):
            # Otherwise each of its parts would be walked up to the same limit.
            self.inputs.require("{}({})", checks.is_refused, source)
            raise NotStatic("an argument cannot have a gradient")
        if not is_tangent and not tree.is_float(source.value) and checks.has_no_floats(source.value):
            self.inputs.require("{}({})", checks.has_no_floats, source)
            return Const(None)
        value = self.inputs.open(source, self.argument_names.get(source, ""))
        if isinstance(value, Var):
            return value
        if not isinstance(value, External) or depth > tree.MAX_DEPTH // 10 or len(self.inputs.sources) > 4 * MOST_ITEMS:
            raise NotStatic("an argument is too large or too deep for a fixed gradient")
        if is_sequence(value) or is_mapping(value):
            parts = {key: self.inputs.item(source, key) for key in self.inputs.keys(source)}
        else:
            parts = {key: self.inputs.attribute(source, key) for key in self.external_keys(value)}
        return _container(
            value.cls,
            {key: self.mirror(part, depth + 1, is_tangent) for key, part in parts.items()},
            ir.Construction.RECORD,
        )

    def program(self, name: str, result: Operand, gradients: list[Operand] | None = None) -> Program:
        write_backs = self.write_backs()
        leaving = dict.fromkeys(ir.variables([result, *(each.value for each in write_backs)]))
        results: list[Operand] = [var for var in leaving if self.is_public or var not in self.inputs.sources]
        function = ir.Function(name, list(self.inputs.sources), self.block, results, self.line)
        _pass_captured_variables(function)
        if self.has_guessed and (write_backs or _has_effects(function)):
            self.facts.may_guess = False
            raise Restart
        if write_backs and not self.facts.stores_early and not _can_start_again(function):
            self.facts.stores_early = True
            raise Restart
        return Program(
            function, result, write_backs, _paths(result), {}, [], gradients, self.has_custom_rules, self.inlined
        )


def _has_effects(function: ir.Function) -> bool:
    views = ir.Views(ops := ir.all_ops(function))
    written = {views.root(op.base) for op in ops if isinstance(op, ir.Store)}
    return any(getattr(op, "effect", False) for op in ops) or not written.isdisjoint(function.params)


def _can_start_again(function: ir.Function) -> bool:
    """After an exception. The caller restores the arrays that were written, whose copies only a loop repays."""
    ops = ir.all_ops(function)
    if any(getattr(op, "effect", False) for op in ops):
        return False
    return any(isinstance(op, ir.Loop) for op in ops) or not _has_effects(function)


def _container(cls: type, items: dict[Any, Operand], construction: ir.Construction) -> ir.Aggregate:
    values = tuple(items.values())
    if cls in (tuple, list, slice):
        return {tuple: ir.Tuple, list: ir.List, slice: ir.Slice}[cls](values)
    if is_namedtuple(cls):
        return ir.NamedTuple(values, cls)
    if issubclass(cls, tuple):
        raise NotStatic("static code cannot make this kind of tuple")
    if cls is dict:
        return ir.Dict(values, tuple(items))
    return ir.Struct(
        values, tuple(items), cls, ir.Construction.MAPPING if cls is collections.OrderedDict else construction
    )


def _paths(result: Operand) -> list[tuple[tree.Path, Var]]:
    return [(path, var) for path, var in ir.leaves(result) if number_of(var).has_dtype("fc")]


def _pass_captured_variables(entry: ir.Function) -> None:
    """What a recursive function reads from around it becomes further parameters."""
    functions = ir.functions_from(entry)
    calls = [op for function in functions for op in ir.walk(function.body) if isinstance(op, ir.Call)]
    changed = True
    while changed:
        changed = False
        for function in functions[1:]:
            captured = [var for var in ir.free_variables(function.body, function.results) if var not in function.params]
            changed |= bool(captured)
            function.params += captured
            for call in calls:
                call.args += captured if call.function is function else []


def _attempt(roots: dict[str, Any], lower: Callable[[_Lowering], Program]) -> tuple[Inputs, Program | NotStatic]:
    """The guard is valid either way: on a failure, it recognises the calls that would fail alike."""
    facts = Facts()
    for _ in range(_MOST_ATTEMPTS):
        code = _Lowering(Inputs(roots), facts, _NOWHERE)
        try:
            return code.inputs, lower(code)
        except Restart:
            continue
        except Diverges:
            failure = NotStatic("the function always raises")
        except RecursionError:
            failure = NotStatic("the function is nested too deeply")
        except DifferentiationError as error:
            failure = NotStatic(error.reason)
        except NotStatic as error:
            failure = error.with_traceback(None)
        if code.last_line.filename:
            failure.where = f"{code.last_line.filename}:{code.last_line.number}"
        return code.inputs, failure
    return code.inputs, NotStatic("the types do not settle")


def lower_call(
    name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], positions: Sequence[int], tangents: int
) -> tuple[Inputs, Program | NotStatic]:
    """The last `tangents` arguments are not passed on, but only mirrored, like those at `positions`."""

    def lower(code: _Lowering) -> Program:
        inputs, code.is_public = code.inputs, True
        code.frame = Frame(set(), None, None, lambda _: UNBOUND)  # type: ignore[arg-type]
        given = [inputs.item(inputs.roots["args"], at) for at in inputs.keys(inputs.roots["args"])]
        named = {key: inputs.item(inputs.roots["kwargs"], key) for key in inputs.keys(inputs.roots["kwargs"])}
        result = code.export(
            code.opened(
                code.call(inputs.open(inputs.roots["function"], "self"), given[: len(given) - tangents], dict(named))
            )
        )
        program = code.program(name, result, [code.mirror(given[at]) for at in positions])
        for at, source in zip(positions, given[len(given) - tangents :], strict=False):
            code.argument_names[source] = "d" + code.argument_names.get(given[at], "argument")
            program.tangents.append(code.mirror(source, is_tangent=True))
        sources = {source: var for var, source in inputs.sources.items() if var is source.opened}
        for source in (*given, *named.values()):
            hint = code.argument_names.get(source, "argument")
            program.arguments.append(sources.get(source) or inputs.passed(source, hint))
            program.arguments[-1].hint = hint
        holders = dict(zip((*given, *named.values()), program.arguments, strict=True))
        for var, source in inputs.sources.items():
            steps: list[Any] = []
            while source.parent is not None and source not in holders:
                steps, source = [source.step, *steps], source.parent
            if var not in program.arguments and source in holders:
                program.accesses[var] = Access(holders[source], tuple(steps))
        program.function.params = list(inputs.sources)
        return program

    return _attempt({"function": function, "args": args, "kwargs": kwargs}, lower)


def lower_region(
    region: Region, scope: dict[str, Any], namespace: dict[str, Any]
) -> tuple[Inputs, Program | NotStatic]:
    def lower(code: _Lowering) -> Program:
        inputs = code.inputs
        code.region_scope = inputs.roots["scope"]
        inputs.namespaces[id(namespace)] = inputs.roots["namespace"]

        def outside(name: str) -> Value:
            if name in region.free_names:
                found = code.region_variable(name)
                if found is UNBOUND:
                    raise NotStatic(f"the free variable `{name}` is not set")
                return inputs.open(found)
            return code.global_value(inputs.roots["namespace"], name)

        code.frame = code.region_frame = Frame(set(region.local_names), region.definition.file, None, outside)
        for name in code.facts.region_inputs:
            code.put((code.frame, name), code.region_variable(name))
        returned, result = code.run_region(region.statements)
        if code.cells_read & region.captured & scopes.bound_names(region.statements):
            raise NotStatic("a closure reads a variable that the static code assigns")
        values = {name: code.get((code.frame, name)) for name in region.outputs}
        if RETURNED in values:
            values[RETURNED] = code.choose(returned, lambda: result, lambda: UNBOUND)
            if isinstance(returned, Const) and returned.value:
                values = {name: value for name, value in values.items() if name == RETURNED or name in region.captured}
        exported = {name: code.export(value) for name, value in values.items() if value is not UNBOUND}
        for external in inputs.externals:
            # The runtime must see each container that is read, since it may be the stale original of an argument.
            if not issubclass(external.cls, tuple | FunctionType):
                inputs.passed(external.source)
        program = code.program(region.definition.node.name, _container(dict, exported, ir.Construction.INSTANCE))
        loops = any(isinstance(op, ir.Loop | ir.Call) for op in ir.walk(code.block))
        if not loops and any(is_list(var) for var in inputs.sources):
            # Checking a long list on every call of a small helper would be quadratic.
            raise NotStatic("a list is read outside any loop")
        return program

    return _attempt({"scope": scope, "namespace": namespace}, lower)
