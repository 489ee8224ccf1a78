"""Lowers what reads the numbers of a `Series` or a `DataFrame`. The guard takes each column's own array as an input."""

from __future__ import annotations

import collections
import operator
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.frontend.arrays import load
from pullback.frontend.builder import Builder
from pullback.frontend.handlers import handles
from pullback.frontend.numerics import constant_of
from pullback.frontend.pools import ZERO, expect, integer
from pullback.frontend.values import (
    TRUE,
    Counted,
    Items,
    Partial,
    Stream,
    Table,
    Top,
    Value,
    is_number,
    number_of,
    tuple_of,
)
from pullback.ir import Atom, Const, Var
from pullback.primitives.numpy.conversions import python_number
from pullback.support import labelled

_LACKS = "static code only reads the columns of a pandas object as arrays, or one number at a time"


def values_of(code: Builder, table: Table) -> Var:
    """A frame's array may be a copy, which would not carry the derivatives of its columns."""
    found = (
        code.guards.specialise_type(code.guards.attribute(table.source, "values"), table.hint)
        if table.is_column and not table.is_by_position
        else None
    )
    if not (isinstance(found, Var) and number_of(found).is_array):
        raise NotStatic(_LACKS)
    return found


def table_length(code: Builder, table: Table) -> Var:
    if table.is_by_position:
        raise NotStatic(_LACKS)
    return code.guards.length(table.source)


def table_member(code: Builder, table: Table, name: str) -> Value:
    source = table.source
    is_own = code.guards.observe("{} in {}.__dict__", name in vars(source.value), name, source)
    if not (is_own or table.is_by_position):
        if name == "values":
            return values_of(code, table)
        if name == "shape" and table.is_column:
            return tuple_of(table_length(code, table))
        if name in ("iloc", "iat") and table.is_column:
            return Table(source, table.hint, is_by_position=True)
        if name in (("to_numpy", "tolist", "to_list") if table.is_column else ("itertuples",)):
            return Partial(Const(getattr(labelled, name.replace("_list", "list"))), (table,))
        if not table.is_column and not name.startswith("_") and not hasattr(type(source.value), name):
            return table_item(code, table, Const(name))
    raise NotStatic(_LACKS)


def table_item(code: Builder, table: Table, index: Value) -> Value:
    source = table.source
    if not table.is_column and isinstance(index, Const) and type(index.value) is str:
        if code.guards.contains(source, index.value):
            return code.guards.specialise_type(code.guards.item(source, index.value))
    elif table.is_column and is_number(index) and number_of(index).is_scalar and number_of(index).only_dtypes("iu"):
        values = values_of(code, Table(source, table.hint))
        if not table.is_by_position:
            if not code.guards.observe("{}({})", labelled.is_numbered(source.value), labelled.is_numbered, source):
                raise NotStatic("a pandas object is indexed by a label")
            expect(code, integer(code, operator.ge, index, ZERO), "a label is missing")
        code.guess("a position may be outside a column, in code that has effects")
        return load(code, values, index)
    raise NotStatic(_LACKS)


def _number(code: Builder, values: Var, at: Atom) -> Value:
    return code.call(Const(python_number), [load(code, values, at, safe=True)], {})


def table_items(code: Builder, table: Table) -> Counted:
    values = values_of(code, table)
    return Counted((table_length(code, table),), lambda at: _number(code, values, at))


handles(labelled.to_numpy)(values_of)
handles(labelled.tolist)(lambda code, table: code.call(Const(list), [table_items(code, table)], {}))


@handles(labelled.itertuples)
def _rows(code: Builder, table: Table, index: Value = TRUE) -> Value:
    names = table.source.value.columns.tolist()
    code.guards.require("{}.columns.tolist() == {}", table.source, names)
    if {*map(type, names)} != {str} or len(set(names)) < len(names):
        raise NotStatic(_LACKS)
    columns: list[Var | None] = [None] * bool(constant_of(code, index))
    cls: Any = collections.namedtuple("Pandas", ["Index"] * len(columns) + names, rename=True)  # type: ignore[misc]
    for name in names:
        column = table_item(code, table, Const(name))
        assert isinstance(column, Table)
        dtype = column.source.value.dtype
        is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        code.guards.require("{}.dtype == {}", column.source, dtype)
        columns.append(values_of(code, column) if is_numeric else None)

    def row(at: Atom) -> Value:
        return Items(cls, tuple(Top(_LACKS) if each is None else _number(code, each, at) for each in columns))

    return Stream(Counted((table_length(code, table),), row))
