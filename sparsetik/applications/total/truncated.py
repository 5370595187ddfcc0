"""Truncated total least squares (Fierro, Golub, Hansen and O'Leary)."""

from typing import Any

import numpy as np

from ...backend.vectors import Array
from ...operators.base import Operator
from ...problem import costs
from ...problem.problem import Problem
from ...rules.catalogue import Rule
from ...rules.choice import Verdict
from ...spectral.dense import Basis
from ...spectral.least_squares import thin_svd
from ..single import check_direct, one_column, refuse_full_precision, result_of
from ..truncation import TruncatedResult, by_sketching, choose_rank, in_full, is_direct, least_kept, rank_request
from .fits import error_spread


class _Augmented(Operator):
    """[A / spread, x_unit × data], whose entries all have errors of one size."""

    def __init__(self, A: Operator, spread: Array, data: Array, x_unit: float) -> None:
        super().__init__((A.shape[1] + 1,), A.range_shape, data.dtype)
        self._A, self._spread, self._x_unit, self.data = A, spread, x_unit, x_unit * data

    def forward(self, x: Array) -> Array:
        return self._A.forward((x[:-1] / self._spread).astype(x.dtype)) + x[-1] * self.data

    def backward(self, y: Array) -> Array:
        return np.append(self._A.backward(y) / self._spread, np.vdot(self.data, y)).astype(y.dtype)

    def solution(self, basis: Basis) -> Array:
        """The least x for which [x, −1] is orthogonal to the leading right singular vectors."""
        null = np.zeros(self.shape[1], basis.x.dtype)
        null[-1] = 1
        for _ in range(2):
            null -= basis.x @ (null.conj() @ basis.x).conj()
        length = float(np.linalg.norm(null))
        if length < 100 * np.finfo(null.dtype).eps:
            raise ValueError(f"no x fits the rank-{basis.cosines.size} approximation of [A b]; take a lower rank")
        return -null[:-1] / length**2 / self._spread / self._x_unit


def truncated_total_least_squares(
    A: Any,
    b: Any,
    rank: int | str = "auto",
    *,
    weights: Any = None,
    column_weights: Any = None,
    noise: float | None = None,
    method: str = "auto",
    rtol: float | None = None,
    check_adjoint: bool = True,
    seed: int = 0,
) -> TruncatedResult:
    """The least-norm exact solution of the nearest system [Â b̂] of the given rank.

    Parameters
    ----------
    A, b, noise, method, rtol, check_adjoint, seed
        As in `truncated_svd`.
    rank : int or a rule's name
        A rule takes the rank that it would give `truncated_svd`.
    weights, column_weights
        As in `total_least_squares`, but no column may be exact. They weigh the norm of x too.

    Returns
    -------
    Result
        With `rank` too. Its `lam` is the least singular value of [A b] that was kept.

    Examples
    --------
    >>> truncated_total_least_squares([[1.0], [0.0]], [1.0, 1.0], 1).x.round(6)
    array([1.618034])
    """
    refuse_full_precision(weights)
    problem = Problem(A, weights=weights, check_adjoint=check_adjoint, seed=seed)
    spread = error_spread(column_weights, problem.A)
    if not spread.all():
        raise ValueError("truncation changes every column, so none can have weight inf; use total_least_squares")
    request = rank_request(rank, problem, problem.dtype(b), method, noise=noise, rtol=rtol)
    with one_column(problem, b, request) as group:
        (column,), verdict = group.columns, Verdict.FOUND
        system, direct = column.system, is_direct(column.system, rank, method)
        if isinstance(request.lam, Rule):
            rank, verdict = choose_rank(column, request.lam, noise and noise / group.residual_unit, direct)
        augmented = _Augmented(system.A, spread, column.data, group.x_unit)
        if direct:
            check_direct(costs.entries(system))
            basis = Basis.of_svd(*thin_svd(np.column_stack([system.dense[0] / spread, augmented.data]))).truncated(
                int(rank)
            )
            solution = in_full(basis, augmented.solution(basis), column)
        else:
            basis, solution = by_sketching(augmented, int(rank), augmented.solution, column, request.rtol)
        result = result_of(group, least_kept(basis) * system.lam_unit, solution, verdict)
    return TruncatedResult(**vars(result), rank=basis.cosines.size)
