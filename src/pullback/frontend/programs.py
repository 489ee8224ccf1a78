"""Lowers a whole call or a region, and describes what goes in and what comes out."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from pullback import ir, tree
from pullback.errors import DifferentiationError, NotStatic
from pullback.frontend.arrays import shape_of
from pullback.frontend.borrowed import borrow, learn_to_borrow, require_only_way
from pullback.frontend.builder import Builder, Diverges
from pullback.frontend.containers import new_list
from pullback.frontend.contexts import hoist_errstates
from pullback.frontend.expressions import region_variable
from pullback.frontend.facts import Facts, Restart
from pullback.frontend.guards import MOST_ITEMS, Guards, is_namedtuple
from pullback.frontend.iteration import all_items
from pullback.frontend.keys import are_equal
from pullback.frontend.layout import Layout
from pullback.frontend.merging import Key
from pullback.frontend.numerics import as_atom
from pullback.frontend.outer import global_value
from pullback.frontend.placement import allow_packing, finish_heap, packed_write_backs, promote, require_fresh_packings
from pullback.frontend.sites import noting
from pullback.frontend.statements import UPCALLS, run_region
from pullback.frontend.values import (
    CONTENTS,
    UNBOUND,
    External,
    Frame,
    GuardedPath,
    Items,
    ListChanged,
    Maybe,
    NeedsHeap,
    Owner,
    Record,
    Ref,
    Symbol,
    Table,
    Top,
    Value,
    atom,
    is_list,
    is_mapping,
    is_sequence,
    number_of,
    variable,
    wrapped,
)
from pullback.ir import Const, Operand, Var
from pullback.ir.program import Access, Program, WriteBack
from pullback.primitives.effects import Effect
from pullback.support import checks
from pullback.support.checkpoints import store_early
from pullback.support.structures import Unassigned
from pullback.syntax import scopes
from pullback.syntax.exits import RETURNED
from pullback.syntax.places import is_users
from pullback.syntax.regions import Region

_MOST_ATTEMPTS = 200
_NOWHERE = ir.Line("", 0, "")


def export(code: Builder, value: Value, exported: set[Owner]) -> Operand:
    """An operand that builds `value` for the caller. `exported` has the objects that have been built so far."""
    if isinstance(value, Var | Const):
        return value
    if value is UNBOUND:
        return Const(Unassigned)
    if isinstance(value, Maybe):
        return ir.Conditional((value.flag, export(code, value.value, exported), export(code, value.absent, exported)))
    if isinstance(value, Symbol):
        return _exported_symbol(code, value)
    if isinstance(value, GuardedPath | External) and code.region:
        return code.guards.passed(value.source if isinstance(value, External) else value)
    if isinstance(value, Record):
        if any(isinstance(origin, External) or origin in exported for origin in value.origins):
            raise NotStatic("an object that leaves the static code may be reached by two paths")
        exported |= value.origins
    elif not isinstance(value, Items):
        raise NotStatic(value.reason if isinstance(value, Top) else "static code cannot return this value")
    if value.cls is collections.defaultdict:
        raise NotStatic("static code cannot return a defaultdict")
    return _container(
        value.cls,
        {key: export(code, item, exported) for key, item in code.env.contents(value).items()},
        ir.Construction.INSTANCE,
    )


def _exported_symbol(code: Builder, symbol: Symbol) -> Operand:
    if not symbol.known:
        raise NotStatic("static code cannot return a string that is known only at run time")
    found: Operand = Const(symbol.known[0])
    for each in symbol.known[1:]:
        found = ir.Conditional((are_equal(code, symbol, Const(each)), Const(each), found))
    return found


def store_if_changed(code: Builder, key: Key, before: Value | None) -> None:
    """`x.a *= 2` sets a field to what it held."""
    if isinstance(key[0], External) and code.env.get(key) is not before:
        _store_early(code, key[0], key[1])
    elif key[1] is CONTENTS:
        for owner, name in dict.fromkeys(each for layer in code.env.layers for each in layer):
            if isinstance(owner, External) and _holds(code, code.env.get((owner, name)), key[0], set()):
                _store_early(code, owner, name)


def _holds(code: Builder, value: Value, record: Owner, seen: set[Value]) -> bool:
    value = value.value if isinstance(value, Maybe) else value
    if value is record or not isinstance(value, Items | Record) or value in seen:
        return value is record
    seen.add(value)
    return any(_holds(code, item, record, seen) for item in code.env.contents(value).values())


def _store_early(code: Builder, owner: External, key: Any) -> None:
    operands = (code.guards.passed(owner.source), Const(not is_mapping(owner)), Const(key))
    value = export(code, code.env.field(owner, key), set())
    code.emit(ir.Apply(code.line, [], store_early, (*operands, value), effect=Effect.WRITE))


def _write_backs(code: Builder, exported: set[Owner]) -> list[WriteBack]:
    found = []
    for (owner, key), value in list(code.env.layers[0].items()):
        if isinstance(owner, External):
            flag = None
            if isinstance(value, Maybe) and value.absent is UNBOUND:
                flag, value = variable(value.flag), value.value
            operand = export(code, value, exported)
            found.append(WriteBack(code.guards.passed(owner.source), not is_mapping(owner), key, operand, flag))
    for owner in code.guards.externals:
        if owner.written:
            code.guards.require_unshared(owner)
    return found


def mirror(code: Builder, source: GuardedPath, depth: int = 0, primal: GuardedPath | None = None) -> Operand:
    """The gradient of an argument, with each input in place of its cotangent; or the tangent of `primal`."""
    is_tangent, packings = primal is not None, {each.root: each for each in code.packed}
    if is_tangent and source.value is None:
        return atom(code.guards.specialise_type(source))
    if primal in packings:
        return packings[primal].tangent(source)
    if not is_tangent and not depth and checks.is_refused(source.value):
        # Otherwise each of its parts would be walked up to the same limit.
        code.guards.require("{}({})", checks.is_refused, source)
        raise NotStatic("an argument cannot have a gradient")
    if not is_tangent and not tree.is_float(source.value) and checks.has_no_floats(source.value):
        code.guards.require("{}({})", checks.has_no_floats, source)
        return Const(None)
    value = code.guards.specialise_type(source, code.argument_names.get(source, ""))
    if tree.is_sparse(source.value) or isinstance(value, Table):
        raise NotStatic("static code cannot give the gradient of a sparse matrix or a pandas object")
    if isinstance(value, Var):
        return value
    if isinstance(value, Ref) and not is_tangent:
        return next(each for each in code.packed if each.root is source).gradient()
    if not isinstance(value, External) or depth > tree.MAX_DEPTH // 10 or len(code.guards.sources) > 4 * MOST_ITEMS:
        for _ in range(depth):
            source = source.parent or source
        raise NeedsHeap("an argument is too large or too deep for a fixed gradient", source.opened or value, alone=True)
    if is_sequence(value) or is_mapping(value):
        if len(source.value) > MOST_ITEMS and not is_tangent:
            code.env.contents(value)
        parts = {key: code.guards.item(source, key) for key in code.guards.keys(source)}
    else:
        parts = {key: code.guards.attribute(source, key) for key in code.env.external_keys(value)}
    primals = {} if primal is None else {key: child for (_, key), child in primal.children.items()}
    if primal is not None and is_sequence(value):
        primals |= {at: primals[name] for at, name in enumerate(getattr(value.cls, "_fields", ())) if name in primals}
    mirrors = {key: mirror(code, part, depth + 1, primal and primals.get(key, part)) for key, part in parts.items()}
    return _container(value.cls, mirrors, ir.Construction.RECORD)


def finished(
    code: Builder,
    name: str,
    result: Operand,
    exported: set[Owner],
    gradients: list[Operand] | None,
    stores: Sequence[WriteBack] = (),
) -> Program:
    write_backs = [*_write_backs(code, exported), *packed_write_backs(code), *stores]
    leaving = dict.fromkeys(ir.variables([result, *(x for each in write_backs for x in (each.value, each.flag))]))
    results: list[Operand] = [var for var in leaving if not code.region or var not in code.guards.sources]
    function = ir.Function(name, list(code.guards.sources), code.block, results, code.line)
    _require_unchanged(code, function, write_backs)
    _pass_captured_variables(function)
    hoist_errstates(function.body)
    finish_heap(code, function)
    require_fresh_packings(code, function)
    if not code.facts.pins_flags and code.flags and any(map(_has_lasting_effect, ir.all_ops(function))):
        code.facts.pins_flags = True
        raise Restart
    if code.has_guessed and not _can_start_again(function):
        code.facts.may_guess = False
        raise Restart
    if write_backs and not code.facts.stores_early and not _can_start_again(function):
        code.facts.stores_early = True
        raise Restart
    return Program(
        function,
        result,
        write_backs,
        _paths(result),
        {},
        [],
        gradients,
        code.has_custom_rules,
        code.inlined,
        code.has_guessed,
        has_users_rules=code.has_users_rules,
        has_float_keys=code.guards.has_float_keys,
        has_numerals=code.guards.has_numerals,
    )


def _require_unchanged(code: Builder, function: ir.Function, write_backs: list[WriteBack]) -> None:
    """What has been read ahead of its use."""
    written = ir.written_roots(function.body).intersection(function.params) if code.cached or code.structures else ()
    if code.cached and (write_backs or written):
        raise NotStatic("a memoised function may read what the code changes")
    if any(number_of(each).has_dtype("iu") for each in written):
        raise NotStatic("an array of integers is written, and may share memory with a sparse matrix")
    if any(code.grown.get(items, -1) > since for items, since in code.waiting):
        raise NotStatic("a list grows while an iterator over it is waiting")


def _has_lasting_effect(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.effect.lasts


def _has_effects(function: ir.Function) -> bool:
    ops, written = ir.all_ops(function), ir.written_roots(function.body)
    return any(map(_has_lasting_effect, ops)) or not written.isdisjoint(function.params)


def _can_start_again(function: ir.Function) -> bool:
    """After an exception. The caller restores the arrays that were written, whose copies only a loop repays."""
    ops = ir.all_ops(function)
    if any(map(_has_lasting_effect, ops)):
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


def _attempt(roots: dict[str, Any], lower: Callable[[Builder], Program]) -> tuple[Guards, Program | NotStatic]:
    """The guard is valid either way: on a failure, it recognises the calls that would fail alike."""
    facts = Facts()
    for _ in range(_MOST_ATTEMPTS):
        facts.heap.has_widened = False
        code = Builder(UPCALLS, Guards(roots), facts, _NOWHERE)
        code.env.on_write = functools.partial(store_if_changed, code) if facts.stores_early else None
        try:
            return code.guards, lower(code)
        except Restart:
            continue
        except NeedsHeap as error:
            if error.loop and facts.peeled.get(error.loop) != "":
                facts.peeled[error.loop] = ""
                continue
            if promote(code, error):
                # What is on the heap needs no constant keys, for whose sake a loop may have been unrolled.
                facts.unrolled.clear()
                continue
            failure = NotStatic(*error.args)
        except Diverges:
            failure = NotStatic("the function always raises")
        except RecursionError:
            failure = NotStatic("the function is nested too deeply")
        except DifferentiationError as error:
            failure = NotStatic(error.reason)
        except ListChanged as error:
            if learn_to_borrow(code, error.source):
                continue
            failure = NotStatic(*error.args)
        except NotStatic as error:
            failure = error.with_traceback(None)
        if facts.heap.has_widened:
            continue
        if facts.has_sums_from_numbers and facts.may_guess and not facts.sums_are_arrays:
            facts.sums_are_arrays = True
            continue
        if facts.has_handled and facts.may_handle:
            facts = Facts(may_handle=False)
            continue
        if facts.heap.has_preferred:
            facts = Facts(heap=Layout(prefers_loops=False), may_handle=facts.may_handle)
            continue
        if code.last_line.filename:
            failure.where = f"{code.last_line.filename}:{code.last_line.number}"
        return code.guards, failure
    return code.guards, NotStatic("the types do not settle")


def lower_call(
    name: str,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    positions: Sequence[int],
    tangents: int,
    may_pack: bool = True,
) -> tuple[Guards, Program | NotStatic]:
    """The last `tangents` arguments are not passed on, but only mirrored, like those at `positions`.

    An enclosing derivative would not see through a packing.
    """

    def lower(code: Builder) -> Program:
        guards, exported = code.guards, set[Owner]()
        given = [guards.item(guards.roots["args"], at) for at in guards.keys(guards.roots["args"])]
        named = {key: guards.item(guards.roots["kwargs"], key) for key in guards.keys(guards.roots["kwargs"])}
        if may_pack:
            allow_packing(code, [given[at] for at in positions])
        code.is_hopeful = may_pack and bool(positions)
        if notes := noting.get():
            notes.packed = code.packed
        found = code.call(
            guards.specialise_type(guards.roots["function"], "self"), [*given[: len(given) - tangents]], dict(named)
        )
        result = export(code, code.env.opened(found), exported)
        program = finished(code, name, result, exported, [mirror(code, given[at]) for at in positions])
        for at, source in zip(positions, given[len(given) - tangents :], strict=False):
            code.argument_names[source] = "d" + code.argument_names.get(given[at], "argument")
            program.tangents.append(mirror(code, source, primal=given[at]))
        sources = {source: var for var, source in guards.sources.items() if var is source.opened}
        for source in (*given, *named.values()):
            hint = code.argument_names.get(source, "argument")
            program.arguments.append(sources.get(source) or guards.passed(source, hint))
            program.arguments[-1].hint = hint
        holders = dict(zip((*given, *named.values()), program.arguments, strict=True))
        for var, source in guards.sources.items():
            steps: list[Any] = []
            while source.parent is not None and source not in holders:
                steps, source = [source.step, *steps], source.parent
            if var not in program.arguments and source in holders:
                program.accesses[var] = Access(holders[source], tuple(steps))
        program.function.params = list(guards.sources)
        return program

    return _attempt({"function": function, "args": args, "kwargs": kwargs}, lower)


def lower_region(
    region: Region, scope: dict[str, Any], namespace: dict[str, Any]
) -> tuple[Guards, Program | NotStatic]:
    def lower(code: Builder) -> Program:
        guards = code.guards
        guards.namespaces[id(namespace)] = guards.roots["namespace"]

        def outside(name: str) -> Value:
            if name in region.free_names:
                found = region_variable(code, name)
                if found is UNBOUND:
                    raise NotStatic(f"the free variable `{name}` is not set")
                return code.env.opened(found)
            return global_value(code, guards.roots["namespace"], name)

        code.frame = Frame(set(region.local_names), region.definition.file, None, outside)
        code.region = code.frame, guards.roots["scope"]
        # The guard packs at every entry, which only a loop over the user's data repays.
        if region.urgent and is_users(region.definition.file.filename) and not noting.get():
            allow_packing(code, [])
        borrowed = [borrow(code, way) for way in code.facts.borrowed]
        for name in code.facts.region_inputs:
            code.env.put((code.frame, name), region_variable(code, name))
        copying = len(code.block)
        returned, result = run_region(code, region.statements)
        if code.cells_read & region.captured & scopes.bound_names(region.statements):
            raise NotStatic("a closure reads a variable that the static code assigns")
        values = {name: code.env.get((code.frame, name)) for name in region.outputs}
        if RETURNED in values:
            values[RETURNED] = code.choose(returned, lambda: result, lambda: UNBOUND)
            if isinstance(returned, Const) and returned.value:
                values = {name: value for name, value in values.items() if name == RETURNED or name in region.captured}
        exported: set[Owner] = set()
        outputs = {name: export(code, value, exported) for name, value in values.items() if value is not UNBOUND}
        for external in guards.externals:
            # The runtime must see each container that is read, since it may be the stale original of an argument.
            if not issubclass(external.cls, tuple | FunctionType):
                guards.passed(external.source)
        for table in guards.tables:
            guards.passed(table)
        packings = {guards.passed(each.path): each.copies() for each in code.packed}
        given = {path: export(code, code.env.opened(path), exported) for path in borrowed}
        stores = [WriteBack(guards.passed(path), False, slice(None), items) for path, items in given.items()]
        result = ir.Dict(tuple(outputs.values()), tuple(outputs))
        program = finished(code, region.definition.node.name, result, exported, None, stores)
        for path, store in zip(given, stores, strict=True):
            require_only_way(
                code, path, store.value, [result, *(x.value for x in program.write_backs if x is not store)]
            )
        loops = any(isinstance(op, ir.Loop | ir.Call) for op in ir.walk(code.block[copying:]))
        if not loops and (borrowed or packings or any(is_list(var) for var in guards.sources)):
            # Checking a long list on every call of a small helper would be quadratic.
            raise NotStatic("a list is read outside any loop")
        gives_arrays = any(number_of(each).may_be_array for each in program.function.results)
        if gives_arrays and any(each.arrays() for each in code.packed):
            raise NotStatic("an array that leaves the loop may be one of the many that a container holds")
        program.packings = packings
        return program

    return _attempt({"scope": scope, "namespace": namespace}, lower)


def lower_formula(
    formula: Callable[..., Any], args: Sequence[Operand], kwargs: dict[str, Operand], unpacks: bool = False
) -> ir.Function:
    """One of the library's own functions, as a function of the variables among these operands, in turn."""

    def lower(code: Builder) -> Program:
        params: list[Var] = []

        def value_of(operand: Operand) -> Value:
            if isinstance(operand, Var):
                params.append(Var(operand.type))
                return params[-1]
            if isinstance(operand, Const):
                return wrapped(operand.value)
            items = tuple(map(value_of, operand.items))
            if isinstance(operand, ir.ShapeOf):
                return shape_of(code, variable(items[0]))
            if isinstance(operand, ir.List):
                return new_list(code, list(items), None)
            return Items(slice if isinstance(operand, ir.Slice) else tuple, items)

        found = code.call(Const(formula), list(map(value_of, args)), {name: value_of(x) for name, x in kwargs.items()})
        results: list[Operand] = [as_atom(code, each) for each in (all_items(code, found) if unpacks else [found])]
        function = ir.Function(formula.__name__, params, code.block, results, code.line)
        finish_heap(code, function)
        return Program(function, function.results[0], [], [], {}, [], None)

    _, found = _attempt({}, lower)
    if isinstance(found, NotStatic):
        raise found
    return found.function
