"""Filters, colour and geometry with scikit-image."""

import numpy as np
from kit import case, unif
from skimage import color, exposure, filters, metrics, restoration, transform

IMAGE, OTHER, RGB = unif(0.1, 0.9, 24, 24), unif(0.1, 0.9, 24, 24), unif(0.1, 0.7, 8, 8, 3)
POINTS = unif(0.0, 10.0, 12, 2)


@case(0.8, 1.2)
def structural_similarity(gain, gamma):
    adjusted = exposure.adjust_gamma(IMAGE, gamma, gain)
    return metrics.structural_similarity(filters.gaussian(adjusted, sigma=1.0), OTHER, data_range=1.0)


@case(np.array([1.1, 0.9, 1.05]))
def white_balance(gains):
    return color.deltaE_ciede2000(color.rgb2lab(RGB * gains), color.rgb2lab(RGB[::-1])).mean()


@case(1.1, 0.3, np.array([1.0, -2.0]))
def similarity_residuals(scale, angle, shift):
    moved = transform.SimilarityTransform(scale=scale, rotation=angle, translation=shift)
    return np.sum(moved.residuals(POINTS, POINTS[::-1]) ** 2) / 100


@case(0.3)
def wiener_balance(balance):
    restored = restoration.wiener(IMAGE, np.ones((3, 3)) / 9, balance, clip=False)
    return metrics.mean_squared_error(filters.sobel(restored), OTHER)
