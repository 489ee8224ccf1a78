"""Lowers statements."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import gast

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Const, Line, Var, number_of
from pullback.lowering.containers import is_sequence
from pullback.lowering.expressions import Expressions, name_variable
from pullback.lowering.merging import is_number
from pullback.lowering.numerics import is_list
from pullback.lowering.values import FALSE, NONE, TRUE, UNBOUND, Maybe, Value, same
from pullback.syntax import build, exits, source
from pullback.syntax.build import Node


@functools.lru_cache(maxsize=4096)
def _single_exit(*statements: Node) -> list[Any]:
    return exits.single_exit(list(statements))


class Statements(Expressions):
    def run_function(self, statements: list[Node]) -> Value:
        returned, result = self.run_region(statements)
        return self.choose(returned, lambda: result, lambda: NONE)

    def run_region(self, statements: list[Node]) -> tuple[Any, Value]:
        """Whether the statements returned, and what."""
        self.run(_single_exit(*statements))
        result = self.get((self.frame, exits.RETURNED))
        if isinstance(result, Maybe) and result.absent is UNBOUND:
            result = result.value
        return self.get((self.frame, exits.HAS_RETURNED)), result

    def read(self, name: str) -> Value:
        return self.get((self.frame, name)) if name.startswith("<") else super().read(name)

    def run(self, statements: list[Any]) -> Value:
        for statement in statements:
            self._move_to(getattr(statement, "original", statement))
            self._statement(statement)
        return NONE

    def _move_to(self, node: Node) -> None:
        """Operations of the library's own functions are quoted as the user's line that called them."""
        file = self.frame.file
        if not file.filename.startswith((source.PACKAGE_ROOT, "<pullback")):
            self.line = self.last_line = Line(file.filename, node.lineno, file.lines[node.lineno - 1].strip())

    def _statement(self, node: Any) -> None:
        match node:
            case gast.Assign() | gast.AnnAssign() if node.value is not None:
                value = self.evaluate(node.value)
                for target in getattr(node, "targets", None) or [node.target]:
                    self.assign(target, value)
            case gast.AugAssign():
                self._augment(node)
            case gast.Expr():
                self.evaluate(node.value)
            case exits.Branch():
                self._branch(node)
            case exits.Loop(original=gast.For()):
                self._for(node)
            case exits.Loop():
                self._while(node)
            case gast.FunctionDef() if not node.decorator_list:
                self.assign(build.target(node.name), self.closure(node))
            case gast.Raise(cause=None) if node.exc is not None:
                is_call = isinstance(node.exc, gast.Call) and not node.exc.keywords
                self._raise(self.evaluate(node.exc.func if is_call else node.exc), node.exc.args if is_call else [])
            case gast.Assert():
                if __debug__:
                    failed = functools.partial(self._raise, Const(AssertionError), [node.msg] if node.msg else [])
                    self.choose(self.test(node.test), lambda: NONE, failed)
            case gast.Delete() if all(isinstance(target, gast.Name) for target in node.targets):
                for target in node.targets:
                    self.read(target.id)
                    self.assign(target, UNBOUND)
            case gast.Import():
                for alias in node.names:
                    module, package = self._imported(alias.name), alias.name.partition(".")[0]
                    self.assign(
                        build.target(alias.asname or package), module if alias.asname else self._imported(package)
                    )
            case gast.ImportFrom(level=0):
                for alias in node.names:
                    value = self.getattr(self._imported(node.module), alias.name)
                    self.assign(build.target(alias.asname or alias.name), value)
            case gast.Pass() | gast.Nonlocal() | gast.AnnAssign():
                pass
            case _:
                raise NotStatic(f"static code cannot hold this `{type(node).__name__.lower()}` statement")

    def _imported(self, name: str) -> Value:
        """Importing a module again only looks it up."""
        modules = self.inputs.fixed(sys.modules)
        module = self.inputs.open(self.inputs.item(modules, name)) if self.inputs.contains(modules, name) else NONE
        if same(module, NONE):
            raise NotStatic(f"`{name}` has not been imported yet")
        return module

    def _raise(self, cls: Value, nodes: list[Node]) -> Value:
        """An exception must carry no active value, since a handler could read it."""
        is_exception = isinstance(cls, Const) and isinstance(cls.value, type) and issubclass(cls.value, Exception)
        if not is_exception:
            raise NotStatic("what is raised is not a class of exception")
        self.require_inherited(cls.value, "__init__")
        args = [self.operand(self.message(node)) for node in nodes]
        if not all(isinstance(arg, Const | ir.FormatString) for arg in args):
            raise NotStatic("an exception carries a value")
        self.throw(cls.value, *args)

    def _branch(self, node: exits.Branch) -> None:
        test, flag = self.test(node.test), getattr(node.test, "id", "")

        def arm(statements: list[Any], known: Const) -> Value:
            if flag.startswith("<"):
                self.put((self.frame, flag), known)
            return self.run(statements)

        self.choose(test, lambda: arm(node.body, TRUE), lambda: arm(node.orelse, FALSE))

    def _for(self, node: exits.Loop) -> None:
        def step(item: Value) -> None:
            self.assign(node.original.target, item)
            self.run(node.body)

        stop = (self.frame, node.stop_flag) if node.stop_flag else None
        self.for_each(self.evaluate(node.original.iter), step, node.original, stop)

    def _while(self, node: exits.Loop) -> None:
        running = (self.local_frame(set()), "<running>")

        def condition() -> Value:
            self._move_to(node.original)
            test = self.test(node.original.test)
            return (
                test if number_of(test).only_dtypes("b") and number_of(test).is_scalar else self.apply(bool, [test], {})
            )

        def step(_: Var) -> None:
            self.run(node.body)
            stopped = self.read(node.stop_flag) if node.stop_flag else FALSE
            self.put(running, self.choose(stopped, lambda: FALSE, condition))

        self.put(running, condition())
        if not same(self.get(running), FALSE):
            self.loop(node.original, None, step, running)

    def assign(self, target: Node, value: Value) -> None:
        match target:
            case gast.Name():
                frame = self.frame if target.id.startswith("<") else self.frame.owner_of(target.id)
                if frame is None:
                    raise NotStatic(f"`{target.id}` belongs to a scope outside the static code")
                name_variable(value, target.id, firmly=not frame.file.filename.startswith(source.PACKAGE_ROOT))
                self.put((frame, target.id), value)
            case gast.Attribute():
                self.setattr(self.evaluate(target.value), target.attr, value)
            case gast.Subscript():
                self._set_item(self.present(self.evaluate(target.value)), self.evaluate(target.slice), value)
            case _:
                self._unpack(target.elts, value)

    def _set_item(self, owner: Value, index: Value, value: Value) -> None:
        if method := self.method(owner, "__setitem__"):
            self.call(method, [index, value], {})
        else:
            self.setitem(owner, index, value)

    def _unpack(self, targets: list[Node], value: Value) -> None:
        stars = [at for at, target in enumerate(targets) if isinstance(target, gast.Starred)]
        items = self.all_items(value) if stars else self.unpacked(value, len(targets))
        if stars and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - stars[0] - 1)
            items[stars[0] : end] = [self.new_list(items[stars[0] : end], None)]
        elif len(items) != len(targets):
            self.throw(ValueError, Const(f"wrong number of values to unpack (expected {len(targets)})"))
        for target, item in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, gast.Starred) else target, item)

    def _augment(self, node: Node) -> None:
        function, target = build.BINARY_OPERATORS[type(node.op)], node.target
        evaluate = functools.partial(self.evaluate, node.value)
        if isinstance(target, gast.Name):
            self.assign(target, self._updated(function, self.read(target.id), evaluate(), node))
            return
        owner = self.present(self.evaluate(target.value))
        if isinstance(target, gast.Attribute):
            self.setattr(
                owner,
                target.attr,
                self._updated(function, self.getattr(owner, target.attr), evaluate(), node),
            )
        elif isinstance(owner, Var) and is_number(owner):
            self.update_item(function, owner, self.evaluate(target.slice), evaluate)
        else:
            index = self.evaluate(target.slice)
            self._set_item(owner, index, self._updated(function, self.subscripted(owner, index), evaluate(), node))

    def _updated(self, function: Callable[..., Any], old: Value, value: Value, node: Node) -> Value:
        old = self.present(old)
        if isinstance(old, Var) and is_number(old) and number_of(old).may_be_array:
            return self.update(function, old, value)
        if method := self.method(old, f"__i{function.__name__.rstrip('_')}__"):
            result = self.call(method, [value], {})
            if self.is_implemented(result):
                return result
        if is_list(old) or (is_sequence(old) and old.cls is list):
            if function is not operator.add or is_number(value):
                raise NotStatic("a list is updated in place by something other than another sequence")
            self.extend(old, value, node)
            return old
        return self.operate(function, old, value)
