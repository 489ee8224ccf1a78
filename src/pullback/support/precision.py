"""Short floats as adjoints read them.

NumPy converts a float32 before it combines it with a float64. A formula that read it as it is would round to single
precision, as `np.log(a)` does, and so does `dy * a` where `dy` is one of Python's floats.
"""

import numpy as np

SHORT = frozenset(map(np.dtype, [np.float16, np.float32, np.complex64]))
DOUBLE = frozenset(map(np.dtype, [np.float64, np.complex128]))
# A running sum of this many short floats is about as accurate as a pairwise one, whose blocks are as long.
FEW_TERMS = 128
