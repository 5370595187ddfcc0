"""Columns that share their λ, such as the channels of an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...backend.vectors import Array
from ..monitor import ProgressBar
from ..outcome import Outcome
from ..parts import Part
from ..penalties import CheckedTerm
from ..request import Request
from ..search.traces import TraceSample
from ..system import System
from .column import ColumnSolver

_FAINTEST = 1e-5  # The share of a typical entry of Γx that the faintest penalty takes away.


@dataclass
class ColumnGroup:
    """A column's solver is made when first needed and dropped when done, so a fixed λ holds one at a time."""

    systems: list[System]
    parts: list[Part]
    terms: list[CheckedTerm]
    dtype: np.dtype[Any]
    request: Request
    bar: ProgressBar
    samples: dict[System, TraceSample]
    #: Where to start each column in place of its x0, by index.
    starts: dict[int, Array] = field(default_factory=dict, init=False)
    _solvers: dict[int, ColumnSolver] = field(default_factory=dict, init=False)

    @property
    def bounded(self) -> bool:
        return self.parts[0].lower is not None

    @property
    def count(self) -> int:
        """The number of data."""
        return sum(system.count for system in self.systems)

    @property
    def unknowns(self) -> int:
        return sum(system.whole_shape[1] for system in self.systems)

    @property
    def solvers(self) -> list[ColumnSolver]:
        return [self._solver(index) for index in range(len(self.parts))]

    def _solver(self, index: int) -> ColumnSolver:
        if index not in self._solvers:
            system, part = self.systems[index], self.parts[index]
            part = part._replace(x0=self.starts.pop(index, part.x0))
            self._solvers[index] = ColumnSolver(system, part, self.terms, self.dtype, self.request, self.bar)
        return self._solvers[index]

    def typical_size(self, term: CheckedTerm) -> float:
        """About how large an entry of Γx is, if x is rough and explains the data."""
        objective, unknowns = self.solvers[0].objective, self.systems[0].whole_shape[1]
        size = math.sqrt(objective.squared_norm(objective.data) / unknowns) / objective.magnitude
        return size * self.solvers[0].x_unit * term.gamma.magnitude()

    def faintest_lam(self, term: CheckedTerm) -> float:
        """The λ below which a term of power 1 hardly changes a fit that is exact, and only makes it hard to find."""
        first = self.solvers[0]
        gain = first.objective.magnitude * first.residual_unit / first.x_unit / (term.gamma.magnitude() or 1.0)
        return gain * math.sqrt(2 * _FAINTEST * self.typical_size(term))

    def trial_spread(self, lams: Sequence[float], rtol: float) -> float:
        """The weighted residual's standard deviation at these λ, with powers below 1 taken as 1.

        It comes from the residual's mean size, which a few misfits raise less.
        """
        total = 0.0
        for solver in self.solvers:
            solver.fit(lams, rtol)
            total += solver.objective.squared_norm(np.sqrt(np.abs(solver.residual())))
        return math.sqrt(math.pi / 2) * total / self.count

    def finish(self, lams: Sequence[float]) -> list[Outcome]:
        outcomes = []
        for index in range(len(self.parts)):
            outcomes.append(self._solver(index).finish(lams))
            del self._solvers[index]
        return outcomes
