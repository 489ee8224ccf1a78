"""The dynamic form: statements stay as written, and every operation goes through the runtime.

Nested functions are left alone, because the runtime rewrites them when they are called. Each region that may
be static is first offered to the runtime, with its dynamic form as the fallback.
"""

from __future__ import annotations

from types import EllipsisType
from typing import Any, TypeAlias, TypeVar, overload

import gast

from pullback.syntax import build, scopes, segments
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.syntax.exits import RETURNED
from pullback.syntax.regions import Region, RegionFinder
from pullback.syntax.source import Definition
from pullback.util.structs import struct

RUNTIME = "_rt_"
# For each region, a function that says whether to offer it this time.
OFFERS = "_offers_"
_OUTCOME = "_static_"
_SHARED = "_value_"
_SO_FAR = "_so_far_"
_OWNER, _INDEX = "_owner_", "_index_"
# A target with more parts than there are names is stored through proxies.
_PARTS = [f"_part_{at}_" for at in range(16)]
HIDDEN_NAMES = frozenset({RUNTIME, OFFERS, _OUTCOME, _SHARED, _SO_FAR, _OWNER, _INDEX, *_PARTS})
# Python compiles a tree only to a depth that no setting raises, so a longer chain of operators is cut into pieces.
_LONGEST_CHAIN = 200
# Each tail of an `elif` chain is a region, which takes quadratic time to find, so a longer chain offers none.
_MOST_TAILS = 16
_NOT_OVERLOADED = (gast.Is, gast.IsNot, gast.In, gast.NotIn)

# The shape of an unpacking target: None for a single target, ... for a starred one, or a tuple of patterns.
Pattern: TypeAlias = "tuple[Pattern, ...] | EllipsisType | None"
_Tree = TypeVar("_Tree")


@struct
class DynamicForm:
    function: Node
    regions: list[Region]
    # The functions that it defines and the user did not write, by name.
    segments: dict[str, Node]


def dynamic_form(definition: Definition, free_names: tuple[str, ...], outline: bool = True) -> DynamicForm:
    """Rewrite a function. Without `outline`, no part of it is tried as static code."""
    rewriter = _Rewriter(RegionFinder(definition, free_names), outline)
    original = definition.node
    nodes = build.walk(original.body, stop=(gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef))
    declarations = [build.copy_tree(node) for node in nodes if isinstance(node, gast.Global | gast.Nonlocal)]
    body = declarations + rewriter.offered(rewriter.finder.whole(), rewriter.block(original.body))
    function = placed(build.function_def(original.name, original.args, body), original)
    return DynamicForm(function, rewriter.regions, rewriter.segments)


def _runtime(method: str, *args: Node, at: Node | None = None) -> Node:
    made = build.call(build.attribute(build.name(RUNTIME), method), *args)
    return placed(made, at) if at else made


def _deleted(*names: str) -> Node:
    return gast.Delete([gast.Name(name, gast.Del(), None, None) for name in names])


def _pattern(target: Node | None) -> Pattern:
    if isinstance(target, gast.Tuple | gast.List):
        return tuple(_pattern(item) for item in target.elts)
    return ... if isinstance(target, gast.Starred) else None


def _literal(pattern: Pattern) -> Node:
    return build.tuple_of(map(_literal, pattern)) if isinstance(pattern, tuple) else build.constant(pattern)


def _operator_name(op: Node) -> str:
    return (build.BINARY_OPERATORS | build.UNARY_OPERATORS)[type(op)].__name__.rstrip("_")


class _Rewriter:
    def __init__(self, finder: RegionFinder, outline: bool) -> None:
        self.finder = finder
        self.outline = outline
        self.regions: list[Region] = []
        self.segments: dict[str, Node] = {}
        self.in_class = False
        # Python does not allow `:=` everywhere in a comprehension.
        inner = build.walk(finder.definition.node.body, stop=scopes.COMPREHENSIONS)
        self.in_comprehension = set(build.walk([node for node in inner if isinstance(node, scopes.COMPREHENSIONS)]))

    # Statements

    def block(self, statements: list[Node]) -> list[Node]:
        groups = [(None, statements)] if self.in_class else self.finder.split(statements)
        made: list[Node] = []
        for region, group in groups:
            made += self.offered(region, [new for old in group for new in self.statement(old)])
        return made

    def offered(self, region: Region | None, fallback: list[Node]) -> list[Node]:
        if region is None or not self.outline:
            return fallback
        number = build.constant(len(self.regions))
        self.regions.append(region)
        outcome = build.name(_OUTCOME)
        results = []
        for name in region.outputs:
            template = "if key in outcome: " + ("return outcome[key]" if name == RETURNED else "x = outcome.pop(key)")
            results += build.statements(template, key=build.constant(name), outcome=outcome, x=build.name(name))
        offer = build.subscript(build.name(OFFERS), number)
        template = "not offer() or (outcome := attempt) is None"
        test = build.expression(template, offer=offer, outcome=outcome, attempt=_runtime("static", number))
        choice = gast.If(test, fallback, results)
        first = region.statements[0]
        choice.lineno = choice.end_lineno = first.lineno
        choice.col_offset = choice.end_col_offset = first.col_offset
        return [choice]

    def statement(self, node: Node) -> list[Node]:
        made = self.rewritten_statement(node)
        return [placed(each, node) for each in (made if isinstance(made, list) else [made])]

    def rewritten_statement(self, node: Node) -> Node | list[Node]:
        made: Node
        match node:
            case gast.Assign(targets=[target]):
                return self.stored(target, self.visit(node.value))
            case gast.AnnAssign(target=gast.Attribute(), value=gast.AST() as value) if not self.in_class:
                return self.stored(node.target, self.visit(value))
            case gast.Assign():
                stores = [each for target in node.targets for each in self.stored(target, build.name(_SHARED))]
                return [build.assign(_SHARED, self.visit(node.value)), *stores]
            case gast.AnnAssign():
                simple = node.simple and isinstance(node.target, gast.Name)
                annotation = build.copy_tree(node.annotation) if self.in_class else build.constant(None)
                return gast.AnnAssign(self.visit(node.target), annotation, self.visit(node.value), int(simple))
            case gast.AugAssign(target=gast.Name(id=name)):
                update = _runtime("i" + _operator_name(node.op), build.name(name), self.visit(node.value))
                return build.assign(name, update)
            case gast.AugAssign():
                return self.updated(node.target, "i" + _operator_name(node.op), self.visit(node.value))
            case gast.For() if segments.is_checkpointed(node) and not self.in_class:
                return self.in_segments(node)
            case gast.For():
                source = self.iterated(node.iter, node.target)
                return gast.For(self.visit(node.target), source, self.block(node.body), self.block(node.orelse), None)
            case gast.If():
                return self.branches(node)
            case gast.While():
                return gast.While(self.tested(node.test), self.block(node.body), self.block(node.orelse))
            case gast.With():
                return gast.With([self.with_item(item) for item in node.items], self.block(node.body), None)
            case gast.Try() | gast.TryStar():
                handlers = [self.handler(handler) for handler in node.handlers]
                made = type(node)(self.watched(node.body), handlers, self.block(node.orelse), [])
                if not node.finalbody:
                    return made
                return gast.Try(self.under_watch([made] if handlers else made.body), [], [], self.block(node.finalbody))
            case gast.Match():
                return self.match(node)
            case gast.FunctionDef() | gast.AsyncFunctionDef():
                return self.header(node)
            case gast.ClassDef():
                made = self.header(node)
                outer, self.in_class = self.in_class, True
                made.body = self.block(node.body)
                self.in_class = outer
                return made
            case gast.Global() | gast.Nonlocal() if not self.in_class:
                return gast.Pass()
        return self.visit(node)

    def stored(self, target: Node, value: Node) -> list[Node]:
        """The runtime takes the value first, since Python evaluates it first."""
        if isinstance(target, gast.Attribute):
            return [
                gast.Expr(
                    _runtime("set_attribute", value, self.visit(target.value), build.constant(target.attr), at=target)
                )
            ]
        if isinstance(target, gast.Subscript):
            return [
                gast.Expr(_runtime("set_item", value, self.visit(target.value), self.index(target.slice), at=target))
            ]
        parts = target.elts if isinstance(target, gast.Tuple | gast.List) else []
        is_flat = all(isinstance(part, gast.Name | gast.Attribute | gast.Subscript) for part in parts)
        if self.in_class or not is_flat or len(parts) > len(_PARTS) or all(isinstance(x, gast.Name) for x in parts):
            return [gast.Assign([self.visit(target)], self.unpacked(target, value), None)]
        names = _PARTS[: len(parts)]
        stores = [each for part, name in zip(parts, names, strict=True) for each in self.stored(part, build.name(name))]
        return [
            build.assign(build.tuple_of(map(build.name, names)), self.unpacked(target, value)),
            *stores,
            _deleted(*names),
        ]

    def updated(self, target: Node, operator: str, value: Node) -> list[Node]:
        owner = gast.NamedExpr(build.target(_OWNER), self.visit(target.value))
        if isinstance(target, gast.Attribute):
            old = _runtime("getattr", owner, build.constant(target.attr), at=target)
            new = _runtime(
                "set_attribute", _runtime(operator, old, value), build.name(_OWNER), build.constant(target.attr)
            )
            return [gast.Expr(new), _deleted(_OWNER)]
        old = _runtime("updated", owner, gast.NamedExpr(build.target(_INDEX), self.index(target.slice)), at=target)
        new = _runtime("set_item", _runtime(operator, old, value), build.name(_OWNER), build.name(_INDEX))
        return [gast.Expr(new), _deleted(_OWNER, _INDEX)]

    def branches(self, node: Node) -> Node:
        tails = [node]
        while len(tails[-1].orelse) == 1 and isinstance(tails[-1].orelse[0], gast.If):
            tails.append(tails[-1].orelse[0])
        if len(tails) <= _MOST_TAILS:
            return gast.If(self.tested(node.test), self.block(node.body), self.block(node.orelse))
        made = self.block(tails[-1].orelse)
        for tail in reversed(tails):
            made = [placed(gast.If(self.tested(tail.test), self.block(tail.body), made), tail)]
        return made[0]

    def in_segments(self, loop: Node) -> list[Node]:
        name = f"_segment_{len(self.segments)}_"
        global_names = scopes.declared_names(self.finder.definition.node.body, gast.Global)
        self.segments[name] = segments.segment_function(loop, name, global_names)
        # An annotation makes a name local without binding it, which `nonlocal` needs.
        local = sorted(scopes.bound_names([loop.target, *loop.body]) - self.finder.foreign)
        declarations = [gast.AnnAssign(build.target(each), build.constant(None), None, 1) for each in local]
        outcome = _runtime("segments", self.visit(loop.iter), build.name(name), at=loop.iter)
        template = "if (shared := outcome) is None: pass\nelif shared: return shared[0]"
        (ending,) = build.statements(template, shared=build.name(_SHARED), outcome=outcome)
        ending.body = self.block(loop.orelse) or ending.body
        return [*declarations, build.copy_tree(self.segments[name]), ending]

    def watched(self, body: list[Node]) -> list[Node]:
        return self.under_watch(self.block(body))

    def under_watch(self, body: list[Node]) -> list[Node]:
        return [gast.With([gast.withitem(_runtime("catching"), None)], body, None)]

    def handler(self, node: Node) -> Node:
        made = gast.ExceptHandler(self.visit(node.type), build.copy_tree(node.name), self.block(node.body))
        return placed(made, node)

    def with_item(self, item: Node) -> Node:
        pattern = _literal(_pattern(item.optional_vars))
        manager = _runtime("context", self.visit(item.context_expr), pattern, at=item.context_expr)
        return gast.withitem(manager, self.visit(item.optional_vars))

    def match(self, node: Node) -> Node:
        patterns = list(build.walk([case.pattern for case in node.cases]))
        names = sorted({name for p in patterns if isinstance(p, gast.MatchClass) for name in p.kwd_attrs})
        subject = _runtime(
            "subject", self.visit(node.subject), build.tuple_of(map(build.constant, names)), at=node.subject
        )
        cases: list[Node] = [
            gast.match_case(build.copy_tree(case.pattern), self.visit(case.guard), self.block(case.body))
            for case in node.cases
        ]
        return gast.Match(subject, cases)

    def header(self, node: Node) -> Node:
        """A definition with its decorators, defaults and bases, which run now, rewritten."""
        made = build.copy_tree(node)
        if not isinstance(node, gast.Lambda):
            made.decorator_list = [_runtime("callee", self.visit(d), at=d) for d in node.decorator_list]
        if isinstance(node, gast.ClassDef):
            made.bases, made.keywords = self.visit(node.bases), self.visit(node.keywords)
        else:
            made.args.defaults = self.visit(node.args.defaults)
            made.args.kw_defaults = self.visit(node.args.kw_defaults)
        return made

    # Expressions

    @overload
    def visit(self, node: Node) -> Node: ...
    @overload
    def visit(self, node: _Tree) -> _Tree: ...
    def visit(self, node: Any) -> Any:
        return build.rewrite(node, self.replacement)

    def replacement(self, node: Node) -> Node | None:
        made = self.rewritten_expression(node)
        return placed(made, node) if made is not None and hasattr(node, "lineno") else made

    def rewritten_expression(self, node: Node) -> Node | None:
        match node:
            case gast.BinOp():
                return self.chain(node)
            case gast.UnaryOp(op=gast.Not()):
                return gast.UnaryOp(node.op, self.tested(node.operand))
            case gast.UnaryOp() if not isinstance(node.operand, gast.Constant):
                return _runtime(_operator_name(node.op), self.visit(node.operand))
            case gast.Compare(ops=[op], comparators=[right]) if not isinstance(op, _NOT_OVERLOADED):
                name = build.constant(build.COMPARISONS[type(op)].__name__)
                return _runtime("compare", name, self.visit(node.left), self.visit(right))
            case gast.Compare() if not any(isinstance(op, _NOT_OVERLOADED) for op in node.ops):
                left, *others = (self.comparable(operand) for operand in [node.left, *node.comparators])
                return gast.Compare(left, node.ops, others)
            case gast.Compare(ops=[gast.In() | gast.NotIn()], comparators=[container]):
                return gast.Compare(self.visit(node.left), node.ops, [_runtime("searched", self.visit(container))])
            case gast.IfExp():
                return gast.IfExp(self.tested(node.test), self.visit(node.body), self.visit(node.orelse))
            case gast.Call(func=gast.Attribute(value=owner, attr=name)):
                callee = _runtime("method", self.visit(owner), build.constant(name), at=node.func)
                return gast.Call(callee, self.visit(node.args), self.visit(node.keywords))
            case gast.Call():
                callee = _runtime("callee", self.visit(node.func), at=node)
                return gast.Call(callee, self.visit(node.args), self.visit(node.keywords))
            case gast.keyword(arg=None):
                return gast.keyword(None, _runtime("mapping", self.visit(node.value)))
            case gast.Dict():
                pairs = zip(node.keys, self.visit(node.values), strict=True)
                return gast.Dict(self.visit(node.keys), [v if key else _runtime("mapping", v) for key, v in pairs])
            case gast.Starred(ctx=gast.Load()):
                return gast.Starred(self.iterated(node.value), gast.Load())
            case gast.Subscript(ctx=gast.Load()):
                return _runtime("getitem", self.visit(node.value), self.index(node.slice))
            case gast.Attribute(ctx=gast.Load()):
                return _runtime("getattr", self.visit(node.value), build.constant(node.attr))
            case gast.Subscript() | gast.Attribute():
                return self.place(node)
            case gast.comprehension():
                tests = [self.tested(test) for test in node.ifs]
                return gast.comprehension(
                    self.visit(node.target), self.iterated(node.iter, node.target), tests, node.is_async
                )
            case gast.YieldFrom():
                return gast.YieldFrom(self.iterated(node.value))
            case gast.FormattedValue():
                spec = self.visit(node.format_spec) or build.constant("")
                text = _runtime("format", self.visit(node.value), build.constant(node.conversion), spec)
                return gast.FormattedValue(text, -1, None)
            case gast.Lambda():
                return self.header(node)
        return None

    def chain(self, node: Node) -> Node:
        """`a + b + c ...` without recursing along the chain, which may be very long."""
        steps = []
        while isinstance(node, gast.BinOp):
            steps.append(node)
            node = node.left
        made = self.visit(node)
        pieces = []
        for count, step in enumerate(reversed(steps), 1):
            made = _runtime(_operator_name(step.op), made, self.visit(step.right), at=step)
            if count % _LONGEST_CHAIN == 0 and not self.in_class and step not in self.in_comprehension:
                # The next piece reads the name before it runs any operand, so chains may nest.
                pieces.append(gast.NamedExpr(build.target(_SO_FAR), made))
                made = build.name(_SO_FAR)
        return build.subscript(build.tuple_of([*pieces, made]), build.constant(-1)) if pieces else made

    def tested(self, node: Node) -> Node:
        match node:
            case gast.BoolOp():
                return placed(gast.BoolOp(node.op, [self.tested(v) for v in node.values]), node)
            case gast.Compare() | gast.Constant() | gast.UnaryOp(op=gast.Not()):
                return self.visit(node)
        return _runtime("truth", self.visit(node), at=node)

    def comparable(self, node: Node) -> Node:
        return self.visit(node) if isinstance(node, gast.Constant) else _runtime("comparable", self.visit(node))

    def index(self, node: Node) -> Node:
        parts = node.elts if isinstance(node, gast.Tuple) else [node]
        if any(isinstance(part, gast.Slice) for part in parts):
            return build.subscript(build.attribute(build.name(RUNTIME), "index"), self.visit(node))
        return self.visit(node)

    def place(self, node: Node) -> Node:
        """A target whose owner is a proxy, so that Python itself keeps the order of evaluation."""
        made: Node
        if isinstance(node, gast.Attribute):
            made = gast.Attribute(_runtime("attributes", self.visit(node.value)), node.attr, node.ctx)
        else:
            made = gast.Subscript(_runtime("items", self.visit(node.value)), self.visit(node.slice), node.ctx)
        return placed(made, node)

    def iterated(self, source: Node, target: Node | None = None) -> Node:
        pattern = _pattern(target)
        if pattern is None:
            return _runtime("iterate", self.visit(source), at=source)
        return _runtime("unpack_each", self.visit(source), _literal(pattern), at=source)

    def unpacked(self, target: Node, value: Node) -> Node:
        pattern = _pattern(target)
        is_display = isinstance(value, gast.Tuple) and isinstance(pattern, tuple) and not any(pattern)
        return value if pattern is None or is_display else _runtime("unpack", value, _literal(pattern))
