"""Picks the method for columns that share one λ, and runs it."""

import math
from functools import partial

import numpy as np

from ..backend.vectors import dot
from ..rules.catalogue import Rule, choose_or_fall_back
from ..rules.choice import Choice, Verdict
from . import costs
from .column import Column, Solution
from .direct import Answer, choose_from, solve_by_gram_spectrum, solve_exactly
from .iteration import default_maxiter
from .request import Request
from .result import Status
from .search.base import Search
from .search.krylov import KrylovSearch
from .search.traces import TraceSample
from .search.trials import TrialSearch
from .system import System

# What a short iteration costs, in steps: at a fixed λ, and under a rule with eight probes.
_SHORT_SOLVE, _SHORT_SEARCH = 15, 500
_COST_OF_GAMMA = 6  # A Γ other than I makes either about this many times as long.
_WATCHED_STEPS = 300  # Granted to an iteration that the user limits or watches, before a direct method takes over.
_STEPS_PER_SEARCH_STEP = 4  # A step on the data brings about this many on probes and in the replay.
_SMALL_COLUMN = 0.03  # Its norm, beside the greatest.


def _iterate(columns: list[Column], request: Request, samples: dict[System, TraceSample]) -> Answer:
    rule, system = request.lam, columns[0].system
    if not isinstance(rule, Rule):
        choice = Choice(rule)
    elif rule.takes_estimates and request.method != "hybrid" and all(column.system.periodogram for column in columns):
        choice = choose_from([column.system.periodogram for column in columns], columns, request)
    else:
        kind = KrylovSearch if system.covariance or (system.plain and not rule.needs_residuals) else TrialSearch
        search: Search = kind(columns, request, samples)
        choice = choose_or_fall_back(search.choose, rule, request.noise, request.implied_noise)
        return choice, list(map(partial(search.finish, lam=choice.lam), range(len(columns))))
    return choice, [column.iterate(choice.lam, request) for column in columns]


def _direct_steps(system: System, request: Request) -> float:
    """What a direct method that is sure to succeed would cost each of the columns that it serves."""
    if isinstance(request.lam, Rule):
        return costs.decomposition_steps(system) / request.columns_left
    return costs.direct_solve_steps(system.at(request.lam), request.lam) / request.columns_left


def _directly_within(budget: float, columns: list[Column], request: Request) -> Answer | None:
    """The answer of the cheapest direct method that succeeds, of those that cost at most `budget` steps."""
    system, shared_budget = columns[0].system, budget * request.columns_left
    if isinstance(request.lam, Rule) and not system.dense.has("decomposition"):
        if costs.sketch_steps(system) < shared_budget / 4 and all(
            column.system.dense.has_low_rank for column in columns
        ):
            return solve_exactly(columns, request)
        if costs.gram_spectrum_steps(system, request.columns_left) < shared_budget and (
            answer := solve_by_gram_spectrum(columns, request)
        ):
            return answer
    return solve_exactly(columns, request) if _direct_steps(system, request) <= budget else None


def _short_iteration(system: System, lam: float | Rule) -> float:
    steps = _SHORT_SEARCH * max(lam.most_probes / 8, 1) if isinstance(lam, Rule) else _SHORT_SOLVE
    return steps * (1 if system.plain else _COST_OF_GAMMA)


def _overlooks_signal(lam: float | Rule, column: Column, solution: Solution) -> bool:
    """Whether A's small columns may hold signal that x leaves in the residual.

    A search for λ meets the large columns first, and can settle before it sees unknowns that are in small units.
    """
    system = column.system
    # A target sets λ whatever the residual holds, and a solve that was stopped stays stopped.
    if not isinstance(lam, Rule) or lam.name.startswith("target") or column.monitor.halt is Status.STOPPED:
        return False
    if system.ranks.team is not None or (squares := system.preconditioners.diagonal) is None:
        return False
    small = (squares > 0) & (squares < _SMALL_COLUMN**2 * squares.max())
    if not (count := np.count_nonzero(small)):
        return False
    residual = column.data - system.A.forward(solution.x)
    if dot(residual, residual) > dot(column.data, column.data) / 2:  # Nearly square, A would fit any residual well.
        return True
    gradient = system.A.backward(residual)
    image = system.A.forward(np.divide(gradient, squares, out=np.zeros_like(gradient), where=small))
    share_of_noise = (count + 5 * math.sqrt(2 * count)) / system.count
    return dot(image, residual) ** 2 > max(share_of_noise, 0.1) * dot(image, image) * dot(residual, residual)


def solve_columns(columns: list[Column], request: Request, samples: dict[System, TraceSample]) -> Answer:
    """Choose λ if need be, and solve. `request` is in the system's units; `samples` outlives the call."""
    system, for_rule = columns[0].system, isinstance(request.lam, Rule)
    free_choice = request.method == "auto" and request.preconditioner in ("auto", None)
    if request.method == "direct" or (free_choice and all(column.system.diagonal_form for column in columns)):
        return solve_exactly(columns, request)
    # Whoever limits or watches the steps expects an iteration.
    watched = request.maxiter is not None or request.callback is not None
    if (
        free_choice
        and not watched
        and (answer := _directly_within(_short_iteration(system, request.lam), columns, request))
    ):
        return answer

    # Where a direct method is within reach, it takes over from an iteration that has cost more than it would.
    steps = _direct_steps(system, request) if free_choice else math.inf
    if free_choice and for_rule and not system.dense.has("gram_form"):
        steps = min(steps, costs.gram_spectrum_steps(system, request.columns_left) / request.columns_left)
    patience = max(steps / _STEPS_PER_SEARCH_STEP if for_rule else 2 * steps, _WATCHED_STEPS * watched)
    maxiter = request.maxiter or (default_maxiter(system) if math.isinf(patience) else math.inf)
    for column in columns:
        column.monitor.limit = min(maxiter, patience)
        if not (watched or for_rule):  # Any slower, and the steps still to come would cost more than a factorisation.
            column.monitor.milestone = max(steps / 3, _SHORT_SOLVE), request.rtol**0.25
    choice, solutions = _iterate(columns, request, samples)
    fell_short = any(item.status in (Status.MAXITER, Status.ILL_CONDITIONED) for item in solutions)
    overlooked = map(partial(_overlooks_signal, request.lam), columns, solutions)
    if patience < maxiter and (fell_short or choice.verdict is Verdict.UNRESOLVED or any(overlooked)):
        return _directly_within(math.inf, columns, request) or solve_exactly(columns, request)
    return choice, solutions
