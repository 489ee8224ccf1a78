"""Gives every global name of a listing its meaning: by an import, a constant, or a copy of a helper."""

from __future__ import annotations

import builtins
import collections
import contextlib
import enum
import inspect
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import gast
import numpy as np

from pullback.errors import NotStatic, describe
from pullback.listing.emitter import Emitter
from pullback.listing.homes import defining_module, home_of, is_own, statements_of
from pullback.listing.inputs import is_importable
from pullback.listing.masking import Masked, masked_tree
from pullback.support.alone import STAND_INS
from pullback.support.doubts import Doubt
from pullback.syntax import build, printing, source
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.syntax.normalise import parameters

T = TypeVar("T")

_LONGEST_SUMMARY = 114


class Linker:
    """With `leaves_gaps`, a global that it cannot define is left to the reader, with a comment."""

    def __init__(self, emitter: Emitter, leaves_gaps: bool = False) -> None:
        self.emitter, self.leaves_gaps = emitter, leaves_gaps

    def link(self, code: list[Node]) -> tuple[list[Node], list[Node]]:
        """The imports that `code` needs, and the definitions, each after those that it names."""
        imported: dict[str, list[Node]] = collections.defaultdict(list)
        modules: list[Node] = []
        definitions: list[Node] = []
        seen = set(self.emitter.defined)

        def visit(nodes: list[Node]) -> None:
            for name in build.names_in(nodes):
                if (
                    name in seen
                    or name not in self.emitter.names
                    or getattr(builtins, name, seen) is self.emitter.names[name]
                ):
                    continue
                seen.add(name)
                value, wanted = self.emitter.names[name], self.emitter.wanted[name]
                if isinstance(value, ModuleType):
                    package, _, last = value.__name__.rpartition(".")
                    if package:
                        imported[package].append(_alias(last, name))
                    else:
                        modules.append(gast.Import([_alias(last, name)]))
                elif (
                    home := (self.emitter.homes[wanted], wanted)
                    if wanted in self.emitter.homes
                    else home_of(value, self.emitter.is_exported, wanted)
                ):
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
        if isinstance(helper, FunctionType) and is_own(helper):
            helper = STAND_INS.get(helper, helper)
            return self.copied_function(name, helper, isinstance(value, Masked))
        wanted = value.__name__ if isinstance(value, type) else self.emitter.wanted[name]
        is_data = isinstance(value, int | float | str | np.ndarray)
        if not is_data and (module := defining_module(value, wanted)) and is_own(sys.modules[module]):
            return self._copied_statement(name, wanted, module)
        if isinstance(value, type) and (not self.leaves_gaps or _is_plain_record(value)):
            return self._stand_in(name, value)
        if hasattr(value, "__name__"):
            raise NotStatic(f"{describe(value)} cannot be imported")
        return build.assign(name, self.emitter.written_out(value))

    def _stand_in(self, name: str, cls: type) -> Node:
        """A class of the user's that cannot be imported, without its methods."""
        title = build.constant(cls.__name__)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return build.assign(
                name, self.emitter.call(collections.namedtuple, title, self.emitter.constant(list(cls._fields)))
            )
        if issubclass(cls, enum.Enum):
            return build.assign(
                name,
                self.emitter.call(
                    enum.Enum, title, self.emitter.constant({key: each.value for key, each in cls.__members__.items()})
                ),
            )
        bases = [self.emitter.refer(base) for base in cls.__mro__[:-1] if base.__module__ == "builtins"][:1]
        return gast.ClassDef(name, bases, [], [gast.Pass()], [], [])

    def copied_function(self, name: str, function: FunctionType, is_masked: bool, keeps_lines: bool = False) -> Node:
        code, cells = function.__code__, function.__closure__ or ()
        held = {}
        for key, cell in zip(code.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):
                held[key] = cell.cell_contents
        node = self._relinked(source.definition(code, function.__globals__).node, function.__globals__ | held)
        if is_masked:
            node = masked_tree(node, self.emitter.refer, self.emitter.names)
        node.name, node.args.defaults = name, list(map(self.emitter.constant, function.__defaults__ or ()))
        named = function.__kwdefaults__ or {}
        node.args.kw_defaults = [
            self.emitter.constant(named[x.id]) if x.id in named else None for x in node.args.kwonlyargs
        ]
        for part in build.walk(node) if not keeps_lines else ():
            vars(part).pop("lineno", None)
        return node

    def _copied_statement(self, name: str, wanted: str, module: str) -> Node:
        statement, namespace = statements_of(module)[wanted], vars(sys.modules[module])
        if isinstance(statement, gast.ClassDef):
            node = self._relinked(statement, namespace)
            node.name = name
            return node
        target = statement.target if isinstance(statement, gast.AnnAssign) else statement.targets[0]
        if not isinstance(target, gast.Name):
            return build.assign(name, self.emitter.written_out(namespace[wanted]))
        return build.assign(name, self._relinked(statement.value, namespace))

    def _relinked(self, node: Node, namespace: Mapping[str, Any]) -> Node:
        """A copy without annotations, whose globals have the names that they have here."""
        parts = build.walk(node)
        local = {x.id for x in parts if isinstance(x, gast.Name) and not isinstance(x.ctx, gast.Load)}
        local.update(x.name for x in parts[1:] if isinstance(x, gast.FunctionDef))
        local.update(x.id for part in parts if isinstance(part, gast.arguments) for x in parameters(part))

        def bound(key: str, value: Any) -> Node:
            if isinstance(value, ModuleType):
                return build.name(self.emitter.bind(key, value))
            module = sys.modules.get(namespace.get("__name__", ""))
            if not self.emitter.is_exported and module and not is_own(module) and is_importable(module):
                is_elsewhere = callable(value) and getattr(value, "__module__", None) != module.__name__
                self.emitter.homes |= (
                    {} if is_elsewhere or vars(module).get(key) is not value else {key: module.__name__}
                )
            # A local of the copy would hide a global that has had to take its name.
            name = self.emitter.bind(key, value)
            return build.name(name if name == key or name not in local else self.emitter.bind(f"{key}_global", value))

        def own_module(part: Node) -> Any:
            value = namespace.get(part.id) if isinstance(part, gast.Name) and part.id not in local else None
            return value if isinstance(value, ModuleType) and is_own(value) else None

        def replace(part: Node) -> Node | None:
            match part:
                case gast.Attribute() if module := own_module(part.value):
                    return bound(part.attr, getattr(module, part.attr))
                case gast.Name(ctx=gast.Load()) if part.id not in local and part.id in namespace:
                    return bound(part.id, namespace[part.id])
                case gast.Global() | gast.Nonlocal() if all(key in namespace for key in part.names) and part in getattr(
                    node, "body", ()
                ):
                    # The listing has its own copy of each.
                    return gast.Global([bound(key, namespace[key]).id for key in part.names])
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
