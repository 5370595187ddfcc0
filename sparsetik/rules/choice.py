"""What a rule returns, and the search for a criterion's minimum."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..backend.vectors import Array
from ..spectral.spectrum import Spectrum


class Verdict(Enum):
    """How a rule came by its λ."""

    FOUND = auto()
    NO_NOISE = auto()
    NO_SIGNAL = auto()
    AMBIGUOUS = auto()
    NO_OPTIMUM = auto()
    UNRESOLVED = auto()


class Choice(NamedTuple):
    lam: float
    verdict: Verdict = Verdict.FOUND


def log_grid(low: float, high: float, per_decade: int) -> Array:
    """Points from `low` to `high`, evenly spaced in the logarithm."""
    return np.geomspace(low, high, max(3, int(per_decade * np.log10(high / low)) + 1))


def _refined(criterion: Callable[[Array], Array], grid: Array, best: int) -> float:
    finer = np.geomspace(grid[max(best - 1, 0)], grid[min(best + 1, grid.size - 1)], 61)
    return float(finer[np.argmin(criterion(finer))])


def least(criterion: Callable[[Array], Array], low: float, high: float) -> float:
    """Where `criterion` is least in a range."""
    grid = log_grid(low, high, 8)
    return _refined(criterion, grid, int(np.argmin(criterion(grid))))


def minimum(criterion: Callable[[Array], Array], spectrum: Spectrum) -> Choice:
    """The lowest of `criterion`'s true minima. A limit of the search is not passed off as one."""
    grid = log_grid(*spectrum.limits, 8)
    values = criterion(grid)
    rims = np.minimum(np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1])
    dips = np.flatnonzero(values < (1 - 1e-4) * rims)
    if not dips.size:
        return Choice(float(grid[np.argmin(values)]), Verdict.NO_OPTIMUM)
    return Choice(_refined(criterion, grid, dips[np.argmin(values[dips])]))
