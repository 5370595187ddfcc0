"""Sums of squared penalties, without bounds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..operators.base import Operator
from ..operators.composed import Multiple, Stack
from .inputs import Request
from .penalties import Penalty
from .result import Outcome

if TYPE_CHECKING:
    from .problem import Problem


def stacked(terms: Sequence[Penalty]) -> tuple[Operator, float]:
    """One Γ and λ that amount to some squared terms of fixed λ."""
    active = [(term.gamma, term.lam) for term in terms if term.lam]
    if len(active) < 2:
        return active[0] if active else (terms[0].gamma, 0.0)
    largest = max(lam for _, lam in active)
    gamma: Operator = Multiple(active[0][0], active[0][1] / largest)
    for operator, lam in active[1:]:
        gamma = Stack(gamma, operator, lam / largest)
    return gamma, largest


def solve_terms(
    problem: "Problem", terms: list[Penalty], b: Any, request: Request, prior: Any, x0: Any, *, one_lam: bool
) -> list[Outcome]:
    """`Problem.solve_each` for a list of squared terms."""
    if any(term.lam is None for term in terms):
        raise ValueError("give each squared Term a number as its lam")
    gamma, lam = stacked(terms)
    single = replace(request, lam=lam, penalty="l2")
    outcomes = problem.with_gamma(gamma).solve_each(b, single, prior, x0, one_lam=one_lam)
    return [outcome._replace(lam=tuple(term.lam for term in terms)) for outcome in outcomes]
