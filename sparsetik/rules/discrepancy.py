"""Morozov's discrepancy principle."""

import math

import numpy as np

from ..spectral.spectrum import Spectrum
from .choice import Choice, Verdict, log_grid


def discrepancy(spectrum: Spectrum, noise: float | None) -> Choice:
    """Make ‖r‖² equal to noise² (m + 2 √(2m)), the mean of ‖noise‖² plus two standard deviations.

    Without that margin, a draw of noise a little above its mean would be fitted at a ruinous λ.
    """
    assert noise is not None
    target = noise**2 * (spectrum.size + 2 * math.sqrt(2 * spectrum.size))
    low, high = spectrum.limits
    grid = log_grid(low, high, 8)
    above = int(np.searchsorted(spectrum.residual(grid), target))
    if above == 0:
        return Choice(low, Verdict.NO_OPTIMUM)
    if above == grid.size:
        return Choice(high, Verdict.NO_SIGNAL)
    finer = np.geomspace(grid[above - 1], grid[above], 33)
    return Choice(float(np.interp(target, spectrum.residual(finer), finer)))
