"""The default rule: each open λ at which its term just removes what noise would leave in Γx.

A term λ² |Γx| sets to zero whatever the data pull on with less than λ² / 2. That threshold is put at a multiple of
the noise's pull, which is noise² over the spread that the data leave to one entry of Γx.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...backend.vectors import dot, norm
from ...operators.composed import Identity
from ...rules.catalogue import RULES, Rule
from ..group import solve_quadratic
from ..penalties import Penalty, power_of
from ..result import Outcome, Status, worst
from ..system import System
from .job import Job

_ROUGH = 3e-2  # The tolerance of a solve that only informs the choice.
_EDGE_THRESHOLD = 0.65  # In units of the noise's pull.
# An error in A grows with the signal, so it counts where the guide's λ, the ratio of noise to signal, is small.
_CAUTION, _CAUTION_BELOW = 1.8, 0.1
_WIDEST_PULL = 1.5  # On a region of an image, in units of the noise times A's gain there.
_EXPOSED = 1.5  # A residual this many times the supposed noise shows that A is wrong.
_SPARSE_THRESHOLD, _LEAST_SPARSE_THRESHOLD = 0.7, 0.3
_MOST_ROUNDS, _SETTLED, _STEEPEST_FALL = 150, 0.02, 0.3
_HIDDEN = 3.0  # The size that noise can give to an entry of x, over the amount by which ℓ1 shrinks it.
_PATIENCE = 30  # After so many rounds, the first step back up ends the search.
_DEEPEST = 1e-5  # The least residual that the search for a sparse x follows, relative to the data.


class Strength(NamedTuple):
    """A term's λ were its power 1 or 2, and the size of Γx that the noise hides."""

    lam: float
    hidden: float
    status: Status
    noise: float | None


def _doubts_operator(rule: Rule) -> bool:
    """Whether the rule allows for an error in A itself, as that of `deblur` does."""
    return "caution" in getattr(rule.criterion, "keywords", {})


def _guide_systems(job: Job, term: Penalty) -> list[System]:
    """The job's systems with a term's Γ. A blur gets one weight for all pixels, so that an FFT gives its spectrum."""
    olds = job.systems
    level = all(old.roots is not None and old.count == old.roots.size and old.unweighted.embedding() for old in olds)
    if not level and term is next(other for other in job.terms if other.lam is None):
        return olds
    systems: list[System] = []
    for old in olds:
        roots = np.ones(old.A.shape[0]) if old.roots is None else old.roots
        if level:
            roots = np.full(roots.size, math.sqrt(roots.size) / norm(1 / roots))
        weights, eps = (roots * (old.residual_unit / old.unit)) ** 2, float(np.finfo(job.dtype).eps)
        gamma = None if isinstance(term.gamma, Identity) else term.gamma
        like = systems[0] if systems else None
        systems.append(System(old.unweighted, gamma, weights, eps, old.seed, like=like, ranks=old.ranks))
    return systems


def _guide(job: Job, systems: list[System], rule: Rule, noise: float | None) -> list[Outcome]:
    """The fit with ‖Γx‖² as the only penalty. Where choosing its λ has taken solves, it becomes the start."""
    free = all(system.periodogram for system in systems)
    request = replace(
        job.request,
        lam=rule,
        noise=noise,
        rtol=1.0 if free else _ROUGH,
        callback=None,
        checkpointer=None,
        present=np.ravel,
    )
    outcomes = solve_quadratic(systems, job.parts, job.dtype, request, job.bar, job.samples)
    resumed = job.request.checkpointer is not None and job.request.checkpointer.starts
    if not (free or resumed) and all(power_of(term.kind) >= 1 for term in job.terms):
        job.parts = [part._replace(x0=outcome.x) for part, outcome in zip(job.parts, outcomes, strict=True)]
    return outcomes


def _smooth_gain(job: Job, system: System) -> float:
    """By how much the weighted A magnifies a wide region."""
    image = system.A.forward(np.ones(system.A.shape[1], job.dtype))
    gain = math.sqrt(system.A.range_dot(image, image) / system.whole_shape[1])
    return system.residual_unit * max(gain, system.magnitude)


def _visible_noise(job: Job, term: Penalty) -> float | None:
    """The noise level where A only scales x. A spectrum cannot tell it from edges, but edges are few."""
    A = job.systems[0].A
    if term.kind != "tv" or job.dtype.kind == "c" or job.systems[0].ranks.team or A.shape[0] != A.shape[1]:
        return None
    probe = np.random.default_rng(0).standard_normal(A.shape[1]).astype(job.dtype)
    image = A.forward(probe)
    if abs(dot(probe, image)) <= (1 - 1e-4) * norm(probe) * norm(image):
        return None
    tasks, axes = map(job.task, range(len(job.parts))), sum(size > 1 for size in term.gamma.domain_shape)
    bends = [task.residual_unit * np.abs(term.gamma.gram().forward(task.model.data)) for task in tasks]
    # 0.6745 is the median size of unit noise, and the root is that of the squares of the Laplacian's stencil.
    return float(np.median(bends)) / (0.6745 * math.sqrt(4 * axes**2 + 2 * axes or 1)) or None


def _guided(job: Job, term: Penalty, rule: Rule, noise: float | None) -> Strength:
    systems, noise = _guide_systems(job, term), noise or _visible_noise(job, term)
    outcomes = _guide(job, systems, rule, noise)
    lam, noise, diagnostics = outcomes[0].lam, outcomes[0].noise or 0.0, outcomes[0].diagnostics
    status = worst([outcome.status for outcome in outcomes])
    status = {Status.ROUNDING_LEVEL: Status.CONVERGED}.get(status, status if status.converged else Status.UNRESOLVED)
    if term.kind == "l2":
        return Strength(lam, 0.0, status, noise)
    # The squared spread of all entries together is noise² (n − tr H) / λ².
    fitted = ((diagnostics.freedom if diagnostics else None) or 0.0) / job.unknowns
    groups = 1.0 if term.kind == "tv" else systems[0].ranks.rows_of(term.gamma) / systems[0].whole_shape[1]
    pull = noise * lam * math.sqrt(groups / max(1 - fitted, 1e-12))
    whole: Any = getattr(term.gamma, "whole", term.gamma)
    axes = sum(size > 1 for size in whole.domain_shape)
    if pull and term.kind == "tv" and axes > 1:
        # The noise in a region grows no faster than its outline, so its pull has a limit.
        pull /= math.hypot(1, pull / (_WIDEST_PULL * noise * _smooth_gain(job, systems[0])))
    if _doubts_operator(rule):
        weighting = systems[0].residual_unit * systems[0].magnitude / systems[0].unweighted.magnitude()
        pull *= 1 + _CAUTION / (1 + (lam / weighting / _CAUTION_BELOW) ** 2)
    if not pull:  # Γx = 0 fits the data exactly. Every λ finds that x, except 0.
        return Strength(lam, 1.0, status, noise)
    return Strength(math.sqrt(2 * _EDGE_THRESHOLD * pull), noise * (noise / pull), status, noise)


def _spread(job: Job, lams: list[float], rtol: float) -> float:
    """The weighted residual's standard deviation at these λ, from its mean size, which a few misfits raise less."""
    roots = (np.sqrt(np.abs(task.residual())) for task in job.solve(lams, rtol, convex=True))
    return math.sqrt(math.pi / 2) * sum(job.systems[0].A.range_dot(root, root) for root in roots) / job.count


def _exposed_noise(job: Job, lams: list[float], noise: float) -> float | None:
    """A higher noise level, if the bounds keep the residual well above `noise`.

    A free x takes up an error in A by ringing. Within bounds it cannot, so the residual shows that error. Only
    a part of it acts like noise, so the level is put halfway.
    """
    before = math.inf
    for rtol in (0.3, 0.1, 0.03, 0.01):
        spread = _spread(job, lams, rtol)
        if spread <= _EXPOSED * noise or job.halted:
            break
        if spread > 0.85 * before:
            return math.sqrt(spread * noise)
        before = spread
    return None


def _sparse(job: Job, index: int, lams: list[float]) -> Strength:
    """For a sparse x itself, where the squared penalty is no guide: it may not even see the noise.

    The threshold is lowered until it is z × a column's norm × the residual's spread. z is near the
    minimax choice for the share of x that is not zero.
    """
    tasks, noise = [job.task(place) for place in range(len(job.parts))], job.request.noise
    # The median, because a few heavy columns would set a threshold that silences all the others.
    squares = tasks[0].model.A.gram_diagonal()
    typical = 0.0 if squares is None else math.sqrt(job.systems[0].ranks.median(squares))
    column = (typical or tasks[0].model.magnitude) * tasks[0].residual_unit / tasks[0].x_unit
    sizes = (task.residual_unit * math.sqrt(task.model.square(task.model.data)) for task in tasks)
    spread = first = math.hypot(*sizes) / math.sqrt(job.count)
    pull = max(task.model.first_gradient * task.residual_unit * (task.residual_unit / task.x_unit) for task in tasks)
    threshold, share, status = pull / math.sqrt(tasks[0].model.A.whole_shape[1]), 0.0, Status.UNRESOLVED
    if not threshold:
        return Strength(0.0, 0.0, Status.CONVERGED, noise)
    for attempt in range(_MOST_ROUNDS):
        z = max(_SPARSE_THRESHOLD * math.sqrt(-2 * math.log(share or 1 / job.unknowns)), _LEAST_SPARSE_THRESHOLD)
        wanted = z * column * (noise or spread)
        if job.halted or (attempt and abs(wanted - threshold) <= _SETTLED * threshold):
            status = Status.CONVERGED
            break
        if spread <= _DEEPEST * first:
            status = Status.NO_NOISE
            break
        # The count of zeros can jump to and fro, so a step back up is half as long.
        threshold *= max(wanted / threshold, _STEEPEST_FALL) ** (1.0 if wanted < threshold else 0.5)
        lams[index] = math.sqrt(2 * threshold)
        spread = _spread(job, lams, _ROUGH * min(max(spread / first, 1e-4), 0.3))
        share = sum(task.nonzeros(index) for task in tasks) / job.unknowns
        if attempt > _PATIENCE and wanted > threshold:
            status = Status.CONVERGED
            break
    left = max(1 - share * job.unknowns / job.count, 1 / job.count)
    # The more of the data ℓ1 has fitted, the further its residual is below the noise.
    hidden = _HIDDEN * threshold / column**2 / max(left, 0.4) ** 3
    return Strength(math.sqrt(2 * threshold), hidden, status, noise or spread / math.sqrt(left))


def default_lams(job: Job) -> tuple[list[float], Status, float | None]:
    """Every term's λ, with the rule's verdict and its estimate of the noise. Open terms share the work equally."""
    terms, rule, noise = job.terms, job.request.lam, job.request.noise
    lams = [term.lam or 0.0 for term in terms]
    if not isinstance(rule, Rule):
        return lams, Status.CONVERGED, noise
    rule = rule if rule.takes_estimates else RULES["auto"]
    opened = [index for index, term in enumerate(terms) if term.lam is None]
    sparse = [index for index in opened if terms[index].kind != "l2" and isinstance(terms[index].gamma, Identity)]
    strengths = {index: _guided(job, terms[index], rule, noise) for index in opened if index not in sparse}
    if strengths and noise is None and _doubts_operator(rule) and job.parts[0].lower is not None:
        trial = [strengths[index].lam if index in strengths else lam for index, lam in enumerate(lams)]
        if exposed := _exposed_noise(job, trial, max(item.noise or 0.0 for item in strengths.values())):
            strengths = {index: _guided(job, terms[index], rule, exposed) for index in strengths}
    strengths |= {index: _sparse(job, index, list(lams)) for index in sparse}
    for index, (lam, hidden, *_) in strengths.items():
        power = min(power_of(terms[index].kind), 1.0)
        # A power below 1 gets the same slope where Γx stands out of the noise.
        lams[index] = lam * math.sqrt(hidden ** (1 - power) / power / len(opened))
    return lams, worst([item.status for item in strengths.values()]), strengths[(sparse or opened)[0]].noise
