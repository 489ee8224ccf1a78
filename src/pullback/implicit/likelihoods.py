"""The numerical `fit` of a distribution. One that has a formula of its own is differentiated through that."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats

from pullback.implicit.calls import revalued
from pullback.implicit.optima import minimum
from pullback.primitives.registry import composite, refused, sample
from pullback.primitives.scipy.common import constant, refuse, untracked


def _fixed(dist: Any, options: dict[str, Any]) -> list[Any]:
    """What each parameter is held at, or None."""
    shapes = (dist.shapes or "").replace(",", " ").split()
    names = [*[(f"f{at}", f"f{name}", f"fix_{name}") for at, name in enumerate(shapes)], ("floc",), ("fscale",)]
    return [next((options[name] for name in each if options.get(name) is not None), None) for each in names]


@composite(stats.rv_continuous.fit, samples=lambda: [sample(stats.maxwell, [1, 2, 4], floc=0)])
def fit(self: Any, data: Any, *args: Any, **kwds: Any) -> Any:
    if isinstance(data, stats.CensoredData) or kwds.get("method", "mle").lower() != "mle":
        refuse("a fit to censored data or by moments", "minimise its objective with scipy.optimize.minimize")
    data, fixed = np.ravel(data), _fixed(self, kwds)
    found = untracked(stats.rv_continuous.fit, self, constant(data), *constant(args), **constant(kwds))

    def surprise(x: Any) -> Any:
        return -np.sum(self.logpdf(data, *[x[at] if each is None else each for at, each in enumerate(fixed)]))

    # Equal bounds keep the places of the fixed parameters out of the problem.
    start, is_free = np.array(found, float), np.array([each is None for each in fixed])
    x, _ = minimum(surprise, start, (args, kwds), (np.where(is_free, -np.inf, start), np.where(is_free, np.inf, start)))
    return tuple([revalued(x[at], found[at]) if each is None else each for at, each in enumerate(fixed)])


refused(
    stats.fit,
    reason="its search may be over integers, and its result holds the data",
    remedy="use the distribution's own `fit`, or scipy.optimize.minimize on its `logpdf`",
)
