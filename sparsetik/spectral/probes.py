"""Random probes z, for which zᴴ H z estimates tr H, and a low-rank part that takes most of their variance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend.vectors import Array, random_signs
from ..operators.base import Operator
from .randomized import sketched_svd


class Probes:
    """A reproducible sequence of sign vectors in data space, zero where a datum is left out, then coloured."""

    def __init__(
        self, size: int, present: Array | None, dtype: np.dtype[Any], seed: int, colour: Callable[[Array], Array] | None
    ) -> None:
        self._colour = colour
        self._size, self._present, self._dtype, self._seed = size, present, dtype, seed

    def __getitem__(self, index: int) -> Array:
        probe = random_signs(np.random.default_rng((self._seed, 1, index)), self._size, self._dtype)
        if self._present is not None:
            probe *= self._present
        return probe if self._colour is None else self._colour(probe)

    def leading_part(self, operator: Operator, rank: int, passes: int) -> tuple[Array, Array]:
        """Left singular vectors and values by randomized SVD, drawn independently of the probes."""
        rng = np.random.default_rng((self._seed, 2))
        return sketched_svd(operator, rank, rank, passes, self._dtype, rng)[:2]

    def shortfall(self, vectors: Array, index: int) -> Array:
        """How much less than its due of 1 a probe holds of each of the orthonormal `vectors`.

        Its mean is zero. Added to the probe's estimate with H's eigenvalues as weights, it cancels the
        variance from those directions, and leaves the estimate unbiased even if they are inexact.
        """
        return 1 - np.abs(self[index] @ vectors).astype(float) ** 2
