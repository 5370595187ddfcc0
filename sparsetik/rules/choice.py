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


def least(criterion: Callable[[Array], Array], low: float, high: float) -> tuple[float, bool]:
    """Where `criterion` is least, and whether that is clearly below both ends of the range."""
    grid = log_grid(low, high, 8)
    values = criterion(grid)
    best = int(np.argmin(values))
    inside = bool(values[best] < (1 - 1e-5) * min(values[0], values[-1]))
    finer = np.geomspace(grid[max(best - 1, 0)], grid[min(best + 1, grid.size - 1)], 61)
    return float(finer[np.argmin(criterion(finer))]), inside


def minimum(criterion: Callable[[Array], Array], spectrum: Spectrum) -> Choice:
    """The λ at which `criterion` is least. A limit of the search is not passed off as a minimum."""
    lam, inside = least(criterion, *spectrum.limits)
    return Choice(lam, Verdict.FOUND if inside else Verdict.NO_OPTIMUM)
