"""Exact leave-one-out cross-validation. It needs each datum's leverage, which a `Spectrum` does not hold."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from ..backend.vectors import Array
from ..spectral.spectrum import Measure, Spectrum, residual_factors
from .choice import Choice, Verdict
from .plug_in import plug_in

_EPS = float(np.finfo(float).eps)
_SPACING = 0.5  # Of the grid, in log λ. The score is so smooth that a polynomial fills the gaps.
_WINDOW = np.arange(-3, 4)
_FINE = np.linspace(-3, 3, 1201)
_INTERPOLATION = polynomial.polyvander(_FINE, 6) @ np.linalg.inv(polynomial.polyvander(_WINDOW, 6))
_BLOCK_ENTRIES = 2**16


@dataclass(frozen=True)
class Smoother:
    """Fitted data U diag(filter factors) Uᵀ y, for several columns y of real, weighted data."""

    values: Array
    #: Some rows of U.
    rows: Callable[[slice], Array]
    #: Uᵀ y, and the rest of y.
    coefficients: Array
    outside: Array
    #: Each row's leverage from an unpenalised part that has been projected out.
    fixed_leverages: Array
    #: The part of each row that is one observation.
    shares: Array
    #: The number of observations, less the unpenalised parameters.
    count: float
    #: The least λ that rounding allows.
    floor: float

    def spectrum(self, column: int) -> Spectrum:
        spare = self.count - self.values.size
        counts = Measure(self.values, np.ones(self.values.size)).with_node(0, spare)
        energies = Measure(self.values, self.coefficients[:, column] ** 2)
        outside = float(self.outside[:, column] @ self.outside[:, column]) if spare else 0.0
        return Spectrum(counts, energies.with_node(0, outside), self.floor, _EPS)

    def scores(self, lams: Array) -> Array:
        """The sum of squared leave-one-out residuals, for each column (rows) and λ."""
        left = residual_factors(self.values, lams).T
        (size, columns), rank = self.outside.shape, self.values.size
        totals, height = np.zeros((columns, lams.size)), max(_BLOCK_ENTRIES // max(rank, lams.size), 256)
        for start in range(0, size, height):
            rows = slice(start, start + height)
            u, shares = self.rows(rows), self.shares[rows]
            squares = u * u
            # 1 − leverage is a sum of positive terms here, so it keeps its digits as λ → 0.
            spare = 1 - self.fixed_leverages[rows] - squares @ np.ones(rank)
            interpolated = spare < 1e-9
            spare[interpolated] = 0
            inflation = squares @ left
            inflation += (spare + (1 / shares - 1))[:, None]
            np.divide((1 / shares)[:, None], inflation, out=inflation)
            for column, total in enumerate(totals):
                residuals = u @ (left * self.coefficients[:, column, None])
                residuals += np.where(interpolated, 0, self.outside[rows, column])[:, None]
                residuals *= inflation
                total += np.einsum("il,il->l", residuals, residuals)
        return totals


def _lowest(spectrum: Spectrum) -> float:
    """How far down to look. With data to spare, the score falls from λ = 0 until about the plug-in's λ."""
    least = spectrum.extent[0]
    if not spectrum.counts.weights[-1] or spectrum.is_trivial:
        return max(least / 100, spectrum.floor)
    return max(min(least / 10, plug_in(spectrum, None).lam / 10), spectrum.floor)


def _least(scores: Array, logs: Array) -> Choice:
    best = int(np.flatnonzero(scores <= (1 + 1e-12) * scores.min())[-1])
    if best in (0, logs.size - 1):
        return Choice(math.exp(logs[best]), Verdict.NO_SIGNAL if best else Verdict.NO_NOISE)
    middle = min(max(best, 3), logs.size - 4)
    near = np.abs(middle + _FINE - best) <= 1
    curve = _INTERPOLATION[near] @ np.log(scores[middle + _WINDOW] / scores[best])
    return Choice(math.exp(logs[middle] + _SPACING * _FINE[near][np.argmin(curve)]))


def leave_one_out(smoother: Smoother) -> list[Choice]:
    """For each column, the λ that best predicts each observation from the others."""
    spectra = [smoother.spectrum(column) for column in range(smoother.outside.shape[1])]
    greatest = spectra[0].extent[1]
    top = math.log(100 * greatest)
    steps = math.ceil((top - math.log(min(map(_lowest, spectra)))) / _SPACING)
    logs = top - _SPACING * np.arange(steps, -1, -1)
    pairs = zip(spectra, smoother.scores(np.exp(logs)), strict=True)
    return [Choice(greatest) if spectrum.is_trivial else _least(scores, logs) for spectrum, scores in pairs]
