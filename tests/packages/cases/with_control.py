"""Controller design with python-control."""
import control as ct
import numpy as np
from kit import case

TIMES = np.linspace(0.0, 5.0, 30)


@case(2.0, 0.4)
def frequency_response(w, damping):
    return np.sum(np.abs(ct.tf([w * w], [1.0, 2 * damping * w, w * w])(1j * np.array([0.5, 1.0, 3.0]))))


@case(2.0, 0.4)
def step_tracking(k, c):
    plant = ct.ss([[0.0, 1.0], [-k, -c]], [[0.0], [1.0]], [[1.0, 0.0]], 0.0)
    return np.sum((ct.step_response(plant, TIMES).outputs - 0.5) ** 2)


@case(1.5, 0.5)
def closed_loop_poles(kp, ki):
    return np.max(ct.feedback(ct.tf([kp, ki], [1.0, 0.0]) * ct.tf([1.0], [1.0, 2.0, 1.0])).poles().real)


@case(2.0, 0.5)
def regulator_gain(q, r):
    return np.sum(ct.lqr(np.array([[0.0, 1.0], [-1.0, -0.2]]), np.array([[0.0], [1.0]]), q * np.eye(2), r)[0])
