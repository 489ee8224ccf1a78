"""`x[mask]` for a lazy mask, whose length is not known.

The selection is never made. The array keeps all its elements, and its one length is a `Count`, which holds the mask.
Elementwise work then goes on as usual, sums and writes apply the mask, and all else is refused.
"""

from __future__ import annotations

from typing import Any, NoReturn

from pullback.foreign.libraries import Unsupported, leaves


class Count:
    def __init__(self, mask: Any) -> None:
        self.mask = mask

    def __eq__(self, other: object) -> bool:
        """Dask names an array after how it is computed."""
        if not isinstance(other, Count) or self.mask.name != other.mask.name:
            refuse_length()
        return True

    def __hash__(self) -> int:
        return hash(self.mask.name)

    def _needed(self, *_: object, **__: object) -> NoReturn:
        refuse_length()

    __index__ = __bool__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __rtruediv__ = _needed
    __array_ufunc__ = __format__ = __lt__ = __le__ = __gt__ = __ge__ = _needed


def count_in(shapes: Any) -> Count | None:
    """The unknown length among some shapes, against which the others must broadcast."""
    lengths = list(leaves(shapes))
    count = next((each for each in lengths if isinstance(each, Count)), None)
    if count is not None and not all((type(each) is int and each == 1) or count == each for each in lengths):
        refuse_length()
    return count


def refuse_length() -> NoReturn:
    raise Unsupported(
        "needs the length of a selection by a lazy mask",
        "use a selection only in elementwise functions, sums, means and writes by the same mask; or use np.where",
    )
