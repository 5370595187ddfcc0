"""Solves columns that share their λ, under bounds or a nonsmooth penalty."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...rules.catalogue import Rule
from ..group import Part, solve_quadratic
from ..inputs import Request
from ..monitor import ProgressBar
from ..penalties import Penalty
from ..result import Outcome, worst
from ..search import TraceSample
from ..system import System
from .job import Job
from .path import check_rule, search_path
from .strength import default_lams


def _check(terms: list[Penalty], bounded: bool, dtype: np.dtype[Any], request: Request) -> None:
    if bounded and dtype.kind == "c":
        raise TypeError("bounds need a real x, but complex inputs make it complex")
    if request.method not in ("auto", "direct"):
        raise ValueError(f'method={request.method!r} takes no bounds and no penalty but "l2"; use method="auto"')
    if request.preconditioner not in ("auto", "transform", None):
        raise ValueError(
            "with bounds or a nonsmooth penalty the system changes as the solve goes on, so preconditioner must be "
            '"auto", "transform" or None'
        )
    if isinstance(request.lam, Rule):
        check_rule(request.lam, terms)


def solve_nonsmooth(
    systems: list[System],
    parts: list[Part],
    terms: list[Penalty],
    dtype: np.dtype[Any],
    request: Request,
    bar: ProgressBar,
    samples: dict[System, TraceSample],
) -> list[Outcome]:
    """The systems' Γ is that of the first term whose λ is open, or else of the first term."""
    bounded = parts[0].lower is not None
    _check(terms, bounded, dtype, request)
    job = Job(systems, parts, terms, dtype, request, bar, samples)
    lams, status, noise = default_lams(job)
    if isinstance(request.lam, Rule) and not request.lam.takes_estimates:
        lams, status = search_path(job, request.lam, lams)
    lam = lams[0] if isinstance(request.penalty, str) else tuple(lams)
    if not bounded and not any(lams):  # Plain least squares, whose answer is the one nearest the prior.
        outcomes = solve_quadratic(systems, parts, dtype, replace(request, lam=0.0), bar, samples)
    else:
        outcomes = job.finish(lams)
    return [item._replace(lam=lam, status=worst([item.status, status]), noise=noise) for item in outcomes]
