"""NumPy's iterators over elements, as Python that indexes the arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.primitives.registry import composite, non_differentiable, sample
from pullback.primitives.samples import real


@composite(np.ndenumerate, samples=lambda: [sample(real(2, 3)), sample([0.5, 2])])
def ndenumerate(arr: Any) -> Iterator[Any]:
    arr = np.asarray(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


class Broadcast:
    """Stands in for `np.broadcast`."""

    def __init__(self, arrays: Any) -> None:
        self.arrays = np.broadcast_arrays(*arrays)
        self.shape = self.arrays[0].shape
        self.ndim = self.nd = len(self.shape)
        self.size = math.prod(self.shape)
        self.numiter = len(arrays)
        self.index = 0

    def __iter__(self) -> Broadcast:
        return self

    def __next__(self) -> tuple[Any, ...]:
        if self.index == self.size:
            raise StopIteration
        self.index += 1
        return tuple([array.flat[self.index - 1] for array in self.arrays])

    def reset(self) -> None:
        self.index = 0


@composite(np.broadcast, samples=lambda: [sample(real(2, 1), real(3), 0.7)])
def broadcast(*arrays: Any) -> Broadcast:
    return Broadcast(arrays)


_FLAGS = {"multi_index", "c_index", "f_index", "zerosize_ok", "refs_ok"}


def visits(operands: Any, flags: Any, op_flags: Any, order: Any) -> list[tuple[int, ...]]:
    """The indices that `np.nditer` goes through."""
    if not set(flags) <= _FLAGS or any(operand is None for operand in operands):
        raise DifferentiationError(
            "np.nditer allocates, buffers or loops in chunks over active values",
            "loop over np.ndindex(x.shape), and index the arrays",
        )
    iterator = np.nditer(operands, [*flags, "multi_index"], op_flags, order=order)
    return [iterator.multi_index for _ in iterator]


def shape_of_all(operands: Any) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, operands))


non_differentiable(visits, shape_of_all)


class Cursor:
    """Stands in for `np.nditer` where that visits one element at a time, and gives views of the operands."""

    def __init__(self, operands: Any, flags: Any, op_flags: Any, order: Any) -> None:
        self.visits = visits(operands, flags, op_flags, order)
        self.operands = tuple([np.asarray(operand) for operand in operands])
        self.shape = shape_of_all(operands)
        self.views: list[Any] = [a if a.shape == self.shape else np.broadcast_to(a, self.shape) for a in self.operands]
        self.index_order: Any = "F" if "f_index" in flags else "C"
        self.itersize = len(self.visits)
        self.reset()

    def reset(self) -> None:
        self.iterindex, self.started = 0, False

    @property
    def finished(self) -> bool:
        return self.iterindex >= self.itersize

    @property
    def multi_index(self) -> tuple[int, ...]:
        return self.visits[self.iterindex]

    @property
    def index(self) -> int:
        return int(np.ravel_multi_index(self.multi_index, self.shape, order=self.index_order))

    @property
    def value(self) -> Any:
        return self[0] if len(self.views) == 1 else tuple([self[at] for at in range(len(self.views))])

    def __getitem__(self, at: int) -> Any:
        return self.views[at][(*self.multi_index, ...)]

    def __setitem__(self, at: int, value: Any) -> None:
        self.views[at][self.multi_index] = value

    def iternext(self) -> bool:
        self.iterindex += 1
        return not self.finished

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        self.iterindex += self.started
        self.started = True
        if self.finished:
            raise StopIteration
        return self.value

    def close(self) -> None:
        """Nothing is buffered, so there is nothing to write back."""

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@composite(np.nditer, samples=lambda: [sample(real(2, 3).T), sample([real(2, 1), real(3)], order="F")])
def nditer(op: Any, flags: Any = None, op_flags: Any = None, *, order: Any = "K") -> Cursor:
    return Cursor(op if isinstance(op, list | tuple) else [op], flags or (), op_flags, order)
