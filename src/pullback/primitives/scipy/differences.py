"""SciPy's finite differences."""

from __future__ import annotations

from scipy import differentiate

from pullback.primitives.registry import refused

refused(
    *(differentiate.derivative, differentiate.jacobian, differentiate.hessian),
    reason="it chooses its steps for the function, and not for its derivative",
    remedy="use pullback's own elementwise_grad, jacobian or hessian, which nest",
)
