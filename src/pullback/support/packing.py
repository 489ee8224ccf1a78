"""The caller's lists, dicts and objects as columns of numbers, so that code need not grow with their lengths.

A *slot* is all the values at one place of a structure, such as the `x` of every `Bead`. A *table* is all the containers
of one class there. Objects of one class share a table wherever they are, which lets a tree be packed.
"""

from __future__ import annotations

import enum
import itertools
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from datetime import datetime
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from pullback import tree
from pullback.support.checks import has_no_floats
from pullback.support.times import TIMES, microseconds

NUMBERS = (float, np.float64, int, np.int64, bool, np.bool_)
# These are packed only in data that gets no gradient.
_COMPLEX = (complex, np.complex128)
# Up to this many keys, items or distinct symbols are part of the type.
FEW = 16
_EXACT_INTEGERS = 2**53
_LARGE = 1024
SEQUENCES = (list, tuple, deque, str)
MAPPINGS = (dict, OrderedDict)
# These are packed only in data that gets no gradient.
READ_ONLY = (set, frozenset, defaultdict, Counter)
_NONE = type(None)


class Form(enum.Enum):
    # Fixed fields: an object, a short tuple, or a dict whose keys are always the same.
    RECORD = enum.auto()
    SEQUENCE = enum.auto()
    MAPPING = enum.auto()


class Unpackable(ValueError):
    pass


class _Unlike(Exception):
    """With a class, and the attributes that its objects have been found to have between them."""


def is_symbol_class(cls: type) -> bool:
    """Its instances are strings, or constants that their identity tells apart."""
    if issubclass(cls, enum.Enum):
        return not issubclass(cls, enum.Flag)
    return cls in (str, type, np.ufunc, BuiltinFunctionType, FunctionType, type(np.sum))


def has_own_equality(cls: type) -> bool:
    """Of a class of symbols: whether one may equal another value, as a member of an `IntEnum` does."""
    return issubclass(cls, enum.Enum) and any("__eq__" in vars(base) for base in cls.__mro__[:-1])


def symbol_key(symbol: Any) -> Any:
    return symbol if type(symbol) is str else id(symbol)


def _keys(symbols: list[Any], classes: set[type]) -> list[Any]:
    return symbols if classes == {str} else list(map(symbol_key if str in classes else id, symbols))


def mixed(bits: Any, word: Any) -> Any:
    """One step of a key's hash, which stays within 64 bits."""
    return (bits * 1_000_003 + word % 2_147_483_647) % 2_147_483_647


class Slot:
    def __init__(self, number: int) -> None:
        self.number = number
        self.values: list[Any] = []
        self.classes: set[type] = set()
        self.tables: dict[type, Table] = {}
        # The position of each container in its table, by the position here of a run of them.
        self.runs: list[tuple[int, Sequence[int]]] = []
        # What its values are, apart from None: "number", "array", "ragged", "symbol", "time", "container" or "opaque".
        self.content = ""
        self.detail: Any = None
        # Whether None stands for an attribute that an object lacks.
        self.may_lack = False

    def settle(self, is_tree: bool) -> None:
        if not (classes := self.classes - {_NONE}):
            return
        is_number = classes.issubset(NUMBERS) or (classes.issubset(_COMPLEX) and not is_tree)
        self.content = "number" if is_number else "container" if classes == self.tables.keys() else "opaque"
        if self.content != "opaque":
            return
        present = self.values if _NONE not in self.classes else [each for each in self.values if each is not None]
        if all(map(is_symbol_class, classes)):
            distinct = set(present) if classes == {str} else dict(zip(_keys(present, classes), present, strict=True))
            self.content = "symbol"
            if len(distinct) <= FEW or any(map(has_own_equality, classes)):
                self.detail = sorted(distinct) if isinstance(distinct, set) else sorted(distinct.values(), key=repr)
        elif len(classes) == 1 and classes.issubset(TIMES):
            self.content = "time" if datetime not in classes or all(x.tzinfo is None for x in present) else "opaque"
        elif classes == {np.ndarray} and len(dtypes := set(map(_DTYPE, present))) == 1:
            shapes, (dtype,) = set(map(_SHAPE, present)), dtypes
            is_even = len(shapes) == 1
            fits = is_even or (len({shape[1:] for shape in shapes}) == 1 and _NONE not in self.classes)
            if fits and () not in shapes and dtype.kind in "biuf" and all(map(_IS_IN_ORDER, present)):
                self.content, self.detail = "array" if is_even else "ragged", (dtype, len(shapes.pop()))

    def filled(self) -> list[Any]:
        """Its values, with another of them in place of each None."""
        filler = next(each for each in self.values if each is not None) if _NONE in self.classes else None
        return self.values if filler is None else [filler if each is None else each for each in self.values]

    @property
    def has_floats(self) -> bool:
        if self.content in ("array", "ragged"):
            return bool(self.detail[0].kind == "f")
        return self.content == "number" and not self.classes.isdisjoint(NUMBERS[:2])

    @property
    def number_class(self) -> type:
        """Of the column of a slot of numbers."""
        return float if self.has_floats else int if self.classes.isdisjoint(_COMPLEX) else complex

    @property
    def ordered_classes(self) -> list[type]:
        """A tag is a position among these."""
        return sorted(self.classes, key=id)


_DTYPE, _SHAPE, _IS_IN_ORDER = map(operator.attrgetter, ("dtype", "shape", "flags.c_contiguous"))


class Table:
    def __init__(self, number: int, cls: type, form: Form, slots: dict[Any, Slot]) -> None:
        self.number, self.cls, self.form, self.slots = number, cls, form, slots
        self.members: list[Any] = []
        self.lengths: list[int] = []
        # Of its members. Their positions are looked up only once one has been reached twice.
        self.ids: set[int] = set()
        self.positions: dict[int, int] = {}

    @property
    def is_mutable(self) -> bool:
        """Whether it has fields or entries that can be set."""
        return self.form is not Form.SEQUENCE and not issubclass(self.cls, tuple)

    @property
    def length(self) -> int | None:
        """Of every sequence in it, if they have one, and are short."""
        first = self.lengths[0] if self.form is Form.SEQUENCE else FEW + 1
        return first if first <= FEW and self.lengths.count(first) == len(self.lengths) else None


class Packing:
    """If it `is_tree`, each place has its own entry, as a gradient needs. Otherwise an object is entered once.

    `symbols` numbers the strings and other constants. It is shared by the packings of one call.
    """

    def __init__(self, root: Any, symbols: dict[Any, int], is_tree: bool) -> None:
        self.symbols, self.is_tree = symbols, is_tree
        if is_tree and type(root) in READ_ONLY:
            raise Unpackable("it is part of an argument that is differentiated")
        # For each class whose objects differ in their attributes, all of those.
        self._names: dict[type, list[str]] = {}
        while not self._walk(root):
            pass
        for slot in self.slots:
            slot.settle(is_tree)
            if is_tree and slot.content == "opaque" and not has_no_floats(slot.values):
                raise Unpackable("it holds floats beside other kinds of value")
        self.signature = (
            [(x.ordered_classes, x.content, x.detail, {c: t.number for c, t in x.tables.items()}) for x in self.slots],
            [each.may_lack for each in self.slots],
            [(each.cls, each.form, list(each.slots), each.length) for each in self.tables],
        )

    def _walk(self, root: Any) -> bool:
        """False if it has found further attributes, and must start again."""
        self.slots: list[Slot] = []
        self.tables: list[Table] = []
        self._by_class: dict[type, Table] = {}
        self._pending: deque[tuple[Slot, list[Any], int]] = deque([(self._new_slot(), [root], 0)])
        # Each run of values that a slot was given, and each run of members that a table was, in order.
        self.history: list[tuple[Slot | Table, int, int]] = []
        try:
            while self._pending:
                self._fill(*self._pending.popleft())
        except _Unlike as unlike:
            self._names[unlike.args[0]] = unlike.args[1]
            return False
        for table in (each for each in self.tables if each.cls in self._names):
            rows = list(map(tree.attributes, table.members))
            for name, slot in table.slots.items():
                lacking = sum(name not in (row or ()) for row in rows)
                slot.may_lack = lacking > 0
                if lacking and sum(each is None for each in slot.values) > lacking:
                    raise Unpackable(f"`{name}` is None in some of its objects, and missing from others")
        return True

    def _new_slot(self) -> Slot:
        self.slots.append(Slot(len(self.slots)))
        return self.slots[-1]

    def _fill(self, slot: Slot, values: list[Any], depth: int) -> None:
        start, classes = len(slot.values), set(map(type, values))
        slot.values += values
        slot.classes |= classes
        if depth >= tree.MAX_DEPTH or len(slot.values) > 1 << 26:
            raise Unpackable("it is nested too deeply, or holds itself")
        allowed = classes.difference(READ_ONLY) if self.is_tree else classes
        containers = sorted((cls for cls in allowed if _is_container(cls, values, not depth)), key=id)
        if not containers:
            return
        self.history.append((slot, start, len(values)))
        found = {}
        for cls in containers:
            members = values if len(classes) == 1 else [each for each in values if type(each) is cls]
            found[cls] = self._enter(self._table(slot, cls, members, not depth), members, depth)
        if len(classes) == 1:
            slot.runs.append((start, found[containers[0]]))
        else:
            supplies = {cls: iter(positions) for cls, positions in found.items()}
            slot.runs.append((start, [next(supplies[cls]) if cls in supplies else 0 for cls in map(type, values)]))

    def _table(self, slot: Slot, cls: type, members: list[Any], is_root: bool) -> Table:
        table = slot.tables.get(cls) or self._by_class.get(cls)
        if table is None:
            form, names = _form(cls, members, is_root)
            names = self._names.get(cls, names)
            table = Table(len(self.tables), cls, form, {name: self._new_slot() for name in names})
            self.tables.append(table)
            if cls not in (*SEQUENCES, *MAPPINGS, *READ_ONLY):
                self._by_class[cls] = table
        slot.tables[cls] = table
        return table

    def _enter(self, table: Table, members: list[Any], depth: int) -> Sequence[int]:
        """Gives their positions."""
        start = len(table.members)
        positions: Sequence[int] = range(start, start + len(members))
        if not self.is_tree and not issubclass(table.cls, tuple | str):
            count = len(table.ids) + len(members)
            table.ids.update(map(id, members))
            if len(table.ids) < count:
                known = table.positions
                known.update(zip(map(id, table.members[len(known) :]), itertools.count(len(known))))
                fresh = {id(each): each for each in members if id(each) not in known}
                known.update(zip(fresh, itertools.count(start)))
                positions, members = [known[id(each)] for each in members], list(fresh.values())
        table.members += members
        self.history.append((table, start, len(members)))
        columns: Iterable[Iterable[Any]]
        if table.form is Form.RECORD:
            columns = _fields(table, members, table.cls in self._names)
        else:
            table.lengths += map(len, members)
            entries = (each.values() if isinstance(each, dict) else [None] * len(each) for each in members)
            items = [members[0].tolist()] if table.cls is np.ndarray else members
            parts: list[Iterable[Any]] = [items] if table.form is Form.SEQUENCE else [members, entries]
            columns = map(itertools.chain.from_iterable, parts)
        for slot, column in zip(table.slots.values(), columns, strict=True) if members else ():
            if values := list(column):
                self._pending.append((slot, values, depth + 1))
        return positions

    # Columns, each made when it is asked for

    def tags(self, number: int) -> Any:
        slot = self.slots[number]
        tags = {cls: at for at, cls in enumerate(slot.ordered_classes)}
        return _integers(map(tags.__getitem__, map(type, slot.values)), len(slot.values))

    def column(self, number: int) -> Any:
        slot = self.slots[number]
        if slot.content == "container":
            made = np.zeros(len(slot.values), np.int64)
            for start, run in slot.runs:
                made[start : start + len(run)] = np.arange(run.start, run.stop) if type(run) is range else run
            return made
        values = slot.filled()
        if slot.content == "symbol":
            keys, known = _keys(values, slot.classes - {_NONE}), self.symbols
            known.update(zip(set(keys).difference(known), itertools.count(len(known))))
            return _integers(map(known.__getitem__, keys), len(keys))
        if slot.content not in ("number", "time"):
            return np.concatenate(values) if slot.content == "ragged" else np.array(values)
        try:
            made = np.fromiter(
                map(microseconds, values) if slot.content == "time" else values, slot.number_class, len(values)
            )
        except OverflowError as error:
            raise Unpackable(str(error)) from None
        if slot.has_floats and not slot.classes <= {*NUMBERS[:2], _NONE} and np.any(np.abs(made) >= _EXACT_INTEGERS):
            raise Unpackable("an integer is too large for a column of floats")
        return made

    def rows(self, number: int) -> Any:
        """Where each array of a ragged slot starts, and the last ends."""
        return _offsets(list(map(len, self.slots[number].values)))

    def starts(self, number: int) -> Any:
        """The same for the containers of a table."""
        return _offsets(self.tables[number].lengths)

    def order(self, number: int) -> Any:
        """The entries of a table of mappings, bucket by bucket."""
        return np.argsort(self._buckets(number), kind="stable")

    def bucket_starts(self, number: int) -> Any:
        """There is a bucket for each entry."""
        buckets = self._buckets(number)
        return np.concatenate([[0], np.cumsum(np.bincount(buckets, minlength=len(buckets)))])

    def _buckets(self, number: int) -> Any:
        table = self.tables[number]
        bits = np.repeat(np.arange(len(table.lengths)), table.lengths)
        for word in self._words(table.slots["key"]):
            bits = mixed(bits, word)
        return bits % len(bits)

    def _words(self, slot: Slot) -> list[Any]:
        """The integers that make up each key."""
        is_plain = _NONE not in slot.classes and not any(map(has_own_equality, slot.classes))
        if is_plain and (slot.content in ("symbol", "time") or slot.classes <= {int, np.int64}):
            return [self.column(slot.number)]
        if slot.classes != {tuple} or slot.tables[tuple].form is not Form.RECORD:
            raise Unpackable(
                "a large dict has keys other than strings, integers or tuples of them, or of several kinds"
            )
        return [
            word[self.column(slot.number)] for part in slot.tables[tuple].slots.values() for word in self._words(part)
        ]

    @property
    def has_large_arrays(self) -> bool:
        arrays = [each for slot in self.slots for each in slot.values[:FEW] if type(each) is np.ndarray]
        return any(each.size > _LARGE for each in arrays)

    def count(self, number: int) -> int:
        return len(self.tables[number].members)

    def is_apart(self, number: int, *others: Any) -> bool:
        """Whether the members of a table are distinct from each other and from all else, and so are their dicts.

        `others` are objects and packings.
        """
        table = self.tables[number]
        packings = [self, *(each for each in others if type(each) is Packing)]
        rest = [
            each.members for packing in packings for each in packing.tables if each is not table and each.is_mutable
        ]
        own = _with_dicts(table.members)
        rivals = itertools.chain.from_iterable(map(_with_dicts, [*rest, *([each] for each in others)]))
        return len(distinct := set(map(id, own))) == len(own) and distinct.isdisjoint(map(id, rivals))

    def __setitem__(self, field: tuple[int, Any], changes: tuple[list[bool], list[Any]]) -> None:
        """For a table and a name: whether each member has been given a new value, and that value."""
        table, (flags, values) = self.tables[field[0]], changes
        store = operator.setitem if table.cls in MAPPINGS else tree.store_attribute
        for member, value in itertools.compress(zip(table.members, values, strict=True), flags):
            store(member, field[1], value)

    def holds(self, value: Any) -> bool:
        """Whether an object is among its containers, or is the dict of one of them."""
        return any(
            id(value) in map(id, table.members if type(value) is table.cls else map(tree.instance_dict, table.members))
            for table in self.tables
            if type(value) is table.cls or (type(value) is dict and table.cls.__dictoffset__)
        )


def _with_dicts(members: list[Any]) -> list[Any]:
    """They are all of one class."""
    return [*members, *map(tree.instance_dict, members)] if members and type(members[0]).__dictoffset__ else members


def _integers(values: Iterable[int], count: int) -> Any:
    return np.fromiter(values, np.int64, count)


def _offsets(lengths: list[int]) -> Any:
    return _integers(itertools.accumulate(lengths, initial=0), len(lengths) + 1)


def is_array_of_text(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind == "U"


def _is_container(cls: type, values: list[Any], is_root: bool) -> bool:
    if cls in SEQUENCES or cls in MAPPINGS:
        return cls is not str or is_root
    if cls in READ_ONLY or (is_root and is_array_of_text(values[0])):
        return True
    if cls in NUMBERS or cls is _NONE or cls is np.ndarray or issubclass(cls, (dict, list, deque, enum.Enum)):
        return False
    if issubclass(cls, tuple):
        return hasattr(cls, "_fields") and not cls.__dictoffset__
    sample = next(each for each in values if type(each) is cls)
    return tree.attributes(sample) is not None and not tree.is_foreign_array(sample)


def _form(cls: type, members: list[Any], is_root: bool) -> tuple[Form, Sequence[Any]]:
    first = members[0]
    if cls in READ_ONLY or cls is np.ndarray:
        return (Form.SEQUENCE, ["item"]) if cls is np.ndarray else (Form.MAPPING, ["key", "value"])
    if cls in MAPPINGS:
        is_fixed = len(first) <= FEW and set(map(type, first)) == {str} and len(set(map(tuple, members))) == 1
        return (Form.RECORD, list(first)) if is_fixed else (Form.MAPPING, ["key", "value"])
    is_short = cls is tuple and not is_root and len(first) <= FEW and len(set(map(len, members))) == 1
    if is_short or (cls is not tuple and issubclass(cls, tuple)):
        return Form.RECORD, range(len(first))
    return (Form.SEQUENCE, ["item"]) if cls in SEQUENCES else (Form.RECORD, list(tree.attributes(first) or ()))


def _fields(table: Table, members: list[Any], are_unlike: bool) -> Iterable[Iterable[Any]]:
    rows, names = members, tuple(table.slots)
    if issubclass(table.cls, tuple):
        fits = set(map(len, rows)) <= {len(names)}
        if table.cls.__getitem__ is not tuple.__getitem__:
            rows = [tuple(tuple.__iter__(each)) for each in rows]
    elif table.cls in MAPPINGS and len(members) == len(table.members):
        # Its form was found from these.
        fits = True
    else:
        if table.cls not in MAPPINGS:
            is_plain = table.cls.__getattribute__ is object.__getattribute__ and bool(
                members and table.cls.__dictoffset__
            )
            is_plain = is_plain and tuple(tree.instance_dict(members[0])) == names
            rows = list(map(vars if is_plain else tree.attributes, members))
        fits = set(map(tuple, rows)) <= {names}
        if not fits and table.cls not in MAPPINGS:
            found = list(dict.fromkeys(itertools.chain(names, *dict.fromkeys(map(tuple, rows)))))
            if are_unlike and len(found) == len(names):
                return [[row.get(name) for row in rows] for name in names]
            if len(found) <= 4 * FEW:
                raise _Unlike(table.cls, found)
    if not fits:
        raise Unpackable(f"its values of class {table.cls.__name__} do not all have the same fields")
    return [map(operator.itemgetter(name), rows) for name in names]
