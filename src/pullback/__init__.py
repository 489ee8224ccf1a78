import numpy as np
from pullback.errors import DifferentiationError
from pullback import tree
from pullback.runtime.trace import Trace


def pullback(f, /, *args, **kwargs):
    t = Trace(f, args, kwargs, range(len(args)), "never")

    def back(dy):
        seeds = tree.match_cotangent(t.structure, dy)
        with np.errstate(all="ignore"):
            try:
                g = t.gradients(seeds, False)
                if not any(np.isnan(v).any() for v in tree.flatten(g, "")[1].values()):
                    return g
            except (ArithmeticError, ValueError):
                pass
            return t.gradients(seeds, True)

    return t.result, back
