"""An operator whose rows are split among MPI ranks, as `comm=` makes it. Every rank holds all of x."""

import math
from collections.abc import Callable
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...backend.mpi import Team
from ...backend.vectors import Array, combine
from ..base import Alternation, Operator, Shape
from ..transforms import Transform
from .base import OnRanks

# Every rank receives every rank's part of AᴴA, so only small ones are sent.
_GRAM_ENTRIES_A_COLUMN, _MOST_GRAM_ENTRIES = 30, 5e7


class SplitRows(OnRanks):
    """Each rank's `local` operator holds some of the rows, and every rank holds all of x."""

    def __init__(self, local: Operator, team: Team) -> None:
        super().__init__(team, local.domain_shape, local.range_shape, local.least_dtype)
        self.local = local
        self._plain = self._joined(Alternation(local.apply, local.apply_adjoint))

    @property
    def whole_shape(self) -> tuple[int, int]:
        return self._rows, self.shape[1]

    def _joined(self, local: Alternation, share: Array | None = None) -> Alternation:
        def adjoint(y: Array, out: Array, scale: float, keep: float) -> float:
            part = np.empty_like(out) if share is None else share
            local.adjoint(y, part, scale, 0.0)
            self.team.allreduce(part)
            return combine(out, part, 1.0, keep)

        return Alternation(self._summed(local.forward), adjoint)

    def apply(self, x: Array, out: Array, scale: float = 1.0, keep: float = 0.0) -> float:
        return self._plain.forward(x, out, scale, keep)

    def apply_adjoint(self, y: Array, out: Array, scale: float = 1.0, keep: float = 0.0) -> float:
        return self._plain.adjoint(y, out, scale, keep)

    def alternation(self, dtype: DTypeLike, *, both_ways: bool) -> Alternation:
        return self._joined(self.local.alternation(dtype, both_ways=False), np.empty(self.shape[1], dtype))

    def with_scaled_rows(self, factors: Array) -> Operator:
        return SplitRows(self.local.with_scaled_rows(factors), self.team)

    def _sum_of(self, ability: Callable[[], Array | None]) -> Array | None:
        """The sum over the ranks of something that adds up over rows, if every rank with rows knows its part."""
        part = ability() if self.shape[0] else np.zeros(())
        shapes = self.team.allgather(None if part is None else part.shape)
        if part is None or None in shapes:
            return None
        total = np.array(np.broadcast_to(part, np.broadcast_shapes(*shapes)), float, order="C")
        self.team.allreduce(total)
        return total

    def gram_symbol(self, transform: Transform) -> Array | None:
        return self._sum_of(lambda: self.local.gram_symbol(transform))

    def unseen_waves(self) -> list[Shape]:
        return [wave for waves in self.team.allgather(self.local.unseen_waves()) for wave in waves]

    def gram_diagonal(self) -> Array | None:
        return self._sum_of(self.local.gram_diagonal)

    def gram_matrix(self) -> Any:
        part = self.local.gram_matrix()
        sizes = self.team.allgather(math.inf if part is None else part.nnz)
        most = min(_GRAM_ENTRIES_A_COLUMN * self.shape[1], _MOST_GRAM_ENTRIES)
        return reduce(add, self.team.allgather(part)) if sum(sizes) <= most else None

    @cached_property
    def _size(self) -> tuple[float, float]:
        costs, magnitudes = zip(*self.team.allgather((self.local.cost(), self.local.magnitude())), strict=True)
        return sum(costs), math.hypot(*magnitudes)

    def cost(self) -> float:
        return self._size[0]

    def magnitude(self) -> float:
        return self._size[1]

    def to_dense(self, dtype: DTypeLike = np.float64) -> Array:
        """All the ranks' rows."""
        return np.vstack(self.team.allgather(self.local.to_dense(dtype)))


class WholeRows(Operator):
    """A view in which every rank holds all the rows' outputs, for work on problems of modest size."""

    def __init__(self, operator: Operator, team: Team, first_row: int, *, square: bool) -> None:
        rows = (team.offset_and_total(operator.shape[0])[1],)
        super().__init__(rows if square else operator.domain_shape, rows, operator.least_dtype)
        self._operator, self._team, self._square = operator, team, square
        self.mine = slice(first_row, first_row + operator.shape[0])

    def _join(self, part: Array) -> Array:
        whole = np.zeros(self.shape[0], part.dtype)
        whole[self.mine] = part
        self._team.allreduce(whole)
        return whole

    def forward(self, x: Array) -> Array:
        return self._join(self._operator.forward(x[self.mine] if self._square else x))

    def backward(self, y: Array) -> Array:
        pulled = self._operator.backward(y[self.mine])
        return self._join(pulled) if self._square else pulled
