"""One right-hand side's outcome, and the `Result` that some of them make."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..backend.vectors import Array
from ..checks import warn
from .diagnostics import Diagnostics
from .result import History, Result, Status, worst


class Outcome(NamedTuple):
    """One right-hand side's share of a `Result`."""

    x: Array
    lam: Any
    status: Status
    residual_norm: float
    history: History
    method: str
    optimality: float | None = None
    noise: Any = None
    diagnostics: Diagnostics | None = None


def summarise(outcomes: list[Outcome], x: Array, lam: Any, residual_norm: Any, history: Any) -> Result:
    """One result for some outcomes, with a warning if the worst of them calls for it."""
    first = outcomes[0]
    status = worst([outcome.status for outcome in outcomes])
    iterations = max(len(outcome.history) for outcome in outcomes)
    if status.warning is not None:
        warn(f"{status} (after {iterations} steps)" if not status.converged else str(status), status.warning)
    methods = ", ".join(dict.fromkeys(outcome.method for outcome in outcomes))
    optimality = max((outcome.optimality for outcome in outcomes if outcome.optimality is not None), default=None)
    return Result(
        x, lam, status, iterations, residual_norm, history, methods, optimality, first.noise, first.diagnostics
    )


def single_result(outcome: Outcome) -> Result:
    return summarise([outcome], outcome.x, outcome.lam, outcome.residual_norm, outcome.history)


def result_with_columns(outcomes: list[Outcome], x: Array | None = None) -> Result:
    """One result with a column for each outcome."""
    xs, lams, _, residuals, histories, _, _, noises, diagnostics = zip(*outcomes, strict=True)
    each = tuple(np.array(lams).T) if isinstance(lams[0], tuple) else np.array(lams)
    result = summarise(outcomes, np.stack(xs, axis=1) if x is None else x, each, np.array(residuals), histories)
    noise = None if all(noise is None for noise in noises) else np.array(noises, float)
    return replace(result, noise=noise, diagnostics=diagnostics if any(diagnostics) else None)
