"""Picks the method for columns that share one λ, and runs it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..backend.threads import interruptibly
from ..backend.vectors import Array
from ..rules.catalogue import Rule, choose_or_fall_back
from ..rules.choice import Choice, Verdict
from ..spectral.data_space import DataSpaceForm
from ..spectral.dense import Decomposition
from ..spectral.diagonal import DiagonalForm
from ..spectral.spectrum import Spectrum, total
from ..spectral.standard_form import StandardForm
from . import costs
from .column import Column, Solution
from .hybrid import KrylovSearch
from .inputs import Request
from .iteration import default_maxiter
from .lattice import LatticeSearch
from .result import Status
from .search import Search, TraceSample
from .system import System

# A direct method is taken at once if it costs no more than this many steps, at a fixed λ and for a rule.
_QUICK_SOLVE, _QUICK_SEARCH = 15, 1500
_WATCHED_STEPS = 300  # Granted to an iteration that the user limits or watches, before a direct method takes over.
_STEPS_PER_SEARCH_STEP = 4  # A step on the data brings about this many on probes and in the replay.

Exact = DiagonalForm | Decomposition | StandardForm | DataSpaceForm


def exact_form(system: System) -> Exact:
    """The system in a basis that diagonalises it."""
    system.ranks.check_direct()
    if system.diagonal_form is None and costs.entries(system) > costs.MOST_ENTRIES:
        raise ValueError(
            f'method="direct" would form {costs.entries(system):.1e} matrix entries, and its limit is '
            f'{costs.MOST_ENTRIES:.0e}; use method="auto"'
        )
    return system.diagonal_form or system.decomposition


def _patiently(system: System, task: Callable[[], Any]) -> Any:
    """Run a task that may have to decompose the system."""
    return interruptibly(task) if costs.takes_long(system) and system.ranks.team is None else task()


def _choose_from(forms: Sequence[Any], columns: list[Column], rule: Rule, request: Request) -> Choice:
    """Choose λ from each column's exact form or periodogram."""
    pairs = list(zip(forms, columns, strict=True))

    def residuals(lam: float) -> list[Array]:
        return [column.system.shaped_residual(form.solve(column.data, lam), column.data) for form, column in pairs]

    spectrum = Spectrum(
        total(form.counts for form in forms),
        total(form.energies(column.data) for form, column in pairs),
        forms[0].floor,
        float(np.finfo(columns[0].data.dtype).eps),
        condition=max(form.condition for form in forms),
        residuals=residuals,
    )
    return choose_or_fall_back(
        lambda rule, noise: rule.choose(spectrum, noise), rule, request.noise, request.implied_noise
    )


def solve_directly(column: Column, lam: float) -> Solution:
    system, x = column.system.at(lam), None
    unfactored = system.diagonal_form is None and not system.is_decomposed
    # In single precision, only the SVD can tell A's rounding from its range.
    needs_rank = lam == 0 and np.finfo(column.data.dtype).bits == 32
    if unfactored and not needs_rank and costs.suits_cholesky(system) and costs.entries(system) <= costs.MOST_ENTRIES:
        x = system.normal_equations.solve(system.whole_and_white(column.data), lam)
    if x is None:
        x = _patiently(system, partial(exact_form(system).solve, column.data, lam))
    x, residual = np.ascontiguousarray(x, column.data.dtype), column.data.copy()
    misfit = system.A.apply(x, residual, -1.0, 1.0)
    # At the minimum the objective is dataᴴ residual, which needs no product with Γ.
    column.monitor.record(lam, max(system.A.range_dot(column.data, residual), misfit), 0.0, x.view)
    return Solution(x, Status.CONVERGED, "direct")


def _directly(columns: list[Column], request: Request) -> tuple[Choice, list[Solution]]:
    if isinstance(request.lam, Rule):
        forms = [exact_form(column.system) for column in columns]
        _patiently(columns[0].system, lambda: [form.counts for form in forms])
        choice = _choose_from(forms, columns, request.lam, request)
    else:
        choice = Choice(request.lam)
    return choice, [solve_directly(column, choice.lam) for column in columns]


def _iteratively(
    columns: list[Column], request: Request, samples: dict[System, TraceSample]
) -> tuple[Choice, list[Solution]]:
    rule, system = request.lam, columns[0].system
    if not isinstance(rule, Rule):
        choice = Choice(rule)
    elif rule.takes_estimates and request.method != "hybrid" and all(column.system.periodogram for column in columns):
        forms = [column.system.periodogram for column in columns if column.system.periodogram]
        choice = _choose_from(forms, columns, rule, request)
    else:
        kind = KrylovSearch if system.covariance or (system.plain and not rule.needs_residuals) else LatticeSearch
        search: Search = kind(columns, request, samples)
        choice = choose_or_fall_back(search.choose, rule, request.noise, request.implied_noise)
        return choice, list(map(partial(search.finish, lam=choice.lam), range(len(columns))))
    return choice, [column.iterate(choice.lam, request) for column in columns]


def is_quick(system: System, for_rule: bool, probes: int = 8) -> bool:
    """Whether a direct method costs less than even a short iteration."""
    typical = _QUICK_SEARCH * max(probes / 8, 1) if for_rule else _QUICK_SOLVE * (1 if system.plain else 6)
    return costs.direct_steps(system, for_rule) <= typical


def solve_columns(
    columns: list[Column], request: Request, samples: dict[System, TraceSample]
) -> tuple[Choice, list[Solution]]:
    """Choose λ if need be, and solve. `request` is in the system's units; `samples` outlives the call."""
    system, for_rule = columns[0].system, isinstance(request.lam, Rule)
    patience = math.inf
    if request.method == "auto" and request.preconditioner in ("auto", None):
        diagonal = all(column.system.diagonal_form for column in columns)
        steps = 0 if diagonal else costs.direct_steps(system, for_rule)
        # Whoever limits or watches the steps expects an iteration.
        watched = request.maxiter is not None or request.callback is not None
        if diagonal or (is_quick(system, for_rule, getattr(request.lam, "most_probes", 0)) and not watched):
            return _directly(columns, request)
        patience = max(2 * steps / (_STEPS_PER_SEARCH_STEP if for_rule else 1), _WATCHED_STEPS * watched)
    elif request.method == "direct":
        return _directly(columns, request)

    # Where a direct method is within reach, it takes over from an iteration that has cost more than it would.
    maxiter = request.maxiter or (default_maxiter(system) if math.isinf(patience) else math.inf)
    for column in columns:
        column.monitor.limit = min(maxiter, patience)
    choice, solutions = _iteratively(columns, request, samples)
    fell_short = any(item.status in (Status.MAXITER, Status.ILL_CONDITIONED) for item in solutions)
    if patience < maxiter and (fell_short or choice.verdict is Verdict.UNRESOLVED):
        return _directly(columns, request)
    return choice, solutions
