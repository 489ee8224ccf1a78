"""Where a listing gets its inputs: from its parameters, from an import, or from a constant."""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field
from types import CellType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from pullback import ir
from pullback.ad.pullbacks import NO_LINE
from pullback.errors import NotStatic
from pullback.frontend.guards import MOST_ITEMS, Guards, stored_attributes
from pullback.frontend.packed import Packed
from pullback.frontend.sites import literal
from pullback.frontend.values import External, GuardedPath, Table
from pullback.ir import Atom, Const, Operand, Var, number_of
from pullback.ir.program import Program
from pullback.ir.types import INT, UNKNOWN
from pullback.listing.lengths import Axis, Lengths
from pullback.listing.packings import Described, Reading
from pullback.markers import Wrapper
from pullback.support.arguments import assume, check_argument, check_separate, kind_of
from pullback.support.columns import Columns
from pullback.support.times import microseconds
from pullback.support.unpacking import packed_gradient
from pullback.util.structs import struct

Step = tuple[bool, Any]
# In place of a key: every item of a list.
EACH = object()
# A shorter list is not worth a loop.
FEWEST_ITEMS = 3
_TAKE_CONSTANTS = (ir.Apply, ir.Load, ir.Call, ir.Loop, ir.Copy, ir.If)
_PLUMBING = (FunctionType, MethodType, functools.partial, Wrapper, ModuleType, type, CellType, MappingProxyType)


class Place(NamedTuple):
    """How an input is reached from a parameter or a constant."""

    holder: Atom
    steps: tuple[Step, ...]


def steps_between(holder: GuardedPath, path: GuardedPath) -> tuple[Step, ...] | None:
    """None if `path` does not lead through `holder`."""
    steps: list[Step] = []
    while path is not holder:
        if path.parent is None or path.step is None:
            return None
        steps, path = [path.step, *steps], path.parent
    return tuple(steps)


def column_of(items: Any, steps: tuple[Step, ...]) -> list[Any]:
    """It is printed as a comprehension."""
    for is_attribute, key in steps:
        items = [getattr(item, key) if is_attribute else item[key] for item in items]
    return list(items)


def agree_in_each_row(first: list[Any], axis: int, second: list[Any], other: int) -> bool:
    """It is printed as a comprehension."""
    return all(a.shape[axis] == b.shape[other] for a, b in zip(first, second, strict=True))


def read(code: ir.Builder, holder: Operand, steps: tuple[Step, ...], result: Var | None = None) -> Operand:
    for at, (is_attribute, key) in enumerate(steps, 1):
        made = result if result and (at == len(steps) or key is EACH) else Var(UNKNOWN)
        if key is EACH:
            code.emit(ir.Apply(code.line, [made], column_of, (holder, Const(steps[at:])), safe=True))
            return made
        function: Callable[..., Any] = getattr if is_attribute else operator.getitem
        keys: tuple[Any, ...] = (key,)
        if key is microseconds:
            function, keys = key, ()
        elif isinstance(key, Reading):
            function, keys = len if key.method == "__len__" else ir.method(key.method), key.args
        code.emit(ir.Apply(code.line, [made], function, (holder, *map(Const, keys)), safe=True))
        holder = made
    return holder


def is_computed(steps: tuple[Step, ...]) -> bool:
    return any(isinstance(key, Reading) or key is microseconds for _, key in steps)


def read_inputs(function: ir.Function, places: Mapping[Var, Place]) -> list[Var]:
    """Make a pullback find these inputs for itself. It gives the variables that it sets for that."""
    code, same = ir.Builder(NO_LINE), dict[Var, Operand]()
    # Some statements need a variable.
    named = ir.variables(
        x for op in ir.walk(function.body) if not isinstance(op, _TAKE_CONSTANTS) for x in op.operands()
    )
    needed = {*named, *(op.test for op in ir.walk(function.body) if isinstance(op, ir.If))}
    own = {var.hint for var in ir.makers(function.body) if var.named and var.role is ir.Role.VALUE}
    for var, (holder, steps) in places.items():
        if steps:
            # The user's variable keeps its name.
            var.hint = f"{holder.hint}_{var.hint}" if var.hint in own and isinstance(holder, Var) else var.hint
            read(code, holder, steps, var)
        elif isinstance(holder, Const) and var in needed:
            code.emit(ir.Apply(NO_LINE, [var], literal, (holder,), safe=True))
        else:
            same[var] = holder
    for each in filter(None, (function, function.back)):
        each.body = ir.renamed(each.body, same)
        each.results = [ir.substituted(result, lambda var: same.get(var, var)) for result in each.results]
    function.body[:0] = code.block
    function.params = [var for var in function.params if var not in places]
    return [var for op in code.block for var in op.defined()]


def is_importable(module: object) -> bool:
    name = getattr(module, "__name__", "")
    return sys.modules.get(name) is module and name != "__main__" and all(map(str.isidentifier, name.split(".")))


def is_plain(value: object) -> bool:
    """Whether it can stand in a signature."""
    return all(map(is_plain, value)) if type(value) is tuple else type(value) in (int, float, bool, str, type(None))


@struct
class Signature:
    """The names of a call's arguments, of which the first `positional` can be given by position."""

    names: list[str]
    positional: int
    kwargs: dict[str, Any]
    defaults: dict[str, Any] = field(default_factory=dict)


def signature_of(function: Callable[..., Any], count: int, kwargs: dict[str, Any]) -> Signature:
    """For a call with so many positional arguments. Plain defaults are filled in, so that they stay parameters."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    ordered = [each for each in parameters if each.kind < each.VAR_POSITIONAL]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "argument")
    names = [ordered[at].name if at < len(ordered) else f"{rest}_{at + 1}" for at in range(count)]
    defaults = {each.name: each.default for each in parameters if is_plain(each.default)}
    named = [x.name for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY) and x.name not in names]
    # A decorator's wrapper can tell a default from an argument.
    given = kwargs if hasattr(function, "__wrapped__") and not isinstance(function, Wrapper) else defaults | kwargs
    kwargs = {name: given[name] for name in named if name in given} | kwargs
    names += kwargs
    in_place = next((at for at, (x, name) in enumerate(zip(ordered, names, strict=False)) if x.name != name), None)
    return Signature(
        names, max(count, min(len(ordered), len(names)) if in_place is None else in_place), kwargs, defaults
    )


class Inputs:
    """With `is_exported`, all that is no argument becomes a constant."""

    def __init__(self, guards: Guards, program: Program, packed: Iterable[Packed], is_exported: bool) -> None:
        self.guards, self.program, self.is_exported = guards, program, is_exported
        self.arguments = {guards.sources[var]: var for var in program.arguments}
        self.samples = {var: path.value for var, path in guards.sources.items()}
        # The further parameters with their values, and the module of each constant that is imported.
        self.keywords: dict[Var, Any] = {}
        self.homes: dict[str, str] = {}
        self._roots: dict[GuardedPath, Atom] = {}
        for owner in (guards.sources[each.owner] for each in program.write_backs):
            if owner in guards.namespaces.values() or isinstance(owner.value, CellType):
                raise NotStatic("it assigns a global or a captured variable, which other code could not see")
        self.packings = {each.root: Described(each) for each in packed}
        self._derived = {each.packed.path: Place(each.holder, ()) for each in self.packings.values()}
        for each in self.packings.values():
            self._derived |= {guards.sources[x]: Place(each.holder, ((True, way),)) for x, way in each.readings()}

    def forget(self, cells: Iterable[Var], columns: Mapping[Var, list[Any]]) -> None:
        """These inputs are now read from columns."""
        for var in cells:
            del self.samples[var]
        self.samples |= columns

    def is_in_argument(self, path: GuardedPath) -> bool:
        return any(steps_between(holder, path) is not None for holder in self.arguments)

    def place_of(self, path: GuardedPath, hint: str) -> Place:
        if path in self._derived:
            return self._derived[path]
        if len(parts := self.guards.derivations.get(path, ())) == 1 and isinstance(parts[0].opened, External | Table):
            whole = self.place_of(parts[0], hint)
            if self.is_exported and isinstance(whole.holder, Const):
                return Place(Const(len(parts[0].value)), ())
            return Place(whole.holder, (*whole.steps, (True, Reading("__len__", ()))))
        if parts and parts[0] is microseconds:
            whole = self.place_of(parts[1], hint)
            if self.is_exported and isinstance(whole.holder, Const):
                return Place(Const(path.value), ())
            return Place(whole.holder, (*whole.steps, (True, microseconds)))
        for holder, var in self.arguments.items():
            if (steps := steps_between(holder, path)) is not None:
                return Place(var, steps)
        root = top = path
        while top.parent:
            top = top.parent
        if top not in self.guards.roots.values() and top.name not in self.guards.constants:
            raise NotStatic(
                "it reads a sparse matrix, a cache or parts of strings, which only the library can take apart"
            )
        while root.parent and not self._is_plumbing(root.parent):
            root = root.parent
        if root not in self._roots:
            self._roots[root] = self._outside(root, _name_of(root) or hint or "value")
        return Place(self._roots[root], steps_between(root, path) or ())

    def _is_plumbing(self, path: GuardedPath) -> bool:
        """Whether it is a part of the program, as opposed to its data."""
        owner = path.parent.value if path.parent else None
        if isinstance(path.value, _PLUMBING) or path in self.guards.namespaces.values():
            return True
        is_part = isinstance(owner, FunctionType | functools.partial) and isinstance(path.value, tuple | dict)
        return is_part or path.value is sys.modules

    def _outside(self, root: GuardedPath, name: str) -> Atom:
        if self.is_exported:
            return Const(self._as_read(root), name)
        owner = root.parent.value if root.parent else None
        module = sys.modules.get(owner.get("__name__", "")) if type(owner) is dict else owner
        if isinstance(module, ModuleType) and is_importable(module) and vars(module).get(name) is root.value:
            self.homes[name] = module.__name__
            return Const(root.value, name)
        self.keywords[made := Var(UNKNOWN, name)] = root.value
        return made

    def _as_read(self, path: GuardedPath) -> Any:
        """A value with only the parts that the code reads, in plain containers."""
        value = path.value
        is_whole = path.opened and not path.children and not isinstance(path.opened, External)
        if isinstance(path.opened, Var) or isinstance(value, np.ndarray) or is_whole or path in self.packings:
            return value
        parts = {step: self._as_read(child) for step, child in path.children.items() if step != (True, "__dict__")}
        if isinstance(path.opened, Table):
            named = {key: part for (_, key), part in parts.items()}
            return SimpleNamespace(**named) if path.opened.is_column else named
        if isinstance(value, dict) or (type(value) in (list, tuple) and len(value) > MOST_ITEMS):
            return {key: part for (_, key), part in parts.items()}
        if type(value) in (list, tuple):
            return type(value)(parts.get((False, at)) for at in range(len(value)))
        is_object = stored_attributes(value) is not None or isinstance(value, tuple | enum.Enum)
        return SimpleNamespace(**{key: part for (_, key), part in parts.items()}) if is_object else value

    def _read_packed(self, code: ir.Builder) -> None:
        numbers = {kind_of(symbol): self.guards.layout.number(symbol) for symbol in self.guards.layout.held}
        if len(numbers) < len(self.guards.layout.held) and self.packings:
            raise NotStatic("two of the functions that it tells apart have the same name")
        symbols = Var(UNKNOWN, "symbols")
        if any(each.has_symbols for each in self.packings.values()):
            table = ir.Dict(tuple(map(Const, numbers.values())), tuple(numbers))
            code.emit(ir.Apply(NO_LINE, [symbols], literal, (table,)))
        for root, each in self.packings.items():
            options: dict[str, Operand] = {"symbols": symbols} if each.has_symbols else {}
            options |= {} if each.sample.is_tree else {"shares": Const(True)}
            args = read(code, *self.place_of(root, each.packed.hint)), Const(each.layout)
            code.emit(ir.Apply(NO_LINE, [each.holder], Columns, args, options))

    def name_tables(self, function: ir.Function) -> None:
        """The packing has numbers for what `Columns` has names for."""
        holders = {each.packed.path: each for each in self.packings.values()}
        owners = {var: holders[path] for var, path in self.guards.sources.items() if path in holders}

        def expand(op: ir.Op) -> ir.Block:
            if isinstance(op, ir.Apply) and op.function in (packed_gradient, Columns.find, operator.setitem):
                return [owners[owner].renamed(op) if isinstance(owner := op.args[0], Var) and owner in owners else op]
            return [op]

        function.body = ir.expanded(function.body, expand)

    def checks(self, known: Lengths, written: list[Var]) -> tuple[ir.Block, ir.Block]:
        """What is checked before the inputs are read, and what afterwards."""
        first, code = ir.Builder(NO_LINE), ir.Builder(NO_LINE)
        for path, var in self.arguments.items():
            if not self.is_exported:
                self._assume_structure(first, var, path)
            elif (expected := self._expected(path)) is not None:
                first.emit(ir.Apply(NO_LINE, [], check_argument, (Const(var.hint), var, Const(expected))))
        self._read_packed(first)
        equal: dict[int | Axis, list[int | Axis]] = {}
        for axis, length in known.assumptions().items():
            equal.setdefault(length, [length]).append(axis)
        for lengths in equal.values():
            code.emit(ir.Apply(NO_LINE, [], assume, tuple([_length(code, each) for each in lengths])))
        for a, b in known.paired:
            code.emit(ir.Apply(NO_LINE, [], assume, (code.test(agree_in_each_row, a.var, a.axis, b.var, b.axis),)))
        arrays = [var for var in self.samples if number_of(var).may_be_array]
        for var in written:
            if others := [each for each in arrays if each is not var]:
                code.emit(ir.Apply(NO_LINE, [], check_separate, (var, *others)))
        return first.block, code.block

    def _is_fixed(self, path: GuardedPath) -> bool:
        """Whether the code was lowered for this integer's value. To ask for that again then adds no check."""
        count = len(self.guards.lines)
        known = isinstance(path.opened, Var) and self.guards.specialise_value(path.opened)
        return bool(known) and len(self.guards.lines) == count

    def _expected(self, path: GuardedPath) -> object:
        value = path.value
        if (path.opened is None and not path.children) or path in self.packings:
            return None
        if self._is_fixed(path):
            return value if isinstance(value, int) else value.item()
        if isinstance(path.opened, Var) and ir.is_list(path.opened) and not path.children:
            return "list", {...: kind_of(value[0])}
        if isinstance(value, _PLUMBING) or not (isinstance(path.opened, External) or path.children):
            return kind_of(value)
        parts = {key: self._expected(child) for (_, key), child in path.children.items() if key != "__dict__"}
        if isinstance(value, dict | list | tuple) and len(value) > MOST_ITEMS:
            return kind_of(value)
        if isinstance(value, dict | list | tuple):
            keys = list(value if isinstance(value, dict) else range(len(value)))
            parts = {
                key: parts.get(key, parts.get(name))
                for key, name in zip(keys, getattr(value, "_fields", keys), strict=True)
            }
        first, *others = [*parts.values(), None][: max(len(parts), 1)]
        if type(value) in (list, tuple) and len(parts) >= FEWEST_ITEMS and all(each == first for each in others):
            return kind_of(value), {...: first}, len(parts)
        return kind_of(value), parts

    def _assume_structure(self, code: ir.Builder, argument: Var, root: GuardedPath) -> None:
        """Assert the values and lengths that decided which code there is."""
        for path in _under(root):
            value, steps = path.value, steps_between(root, path) or ()
            if self._is_fixed(path) or (isinstance(path.opened, Const) and is_plain(value)):
                code.emit(ir.Apply(NO_LINE, [], assume, (read(code, argument, steps), Const(value))))
            elif type(value) in (list, tuple) and path.children and (not steps or isinstance(path.opened, External)):
                length = code.apply(len, INT, read(code, argument, steps))
                code.emit(ir.Apply(NO_LINE, [], assume, (length, Const(len(value)))))


def _under(path: GuardedPath) -> Iterator[GuardedPath]:
    yield path
    for child in () if isinstance(path.value, _PLUMBING) else path.children.values():
        # The length of each item of a long list would take as many lines.
        is_row = type(path.value) in (list, tuple) and len(path.value) >= FEWEST_ITEMS and type(child.value) is tuple
        yield from itertools.islice(_under(child), int(is_row), None)


def _length(code: ir.Builder, length: int | Axis) -> Operand:
    if isinstance(length, int):
        return Const(length)
    whole = length.var
    if length.axis == 0:
        whole = code.apply(len, INT, whole)
    elif length.axis is not None:
        whole = code.apply(operator.getitem, INT, ir.ShapeOf((whole,)), length.axis)
    return code.apply(operator.sub, INT, whole, length.trim) if length.trim else whole


def _name_of(path: GuardedPath) -> str:
    key = path.step[1] if path.step else "__self__"
    if key == "cell_contents" and (cell := path.parent) and cell.step and cell.parent and cell.parent.parent:
        return str(cell.parent.parent.value.__code__.co_freevars[cell.step[1]])
    return "self" if key == "__self__" else key if isinstance(key, str) and key.isidentifier() else ""
