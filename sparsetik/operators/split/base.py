"""What all operators on MPI ranks share. Their `shape` is this rank's part."""

import math

import numpy as np
from numpy.typing import DTypeLike

from ...backend.mpi import Team
from ...backend.sums import global_sum, split_among, state
from ...backend.vectors import Array, dot, random_signs, safe_norm
from ..base import Alternation, InPlaceOperator, Operator, Product, Shape


class OnRanks(InPlaceOperator):
    """An operator of which each rank holds some rows. Its norms and inner products cover all ranks."""

    team: Team

    def __init__(self, team: Team, domain_shape: Shape, range_shape: Shape, least_dtype: DTypeLike) -> None:
        super().__init__(domain_shape, range_shape, np.result_type(*team.allgather(np.dtype(least_dtype))))
        self.team = team
        self.first_row, self._rows = team.offset_and_total(self.shape[0])

    def _summed(self, product: Product) -> Product:
        """A product on this rank's parts, made to return the norm over all ranks."""

        def summed(x: Array, out: Array, scale: float, keep: float) -> float:
            with split_among(None):
                square = product(x, out, scale, keep)
            return global_sum(self.team, square)

        return summed

    def range_dot(self, u: Array, v: Array) -> float:
        with split_among(None):
            part = dot(u, v)
        return global_sum(self.team, part)


class SplitOperator(OnRanks):
    """An operator whose unknowns are split too, so that no rank holds all of x.

    `split`, `from_rows` and `from_local` make one. Under `@` it takes and gives this rank's parts, and every rank
    must take part.

    Attributes
    ----------
    shape, domain_shape, range_shape
        Those of this rank's part.
    whole_shape : (int, int)
    part : slice
        This rank's share of x's first axis.
    columns : slice
        Its share of the flat x.
    """

    # In a subclass, every ability must give the same answer, or its own part of it, on every rank. `gram_symbol` is
    # that of this rank's block, without the coupling to the others.
    part: slice

    def __init__(
        self, team: Team, domain_shape: Shape, range_shape: Shape, least_dtype: DTypeLike = np.float32
    ) -> None:
        super().__init__(team, domain_shape, range_shape, least_dtype)
        self.first_column, self._columns = self.team.offset_and_total(self.shape[1])
        self.columns = slice(self.first_column, self.first_column + self.shape[1])

    @property
    def whole_shape(self) -> tuple[int, int]:
        return self._rows, self._columns

    def local_forward(self, x: Array, out: Array, scale: float, keep: float) -> float:
        """`apply` on this rank's parts, with any exchange that it needs. The norm is of this rank's part alone."""
        raise NotImplementedError

    def local_adjoint(self, y: Array, out: Array, scale: float, keep: float) -> float:
        """`apply_adjoint`, likewise."""
        raise NotImplementedError

    def apply(self, x: Array, out: Array, scale: float = 1.0, keep: float = 0.0) -> float:
        return self._summed(self.local_forward)(x, out, scale, keep)

    def apply_adjoint(self, y: Array, out: Array, scale: float = 1.0, keep: float = 0.0) -> float:
        return self._summed(self.local_adjoint)(y, out, scale, keep)

    def alternation(self, dtype: DTypeLike, *, both_ways: bool) -> Alternation:
        return Alternation(*map(self._summed, self.local_alternation(dtype)))

    def local_alternation(self, dtype: DTypeLike) -> Alternation:
        """The local products, for a caller that passes each forward output unchanged to the next adjoint."""
        return Alternation(self.local_forward, self.local_adjoint)

    def cost(self) -> float:
        return 20.0 * sum(self.whole_shape)

    def magnitude(self) -> float:
        signs = random_signs(np.random.default_rng(0), self.shape[1], self.least_dtype, self.first_column)
        return math.hypot(*self.team.allgather(safe_norm(self.forward(signs)))) / math.sqrt(self.whole_shape[1])


def refuse_outside_solve(operator: Operator) -> None:
    """Refuse split unknowns where sums would cover only this rank's."""
    if isinstance(operator, SplitOperator) and state.splitting is None:
        raise ValueError(
            "an operator from sparsetik.distributed works only in solve, lsqr, lsmr, cgls, hybrid, Problem and "
            "degrees_of_freedom"
        )
