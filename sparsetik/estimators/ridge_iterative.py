"""Ridge regression from products with the design, in memory proportional to its entries."""

import math
from typing import Any

import numpy as np

from ..backend.vectors import Array
from ..problem.inputs import checked_request
from ..problem.problem import Problem
from ..problem.result import Outcome, Result
from .alphas import regression_rule
from .design import Design
from .samples import Samples

# A column whose norm is this many times λ is all but unpenalised, however much larger it is.
_UNPENALISED = 30


def search(design: Design, samples: Samples, rule: str, seed: int) -> list[Outcome]:
    """Each target's λ by the hybrid method, with a rough solution."""
    targets, squares = samples.targets, design.gram_diagonal()
    if samples.has_intercept:
        level = samples.level
        design, targets = design.reflected(level), targets[1:] - np.outer(level[1:], targets[0]) / (1 + level[0])
    lam = regression_rule(rule, samples.count - design.shape[0])
    request = checked_request(lam, np.dtype(float), design.shape[1], method="hybrid", rtol=0.3, progress=False)
    # A few columns in huge units would put λ below what the search resolves, so it sees them scaled down.
    cap = _UNPENALISED * math.sqrt(np.quantile(squares[squares > 0], 0.9, method="lower") if squares.any() else 1)
    while True:
        factors = cap / np.maximum(np.sqrt(squares), cap)
        capped = design.with_scaled_columns(factors) if factors.min() < 1 else design
        outcomes = Problem(capped, seed=seed).solve_each(targets, request, None, None)
        needed = _UNPENALISED * max(outcome.lam for outcome in outcomes)
        if capped is design or needed <= cap:
            return outcomes
        cap = 3 * needed


def solve(design: Design, targets: Array, alphas: Array, positive: bool, rtol: float, seed: int) -> list[Result]:
    """Each target's fit."""
    problem = Problem(design if design.is_sparse else design.stored, seed=seed)
    options: dict[str, Any] = {"bounds": (0, None)} if positive else {"method": "lsqr"}
    pairs = zip(targets.T, np.sqrt(alphas), strict=True)
    return [problem.solve(target, lam, rtol=rtol, progress=False, **options) for target, lam in pairs]
