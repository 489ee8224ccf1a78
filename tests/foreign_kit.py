"""Compares a call on the arrays of another library with the same call on NumPy's."""

import contextlib
import importlib.util
from collections.abc import Callable
from typing import NamedTuple

import dask
import dask.array as da
import device_kit
import numpy as np
import oracle

import pullback
from pullback.interop.templates import Template, leaves_in


class Kind(NamedTuple):
    name: str
    cls: type
    placed: Callable
    fetched: Callable


def in_halves(array):
    return da.from_array(np.array(array), chunks=tuple(max(1, (length + 1) // 2) for length in np.shape(array)))


DASK = Kind("dask", da.Array, in_halves, lambda array: np.asarray(array.compute(scheduler="sync")))
STAND_IN = Kind("stand_in", device_kit.DeviceArray, device_kit.to_device, device_kit.to_host)
DEVICES = [STAND_IN]
if importlib.util.find_spec("cupy"):
    import cupy

    DEVICES.append(Kind("cupy", cupy.ndarray, cupy.array, cupy.asnumpy))
KINDS = [DASK, *DEVICES]


def _refuse_to_compute(*args, **kwargs):
    raise device_kit.HostRead


@contextlib.contextmanager
def without_computing():
    with dask.config.set(scheduler=_refuse_to_compute):
        yield


def _mapped(tree, is_leaf, change):
    leaves = leaves_in(tree, is_leaf)
    return Template(tree, leaves).filled(map(change, leaves.values()))


def is_float_array(value):
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc"


def placed(kind, tree):
    return _mapped(oracle.fresh(tree), is_float_array, kind.placed)


def require_same(kind, found, expected):
    found = leaves_in(found, lambda value: isinstance(value, kind.cls) or oracle.is_float(value))
    for path, wanted in leaves_in(expected, oracle.is_float).items():
        have = kind.fetched(found[path]) if isinstance(found[path], kind.cls) else found[path]
        assert np.shape(have) == np.shape(wanted)
        tolerance = 1e-3 if np.finfo(np.result_type(wanted)).bits < 64 else 1e-7
        np.testing.assert_allclose(have, wanted, rtol=tolerance, atol=tolerance / 100)


def runs_plainly(kind, f, args, kwargs):
    """Whether the library gives NumPy's value, without reading the host."""
    try:
        with without_computing():
            found = f(*placed(kind, args), **oracle.fresh(kwargs))
        require_same(kind, found, f(*oracle.fresh(args), **oracle.fresh(kwargs)))
    except (Exception, device_kit.HostRead):
        return False
    return True


def require_numpys_gradient(kind, f, *args, **kwargs):
    value, back = pullback.pullback(f, *oracle.fresh(args), **oracle.fresh(kwargs))
    seed, moved = oracle.noise_like(value, np.random.default_rng(0)), placed(kind, args)
    with without_computing():
        found, found_back = pullback.pullback(f, *moved, **oracle.fresh(kwargs))
        is_on_host = not leaves_in(found, lambda value: isinstance(value, kind.cls))
        gradients = found_back(seed if is_on_host else placed(kind, seed))
    require_same(kind, found, value)
    require_same(kind, gradients, back(seed))
    is_moved = leaves_in(moved, lambda value: isinstance(value, kind.cls)).values()
    made = leaves_in(gradients, lambda value: isinstance(value, kind.cls)).values()
    assert {(x.shape, x.dtype) for x in is_moved if x.dtype.kind in "fc"} <= {(x.shape, x.dtype) for x in made}
    return moved
