"""The containers and iterators of the standard library, which only move references."""

from __future__ import annotations

import bisect
import collections
import contextvars
import dataclasses
import heapq
import inspect
import itertools
import operator
import queue
import re
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from typing import Any

from pullback.primitives.registry import pass_through
from pullback.util.structs import struct


@struct
class _PositionsFrom:
    first: int

    def __contains__(self, parameter: object) -> bool:
        return isinstance(parameter, int) and parameter >= self.first


class Ranked:
    """The key of `functools.cmp_to_key`, in Python so that the runtime sees it call the comparison."""

    def __init__(self, compare: Any, obj: Any) -> None:
        self.compare, self.obj = compare, obj

    def __lt__(self, other: Ranked) -> Any:
        return self.compare(self.obj, other.obj) < 0

    def __gt__(self, other: Ranked) -> Any:
        return self.compare(self.obj, other.obj) > 0

    def __eq__(self, other: Any) -> Any:
        return self.compare(self.obj, other.obj) == 0


_EVERY = _PositionsFrom(0)
_REST = _PositionsFrom(1)

# How each method that takes more than plain references reads its arguments. Position 0 is `self`.
_SET_OPERATIONS = ("union", "intersection", "difference", "symmetric_difference")
_READS: dict[str, dict[str, Any]] = {
    **{name: {"iterates": _REST} for name in ("extend", "extendleft", "__iadd__", "update", "__init__")},
    **{name + suffix: {"iterates": _REST} for name in _SET_OPERATIONS for suffix in ("", "_update")},
    "sort": {"calls": {"key"}},
}
_DICT_READS: dict[str, dict[str, Any]] = {name: {"maps": {1}} for name in ("update", "__init__", "__ior__")}
_NOT_MOVING = {"__getattribute__", "__missing__", "__class_getitem__"}


def _methods(cls: type, reads: dict[str, dict[str, Any]]) -> None:
    for name, method in vars(cls).items():
        if inspect.ismethoddescriptor(method) and callable(method) and name not in _NOT_MOVING:
            pass_through(method, **reads.get(name, {}))


_class: type
for _class in (list, tuple, deque, set, frozenset):
    _methods(_class, _READS)
for _class in (dict, OrderedDict):
    _methods(_class, _DICT_READS)
_methods(defaultdict, {"__init__": {"maps": {2}}})
for _class in (types.SimpleNamespace, types.MappingProxyType, contextvars.ContextVar, queue.SimpleQueue):
    _methods(_class, {})

pass_through(list, tuple, set, frozenset, deque, enumerate, iterates={0, "iterable"})
pass_through(dict, OrderedDict, maps={0})
pass_through(defaultdict, maps={1})
pass_through(dict.fromkeys, OrderedDict.fromkeys, defaultdict.fromkeys, iterates={0})
pass_through(tuple.__new__, frozenset.__new__, iterates={1})
pass_through(*(cls.__new__ for cls in (object, list, dict, set, deque, types.SimpleNamespace)))
pass_through(types.SimpleNamespace, types.MappingProxyType, types.MethodType, weakref.ref)
pass_through(collections.namedtuple, iterates={"defaults"})
pass_through(weakref.ref.__new__, weakref.ref.__init__, weakref.ref.__call__, weakref.proxy)
pass_through(object.__init__, object.__reduce_ex__, object.__reduce__, object.__getstate__, object.__delattr__)
pass_through(dataclasses.dataclass, dataclasses.field, dataclasses.fields, dataclasses.is_dataclass)
pass_through(operator.itemgetter, operator.attrgetter, operator.methodcaller)
pass_through(operator.countOf, operator.indexOf, iterates={0})
pass_through(operator.length_hint)
pass_through(vars(collections)["_count_elements"], iterates={1})
pass_through(str.join, iterates={1})
pass_through(re.Pattern.sub, re.Pattern.subn, contextvars.Context.run, calls={1, "repl"})

pass_through(zip, itertools.chain, itertools.product, itertools.zip_longest, iterates=_EVERY)
pass_through(itertools.compress, iterates={0, 1, "data", "selectors"})
pass_through(sorted, itertools.groupby, iterates={0, "iterable"}, calls={1, "key"})
pass_through(map, filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile, calls={0}, iterates=_REST)
pass_through(itertools.islice, itertools.cycle, itertools.pairwise, itertools.tee, iterates={0})
pass_through(
    itertools.combinations, itertools.combinations_with_replacement, itertools.permutations, iterates={0, "iterable"}
)
pass_through(itertools.repeat)
if hasattr(itertools, "batched"):
    pass_through(itertools.batched, iterates={0, "iterable"})

pass_through(*{function for function in vars(heapq).values() if inspect.isbuiltin(function)})
pass_through(bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right, calls={"key"})
