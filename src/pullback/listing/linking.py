"""Gives every global name of a listing its meaning: by an import, a constant, or a copy of a helper."""

from __future__ import annotations

import ast
import base64
import builtins
import collections
import contextlib
import dataclasses
import enum
import functools
import inspect
import math
import operator
import pickle
import sys
from collections.abc import Collection, Iterator, Mapping
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import gast
import numpy as np

from pullback import ir
from pullback.ad.pullbacks import NO_LINE
from pullback.backend.python.expressions import ExpressionEmitter
from pullback.backend.python.names import Namer
from pullback.backend.python.scanning import rename, variable_of
from pullback.errors import NotStatic, describe
from pullback.frontend.sites import Folded, literal
from pullback.ir import Const, Var
from pullback.ir.types import UNKNOWN, is_opaque
from pullback.listing.columns import Rows, zeros_like_each
from pullback.listing.inputs import agree_in_each_row, column_of, is_importable
from pullback.listing.masking import Masked, masked_tree
from pullback.primitives.strong_zero import with_strong_zero
from pullback.support.alone import STAND_INS
from pullback.support.arguments import assume
from pullback.support.doubts import Doubt
from pullback.syntax import build, printing, scopes, source
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed, to_gast
from pullback.syntax.normalise import parameters

T = TypeVar("T")

_ALLOWED = sys.stdlib_module_names | {"numpy", "scipy"}
_MOST_WRITTEN_OUT, _CHUNK = 512, 100
_LONGEST_SUMMARY = 114
_NAMED_NUMBERS = {math.pi: "pi", math.e: "e"}


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_own(value: object) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(name, str) and _package(name) == "pullback"


def _homes(value: object, packages: Collection[str], name: str = "") -> Iterator[tuple[str, str]]:
    """The modules of these packages that hold `value`, with its name there. Public ones come first."""
    names = [each for each in list(sys.modules) if _package(each) in packages and is_importable(sys.modules[each])]
    own = getattr(value, "__module__", None)
    for each in sorted(names, key=lambda x: (x.startswith("_") or "._" in x, not str(own).startswith(x), len(x), x)):
        held = vars(sys.modules[each])
        yield from ((each, key) for key in ([name] if name else list(held)) if held.get(key, held) is value)


@functools.cache
def _statements(module: str) -> dict[str, Node]:
    """The classes and variables that one of the library's modules defines."""
    body = to_gast(ast.parse(inspect.getsource(sys.modules[module])).body)
    kinds = (gast.Assign, gast.AnnAssign, gast.ClassDef)
    return {name: each for each in body if isinstance(each, kinds) for name in scopes.bound_names([each])}


class Linker(ExpressionEmitter):
    """With `is_exported` it imports nothing of this library's or of the user's."""

    def __init__(self, is_exported: bool) -> None:
        super().__init__()
        self.is_exported = is_exported
        # Whether a global that it cannot define is left to the reader, with a comment.
        self.leaves_gaps = False
        # The names of parameters, which no global may take.
        self.avoided: set[str] = set()
        # The module of each global of the user's that is imported.
        self.homes: dict[str, str] = {}
        self._masked: dict[object, Masked] = {}
        # The name under which each global was first asked for.
        self._wanted: dict[str, str] = {}

    def bind(self, wanted: str, value: Any) -> str:
        name = super().bind(wanted + "_" * (wanted in self.avoided), value)
        self._wanted.setdefault(name, wanted)
        return name

    def application(self, op: ir.Apply) -> Node:
        if op.function is literal:
            return self.operand(op.args[0])
        if op.function is column_of and isinstance(steps := op.args[1], Const):
            item = build.name("item")
            for is_attribute, key in steps.value:
                reading = (getattr if is_attribute else operator.getitem), (Var(UNKNOWN), Const(key))
                item = build.rewrite(
                    super().application(ir.Apply(NO_LINE, [], *reading)),
                    lambda x, whole=item: whole if variable_of(x) else None,
                )
            return build.expression("[part for item in items]", part=item, items=self.operand(op.args[0]))
        if op.function is agree_in_each_row:
            parts = dict(zip(("first", "axis", "second", "other"), map(self.operand, op.args), strict=True))
            return build.expression("all(a.shape[axis] == b.shape[other] for a, b in zip(first, second))", **parts)
        if op.function is zeros_like_each:
            return build.expression(
                "[np.zeros_like(x) for x in items]", np=self.refer(np), items=self.operand(op.args[0])
            )
        if op.function is assume:
            first, *others = map(self.operand, op.args)
            if not others:
                return first
            return gast.Compare(
                first, [gast.Is() if ir.is_literal(x, None) else gast.Eq() for x in op.args[1:]], others
            )
        if op.function is np.transpose and len(op.operands()) == 1 and ir.number_of(op.args[0]).is_array:
            return build.attribute(self.operand(op.args[0]), "T")
        if op.function is np.absolute and not op.kwargs:
            return build.call(build.attribute(self.refer(np), "abs"), *map(self.operand, op.args))
        return super().application(op)

    def operand(self, operand: ir.Operand, as_index: bool = False) -> Node:
        if isinstance(operand, Rows):
            return self._rows(operand)
        if isinstance(operand, Folded):
            return self.application(ir.Apply(NO_LINE, [], *operand.call))
        return super().operand(operand, as_index)

    def _rows(self, rows: Rows) -> Node:
        names = Namer(self.names, {}).claim_all(rows.fields, {})
        rename([row := self.operand(rows.template)], names)
        target = build.as_target(build.one_or_tuple([build.name(names[var]) for var in rows.fields]))
        columns = list(map(self.operand, rows.items))
        clause = gast.comprehension(target, self.call(zip, *columns) if columns[1:] else columns[0], [], 0)
        return gast.ListComp(row, [clause]) if rows.cls is list else self.call(tuple, gast.GeneratorExp(row, [clause]))

    def refer(self, value: Any) -> Node:
        if isinstance(value, Masked) and not self.is_exported and self._is_imported(value.helper):
            return self.call(with_strong_zero, self.refer(value.helper))
        if isinstance(value, Masked):
            value = self._masked.setdefault(value.helper, value)
        if isinstance(value, ir.Method):
            return build.expression(
                "lambda owner, *args: method(*args)", method=build.attribute(build.name("owner"), value.name)
            )
        owner = getattr(value, "__self__", None) if isinstance(value, MethodType | BuiltinMethodType) else None
        if owner is not None and not isinstance(owner, ModuleType):
            is_global_draw = getattr(np.random, name := str(getattr(value, "__name__", "")), None) is value
            return build.attribute(
                build.attribute(self.refer(np), "random") if is_global_draw else self.constant(owner), name
            )
        if inspect.ismethoddescriptor(value) and hasattr(value, "__objclass__"):
            return build.attribute(self.refer(value.__objclass__), value.__name__)
        if isinstance(value, enum.Enum) and value.name:
            return build.attribute(self.refer(type(value)), value.name)
        if isinstance(value, FunctionType) and _is_own(value) and not self._defining_module(value, value.__name__):
            # It is a rule's adjoint, less the cotangents that are not wanted.
            return build.name(self.bind(f"{value.__name__}_adjoint", value))
        if not hasattr(value, "__name__") and (home := self._home(value)):
            return build.name(self.bind(home[1], value))
        return super().refer(value)

    def constant(self, value: Any) -> Node:
        if type(value) is float and value in _NAMED_NUMBERS:
            return build.attribute(self.refer(np), _NAMED_NUMBERS[value])
        if type(value) in (list, dict, set, frozenset, range, SimpleNamespace):
            return self._written_out(value)
        if isinstance(value, np.dtype) and not value.isbuiltin:
            return self.call(np.dtype, build.constant(value.str))
        return super().constant(value)

    def _written_out(self, value: Any) -> Node:
        if type(value) is np.ndarray:
            return self._array(value)
        if type(value) in (list, tuple, set, frozenset):
            items = list(
                map(self._written_out, sorted(value, key=repr) if isinstance(value, set | frozenset) else value)
            )
            listed = build.tuple_of(items) if type(value) is tuple else gast.List(items, gast.Load())
            return listed if type(value) in (list, tuple) else self.call(type(value), listed)
        if type(value) is dict:
            return gast.Dict(list(map(self.constant, value)), list(map(self._written_out, value.values())))
        if type(value) is range:
            return self.call(range, *map(self.constant, (value.start, value.stop, value.step)))
        if type(value) is SimpleNamespace:
            fields = vars(value)
            if all(map(str.isidentifier, fields)):
                return gast.Call(
                    self.refer(type(value)), [], [gast.keyword(k, self._written_out(v)) for k, v in fields.items()]
                )
            return gast.Call(self.refer(type(value)), [], [gast.keyword(None, self._written_out(fields))])
        if is_opaque(value):
            return self.call(pickle.loads, self._bytes(pickle.dumps(value)))
        if dataclasses.is_dataclass(value) and _is_own(type(value)):
            return self.call(type(value), *(self.constant(getattr(value, x.name)) for x in dataclasses.fields(value)))
        if isinstance(value, int | float | complex | str | bytes | slice | np.generic | np.dtype) or value is None:
            return self.constant(value)
        if hasattr(value, "__name__") or isinstance(value, enum.Enum):
            return self.refer(value)
        raise NotStatic(f"{describe(value)} cannot be written as a constant")

    def _array(self, array: np.ndarray[Any, Any]) -> Node:
        dtype = self.refer(array.dtype.type) if array.dtype.isbuiltin else self.constant(array.dtype)
        if 0 < array.size <= _MOST_WRITTEN_OUT and array.dtype.char not in "gG":
            return self.call(np.array, self._written_out(array.tolist()), *[dtype] * (array.dtype != float))
        flat = self.call(np.frombuffer, self._bytes(array.tobytes()), dtype)
        return build.expression("flat.reshape(shape).copy()", flat=flat, shape=self.constant(array.shape))

    def _bytes(self, data: bytes) -> Node:
        text = base64.b64encode(data).decode()
        chunks = [build.constant(text[at : at + _CHUNK]) for at in range(0, len(text), _CHUNK)]
        return self.call(base64.b64decode, build.expression('"".join(chunks)', chunks=gast.List(chunks, gast.Load())))

    # Definitions

    def _home(self, value: Any, name: str = "") -> tuple[str, str] | None:
        """Where a function, a class or one of SciPy's distributions can be imported from."""
        own = getattr(value, "__name__", "")
        module = getattr(value, "__module__", None) or ("scipy" if isinstance(value, np.ufunc) else "")
        module = module.lstrip("_") if module.lstrip("_") in _ALLOWED else module
        if isinstance(value, np.ndarray | int | float | tuple) and not name:
            return None
        if _is_own(value) or not module:
            if not self.is_exported and own in vars(sys.modules["pullback"])["__all__"]:
                return "pullback", own
            found = None if self.is_exported else self._defining_module(value, own or name)
            return (found, own or name) if found else None
        if _package(module) in _ALLOWED or not self.is_exported:
            packages = {_package(module), *(("numpy", "scipy") if isinstance(value, np.ufunc) else ())}
            return next(_homes(value, packages, own), None) or next(_homes(value, packages), None)
        return None

    def _is_imported(self, value: Any) -> bool:
        return self._home(value) is not None

    @staticmethod
    def _defining_module(value: Any, name: str) -> str | None:
        if isinstance(value, FunctionType) or hasattr(value, "__wrapped__"):
            return value.__module__ if getattr(sys.modules.get(value.__module__), name, None) is value else None
        homes = _homes(value, ["pullback"], name) if name else ()
        return next((module for module, _ in homes if name in _statements(module)), None)

    def link(self, code: list[Node]) -> tuple[list[Node], list[Node]]:
        """The imports that `code` needs, and the definitions, each after those that it names."""
        imported: dict[str, list[Node]] = collections.defaultdict(list)
        modules: list[Node] = []
        definitions: list[Node] = []
        seen = set(self.defined)

        def visit(nodes: list[Node]) -> None:
            for name in build.names_in(nodes):
                if name in seen or name not in self.names or getattr(builtins, name, seen) is self.names[name]:
                    continue
                seen.add(name)
                value, wanted = self.names[name], self._wanted[name]
                if isinstance(value, ModuleType):
                    package, _, last = value.__name__.rpartition(".")
                    if package:
                        imported[package].append(_alias(last, name))
                    else:
                        modules.append(gast.Import([_alias(last, name)]))
                elif home := (self.homes[wanted], wanted) if wanted in self.homes else self._home(value, wanted):
                    imported[home[0]].append(_alias(home[1], name))
                else:
                    visit([made := self._definition_or_gap(name, value)])
                    definitions.append(made)

        visit(code)
        modules.sort(key=lambda each: each.names[0].name)
        froms = [
            gast.ImportFrom(home, sorted(names, key=lambda x: x.name), 0) for home, names in sorted(imported.items())
        ]
        return [*modules, *froms], definitions

    def _definition_or_gap(self, name: str, value: Any) -> Node:
        try:
            return self._definition(name, value)
        except NotStatic:
            if not self.leaves_gaps:
                raise
            return printing.comment(f"To run this, define {name}: it is {describe(value)}.")

    def _definition(self, name: str, value: Any) -> Node:
        helper = inspect.unwrap(value.helper if isinstance(value, Masked) else value) if callable(value) else None
        if isinstance(value, Doubt):
            return build.assign(name, build.constant(None))
        if isinstance(helper, FunctionType) and _is_own(helper):
            helper = STAND_INS.get(helper, helper)
            return self.copied_function(name, helper, isinstance(value, Masked))
        wanted = value.__name__ if isinstance(value, type) else self._wanted[name]
        is_data = isinstance(value, int | float | str | np.ndarray)
        if not is_data and (module := self._defining_module(value, wanted)):
            return self._copied_statement(name, wanted, module)
        if isinstance(value, type) and (not self.leaves_gaps or _is_plain_record(value)):
            return self._stand_in(name, value)
        if hasattr(value, "__name__"):
            raise NotStatic(f"{describe(value)} cannot be imported")
        return build.assign(name, self._written_out(value))

    def _stand_in(self, name: str, cls: type) -> Node:
        """A class of the user's that cannot be imported, without its methods."""
        title = build.constant(cls.__name__)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return build.assign(name, self.call(collections.namedtuple, title, self.constant(list(cls._fields))))
        if issubclass(cls, enum.Enum):
            return build.assign(name, self.call(enum.Enum, title, self.constant(list(cls.__members__))))
        bases = [self.refer(base) for base in cls.__mro__[:-1] if base.__module__ == "builtins"][:1]
        return gast.ClassDef(name, bases, [], [gast.Pass()], [], [])

    def copied_function(self, name: str, function: FunctionType, is_masked: bool, keeps_lines: bool = False) -> Node:
        code, cells = function.__code__, function.__closure__ or ()
        held = {}
        for key, cell in zip(code.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):
                held[key] = cell.cell_contents
        node = self._relinked(source.definition(code, function.__globals__).node, function.__globals__ | held)
        if is_masked:
            node = masked_tree(node, self.refer, self.names)
        node.name, node.args.defaults = name, list(map(self.constant, function.__defaults__ or ()))
        named = function.__kwdefaults__ or {}
        node.args.kw_defaults = [self.constant(named[x.id]) if x.id in named else None for x in node.args.kwonlyargs]
        for part in build.walk(node) if not keeps_lines else ():
            vars(part).pop("lineno", None)
        return node

    def _copied_statement(self, name: str, wanted: str, module: str) -> Node:
        statement, namespace = _statements(module)[wanted], vars(sys.modules[module])
        if isinstance(statement, gast.ClassDef):
            node = self._relinked(statement, namespace)
            node.name = name
            return node
        target = statement.target if isinstance(statement, gast.AnnAssign) else statement.targets[0]
        if not isinstance(target, gast.Name):
            return build.assign(name, self._written_out(namespace[wanted]))
        return build.assign(name, self._relinked(statement.value, namespace))

    def _relinked(self, node: Node, namespace: Mapping[str, Any]) -> Node:
        """A copy without annotations, whose globals have the names that they have here."""
        parts = build.walk(node)
        local = {x.id for x in parts if isinstance(x, gast.Name) and not isinstance(x.ctx, gast.Load)}
        local.update(x.name for x in parts[1:] if isinstance(x, gast.FunctionDef))
        local.update(x.id for part in parts if isinstance(part, gast.arguments) for x in parameters(part))

        def bound(key: str, value: Any) -> Node:
            if isinstance(value, ModuleType):
                return build.name(self.bind(key, value))
            module = sys.modules.get(namespace.get("__name__", ""))
            if not self.is_exported and module and not _is_own(module) and is_importable(module):
                is_elsewhere = callable(value) and getattr(value, "__module__", None) != module.__name__
                self.homes |= {} if is_elsewhere or vars(module).get(key) is not value else {key: module.__name__}
            # A local of the copy would hide a global that has had to take its name.
            name = self.bind(key, value)
            return build.name(name if name == key or name not in local else self.bind(f"{key}_global", value))

        def own_module(part: Node) -> Any:
            value = namespace.get(part.id) if isinstance(part, gast.Name) and part.id not in local else None
            return value if isinstance(value, ModuleType) and _is_own(value) else None

        def replace(part: Node) -> Node | None:
            match part:
                case gast.Attribute() if module := own_module(part.value):
                    return bound(part.attr, getattr(module, part.attr))
                case gast.Name(ctx=gast.Load()) if part.id not in local and part.id in namespace:
                    return bound(part.id, namespace[part.id])
                case gast.Name():
                    return gast.Name(part.id, part.ctx, None, None)
                case gast.FunctionDef() | gast.ClassDef() if len(part.body) == 1 and _is_docstring(part.body[0]):
                    return copied(build.map_children(part, lambda x: [*x, gast.Pass()] if x is part.body else x))
                case gast.FunctionDef():
                    return build.map_children(
                        build.map_children(part, lambda x: None if x is part.returns else x), copied
                    )
                case gast.Expr() if _is_docstring(part):
                    return printing.comment(part.value.value.strip().partition("\n")[0][:_LONGEST_SUMMARY])
                case gast.AnnAssign() if part.value and not isinstance(node, gast.ClassDef):
                    return placed(build.assign(copied(part.target), copied(part.value)), part)
                case gast.AnnAssign():
                    return gast.AnnAssign(copied(part.target), build.name("object"), copied(part.value), part.simple)
            return None

        def copied(part: T) -> T:
            return build.rewrite(part, replace)

        return copied(node)


def _is_plain_record(cls: type) -> bool:
    return cls.__bases__ == (tuple,) and all(key[0] == "_" or key in cls._fields for key in vars(cls))  # type: ignore[attr-defined]


def _is_docstring(node: Node) -> bool:
    return isinstance(node, gast.Expr) and isinstance(node.value, gast.Constant) and isinstance(node.value.value, str)


def _alias(name: str, bound: str) -> Node:
    return gast.alias(name, None if name == bound else bound)
