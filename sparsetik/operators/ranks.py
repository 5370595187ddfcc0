"""Operators whose rows, or rows and unknowns, are split among MPI ranks. `shape` is this rank's part."""

import math
from collections.abc import Callable
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..backend.sums import over, split_among, state
from ..backend.team import Team
from ..backend.vectors import Array, combine, dot, random_signs, safe_norm
from .base import Alternation, InPlaceOperator, Operator, Product, Shape
from .transforms import Transform


class _OnRanks(InPlaceOperator):
    team: Team

    def __init__(self, team: Team, domain_shape: Shape, range_shape: Shape, least_dtype: DTypeLike) -> None:
        super().__init__(domain_shape, range_shape, np.result_type(*team.gather(np.dtype(least_dtype))))
        self.team = team
        self.first_row, self._rows = team.span(self.shape[0])

    def _summed(self, product: Product) -> Product:
        """A product on this rank's parts, made to return the norm over all ranks."""

        def summed(x: Array, out: Array, scale: float, keep: float) -> float:
            with split_among(None):
                square = product(x, out, scale, keep)
            return over(self.team, square)

        return summed

    def range_dot(self, u: Array, v: Array) -> float:
        with split_among(None):
            part = dot(u, v)
        return over(self.team, part)


class SplitRows(_OnRanks):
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
            self.team.add_up(part)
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
        shapes = self.team.gather(None if part is None else part.shape)
        if part is None or None in shapes:
            return None
        total = np.array(np.broadcast_to(part, np.broadcast_shapes(*shapes)), float, order="C")
        self.team.add_up(total)
        return total

    def gram_symbol(self, transform: Transform) -> Array | None:
        return self._sum_of(lambda: self.local.gram_symbol(transform))

    def gram_diagonal(self) -> Array | None:
        return self._sum_of(self.local.gram_diagonal)

    def gram_matrix(self) -> Any:
        part = self.local.gram_matrix()
        sizes = self.team.gather(math.inf if part is None else part.nnz)
        return reduce(add, self.team.gather(part)) if sum(sizes) <= min(30 * self.shape[1], 5e7) else None

    @cached_property
    def _size(self) -> tuple[float, float]:
        costs, magnitudes = zip(*self.team.gather((self.local.cost(), self.local.magnitude())), strict=True)
        return sum(costs), math.hypot(*magnitudes)

    def cost(self) -> float:
        return self._size[0]

    def magnitude(self) -> float:
        return self._size[1]

    def to_dense(self, dtype: DTypeLike = np.float64) -> Array:
        """All the ranks' rows."""
        return np.vstack(self.team.gather(self.local.to_dense(dtype)))


class WholeRows(Operator):
    """A view in which every rank holds all the rows' outputs, for work on problems of modest size."""

    def __init__(self, operator: Operator, team: Team, first_row: int, *, square: bool) -> None:
        rows = (team.span(operator.shape[0])[1],)
        super().__init__(rows if square else operator.domain_shape, rows, operator.least_dtype)
        self._operator, self._team, self._square = operator, team, square
        self.mine = slice(first_row, first_row + operator.shape[0])

    def _join(self, part: Array) -> Array:
        whole = np.zeros(self.shape[0], part.dtype)
        whole[self.mine] = part
        self._team.add_up(whole)
        return whole

    def forward(self, x: Array) -> Array:
        return self._join(self._operator.forward(x[self.mine] if self._square else x))

    def backward(self, y: Array) -> Array:
        pulled = self._operator.backward(y[self.mine])
        return self._join(pulled) if self._square else pulled


class SplitOperator(_OnRanks):
    """An operator whose unknowns are split too, so that no rank holds all of x.

    A subclass defines `local_forward` and `local_adjoint`, which are `apply` and `apply_adjoint` on this rank's
    parts, with whatever exchange they need, and return the squared norm of this rank's part alone. Any other ability
    must give the same answer, or its own part of it, on every rank. Its `gram_symbol` is that of this rank's block,
    without the coupling to the others.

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

    part: slice

    def __init__(self, comm: Any, domain_shape: Shape, range_shape: Shape, least_dtype: DTypeLike = np.float32) -> None:
        super().__init__(Team.of(comm), domain_shape, range_shape, least_dtype)
        self.first_column, self._columns = self.team.span(self.shape[1])
        self.columns = slice(self.first_column, self.first_column + self.shape[1])

    @property
    def whole_shape(self) -> tuple[int, int]:
        return self._rows, self._columns

    def local_forward(self, x: Array, out: Array, scale: float, keep: float) -> float:
        raise NotImplementedError

    def local_adjoint(self, y: Array, out: Array, scale: float, keep: float) -> float:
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
        return math.hypot(*self.team.gather(safe_norm(self.forward(signs)))) / math.sqrt(self.whole_shape[1])


def refuse_outside_solve(operator: Operator) -> None:
    """Refuse split unknowns where sums would cover only this rank's."""
    if isinstance(operator, SplitOperator) and state.splitting is None:
        raise ValueError(
            "an operator from sparsetik.distributed works only in solve, lsqr, lsmr, cgls, hybrid, Problem and "
            "degrees_of_freedom"
        )
