"""The default rule: each open λ at which its term just removes what noise would leave in Γx.

A term λ² |Γx| sets to zero whatever the data pull on with less than λ² / 2. That threshold is put at a multiple of
the noise's pull, which is noise² over the spread that the data leave to one entry of Γx.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...backend.vectors import norm
from ...operators.composed import Identity
from ...rules.catalogue import RULES, Rule
from ..group import solve_quadratic
from ..penalties import Penalty, power_of
from ..result import Status, worst
from ..system import System
from .job import Job

_GUIDE_RTOL, _ROUND_RTOL = 3e-2, 1e-2
_EDGE_THRESHOLD = 0.65  # In units of the noise's pull.
# An error in A grows with the signal, so it counts where the guide's λ, the ratio of noise to signal, is small.
_CAUTION, _CAUTION_BELOW = 1.8, 0.1
_SPARSE_THRESHOLD, _LEAST_SPARSE_THRESHOLD = 0.8, 0.3
_MOST_ROUNDS, _SETTLED, _STEEPEST_FALL = 40, 0.05, 0.3
_DEEPEST = 1e-5  # Of the threshold at which x is all but zero.


class Strength(NamedTuple):
    """A term's λ were its power 1 or 2, and the size of Γx that the noise hides."""

    lam: float
    hidden: float
    status: Status
    noise: float | None


def _with_gamma(job: Job, term: Penalty) -> list[System]:
    """The job's systems with another term's Γ."""
    systems: list[System] = []
    for old in job.systems:
        roots = np.ones(old.A.shape[0]) if old.roots is None else old.roots
        weights, eps = (roots * (old.residual_unit / old.unit)) ** 2, float(np.finfo(job.dtype).eps)
        gamma = None if isinstance(term.gamma, Identity) else term.gamma
        systems.append(System(old.unweighted, gamma, weights, eps, old.seed, like=systems[0] if systems else None))
    return systems


def _guided(job: Job, term: Penalty, rule: Rule) -> Strength:
    """From the fit with ‖Γx‖² as the only penalty, which also serves as the start."""
    is_first = term is next(other for other in job.terms if other.lam is None)
    request = replace(job.request, lam=rule, rtol=_GUIDE_RTOL, callback=None, present=np.ravel)
    systems, samples = (job.systems, job.samples) if is_first else (_with_gamma(job, term), {})
    outcomes = solve_quadratic(systems, job.parts, job.dtype, request, job.bar, samples)
    if is_first and all(power_of(other.kind) >= 1 for other in job.terms):
        job.parts = [part._replace(x0=outcome.x) for part, outcome in zip(job.parts, outcomes, strict=True)]
    lam, noise, diagnostics = outcomes[0].lam, outcomes[0].noise or 0.0, outcomes[0].diagnostics
    status = worst([outcome.status for outcome in outcomes])
    status = (
        Status.UNRESOLVED if not status.converged else Status.CONVERGED if status.name == "ROUNDING_LEVEL" else status
    )
    if term.kind == "l2":
        return Strength(lam, 0.0, status, noise)
    # The squared spread of all entries together is noise² (n − tr H) / λ².
    fitted = ((diagnostics and diagnostics.freedom) or 0.0) / job.unknowns
    entries = term.gamma.shape[0] / term.gamma.shape[1]
    groups = 1.0 if term.kind == "tv" else entries
    pull = noise * lam * math.sqrt(groups / max(1 - fitted, 1e-12))
    if "caution" in getattr(rule.criterion, "keywords", {}):
        system = systems[0]
        weighting = system.residual_unit * system.magnitude / system.unweighted.magnitude()
        pull *= 1 + _CAUTION / (1 + (lam / weighting / _CAUTION_BELOW) ** 2)
    return Strength(math.sqrt(2 * _EDGE_THRESHOLD * pull), noise * (noise / pull) if pull else 0.0, status, noise)


def _sparse(job: Job, index: int, lams: list[float]) -> Strength:
    """For a sparse x itself, where the squared penalty is no guide: it may not even see the noise.

    The threshold is lowered until it is z × a column's norm × the residual's root mean square. z is near the
    minimax choice for the share of x that is not zero.
    """
    first, noise = job.task(0), job.request.noise
    column = first.model.magnitude * first.residual_unit / first.x_unit
    models = [job.task(place) for place in range(len(job.parts))]
    spread = math.hypot(*(task.residual_unit * norm(task.model.data) for task in models))
    spread, share = spread / math.sqrt(job.count), 0.0
    pull = max(task.model.first_gradient * task.residual_unit * (task.residual_unit / task.x_unit) for task in models)
    threshold, status = pull / math.sqrt(first.model.A.shape[1]), Status.UNRESOLVED
    least = _DEEPEST * column * spread
    for attempt in range(_MOST_ROUNDS):
        z = max(_SPARSE_THRESHOLD * math.sqrt(-2 * math.log(share or 1 / job.unknowns)), _LEAST_SPARSE_THRESHOLD)
        wanted = z * column * (spread if noise is None else noise)
        if (attempt and abs(wanted - threshold) <= _SETTLED * threshold) or job.halted:
            status = Status.CONVERGED
            break
        if attempt and threshold <= least:
            status = Status.NO_NOISE
            break
        # Rising again means that the count of zeros has overshot.
        threshold = max(wanted, _STEEPEST_FALL * threshold) if wanted < threshold else math.sqrt(wanted * threshold)
        lams[index] = math.sqrt(2 * threshold)
        tasks = job.solve(lams, _ROUND_RTOL * min(1.0, spread * column / (least / _DEEPEST or 1)), convex=True)
        share = sum(task.nonzeros(index) for task in tasks) / job.unknowns
        spread = math.hypot(*(norm(task.residual()) for task in tasks)) / math.sqrt(job.count)
    left = max(1 - share * job.unknowns / job.count, 1 / job.count)
    return Strength(math.sqrt(2 * threshold), threshold / column**2 / 2, status, noise or spread / math.sqrt(left))


def default_lams(job: Job) -> tuple[list[float], Status, float | None]:
    """Every term's λ, with the rule's verdict and its estimate of the noise. Open terms share the work equally."""
    terms, rule = job.terms, job.request.lam
    lams = [term.lam or 0.0 for term in terms]
    if not isinstance(rule, Rule):
        return lams, Status.CONVERGED, job.request.noise
    opened = [index for index, term in enumerate(terms) if term.lam is None]
    sparse = [index for index in opened if terms[index].kind != "l2" and isinstance(terms[index].gamma, Identity)]
    guide = rule if rule.takes_estimates else RULES["auto"]
    strengths = {index: _guided(job, terms[index], guide) for index in opened if index not in sparse}
    for index in sparse:
        strengths[index] = _sparse(job, index, list(lams))
    for index, (lam, hidden, *_) in strengths.items():
        power = min(power_of(terms[index].kind), 1.0)
        # A power below 1 gets the same slope where Γx stands out of the noise.
        lams[index] = lam * math.sqrt(hidden ** (1 - power) / power / len(opened))
    return lams, worst([item.status for item in strengths.values()]), strengths[(sparse or opened)[0]].noise
