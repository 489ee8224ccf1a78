"""Solvers that work in place, written the way their fields write NumPy, with no thought of derivatives."""

import abc
import contextlib
import functools
import math
from collections import Counter

import numpy as np
from kit import case, crand, pos, rand, spd, unif

# ---- Fluid dynamics: a lid-driven cavity on a staggered grid, with a multigrid pressure solve


def apply_walls(u, v, lid):
    u[0, :] = u[-1, :] = 0.0
    v[:, 0] = v[:, -1] = 0.0
    u[:, 0] = -u[:, 1]
    u[:, -1] = 2 * lid - u[:, -2]
    v[0], v[-1] = -v[1], -v[-2]


def mirror(p):
    p[[0, -1], :] = p[[1, -2], :]
    p[:, [0, -1]] = p[:, [1, -2]]


def relax(p, rhs, h, omega=1.15):
    nx, ny = rhs.shape
    for colour in (0, 1):
        for i in range(1, nx + 1):
            for j in range(1 + (i + colour) % 2, ny + 1, 2):
                around = p[i - 1, j] + p[i + 1, j] + p[i, j - 1] + p[i, j + 1]
                p[i, j] += omega * (0.25 * (around - h * h * rhs[i - 1, j - 1]) - p[i, j])
        mirror(p)


def laplacian(a, h):
    return (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2] - 4 * a[1:-1, 1:-1]) / h**2


def v_cycle(p, rhs, h):
    relax(p, rhs, h)
    n = len(rhs) // 2
    if n >= 2:
        defect = (rhs - laplacian(p, h)).reshape(n, 2, n, 2).mean(axis=(1, 3))
        correction = np.zeros((n + 2, n + 2))
        v_cycle(correction, defect, 2 * h)
        p[1:-1, 1:-1] += np.kron(correction[1:-1, 1:-1], np.ones((2, 2)))
        mirror(p)
        relax(p, rhs, h)
    p -= p[1:-1, 1:-1].mean()


@case(0.1 * rand(5, 6), 0.1 * rand(6, 5), np.zeros((6, 6)), 1.0, 0.05)
def cavity_flow(u, v, p, lid, viscosity, dt=0.02, steps=2):
    h = 1.0 / (p.shape[0] - 2)
    ui, vi = u[1:-1, 1:-1], v[1:-1, 1:-1]
    work = np.empty_like(p[1:-1, 1:-1])
    for _ in range(steps):
        apply_walls(u, v, lid)
        uv = 0.25 * (u[:, 1:] + u[:, :-1]) * (v[1:] + v[:-1])
        uu = np.square(0.5 * (u[1:, 1:-1] + u[:-1, 1:-1]))
        vv = np.square(0.5 * (v[1:-1, 1:] + v[1:-1, :-1]))
        du = viscosity * laplacian(u, h) - (np.diff(uu, axis=0) + np.diff(uv[1:-1], axis=1)) / h
        dv = viscosity * laplacian(v, h) - (np.diff(vv, axis=1) + np.diff(uv[:, 1:-1], axis=0)) / h
        ui += dt * du
        vi += dt * dv
        np.subtract(u[1:, 1:-1], u[:-1, 1:-1], out=work)
        work += v[1:-1, 1:] - v[1:-1, :-1]
        work /= h * dt
        v_cycle(p, work, h)
        ui -= dt / h * (p[2:-1, 1:-1] - p[1:-2, 1:-1])
        vi -= dt / h * (p[1:-1, 2:-1] - p[1:-1, 1:-2])
    drag = viscosity * np.sum(lid - u[1:-1, -2]) * 2
    return drag, 0.5 * h * h * (np.vdot(ui, ui) + np.vdot(vi, vi))


# ---- Numerical linear algebra: LAPACK-style factorisations that overwrite their arguments


class NotPositiveDefinite(ArithmeticError):
    def __init__(self, column, pivot):
        super().__init__(f"pivot {column} is {pivot:.3g}")
        self.column, self.pivot = column, pivot


def potrf(a):
    for j in range(len(a)):
        a[j, j] -= a[j, :j] @ a[j, :j]
        if a[j, j] <= 0:
            raise NotPositiveDefinite(j, a[j, j])
        a[j, j] = math.sqrt(a[j, j])
        below = a[j + 1 :, j]
        below -= a[j + 1 :, :j] @ a[j, :j]
        below /= a[j, j]
        a[j, j + 1 :] = 0


def getrf(a):
    order = list(range(len(a)))
    for k in range(len(a) - 1):
        p = k + int(np.abs(a[k:, k]).argmax())
        if p != k:
            a[[k, p]] = a[[p, k]]
            order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return order


def trsv(a, b, *, lower, unit=False):
    n = len(b)
    for i in range(n) if lower else reversed(range(n)):
        known = slice(0, i) if lower else slice(i + 1, n)
        b[i] -= np.dot(a[i, known], b[known])
        if not unit:
            b[i] /= a[i, i]
    return b


def gels(a, b):
    m, n = a.shape
    for k in range(n):
        v = a[k:, k].copy()
        v[0] += math.copysign(np.linalg.norm(v), v[0])
        v /= np.sqrt(v.dot(v))
        for column in (*a.T[k:], b):
            column[k:] -= 2 * v * (v @ column[k:])
    return trsv(a[:n], b[:n], lower=False), np.hypot.reduce(b[n:])


@case(spd(4), rand(4), np.asfortranarray(rand(6, 4)), rand(6), name="factorise_definite")
@case(spd(4) - 7 * np.eye(4), rand(4), rand(6, 4), rand(6), name="factorise_indefinite")
def factorise_and_solve(a, b, design, observed):
    backup = a.copy()
    deficit = 0.0
    try:
        potrf(a)
    except NotPositiveDefinite as failure:
        deficit = -failure.pivot
        a[...] = backup
        b[:] = b[getrf(a)]
        trsv(a, trsv(a, b, lower=True, unit=True), lower=False)
    else:
        trsv(a.T, trsv(a, b, lower=True), lower=False)
    finally:
        del backup
    observed[: b.size] += b
    fit, misfit = gels(design, observed)
    return {"fit": fit, "misfit": misfit, "logdet": np.log(abs(a.diagonal())).sum(), "deficit": deficit}


# ---- Seismology: acoustic waveform misfit in single precision, with rotating buffers


@functools.lru_cache(maxsize=None)
def stencil_weights(order):
    offsets = np.arange(-order // 2, order // 2 + 1)
    moments = np.zeros(order + 1)
    moments[2] = 2
    return np.linalg.solve(np.vander(offsets, increasing=True).T, moments).astype(np.float32)


def ricker(frequency, dt, nt):
    for it in range(nt):
        arg = (np.pi * frequency * (it * dt - 1 / frequency)) ** 2
        yield (1 - 2 * arg) * np.exp(-arg)


class Wavefield:
    __slots__ = ("levels", "courant", "sponge", "halo")

    def __init__(self, velocity, dt, dx, halo=2):
        self.halo = halo
        self.courant = (velocity * np.float32(dt / dx)) ** 2
        self.levels = [np.zeros(np.add(velocity.shape, 2 * halo), velocity.dtype) for _ in range(3)]
        taper = [np.hanning(n + 2)[1:-1] ** 0.05 for n in velocity.shape]
        self.sponge = np.multiply.outer(*taper).astype(velocity.dtype)

    def __getitem__(self, level):
        h = self.halo
        return self.levels[level][h:-h, h:-h]

    def advance(self):
        h, new = self.halo, self[2]
        new.fill(0)
        for axis in range(2):
            for shift, weight in enumerate(stencil_weights(2 * h), start=-h):
                new += weight * np.roll(self.levels[1], shift, axis)[h:-h, h:-h]
        new *= self.courant
        new += 2 * self[1] - self[0]
        np.multiply(new, self.sponge, out=new)
        self.levels.append(self.levels.pop(0))


def shoot(velocity, source, receivers, wavelet, dt, dx):
    field = Wavefield(velocity, dt, dx)
    for amplitude in wavelet:
        field.advance()
        field[1][source] += amplitude
        yield field[1][receivers]


@case(unif(1.5, 2.5, 5, 6).astype(np.float32), 2.0, (0.1 * rand(2, 8, 3)).astype(np.float32))
def waveform_misfit(velocity, frequency, recorded, dt=0.1, dx=0.5):
    np.clip(velocity, 1.0, 3.0, out=velocity)
    receivers = (np.array([1, 1, 3]), np.array([1, 3, 4]))
    misfit = np.float32(0)
    for source, data in zip([(2, 2), (1, 4)], recorded, strict=True):
        traces = np.stack(list(shoot(velocity, source, receivers, ricker(frequency, dt, len(data)), dt, dx)))
        traces -= data
        misfit += np.einsum("tr,tr->", traces, traces) / 2
    roughness = sum(np.square(g).sum() for g in np.gradient(velocity, dx))
    return misfit + 0.01 * roughness


# ---- Electronics: modified nodal analysis with validated parameters and a registry of devices


class Positive:
    def __set_name__(self, owner, name):
        self.slot = "_" + name

    def __get__(self, device, owner=None):
        return self if device is None else getattr(device, self.slot)

    def __set__(self, device, value):
        if not value > 0:
            raise ValueError(f"{self.slot[1:]} must be positive, not {value!r}")
        setattr(device, self.slot, value)


class Device(abc.ABC):
    kinds = {}
    value = Positive()

    def __init_subclass__(cls, letter, **kwargs):
        super().__init_subclass__(**kwargs)
        Device.kinds[letter] = cls

    def __init__(self, a, b, value):
        self.nodes, self.value = [int(a), int(b)], value

    @classmethod
    def parse(cls, line, values):
        name, *nodes = line.split()
        return cls.kinds[name[0]](*nodes, values[name])

    @abc.abstractmethod
    def admittance(self, s, bias): ...

    def stamp(self, matrix, s, bias):
        matrix[np.ix_(self.nodes, self.nodes)] += self.admittance(s, bias) * np.array([[1, -1], [-1, 1]])

    def drop(self, volts):
        return np.subtract(*volts[self.nodes])


class OhmicMixin:
    def current(self, volts):
        return self.admittance(0, volts) * self.drop(volts)


class Resistor(OhmicMixin, Device, letter="R"):
    def admittance(self, s, bias):
        return 1 / self.value


class Capacitor(OhmicMixin, Device, letter="C"):
    def admittance(self, s, bias):
        return s * self.value


class Diode(Device, letter="D"):
    thermal = 0.3

    def current(self, volts):
        return self.value * math.expm1(self.drop(volts) / self.thermal)

    def admittance(self, s, bias):
        return (self.current(bias) + self.value) / self.thermal


@contextlib.contextmanager
def derated(device, factor):
    nominal = device.value
    device.value *= factor
    try:
        yield device
    finally:
        device.value = nominal


def assemble(devices, s, bias):
    matrix = np.zeros((bias.size,) * 2, dtype=complex if s else float)
    for device in devices:
        device.stamp(matrix, s, bias)
    return matrix[1:, 1:]


def operating_point(devices, supply, volts):
    for _ in range(30):
        residual = np.zeros_like(volts)
        residual[1] = -supply
        for device in devices:
            np.add.at(residual, device.nodes, device.current(volts) * np.array([1.0, -1.0]))
        step = np.linalg.solve(assemble(devices, 0, volts), residual[1:])
        volts[1:] -= step
        if np.allclose(step, 0, atol=1e-13):
            break
    else:
        raise RuntimeError("no convergence")


NETLIST = """
R1 1 0
R2 1 2
C1 2 0
D1 2 0
"""


@case({"R1": 2.0, "R2": 0.7, "C1": 0.4, "D1": 0.05}, 0.6, 0.9)
def frequency_response(values, supply, ageing):
    devices = [Device.parse(line, values) for line in NETLIST.splitlines() if line]
    volts = np.zeros(3)
    with contextlib.ExitStack() as stack:
        for device in filter(lambda d: isinstance(d, OhmicMixin), devices):
            stack.enter_context(derated(device, ageing))
        operating_point(devices, supply, volts)
        gains = np.array([np.linalg.solve(assemble(devices, 1j * w, volts), [1, 0])[-1] for w in np.logspace(-1, 1, 3)])
    return 20 * np.log10(np.abs(gains)), np.unwrap(np.angle(gains)), devices[0].current(volts)


# ---- Fibre optics: split-step propagation of a complex envelope through a line of elements

ELEMENTS = {}
calls = Counter()


def element(name):
    def register(function):
        @functools.wraps(function)
        def counted(field, grid, **parameters):
            calls[name] += 1
            with np.errstate(under="ignore"):
                return function(field, grid, **parameters)

        ELEMENTS[name] = counted
        return counted

    return register


class Grid:
    def __init__(self, n, window):
        self.t, self.dt = np.linspace(-window / 2, window / 2, n, endpoint=False, retstep=True)

    @functools.cached_property
    def omega(self):
        return 2 * np.pi * np.fft.fftfreq(self.t.size) / self.dt


class Spectrum:
    """Inside the block, the field holds its own transform."""

    def __init__(self, field):
        self.field = field

    def __enter__(self):
        self.field[:] = np.fft.fft(self.field, norm="ortho")
        return self.field

    def __exit__(self, *error):
        np.copyto(self.field, np.fft.ifft(self.field, norm="ortho"))


@element("fibre")
def fibre(field, grid, length, betas, gamma, steps=3):
    dz = length / steps
    dispersion = sum(beta / math.factorial(k) * grid.omega**k for k, beta in enumerate(betas, 2))
    for _ in range(steps):
        with Spectrum(field) as spectrum:
            spectrum *= np.exp(1j * dz * dispersion)
        field *= np.exp(1j * gamma * dz * (field.real**2 + field.imag**2))


@element("amplifier")
def amplifier(field, grid, gain_db, saturation):
    energy = np.trapezoid((field * field.conj()).real, grid.t)
    field *= 10 ** (gain_db / 20 / (1 + energy / saturation))


@element("modulator")
def modulator(field, grid, bias, imbalance):
    field *= complex(math.cos(bias), math.sin(bias))
    field.imag *= 1 - imbalance
    field[np.abs(grid.t) > 0.4 * np.ptp(grid.t)] = 0


_line = [
    {"kind": "modulator", "bias": 0.4, "imbalance": 0.1},
    {"kind": "fibre", "length": 0.8, "betas": (-0.3, 0.02), "gamma": 0.5},
    {"kind": "amplifier", "gain_db": 3.0, "saturation": 4.0},
]


@case(0.5 * crand(8), _line, 6.0)
def pulse_width(field, line, window):
    grid = Grid(len(field), window)
    for settings in map(dict, line):
        ELEMENTS[settings.pop("kind")](field, grid, **settings)
    power = abs(field) ** 2
    centre = np.average(grid.t, weights=power)
    return np.sqrt(np.average((grid.t - centre) ** 2, weights=power)), field[2:6]
