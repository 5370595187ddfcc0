"""The default λ for a sparse x, where a squared penalty is no guide: it may not even see the noise.

The threshold is lowered until it is z × a column's norm × the residual's spread. z is near the minimax choice for
the share of x that is not zero.
"""

import math

import numpy as np

from ....backend.vectors import Array, dot
from ...result import Status
from ..column import ColumnSolver
from ..group import ColumnGroup
from .estimate import Estimate

_Z_FACTOR, _LEAST_Z = 0.7, 0.3  # z is this factor times √(−2 log share), or more.
_MOST_ROUNDS, _SETTLED, _STEEPEST_FALL = 150, 0.02, 0.3
_PATIENCE = 30  # After so many rounds, the first step back up ends the search.
_DEEPEST = 1e-5  # The least residual that the search follows, relative to the data.
_TRIAL_RTOL = 3e-2  # Relative to the residual's share of the data.
_HIDDEN = 3.0  # The size that noise can give to an entry of x, over the amount by which ℓ1 shrinks it.
_SIGNIFICANCE = 0.7  # In standard deviations, above the most that noise gives to any column.
_OUTLIERS = 0.1  # The share of those columns that may be lighter than the one that is taken.
_LIGHT_MARGIN = 1.6  # The best threshold is that of a column this much heavier than the lightest that matter.


def _column_norms(solver: ColumnSolver) -> Array:
    """Of the weighted A, in the user's units."""
    objective = solver.objective
    objective.probe_columns()
    if (squares := objective.gram_diagonal()) is None:
        squares = np.full(objective.A.shape[1], objective.magnitude**2)
    return np.sqrt(squares, dtype=float) * (solver.residual_unit / solver.x_unit)


def _lightest_with_signal(group: ColumnGroup, norms: list[Array], noise: float, left: float) -> float | None:
    """About the least norm of the columns that stand out of the noise, of which the residual keeps the share `left`.

    Shrinking moves an unknown by the threshold over its column's squared norm, so the lightest decide the error.
    """
    level, ranks = (math.sqrt(2 * math.log(group.unknowns)) + _SIGNIFICANCE) * noise, group.systems[0].ranks
    found = []
    for solver, norm in zip(group.solvers, norms, strict=True):
        gradient = solver.objective.A.backward(solver.objective.residual(solver.x))
        gradient = gradient * np.float64(solver.residual_unit * (solver.residual_unit / solver.x_unit))
        unshrunk = left * solver.x_unit * norm**2 * solver.x - gradient  # The column's product with its own signal.
        found.append(norm[np.abs(unshrunk) > level * norm])
    significant = np.concatenate(ranks.allgather(np.concatenate(found)) if ranks.splits_unknowns else found)
    return float(np.quantile(significant, _OUTLIERS, method="lower")) if significant.size else None


def _typical(group: ColumnGroup, norms: list[Array]) -> float:
    """The median norm, because a few heavy columns would set a threshold that silences all the others."""
    first = group.solvers[0]
    return group.systems[0].ranks.median(norms[0]) or first.objective.magnitude * first.residual_unit / first.x_unit


def _share_in_use(group: ColumnGroup, index: int, norms: list[Array], heaviest: float = math.inf) -> float:
    """The share of unknowns that are not zero, among those whose columns are at most this heavy."""
    used = total = 0.0
    for solver, norm in zip(group.solvers, norms, strict=True):
        counted = (norm <= heaviest).astype(float)
        used, total = used + dot(counted, solver.support(index).astype(float)), total + dot(counted, counted)
    return used / (total or 1)


def for_sparse_x(group: ColumnGroup, index: int, lams: list[float]) -> Estimate:
    """The estimate for term `index`, a power of x itself, with the other terms at `lams`."""
    solvers, noise = group.solvers, group.request.noise
    sizes = (item.residual_unit * math.sqrt(item.objective.squared_norm(item.objective.data)) for item in solvers)
    spread = first = math.hypot(*sizes) / math.sqrt(group.count)
    pull = max(
        item.objective.first_gradient * item.residual_unit * (item.residual_unit / item.x_unit) for item in solvers
    )
    threshold = pull / math.sqrt(group.systems[0].whole_shape[1])
    if not threshold:
        return Estimate(0.0, 0.0, Status.CONVERGED, noise)
    norms = [_column_norms(solver) for solver in solvers]
    column = typical = _typical(group, norms)
    uneven = solvers[0].objective.gram_diagonal() is not None
    share, left, status = 0.0, 1.0, Status.UNRESOLVED
    for attempt in range(_MOST_ROUNDS):
        z = max(_Z_FACTOR * math.sqrt(-2 * math.log(share or 1 / group.unknowns)), _LEAST_Z)
        wanted = z * column * (noise or spread)
        if attempt and abs(wanted - threshold) <= _SETTLED * threshold:
            status = Status.CONVERGED
            break
        if spread <= _DEEPEST * first:
            status = Status.NO_NOISE
            break
        # The count of zeros can jump to and fro, so a step back up is half as long.
        threshold *= max(wanted / threshold, _STEEPEST_FALL) ** (1.0 if wanted < threshold else 0.5)
        lams[index] = math.sqrt(2 * threshold)
        spread = group.trial_spread(lams, _TRIAL_RTOL * min(max(spread / first, 1e-4), 0.3))
        share = _share_in_use(group, index, norms)
        left = max(1 - share * group.unknowns / group.count, 1 / group.count)
        if uneven and (lightest := _lightest_with_signal(group, norms, noise or spread / math.sqrt(left), left)):
            column = min(_LIGHT_MARGIN * lightest, typical)
        if column < typical:  # Heavier columns are hardly shrunk, and say nothing of how sparse x is.
            share = _share_in_use(group, index, norms, 2 * column)
        if attempt > _PATIENCE and wanted > threshold:
            status = Status.CONVERGED
            break
    # The more of the data ℓ1 has fitted, the further its residual is below the noise.
    hidden = _HIDDEN * threshold / column**2 / max(left, 0.4) ** 3
    return Estimate(math.sqrt(2 * threshold), hidden, status, noise or spread / math.sqrt(left))
