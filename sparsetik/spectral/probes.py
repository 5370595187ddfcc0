"""Random probes z, for which zᴴ H z estimates tr H, and a low-rank part that takes most of their variance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend.mpi import Team
from ..backend.vectors import Array, random_signs
from ..operators.base import Operator
from ..operators.split.rows import WholeRows
from .randomized import sketched_svd


class Probes:
    """A reproducible sequence of sign vectors in data space, zero where a datum is left out, then coloured.

    Each entry follows from its index among all ranks' rows, so the split does not change the probes.
    """

    def __init__(
        self,
        size: int,
        present: Array | None,
        dtype: np.dtype[Any],
        seed: int,
        colour: Callable[[Array], Array] | None = None,
        team: Team | None = None,
        first_row: int = 0,
    ) -> None:
        self._size, self._present, self._dtype, self._seed = size, present, dtype, seed
        self._colour, self._team, self._first_row = colour, team, first_row

    def __getitem__(self, index: int) -> Array:
        probe = random_signs(np.random.default_rng((self._seed, 1, index)), self._size, self._dtype, self._first_row)
        if self._present is not None:
            probe *= self._present
        return probe if self._colour is None else self._colour(probe)

    def leading_part(self, operator: Operator, rank: int, passes: int, *, square: bool = False) -> tuple[Array, Array]:
        """Left singular vectors and values by randomized SVD, drawn independently of the probes.

        A `square` operator takes data, not x.
        """
        rng = np.random.default_rng((self._seed, 2))
        if self._team is None:
            return sketched_svd(operator, rank, rank, passes, self._dtype, rng)[:2]
        whole = WholeRows(operator, self._team, self._first_row, square=square)
        vectors, values, _ = sketched_svd(whole, rank, rank, passes, self._dtype, rng)
        return vectors[whole.mine], values

    def shortfall(self, vectors: Array, index: int) -> Array:
        """How much less than its due of 1 a probe holds of each of the orthonormal `vectors`.

        Its mean is zero. Added to the probe's estimate with H's eigenvalues as weights, it cancels the
        variance from those directions, and leaves the estimate unbiased even if they are inexact.
        """
        overlaps = self[index] @ vectors
        if self._team is not None:
            self._team.allreduce(overlaps)
        return 1 - np.abs(overlaps).astype(float) ** 2
