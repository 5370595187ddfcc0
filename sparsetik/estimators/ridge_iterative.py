"""Ridge regression from products with the design, in memory proportional to its entries."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from ..backend.vectors import Array
from ..preconditioners.selection import UNEVEN
from ..problem.inputs import checked_request
from ..problem.problem import Problem
from ..problem.result import Outcome, Result
from .alphas import regression_rule
from .design import Design
from .samples import Samples

# A column whose norm is this many times λ is all but unpenalised, however much larger it is.
_UNPENALISED = 30


def _typical(design: Design, quantile: float) -> float:
    """A quantile of the squared norms of the columns that are not zero."""
    squares = design.gram_diagonal()
    return float(np.quantile(squares[squares > 0], quantile, method="lower")) if squares.any() else 1.0


def _gains_from_scaling(design: Design) -> bool:
    """A wide design does not: it has many eigenvalues at exactly α, which scaling would spread out."""
    return design.shape[0] > design.shape[1] and design.gram_diagonal().max() > UNEVEN * _typical(design, 0.25)


def search(design: Design, samples: Samples, rule: str, seed: int) -> list[Outcome]:
    """Each target's λ, with a rough solution."""
    targets, norms = samples.targets, np.sqrt(design.gram_diagonal())
    cap, scales = _UNPENALISED * math.sqrt(_typical(design, 0.9)), _gains_from_scaling(design)
    if samples.has_intercept:
        level = samples.level
        design, targets = design.reflected(level), targets[1:] - np.outer(level[1:], targets[0]) / (1 + level[0])
    # One bidiagonalisation serves every λ but takes no preconditioner. A Γ that is spelt out gets trial solves.
    gamma = scipy.sparse.eye_array(norms.size, format="csr") if scales else None
    options = {"method": "hybrid", "preconditioner": "diagonal" if scales else None, "rtol": 0.3, "progress": False}
    lam = regression_rule(rule, samples.count - design.shape[0])
    request = checked_request(lam, np.dtype(float), norms.size, **options)
    while True:
        # A few columns in huge units would put λ below what the search resolves, so it sees them scaled down.
        capped = design.with_scaled_columns(cap / np.maximum(norms, cap)) if norms.max() > cap else design
        outcomes = Problem(capped, gamma=gamma, seed=seed).solve_each(targets, request, None, None)
        needed = _UNPENALISED * max(outcome.lam for outcome in outcomes)
        if capped is design or needed <= cap:
            return outcomes
        cap = 3 * needed


def _preconditioner(design: Design, alpha: float) -> Any:
    """Jacobi's, which in a wide design scales down only the largest columns."""
    if _gains_from_scaling(design):
        return "diagonal"
    diagonal = np.maximum(design.gram_diagonal(), 10 * _typical(design, 0.9)) + alpha
    return scipy.sparse.diags_array(diagonal.min() / diagonal) if diagonal.max() > UNEVEN * diagonal.min() else "auto"


def solve(design: Design, targets: Array, alphas: Array, positive: bool, rtol: float, seed: int) -> list[Result]:
    """Each target's fit."""
    problem, results = Problem(design if design.is_sparse else design.stored, seed=seed), []
    for target, alpha in zip(targets.T, alphas, strict=True):
        options: dict[str, Any] = {"bounds": (0, None)}
        if not positive:
            options = {"method": "lsqr", "preconditioner": _preconditioner(design, alpha)}
        results.append(problem.solve(target, math.sqrt(alpha), rtol=rtol, progress=False, **options))
    return results
