"""The hybrid method for any Γ and any preconditioner: project on the solutions at a few trial values of λ."""

import math
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ..backend.vectors import Array
from ..krylov.convergence import Step
from ..rules.choice import Choice, Verdict
from ..spectral.quadrature import condition_number
from ..spectral.spectrum import Measure, Spectrum
from ..spectral.subspace import SolutionSubspace
from .column import Column, Solution
from .inputs import Request
from .iteration import Iteration, default_maxiter
from .monitor import Monitor
from .search import Search, TraceSample
from .system import System

_RATIO = 3.0  # Between neighbouring trial values.
_LOWEST, _HIGHEST = -7, 24  # Powers of that ratio, counted from the balanced λ.
_DATA_RTOL, _PROBE_RTOL = 1e-3, 2e-2
_FEWEST_KEPT, _KEPT_ENTRIES = 4, 2**24


@dataclass(eq=False)
class _Trials:
    system: System
    vector: Array
    subspace: SolutionSubspace
    done: set[int] = field(default_factory=set)


class LatticeSearch(Search[_Trials]):
    """Each trial starts from the projected solution, so all but the first few are short."""

    coarse = True

    def __init__(self, columns: list[Column], request: Request, samples: dict[System, TraceSample]) -> None:
        super().__init__(columns, request, samples)
        self._plan = [1, 0, -1]
        self._condition_known = False

    def _trial(self, power: float) -> float:
        return float(self.system.balance * _RATIO**power)

    def project(self, system: System, vector: Array) -> _Trials:
        return _Trials(system, vector, SolutionSubspace(system.A, system.penalty, vector, system.balance))

    def _solve(self, trials: _Trials, lam: float, monitor: Monitor, column: Column | None) -> Step:
        # CGLS holds the fewest vectors, and no rule needs more accuracy than it gives.
        iteration = Iteration(trials.system, lam, "cgls", self.request.preconditioner)
        rtol = _PROBE_RTOL if column is None else _DATA_RTOL
        if len(trials.subspace) or column is None:
            steps = iteration.steps(trials.vector, rtol, trials.subspace.solution(lam), trusted=True)
        else:
            steps = iteration.steps(trials.vector, rtol, column.start)
        if column is not None:
            return column.follow(steps, lam)
        limit = int(min(monitor.limit, default_maxiter(trials.system)))
        for step in islice(steps, limit):  # noqa: B007
            monitor.beat(lam)
        return step

    def refine(self, projection: _Trials, monitor: Monitor, column: Column | None) -> Measure:
        subspace, system = projection.subspace, projection.system
        for power in self._plan:
            if power in projection.done or (monitor.halt is not None and projection.done):
                continue
            lam = self._trial(power)
            if len(subspace) >= max(_FEWEST_KEPT, _KEPT_ENTRIES // system.A.shape[1]):
                nearest = sorted(projection.done, key=lambda other: abs(other - power))
                subspace.restrict([self._trial(other) for other in nearest[: len(subspace) - 1]])
            step = self._solve(projection, lam, monitor, column)
            subspace.add(step.x.astype(self.dtype, copy=False), lam, step.objective)
            projection.done.add(power)
        return subspace.measure()

    def floor(self, energies: Measure) -> float:
        return self._trial(_LOWEST)

    def settle(self, choice: Choice, spectrum: Spectrum) -> Choice | None:
        if spectrum.is_trivial or choice.verdict is Verdict.AMBIGUOUS:
            return choice
        if choice.verdict is Verdict.NO_SIGNAL and not self._condition_known:
            # A solution rougher than Γ expects looks like noise too, which matters if A is easy to invert.
            self.condition = condition_number(self.system.A, self.system.probes(self.dtype)[0])
            self._condition_known = True
            return None
        position = math.log(choice.lam / self.system.balance, _RATIO)
        # Trials must lie on both sides of the choice; above it they need to reach further, into the signal.
        around = range(max(math.floor(position - 0.5), _LOWEST), min(math.ceil(position + 0.5), _HIGHEST) + 1)
        missing = [power for power in around if power not in self._plan]
        lowest = min(self._plan)
        if missing and missing[0] < lowest:
            if self._is_explored(spectrum, lowest):
                return choice
            self._plan.append(lowest - 1)  # Downwards a step at a time, because each costs more than the last.
        elif missing and not (choice.verdict is Verdict.NO_SIGNAL and max(self._plan) >= 12):
            self._plan.append(min(missing[0], max(self._plan) + 3))
        else:
            return choice
        return None

    def _is_explored(self, spectrum: Spectrum, lowest: int) -> bool:
        """Whether no singular value lies near or below the lowest trial, so that lower ones would add nothing."""
        nodes = spectrum.energies.nodes
        return bool(nodes[nodes > 0].min(initial=np.inf) > 10 * self._trial(lowest))

    def finish(self, index: int, lam: float) -> Solution:
        column, request = self.columns[index], self.request
        start = self.projections[index].subspace.solution(lam)
        iteration = Iteration(column.system, lam, request.method, request.preconditioner)
        if column.monitor.halt is not None:
            return Solution(start, column.monitor.halt, "hybrid")
        step = column.follow(iteration.steps(column.data, request.rtol, start, trusted=True), lam)
        return column.conclude(step, request.rtol, f"hybrid and {iteration.name}")
