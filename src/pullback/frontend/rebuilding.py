"""Lowers the function that `destructure` gives, as slices of its vector."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.guards import is_namedtuple
from pullback.frontend.handlers import PUBLIC
from pullback.frontend.numerics import as_atom
from pullback.frontend.values import External, GuardedPath, Items, Value, is_mapping, number_of, wrapped
from pullback.ir import Const
from pullback.primitives.vectors import as_piece, require_length

Layout = tuple[tuple[tree.Path, Any, tuple[int, ...], Any], ...]
_layouts: weakref.WeakKeyDictionary[Any, Layout | None] = weakref.WeakKeyDictionary()


def _is_plain(value: Any, structure: tree.Structure, ancestors: tuple[int, ...] = ()) -> bool:
    """Whether a copy of it is just its class and its children, and nothing in it refers to an ancestor."""
    if not isinstance(structure, tree.Node):
        return id(value) not in ancestors
    children = tree.children(value) or {}
    if tree.is_sparse(value) or not tree.instance_dict(value).keys() <= children.keys():
        return False
    return all(_is_plain(item, structure.children.get(key), (*ancestors, id(value))) for key, item in children.items())


def _layout_of(rebuild: Any) -> Layout | None:
    """A guard compares this, so each new `destructure` of a like tree finds the same code."""
    if rebuild not in _layouts:
        leaves = tree.leaves_of(rebuild.structure).items()
        found = tuple((path, leaf.cls, leaf.shape, leaf.dtype) for path, leaf in leaves)
        _layouts[rebuild] = found if _is_plain(rebuild.template, rebuild.structure) else None
    return _layouts[rebuild]


def _rebuild(code: Builder, self: Value, flat: Value) -> Value:
    if not isinstance(self, GuardedPath | External):
        raise NotStatic("`destructure` is called inside static code")
    source = self.source if isinstance(self, External) else self
    layout, vector = _layout_of(source.value), as_atom(code, code.env.opened(flat))
    code.guards.require("{}({}) == {}", _layout_of, source, layout)
    if layout is None or any(
        dtype.kind != "f" or cls not in (float, np.ndarray, dtype.type) for _, cls, _, dtype in layout
    ):
        raise NotStatic("a rebuilt tree has a cycle, a sparse matrix, a complex number or a subclass of one")
    if number_of(vector).ndim != 1 or not number_of(vector).only_dtypes("f"):
        raise NotStatic("a tree is rebuilt from something other than a vector of floats")
    ends = list(itertools.accumulate((math.prod(shape) for _, _, shape, _ in layout), initial=0))
    code.call(Const(require_length), [vector, Const(ends[-1])], {})
    pieces = [
        code.call(
            Const(as_piece), [vector, Const(start), Const(end), Const(cls), wrapped(shape), Const(dtype.type)], {}
        )
        for (_, cls, shape, dtype), (start, end) in zip(layout, itertools.pairwise(ends), strict=True)
    ]
    template = code.guards.attribute(source, "template")
    return _remade(code, template, source.value.structure, iter(pieces))


def _remade(code: Builder, template: GuardedPath, structure: tree.Structure, pieces: Iterator[Value]) -> Value:
    if isinstance(structure, tree.Leaf):
        return next(pieces)
    owner = code.guards.specialise_type(template)
    if structure is None:
        return owner
    cls = type(template.value)
    if cls in (list, tuple) or is_namedtuple(cls) or is_mapping(owner):
        parts = {key: code.guards.item(template, key) for key in code.guards.keys(template)}
    elif isinstance(owner, External) and not issubclass(cls, (dict, *tree.SEQUENCES)):
        parts = {key: code.guards.attribute(template, key) for key in code.env.external_keys(owner)}
    else:
        raise NotStatic("a rebuilt tree has a container that static code cannot make")
    items = {key: _remade(code, part, structure.children.get(key), pieces) for key, part in parts.items()}
    return Items(cls, tuple(items.values())) if issubclass(cls, tuple) else code.env.record(cls, items)


PUBLIC["Rebuild.__call__"] = _rebuild
