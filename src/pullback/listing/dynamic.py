"""The listing of a call that runs in dynamic form: the user's own statements, with the line that is the cause."""

from __future__ import annotations

import contextlib
import os
import textwrap
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import gast

from pullback import tree
from pullback.backend.python.wrapping import WIDTH
from pullback.errors import NotStatic, cell_name
from pullback.frontend.sites import Site
from pullback.frontend.values import External, GuardedPath, Value
from pullback.ir import Const, Var, number_of
from pullback.ir.types import TypeUnion
from pullback.jit.attempts import or_refusal
from pullback.jit.cache import python_function
from pullback.jit.specialisations import Request
from pullback.listing.emitter import Emitter
from pullback.listing.inputs import is_plain, signature_of
from pullback.listing.linking import Linker
from pullback.listing.static import Call, sites_reached, static_definitions
from pullback.listing.text import module_text
from pullback.markers import unwrapped
from pullback.primitives.registry import custom
from pullback.syntax import build, printing, source
from pullback.syntax.build import Node

_RECORDED = (
    "Its operations are recorded as they run, so its reverse pass has no text. Loops and runs of array arithmetic "
    "still become static code, and `explain` gives the form of each line."
)


def _commented(text: str, indent: int = 0) -> list[str]:
    return textwrap.wrap(printing.printable(text), WIDTH - 2 - indent)


def place_of(reason: NotStatic) -> tuple[str, int]:
    filename, _, line = reason.where.rpartition(":")
    return filename, int(line or 0)


def dynamic_text(call: Call, reason: NotStatic, is_static: bool) -> str:
    """`is_static` is for static code that cannot be written out."""
    emitter, functions = Emitter(is_exported=False), _with_helpers(call.function)
    linker = Linker(emitter, leaves_gaps=True)
    names = {each: emitter.define(_name(each), each) for each in functions}
    static = {site.function: site for site in sites_reached(call) if site.function in functions[1:]}
    nodes: list[Node] = []
    for function in reversed(functions):
        nodes.append(
            _marked(
                linker.copied_function(names[function], function, False, keeps_lines=True), function, reason, is_static
            )
        )
        if function in static and (adjoint := _static_adjoint(call, function, static[function], emitter)):
            nodes += adjoint
        elif function is not functions[0]:
            nodes.append(_recorded(function, names[function], emitter, call.pullback))
    nodes += _entry(call, functions[0], names[functions[0]], emitter)
    filename, line = place_of(reason)
    where = [printing.printable(f"See {cell_name(filename) or os.path.basename(filename)}:{line}.")] * bool(line)
    if is_static:
        rows = [*_commented(f"{call.name} is static code, but its reverse pass has no text: {reason}"), *where]
    else:
        rows = [*_commented(f"{call.name} runs in dynamic form: {reason}"), *where, *_commented(_RECORDED)]
    return module_text(nodes, linker, "\n".join(f"# {row}" for row in rows))


def _name(function: FunctionType) -> str:
    return function.__code__.co_name if function.__code__.co_name.isidentifier() else "anonymous"


def _with_helpers(entry: Callable[..., Any]) -> list[FunctionType]:
    """A function, and the user's functions that it names. One with a rule must stay itself."""
    found = list(filter(None, [python_function(entry)]))
    for each in found:
        named = dict(each.__globals__)
        for name, cell in zip(each.__code__.co_freevars, each.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                named[name] = cell.cell_contents
        for helper in map(named.get, build.names_in(source.definition(each.__code__, each.__globals__).node.body)):
            if isinstance(helper, FunctionType) and helper not in found and not custom(helper):
                found += [helper] * source.has_user_source(helper)
    return found


def _marked(node: Node, function: FunctionType, reason: NotStatic, is_static: bool) -> Node:
    """With a comment before the innermost statement at the reason's line."""
    filename, line = place_of(reason)
    block, at, depth = None, 0, 0
    pending = [node] if filename == function.__code__.co_filename else []
    while pending:
        owner = pending.pop()
        for statements in (getattr(owner, name, []) for name in ("body", "orelse", "finalbody", "handlers")):
            for position, each in enumerate(statements if type(statements) is list else []):
                if (getattr(each, "lineno", 0) or 0) <= line <= (getattr(each, "end_lineno", 0) or 0):
                    pending.append(each)
                    if isinstance(each, gast.stmt):
                        block, at, depth = statements, position, depth + 1
    if block is not None:
        block[at:at] = map(
            printing.comment,
            _commented(f"NO ADJOINT TEXT: {reason}" if is_static else f"DYNAMIC: {reason}", 4 * depth + 4),
        )
    for part in build.walk(node):
        vars(part).pop("lineno", None)
    return node


def _sample(value: Value) -> Any:
    if isinstance(value, GuardedPath | External):
        return (value if isinstance(value, GuardedPath) else value.source).value
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Var) and isinstance(value.type, TypeUnion) and number_of(value).ndim is not None:
        return max(value.type.members, key=lambda kind: (kind.dtype.num, kind.cls.__name__)).example()
    raise NotStatic("there is no example of an argument")


def _static_adjoint(call: Call, function: FunctionType, site: Site, emitter: Emitter) -> list[Node]:
    """For the types of a call that lowering got to."""

    def make() -> list[Node]:
        given = {name: _sample(value) for name, value in site.arguments.items()}
        code = function.__code__
        args = tuple(given.pop(name) for name in code.co_varnames[: code.co_argcount])
        positions = tuple(at for at, arg in enumerate(args) if tree.has_floats(arg, "an argument"))
        request = Request(tuple(range(len(args))), False, False, "never")
        return (
            static_definitions(
                Call(_name(function), function, args, given, request, call.pullback, call.pushforward), emitter
            )
            if positions
            else []
        )

    found = or_refusal(make)
    return [] if isinstance(found, NotStatic) else found


def _recorded(function: FunctionType, name: str, emitter: Emitter, pullback: Callable[..., Any]) -> Node:
    body = build.statements("return pullback(f, *args, **kwargs)", pullback=emitter.refer(pullback), f=build.name(name))
    spec = build.statements("def f(*args, **kwargs): pass")[0].args
    return build.function_def(emitter.define(f"{_name(function)}_pullback"), spec, body)


def _entry(call: Call, function: FunctionType, name: str, emitter: Emitter) -> list[Node]:
    """Nothing for a callable that is more than a function and its `self`."""
    whole, positions = unwrapped(call.function), call.request.positions
    is_bound = isinstance(whole, MethodType) or python_function(type(whole).__call__) is function
    if whole is not function and not is_bound:
        return []
    count = len(call.args) - call.tangents
    signature = signature_of(call.function, count, call.kwargs)
    names = [each if each.isidentifier() else "option" for each in signature.names]
    args, tangents = list(map(build.name, names[:count])), [f"{names[at]}_dot" for at in positions][: call.tangents]
    keywords: list[Node] = [gast.keyword(each, build.name(each)) for each in names[count:]]
    inner: Node = gast.Call(build.name(name), [*[build.name("self")] * is_bound, *args], keywords)
    varied, spec = [args[at] for at in positions], build.arguments(names[at] for at in positions)
    if tangents:
        pair = build.tuple_of(varied), build.tuple_of(map(build.name, tangents))
        inner = build.subscript(emitter.call(call.pushforward, gast.Lambda(spec, inner), *pair), build.constant(1))
    if len(positions) == count and not tangents and not is_bound:
        result: Node = gast.Call(emitter.refer(call.pullback), [build.name(name), *args], keywords)
    else:
        result = emitter.call(call.pullback, gast.Lambda(spec, inner), *varied)
    own = build.arguments([*names[:count], *tangents, *names[count : signature.positional]])
    own.kwonlyargs = build.arguments([*names[signature.positional :], *["self"] * is_bound]).args
    defaults = {key: emitter.constant(value) for key, value in signature.defaults.items() if is_plain(value)}
    own.kw_defaults = [defaults.get(each.id) for each in own.kwonlyargs]
    own.defaults = [defaults[x.id] for at, x in enumerate(own.args) if all(y.id in defaults for y in own.args[at:])]
    return [build.function_def(emitter.define(f"{call.name}_pullback"), own, [gast.Return(result)])]
