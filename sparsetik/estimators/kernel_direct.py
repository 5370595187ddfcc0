"""Kernel ridge regression with the kernel matrix held and factored."""

import numpy as np

from ..backend.vectors import Array
from ..krylov.cg import IndefiniteError
from ..rules.leave_one_out import Smoother
from ..spectral.dense import Cholesky
from .kernel_matrix import KernelMatrix
from .samples import Samples

_LEAST_RCOND = 1e-13


def _stored(matrix: KernelMatrix, samples: Samples, sign: float) -> Array:
    """The matrix, with the intercept's eigenvalue moved from 0 to about ± the mean one."""
    scale, stored = np.abs(matrix.diagonal()).mean() or 1.0, matrix.rows(slice(None))
    for row, weight in zip(stored, sign * scale * samples.level, strict=True):
        row += weight * samples.level
    return stored


def by_cholesky(matrix: KernelMatrix, samples: Samples, alphas: Array) -> Array | None:
    """The quickest solution for one α, if it is accurate."""
    if np.ptp(alphas):
        return None
    stored = _stored(matrix, samples, 1.0)
    stored.flat[:: len(stored) + 1] += alphas[0]
    factor = Cholesky(stored, equilibrate=False)
    return factor.solve(samples.targets) if factor.rcond > _LEAST_RCOND else None


class KernelPath:
    """The eigendecomposition, which serves every α and every target."""

    def __init__(self, matrix: KernelMatrix, samples: Samples) -> None:
        eigenvalues, vectors = np.linalg.eigh(_stored(matrix, samples, -1.0))
        # Projecting out the mean leaves rounding errors of the mean's size.
        size = max(np.abs(eigenvalues).max(), samples.level @ matrix.level_image)
        if eigenvalues[samples.has_intercept :].min(initial=0) < -1e-6 * size:
            raise IndefiniteError
        self._targets, self._resolution = samples.targets, 1e-14 * size
        first = int(np.searchsorted(eigenvalues, self._resolution, "right"))
        self._eigenvalues, self._vectors = eigenvalues[first:], vectors[:, first:]
        coefficients = self._vectors.T @ samples.targets
        outside = samples.targets - self._vectors @ coefficients
        values, rows, fixed = np.sqrt(self._eigenvalues), self._vectors.__getitem__, samples.level**2
        self.smoother = Smoother(
            values, rows, coefficients, outside, fixed, samples.shares, samples.count, 1e-6 * size**0.5
        )

    def resolves(self, alphas: Array) -> bool:
        """False if an α is so small that the eigenvalues which rounding hid could have fitted more of its target."""
        unfitted = np.linalg.norm(self.smoother.outside, axis=0) > 1e-4 * np.linalg.norm(self._targets, axis=0)
        return not np.any(unfitted & (alphas > 0) & (alphas < self._resolution))

    def solve(self, alphas: Array) -> Array:
        """The dual coefficients, less any part that the kernel maps to zero as far as rounding shows."""
        return self._vectors @ (self.smoother.coefficients / (self._eigenvalues[:, None] + alphas))
