"""A problem with a prior covariance and few data, diagonalised in the space of the data."""

import numpy as np

from ..backend.vectors import Array
from ..operators.base import Operator
from .spectrum import Measure


class DataSpaceForm:
    """The eigenvectors of A C Aᴴ, from one product with C for each datum. `count` data have a weight."""

    def __init__(self, A: Operator, covariance: Operator, count: int) -> None:
        self._A, self._covariance = A, covariance
        self._dtype = np.promote_types(A.dtype, covariance.dtype)
        kernel = np.array([A.forward(self._spread(unit)) for unit in np.eye(A.shape[0], dtype=self._dtype)]).T
        squares, vectors = np.linalg.eigh(kernel)
        if squares[0] < -1e-6 * squares[-1]:
            raise ValueError("prior_covariance must be positive semidefinite")
        kept = squares > 4 * np.finfo(float).eps * squares[-1]
        self._squares, self._vectors = squares[kept], vectors[:, kept]
        nodes, self._outside = np.sqrt(self._squares), count - int(kept.sum())
        self.counts = Measure(nodes, np.ones(nodes.size)).with_node(0, self._outside)
        self.floor, self.condition = 1e-7 * self.counts.greatest(), np.inf

    def _spread(self, y: Array) -> Array:
        return self._covariance.forward(self._A.backward(y))

    def trace(self, lam: float) -> float:
        return float(self.counts.filtered(lam))

    def energies(self, data: Array) -> Measure:
        coefficients = (data.conj() @ self._vectors).conj()
        outside = np.linalg.norm(data - self._vectors @ coefficients) ** 2 if self._outside else 0.0
        return Measure(np.sqrt(self._squares), np.abs(coefficients) ** 2).with_node(0, float(outside))

    def solve(self, data: Array, lam: float) -> Array:
        return self._spread(self._vectors @ ((data.conj() @ self._vectors).conj() / (self._squares + lam**2)))
