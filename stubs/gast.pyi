"""The nodes of gast that the package uses. gast makes its classes at run time, and ships no types."""

import ast as ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

class AST(ast.AST):
    # A field is typed once the node has been narrowed to its class.
    def __getattr__(self, name: str) -> Any: ...
    def __setattr__(self, name: str, value: Any) -> None: ...

class expr(AST): ...
class stmt(AST): ...

ast3: Any

def iter_child_nodes(node: ast.AST) -> Iterator[AST]: ...

class Add(AST): ...
class And(AST): ...
class Or(AST): ...
class BitAnd(AST): ...
class BitOr(AST): ...
class BitXor(AST): ...
class Break(AST): ...
class Continue(AST): ...
class Del(AST): ...
class Div(AST): ...
class Eq(AST): ...
class FloorDiv(AST): ...
class Gt(AST): ...
class GtE(AST): ...
class In(AST): ...
class Invert(AST): ...
class Is(AST): ...
class IsNot(AST): ...
class LShift(AST): ...
class Load(AST): ...
class Lt(AST): ...
class LtE(AST): ...
class MatMult(AST): ...
class Mod(AST): ...
class Mult(AST): ...
class Not(AST): ...
class NotEq(AST): ...
class NotIn(AST): ...
class Param(AST): ...
class Pass(AST): ...
class Pow(AST): ...
class RShift(AST): ...
class Store(AST): ...
class Sub(AST): ...
class UAdd(AST): ...
class USub(AST): ...

@dataclass(eq=False)
class AnnAssign(AST):
    target: AST
    annotation: AST
    value: AST | None
    simple: int

@dataclass(eq=False)
class Assert(AST):
    test: AST
    msg: AST | None

@dataclass(eq=False)
class Assign(AST):
    targets: list[AST]
    value: AST
    type_comment: str | None

@dataclass(eq=False)
class AsyncFunctionDef(AST):
    name: str
    args: AST
    body: list[AST]
    decorator_list: list[AST]
    returns: AST | None
    type_comment: str | None
    type_params: list[AST]

@dataclass(eq=False)
class Attribute(AST):
    value: AST
    attr: str
    ctx: AST

@dataclass(eq=False)
class AugAssign(AST):
    target: AST
    op: AST
    value: AST

@dataclass(eq=False)
class Await(AST):
    value: AST

@dataclass(eq=False)
class BinOp(AST):
    left: AST
    op: AST
    right: AST

@dataclass(eq=False)
class BoolOp(AST):
    op: AST
    values: list[AST]

@dataclass(eq=False)
class Call(AST):
    func: AST
    args: list[AST]
    keywords: list[AST]

@dataclass(eq=False)
class ClassDef(AST):
    name: str
    bases: list[AST]
    keywords: list[AST]
    body: list[AST]
    decorator_list: list[AST]
    type_params: list[AST]

@dataclass(eq=False)
class Compare(AST):
    left: AST
    ops: list[AST]
    comparators: list[AST]

@dataclass(eq=False)
class Constant(AST):
    value: Any
    kind: str | None

@dataclass(eq=False)
class Delete(AST):
    targets: list[AST]

@dataclass(eq=False)
class Dict(AST):
    keys: list[AST | None]
    values: list[AST]

@dataclass(eq=False)
class DictComp(AST):
    key: AST
    value: AST
    generators: list[AST]

@dataclass(eq=False)
class ExceptHandler(AST):
    type: AST | None
    name: AST | None
    body: list[AST]

@dataclass(eq=False)
class Expr(AST):
    value: AST

@dataclass(eq=False)
class For(AST):
    target: AST
    iter: AST
    body: list[AST]
    orelse: list[AST]
    type_comment: str | None

@dataclass(eq=False)
class FormattedValue(AST):
    value: AST
    conversion: int
    format_spec: AST | None

@dataclass(eq=False)
class FunctionDef(AST):
    name: str
    args: AST
    body: list[AST]
    decorator_list: list[AST]
    returns: AST | None
    type_comment: str | None
    type_params: list[AST]

@dataclass(eq=False)
class GeneratorExp(AST):
    elt: AST
    generators: list[AST]

@dataclass(eq=False)
class Global(AST):
    names: list[str]

@dataclass(eq=False)
class If(AST):
    test: AST
    body: list[AST]
    orelse: list[AST]

@dataclass(eq=False)
class IfExp(AST):
    test: AST
    body: AST
    orelse: AST

@dataclass(eq=False)
class Import(AST):
    names: list[AST]

@dataclass(eq=False)
class ImportFrom(AST):
    module: str | None
    names: list[AST]
    level: int

@dataclass(eq=False)
class JoinedStr(AST):
    values: list[AST]

@dataclass(eq=False)
class Lambda(AST):
    args: AST
    body: AST

@dataclass(eq=False)
class List(AST):
    elts: list[AST]
    ctx: AST

@dataclass(eq=False)
class ListComp(AST):
    elt: AST
    generators: list[AST]

@dataclass(eq=False)
class Match(AST):
    subject: AST
    cases: list[AST]

@dataclass(eq=False)
class MatchAs(AST):
    pattern: AST | None
    name: str | None

@dataclass(eq=False)
class MatchClass(AST):
    cls: AST
    patterns: list[AST]
    kwd_attrs: list[str]
    kwd_patterns: list[AST]

@dataclass(eq=False)
class MatchMapping(AST):
    keys: list[AST]
    patterns: list[AST]
    rest: str | None

@dataclass(eq=False)
class MatchOr(AST):
    patterns: list[AST]

@dataclass(eq=False)
class MatchSequence(AST):
    patterns: list[AST]

@dataclass(eq=False)
class MatchSingleton(AST):
    value: bool | None

@dataclass(eq=False)
class MatchValue(AST):
    value: AST

@dataclass(eq=False)
class MatchStar(AST):
    name: str | None

@dataclass(eq=False)
class Module(AST):
    body: list[AST]
    type_ignores: list[AST]

@dataclass(eq=False)
class Name(AST):
    id: Any  # A string, or a variable of the IR while Python is being printed.
    ctx: AST
    annotation: AST | None
    type_comment: str | None

@dataclass(eq=False)
class NamedExpr(AST):
    target: AST
    value: AST

@dataclass(eq=False)
class Nonlocal(AST):
    names: list[str]

@dataclass(eq=False)
class Raise(AST):
    exc: AST | None
    cause: AST | None

@dataclass(eq=False)
class Return(AST):
    value: AST | None

@dataclass(eq=False)
class Set(AST):
    elts: list[AST]

@dataclass(eq=False)
class SetComp(AST):
    elt: AST
    generators: list[AST]

@dataclass(eq=False)
class Slice(AST):
    lower: AST | None
    upper: AST | None
    step: AST | None

@dataclass(eq=False)
class Starred(AST):
    value: AST
    ctx: AST

@dataclass(eq=False)
class Subscript(AST):
    value: AST
    slice: AST
    ctx: AST

@dataclass(eq=False)
class Try(AST):
    body: list[AST]
    handlers: list[AST]
    orelse: list[AST]
    finalbody: list[AST]

@dataclass(eq=False)
class TryStar(AST):
    body: list[AST]
    handlers: list[AST]
    orelse: list[AST]
    finalbody: list[AST]

@dataclass(eq=False)
class Tuple(AST):
    elts: list[AST]
    ctx: AST

@dataclass(eq=False)
class UnaryOp(AST):
    op: AST
    operand: AST

@dataclass(eq=False)
class While(AST):
    test: AST
    body: list[AST]
    orelse: list[AST]

@dataclass(eq=False)
class With(AST):
    items: list[AST]
    body: list[AST]
    type_comment: str | None

@dataclass(eq=False)
class Yield(AST):
    value: AST | None

@dataclass(eq=False)
class YieldFrom(AST):
    value: AST

@dataclass(eq=False)
class alias(AST):
    name: str
    asname: str | None

@dataclass(eq=False)
class arguments(AST):
    args: list[AST]
    posonlyargs: list[AST]
    vararg: AST | None
    kwonlyargs: list[AST]
    kw_defaults: list[AST | None]
    kwarg: AST | None
    defaults: list[AST]

@dataclass(eq=False)
class comprehension(AST):
    target: AST
    iter: AST
    ifs: list[AST]
    is_async: int

@dataclass(eq=False)
class keyword(AST):
    arg: str | None
    value: AST

@dataclass(eq=False)
class match_case(AST):
    pattern: AST
    guard: AST | None
    body: list[AST]

@dataclass(eq=False)
class withitem(AST):
    context_expr: AST
    optional_vars: AST | None
