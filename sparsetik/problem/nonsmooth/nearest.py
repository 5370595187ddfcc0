"""Of the many x that fit equally well within bounds at λ = 0, the one nearest the prior."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...backend.vectors import Array, combine
from ...operators.composed import Identity
from .model import Model

_RANK_ENTRIES = 10**5  # The largest matrix whose rank is worth finding out.


def may_have_many_minimisers(model: Model) -> bool:
    """Whether only bounds restrain x, and A is known to be blind to something."""
    if model.ridge or model.lengths or model.box is None or np.any(model.box.thresholds):
        return False
    rows, columns = model.A.whole_shape
    if model.system.count < columns or rows * columns > _RANK_ENTRIES or model.system.ranks.splits_unknowns:
        return model.system.count < columns
    matrix = model.A.to_dense()
    return bool(np.linalg.matrix_rank(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)) < columns)


def approach_prior(model: Model, x: Array, rtol: float, solve: Callable[[Model, Array], Array | None]) -> None:
    """Minimise ‖x‖ while keeping A x, by the method of multipliers. `solve` gives None to give up."""
    fit = model.A.forward(x).astype(model.data.dtype)
    data, lam = fit.copy(), 0.1 * model.magnitude
    for _ in range(12):
        damped = replace(model, data=data)
        damped.set_squares(Identity(model.A.domain_shape), lam)
        if (found := solve(damped, x)) is None:
            return
        x = found.astype(data.dtype)
        if model.system.residual_norm(x, fit) <= max(rtol / 10, 10 * np.finfo(x.dtype).eps) * model.square(fit) ** 0.5:
            return
        # The multiplier is the residual over λ², and carries over to the next, smaller λ.
        data, lam = -damped.residual(x), lam / 2
        combine(data, fit, 1.0, 1 / 4)
