"""The parts of NumPy that run on constants, and are refused on active values."""

from __future__ import annotations

import numpy as np

from pullback.primitives.registry import refused

refused(
    *(
        np.save,
        np.savez,
        np.savez_compressed,
        np.savetxt,
        np.ndarray.tofile,
        np.ndarray.dump,
        np.ndarray.dumps,
    ),
    reason="numbers that are stored and read back have lost their derivative",
    remedy="save stop_gradient(x)",
)
refused(
    *(np.load, np.loadtxt, np.genfromtxt, np.fromfile, np.fromregex, np.fromstring, np.memmap),
    reason="it reads stored numbers, which have no derivative",
    remedy="load the data with constant arguments, and combine it with active values afterwards",
)
refused(
    *(np.frombuffer, np.bytes_, np.void, np.ndarray.tobytes, np.ndarray.byteswap),
    *([vars(np.ndarray)["tostring"]] if "tostring" in vars(np.ndarray) else []),
    reason="it works on the bytes of a number, from which no derivative can follow",
    remedy="compute with the numbers themselves, or pass stop_gradient(x)",
)
refused(
    *(np.recarray, np.record, np.object_),
    reason="records and object arrays cannot carry a derivative",
    remedy="keep active values in float arrays, lists or dicts",
)
refused(
    np.ndarray.resize,
    reason="it reallocates an array in place, which detaches it from its derivative",
    remedy="use np.reshape, np.pad or np.resize, which give a new array",
)
refused(
    np.nested_iters,
    reason="its iterators hand out elements unseen",
    remedy="write nested loops over np.ndindex, and index the array",
)
