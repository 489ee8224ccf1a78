"""Likelihoods and smoothing with pykalman."""

import numpy as np
from kit import case, rand
from pykalman import KalmanFilter

SEEN = np.cumsum(rand(25, 1), axis=0)


def tracker(q, r):
    return KalmanFilter(transition_matrices=[[1.0, 1.0], [0.0, 1.0]], observation_matrices=[[1.0, 0.0]],
                        transition_covariance=q * np.eye(2), observation_covariance=[[r]])


@case(0.1, 0.8)
def kalman_likelihood(q, r):
    return tracker(q, r).loglikelihood(SEEN)


@case(0.1, 0.8)
def kalman_smoothing(q, r):
    means, _ = tracker(q, r).smooth(SEEN)
    return np.mean((means[:, :1] - SEEN) ** 2)
