"""Columns that share their λ, solved together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..group import Part
from ..inputs import Request
from ..monitor import ProgressBar
from ..penalties import Penalty
from ..result import Outcome
from ..search import TraceSample
from ..system import System
from .task import Task


@dataclass
class Job:
    """A task is made when it is first needed and dropped when it is done, so a fixed λ holds one at a time."""

    systems: list[System]
    parts: list[Part]
    terms: list[Penalty]
    dtype: np.dtype[Any]
    request: Request
    bar: ProgressBar
    samples: dict[System, TraceSample]
    _tasks: dict[int, Task] = field(default_factory=dict, init=False)

    @property
    def count(self) -> int:
        """The number of data."""
        return sum(system.count for system in self.systems)

    @property
    def unknowns(self) -> int:
        return sum(system.whole_shape[1] for system in self.systems)

    @property
    def halted(self) -> bool:
        """Whether `maxiter` or the callback has ended the steps."""
        return any(task.column.monitor.halt for task in self._tasks.values())

    def task(self, index: int) -> Task:
        if index not in self._tasks:
            system, part = self.systems[index], self.parts[index]
            self._tasks[index] = Task(system, part, self.terms, self.dtype, self.request, self.bar)
        return self._tasks[index]

    def solve(self, lams: Sequence[float], rtol: float, *, convex: bool = False) -> list[Task]:
        """Bring every column to these λ. With `convex`, powers below 1 are taken as 1."""
        tasks = [self.task(index) for index in range(len(self.parts))]
        for task in tasks:
            task.solve(lams, rtol, convex=convex)
        return tasks

    def finish(self, lams: Sequence[float]) -> list[Outcome]:
        outcomes = []
        for index in range(len(self.parts)):
            self.task(index).solve(lams, self.request.rtol)
            outcomes.append(self._tasks.pop(index).outcome())
        return outcomes
