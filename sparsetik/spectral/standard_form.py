"""A dense decomposition seen through the square roots of a data precision and a prior covariance."""

from ..backend.vectors import Array
from .dense import Decomposition
from .spectrum import Measure


class StandardForm:
    """`inner` decomposes P^½ A C^½. `whitening` is P^½ and `colouring` C^½, either None for the identity."""

    def __init__(self, inner: Decomposition, whitening: Array | None, colouring: Array | None) -> None:
        self._inner, self._whitening, self._colouring = inner, whitening, colouring
        self.counts, self.floor, self.condition, self.trace = inner.counts, inner.floor, inner.condition, inner.trace

    def _whiten(self, data: Array) -> Array:
        return data if self._whitening is None else self._whitening @ data

    def energies(self, data: Array) -> Measure:
        return self._inner.energies(self._whiten(data))

    def solve(self, data: Array, lam: float) -> Array:
        white = self._inner.solve(self._whiten(data), lam)
        return white if self._colouring is None else self._colouring @ white
