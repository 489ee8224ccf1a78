"""Tuning and probing estimators of scikit-learn."""
import numpy as np
from kit import case, rand
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

X = rand(30, 3)
Y = X @ [1.0, -2.0, 0.5] + rand(30)
CLASSIFIER = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y > 0)


@case(0.7)
def ridge_penalty(alpha):
    return mean_squared_error(Y[20:], Ridge(alpha=alpha).fit(X[:20], Y[:20]).predict(X[20:]))


@case(X[:4])
def saliency(rows):
    return log_loss([True, False, True, False], CLASSIFIER.predict_proba(rows))


@case(1.3, 0.2)
def gaussian_process(length, noise):
    return GaussianProcessRegressor(RBF(length), alpha=noise, optimizer=None).fit(X, Y).log_marginal_likelihood_value_


@case(np.array([1.0, 2.0, 0.5]))
def explained_variance(scales):
    return PCA(2).fit(X * scales).explained_variance_ratio_[0]
