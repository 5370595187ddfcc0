"""A dense decomposition, seen through maps of the data and of x."""

from collections.abc import Callable

from ..backend.vectors import Array
from .dense import Decomposition
from .spectrum import Measure


class StandardForm:
    """`inner` decomposes P^½ A C^½.

    `whiten` gives its data: times P^½, or joined from all ranks. `colouring` is C^½, or None for the identity.
    """

    def __init__(self, inner: Decomposition, whiten: Callable[[Array], Array], colouring: Array | None) -> None:
        self._inner, self._whiten, self._colouring = inner, whiten, colouring
        self.counts, self.floor, self.condition, self.trace = inner.counts, inner.floor, inner.condition, inner.trace

    def energies(self, data: Array) -> Measure:
        return self._inner.energies(self._whiten(data))

    def solve(self, data: Array, lam: float) -> Array:
        white = self._inner.solve(self._whiten(data), lam)
        return white if self._colouring is None else self._colouring @ white
