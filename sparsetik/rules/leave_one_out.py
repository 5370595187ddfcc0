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
_BLOCK_ENTRIES, _GROUP_ENTRIES = 2**16, 2**21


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
        left, width = residual_factors(self.values, lams).T, max(_GROUP_ENTRIES // (self.values.size * lams.size), 1)
        return np.vstack([self._scores(left, slice(at, at + width)) for at in range(0, self.outside.shape[1], width)])

    def _scores(self, left: Array, columns: slice) -> Array:
        outside = self.outside[:, columns]
        loads = (self.coefficients[:, columns, None] * left[:, None]).reshape(len(left), -1)
        totals, height = np.zeros((outside.shape[1], left.shape[1])), max(_BLOCK_ENTRIES // max(loads.shape), 256)
        for start in range(0, len(outside), height):
            rows = slice(start, start + height)
            u, copies = self.rows(rows), 1 / self.shares[rows]
            squares = u * u
            # 1 − leverage is a sum of positive terms here, so it keeps its digits as λ → 0.
            spare = 1 - self.fixed_leverages[rows] - squares @ np.ones(len(left))
            interpolated = spare < 1e-9
            spare[interpolated] = 0
            inflation = squares @ left
            inflation += (spare + (copies - 1))[:, None]
            np.square(np.divide(copies[:, None], inflation, out=inflation), out=inflation)
            residuals = (u @ loads).reshape(len(u), *totals.shape)
            residuals += np.where(interpolated[:, None], 0, outside[rows])[:, :, None]
            totals += np.einsum("icl,il->cl", np.square(residuals, out=residuals), inflation)
        return totals


def _lowest(spectrum: Spectrum) -> float:
    """How far down to look. With data to spare, the score falls from λ = 0 until about the plug-in's λ."""
    least = spectrum.extent[0]
    if not spectrum.counts.weights[-1]:
        return max(least / 100, spectrum.floor)
    return max(min(least / 3, plug_in(spectrum, None).lam / 4), spectrum.floor)


def _least(scores: Array, logs: Array) -> Choice:
    best = int(np.flatnonzero(scores <= (1 + 1e-12) * scores.min())[-1])
    if best in (0, logs.size - 1):
        return Choice(math.exp(logs[best]), Verdict.NO_SIGNAL if best else Verdict.NO_NOISE)
    middle = min(max(best, 3), logs.size - 4)
    near = np.abs(middle + _FINE - best) <= 1
    curve = _INTERPOLATION[near] @ np.log(scores[middle + _WINDOW] / scores[best])
    return Choice(math.exp(logs[middle] + _SPACING * _FINE[near][np.argmin(curve)]))


def _scored(smoother: Smoother, lams: Array, wanted: Array) -> Array:
    """The scores up the grid, as far as any `wanted` column's minimum can lie.

    No score is below the plain residual, which rises with λ. GCV foretells where that passes the least score.
    """
    left = residual_factors(smoother.values, lams)
    plain = (left**2 @ smoother.coefficients**2 + np.einsum("ic,ic->c", smoother.outside, smoother.outside))[:, wanted]
    inflation = (smoother.count + 1) / (smoother.count - smoother.values.size + left.sum(axis=1))
    likely = np.any(plain <= 1.05 * np.min(plain * inflation[:, None] ** 2, axis=0), axis=1)
    reach = max(int(likely.sum()) + 2, _WINDOW.size)
    scores = smoother.scores(lams[:reach])
    if reach < lams.size and np.any(plain[reach - 1] <= scores[wanted].min(axis=1)):
        return np.hstack([scores, smoother.scores(lams[reach:])])
    return scores


def leave_one_out(smoother: Smoother) -> list[Choice]:
    """For each column, the λ that best predicts each observation from the others."""
    spectra = [smoother.spectrum(column) for column in range(smoother.outside.shape[1])]
    wanted = np.flatnonzero([not spectrum.is_trivial for spectrum in spectra])
    greatest = spectra[0].extent[1]
    choices = [Choice(greatest)] * len(spectra)
    if wanted.size:
        top, bottom = math.log(100 * greatest), math.log(min(_lowest(spectra[column]) for column in wanted))
        logs = top - _SPACING * np.arange(math.ceil((top - bottom) / _SPACING), -1, -1)
        scores = _scored(smoother, np.exp(logs), wanted)
        for column in wanted:
            choices[column] = _least(scores[column], logs[: scores.shape[1]])
    return choices
