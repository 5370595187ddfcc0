"""Random regressions, and their answers computed without the package."""

import numpy as np
import scipy.sparse
from scipy.optimize import minimize_scalar

from tests.reference import draw, tikhonov

SHAPES = [(40, 8), (25, 60)]
CONTAINERS = [np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_matrix]


def regression(rng, shape, density=0.4, noise=1.0):
    X = (1 + draw(rng, shape)) * (rng.random(shape) < density) * np.geomspace(2, 0.1, shape[1])
    return X, 5 + X @ draw(rng, shape[1]) + noise * draw(rng, shape[0])


def reference(X, y, alpha, weights=1.0):
    """The intercept, then the coefficients."""
    design = np.column_stack([np.ones(len(X)), X])
    scales = np.maximum(np.abs(design).max(axis=0), 1)
    return tikhonov(design / scales, y, alpha**0.5, np.diag(1 / scales)[1:], weights) / scales


def best_alpha(score):
    grid = np.linspace(-10, 10, 41)
    start = grid[np.argmin([score(np.exp(log)) for log in grid])]
    return np.exp(minimize_scalar(lambda log: score(np.exp(log)), bounds=(start - 0.5, start + 0.5)).x)
