"""One differentiated call, in whichever form it can take."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pullback import tree
from pullback.ad.nested import public  # noqa: F401  Importing it lets static code take derivatives.
from pullback.api import foreign
from pullback.api.inquiries import inquiring, require_determined
from pullback.errors import ArgumentTypeError, DifferentiationError, NotFinite, NotStatic, require_callable
from pullback.ir import Var, number_of
from pullback.ir.types import ListOf
from pullback.jit import overflows
from pullback.jit.cache import specialised_call
from pullback.jit.executor import Snapshot, attempt, with_retry
from pullback.jit.specialisations import CallSpecialisation, Request
from pullback.markers import Wrapper
from pullback.primitives.strong_zero import with_strong_zero
from pullback.settings import NESTED, native_mode
from pullback.support import buffers
from pullback.support.doubts import Inquiry, Note, inquiry
from pullback.support.higher_order import varies
from pullback.syntax.places import definition_site
from pullback.tree.mirroring import mirrored
from pullback.util.context import Dispatch, detecting, directly, enclosing, setting
from pullback.util.locks import building
from pullback.util.numpy_errors import ignoring

if TYPE_CHECKING:
    from pullback.dynamic.interpreter import Interpreter
    from pullback.dynamic.level import Level
    from pullback.dynamic.nans import Locator
    from pullback.dynamic.trace import Trace

Seeds = dict[tree.Path, Any]


class Reverse(Protocol):
    # The doubts of the derivatives that were taken inside the function.
    noted: Sequence[Note]

    @property
    def runs_once(self) -> bool: ...

    def gradients(
        self, seeds: Seeds, uses_strong_zero: bool, dispatch: Dispatch, inspect: Any = None, /
    ) -> tuple[Any, ...]: ...


@contextlib.contextmanager
def dispatching() -> Iterator[Dispatch]:
    """The way to the level that has called a public function, for work that may run the user's code."""
    outer: Level | None = enclosing.get()
    with setting(enclosing, None):
        yield directly if outer is None else outer.callee


def dispatched(function: Any) -> Any:
    """What to call in place of one of the library's own numerical functions."""
    outer: Level | None = enclosing.get()
    return function if outer is None else outer.callee(function)


def request_for(
    f: Any,
    positions: Sequence[int],
    detached: bool,
    has_aux: bool = False,
    native: str | None = None,
    mode: Any = "reverse",
) -> Request:
    if native is None and isinstance(f, Wrapper):
        native = f.native
    return Request(
        tuple(positions), has_aux, detached, native_mode(native) if enclosing.get() is None else NESTED, mode
    )


def forward(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request, any_library: bool = False
) -> tuple[Any, Reverse]:
    """With `any_library`, the result and the gradients may hold arrays of Dask or CuPy."""
    require_callable(function, "pass the function first, then its arguments")
    outer: Level | None = enclosing.get()
    if outer is None:
        return _forward(None, function, args, kwargs, request, any_library)
    with setting(enclosing, None):
        return _forward(outer, function, args, kwargs, request, False)


def _forward(
    outer: Level | None,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    request: Request,
    any_library: bool,
) -> tuple[Any, Reverse]:
    specialised, values = (
        (NotStatic("`detect_nan` is on"), ())
        if detecting.get()
        else specialised_call(function, args, kwargs, request, any_library=any_library)
    )
    if not request.detached and (isinstance(specialised, NotStatic) or not specialised.has_floats):
        require_floats(args, request.positions)
    refusal = None
    if not isinstance(specialised, NotStatic) and getattr(specialised, "is_foreign", False):
        try:
            return (reverse := foreign.ForeignReverse(specialised, values)).result, reverse
        except DifferentiationError as error:
            # The dynamic form can still run a function that converts its constants before it uses them.
            if not specialised.is_pure:
                raise
            refusal = error
    elif not isinstance(specialised, NotStatic) and (
        found := run_static(specialised := specialised.chosen(values), values, outer)
    ):
        check_range(specialised, values, found[0], request.has_aux)
        return found[0], StaticReverse(specialised, found[0], found[1], function)
    try:
        with inquiring() as current:
            trace = run_dynamic(outer, function, args, kwargs, request)
    except Exception as error:
        if isinstance(specialised, NotStatic) and isinstance(error, DifferentiationError):
            refusal = foreign.needs_static_code(specialised, function, (args, kwargs))
        if refusal:
            raise refusal from None
        raise
    trace.noted = current.noted
    return trace.result, trace


def run_dynamic(
    outer: Level | None,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    request: Request,
    tangents: Seeds | None = None,
) -> Trace:
    """In forward mode if there are `tangents`."""
    interpreter, locator, trace = _runtime()
    observer = locator() if tangents is None and detecting.get() else None
    level = interpreter.make(request.native, outer, tangents is not None, observer)
    with observer.listening() if observer else contextlib.nullcontext():
        made = trace(level, function, args, kwargs, request.positions, tangents, request.chosen)
    if observer:
        observer.require_no_nan(made.result[0] if request.has_aux and type(made.result) is tuple else made.result)
    foreign.require_no_device_array(made.result)
    made.report(request.has_aux)
    return made


@functools.cache
def _runtime() -> tuple[type[Interpreter], type[Locator], type[Trace]]:
    """A program that stays static never waits for these to load."""
    with building:
        from pullback.dynamic.interpreter import Interpreter
        from pullback.dynamic.nans import Locator
        from pullback.dynamic.trace import Trace
    return Interpreter, Locator, Trace


def run_static(specialised: CallSpecialisation, values: Sequence[Any], outer: Level | None) -> Any:
    """None if the call must run in dynamic form, in which case nothing has changed."""
    if specialised.written and not specialised.accepts(values):
        return None
    undoes = specialised.written and specialised.program.must_restart and not specialised.has_effects
    dispatch = directly if outer is None else outer.callee
    saved = Snapshot(specialised.written_arrays(values), dispatch) if undoes else None
    return attempt(specialised, values, lambda: dispatch(specialised.run)(*values), saved)


def check_range(specialised: CallSpecialisation, values: Sequence[Any], result: Any, has_aux: bool = False) -> None:
    """Warn if static code has overflowed on its way to this result."""
    result = result[0] if has_aux and isinstance(result, tuple | list) and result else result
    if not overflows.is_finite(result) and (calls := overflows.static_overflow(specialised, values, result)):
        overflows.warn_of_overflow(calls)


def require_floats(args: Sequence[Any], positions: tuple[int, ...]) -> None:
    if not any(tree.has_floats(args[at], f"argument {at}") for at in positions):
        kinds = ", ".join(f"argument {at} is a {type(args[at]).__name__}" for at in positions)
        raise ArgumentTypeError(
            f"there is no float to differentiate with respect to: {kinds or 'there are no arguments'}",
            "name an argument that holds floats; integers inside containers are constants, so write 1.0 for 1",
        )


class StaticReverse:
    runs_once = False
    noted: Sequence[Note] = ()

    def __init__(self, specialised: CallSpecialisation, result: Any, back: Any, function: Any) -> None:
        self.specialised, self.back, self.function = specialised, back, function
        is_one = len(specialised.seeds) == 1 and number_of(specialised.seeds[0][1]).is_scalar
        self._leaves = {} if is_one else tree.leaves_of(tree.flatten(result, "the result")[0])

    def gradients(
        self, seeds: Seeds, uses_strong_zero: bool, dispatch: Dispatch, inspect: Any = None
    ) -> tuple[Any, ...]:
        given = [self._seed(seeds, path, var, dispatch) for path, var in self.specialised.seeds]
        found: tuple[Any, ...] = dispatch(with_strong_zero(self.back) if uses_strong_zero else self.back)(*given)
        if inspect and not all(np.isfinite(leaf).all() for leaf in tree.flatten(found, "the gradient")[1].values()):
            error = NotFinite(remedy="to learn the line, call `pullback` inside the `detect_nan` block too")
            error.calls = definition_site(self.function)
            raise error
        return found

    def _seed(self, seeds: Seeds, path: tree.Path, var: Var, dispatch: Dispatch) -> Any:
        if isinstance(var.type, ListOf):
            return {at[-1]: _conjugated(seed, dispatch) for at, seed in seeds.items() if at[:-1] == path}
        if path in seeds:
            return _conjugated(seeds[path], dispatch)
        if leaf := self._leaves.get(path):
            return tree.cast(None, leaf.cls, leaf.shape, leaf.dtype)
        # The result has no float here, as when it is None on this path.
        return np.zeros((0,) * ndim) if (ndim := number_of(var).ndim) else 0.0


def _conjugated(seed: Any, dispatch: Dispatch) -> Any:
    return dispatch(np.conjugate)(seed) if buffers.is_complex(seed) else seed


@ignoring
def gradients(reverse: Reverse, seeds: Seeds) -> tuple[Any, ...]:
    outer: Level | None = enclosing.get()
    dispatch = directly if outer is None else outer.callee
    with setting(enclosing, None), inquiring() as current:
        found = _reverse_pass(reverse, seeds, dispatch)
        if current.asked and _finds_more_uses(reverse, seeds, dispatch, current):
            found = _reverse_pass(reverse, seeds, dispatch)
        current.noted += reverse.noted
    require_determined(current, found)
    return found


def transposed(reverse: Reverse, outputs: tree.Structure, request: Request) -> Callable[[tuple[Any, ...]], Any]:
    """Forward mode without calling the function again: its reverse pass is linear, and can be reversed in turn."""
    leaves = tree.leaves_of(outputs)

    def back(dy: Any) -> Any:
        return gradients(reverse, dict(zip(leaves, tree.flatten(dy, "a derivative")[1].values(), strict=True)))

    # Unrelated numbers, since an adjoint at a tie reads from its cotangent how the result is used.
    rng = np.random.default_rng(0)
    noise = (rng.uniform(0.5, 1.5, (*leaf.shape, 2)) @ [1, 1j] for leaf in leaves.values())
    seeds = (each if leaf.dtype.kind == "c" else each.real for each, leaf in zip(noise, leaves.values(), strict=True))
    _, again = forward(back, (mirrored(outputs, seeds, directly),), {}, request._replace(positions=(0,)))
    return lambda tangents: gradients(again, tree.flatten(tangents, "a derivative")[1])[0]


def _reverse_pass(reverse: Reverse, seeds: Seeds, dispatch: Dispatch) -> tuple[Any, ...]:
    """Run it, and again in its strong-zero form if a zero may have met a NaN or an infinity."""
    if detecting.get():
        return _inspected(reverse, seeds, dispatch)
    if reverse.runs_once:
        return reverse.gradients(seeds, True, dispatch)
    return with_retry(lambda uses_strong_zero: reverse.gradients(seeds, uses_strong_zero, dispatch))


def _inspected(reverse: Reverse, seeds: Seeds, dispatch: Dispatch) -> tuple[Any, ...]:
    """A fault that reaches the gradient comes before one that the strong zero would absorb."""
    from pullback.dynamic.nans import Inquest

    inquest = Inquest()
    inquest.require_finite(found := reverse.gradients(seeds, True, dispatch, inquest))
    return found if reverse.runs_once else reverse.gradients(seeds, False, dispatch, buffers.require_finite)


def _finds_more_uses(reverse: Reverse, seeds: Seeds, dispatch: Dispatch, current: Inquiry) -> bool:
    """Answers the adjoints' questions by a probe. If that fails, every value counts as used."""
    probe = Inquiry(is_probe=True)
    marked = {at: np.where((x != 0) | dispatch(varies)(x), x * np.nan, x)[()] for at, x in seeds.items()}
    try:
        with setting(inquiry, probe):
            reverse.gradients(marked, True, dispatch)
    except (ArithmeticError, ValueError, DifferentiationError):
        probe.used = {key: np.ones_like(known) for key, known in current.asked.items()}
    current.used = probe.used
    return any(np.any(probe.used.get(key, False) & ~known) for key, known in current.asked.items())
