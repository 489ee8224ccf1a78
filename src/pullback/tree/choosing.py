"""`only=`: which float leaves of a tree count, by their dotted paths."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

from pullback.errors import ArgumentTypeError, ArgumentValueError
from pullback.tree import Node, Path, Structure, flatten

Only = str | Sequence[str] | Callable[[str, Any], bool] | None
Chooser = tuple[str, ...] | Callable[[str, Any], bool] | None

_MOST_LISTED = 40


def chooser(only: Only) -> Chooser:
    if only is None or callable(only):
        return only
    patterns = (only,) if isinstance(only, str) else only
    if not isinstance(patterns, list | tuple | set | frozenset) or not all(isinstance(x, str) for x in patterns):
        raise ArgumentTypeError(
            f"only is {only!r}", 'give a pattern such as "layers.*.w", a list of them, or a function (path, leaf)'
        )
    return tuple(patterns)


def holds_sparse_matrix(node: Node) -> bool:
    return node.cls.__module__.startswith("scipy.sparse")


def name_of(cls: type | None, key: Any) -> str:
    """One step of a path."""
    fields = getattr(cls, "_fields", None) if cls and issubclass(cls, tuple) else None
    return str(fields[key] if fields else key)


def _named(structure: Structure, path: Path, names: tuple[str, ...]) -> Iterator[tuple[Path, str]]:
    if not isinstance(structure, Node):
        yield from [(path, ".".join(names))] if structure else ()
        return
    for key, child in structure.children.items():
        name = () if holds_sparse_matrix(structure) else (name_of(structure.cls, key),)
        yield from _named(child, (*path, key), names + name)


@functools.lru_cache(maxsize=256)
def matching(patterns: tuple[str, ...], names: tuple[str, ...]) -> frozenset[str]:
    found = {pattern: [name for name in names if fnmatch.fnmatchcase(name, pattern)] for pattern in patterns}
    for pattern, matches in found.items():
        if not matches:
            raise ArgumentValueError(f"the pattern {pattern!r} in `only` matches no float leaf", _paths_are(names))
    return frozenset().union(*found.values())


def _paths_are(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    return f"the paths are: {', '.join(map(repr, names[:_MOST_LISTED])) or 'none'}{more}"


def chosen_paths(only: Chooser, trees: Mapping[int, Any]) -> frozenset[Path] | None:
    """Each path starts with the key of its tree. None stands for all."""
    if only is None:
        return None
    names: dict[Path, str] = {}
    leaves: dict[Path, Any] = {}
    for at, value in trees.items():
        structure, found = flatten(value, f"argument {at}", strict=True, any_library=True)
        names.update(_named(structure, (at,), ()))
        leaves.update(((at, *path), leaf) for path, leaf in found.items())
    if callable(only):
        return frozenset(path for path, name in names.items() if only(name, leaves[path]))
    matches = matching(only, tuple(names.values()))
    return frozenset(path for path, name in names.items() if name in matches)


def keeping(structure: Structure, chosen: Container[Path] | None, path: Path) -> Structure:
    """The structure at `path`, with None for the leaves that are not chosen. The containers around them stay."""
    if chosen is None:
        return structure
    if not isinstance(structure, Node):
        return structure if path in chosen else None
    children = {key: keeping(child, chosen, (*path, key)) for key, child in structure.children.items()}
    if holds_sparse_matrix(structure) and not any(children.values()):
        return None
    return dataclasses.replace(structure, children=children)
