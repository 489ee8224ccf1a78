"""What the random programs call."""

import math
import numpy as np
from dataclasses import dataclass

GAIN = 0.7

@dataclass
class Box:
    level: float
    field: np.ndarray

    def mix(self, v):
        return math.sin(self.level * v) + 0.1 * self.field[1]

    def bump(self, v):
        self.level = math.tanh(self.level + v)

def blend(u, v, weight=0.3):
    return np.tanh(u * weight + v)

def clamp(v, limit):
    if v > limit:
        return limit + 0.1 * math.sin(v)
    return v

def damp(out, v):
    for k in range(1, len(out)):
        out[k] = math.sin(out[k - 1] * v) + 0.5 * out[k]

def tail(v):
    return v[::-1]

def fold(v, k):
    return v[0] if k == 0 else math.sin(fold(v, k - 1) + v[k])

def running(v):
    total = 0.0
    for item in v:
        total = math.cos(total + item)
        yield total
