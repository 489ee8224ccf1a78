"""Properties and phase equilibria with thermo and chemicals."""

import chemicals
import numpy as np
from kit import case
from thermo import NRTL, PR, PRMIX
from thermo.unifac import UNIFAC

TEMPERATURES = np.linspace(300.0, 360.0, 13).tolist()
PRESSURES = [chemicals.Antoine(t, 10.12, 1687.5, -42.98) for t in TEMPERATURES]


@case(10.0, 1650.0, -45.0)
def antoine_fit(a, b, c):
    return sum(np.log(chemicals.Antoine(t, a, b, c) / p) ** 2 for t, p in zip(TEMPERATURES, PRESSURES, strict=True))


@case([1.685, 0.742, 0.532])
def vapour_fraction(ks):
    fraction, xs, _ = chemicals.flash_inner_loop(zs=[0.5, 0.3, 0.2], Ks=ks)
    return fraction + xs[0]


@case(507.6, 0.2975)
def liquid_volume(critical, omega):
    eos = PR(Tc=critical, Pc=3025000.0, omega=omega, T=400.0, P=1e6)
    return 1e4 * eos.V_l + eos.H_dep_l / 1e4


@case(0.03, 115.0)
def mixture_fugacity(kij, t):
    eos = PRMIX(T=t, P=1e6, Tcs=[126.1, 190.6], Pcs=[33.94e5, 46.04e5], omegas=[0.04, 0.011], zs=[0.5, 0.5],
                kijs=[[0.0, kij], [kij, 0.0]])
    return sum(eos.fugacities_l) / 1e6


@case(-60.0, 670.0, 0.3)
def nrtl_fit(b12, b21, alpha):
    total = 0.0
    for x in (0.1, 0.252, 0.5, 0.8):
        model = NRTL(T=343.15, xs=[x, 1 - x], tau_bs=[[0.0, b12], [b21, 0.0]], alpha_cs=[[0.0, alpha], [alpha, 0.0]])
        total += (model.gammas()[0] - 1.5) ** 2
    return total


@case(333.15, 0.4)
def unifac_excess(t, x):
    model = UNIFAC.from_subgroups(chemgroups=[{1: 2, 2: 4}, {1: 1, 2: 1, 18: 1}], T=t, xs=[x, 1 - x], version=0)
    return model.GE() / 1000 + model.gammas()[0]
