"""Rules that another process has for one of its objects. A copy that comes here as an argument arrives without them."""

from __future__ import annotations

import contextlib
import hashlib
import io
import pickle
import sys
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from pullback import tree
from pullback.errors import DifferentiationError, describe, warn
from pullback.primitives import registry
from pullback.primitives.custom import Custom
from pullback.syntax.places import definition_site
from pullback.syntax.source import STATELESS_PACKAGES, package_of

_REMEDY = "register the rule for the class's method, or let the pickled function refer to the object"
# For each class and method, the fingerprints of such objects by the stamps of their rules.
_stranded: WeakKeyDictionary[type, dict[str, dict[bytes, bytes | None]]] = WeakKeyDictionary()
# The objects that are known to be none of those copies.
_cleared: WeakValueDictionary[int, Any] = WeakValueDictionary()
# The rules that did arrive, by object and method: cloudpickle replaces a class's functions with each copy of the class.
_adopted: dict[tuple[int, str], Custom] = {}


def owner_and_method(function: Any) -> tuple[Any, str]:
    """The method of a callable object itself has no name."""
    return (function.__self__, getattr(function, "__name__", "")) if type(function) is MethodType else (function, "")


def global_name(value: Any) -> tuple[str, str] | None:
    """The module and variable that hold an object. A script's do not count, as another process may set them anew."""
    for module, namespace in ((name, tree.instance_dict(each)) for name, each in list(sys.modules.items())):
        if not module.startswith("__") and module.partition(".")[0] not in sys.stdlib_module_names:
            for name, held in list(namespace.items()):
                if held is value:
                    return module, name
    return None


def fingerprint(value: Any) -> bytes | None:
    """Equal for an object and its copies. None if its state cannot be read."""
    state, stream = tree.attributes(value), io.BytesIO()
    pickler = pickle.Pickler(stream, 4)
    # Which equal strings are one object differs between processes, and must not show.
    pickler.fast = True
    try:
        pickler.dump(value if state is None else state)
    except Exception:
        return None
    return hashlib.sha256(stream.getbuffer()).digest()


def expect(cls: type, method: str, stamp: bytes, state: bytes | None, others: list[Any]) -> None:
    """`others` are objects of the class that came with the function, and so with any rules of their own."""
    is_new = cls not in _stranded
    _stranded.setdefault(cls, {}).setdefault(method, {})[stamp] = state
    for other in others:
        _clear(other)
    if is_new:
        registry.announce_change()


def _clear(value: Any) -> None:
    with contextlib.suppress(TypeError):
        _cleared[id(value)] = value


def is_any_expected() -> bool:
    return bool(_stranded)


def is_expected(cls: type) -> bool:
    return bool(_stranded) and cls in _stranded


def adopt(own: Custom) -> None:
    owner, method = owner_and_method(own.function)
    if method:
        _adopted[id(owner), method] = own


def received_rules(function: Any) -> Custom | None:
    """For a function that has none in the registry."""
    if not _stranded:
        return None
    owner, method = owner_and_method(function)
    own = _adopted.get((id(owner), method))
    if own and function.__func__ is getattr(type(owner), method, None):
        return own
    _check(function, owner, method)
    return None


def _check(function: Any, owner: Any, method: str) -> None:
    """Refuse to call what looks like such a copy. If the object differs, it may still be one that has changed since."""
    states = _stranded.get(type(owner), {}).get(method)
    if not states or id(owner) in _cleared:
        return
    if global_name(owner):
        _clear(owner)
        return
    name = ".".join(filter(None, (describe(type(owner)), method)))
    reason = f"the sending process has a rule for one object's {name}, and this object may be a copy of that one"
    is_users = package_of(type(owner)) not in STATELESS_PACKAGES
    if (state := fingerprint(owner)) in states.values() or (is_users and (state is None or None in states.values())):
        raise DifferentiationError(reason, _REMEDY)
    if is_users:
        warn(reason, _REMEDY, definition_site(function))
