"""The listing of a call that runs in dynamic form: the user's own statements, and the adjoints of its parts."""

from __future__ import annotations

import contextlib
import os
import textwrap
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import gast

from pullback.backend.python.wrapping import WIDTH
from pullback.errors import NotStatic, cell_name
from pullback.frontend.sites import Site
from pullback.frontend.values import External, GuardedPath, Items, Value
from pullback.ir import Const, Var
from pullback.jit.attempts import or_refusal
from pullback.jit.cache import python_function
from pullback.jit.specialisations import Request
from pullback.listing.emitter import Emitter
from pullback.listing.inputs import is_plain, signature_of
from pullback.listing.linking import Linker
from pullback.listing.parts import Splitter, example_of, has_floats
from pullback.listing.static import Call, sites_reached, static_definitions
from pullback.listing.text import module_text
from pullback.markers import unwrapped
from pullback.primitives.registry import custom
from pullback.support.arguments import kind_of
from pullback.syntax import build, printing, signatures, source
from pullback.syntax.build import Node

_RECORDED = (
    "The marked lines are recorded as they run, so their reverse pass has no text. That of each static part follows "
    "your functions, and `explain` gives the form of each line."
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
    listed, adjoints = _Functions(call, emitter, sites_reached(call)), list[Node]()
    nodes: list[Node] = []
    filename, line = place_of(reason)
    for function in functions:
        cut = line if filename == function.__code__.co_filename else 0
        marks = listed.marks(function, function is functions[0], cut)
        marks |= {cut: f"NO ADJOINT TEXT: {reason}" if is_static else f"DYNAMIC: {reason}"} if cut else {}
        nodes.append(_marked(linker.copied_function(names[function], function, False, keeps_lines=True), marks))
    for function in (each for each in functions[1:] if f"{_name(each)}_pullback" not in emitter.defined):
        adjoints.append(_recorded(function, names[function], emitter, call.pullback))
    nodes += [*listed.adjoints, *adjoints]
    nodes += _entry(call, functions[0], names[functions[0]], emitter)
    where = [printing.printable(f"See {cell_name(filename) or os.path.basename(filename)}:{line}.")] * bool(line)
    if is_static:
        rows = [*_commented(f"{call.name} is static code, but its reverse pass has no text: {reason}"), *where]
    else:
        rows = [*_commented(f"{call.name} runs in dynamic form: {reason}"), *where, *_commented(_RECORDED)]
    return module_text(nodes, linker, "\n".join(f"# {row}" for row in rows))


def _name(function: Callable[..., Any]) -> str:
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


def _marked(node: Node, marks: dict[int, str]) -> Node:
    """With a comment before the innermost statement at each of these lines."""
    for line, text in marks.items():
        block, at, depth, pending = None, 0, 0, [node]
        while pending:
            owner = pending.pop()
            for statements in (getattr(owner, name, []) for name in ("body", "orelse", "finalbody", "handlers")):
                for position, each in enumerate(statements if type(statements) is list else []):
                    if (getattr(each, "lineno", 0) or 0) <= line <= (getattr(each, "end_lineno", 0) or 0):
                        pending.append(each)
                        if isinstance(each, gast.stmt):
                            block, at, depth = statements, position, depth + 1
        if block is not None:
            block[at:at] = map(printing.comment, _commented(text, 4 * depth + 4))
    for part in build.walk(node):
        vars(part).pop("lineno", None)
    return node


def _sample(value: Value) -> Any:
    if isinstance(value, GuardedPath | External):
        return (value if isinstance(value, GuardedPath) else value.source).value
    if isinstance(value, Items) and value.cls is tuple:
        return tuple(map(_sample, value.items))
    if isinstance(value, Var | Const):
        return example_of(value)
    raise NotStatic("there is no example of an argument")


class _Functions:
    """Writes the adjoints of the user's functions or of their parts. It is given callers first."""

    def __init__(self, call: Call, emitter: Emitter, sites: list[Site]) -> None:
        self.call, self.emitter, self.sites = call, emitter, sites
        self.adjoints: list[Node] = []
        self._texts: dict[tuple[str, str], str] = {}

    def marks(self, function: FunctionType, is_entry: bool, cut: int) -> dict[int, str]:
        """What is to be said before each line."""
        if not is_entry and f"{_name(function)}_pullback" in self.emitter.defined:
            return {}
        examples, active = self._of_entry(function) if is_entry else self._of_helper(function)
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        if not is_entry and examples.keys() == set(names) and self._written(function, examples, active):
            return {}
        splitter = Splitter(function, examples, active, cut)
        self.sites += splitter.sites
        marks = {line: f"DYNAMIC: {reason}" for line, reason in splitter.obstacles.items()}
        for part in splitter.parts:
            if nodes := self._written(part.function, part.examples, part.active):
                marks[part.statements[0].lineno] = f"STATIC: see {nodes[-1].name}."
                taken = ", ".join(f"{name} as {kind_of(part.examples[name])}" for name in sorted(part.guessed))
                note = f"This takes {taken}. The library makes its own for the types that it meets."
                nodes[-1].body[:0] = map(printing.comment, _commented(note, 4) if taken else ())
        return marks

    def _of_entry(self, function: FunctionType) -> tuple[dict[str, Any], set[str]]:
        call, whole = self.call, unwrapped(self.call.function)
        first = () if whole is function else (whole.__self__ if isinstance(whole, MethodType) else whole,)
        with contextlib.suppress(TypeError):
            if whole is function or _is_bound(whole, function):
                bound = signatures.signature(function).bind(
                    *first, *call.args[: len(call.args) - call.tangents], **call.kwargs
                )
                bound.apply_defaults()
                names = list(bound.arguments)[len(first) :]
                return dict(bound.arguments), {names[min(at, len(names) - 1)] for at in call.request.positions}
        return {}, set()

    def _of_helper(self, function: FunctionType) -> tuple[dict[str, Any], set[str]]:
        """From the first call that lowering got to. Without one, any parameter may carry a derivative."""
        site = next((each for each in self.sites if each.function is function), None)
        examples = {}
        for name, value in site.arguments.items() if site else ():
            with contextlib.suppress(NotStatic):
                examples[name] = _sample(value)
        return examples, set(signatures.signature(function).parameters)

    def _written(self, function: Callable[..., Any], examples: dict[str, Any], active: set[str]) -> list[Node]:
        named, code = dict(examples), function.__code__
        names = code.co_varnames[: code.co_argcount]
        args = tuple(map(named.pop, names))
        positions = tuple(at for at, name in enumerate(names) if name in active and has_floats(args[at]))
        request, public = Request(positions, False, False, "never"), (self.call.pullback, self.call.pushforward)
        call = Call(_name(function), function, args, named, request, *public)
        found = or_refusal(lambda: static_definitions(call, self.emitter) if positions else [])
        nodes = [] if isinstance(found, NotStatic) else found
        for node in nodes:
            # Two parts may call one helper.
            text = printing.to_source([build.function_def("f", node.args, node.body)])
            first = self._texts.setdefault((node.name.partition("_pullback")[0], text), node.name)
            self.adjoints += [node] * (first == node.name)
            for each in (x for x in build.walk(nodes) if isinstance(x, gast.Name) and x.id == node.name):
                each.id = first
        return nodes


def _is_bound(whole: object, function: FunctionType) -> bool:
    return isinstance(whole, MethodType) or python_function(type(whole).__call__) is function


def _recorded(function: FunctionType, name: str, emitter: Emitter, pullback: Callable[..., Any]) -> Node:
    body = build.statements("return pullback(f, *args, **kwargs)", pullback=emitter.refer(pullback), f=build.name(name))
    spec = build.statements("def f(*args, **kwargs): pass")[0].args
    return build.function_def(emitter.define(f"{_name(function)}_pullback"), spec, body)


def _entry(call: Call, function: FunctionType, name: str, emitter: Emitter) -> list[Node]:
    """Nothing for a callable that is more than a function and its `self`."""
    whole, positions = unwrapped(call.function), call.request.positions
    is_bound = _is_bound(whole, function)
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
