"""Source for the methods that `dataclasses` makes without any."""

from __future__ import annotations

import dataclasses
import inspect
import weakref
from types import FunctionType
from typing import Any

from pullback.syntax.loading import load_module, rebuild
from pullback.syntax.signatures import signature

_initialisers: weakref.WeakKeyDictionary[FunctionType, FunctionType] = weakref.WeakKeyDictionary()


def is_generated(function: FunctionType) -> bool:
    """Whether `dataclasses` or `namedtuple` made this method. Such a method only moves references or compares."""
    if type(function) is not FunctionType:
        return False
    if str(function.__globals__.get("__name__")).startswith("namedtuple_"):
        return True
    return function.__code__.co_qualname.startswith("__create_fn__.")


def with_source(function: Any, cls: type) -> Any:
    """`function`, or if it is the generated `__init__` of `cls` or of a base, an equal function with source."""
    if (
        not isinstance(function, FunctionType)
        or function.__name__ != "__init__"
        or not is_generated(function)
        or not dataclasses.is_dataclass(cls)
    ):
        return function
    made = _initialisers.get(function)
    if made is None:
        owner = next(base for base in cls.__mro__ if vars(base).get("__init__") is function)
        made = _initialiser(owner, function)
    elif made.__defaults__ is not function.__defaults__ or made.__kwdefaults__ is not function.__kwdefaults__:
        # Static code that was made for the earlier defaults holds the earlier function.
        made = rebuild(made, made.__code__)
    else:
        return made
    made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    made.__qualname__ = function.__qualname__
    _initialisers[function] = made
    return made


def _is_given(default: object) -> bool:
    """A class that was pickled by value has a copy of `MISSING`."""
    return type(default) is not type(dataclasses.MISSING)


def _initialiser(cls: Any, original: FunctionType) -> FunctionType:
    """What the original holds decides, since the class and its fields may have changed since it was made."""
    parameters = signature(original).parameters
    cells = zip(original.__code__.co_freevars, original.__closure__ or (), strict=True)
    held = {name.removeprefix("__dataclass").removesuffix("__"): cell.cell_contents for name, cell in cells}
    this = next(iter(parameters))
    names: dict[str, Any] = {"_set_": object.__setattr__}
    stored = dataclasses.fields(cls)
    lines = []
    for at, field in enumerate(stored):
        if _is_given(field.default_factory):
            names[f"_factory_{at}"] = held.get(f"_dflt_{field.name}", field.default_factory)
            value = f"_factory_{at}()"
            if field.init:
                names["_absent_"] = held.get("_HAS_DEFAULT_FACTORY", parameters[field.name].default)
                value += f" if {field.name} is _absent_ else {field.name}"
        elif field.init:
            value = field.name
        elif _is_given(field.default) and "__slots__" in vars(cls):
            value = f"_default_{at}"
            names[value] = field.default
        else:
            continue
        frozen = cls.__dataclass_params__.frozen
        lines.append(f"_set_({this}, {field.name!r}, {value})" if frozen else f"{this}.{field.name} = {value}")
    if "__post_init__" in original.__code__.co_names:
        passed = [
            name for name in cls.__dataclass_fields__ if name in parameters and name not in {f.name for f in stored}
        ]
        lines.append(f"{this}.__post_init__({', '.join(passed)})")
    bare = inspect.Signature([p.replace(default=p.empty, annotation=p.empty) for p in parameters.values()])
    text = f"def __init__{bare}:\n" + "".join(f"    {line}\n" for line in lines or ["pass"])
    made: FunctionType = load_module(f"{cls.__name__}.__init__", text, names)["__init__"]
    return made
