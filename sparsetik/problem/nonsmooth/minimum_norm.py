"""Of the many x that fit equally well within bounds at λ = 0, the one nearest the prior."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...backend.vectors import Array, combine
from ...operators.composed import Identity
from .objective import Objective

_RANK_ENTRIES = 10**5  # The largest matrix whose rank is worth finding out.
_FIRST_DAMPING, _MOST_ROUNDS = 0.1, 12  # The damping is relative to a column's norm, and halves in each round.


def may_have_many_minimisers(objective: Objective) -> bool:
    """Whether only bounds restrain x, and A is known to be blind to something."""
    if objective.ridge or not objective.is_box_and_squares:
        return False
    rows, columns = objective.A.whole_shape
    if objective.system.count < columns or rows * columns > _RANK_ENTRIES or objective.system.ranks.splits_unknowns:
        return objective.system.count < columns
    matrix = objective.A.to_dense()
    return bool(np.linalg.matrix_rank(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)) < columns)


def approach_prior(
    objective: Objective, x: Array, rtol: float, solve: Callable[[Objective, Array], Array | None]
) -> None:
    """Minimise ‖x‖ while keeping A x, by the method of multipliers. `solve` gives None to give up."""
    fit = objective.A.forward(x).astype(objective.data.dtype)
    data, lam = fit.copy(), _FIRST_DAMPING * objective.magnitude
    for _ in range(_MOST_ROUNDS):
        damped = replace(objective, data=data)
        damped.set_ridge(Identity(objective.A.domain_shape), lam)
        if (found := solve(damped, x)) is None:
            return
        x = found.astype(data.dtype)
        allowed = max(rtol / 10, 10 * np.finfo(x.dtype).eps) * objective.squared_norm(fit) ** 0.5
        if objective.system.residual_norm(x, fit) <= allowed:
            return
        # The multiplier is the residual over λ², and carries over to the next, smaller λ.
        data, lam = -damped.residual(x), lam / 2
        combine(data, fit, 1.0, 1 / 4)
