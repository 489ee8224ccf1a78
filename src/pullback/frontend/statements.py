"""Lowers statements."""

from __future__ import annotations

import builtins
import functools
import operator
import re
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import gast
import numpy as np

from pullback import ir
from pullback.errors import DifferentiationError, NotStatic
from pullback.frontend.arrays import update, update_item
from pullback.frontend.builder import Builder, Upcalls
from pullback.frontend.builtins import classes_of
from pullback.frontend.calls import call
from pullback.frontend.classes import require_inherited
from pullback.frontend.containers import fixed_index, set_item
from pullback.frontend.contexts import within
from pullback.frontend.exceptions import run_try
from pullback.frontend.expressions import assign, condition, evaluate, messages, new_closure, read
from pullback.frontend.facts import Facts
from pullback.frontend.guards import Guards
from pullback.frontend.iteration import (
    as_counted,
    consumed,
    end_count,
    extend,
    for_each,
    from_zero,
    indexed,
    pulled_stream,
)
from pullback.frontend.numerics import apply, as_operand
from pullback.frontend.objects import get_attribute, is_plain_field, set_attribute, special_method
from pullback.frontend.operators import assign_item, is_implemented, operate, subscripted, truth_of
from pullback.frontend.patterns import matches
from pullback.frontend.peeling import first_step, later_steps
from pullback.frontend.pools import dispatch, give_up, seldom
from pullback.frontend.sets import is_set, update_set
from pullback.frontend.values import (
    DICTS,
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    Items,
    Marker,
    Maybe,
    Ref,
    Stream,
    Value,
    atom,
    is_list,
    is_mapping,
    is_number,
    is_on_heap,
    is_sequence,
    is_undecided,
    number_of,
    same,
    tuple_of,
    variable,
)
from pullback.ir import Const, Line, Var
from pullback.support.packing import Form
from pullback.syntax import build, exits, resuming, scopes, source
from pullback.syntax.build import Node


@functools.lru_cache(maxsize=4096)
def _single_exit(*statements: Node) -> list[Any]:
    return exits.single_exit(list(statements))


@functools.lru_cache(maxsize=4096)
def _yields(*statements: Node) -> bool:
    return any(isinstance(x, gast.Yield | gast.YieldFrom) for x in build.walk(list(statements), stop=scopes.FUNCTIONS))


def _generator(code: Builder, statements: list[Node]) -> Stream:
    """Its body runs around that of the loop over it."""
    frame, path = code.frame, code.call_path

    def feed(body: Callable[[Value], None], stop: Any) -> None:
        consumer, line, consumer_path = code.frame, code.line, code.call_path
        enclosing = (x for x in build.walk(statements, stop=scopes.FUNCTIONS) if isinstance(x, gast.Try | gast.With))
        if stop is not None and any(_yields(each) for each in enclosing):
            raise NotStatic("a generator may be left unfinished inside a `try` or a `with`")

        def deliver(item: Value) -> Value:
            with code.within(consumer, consumer_path), code.catching_by(None):
                code.line = line
                body(item)
            return FALSE if stop is None else code.env.get(stop)

        frame.deliver = deliver
        with code.within(frame, path):
            run_region(code, statements)

    return Stream(feed=feed, site=(statements[0], path))


def _resumable(code: Builder, statements: list[Node]) -> Stream:
    """Its variables last from one item to the next, and one of them tells where it is to go on."""
    frame, path = code.frame, code.call_path
    machine = resuming.state_machine(
        frozenset(frame.names - scopes.bound_names(statements) - code.nonlocals), *statements
    )
    if machine is None:
        raise NotStatic("a generator whose items are taken one at a time yields inside a `try`, a `with` or a `match`")
    frame.names |= machine.names
    code.env.put((frame, resuming.STATE), Const(0))

    def pull() -> tuple[Value, Value]:
        with code.within(frame, path), code.catching_by(None):
            run_region(code, machine.statements)
        item = code.env.get((frame, resuming.ITEM))
        has_item = operate(code, operator.ge, code.env.get((frame, resuming.STATE)), Const(0))
        return has_item, item.value if isinstance(item, Maybe) and item.absent is UNBOUND else item

    return pulled_stream(code, pull, statements[0])


def run_function(code: Builder, statements: list[Node], is_pulled: bool) -> Value:
    if _yields(*statements):
        is_pulled = is_pulled or (statements[0], code.call_path) in code.facts.pulled
        return (_resumable if is_pulled else _generator)(code, statements)
    returned, result = run_region(code, statements)
    return code.choose(returned, lambda: result, lambda: NONE)


def run_region(code: Builder, statements: list[Node]) -> tuple[Any, Value]:
    """Whether the statements returned, and what."""
    run(code, _single_exit(*statements))
    result = code.env.get((code.frame, exits.RETURNED))
    if isinstance(result, Maybe) and result.absent is UNBOUND:
        result = result.value
    return code.env.get((code.frame, exits.HAS_RETURNED)), result


def run(code: Builder, statements: list[Any]) -> Value:
    for statement in statements:
        _move_to(code, getattr(statement, "original", statement))
        _statement(code, statement)
    return NONE


def _move_to(code: Builder, node: Node) -> None:
    """Operations of the library's own functions are quoted as the user's line that called them."""
    file = code.frame.file
    if not file.filename.startswith((source.PACKAGE_ROOT, "<pullback")):
        code.line = code.last_line = Line(file.filename, node.lineno, file.lines[node.lineno - 1].strip())


def _statement(code: Builder, node: Any) -> None:
    match node:
        case gast.Assign() | gast.AnnAssign() if node.value is not None:
            value = evaluate(code, node.value)
            for target in getattr(node, "targets", None) or [node.target]:
                if not _set_coordinate(code, target, lambda array, index: assign_item(code, array, index, value)):
                    assign(code, target, value)
        case gast.AugAssign():
            function, operand = (
                build.BINARY_OPERATORS[type(node.op)],
                functools.cache(lambda: evaluate(code, node.value)),
            )
            if not _set_coordinate(
                code, node.target, lambda array, index: update_item(code, function, array, index, operand), operand
            ):
                _augment(code, node)
        case gast.Expr():
            evaluate(code, node.value)
        case exits.Branch():
            _run_branch(code, node)
        case exits.Loop(original=gast.For()):
            _run_for(code, node)
        case exits.Loop():
            _run_while(code, node)
        case gast.FunctionDef():
            decorators = [evaluate(code, each) for each in node.decorator_list]
            value = new_closure(code, node)
            for each, decorator in zip(node.decorator_list[::-1], decorators[::-1], strict=True):
                with code.calling(each):
                    value = code.call(decorator, [value], {})
            assign(code, build.target(node.name), value)
        case exits.Enclosed(original=gast.With()):
            within(code, node.original.items, lambda: run(code, node.body))
        case exits.Enclosed():
            caught = [clause.type for clause in node.original.handlers if clause.type]
            if not scopes.bound_names(node.original.body).isdisjoint(scopes.read_names(caught)):
                raise NotStatic("the body of a `try` assigns the class that it catches")
            blocks = [functools.partial(run, code, block) for block in (node.body, *node.handlers)]
            run_try(code, blocks[0], node.original.handlers, blocks[1:])
            run(code, node.last)
        case exits.EndOfTry():
            assert code.catching is not None
            code.catching.is_open = False
        case gast.Raise(cause=None) if node.exc is not None:
            is_call = isinstance(node.exc, gast.Call) and not node.exc.keywords
            _raise(code, evaluate(code, node.exc.func if is_call else node.exc), node.exc.args if is_call else [])
        case gast.Assert():
            if __debug__:
                failed = functools.partial(_raise, code, Const(AssertionError), [node.msg] if node.msg else [])
                code.choose(condition(code, node.test), lambda: NONE, lambda: seldom(code, failed))
        case gast.Delete() if all(isinstance(target, gast.Name | gast.Subscript) for target in node.targets):
            for target in node.targets:
                _delete(code, target)
        case gast.Import():
            for alias in node.names:
                module, package = _imported(code, alias.name), alias.name.partition(".")[0]
                assign(
                    code, build.target(alias.asname or package), module if alias.asname else _imported(code, package)
                )
        case gast.ImportFrom(level=0, module=str(package)):
            for alias in node.names:
                value = get_attribute(code, _imported(code, package), alias.name)
                assign(code, build.target(alias.asname or alias.name), value)
        case gast.Pass() | gast.Global() | gast.Nonlocal() | gast.AnnAssign():
            pass
        case _:
            raise NotStatic(f"static code cannot hold this `{type(node).__name__.lower()}` statement")


def _delete(code: Builder, target: Node) -> None:
    if isinstance(target, gast.Name):
        read(code, target.id)
        assign(code, target, UNBOUND)
        return

    def delete(owner: Value) -> None:
        (cls,) = classes_of(code, owner) if not is_number(owner) else [None]
        if cls is list and isinstance(index, Items):
            if index.cls is not slice or not same(index.items[2], NONE):
                raise NotStatic("a slice with a step is deleted")
            set_item(code, owner, index, tuple_of())
        elif cls in (list, *DICTS):
            code.call(Const(cls.pop), [owner, index], {})
        else:
            raise NotStatic("an item is deleted from something other than a list or a dict")

    owner, index = code.present(evaluate(code, target.value)), evaluate(code, target.slice)
    dispatch(code, owner, delete)


def _imported(code: Builder, name: str) -> Value:
    """Importing a module again only looks it up."""
    modules = code.guards.fixed(sys.modules)
    module = (
        code.guards.specialise_type(code.guards.item(modules, name)) if code.guards.contains(modules, name) else NONE
    )
    if same(module, NONE):
        raise NotStatic(f"`{name}` has not been imported yet")
    return module


def _raise(code: Builder, cls: Value, nodes: list[Node]) -> Value:
    """An exception must carry no active value, since a handler could read it."""
    if not (isinstance(cls, Const) and isinstance(cls.value, type) and issubclass(cls.value, Exception)):
        raise NotStatic("what is raised is not a class of exception")
    if issubclass(cls.value, StopIteration):
        give_up(code, "what a `StopIteration` does depends on what is iterating")
    for name in ("__new__", "__init__"):
        require_inherited(code, cls.value, name)
    args = [as_operand(code, each) for each in messages(code, nodes)]
    if not all(isinstance(arg, Const | ir.FormatString) for arg in args):
        raise NotStatic("an exception carries a value")
    # An `OSError` picks its class by its arguments.
    is_exact = not issubclass(cls.value, DifferentiationError | NotStatic | OSError) and all(map(_always_formats, args))
    code.throw(cls.value, *args, is_exact=is_exact)


def _always_formats(text: ir.Operand) -> bool:
    if isinstance(text, ir.FormatString):
        return all(map(_always_formats, text.items))
    if not isinstance(text, ir.FormatField):
        return True
    value, parts = text.items[0], getattr(text.items[1], "items", text.items[1:])
    spec = "".join(str(part.value) if isinstance(part, Const) else "?" for part in parts)
    is_real = (
        text.conversion < 0 and is_number(value) and number_of(value).is_scalar and number_of(value).only_dtypes("if")
    )
    return not spec or (is_real and bool(re.fullmatch(r"\d*(\.\d+)?[efg]", spec)))


def _test(code: Builder, node: Node) -> Value:
    if isinstance(node, exits.Matches):
        return truth_of(code, matches(code, node.case, read(code, exits.SUBJECT)))
    if isinstance(node, resuming.HasItem):
        return _take_item(code, node)
    if isinstance(node, exits.Yields):
        assert code.frame.deliver is not None
        return code.frame.deliver(evaluate(code, node.value))
    return condition(code, node)  # type: ignore[no-any-return]


def _take_item(code: Builder, node: resuming.HasItem) -> Value:
    if not all(same(read(code, name), Const(getattr(builtins, name))) for name in node.views):
        raise NotStatic("a function has the name of a built-in iterator")
    source, at = consumed(code, evaluate(code, node.source)), read(code, node.position)
    if isinstance(source, Ref) and source.pool.cls is deque:
        raise NotStatic("a deque may be changed while it is iterated over")
    steps = indexed(code, source) if is_sequence(source) else as_counted(code, source)
    if steps is None or (steps.reads and any(isinstance(each, Marker) for each in steps.reads)):
        raise NotStatic("a generator whose items are taken one at a time loops over something that has no length")
    steps = from_zero(code, steps)

    def take() -> Value:
        assign(code, node.target, steps.item(atom(at)))
        assign(code, build.target(node.position), operate(code, operator.add, at, Const(1)))
        return TRUE

    def end() -> Value:
        end_count(code, steps, None)
        return FALSE

    return code.choose(operate(code, operator.lt, at, steps.bounds[0]), take, end)


def _run_branch(code: Builder, node: exits.Branch) -> None:
    test, flag = _test(code, node.test), getattr(node.test, "id", "")

    def arm(statements: list[Any], known: Const) -> Value:
        if flag.startswith("<"):
            code.env.put((code.frame, flag), known)
        if statements and isinstance(statements[-1], gast.Raise) and not isinstance(test, Const):
            return seldom(code, lambda: run(code, statements))
        return run(code, statements)

    code.choose(test, lambda: arm(node.body, TRUE), lambda: arm(node.orelse, FALSE))


def _run_for(code: Builder, node: exits.Loop) -> None:
    def step(item: Value) -> None:
        assign(code, node.original.target, item)
        run(code, node.body)

    stop = (code.frame, node.stop_flag) if node.stop_flag else None
    for_each(code, evaluate(code, node.original.iter), step, node.original, stop)


def _run_while(code: Builder, node: exits.Loop) -> None:
    running = (code.local_frame(set()), "<running>")

    def goes_on() -> Value:
        _move_to(code, node.original)
        test = condition(code, node.original.test)
        return test if number_of(test).only_dtypes("b") and number_of(test).is_scalar else code.apply(bool, [test], {})

    def step(_: Var | None) -> None:
        run(code, node.body)
        stopped = read(code, node.stop_flag) if node.stop_flag else FALSE
        code.env.put(running, code.choose(stopped, lambda: FALSE, goes_on))

    code.env.put(running, goes_on())
    if (site := (node.original, code.call_path)) in code.facts.peeled:
        with first_step(code, site, code.env.get(running)):
            step(None)
    if not same(code.env.get(running), FALSE):
        with later_steps(code, site):
            code.loop(node.original, None, step, running)


def _augment(code: Builder, node: Node) -> None:
    function, target = build.BINARY_OPERATORS[type(node.op)], node.target
    operand = functools.partial(evaluate, code, node.value)
    if isinstance(target, gast.Name):
        assign(code, target, _updated(code, function, read(code, target.id), operand(), node))
        return
    owner = code.present(evaluate(code, target.value))
    if isinstance(target, gast.Attribute):

        def update_attribute(owner: Value) -> None:
            old = get_attribute(code, owner, target.attr)
            holder = _holder(code, old) if is_plain_field(code, owner, target.attr) else None
            set_attribute(code, owner, target.attr, _replaced(code, function, old, operand(), holder, node))

        dispatch(code, owner, update_attribute)
    elif isinstance(owner, Var) and is_number(owner):
        index = fixed_index(code, owner, evaluate(code, target.slice))
        update_item(code, function, variable(owner), index, operand)
    else:
        index = evaluate(code, target.slice)
        old = subscripted(code, owner, index)
        holder = _holder(code, old) if is_list(owner) and owner in code.list_sites else None
        assign_item(code, owner, index, _replaced(code, function, old, operand(), holder, node))


def _set_coordinate(
    code: Builder, target: Node, write: Callable[[Var, Value], None], prepare: Callable[[], object] = bool
) -> bool:
    """`body.place[0] = ...` for one of many objects, as in `_replaced`. A fixed index suggests a short array."""
    field = target.value if isinstance(target, gast.Subscript) and isinstance(target.slice, gast.Constant) else None
    if not (isinstance(field, gast.Attribute) and isinstance(field.value, gast.Name)):
        return False
    if not is_plain_field(code, owner := read(code, field.value.id), field.attr):
        return False
    if (holder := _holder(code, old := get_attribute(code, owner, field.attr))) is None:
        return False
    writes = code.writes
    prepare()
    if code.writes != writes:
        raise NotStatic("an array in one of many objects is updated by code that writes")
    write(made := variable(code.compute(np.copy, old)), Const(target.slice.value))
    code.emit(ir.Discard(code.line, variable(old), holder))
    set_attribute(code, owner, field.attr, made)
    return True


def _holder(code: Builder, value: Value) -> Var | None:
    """The run-time list that an array has just been read from."""
    read = code.block[-1] if code.block else None
    return read.base if isinstance(read, ir.Load) and read.result is value and number_of(value).is_array else None


def _replaced(
    code: Builder, function: Callable[..., Any], old: Value, value: Value, holder: Var | None, node: Node
) -> Value:
    """An array in a run-time list is updated as a copy that takes its place, provided that it has no other name."""
    if holder is None:
        return _updated(code, function, old, value, node)
    made = _updated(code, function, code.compute(np.copy, old), value, node)
    code.emit(ir.Discard(code.line, variable(old), holder))
    return made


def _updated(code: Builder, function: Callable[..., Any], old: Value, value: Value, node: Node) -> Value:
    old = code.present(old)
    if isinstance(old, Var) and is_number(old) and number_of(old).may_be_array:
        return update(code, function, variable(old), value)
    if method := special_method(code, old, f"__i{function.__name__.rstrip('_')}__"):
        result = code.call(method, [value], {})
        if is_implemented(code, result):
            return result
    is_heap_list = isinstance(old, Ref) and any(pool.cls in (list, deque) for pool in old.pools)
    if is_undecided(old):
        return dispatch(code, old, lambda each: _updated(code, function, each, value, node))
    if is_list(old) or is_heap_list or (is_sequence(old) and old.cls is list):
        if function is not operator.add or is_number(value):
            raise NotStatic("a list is updated in place by something other than another sequence")
        extend(code, old, value, node)
        return old
    if is_set(old) and is_set(value := code.present(value)):
        update_set(code, function, old, value)
        return old
    if is_mapping(old) or is_on_heap(old, Form.MAPPING):
        raise NotStatic("a dict or a set is updated by an operator")
    return operate(code, function, old, value)


UPCALLS = Upcalls(apply, call, run_function)


def formula_builder(line: ir.Line, upcalls: Upcalls = UPCALLS) -> Builder:
    """For a pass that lowers the library's own functions, which read nothing that needs a guard."""
    return Builder(upcalls, Guards({}), Facts(), line)
