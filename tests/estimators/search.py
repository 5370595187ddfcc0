"""A search for the best alpha, made without the package."""

import numpy as np
from scipy.optimize import minimize_scalar


def best_alpha(score):
    grid = np.linspace(-10, 10, 41)
    start = grid[np.argmin([score(np.exp(log)) for log in grid])]
    return np.exp(minimize_scalar(lambda log: score(np.exp(log)), bounds=(start - 0.5, start + 0.5)).x)
