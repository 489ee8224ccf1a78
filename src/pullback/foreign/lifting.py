"""Functions that were written for NumPy, made to take an `Array`.

NumPy's functions dispatch to it by themselves. A helper of the rules runs with other globals, in which the functions
that do not dispatch are replaced. Its code is not changed, so NumPy's own path pays nothing.
"""

from __future__ import annotations

import functools
import operator
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from pullback import ir
from pullback.foreign import formulas
from pullback.foreign.arrays import FORMULAS, Array, as_array, has_foreign, on_host, performed
from pullback.foreign.libraries import Function, current, leaves
from pullback.primitives.registry import SUM_OF_PRODUCTS, built_in
from pullback.primitives.strong_zero import OPERATORS, with_strong_zero
from pullback.support import strong_zero
from pullback.syntax import source

# Their results may be indexed by the library's arrays.
_MAKERS = ("arange", "eye", "linspace")


class _AnyArray(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Array | np.ndarray)


class _NumPy:
    """What a helper sees as `np`."""

    ndarray = _AnyArray("ndarray", (), {})

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        # Classes and ufuncs keep their identity, which helpers test.
        is_replaced = (
            not isinstance(found, type | np.ufunc) and callable(found) and (found in FORMULAS or name in _MAKERS)
        )
        return vars(self).setdefault(name, lifted(found) if is_replaced else found)


_NUMPY = _NumPy()


def _is_helper(function: object) -> bool:
    return isinstance(function, FunctionType) and source.is_rule(function.__code__)


def _replacement(value: Any) -> Any:
    if value is np:
        return _NUMPY
    return lifted(value) if _is_helper(value) else value


_globals: dict[str, dict[str, Any]] = {}


def _rebound(helper: FunctionType) -> FunctionType:
    module = helper.__globals__
    if module["__name__"] not in _globals:
        _globals[module["__name__"]] = {name: _replacement(value) for name, value in module.items()}
    cells = tuple(_MASKING if _is_masking(cell) else cell for cell in helper.__closure__ or ())
    made = FunctionType(helper.__code__, _globals[module["__name__"]], helper.__name__, helper.__defaults__, cells)
    made.__kwdefaults__ = helper.__kwdefaults__
    return made


def _is_masking(cell: CellType) -> bool:
    """Whether it has what the strong-zero form of a helper calls for its products."""
    return isinstance(cell.cell_contents, SimpleNamespace) and hasattr(cell.cell_contents, "callee")


class Lifted:
    """`function` of any operands. If it `is_masked`, zero times anything is zero."""

    def __init__(self, function: Function, is_masked: bool) -> None:
        self.function, self.is_masked = function, is_masked
        self.__name__ = getattr(function, "__name__", None) or getattr(function, "name", "call")

    @functools.cached_property
    def in_numpy(self) -> Function:
        """The form for NumPy's own arrays."""
        return (OPERATORS.get(self.function) or with_strong_zero(self.function)) if self.is_masked else self.function

    @functools.cached_property
    def in_library(self) -> Function:
        function = self.function
        if found := FORMULAS.get(self.in_numpy) or FORMULAS.get(function):
            return found
        if self.is_masked and function is np.matmul:
            return formulas.matmul
        if self.is_masked and (entry := built_in(function)) and entry.linearity is SUM_OF_PRODUCTS:
            return functools.partial(formulas.sum_of_products, lifted(function))
        if _is_method(function):
            return lambda owner, *args, **kwargs: getattr(as_array(owner), function.__name__)(*args, **kwargs)
        return _rebound(self.in_numpy) if _is_helper(self.in_numpy) else self.in_numpy  # type: ignore[arg-type]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.in_numpy in formulas.ALWAYS or self.function in formulas.ALWAYS or has_foreign((args, kwargs)):
            return self.in_library(*args, **kwargs)
        # An operator or a ufunc leaves a broadcast operand as it is held, and the rest may write or keep a reference.
        if _takes_arrays_as_they_are(self.function) and any(isinstance(x, Array) for x in leaves(args)):
            return self.in_library(*args, **kwargs)
        found = on_host(self.in_numpy, args, kwargs)
        # A view that may be written to must know how it was taken.
        is_blind = isinstance(found, Array) and found.root is not None and found.derive is None
        return self.in_library(*args, **kwargs) if is_blind else found


def _is_method(function: Function) -> bool:
    return getattr(function, "__objclass__", None) is np.ndarray


def _takes_arrays_as_they_are(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    is_operator = module == "_operator" and function is not operator.matmul
    is_method = isinstance(function, ir.Method) or _is_method(function)
    return is_operator or is_method or function in (getattr, np.where) or module == "pullback.support.structures"


@functools.lru_cache(maxsize=4096)
def lifted(function: Function, is_masked: bool = False) -> Lifted:
    return Lifted(function, is_masked)


def _masked_callee(function: Any) -> Any:
    """Methods, classes and local functions are called as they are."""
    if isinstance(function, Lifted):
        return lifted(function.function, True)
    if isinstance(function, FunctionType) and function.__globals__.get("np") is _NUMPY:
        return function
    is_masked = not isinstance(function, functools.partial) and with_strong_zero(function) is not function
    return lifted(function, True) if is_masked else function


_MASKING = CellType(
    SimpleNamespace(
        callee=_masked_callee,
        **{name: lifted(getattr(strong_zero, name)) for name in ("times", "over", "power", "matmul")},
    )
)


def in_one_piece(step: Lifted, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return performed(current.get().in_one_piece, step.in_numpy, *args, **kwargs)
