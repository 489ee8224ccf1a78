"""Complex code that becomes kernels. `tests/loops/test_compiled.py` checks that every line really runs compiled."""

import cmath

import numpy as np
from kit import case, crand, pos, rand

PHASE = 0.3 - 0.8j


@case(pos(5), pos(5) + 1, pos(3))
@case(pos(9), pos(9) + 1, pos(50))
def coatings(thickness, index, wavelengths):
    r = np.full(len(wavelengths), (index[-1] - 1.5) / (index[-1] + 1.5), complex)
    for layer in range(len(thickness)):
        above = index[layer - 1] if layer else 1.0
        face = (above - index[layer]) / (above + index[layer])
        echo = r * np.exp(4j * np.pi * index[layer] * thickness[layer] / wavelengths)
        r = (face + echo) / (1 + face * echo)
    return np.mean(np.abs(r) ** 2)


@case(crand(3), rand(3))
@case(crand(40), rand(40))
def elementary_functions(z, x):
    w = np.sin(z) * np.cos(z.conj()) - np.log(z) / (2 + x * x) + np.sqrt(z) * PHASE + z**3 - (z + 3) ** -2
    return np.sum(w.real * x + np.imag(np.square(-w)) + np.angle(z) + abs(x - w) + (x / z).imag + (1j * x).imag)


@case(0.3 + 0.4j, 0.2, rand(8))
def orbit_of_scalars(c, a, x):
    z, total = 0, 0.0
    for v in x:
        z = 0.5 * z * z + c if v > 0 else cmath.exp(-z * a) / complex(2, v)
        total += z * v
    return abs(total) + total.imag + cmath.phase(z)


@case(crand(4), rand(4))
@case(crand(45), rand(45))
def schroedinger_in_place(psi, potential):
    for _ in range(4):
        psi[1:-1] += 0.1j * (psi[2:] - 2 * psi[1:-1] + psi[:-2] - potential[1:-1] * psi[1:-1])
        psi[0], psi[-1] = psi[1], potential[0]
        psi[:] = 1j * psi[::-1]
        psi *= PHASE
    return np.vdot(psi, psi * potential).real


@case(crand(2, 2), rand(2, 2), crand(2))
@case(crand(9, 9), rand(9, 9), crand(9))
def complex_products(u, m, v):
    state = np.eye(len(v), dtype=complex)
    for _ in range(3):
        state = 0.3 * (u @ state @ m) + np.outer(v, v.conj()).T
    return np.abs(np.trace(state) + np.dot(v, m @ v)) + np.sum(np.abs(state.conj().T @ v))


@case(rand(6))
def gates(angles):
    state = np.array([1, 0], dtype=complex)
    for angle in angles:
        c, s = np.cos(angle), np.sin(angle)
        state = np.array([[c, -1j * s], [-1j * s, c * PHASE]]) @ state
    return abs(state[0]) ** 2 - state[1].imag


@case(crand(3), rand(2, 3))
@case(crand(11), rand(7, 11))
def complex_rearranging(z, m):
    both = np.concatenate([z, m[0], np.roll(z, 1)])
    table = np.zeros(m.shape, complex)
    table[1] = np.where(m[1] > 0, z, m[0])
    table[0, ::2] -= np.cumsum(z)[::2]
    wide = (z + m) * np.ones_like(z) + table
    return np.sum(np.abs(np.diff(both))) + np.sum(np.abs(wide.sum(axis=0))) + np.mean(wide * wide).imag
