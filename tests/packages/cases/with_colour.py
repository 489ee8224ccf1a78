"""Colour differences and appearance with colour-science."""

import colour
import numpy as np
from kit import case, unif

PATCHES = unif(0.1, 0.8, 12, 3)


@case(np.eye(3) + unif(-0.05, 0.05, 3, 3))
def colour_correction(matrix):
    got = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(PATCHES @ matrix))
    return colour.delta_E(got, colour.XYZ_to_Lab(colour.sRGB_to_XYZ(PATCHES)), method="CIE 2000").mean()


@case(np.array([19.01, 25.0, 21.78]), 318.31)
def appearance(xyz, luminance):
    seen = colour.XYZ_to_CIECAM02(xyz, np.array([95.05, 100.0, 108.88]), luminance, 20.0)
    return seen.J + seen.C


@case(5000.0)
def blackbody_chromaticity(t):
    spectrum = colour.sd_blackbody(t, colour.SpectralShape(400, 700, 10))
    return colour.XYZ_to_xy(colour.sd_to_XYZ(spectrum, method="Integration"))[0]
