"""Writes the operands of a listing so that they need nothing but imports."""

from __future__ import annotations

import base64
import dataclasses
import enum
import functools
import inspect
import keyword
import math
import operator
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, datetime, timedelta
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gast
import numpy as np

from pullback import ir, tree
from pullback.ad.pullbacks import NO_LINE
from pullback.backend.python.expressions import ExpressionEmitter
from pullback.backend.python.names import Namer
from pullback.backend.python.scanning import rename
from pullback.errors import NotStatic, describe
from pullback.frontend.guards import is_namedtuple
from pullback.frontend.sites import Folded, literal
from pullback.ir import Const
from pullback.ir.types import is_opaque
from pullback.listing.columns import Rows, zeros_like_each
from pullback.listing.homes import defining_module, home_of, is_own
from pullback.listing.inputs import Step, agree_in_each_row, column_of
from pullback.listing.masking import Masked
from pullback.listing.packings import Described
from pullback.primitives.strong_zero import with_strong_zero
from pullback.support.arguments import assume
from pullback.support.structures import instance
from pullback.syntax import build
from pullback.syntax.build import Node

_MOST_WRITTEN_OUT, _CHUNK = 512, 100
_NAMED_NUMBERS = {math.pi: "pi", math.e: "e"}
# The rules have these as numbers.
_FORMULAS = {
    math.sqrt(2): "math.sqrt(2)",
    math.sqrt(math.pi): "math.sqrt(math.pi)",
    math.sqrt(2 * math.pi): "math.sqrt(2 * math.pi)",
    2 / math.sqrt(math.pi): "2 / math.sqrt(math.pi)",
    math.log(2): "math.log(2)",
    math.log(10): "math.log(10)",
}


class Emitter(ExpressionEmitter):
    """With `is_exported` it imports nothing of this library's or of the user's."""

    def __init__(self, is_exported: bool) -> None:
        super().__init__()
        self.is_exported = is_exported
        # The names of parameters, which no global may take.
        self.avoided: set[str] = set()
        # The module of each global of the user's that is imported.
        self.homes: dict[str, str] = {}
        self._masked: dict[object, Masked] = {}
        # The name under which each global was first asked for.
        self.wanted: dict[str, str] = {}
        self.packed: list[Described] = []
        # The ids of the objects in constants that are reached twice, and of those that are being written.
        self.shared: set[int] = set()
        self._open: set[int] = set()

    def bind(self, wanted: str, value: Any) -> str:
        name = super().bind(wanted + "_" * (wanted in self.avoided), value)
        self.wanted.setdefault(name, wanted)
        return name

    def application(self, op: ir.Apply) -> Node:
        if op.function is literal:
            return self.operand(op.args[0])
        if op.function is float and not op.args:
            return build.constant(0.0)
        if op.function is operator.call:
            keywords: list[Node] = [gast.keyword(name, self.operand(value)) for name, value in op.kwargs.items()]
            return gast.Call(self.operand(op.args[0]), list(map(self.operand, op.args[1:])), keywords)
        if op.function is column_of and isinstance(steps := op.args[1], Const):
            part = functools.reduce(self._step, steps.value, build.name("item"))
            return build.expression("[part for item in items]", part=part, items=self.operand(op.args[0]))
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

    def _step(self, owner: Node, step: Step) -> Node:
        is_attribute, key = step
        if not is_attribute:
            return build.subscript(owner, self.constant(key))
        is_plain = key.isidentifier() and key.isascii() and not keyword.iskeyword(key)
        return build.attribute(owner, key) if is_plain else self.call(getattr, owner, self.constant(key))

    def _rows(self, rows: Rows) -> Node:
        names = Namer(self.names, {}).claim_all(rows.fields, {})
        rename([row := self.operand(rows.template)], names)
        target = build.as_target(build.one_or_tuple([build.name(names[var]) for var in rows.fields]))
        columns = list(map(self.operand, rows.items))
        clause = gast.comprehension(target, self.call(zip, *columns) if columns[1:] else columns[0], [], 0)
        return gast.ListComp(row, [clause]) if rows.cls is list else self.call(tuple, gast.GeneratorExp(row, [clause]))

    def refer(self, value: Any) -> Node:
        if isinstance(value, ir.Function):
            return build.name(self.functions[value])
        if isinstance(value, Masked) and not self.is_exported and home_of(value.helper, False):
            return build.call(build.name(self.bind("masked", with_strong_zero)), self.refer(value.helper))
        if isinstance(value, Masked):
            value = self._masked.setdefault(value.helper, value)
        if isinstance(value, ir.Method):
            return build.expression(
                "lambda owner, *args: method(*args)", method=build.attribute(build.name("owner"), value.name)
            )
        owner = getattr(value, "__self__", None) if isinstance(value, MethodType | BuiltinMethodType) else None
        name = str(getattr(value, "__name__", ""))
        if callable(value) and vars(sys.modules.get("numpy.random", np)).get(name) is value and name not in vars(np):
            return build.attribute(build.attribute(self.refer(np), "random"), name)
        if owner is not None and not isinstance(owner, ModuleType):
            return build.attribute(self.constant(owner), name)
        if inspect.ismethoddescriptor(value) and hasattr(value, "__objclass__"):
            return build.attribute(self.refer(value.__objclass__), value.__name__)
        if isinstance(value, enum.Enum) and value.name:
            return build.attribute(self.refer(type(value)), value.name)
        if isinstance(value, FunctionType) and is_own(value) and not defining_module(value, value.__name__):
            # It is a rule's adjoint, less the cotangents that are not wanted.
            return build.name(self.bind(f"{value.__name__}_adjoint", value))
        if not hasattr(value, "__name__") and (home := home_of(value, self.is_exported)):
            return build.name(self.bind(home[1], value))
        return super().refer(value)

    def constant(self, value: Any) -> Node:
        if type(value) is float and value in _NAMED_NUMBERS:
            return build.attribute(self.refer(np), _NAMED_NUMBERS[value])
        if type(value) is float and value in _FORMULAS:
            return build.expression(_FORMULAS[value], math=self.refer(math))
        if type(value) in (list, dict, set, frozenset, range, SimpleNamespace):
            return self.written_out(value)
        if isinstance(value, np.dtype) and not value.isbuiltin:
            return self.call(np.dtype, build.constant(value.str))
        return super().constant(value)

    def _part(self, value: Any) -> Node:
        """An object that is reached twice has a name, so that it stays one."""
        if id(value) not in self.shared or isinstance(value, tuple | str):
            return self.written_out(value)
        if id(value) in self._open:
            raise NotStatic(f"{describe(value)} holds itself, so it cannot be written as a constant")
        if not any(each is value for each in self.names.values()):
            self._open.add(id(value))
            self.written_out(value)
            self._open.remove(id(value))
        return build.name(self.bind(f"shared_{type(value).__name__.lower()}", value))

    def written_out(self, value: Any) -> Node:
        if type(value) is np.ndarray:
            return self._array(value)
        if type(value) in (list, tuple, set, frozenset):
            items = list(map(self._part, sorted(value, key=repr) if isinstance(value, set | frozenset) else value))
            listed = build.tuple_of(items) if type(value) is tuple else gast.List(items, gast.Load())
            return listed if type(value) in (list, tuple) else self.call(type(value), listed)
        if type(value) is dict:
            return gast.Dict(list(map(self.constant, value)), list(map(self._part, value.values())))
        if type(value) is range:
            return self.call(range, *map(self.constant, (value.start, value.stop, value.step)))
        if type(value) is SimpleNamespace:
            fields = vars(value)
            if all(map(str.isidentifier, fields)):
                return gast.Call(
                    self.refer(type(value)), [], [gast.keyword(k, self.written_out(v)) for k, v in fields.items()]
                )
            return gast.Call(self.refer(type(value)), [], [gast.keyword(None, self.written_out(fields))])
        if type(value) in (deque, OrderedDict, Counter):
            return self.call(type(value), self.written_out(list(value) if type(value) is deque else dict(value)))
        if type(value) is defaultdict:
            return self.call(defaultdict, *map(self.written_out, (value.default_factory, dict(value))))
        if is_namedtuple(type(value)) and not is_own(type(value)):
            return self.call(type(value), *map(self._part, value))
        if type(value) is timedelta:
            return self.call(timedelta, *map(self.constant, (value.days, value.seconds, value.microseconds)))
        if type(value) is date or (type(value) is datetime and value.tzinfo is None):
            return build.call(
                build.attribute(self.refer(type(value)), "fromisoformat"), self.constant(value.isoformat())
            )
        if is_opaque(value):
            return self.call(pickle.loads, self._bytes(pickle.dumps(value)))
        if dataclasses.is_dataclass(value) and is_own(type(value)):
            return self.call(type(value), *(self.constant(getattr(value, x.name)) for x in dataclasses.fields(value)))
        if isinstance(value, int | float | complex | str | bytes | slice | np.generic | np.dtype) or value is None:
            return self.constant(value)
        if hasattr(value, "__name__") or isinstance(value, enum.Enum):
            return self.refer(value)
        if self.is_exported and not callable(value) and (held := tree.attributes(value)) is not None:
            return self.call(instance, self.refer(type(value)), self.written_out(held))
        raise NotStatic(f"{describe(value)} cannot be written as a constant")

    def _array(self, array: np.ndarray[Any, Any]) -> Node:
        dtype = self.refer(array.dtype.type) if array.dtype.isbuiltin else self.constant(array.dtype)
        if 0 < array.size <= _MOST_WRITTEN_OUT and array.dtype.char not in "gG":
            return self.call(np.array, self.written_out(array.tolist()), *[dtype] * (array.dtype != float))
        flat = self.call(np.frombuffer, self._bytes(array.tobytes()), dtype)
        return build.expression("flat.reshape(shape).copy()", flat=flat, shape=self.constant(array.shape))

    def _bytes(self, data: bytes) -> Node:
        text = base64.b64encode(data).decode()
        chunks = [build.constant(text[at : at + _CHUNK]) for at in range(0, len(text), _CHUNK)]
        return self.call(base64.b64decode, build.expression('"".join(chunks)', chunks=gast.List(chunks, gast.Load())))
