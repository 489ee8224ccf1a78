"""A closure or a bound method as its code and the values that it holds, so that a run-time list can keep it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pullback.errors import NotStatic
from pullback.frontend.values import UNBOUND, Closure, Frame, Maybe, Partial, Value
from pullback.syntax import scopes
from pullback.util.structs import struct

if TYPE_CHECKING:
    from pullback.frontend.builder import Builder


@struct
class Parts:
    """Functions of one `kind` differ only in their `values`, from which `rebuilt` makes one."""

    kind: Any
    values: list[Value]
    rebuilt: Callable[[list[Value]], Value]


def parts_of(code: Builder, function: Closure | Partial) -> Parts:
    if isinstance(function, Closure):
        return _of_closure(code, function)
    count, names = len(function.args), tuple(function.kwargs)

    def rebuilt(values: list[Value]) -> Value:
        return Partial(values[0], tuple(values[1 : 1 + count]), dict(zip(names, values[1 + count :], strict=True)))

    return Parts((count, names), [function.function, *function.args, *function.kwargs.values()], rebuilt)


def _of_closure(code: Builder, closure: Closure) -> Parts:
    """The variables of a call that has returned are copied. Any others must be the same for every such closure."""
    owners = {name: closure.frame.owner_of(name) for name in sorted(scopes.read_names([closure.node]))}
    copied = {name: code.env.get((frame, name)) for name, frame in owners.items() if frame in code.finished_frames}
    shared = {name: frame for name, frame in owners.items() if frame and name not in copied}
    is_settled = not any(
        each is UNBOUND or (isinstance(each, Maybe) and each.absent is UNBOUND) for each in copied.values()
    )
    may_change = any(name in code.nonlocals for name in copied)
    outside = closure.frame
    while outside in code.finished_frames and outside.parent:
        outside = outside.parent
    if not is_settled or may_change or not all(frame.is_unique for frame in shared.values()):
        raise NotStatic("a closure whose variables may still change is kept in a container that is built at run time")

    def rebuilt(values: list[Value]) -> Value:
        frame = Frame(set(copied), closure.frame.file, outside)
        code.finished_frames.add(frame)
        for name, value in zip(copied, values, strict=False):
            code.env.put((frame, name), value)
        return Closure(closure.node, frame, dict(zip(closure.defaults, values[len(copied) :], strict=True)))

    kind = closure.node, tuple(copied), tuple(shared.values()), outside.origin
    return Parts(kind, [*copied.values(), *closure.defaults.values()], rebuilt)
