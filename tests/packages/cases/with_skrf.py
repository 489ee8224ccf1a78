"""Matching networks and lines with scikit-rf."""

import numpy as np
import skrf
from kit import case
from skrf.media import DefinedGammaZ0, MLine

BAND = skrf.Frequency(1, 2, 21, "GHz")
LINE = DefinedGammaZ0(frequency=BAND, z0=50)


@case(5.0, 1.2)
def matching_network(nanohenry, picofarad):
    network = LINE.inductor(nanohenry * 1e-9) ** LINE.shunt_capacitor(picofarad * 1e-12) ** LINE.load(0.3 + 0.2j)
    return np.mean(network.s_mag[:, 0, 0] ** 2)


@case(3.0, 4.4)
def microstrip_loss(width, permittivity):
    strip = MLine(frequency=BAND, w=width * 1e-3, h=1.6e-3, t=35e-6, ep_r=permittivity, tand=0.02, z0_port=50)
    return strip.line(0.05, "m").s_db[:, 1, 0].mean()
